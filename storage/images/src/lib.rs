//! OCI images, from a name to unpacked layers on a node's disk. `heddle-runtime` runs tasks in
//! them.
//!
//! A job's tag is turned into a digest once, by a [`Resolver`], which needs no disk. An agent keeps
//! one [`Puller`], and calls it before each task starts. Start reading in `puller.rs`.
//!
//! ```text
//! let pinned = resolver.resolve(&"python:3.13".parse()?, &requester).await?;
//! let image = puller.pull(&pinned, &requester, |progress| report(progress)).await?;
//! ```
//!
//! Layers are shared between images and users, so knowing a digest must not be enough to use one.
//! `pull.rs` says what counts as proof of access.
//!
//! # Libraries
//!
//! HTTP, TLS, retries, decompression and reading tars are those of `heddle-files`, and `http-auth`
//! parses a registry's challenges. Pulling is then three kinds of `GET`, which `registry/` sends
//! itself. `oci-client` builds its own HTTP client, which cannot be given our TLS configuration,
//! and keeps logins and tokens by registry rather than by user. `oci-spec` would replace only the
//! few fields in `manifest.rs` and `config.rs`, at the price of four more macro crates in every
//! build, and its references have no layouts.
//!
//! # What is left out
//!
//! Signatures, encrypted and foreign layers, manifests of schema 1, and credential helpers. Layers
//! lose their devices, extended attributes and setuid bits, none of which a task could use.

mod blob;
mod config;

mod error;
mod layer;
mod layout;
pub mod limits;
mod login;
mod manifest;
mod platform;
mod progress;
mod pull;
mod puller;

mod registry;
mod resolver;
mod source;
mod store;

pub use config::ImageConfig;
pub use error::{Error, ErrorKind};
pub use heddle_api::image::{Digest, ImageReference as Reference, Location};
pub use login::{Login, Requester};
pub use platform::Platform;
pub use progress::Progress;
pub use puller::{Image, Puller, Settings};

pub use registry::{Mirror, RegistryPattern, RegistrySettings};
pub use resolver::Resolver;
