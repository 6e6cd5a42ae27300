//! The scheduler's speed on one core, with no Raft or HTTP: `make scheduler-bench`.

#![expect(clippy::disallowed_types, reason = "it measures the core from outside")]

use std::time::{Duration, Instant};

use heddle_api::{ExitStatus, Incarnation, Resources, Scope};
use heddle_statemachine::*;

const EXITS_PER_ROUND: usize = 200;
const ROUNDS: usize = 500;
const RUNS: usize = 5;
const EVERYWHERE: &str = "everywhere";

fn main() {
    println!("Placements a second, median of {RUNS}: in the scheduler, and with `apply` too.");
    for (scheduler, order) in [("capacity", "fifo"), ("fair", "drf"), ("fifo", "fifo")] {
        // Alternate the two sizes, so that a slow period of the machine affects both.
        let runs =
            [(); RUNS].map(|()| [10, 1].map(|scale| fill_and_churn(scale, scheduler, order)));
        for (phase, name) in ["filling", "full"].into_iter().enumerate() {
            let [large, small] = [0, 1]
                .map(|size| [0, 1].map(|part| median(runs.map(|run| run[size][phase][part]))));
            println!(
                "{scheduler:>8} {name:<7} {large:>7.0?}; at a tenth of the size {small:>7.0?}; ratio {:.2}",
                large[0] / small[0]
            );
        }
    }

    println!("The scheduler's time for one more task, beside applications that cannot start.");
    let kinds: [(&str, NumberedAsk); 3] = [
        ("that each have another size, too large", |number| task(100_000 + number)),
        ("that each wait for another tag", |number| near_tag(true, format!("tag-{number}"))),
        ("that avoid a tag on every node", |_| near_tag(false, EVERYWHERE.into())),
    ];
    for (name, ask) in kinds {
        for stuck in [10_000, 100_000] {
            println!("{stuck:>8} {name}: {:.1?}", time_beside(stuck, ask));
        }
    }
}

type NumberedAsk = fn(u64) -> AskSpec;

fn task(memory_mb: u64) -> AskSpec {
    AskSpec::task(vec![], Resources::new(memory_mb, 1))
}

fn near_tag(together: bool, tag: String) -> AskSpec {
    let company = AffinityTarget::Tagged(tag);
    let affinities = vec![Affinity { together, count: 1, company, scope: Scope::Node }];
    AskSpec { affinities, ..task(1024) }
}

fn time_beside(stuck: u64, ask: NumberedAsk) -> Duration {
    let mut cluster = Cluster::new(1, "capacity", "fifo");
    // Two such tasks do not fit on one node.
    let on_each_node = AskSpec { tasks: 10, ..task(32_769) };
    (0..100).for_each(|number| cluster.submit_ask(number, on_each_node.clone(), &[EVERYWHERE]));
    cluster.restart_scheduler();
    cluster.schedule();
    cluster.running.clear();
    (0..stuck).for_each(|number| cluster.submit_ask(number, ask(number), &[]));
    // The first task that overtakes the stuck applications in a queue makes the scheduler try
    // each of them once. Do that before measuring.
    (0..cluster.leaves).for_each(|number| cluster.submit(number, 1, Resources::new(1024, 1)));
    cluster.schedule();
    cluster.planning = Duration::ZERO;
    for number in 0..ROUNDS as u64 {
        cluster.submit(number, 1, Resources::new(1024, 1));
        cluster.churn(1);
    }
    cluster.planning / ROUNDS as u32
}

fn fill_and_churn(scale: u64, scheduler: &str, order: &str) -> [Rates; 2] {
    let mut cluster = Cluster::new(scale, scheduler, order);
    for number in 0..10_000 * scale {
        let size = [(1024, 1), (2048, 1), (4096, 2), (8192, 4)][cluster.random(4)];
        cluster.submit(number, 100, Resources::new(size.0, size.1));
    }
    cluster.restart_scheduler();
    let filling = cluster.measure(Cluster::schedule);
    [filling, cluster.measure(|cluster| (0..ROUNDS).for_each(|_| cluster.churn(EXITS_PER_ROUND)))]
}

fn median(mut rates: [f64; RUNS]) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[RUNS / 2]
}

/// Placements a second: by the time spent planning, and by the total time.
type Rates = [f64; 2];

struct Cluster {
    state: State,
    scheduler: Scheduler,
    changes: Changes,
    index: u64,
    now: Time,
    leaves: u64,
    /// The running containers, from which `churn` picks the ones to end.
    running: Vec<heddle_api::ContainerId>,
    seed: u64,
    planning: Duration,
}

impl Cluster {
    /// Builds a cluster with 1,000 nodes and 100 leaf queues for each unit of `scale`. The leaves
    /// are three levels deep.
    fn new(scale: u64, scheduler: &str, order: &str) -> Self {
        let mut config = QueueConfig::default();
        config.policy.insert("scheduler".into(), scheduler.into());
        config.set("root", "order", order);
        for leaf in 0..100 * scale {
            config.set(&leaf_name(leaf), "weight", 1 + leaf % 3);
            config.set(&leaf_name(leaf), "maximum", "50%");
        }
        let (state, scheduler, changes, running, planning) = Default::default();
        let mut cluster = Self {
            state,
            scheduler,
            changes,
            index: 0,
            now: 1,
            leaves: 100 * scale,
            running,
            seed: 1,
            planning,
        };
        cluster.apply(Command::BeginLeadership {
            secret: Default::default(),
            retention: Retention { events: usize::MAX, ..Retention::default() },
            topology: Topology::default(),
            queues: Some(config),
        });
        for number in 0..1000 * scale {
            cluster.apply(Command::RegisterNode(NodeRegistration {
                abilities: [].into(),
                name: format!("node-{number}").parse().unwrap(),
                incarnation: Incarnation(1),
                url: format!("node-{number}:1").parse().unwrap(),
                capacity: Resources::new(65_536, 32),
                rack: format!("rack-{}", number / 40).parse().unwrap(),
                labels: [].into(),
                attributes: [].into(),
                isolation: heddle_api::Isolation::None,
                health_problem: None,
                version: String::new(),
            }));
        }
        cluster
    }

    fn apply(&mut self, command: Command) {
        self.index += 1;
        let mut changes = Changes::new();
        self.state.apply(self.index, Proposal::new(self.now, command), &mut changes).unwrap();
        // Keep only the changes that the leader would pass to the scheduler.
        self.changes.extend(changes.into_iter().filter(Change::affects_scheduler));
    }

    fn submit(&mut self, number: u64, tasks: u32, resources: Resources) {
        self.submit_ask(number, AskSpec { tasks, ..AskSpec::task(vec![], resources) }, &[]);
    }

    fn submit_ask(&mut self, number: u64, ask: AskSpec, tags: &[&str]) {
        self.apply(Command::Submit(Box::new(Submission {
            acls: None,
            caller: Caller {
                user: format!("user{}", number % 50).parse().unwrap(),
                groups: vec![],
                admin: false,
                master_of: None,
            },
            idempotency: Idempotency {
                raw_request: None,
                key: u128::from(self.index).to_le_bytes(),
                request: [0; 16],
                lifetime_ms: 0,
            },
            name: String::new(),
            queue: leaf_name(number % self.leaves).parse().ok(),
            priority: None,
            tags: tags.iter().map(|&tag| tag.into()).collect(),
            timeout_ms: None,
            prerequisites: [].into(),
            id: None,
            master: None,
            ask,
            delegate: false,
            notify: None,
            kept_spec: None,
        })));
    }

    /// Builds a new scheduler from the state, as a new leader does.
    fn restart_scheduler(&mut self) {
        (self.scheduler, self.changes) = (Scheduler::new(&self.state), Changes::new());
    }

    fn schedule(&mut self) {
        loop {
            let started = Instant::now();
            let plan =
                self.scheduler.plan(&self.state, std::mem::take(&mut self.changes), self.now);
            self.planning += started.elapsed();
            if plan.is_empty() {
                return;
            }
            self.apply(Command::Plan(plan));
            self.running.extend(self.state.outbox_events().filter_map(|event| match event.kind {
                OutboxEventKind::ContainerStarted(id) => Some(id),
                _ => None,
            }));
            self.apply(Command::MarkPublished { cursors: vec![u64::MAX] });
        }
    }

    /// Ends containers at random, and schedules new ones in their place. Time passes too, so that
    /// large tasks get reservations.
    fn churn(&mut self, exits: usize) {
        self.now += 10;
        for _ in 0..exits.min(self.running.len()) {
            let position = self.random(self.running.len());
            let container = self.running.swap_remove(position);
            let node = self.state.container(container).unwrap().node.clone();
            let exits = vec![ContainerExit::new(container, ExitStatus::SUCCESS, "")];
            self.apply(Command::ReportExits { node, incarnation: Incarnation(1), exits });
        }
        self.schedule();
    }

    fn measure(&mut self, work: impl FnOnce(&mut Self)) -> Rates {
        let (before, started) = (self.state.counters().containers_started, Instant::now());
        self.planning = Duration::ZERO;
        work(self);
        let placed = (self.state.counters().containers_started - before) as f64;
        [self.planning, started.elapsed()].map(|time| placed / time.as_secs_f64())
    }

    fn random(&mut self, below: usize) -> usize {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.seed >> 33) as usize % below
    }
}

fn leaf_name(leaf: u64) -> String {
    format!("d{}.t{}.q{}", leaf / 100, leaf / 10 % 10, leaf % 10)
}
