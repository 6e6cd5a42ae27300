//! The error of a use case: a stable code, and a message with the details.

use heddle_api::{Code, Invalid, ShardId};
use heddle_auxiliary::collector;
use heddle_codec::NeedsFormat;
use heddle_statemachine::Rejection;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub code: Code,
    pub detail: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(code: Code, detail: impl ToString) -> Self {
        Self { code, detail: detail.to_string() }
    }

    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    /// A proposal that fails with this error may still be committed.
    pub fn no_leader() -> Self {
        Self::new(Code::NoLeader, "no leader can reach a majority of the servers")
    }

    /// A write that fails with this error may still be committed.
    pub fn shard_unavailable(shard: ShardId) -> Self {
        let detail = format!(
            "timeline shard {shard} has no leader that can reach a majority of its replicas"
        );
        Self::new(Code::ShardUnavailable, detail)
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid)
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        use Rejection::*;
        let code = match rejection {
            NotFounded => Code::NoLeader,
            UnknownQueue { .. } | NotALeaf { .. } | AmbiguousQueue { .. } | NoSystemQueue => {
                Code::InvalidQueue
            }
            UnknownApplication { .. } => Code::UnknownApplication,
            UnknownContainer { .. } => Code::UnknownContainer,
            AttemptEnded { .. } => Code::AttemptOver,
            NotRegistered { .. } => Code::NotRegistered,
            TooManyAsks { .. } => Code::TooManyAsks,
            UnknownNode { .. } => Code::UnknownNode,
            UnknownService { .. } => Code::UnknownService,
            UnknownSchedule { .. } => Code::UnknownSchedule,
            UnknownSecret { .. } => Code::UnknownSecret,
            SubmitForbidden { .. }
            | MoveAgainstRules { .. }
            | ChangeForbidden { .. }
            | AdministerForbidden { .. }
            | AdminOnly { .. }
            | ServiceForbidden { .. }
            | SystemService { .. }
            | ScheduleForbidden { .. }
            | SecretForbidden { .. }
            | NotMastersContainer { .. }
            | IdTaken { .. }
            | RefusedByRule { .. } => Code::Forbidden,
            KeyReused { .. } | SignalKeyReused { .. } => Code::IdempotencyKeyReused,
            TooManyApplications { .. }
            | TooMuchPending { .. }
            | TooManyInstances { .. }
            | TooManyServices { .. }
            | RunningApplicationsLimit { .. } => Code::TooManyApplications,
            TooManyNodes { .. }
            | TaskTooLarge { .. }
            | LabelForbidden { .. }
            | UnknownPrerequisite { .. }
            | IdNotReserved { .. }
            | CursorAhead { .. }
            | Invalid(_) => Code::InvalidRequest,
            QueueStopped { .. } => Code::QueueStopped,
            InvalidConfiguration(_) => Code::InvalidConfiguration,
            AlreadyEnded { .. }
            | CannotHold { .. }
            | MoveExceedsMaximum { .. }
            | QueueInUse { .. }
            | OutOfSequence { .. }
            | ContainerState { .. }
            | NodeInService { .. }
            | NodeLacksAbility { .. }
            | ServiceNameTaken { .. }
            | AlreadyStopped { .. }
            | ServiceState { .. }
            | TooManyTokens { .. }
            | LimitReached { .. }
            | ScheduleNameTaken { .. }
            | RunStillGoing { .. }
            | TopologyChanged
            | ConfigurationChanged => Code::Conflict,
            HistoryBehind { .. } => Code::HistoryBehind,
            NodeRemoved { .. } => Code::NodeRemoved,
            NodeNameTaken { .. } => Code::NodeNameTaken,
        };
        Self::new(code, rejection)
    }
}

impl From<heddle_raft::Error> for Error {
    fn from(error: heddle_raft::Error) -> Self {
        match error {
            heddle_raft::Error::NotLeader => Self::no_leader(),
            heddle_raft::Error::Rejected(rejection) => rejection.into(),
            heddle_raft::Error::UnknownServer(_) => Self::new(Code::UnknownReplica, error),
            heddle_raft::Error::Conflict(_) => Self::new(Code::Conflict, error),
            heddle_raft::Error::UpgradePending(_) => Self::new(Code::UpgradePending, error),

            heddle_raft::Error::InvalidWrite(_) => Self::invalid(error),
            heddle_raft::Error::QuorumAtRisk { .. } | heddle_raft::Error::QuorumLost { .. } => {
                Self::new(Code::QuorumAtRisk, error)
            }
        }
    }
}

impl From<collector::CollectorError> for Error {
    fn from(collector::CollectorError(code, detail): collector::CollectorError) -> Self {
        Self::new(code, detail)
    }
}

impl From<NeedsFormat> for Error {
    fn from(needs: NeedsFormat) -> Self {
        heddle_raft::Error::from(needs).into()
    }
}
