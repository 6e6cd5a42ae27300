//! The reasons for which a command can be rejected.

use heddle_api::{
    Ability, ApplicationId, AttemptId, BaseUrl, ContainerId, Invalid, LabelName, NodeName,
    NodeState, QueueName, ResourceName, Resources, ScheduleId, SecretId, SecretOwner, ServiceId,
    ShardId, UserName,
};

/// Why a command was rejected. A rejection is the same on every replica, and changes nothing.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("the cluster has not been founded yet")]
    NotFounded,
    #[error("there is no queue {queue}")]
    UnknownQueue { queue: QueueName },
    #[error("there is no application {application}")]
    UnknownApplication { application: ApplicationId },
    #[error("there is no container {container}")]
    UnknownContainer { container: ContainerId },
    #[error("{application} has not been issued, or has been used: get an id from new-application")]
    IdNotReserved { application: ApplicationId },
    #[error("{application} is someone else's")]
    IdTaken { application: ApplicationId },
    #[error("{attempt} is over{}{reason}", if reason.is_empty() { "" } else { ": " })]
    AttemptEnded { attempt: AttemptId, reason: String },
    #[error("the master of {attempt} has not registered")]
    NotRegistered { attempt: AttemptId },
    #[error("sequence {sequence} is used up: a new call needs one above {last}")]
    OutOfSequence { sequence: u64, last: u64 },
    #[error("{why}")]
    RunningApplicationsLimit { why: String },
    #[error("this Idempotency-Key came with another signal for {container}")]
    SignalKeyReused { container: ContainerId },
    #[error("cursor {cursor} is past the latest news, {latest}")]
    CursorAhead { cursor: u64, latest: u64 },
    #[error("a master may have {limit} asks whose containers wait or run")]
    TooManyAsks { limit: usize },
    #[error("{container} is not a container that the master of {application} has asked for")]
    NotMastersContainer { container: ContainerId, application: ApplicationId },
    #[error("{container} {why}")]
    ContainerState { container: ContainerId, why: &'static str },
    #[error("{user} may not submit to queue {queue}")]
    SubmitForbidden { user: UserName, queue: QueueName },
    #[error("{user} may not change {application}, which belongs to {owner}")]
    ChangeForbidden { user: UserName, application: ApplicationId, owner: UserName },
    #[error(
        "this Idempotency-Key came with a different request{}",
        application.map(|it| format!(", which became {it}")).unwrap_or_default()
    )]
    KeyReused { application: Option<ApplicationId> },
    #[error("queue {queue} has {limit} applications that have not ended, which is its limit")]
    TooManyApplications { queue: QueueName, limit: u64 },
    #[error("the applications of {user} that have not ended are at the {setting} of {limit}")]
    TooMuchPending { user: UserName, setting: &'static str, limit: u64 },
    #[error("so many instances would take {user} over the user_max_pending_mb of {limit}")]
    TooManyInstances { user: UserName, limit: u64 },
    #[error("the cluster keeps track of {limit} tokens, which is the limit: rotate the keys")]
    TooManyTokens { limit: usize },
    #[error("queue {queue} is a parent, and only leaves take applications")]
    NotALeaf { queue: QueueName },
    #[error("several queues are called {queue}: give a whole name, such as {example}")]
    AmbiguousQueue { queue: QueueName, example: QueueName },
    #[error("placement rule {rule} refuses this application of {user}")]
    RefusedByRule { rule: usize, user: UserName },
    #[error("queue {queue} is stopped")]
    QueueStopped { queue: QueueName },
    #[error("the placement rules do not send this application of {user} to queue {queue}")]
    MoveAgainstRules { user: UserName, queue: QueueName },
    #[error("a task in queue {queue} may have {limit} {resource}, and this asks for {asked}")]
    TaskTooLarge { queue: QueueName, resource: ResourceName, asked: u64, limit: u64 },
    #[error("queue {queue} may not use the label {label}")]
    LabelForbidden { queue: QueueName, label: LabelName },
    #[error("after: there is no application {application}, or it ended too long ago to tell how")]
    UnknownPrerequisite { application: ApplicationId },
    #[error("{application} has ended, or is ending")]
    AlreadyEnded { application: ApplicationId },
    #[error("{application} cannot be put on hold: {why}")]
    CannotHold { application: ApplicationId, why: &'static str },
    #[error("the application's {used} would take queue {queue} over its maximum")]
    MoveExceedsMaximum { queue: QueueName, used: Resources },
    #[error("{user} may not administer queue {queue}")]
    AdministerForbidden { user: UserName, queue: QueueName },
    #[error("only the admin may do this, and {user} is not the admin")]
    AdminOnly { user: UserName },
    #[error(transparent)]
    InvalidConfiguration(Invalid),
    #[error(
        "queue {queue} still has {applications} applications, so it must stay a leaf: drain it first"
    )]
    QueueInUse { queue: QueueName, applications: u64 },
    #[error("someone else changed the queue configuration meanwhile")]
    ConfigurationChanged,
    #[error("someone else changed the cluster's members meanwhile")]
    TopologyChanged,
    #[error(
        "only queue SYSTEM takes applications, since {events} events wait for timeline shard {shard}"
    )]
    HistoryBehind { events: usize, shard: ShardId },
    #[error("there is no node {node}")]
    UnknownNode { node: NodeName },
    #[error(
        "node {node} is {state}, and only one that is lost, shut down or decommissioned can be removed"
    )]
    NodeInService { node: NodeName, state: NodeState },
    #[error("node {node} was decommissioned, and has been removed")]
    NodeRemoved { node: NodeName },
    #[error(
        "node {node} lacks the ability {ability}, since its agent or its keeper is of an earlier \
         release. An ask that carries its launch is placed only on nodes that can run it"
    )]
    NodeLacksAbility { node: NodeName, ability: Ability },
    #[error(transparent)]
    Invalid(Invalid),
    #[error("the cluster has {limit} nodes, which is the limit")]
    TooManyNodes { limit: usize },
    #[error("the node name {node} is in use by the agent at {url}")]
    NodeNameTaken { node: NodeName, url: BaseUrl },
    #[error("there is no service {service}")]
    UnknownService { service: ServiceId },
    #[error("the name is already taken, by the service {service}")]
    ServiceNameTaken { service: ServiceId },
    #[error("{whose} has {limit} services, which is the limit")]
    TooManyServices { whose: String, limit: usize },
    #[error("{user} may not change the service {service}")]
    ServiceForbidden { user: UserName, service: ServiceId },
    #[error(
        "{service} is a system service: only the admin may change it, and {user} is not the admin"
    )]
    SystemService { user: UserName, service: ServiceId },
    #[error("there is no queue SYSTEM, which system services run in")]
    NoSystemQueue,
    #[error("service {service} is already stopped")]
    AlreadyStopped { service: ServiceId },
    #[error("service {service} {why}")]
    ServiceState { service: ServiceId, why: String },
    #[error("{whose} has {amount}, which is the limit")]
    LimitReached { whose: String, amount: String },
    #[error("there is no schedule {schedule}")]
    UnknownSchedule { schedule: ScheduleId },
    #[error("there is a schedule {schedule} already: overwrite it, or choose another name")]
    ScheduleNameTaken { schedule: ScheduleId },
    #[error("{user} may not change the schedule {schedule}")]
    ScheduleForbidden { user: UserName, schedule: ScheduleId },
    #[error("the last run of {schedule}, {run}, is still going")]
    RunStillGoing { schedule: ScheduleId, run: ApplicationId },
    #[error("there is no secret {secret}")]
    UnknownSecret { secret: SecretId },
    #[error("{user} may not use or change the secrets of {owner}")]
    SecretForbidden { user: UserName, owner: SecretOwner },
}
