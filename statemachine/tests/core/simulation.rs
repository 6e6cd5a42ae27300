//! Runs the state machine with a log index, a clock and a leader's scheduler and planner, without
//! Raft or I/O.

use heddle_api::{ApplicationId, ContainerId, ExitStatus, Incarnation, Resources};
use heddle_statemachine::*;

pub struct Simulation {
    pub state: State,
    pub now: Time,
    index: u64,
    scheduler: Scheduler,
    scheduler_changes: Changes,
    pub planner: ServicePlanner,
    pub planner_changes: Changes,
    /// When a node was last lost. The simulation uses this as the time of the last lease renewal.
    pub lost_at: Time,
}

impl Simulation {
    pub fn new(retention: Retention) -> Self {
        Self::in_format(retention, heddle_codec::LATEST_FORMAT)
    }

    pub fn in_format(retention: Retention, format: heddle_codec::Format) -> Self {
        let (state, unplanned) = (State::default(), Changes::new());
        let scheduler = Scheduler::new(&state);
        let (planner, untended) = Default::default();
        let mut simulation = Self {
            state,
            now: 1000,
            index: 0,
            scheduler,
            scheduler_changes: unplanned,
            planner,
            planner_changes: untended,
            lost_at: 0,
        };
        simulation
            .apply(Command::BeginLeadership {
                secret: Default::default(),
                retention,
                queues: None,
                topology: Topology { format, ..Topology::default() },
            })
            .unwrap();
        simulation
    }

    pub fn apply(&mut self, command: Command) -> Result<CommandReply, Rejection> {
        self.apply_proposal(Proposal::new(self.now, command))
    }

    /// Brings the scheduler to rest, and has it plan for the state that `command` will leave.
    pub fn attach_plan(&mut self, command: Command) -> Proposal {
        self.schedule();
        let mut proposal = Proposal::new(self.now, command);
        self.scheduler.attach_plan(&self.state, &mut proposal);
        proposal
    }

    pub fn apply_proposal(&mut self, proposal: Proposal) -> Result<CommandReply, Rejection> {
        self.index += 1;
        if matches!(proposal.command, Command::MarkNodesLost(_)) {
            self.lost_at = self.now;
        }
        let (before, mut changes) = (self.state.clone(), Changes::new());
        let reply = self.state.apply(self.index, proposal, &mut changes);
        crate::wakeups::check(&before, &self.state, &changes);
        self.planner_changes.extend(changes.iter().filter(|it| it.affects_planner()).cloned());
        self.scheduler_changes.extend(changes);
        reply
    }

    pub fn configure(&mut self, config: QueueConfig) -> Result<CommandReply, Rejection> {
        self.apply(Command::ConfigureQueues { caller: caller("admin"), config, based_on: None })
    }

    pub fn plan(&mut self) -> SchedulerPlan {
        let changes = std::mem::take(&mut self.scheduler_changes).into_iter();
        self.scheduler.plan(
            &self.state,
            changes.filter(Change::affects_scheduler).collect(),
            self.now,
        )
    }

    /// Plans and applies until there is nothing left to do, and returns the plans.
    pub fn schedule(&mut self) -> Vec<SchedulerPlan> {
        let mut plans = Vec::new();
        loop {
            let plan = self.plan();
            if plan.is_empty() {
                return plans;
            }
            let all = CommandReply::Placed(plan.placements.len());
            assert_eq!(self.apply(Command::Plan(plan.clone())), Ok(all), "a fresh plan holds");
            plans.push(plan);
            assert!(plans.len() < 1000, "the scheduler does not come to rest");
        }
    }

    /// Reports the exit of every container that has been ordered to stop.
    pub fn report_stopped_containers(&mut self) {
        let state = self.state.clone();
        for container in state.running_containers(..).filter(|it| it.stop.is_some()) {
            self.apply(self.exit(container.id, ExitStatus::KILLED.0)).unwrap();
        }
    }

    /// Simulates a new leader that starts from a snapshot.
    pub fn fail_over(&mut self) {
        let mut restored = State::default();
        self.state.clone().into_snapshot_records().for_each(|part| restored.restore(part).unwrap());
        assert_eq!(restored, self.state, "a snapshot holds everything");
        self.scheduler = Scheduler::new(&restored);
        (self.planner, self.planner_changes) = (ServicePlanner::new(&restored), Changes::new());
        (self.state, self.scheduler_changes) = (restored, Changes::new());
    }

    pub fn application(&self, sequence: u64) -> ApplicationId {
        ApplicationId { cluster: self.state.cluster().unwrap(), sequence }
    }

    /// The report that the container's agent would send for this exit.
    pub fn exit(&self, id: ContainerId, status: i32) -> Command {
        let container = self.state.container(id).expect("no such container");
        let ended = ContainerExit::new(id, ExitStatus(status), "");
        let (node, incarnation) = (container.node.clone(), container.incarnation);
        Command::ReportExits { node, incarnation, exits: vec![ended] }
    }

    /// A submission of one task of 1 GB, with a unique idempotency key.
    pub fn submission(&self, user: &str) -> Submission {
        let key = u128::from(self.index).to_le_bytes();
        Submission {
            acls: None,
            caller: caller(user),
            idempotency: Idempotency {
                key,
                request: [0; 16],
                raw_request: None,
                lifetime_ms: 60_000,
            },
            name: "job".into(),
            queue: None,
            priority: None,
            prerequisites: [].into(),
            tags: vec![],
            timeout_ms: None,
            id: None,
            master: None,
            ask: AskSpec::task(vec!["true".into()], Resources::new(1024, 1)),
            delegate: false,
            notify: None,
            kept_spec: Some(KeptSpec::new(heddle_api::JobRequest::new(["true"])).into()),
        }
    }
}

/// Makes a submission's one task a master.
pub fn with_master(
    mut submission: Submission,
    max_attempts: u32,
    keep_containers: bool,
) -> Submission {
    (submission.ask.role, submission.ask.tasks, submission.ask.retries) =
        (ContainerRole::Master, 1, 0);
    let master = MasterSpec {
        kind: "YARN".into(),
        max_attempts,
        failure_window_ms: None,
        keep_containers,
        unmanaged: false,
    };
    Submission { master: Some(master), ..submission }
}

pub fn register_master() -> MasterCommand {
    MasterCommand::Register(MasterRegistration {
        host: None,
        port: None,
        tracking_url: None,
        timeout_ms: 60_000,
        final_tracking_url: None,
    })
}

pub fn caller(user: &str) -> Caller {
    Caller { user: user.parse().unwrap(), groups: vec![], admin: user == "admin", master_of: None }
}

pub fn registration(name: &str, incarnation: u64, capacity: Resources) -> NodeRegistration {
    NodeRegistration {
        name: name.parse().unwrap(),
        incarnation: Incarnation(incarnation),
        url: format!("{name}:8042").parse().unwrap(),
        capacity,
        rack: "r0".parse().unwrap(),
        labels: [].into(),
        attributes: [].into(),
        isolation: heddle_api::Isolation::None,
        health_problem: None,
        abilities: [heddle_api::Ability::gang()].into(),
        version: "test".into(),
    }
}

/// Parses a queue configuration. Each line has a queue's name or `policy`, and then `key=value`
/// pairs.
pub fn config(text: &str) -> QueueConfig {
    let mut config = QueueConfig::default();
    for mut words in text.lines().map(str::split_whitespace) {
        let Some(name) = words.next() else { continue };
        let settings =
            words.map(|pair| pair.split_once('=').unwrap()).map(|(k, v)| (k.into(), v.into()));
        match name {
            "policy" => config.policy.extend(settings),
            _ => config.queues.entry(name.into()).or_default().extend(settings),
        }
    }
    config
}
