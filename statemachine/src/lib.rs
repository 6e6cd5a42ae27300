//! Heddle's replicated state machine: the state of the control group (queues, nodes, applications,
//! containers and services), and the pure functions that change it and schedule work on it. Start
//! reading at `state.rs` for the data, `command.rs` for the commands and `apply/mod.rs` for how a
//! command is applied.
//!
//! [`State::apply`] takes a [`Command`] with its log index and the leader's time, and returns a
//! reply and the [`Change`]s that other components may be waiting for. It reads nothing else, so
//! every replica gets the same result. `clippy.toml` keeps clocks, hash order and I/O out of the
//! crate.
//!
//! `apply` makes no scheduling decisions. The leader's [`Scheduler`] and [`ServicePlanner`] make them, the
//! log records them, and `apply` only checks that they are still valid. A policy can therefore
//! change between releases without replicas diverging.
//!
//! Commands and [`snapshot::SnapshotRecord`]s are stored as they are, so a new field or variant
//! must name the format that introduces it (see [`heddle_codec`]). Replicas that run the previous
//! release apply the same log, so `apply` may change what it does with an existing command only
//! once [`State::format`] has reached the new format.

mod application;
mod apply;
mod ask;
mod audit;
mod capacity;
mod command;
mod constraints;
mod container;
mod explain;
mod gang;
mod idempotency;
mod indexes;
mod kept_spec;
mod load;
mod master;
mod node;
mod orders;
mod outbox;
mod partition;
mod queue;
mod rejection;
mod scheduler;
mod service;
pub mod snapshot;
mod state;
mod successors;
mod tokens;
mod topology;
mod viewer;

pub use application::{
    Application, ApplicationOutcome, CumulativeUsage, Ending, PreemptionTotals, Reservation,
};
pub use ask::{Ask, AskId, AskSpec, ContainerRole, ReplacedContainer, Task, TaskResults};
pub use command::*;
pub use constraints::{
    Affinity, AffinityChecker, AffinityTarget, Blacklist, LocalityCounts, Preference, Selector,
};
pub use container::{Container, ContainerEnd, ContainerStop, StopCause};
pub use explain::Explainer;
pub use gang::Gang;
pub use idempotency::{Digest, Idempotency};
pub use indexes::NodeTotals;
pub use kept_spec::{JobRecord, KeptSpec, has_large_inline_files};
pub use load::Load;
pub use master::*;
pub use node::{Drain, Node, NodeRegistration, RemovedNode};
pub use outbox::{OutboxEvent, OutboxEventKind};
pub use partition::Partition;
pub use queue::*;
pub use rejection::Rejection;
pub use scheduler::Scheduler;
pub use service::*;
pub use state::{ClusterCounters, Retention, State};
pub use tokens::TokenGrant;
pub use topology::{Member, Topology};
pub use viewer::{ApplicationAccess, ApplicationAcls, Viewer};

/// Milliseconds since the Unix epoch, by the leader's clock. The state's time never runs backwards.
pub type Time = u64;
