//! A state with a log, a clock and a leader, and nothing else.

use heddle_api::{ApplicationId, ContainerId, ExitStatus, Incarnation, QueueName, Resources};
use heddle_statemachine::*;

pub struct Simulation {
    pub state: State,
    pub now: Time,
    index: u64,
    scheduler: Scheduler,
    unplanned: Changes,
}

impl Simulation {
    pub fn new(retention: Retention) -> Self {
        let (state, unplanned) = (State::default(), Changes::new());
        let scheduler = Scheduler::new(&state);
        let mut simulation = Self { state, now: 1000, index: 0, scheduler, unplanned };
        simulation.apply(Command::Open { retention }).unwrap();
        simulation
    }

    pub fn apply(&mut self, command: Command) -> Result<Reply, Rejection> {
        self.index += 1;
        self.state.apply(self.index, Proposal { at: self.now, command }, &mut self.unplanned)
    }

    pub fn plan(&mut self) -> Vec<Placement> {
        self.scheduler.plan(&self.state, std::mem::take(&mut self.unplanned))
    }

    /// Plans and applies until there is nothing left to do.
    pub fn schedule(&mut self) {
        loop {
            let placements = self.plan();
            if placements.is_empty() {
                return;
            }
            let all = Reply::Placed(placements.len());
            assert_eq!(self.apply(Command::Place(placements)), Ok(all), "a fresh plan holds");
        }
    }

    /// A new leader, which has only a snapshot to go by.
    pub fn fail_over(&mut self) {
        let mut restored = State::default();
        self.state.clone().into_parts().for_each(|part| restored.restore(part));
        assert_eq!(restored, self.state, "a snapshot holds everything");
        self.scheduler = Scheduler::new(&restored);
        (self.state, self.unplanned) = (restored, Changes::new());
    }

    pub fn application(&self, sequence: u64) -> ApplicationId {
        ApplicationId { cluster: self.state.cluster().unwrap(), sequence }
    }

    /// What the container's own agent would report.
    pub fn exit(&self, id: ContainerId, status: i32) -> Command {
        let container = self.state.container(id).expect("no such container");
        let ended = Ended { container: id, status: ExitStatus(status), diagnostics: String::new() };
        let (node, incarnation) = (container.node.clone(), container.incarnation);
        Command::Report { node, incarnation, exits: vec![ended] }
    }

    /// One task of 1 GB, with a key that nothing else has.
    pub fn submission(&self, user: &str) -> Submission {
        let key = u128::from(self.index).to_le_bytes();
        Submission {
            caller: caller(user),
            idempotency: Idempotency { key, request: [0; 16], lifetime_ms: 60_000 },
            name: "job".into(),
            queue: QueueName::default_queue(),
            priority: 0,
            tags: vec![],
            timeout_ms: None,
            job: JobSpec {
                command: vec!["true".into()],
                env: [].into(),
                tasks: 1,
                resources: Resources::new(1024, 1),
                retries: 0,
                nodes: [].into(),
                kill_grace_ms: 0,
            },
        }
    }
}

pub fn caller(user: &str) -> Caller {
    Caller { user: user.parse().unwrap(), admin: user == "admin" }
}

pub fn registration(name: &str, incarnation: u64, capacity: Resources) -> Registration {
    Registration {
        name: name.parse().unwrap(),
        incarnation: Incarnation(incarnation),
        url: format!("{name}:8042").parse().unwrap(),
        capacity,
        version: "test".into(),
    }
}
