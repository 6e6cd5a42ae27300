//! The types that all of Heddle shares: ids, names, resources and states, the JSON requests and
//! responses of the `/v1` routes, and, with the `client` feature, a client for those routes.
//!
//! Start with [`JobRequest`] and [`Application`] for the public API, [`agent`] for the protocol
//! between agents and the leader, and [`limits`] for the bounds on input. Types that are marked
//! `#[stored]` also appear in stored records, so their layout must not change.

mod ability;
mod access;
pub mod agent;
mod application;
mod ask;
#[cfg(feature = "client")]
pub mod client;
mod cluster;
mod container;
pub mod exec;
mod file_store;
mod gang;
pub mod header;
mod held;
mod id;
pub mod image;
mod instance;
mod job;
mod launch;
pub mod limits;
mod log_events;
mod master;
mod name;
mod node;
mod notice;
mod page;
mod peak;
mod placement;
mod problem;
mod queue;
mod registry;
mod rerun;
mod resources;
mod schedule;
mod secret;
mod service;
mod task_indexes;
mod text;
pub mod timeline;
mod token;
mod top;
mod unsent_logs;
pub mod upload;
mod url;
mod usage;
mod usage_report;
mod volume;
mod wait;
pub mod write_queue;

pub use ability::*;
pub use access::*;
pub use application::*;
pub use ask::*;
pub use cluster::*;
pub use container::*;
pub use file_store::*;
pub use gang::*;
#[doc(hidden)]
pub use heddle_codec;
pub use held::*;
pub use id::*;
pub use image::{ImageReference, Mount};
pub use instance::*;
pub use job::*;
pub use launch::*;
pub use log_events::*;
pub use master::*;
pub use name::*;
pub use node::*;
pub use notice::*;
pub use page::*;
pub use peak::*;
pub use placement::*;
pub use problem::*;
pub use queue::*;
pub use registry::*;
pub use rerun::*;
pub use resources::*;
pub use schedule::*;
pub use secret::*;
pub use service::*;
pub use task_indexes::*;
pub use text::{Invalid, quoted, within};
pub use token::*;
pub use top::*;
pub use unsent_logs::*;
pub use url::*;
pub use usage::*;
pub use usage_report::*;
pub use volume::*;
pub use wait::*;
