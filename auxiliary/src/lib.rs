//! Auxiliary services: code and programs that run beside a daemon.
//!
//! Each is a [`Service`] with a task of its own, which sets it up, starts it, checks its health,
//! hands it events from a bounded queue, and starts it again when it fails. So the daemon waits for
//! a service only where it says so, and ends with one only if that is required.
//!
//! A daemon holds them all through [`Services`]:
//!
//! ```text
//! let plan = flags.plan(Role::Agent)?;                  // first, for a quick error
//! let services = Services::set_up(plan, daemon).await?; // with its port and its data directory
//! select! {
//!     fault = services.live() => ...,                   // beside the daemon's own life
//!     ...
//! }
//! services.stop().await;
//! ```
//!
//! `Services::default()` has none. It does no I/O, spawns nothing and never makes a caller wait.
//!
//! A server passes on what happens with [`Services::announce`] and [`Services::resume`]. An agent
//! calls [`Services::attach`] and [`Services::resume_containers`] once, before it serves or starts
//! anything, and from then on [`Services::on_container_start`], [`Services::on_container_stop`]
//! and [`Services::on_application_stop`]. Every daemon's router merges `auxiliary::routes` of the
//! `http` crate, and every daemon's flags flatten `cli::auxiliary::Auxiliary`.

mod board;
mod builtin;
mod containers;
mod daemon;
mod entry;
mod event;
mod executable;
mod mailbox;
mod node;
mod plan;
mod service;
mod services;
mod slot;
mod supervisor;
mod tenants;

pub use builtin::collector;
pub use builtin::shuffle::{self, Shuffle};
pub use containers::Arrival;
pub use daemon::{Daemon, Role};
pub use event::{Event, Notice, Topic};
pub use executable::PATH;
pub use node::Node;
pub use plan::Plan;
pub use service::{Blueprint, Context, Service};
pub use services::{Fault, Services};
pub use slot::{State, Status};
