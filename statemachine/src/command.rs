//! What goes into [`State::apply`](crate::State::apply), and what comes out.

use std::collections::BTreeSet;

use heddle_api::{
    ApplicationId, ContainerId, ExitStatus, Incarnation, LabelName, NodeName, QueueName, UserName,
};
use serde::{Deserialize, Serialize};

use crate::{Config, Hold, Idempotency, JobSpec, Registration, Retention, Time};

/// One entry of the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub at: Time,
    pub command: Command,
}

/// Variants are stored by position, so new ones go at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// A new leader's first command. The first ever founds the cluster, with `queues` if it has them.
    Open {
        retention: Retention,
        queues: Option<Config>,
    },
    Submit(Box<Submission>),
    Kill {
        application: ApplicationId,
        caller: Caller,
        reason: Option<String>,
    },
    /// Kills those of these applications that are past their deadline.
    Expire(Vec<ApplicationId>),
    Plan(Plan),
    Register(Registration),
    Report {
        node: NodeName,
        incarnation: Incarnation,
        exits: Vec<Ended>,
    },
    /// These nodes have been silent for too long.
    Lose(Vec<(NodeName, Incarnation)>),
    /// The events before this one have left the outbox.
    Publish {
        before: u64,
    },
    /// The agent has stopped its containers, and is not coming straight back.
    Leave {
        node: NodeName,
        incarnation: Incarnation,
    },
    Update {
        application: ApplicationId,
        caller: Caller,
        update: Update,
    },
    /// With `based_on`, only if that is still the configuration's revision.
    Configure {
        caller: Caller,
        config: Config,
        based_on: Option<u64>,
    },
    SetStopped {
        caller: Caller,
        queue: QueueName,
        stopped: bool,
    },
    Label {
        caller: Caller,
        change: Labelling,
    },
}

/// Who asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub user: UserName,
    /// The primary group comes first. They are looked up before the command is proposed.
    pub groups: Vec<String>,
    pub admin: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub caller: Caller,
    pub idempotency: Idempotency,
    pub name: String,
    pub queue: Option<QueueName>,
    pub priority: Option<i32>,
    pub tags: Vec<String>,
    pub timeout_ms: Option<u64>,
    pub after: BTreeSet<ApplicationId>,
    pub job: JobSpec,
}

/// `None` leaves a thing as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub queue: Option<QueueName>,
    pub priority: Option<i32>,
    /// Counted from the submission. `Some(None)` lifts the timeout.
    pub timeout_ms: Option<Option<u64>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Labelling {
    /// Each with whether it is exclusive: its nodes then run only jobs that ask for it.
    Declare(Vec<(LabelName, bool)>),
    /// From the declarations, and from every node.
    Remove(BTreeSet<LabelName>),
    Assign(Vec<(NodeName, BTreeSet<LabelName>)>),
}

/// What the scheduler decided in one round.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// A gang's are next to each other.
    pub placements: Vec<Placement>,
    /// The new hold of each application whose hold changes.
    pub holds: Vec<(ApplicationId, Option<Hold>)>,
    pub preemptions: Vec<Preemption>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.placements.is_empty() && self.holds.is_empty() && self.preemptions.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preemption {
    pub container: ContainerId,
    pub claimant: ApplicationId,
}

/// Starts an application's next task on a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub application: ApplicationId,
    pub node: NodeName,
    pub incarnation: Incarnation,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub container: ContainerId,
    pub status: ExitStatus,
    pub diagnostics: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Done,
    Submitted(ApplicationId),
    /// Placements that no longer held are left out of the count.
    Placed(usize),
}

/// Something that a long poll or the scheduler may be waiting on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// The queue tree, or what labels mean.
    Policy,
    Application(ApplicationId),
    /// An application has changed only as a plan said, which is no news to the scheduler.
    Planned(ApplicationId),
    /// A plan has been carried out in every part. Without this, the scheduler looks to see.
    PlanFulfilled,
    /// Its record, or its free room other than by a plan.
    Node(NodeName),
    /// What its agent should be running.
    Orders(NodeName),
}

pub type Changes = BTreeSet<Change>;
