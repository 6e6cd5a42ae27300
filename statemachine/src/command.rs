//! The input and output types of [`State::apply`](crate::State::apply).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::agent::InstanceCondition;
use heddle_api::image::PinnedImage;
use heddle_api::{
    ApplicationId, AttemptId, ContainerId, ExitStatus, FinalStatus, Incarnation, LabelName,
    LaunchSpec, NodeName, QueueName, Revocation, ScheduleId, Secret, SecretId, ServiceId, Signal,
    Usage, UserName,
};
use heddle_codec::stored;

use crate::{
    AllocateUpdate, ApplicationAcls, AskId, AskSpec, Digest, Firing, Idempotency, KeptSpec,
    MasterRegistration, MasterSpec, NodeRegistration, NoticeNumber, Protected, QueueConfig,
    Reservation, Retention, ScheduleCommand, ServiceCommand, ServicePlan, StoredDataKey, Time,
    TokenGrant, Topology,
};

/// One entry of the log.
#[stored(record = "a command")]
#[derive(Debug, Clone, PartialEq)]
pub struct Proposal {
    pub at: Time,
    pub command: Command,
    /// The idempotency key of a command that sets a value and has no key of its own. A repeat is
    /// answered with [`CommandReply::Done`], and does not undo what has been set since.
    pub idempotency: Option<Idempotency>,
    #[since(2)]
    pub plan: Option<Box<AttachedPlan>>,
}

impl Proposal {
    pub fn new(at: Time, command: Command) -> Self {
        Self { at, command, idempotency: None, plan: None }
    }
}

/// A plan for the state that a command will leave. It shares that command's log entry, which saves
/// the plan a commit of its own.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct AttachedPlan {
    /// The index of the command before. The plan is dropped if any other has come in between, since
    /// a submission would then get another id than was planned for.
    pub based_on: u64,
    pub plan: SchedulerPlan,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// The first command of each new leader. The very first `BeginLeadership` founds the cluster with the
    /// given secret, topology and queues. Later ones only set the retention.
    BeginLeadership {
        retention: Retention,
        queues: Option<QueueConfig>,
        secret: Secret,
        topology: Topology,
    },
    Submit(Box<Submission>),
    Kill {
        application: ApplicationId,
        caller: Caller,
        reason: Option<String>,
    },
    /// Handles each listed timer whose deadline has passed.
    FireTimers(Vec<Timer>),
    Plan(SchedulerPlan),
    RegisterNode(NodeRegistration),
    ReportExits {
        node: NodeName,
        incarnation: Incarnation,
        exits: Vec<ContainerExit>,
    },
    /// Marks nodes as lost because their agents have not polled within the node timeout.
    MarkNodesLost(Vec<(NodeName, Incarnation)>),
    /// Records, for each shard, that it has stored all of its outbox events before its cursor.
    MarkPublished {
        cursors: Vec<u64>,
    },
    /// Replaces the topology. Rejected unless the given topology carries the current revision.
    SetTopology(Topology),
    /// An agent has stopped its containers and shut down, and is not about to restart.
    MarkNodeShutDown {
        node: NodeName,
        incarnation: Incarnation,
    },
    UpdateApplication {
        application: ApplicationId,
        caller: Caller,
        update: ApplicationUpdate,
    },
    /// Replaces the queue configuration. With `based_on`, a change is rejected unless that is still
    /// the configuration's revision.
    ConfigureQueues {
        caller: Caller,
        config: QueueConfig,
        based_on: Option<u64>,
    },
    SetQueueStopped {
        caller: Caller,
        queue: QueueName,
        stopped: bool,
    },
    ChangeLabels {
        caller: Caller,
        change: LabelChange,
    },
    /// Reserves an application id for a later submission, as YARN's clients expect.
    ReserveId,
    /// A call from the master of `attempt`. Rejected once that attempt has ended.
    Master {
        attempt: AttemptId,
        command: Box<MasterCommand>,
    },
    /// Fails the attempts whose masters have not called within their timeout.
    ExpireMasters(Vec<AttemptId>),
    Signal {
        container: ContainerId,
        caller: Caller,
        signal: Signal,
        key: Digest,
    },
    /// Takes a node out of service.
    Drain {
        node: NodeName,
        caller: Caller,
        deadline_ms: Option<u64>,
        decommission: bool,
    },
    Undrain {
        node: NodeName,
        caller: Caller,
    },
    Service {
        service: ServiceId,
        caller: Caller,
        command: Box<ServiceCommand>,
    },
    /// The actions that the service planner decided on in one round.
    Reconcile(Vec<ServicePlan>),
    /// An agent's report of the readiness and ports of service instances.
    ReportConditions {
        node: NodeName,
        incarnation: Incarnation,
        conditions: Vec<InstanceCondition>,
    },
    /// The leader has scanned its folder of system services. `bad_files` maps each file that it
    /// could not use to the reason.
    ReportSystemServiceScan {
        bad_files: BTreeMap<String, String>,
    },
    /// Records a token that was issued at the admin's request. The token itself is never in the
    /// log.
    RecordToken(TokenGrant),
    RevokeTokens(Revocation),
    /// Removes a node that is lost, shut down or decommissioned.
    #[since(2)]
    RemoveNode {
        node: NodeName,
        caller: Caller,
    },
    /// Registers an agent that has been restarted since its decommissioned node was removed.
    #[since(2)]
    RejoinNode(NodeRegistration),
    /// Resumes applications that a restore has held, or kills them if `kill` is set.
    /// `applications: None` means all held applications.
    #[since(2)]
    ReleaseHeld {
        caller: Caller,
        applications: Option<BTreeSet<ApplicationId>>,
        kill: bool,
    },
    /// Gives a node no new containers, and moves nothing off it.
    #[since(2)]
    Cordon {
        node: NodeName,
        caller: Caller,
    },
    /// A drain that the node itself has asked for. It cannot undo or delay the admin's drain.
    #[since(2)]
    DrainSelf {
        node: NodeName,
        deadline_ms: Option<u64>,
        decommission: bool,
    },
    /// An agent has deleted the folders of these volumes.
    #[since(2)]
    ReportVolumesDeleted {
        node: NodeName,
        volumes: Vec<ContainerId>,
    },
    #[since(2)]
    Schedule {
        schedule: ScheduleId,
        caller: Caller,
        command: Box<ScheduleCommand>,
    },
    #[since(2)]
    FireSchedules(Vec<Firing>),
    /// A secret without a `value` is deleted.
    #[since(2)]
    SetSecret {
        secret: SecretId,
        caller: Caller,
        value: Option<Protected>,
    },
    /// Adds a data key, or replaces its encrypted copies.
    #[since(2)]
    SetDataKey(StoredDataKey),
    /// The receivers have taken these notices.
    #[since(2)]
    MarkNoticesSent(Vec<NoticeNumber>),
    /// A node has resolved the image of a container. Changes nothing if the container's
    /// application has a digest for the key already.
    #[since(2)]
    PinImage {
        container: ContainerId,
        pin: PinnedImage,
    },
}

/// A call that an application's master makes.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum MasterCommand {
    Register(MasterRegistration),
    /// A master's periodic call. It acknowledges the master events before `cursor`, and may report
    /// progress and change the application's asks.
    Allocate {
        cursor: u64,
        progress: Option<f32>,
        update: Option<AllocateUpdate>,
    },
    Launch {
        container: ContainerId,
        spec: Arc<LaunchSpec>,
    },
    Stop(ContainerId),
    Finish {
        status: FinalStatus,
        diagnostics: String,
        #[since(2, ignorable)]
        tracking_url: Option<String>,
    },
}

/// Something that must happen at a deadline. The leader proposes [`Command::FireTimers`] when the
/// deadline passes.
#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Timeout(ApplicationId),
    DrainDeadline(NodeName),
    /// The node has been absent for longer than nodes are retained, since the given time.
    #[since(2)]
    NodeExpiry(NodeName, Time),
    /// The period during which this removed node's agent is refused has ended.
    #[since(2)]
    RefusalEnd(NodeName),
    /// A lost task of this job has reached the end of its backoff.
    #[since(2)]
    Requeue(ApplicationId),
    /// It is time for a try at sending this notice.
    #[since(2)]
    Notice(NoticeNumber),
    /// The leader answers this timer with [`Command::FireSchedules`].
    #[since(2)]
    Schedule(ScheduleId),
}

/// The identity on whose behalf a command is made.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Caller {
    pub user: UserName,
    /// The user's groups, primary group first. They are looked up before the command is proposed.
    pub groups: Vec<String>,
    pub admin: bool,
    /// Set if the caller is the master of this attempt. A master may act for the application's
    /// owner only until its attempt ends.
    pub master_of: Option<AttemptId>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Submission {
    pub caller: Caller,
    pub idempotency: Idempotency,
    /// An id reserved with [`Command::ReserveId`]. If `None`, the application gets the next id.
    pub id: Option<ApplicationId>,
    pub name: String,
    pub queue: Option<QueueName>,
    pub priority: Option<i32>,
    pub tags: Vec<String>,
    pub acls: Option<Arc<ApplicationAcls>>,
    pub timeout_ms: Option<u64>,
    pub prerequisites: BTreeSet<ApplicationId>,
    pub ask: AskSpec,
    pub master: Option<MasterSpec>,
    #[since(2)]
    pub delegate: bool,
    #[since(2, ignorable)]
    pub kept_spec: Option<Arc<KeptSpec>>,
    /// The URL that is told of the application's end.
    #[since(2)]
    pub notify: Option<Box<Protected>>,
}

/// Changes to an application. A field that is `None` stays as it is.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ApplicationUpdate {
    pub queue: Option<QueueName>,
    pub priority: Option<i32>,
    /// The timeout, counted from the submission. `Some(None)` removes the timeout.
    pub timeout_ms: Option<Option<u64>>,
    #[since(2)]
    pub is_on_hold: Option<bool>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum LabelChange {
    /// Declares labels, each with whether it is exclusive. A node with an exclusive label runs only
    /// work that asks for that label.
    Declare(Vec<(LabelName, bool)>),
    /// Removes labels from the declarations and from every node.
    Remove(BTreeSet<LabelName>),
    Assign(Vec<(NodeName, BTreeSet<LabelName>)>),
}

/// What the scheduler decided in one round.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SchedulerPlan {
    /// The placements of one gang are adjacent.
    pub placements: Vec<Placement>,
    pub reservations: Vec<ReservationUpdate>,
    pub preemptions: Vec<Preemption>,
}

impl SchedulerPlan {
    pub fn is_empty(&self) -> bool {
        self.placements.is_empty() && self.reservations.is_empty() && self.preemptions.is_empty()
    }
}

/// Sets, replaces or clears the reservation of an ask.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ReservationUpdate {
    pub ask: AskId,
    /// The queue that the reservation was made for. The application may have moved to another queue
    /// since the plan was made.
    pub queue: QueueName,
    pub reservation: Option<Reservation>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Preemption {
    pub container: ContainerId,
    pub claimant: AskId,
}

/// Starts an ask's next task on a node.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub ask: AskId,
    pub node: NodeName,
    pub incarnation: Incarnation,
}

/// How a container ended, as reported by its agent or decided by `apply`.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ContainerExit {
    pub container: ContainerId,
    pub status: ExitStatus,
    pub diagnostics: String,
    pub usage: Option<Usage>,
}

impl ContainerExit {
    pub fn new(container: ContainerId, status: ExitStatus, diagnostics: impl Into<String>) -> Self {
        Self { container, status, diagnostics: diagnostics.into(), usage: None }
    }
}

/// Formats the rest of a sentence that begins with the name of the container's task or instance.
impl std::fmt::Display for ContainerExit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { container, status, diagnostics, .. } = self;
        let colon = if diagnostics.is_empty() { "" } else { ": " };
        write!(formatter, "exited with status {status} in {container}{colon}{diagnostics}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandReply {
    Done,
    Submitted(ApplicationId),
    IdReserved(ApplicationId),
    /// The number of containers that a plan placed. Placements that had become invalid are not
    /// counted.
    Placed(usize),
}

/// An effect of a command that a long poll, the scheduler or the service planner may be waiting
/// for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Something that affects all scheduling has changed: the queues' configuration, the label
    /// declarations, or which work is paused or held.
    Policy,
    /// A queue has been created on demand. The other queues keep their ids and settings.
    QueueCreated,
    /// The application or one of its containers has changed. Never emitted for an application that
    /// had ended before the command.
    Application(ApplicationId),

    /// The ask or its application has changed other than through a [`Command::Plan`].
    Ask(AskId),
    /// A container has ended, and the only effects on the scheduler are that its ask runs one
    /// container fewer and its node has that capacity free. In a busy cluster this saves looking up
    /// the ask and the node in the state.
    CapacityFreed {
        container: ContainerId,
        ask: u64,
        node: NodeName,
    },
    /// The application's master has new events to read, or its attempt has ended.
    MasterEvents(ApplicationId),
    /// Every part of a plan was applied. Without this change, the scheduler checks the state to
    /// find out which parts were.
    PlanFullyApplied,
    /// The node's record has changed, or its free capacity has changed other than through a
    /// [`Command::Plan`].
    Node(NodeName),
    /// The containers that the node's agent should be running have changed.
    Orders(NodeName),
    /// The node's record has changed. This is far rarer than [`Change::Node`].
    NodeRecord(NodeName),
    Service(ServiceId),
    Topology,
}

impl Change {
    /// True if this change must be passed to [`Scheduler::plan`](crate::Scheduler::plan).
    pub fn affects_scheduler(&self) -> bool {
        matches!(
            self,
            Self::Policy
                | Self::QueueCreated
                | Self::Ask(_)
                | Self::CapacityFreed { .. }
                | Self::PlanFullyApplied
                | Self::Node(_)
        )
    }

    /// True if this change must be passed to the service planner,
    /// [`ServicePlanner::plan`](crate::ServicePlanner::plan).
    pub fn affects_planner(&self) -> bool {
        matches!(self, Self::Policy | Self::NodeRecord(_) | Self::Service(_))
    }
}

pub type Changes = BTreeSet<Change>;
