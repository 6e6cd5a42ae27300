//! What a Heddle server does: its use cases, the leader's loops, and routing to the timeline's
//! shards.
//!
//! An HTTP handler parses a request, calls one use case here, and renders the result. `/v1` and
//! YARN's routes call the same use cases. Start at [`Server`], and at [`applications::submit`] for
//! a typical use case. `leader/mod.rs` lists the loops that only the leader runs. Replication is
//! the job of the `heddle-raft` crate, and the rules that change the state are in
//! `heddle-statemachine`.

pub mod access;
mod accounts;
pub mod applications;
pub mod auxiliary_events;
pub mod containers;
pub mod cursor;
mod error;
pub mod exec;
pub mod files;
pub mod history;
pub mod idempotency;
mod images;
mod leader;
pub mod logs;
pub mod lookup;
pub mod masters;
mod measurements;
pub mod nodes;
pub mod notices;
pub mod page;
pub mod pages;
pub mod queues;
mod reporting_agent;
pub mod schedules;
mod sealing;
pub mod secrets;
mod server;
pub mod services;
mod settings;
mod shards;
mod status;
pub mod timeline;
pub mod tokens;
pub mod top;
pub mod usage;
pub mod user_secrets;

pub use accounts::{Accounts, GroupLookup};
pub use error::{Error, Result};
pub use reporting_agent::ReportingAgent;
pub use server::{Server, ServerEnvironment};
pub use settings::ServerSettings;
pub use status::status;
