//! One replica of the control state.
//!
//! [`Replica`] is the handle that HTTP routes use to read, propose and wait. Behind it, `machine`
//! applies what Raft commits, `peers` talks to the other replicas and decides who is one, and
//! `leader` holds the duties that only the leader has.

mod applied;
mod error;
mod feed;
mod leader;
mod leadership;
mod machine;
mod peers;
mod replica;
mod settings;

pub use applied::Subscription;
pub use error::{Error, Fault};
pub use feed::Update;
pub use peers::{MESSAGE_BYTES_MAX, MESSAGE_PATH, SNAPSHOT_PATH};
pub use replica::{Disks, Replica};
pub use settings::Settings;

type Raft = openraft::Raft<heddle_storage::consensus::Types, machine::Machine>;
