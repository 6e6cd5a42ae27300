//! The container record: one run of one task, and the resources allocated to it on a node.

use std::ops::RangeBounds;
use std::sync::Arc;

use heddle_api::agent::StopOrder;
use heddle_api::{
    ContainerId, ContainerState, ExitStatus, Incarnation, LaunchSpec, NodeName, QueueName,
    Resources, Signal, Usage,
};
use heddle_codec::stored;

use crate::{AskId, ContainerRole, Digest, SpecVersion, State, Task, Time};

/// How long a master that has finished may take to exit by itself.
const FINISHING_GRACE_MS: u64 = 10_000;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Container {
    pub id: ContainerId,
    pub(crate) ask_number: u64,
    /// `role` and `ask_name` are copied from the ask, which may be removed once the container has
    /// ended.
    pub role: ContainerRole,
    pub ask_name: Option<Arc<str>>,
    pub node: NodeName,
    /// The incarnation of the node's data directory at placement. No other may start the container.
    pub incarnation: Incarnation,
    pub resources: Resources,
    pub task: Task,
    pub placed_at: Time,
    pub placed_index: u64,
    /// The log index of the order to start the container. While this is `None`, the container is
    /// left out of its node's assignments.
    pub launched_index: Option<u64>,
    /// The launch spec, if the master supplied it at launch and not in the ask. It is dropped when
    /// the container ends.
    pub(crate) launch: Option<Arc<LaunchSpec>>,
    /// The most recent signals sent to the container, oldest first.
    pub(crate) signals: Vec<SentSignal>,
    /// Set once the container has been ordered to stop. The container keeps its resources until it
    /// has ended.
    pub stop: Option<Box<ContainerStop>>,
    /// Set once the container has ended. `stop` and `end` are boxed, since most containers in
    /// memory have neither.
    pub end: Option<Box<ContainerEnd>>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SentSignal {
    pub index: u64,
    pub signal: Signal,
    /// The request's idempotency key, so that a repeated request sends no second signal.
    pub key: Digest,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ContainerStop {
    /// The log index of the order to stop.
    pub index: u64,
    pub cause: StopCause,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum StopCause {
    /// The container's application has been killed.
    Killed,
    AttemptEnded,
    /// The container is a master that has called `finish`, and is expected to exit by itself.
    MasterFinished,
    ByMaster,
    Released,
    Drained,
    /// The container is preempted to free capacity for `queue`.
    Preempted {
        queue: QueueName,
        grace_ms: u64,
    },
    /// The service planner stopped the container. With `in_place`, the instance's next container
    /// takes over its resources on the same node.
    Replaced {
        in_place: bool,
        /// The spec that the next container is sized for, if that is not the present one.
        #[since(2)]
        next_version: Option<SpecVersion>,
    },
    /// The container's service has been killed, so the container gets no grace period.
    KilledWithoutGrace,
    /// The instance has failed its liveness check, for this reason.
    #[since(2)]
    Hung(String),
    /// This other task of the container's gang has ended without success.
    #[since(2)]
    GangFailed {
        task_index: u32,
    },
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ContainerEnd {
    pub at: Time,
    pub status: ExitStatus,
    pub diagnostics: String,
    pub usage: Option<Usage>,
    /// The sequence number of the outbox event for this end. The container's record is kept at
    /// least until that event is published.
    pub(crate) event_sequence: u64,
}

impl Container {
    pub fn ask(&self) -> AskId {
        AskId { application: self.id.application(), number: self.ask_number }
    }

    pub fn state(&self) -> ContainerState {
        if self.end.is_some() { ContainerState::Complete } else { ContainerState::Running }
    }

    /// True if the container has not ended and belongs to this incarnation of `node`. Only that
    /// agent's reports about the container count.
    pub fn is_running_on(&self, node: &NodeName, incarnation: Incarnation) -> bool {
        self.end.is_none() && self.node == *node && self.incarnation == incarnation
    }

    /// True if the container is being stopped because its attempt ended. The next attempt does not
    /// take over such a container.
    pub fn is_stopping_with_attempt(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.cause == StopCause::AttemptEnded)
    }

    /// The log index of the container's latest launch, signal or stop order, or else of its
    /// placement.
    pub(crate) fn order_index(&self) -> u64 {
        let signalled = self.signals.last().map(|it| it.index);
        let stopped = self.stop.as_ref().map(|stop| stop.index);
        self.launched_index.max(signalled).max(stopped).unwrap_or(self.placed_index)
    }

    pub(crate) fn stop_order(&self) -> Option<StopOrder> {
        Some(match self.stop.as_ref()?.cause {
            StopCause::Preempted { grace_ms, .. } => {
                StopOrder { grace_ms: Some(grace_ms), quiet: self.role == ContainerRole::Worker }
            }
            StopCause::MasterFinished => {
                StopOrder { grace_ms: Some(FINISHING_GRACE_MS), quiet: true }
            }
            StopCause::KilledWithoutGrace => StopOrder { grace_ms: Some(0), quiet: true },
            _ => StopOrder::default(),
        })
    }
}

impl StopCause {
    /// The exit status and diagnostics to record for a container that its agent stopped on order.
    /// The agent does not know the cause. `None` keeps what the agent reported.
    pub(crate) fn exit_override(&self) -> Option<(ExitStatus, String)> {
        let (status, why) = match self {
            Self::Killed | Self::KilledWithoutGrace => return None,
            Self::Replaced { .. } => (ExitStatus::KILLED_BY_MASTER, "stopped by its service"),
            Self::AttemptEnded => (ExitStatus::ATTEMPT_ENDED, "its attempt has ended"),
            Self::MasterFinished => (ExitStatus::ATTEMPT_ENDED, "it finished, and did not exit"),
            Self::ByMaster => (ExitStatus::KILLED_BY_MASTER, "stopped by its master"),
            Self::Released => (ExitStatus::LOST, "released by its master"),
            Self::Drained => (ExitStatus::LOST, "its node was drained"),
            Self::Hung(why) => {
                return Some((ExitStatus::HUNG, format!("it failed its liveness check: {why}")));
            }
            Self::GangFailed { task_index } => {
                return Some((
                    ExitStatus::ATTEMPT_ENDED,
                    format!("stopped with task {task_index} of its gang"),
                ));
            }
            Self::Preempted { queue, .. } => {
                return Some((
                    ExitStatus::PREEMPTED,
                    format!("preempted to give queue {queue} its guarantee"),
                ));
            }
        };
        Some((status, why.into()))
    }
}

impl State {
    /// The running and ended containers in `ids`, by application and then in order of placement.
    pub fn containers(
        &self,
        ids: impl RangeBounds<ContainerId>,
    ) -> impl Iterator<Item = &Container> {
        self.containers.range(ids).map(|(_, container)| &**container)
    }

    pub fn running_containers(
        &self,
        ids: impl RangeBounds<ContainerId>,
    ) -> impl Iterator<Item = &Container> {
        self.indexes.running_containers.range(ids).map(|id| &*self.containers[id])
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.containers.get(&id).map(|container| &**container)
    }

    /// The containers that run on `node`, sorted by the log index of their latest order.
    pub fn containers_on(&self, node: &NodeName) -> impl DoubleEndedIterator<Item = &Container> {
        let on_node = self.indexes.containers_by_node.get(node).into_iter();
        on_node.flat_map(|on_node| &on_node.containers).map(|(_, id)| &*self.containers[id])
    }
}
