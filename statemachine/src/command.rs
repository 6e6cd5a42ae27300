//! What goes into [`State::apply`](crate::State::apply), and what comes out.

use std::collections::BTreeSet;

use heddle_api::{
    ApplicationId, BaseUrl, ContainerId, ExitStatus, Incarnation, NodeName, QueueName, UserName,
};
use serde::{Deserialize, Serialize};

use crate::{Idempotency, JobSpec, Registration, Retention, Time};

/// One entry of the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub at: Time,
    pub command: Command,
}

/// Variants are stored by position, so new ones go at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// A new leader's first command. The first ever founds the cluster.
    Open {
        retention: Retention,
    },
    Submit(Box<Submission>),
    Kill {
        application: ApplicationId,
        caller: Caller,
        reason: Option<String>,
    },
    /// Kills those of these applications that are past their deadline.
    Expire(Vec<ApplicationId>),
    Place(Vec<Placement>),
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
}

/// Who asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub user: UserName,
    pub admin: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub caller: Caller,
    pub idempotency: Idempotency,
    pub name: String,
    pub queue: QueueName,
    pub priority: i32,
    pub tags: Vec<String>,
    pub timeout_ms: Option<u64>,
    pub job: JobSpec,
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

/// A refusal. It is the same on every replica, and changes nothing.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("the cluster has not been founded yet")]
    NotFounded,
    #[error("there is no queue {queue}")]
    UnknownQueue { queue: QueueName },
    #[error("there is no application {application}")]
    UnknownApplication { application: ApplicationId },
    #[error("{user} may not submit to queue {queue}")]
    SubmitForbidden { user: UserName, queue: QueueName },
    #[error("{user} may not change {application}, which belongs to {owner}")]
    ChangeForbidden { user: UserName, application: ApplicationId, owner: UserName },
    #[error("this Idempotency-Key came with a different request, which became {application}")]
    KeyReused { application: ApplicationId },
    #[error("{limit} applications have not ended yet, which is the limit")]
    TooManyApplications { limit: u64 },
    #[error("the cluster has {limit} nodes, which is the limit")]
    TooManyNodes { limit: usize },
    #[error("the node name {node} is in use by the agent at {url}")]
    NodeNameTaken { node: NodeName, url: BaseUrl },
}

/// Something that a long poll or the scheduler may be waiting on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Application(ApplicationId),
    /// Its state or its free room.
    Node(NodeName),
    /// What its agent should be running.
    Orders(NodeName),
}

pub type Changes = BTreeSet<Change>;
