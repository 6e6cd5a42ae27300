//! Raft groups, the transport between their replicas, and their membership.
//!
//! A server has one replica of the control group, and a replica of some of the timeline's shards.
//! Start at [`Replica`], the handle through which the control state is read and commands are
//! proposed. [`LocalShards`] is the handle for the shards. All groups share the transport and the
//! server's identity, which are in `peers`. `membership` records which servers the cluster should
//! have, and `MembershipReconciler` moves each group towards that. What a leader does with the state, such as
//! scheduling, is in the `heddle-server` crate.

mod applied;
mod clock;
mod cluster_health;
mod disks;
mod elections;
mod error;
mod group;
mod handover;
mod latency;
mod leader_term;
mod leadership;
mod membership;
mod observer;
mod peers;
mod rebuild;
mod reconciler;
mod replica;
mod settings;
mod shards;
mod state_machine;

pub use applied::{AppliedState, Subscription};
pub use cluster_health::{ClusterHealth, DiskStatus, LogHealth};
pub use disks::Disks;
pub use error::{Error, ServerFault};
pub use group::GroupView;
pub use latency::{LatencyCounter, LatencyMetrics};
pub use leader_term::LeaderTerm;
pub use leadership::LeaderInfo;
pub use observer::StateUpdate;
pub use peers::{InboundConnection, MESSAGE_BYTES_MAX, MESSAGE_PATH, SNAPSHOT_PATH};
pub use replica::Replica;
pub use settings::{JoinSettings, RaftSettings};
pub use shards::{LocalShards, PendingWriteGuard, QUOTA_FORMAT, ShardRequest, ShardResponse};

/// The messages between servers, exported for the fuzz targets.
#[doc(hidden)]
pub mod wire {
    pub use crate::group::GroupId;
    pub use crate::peers::wire::*;
    pub use crate::shards::{ShardRequest, ShardResponse};
}

type Raft = openraft::Raft<heddle_storage::consensus::Types, state_machine::ControlStateMachine>;
