//! A cluster and its clients, which a scenario runs one tick at a time.
//!
//! `faults` has the faults that a scenario can inject, and `accessors` has read-only views of the
//! cluster's state. Every invariant is checked in every scenario.

mod accessors;
mod client_history;
mod clients;
mod commit_history;
mod daemons;
mod faults;
mod master;
mod notice_receiver;
mod processes;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use heddle_api::{BaseUrl, ReplicaId, ShardId};
use heddle_codec::{Format, LATEST_FORMAT};
use heddle_server::ServerSettings;
use heddle_statemachine::Retention;
use turmoil::Sim;

pub use self::accessors::applied_index;
pub use self::client_history::{Call, ClientHistory};
use self::commit_history::CommitHistory;
use self::daemons::{SimulatedNode, SimulatedServer};
pub use self::faults::LinkFault;
use crate::invariants::{self, CheckTrigger, Invariant, LivenessGoal};
use crate::machine::{Machine, MachineConditions, ProcessTable};
use crate::panics;
use crate::trace::Trace;

const PORT: u16 = 8088;
/// The time resolution of packets and faults. Timers within a daemon have a resolution of 1 ms.
const TICK: Duration = Duration::from_millis(5);
/// How often to evaluate conditions that are too expensive to check at every tick.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const PERIODIC_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long, in simulated time, a scenario may wait for anything.
const WAIT_MAX: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub struct ClusterConfig {
    pub servers: u64,
    pub shards: ShardId,
    pub agents: u64,
    pub vcores: u64,
    /// The log entries between snapshots. Keep this low, so that a replica that was down needs a
    /// snapshot to catch up.
    pub snapshot_entries: u64,
    pub retention: Retention,
    pub latency_max: Duration,
    pub node_retention: Duration,
    /// The latest format that the founders support. If it is older than `LATEST_FORMAT`, nodes
    /// start with no abilities.
    pub format: Format,
}

pub struct World {
    seed: u64,
    config: ClusterConfig,
    rng: Rng,
    trace: Trace,
    servers: BTreeMap<ReplicaId, SimulatedServer>,
    nodes: BTreeMap<String, SimulatedNode>,
    machines: BTreeMap<String, Machine>,
    sim: Sim<'static>,
    /// The links that have a fault now. A link may be listed in either direction, or in both.
    impaired_links: BTreeSet<(String, String)>,
    /// The hosts that a fault has stopped, slowed or cut off, and that may not have recovered yet.
    /// The value is the last time at which the host was affected.
    disturbed_hosts: BTreeMap<String, Duration>,
    processes: ProcessTable,
    client_history: Rc<RefCell<ClientHistory>>,
    commit_history: CommitHistory,
    invariants: Vec<Invariant>,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            servers: 3,
            shards: ServerSettings::SHARDS_DEFAULT,
            agents: 1,
            vcores: 8,
            snapshot_entries: 20,
            retention: Retention::default(),
            latency_max: Duration::from_millis(10),
            node_retention: ServerSettings::NODE_RETENTION_DEFAULT,
            format: LATEST_FORMAT,
        }
    }
}

impl World {
    pub const NODE_TIMEOUT: Duration = Duration::from_secs(5);
    /// The name of the machine on which every client runs.
    pub const CLIENTS_HOST: &str = "clients";

    /// Starts a cluster whose hosts are named `server-1`, `agent-1` and so on.
    pub fn new(seed: u64, servers: u64, agents: u64) -> Self {
        Self::with_config(seed, ClusterConfig { servers, agents, ..ClusterConfig::default() })
    }

    pub fn with_config(seed: u64, config: ClusterConfig) -> Self {
        panics::start_recording();
        let sim = turmoil::Builder::new()
            .rng_seed(seed)
            .simulation_duration(Duration::MAX)
            .tick_duration(TICK)
            .min_message_latency(Duration::ZERO)
            .max_message_latency(config.latency_max)
            .tcp_capacity(4096)
            .enable_random_order()
            .build();
        let mut world = Self {
            seed,
            rng: Rng::with_seed(seed),
            trace: Trace::default(),
            servers: BTreeMap::new(),
            nodes: BTreeMap::new(),
            machines: BTreeMap::new(),
            sim,
            impaired_links: BTreeSet::new(),
            disturbed_hosts: BTreeMap::new(),
            processes: ProcessTable::new(),
            client_history: Rc::default(),
            commit_history: CommitHistory::default(),
            invariants: invariants::all(),
            config,
        };
        world.trace.log(format_args!("{:?}", world.config));
        world.add_machine(Self::CLIENTS_HOST);
        for id in 1..=world.config.servers {
            world.add_server(heddle_raft::RaftSettings {
                format: world.config.format,
                ..heddle_raft::RaftSettings::new(id, world.founders())
            });
        }
        (1..=world.config.agents).for_each(|number| world.add_agent(format!("agent-{number}")));
        world
    }

    pub fn server_host(id: ReplicaId) -> String {
        format!("server-{id}")
    }

    pub(crate) fn url_of(host: &str) -> BaseUrl {
        format!("{host}:{PORT}").parse().expect("it is an address")
    }

    pub(crate) fn founders(&self) -> BTreeMap<ReplicaId, BaseUrl> {
        (1..=self.config.servers).map(|id| (id, Self::url_of(&Self::server_host(id)))).collect()
    }

    fn add_machine(&mut self, name: &str) {
        let conditions = MachineConditions::new(self.trace.clone(), self.rng.fork());
        self.machines.insert(name.into(), Machine::new(&mut self.sim, name, conditions));
    }

    fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).expect("there is such a host")
    }

    pub fn now(&self) -> Duration {
        self.sim.elapsed()
    }

    /// Runs the simulation until `reached` returns true. `what` describes that condition.
    ///
    /// # Panics
    /// If an invariant is broken, or the condition does not hold within `WAIT_MAX`.
    pub fn run_until(&mut self, what: &str, reached: impl Fn(&Self) -> bool) {
        let deadline = self.now() + WAIT_MAX;
        while !reached(self) {
            assert!(self.now() < deadline, "gave up waiting until {what}");
            self.step();
        }
    }

    /// Like `run_until`, but evaluates an expensive condition only once every `POLL_INTERVAL`.
    pub fn poll_until(&mut self, what: &str, reached: impl Fn(&Self) -> bool) {
        self.run_until(what, |world| world.is_time_for(POLL_INTERVAL) && reached(world));
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        self.run_until("time has passed", |world| world.now() >= end);
    }

    /// Runs until all of `goals` hold at once, calling `meanwhile` now and then.
    ///
    /// # Panics
    /// If the goals take longer than `bound`.
    pub fn run_until_goals(
        &mut self,
        goals: &[LivenessGoal],
        bound: Duration,
        mut meanwhile: impl FnMut(&mut Self),
    ) {
        let deadline = self.now() + bound;
        while let Some((name, why)) =
            goals.iter().find_map(|it| Some((it.name, (it.check)(self).err()?)))
        {
            assert!(self.now() < deadline, "\"{name}\" does not hold after {bound:?}: {why}");
            meanwhile(self);
            self.run_for(2 * POLL_INTERVAL);
        }
        self.check_invariants(&CheckTrigger::Periodic);
    }

    /// Stops checking an invariant, for a scenario in which the admin gives up that guarantee.
    pub fn disable_invariant(&mut self, invariant: &str) {
        let index = self.invariants.iter().position(|it| it.name == invariant);
        self.invariants.remove(index.expect("there is such an invariant"));
    }

    fn is_time_for(&self, interval: Duration) -> bool {
        self.now().as_millis().is_multiple_of(interval.as_millis())
    }

    fn step(&mut self) {
        self.run_keepers();
        self.run_daemons();
        self.machines.values().for_each(Machine::close_dropped_sockets);
        self.sim.step().expect("no host ends");
        self.trace.set_now(self.now());
        if self.is_time_for(POLL_INTERVAL) {
            self.expire_disturbances();
        }
        if self.is_time_for(PERIODIC_CHECK_INTERVAL) {
            self.check_invariants(&CheckTrigger::Periodic);
        }
    }

    fn check_invariants(&mut self, trigger: &CheckTrigger<'_>) {
        let mut invariants = std::mem::take(&mut self.invariants);
        for Invariant { name, check } in &mut invariants {
            if let Err(why) = check(self, trigger) {
                panic!("\"{name}\" is broken: {why}");
            }
        }
        self.invariants = invariants;
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let lines = self.trace.lines();
            eprintln!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            eprintln!("replay: HEDDLE_SEEDS={0}..{0} cargo test --workspace {test}", self.seed);
        }
    }
}
