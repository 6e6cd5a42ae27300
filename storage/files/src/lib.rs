//! Heddle's access to files outside the cluster. The crate has two parts, which share one HTTP
//! client:
//!
//! - The [`Localizer`] runs on agents. It fetches, verifies, unpacks and caches the files that
//!   containers need. Start reading in `localizer.rs`.
//! - A [`bucket::Bucket`] is used by servers. It keeps the file store's files in a folder or in
//!   S3. Start reading in `bucket/mod.rs`.
//!
//! An agent keeps one [`Localizer`], and calls it before each container starts:
//!
//! ```text
//! let localizer = Localizer::new(host, Settings::new(data_directory.join("cache")));
//! let lease = localizer.localize(&owner, &launch.files, &work_folder).await?;
//! ```
//!
//! A container never gets a path into the cache, and so cannot change what another container gets.
//! A container with its own account gets hard links to files that belong to the agent. A container
//! that runs as the agent's user gets copies, because permissions would not stop it from writing.
//!
//! `hadoop/mod.rs` reads HDFS and S3, for the localizer and for a daemon's [`RemoteFolder`].
//!
//! [`packing`] makes a tar of a folder that a user ships, or of a task's outputs.
//!
//! [`install`] fetches one program for a daemon's own use, and [`Client`] sends HTTP and HTTPS
//! requests.
//!
//! The localizer never blocks the runtime, and dropping one of its futures stops the work.

mod account;
mod archive;
mod blocking;
pub mod bucket;
mod cache;
mod disk_space;
mod error;
mod file_url;
mod hadoop;
mod install;
pub mod limits;
mod localizer;
pub mod packing;
mod permits;
mod source;
mod web;
mod work_folder;
mod writer;

pub use account::Account;
pub use archive::{Compression, TarEntry, read_tar};
pub use cache::CacheLease;
pub use error::{DiskErrorExt, Error, Fault};
pub use hadoop::{Credentials, RemoteFolder, default_file_system, run_hdfs_helper};
pub use install::install;
pub use localizer::{Localizer, Owner, Settings};
pub use permits::{FairPermit, FairPermits};
pub use source::{UploadSource, file_name};
pub use web::{Client, Download, RequestFailure, Retries, Url, unix_socket_client};

/// Runs `work` with the file permissions of a container that runs as `account`, or as the agent's
/// user if there is no account. This call blocks.
pub fn with_rights_of<T: Send>(
    account: Option<&Account>,
    work: impl FnOnce() -> T + Send,
) -> Result<T, Error> {
    Account::with_rights_of(account, work)
}
