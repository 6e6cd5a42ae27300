//! A cluster, its clients, and the faults that a scenario can cause.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use heddle::daemon;
use heddle_api::agent::Offer;
use heddle_api::client::Client;
use heddle_api::{
    ApplicationId, BaseUrl, ContainerId, JobRequest, RaftStatus, ReplicaId, Resources, ServerRole,
};
use heddle_host::SharedHost;
use heddle_http::Accounts;
use heddle_raft::{Disks, Fault, Joining, Replica, Settings};
use heddle_statemachine::State;
use heddle_storage::MemoryStore;
use heddle_storage::shard::{MemoryVolume, Volume};
use turmoil::Sim;

use crate::host::SimulatedHost;
use crate::launcher::{Processes, Run};
use crate::trace::Trace;

const PORT: u16 = 8088;
/// How long, in simulated time, a scenario may wait for anything.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct World {
    seed: u64,
    sim: Sim<'static>,
    seeds: Rc<RefCell<fastrand::Rng>>,
    trace: Trace,
    urls: BTreeMap<ReplicaId, BaseUrl>,
    /// Every host, with its disks.
    hosts: BTreeMap<String, Vec<Arc<MemoryStore>>>,
    volumes: BTreeMap<String, Arc<MemoryVolume>>,
    severed: BTreeSet<(String, String)>,
    /// Those that are up.
    replicas: Rc<RefCell<BTreeMap<ReplicaId, Replica>>>,
    statuses: BTreeMap<ReplicaId, RaftStatus>,
    processes: Processes,
    acknowledged: Rc<RefCell<Vec<ApplicationId>>>,
}

impl World {
    pub const NODE_TIMEOUT: Duration = Duration::from_secs(5);

    /// Hosts are named `server-1`, `agent-1` and so on.
    pub fn new(seed: u64, replicas: u64, agents: u64) -> Self {
        let sim = turmoil::Builder::new()
            .rng_seed(seed)
            .epoch(UNIX_EPOCH + Duration::from_secs(1_790_000_000))
            .simulation_duration(Duration::MAX)
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(Duration::from_millis(10))
            .tcp_capacity(4096)
            .enable_random_order()
            .build();
        let mut world = Self {
            seed,
            sim,
            seeds: Rc::new(RefCell::new(fastrand::Rng::with_seed(seed))),
            trace: Trace::default(),
            urls: (1..=replicas).map(|id| (id, url(&Self::server(id)))).collect(),
            hosts: BTreeMap::new(),
            volumes: BTreeMap::new(),
            severed: BTreeSet::new(),
            replicas: Rc::default(),
            statuses: BTreeMap::new(),
            processes: Processes::default(),
            acknowledged: Rc::default(),
        };
        (1..=replicas).for_each(|id| world.add_replica(Settings::new(id, world.urls.clone())));
        (1..=agents).for_each(|number| world.add_agent(format!("agent-{number}")));
        world
    }

    pub fn server(id: ReplicaId) -> String {
        format!("server-{id}")
    }

    /// Starts a server that joins through `through`.
    pub fn join(
        &mut self,
        id: ReplicaId,
        through: ReplicaId,
        role: ServerRole,
        replaces: Option<ReplicaId>,
    ) {
        self.trace.note(self.now(), format_args!("{} joins", Self::server(id)));
        let joining = Some(Joining { through: Some(url(&Self::server(through))), role, replaces });
        self.add_replica(Settings {
            joining,
            ..Settings::new(id, [(id, url(&Self::server(id)))].into())
        });
    }

    fn add_replica(&mut self, settings: Settings) {
        let id = settings.id;
        let (log, snapshots) = (Arc::<MemoryStore>::default(), Arc::<MemoryStore>::default());
        let shards = self.volumes.entry(Self::server(id)).or_default().clone();
        let disks = Disks { log: log.clone(), snapshots: snapshots.clone(), shards };
        let settings = Settings {
            node_timeout: Self::NODE_TIMEOUT,
            // Few, so that a replica that was away needs a snapshot.
            snapshot_entries: 20,
            ..settings
        };
        let replicas = self.replicas.clone();
        self.add_host(Self::server(id), vec![log, snapshots], async move |host| {
            let listener = host.listen(format!(":{PORT}")).await?;
            let accounts =
                Accounts { admin: "admin".parse()?, groups_of: Box::new(|_| Ok(Vec::new())) };
            let (replica, life) = daemon::replica(
                host,
                listener.into(),
                disks.clone(),
                settings.clone(),
                accounts,
                Default::default(),
                heddle_http::Outlets::default(),
            )
            .await?;
            replicas.borrow_mut().insert(id, replica);
            let fault = life.await;
            replicas.borrow_mut().remove(&id);
            if matches!(fault, Fault::Removed(_)) { Ok(()) } else { Err(fault.into()) }
        });
    }

    fn add_agent(&mut self, name: String) {
        let store = Arc::<MemoryStore>::default();
        let settings = heddle_nodeagent::Settings {
            name: name.parse().expect("it is a name"),
            url: url(&name),
            servers: self.urls.values().cloned().collect(),
            offer: Offer::new(Resources::new(8192, 8)),
            data_directory: "/simulated".into(),
            credential: Default::default(),
            authorities: None,
        };
        let (processes, trace) = (self.processes.clone(), self.trace.clone());
        self.add_host(name, vec![store.clone()], async move |host| {
            let listener = host.listen(format!(":{PORT}")).await?;
            let launcher = processes.launcher(trace.clone());
            let (store, settings, services) = (store.clone(), settings.clone(), Default::default());
            let (_, life) =
                daemon::agent(host, listener.into(), store, settings, launcher, services).await?;
            Err(life.await.into())
        });
    }

    /// Starts a client that submits `jobs`, one every `interval`, each until it is acknowledged.
    pub fn add_client(&mut self, name: &str, jobs: Vec<JobRequest>, interval: Duration) {
        let servers: Vec<_> = self.urls.values().cloned().collect();
        let (trace, acknowledged) = (self.trace.clone(), self.acknowledged.clone());
        self.add_host(name.to_owned(), vec![], async move |host| {
            let client = Client::new(host, servers.clone()).with_patience(PATIENCE);
            for job in &jobs {
                let id = client.submit(job).await?;
                trace.note_now(format_args!("{id} is acknowledged"));
                acknowledged.borrow_mut().push(id);
                tokio::time::sleep(interval).await;
            }
            Ok(())
        });
    }

    /// Has the admin make a call, and runs until it has been answered.
    pub fn call<T: 'static>(&mut self, call: impl AsyncFn(Client) -> T + 'static) -> T {
        let answer = Rc::new(RefCell::new(None));
        let slot = answer.clone();
        self.add_script(&format!("admin-{}", self.hosts.len()), async move |client| {
            slot.replace(Some(call(client).await));
            Ok(())
        });
        self.run_until("the call is answered", |_| answer.borrow().is_some());
        answer.take().expect("it has been answered")
    }

    /// Starts a host that runs `script` once, with a client that acts as the admin.
    pub fn add_script(
        &mut self,
        name: &str,
        script: impl AsyncFn(Client) -> turmoil::Result + 'static,
    ) {
        let servers: Vec<_> = self.urls.values().cloned().collect();
        self.add_host(name.to_owned(), vec![], async move |host| {
            let client = Client::new(host, servers.clone()).with_patience(PATIENCE);
            script(client.with_user("admin".parse()?)).await
        });
    }

    fn add_host(
        &mut self,
        name: String,
        disks: Vec<Arc<MemoryStore>>,
        boot: impl AsyncFn(SharedHost) -> turmoil::Result + 'static,
    ) {
        let (seeds, boot) = (self.seeds.clone(), Rc::new(boot));
        self.sim.host(name.clone(), move || {
            let (host, boot) = (SimulatedHost::shared(seeds.borrow_mut().u64(..)), boot.clone());
            async move { boot(host).await }
        });
        self.hosts.insert(name, disks);
    }

    /// Cuts the power.
    pub fn crash(&mut self, host: &str) {
        self.trace.note(self.now(), format_args!("{host} crashes"));
        self.replicas.borrow_mut().retain(|&id, _| Self::server(id) != host);
        // A machine without power closes no sockets. And turmoil would close them in the order of
        // tokio's task ids, which differs from run to run.
        let mut linked = self.links_of(&[host]);
        linked.retain(|link| !self.severed.contains(link));
        linked.iter().for_each(|(one, other)| self.sim.partition(&**one, &**other));
        self.sim.crash(host);
        linked.iter().for_each(|(one, other)| self.sim.repair(&**one, &**other));
        self.hosts[host].iter().for_each(|disk| disk.crash());
        self.volumes.get(host).into_iter().for_each(|volume| volume.crash());
    }

    /// An agent's crash leaves its processes running. This takes them with it.
    pub fn lose_machine(&mut self, agent: &str) {
        self.crash(agent);
        let (now, mut runs) = (self.now(), self.processes.0.lock());
        let there = runs.values_mut().filter(|run| run.env["HEDDLE_NODE"] == agent);
        there.for_each(|run| run.end(now, now, heddle_api::ExitStatus::LOST));
    }

    pub fn restart(&mut self, host: &str) {
        self.trace.note(self.now(), format_args!("{host} restarts"));
        self.sim.bounce(host);
    }

    /// Drops all traffic between `side` and every other host.
    pub fn partition(&mut self, side: &[&str]) {
        self.trace.note(self.now(), format_args!("{side:?} are cut off"));
        for (one, other) in self.links_of(side) {
            self.sim.partition(&*one, &*other);
            self.severed.insert((one, other));
        }
    }

    pub fn heal(&mut self) {
        self.trace.note(self.now(), "the network heals");
        for (one, other) in std::mem::take(&mut self.severed) {
            self.sim.repair(one, other);
        }
    }

    /// The links between `side` and every other host, each with its ends in order.
    fn links_of(&self, side: &[&str]) -> BTreeSet<(String, String)> {
        let others = self.hosts.keys().map(String::as_str).filter(|host| !side.contains(host));
        let pairs = others.flat_map(|other| side.iter().map(move |&one| (one, other)));
        pairs.map(|(one, other)| (one.min(other).into(), one.max(other).into())).collect()
    }

    /// # Panics
    /// If a host fails, or `what` does not come about.
    pub fn run_until(&mut self, what: &str, reached: impl Fn(&Self) -> bool) {
        let deadline = self.now() + PATIENCE;
        while !reached(self) {
            assert!(self.now() < deadline, "gave up waiting until {what}");
            self.sim.step().expect("no host fails");
            self.note_statuses();
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        self.run_until("time has passed", |world| world.now() >= end);
    }

    fn note_statuses(&mut self) {
        for (&id, replica) in self.replicas.borrow().iter() {
            let status = replica.status();
            if self.statuses.get(&id) != Some(&status) {
                self.trace.note(self.sim.elapsed(), format_args!("{status:?}"));
                self.statuses.insert(id, status);
            }
        }
    }

    pub fn now(&self) -> Duration {
        self.sim.elapsed()
    }

    /// Of the replicas that take themselves for the leader, the one with the latest term.
    pub fn leader(&self) -> Option<ReplicaId> {
        let statuses: Vec<_> = self.replicas.borrow().values().map(Replica::status).collect();
        let leading = statuses.into_iter().filter(|status| status.leader == Some(status.id));
        leading.max_by_key(|status| status.term).map(|status| status.id)
    }

    /// Those that are up.
    pub fn replicas(&self) -> BTreeMap<ReplicaId, Replica> {
        self.replicas.borrow().clone()
    }

    /// The names of the shards' databases on a server's disk.
    pub fn databases(&self, id: ReplicaId) -> Vec<String> {
        self.volumes[&Self::server(id)].names().expect("memory does not fail")
    }

    /// Of the replicas that are up.
    pub fn states(&self) -> Vec<State> {
        self.replicas.borrow().values().map(Replica::read_stale).collect()
    }

    pub fn acknowledged(&self) -> Vec<ApplicationId> {
        self.acknowledged.borrow().clone()
    }

    pub fn runs(&self) -> BTreeMap<ContainerId, Run> {
        self.processes.0.lock().clone()
    }

    pub fn trace(&self) -> Vec<String> {
        self.trace.lines()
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

fn url(host: &str) -> BaseUrl {
    format!("{host}:{PORT}").parse().expect("it is an address")
}
