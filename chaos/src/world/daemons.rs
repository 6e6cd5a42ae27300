//! Starts the production daemons on their simulated machines, and runs them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use heddle::daemon;
use heddle_api::agent::{NodeOffer, VolumeFolder};
use heddle_api::{Abilities, Ability, ContainerId, ReplicaId, Resources, ServerRole};
use heddle_codec::{Format, LATEST_FORMAT};
use heddle_nodeagent::{Agent, Launcher};
use heddle_raft::{Disks, JoinSettings, RaftSettings, Replica, ServerFault};
use heddle_server::files::FileStoreSettings;
use heddle_server::{Accounts, ServerEnvironment};

use super::master::SimulatedMaster;
use super::{PORT, TICK, World};
use crate::coverage::RarePath;
use crate::invariants::CheckTrigger;
use crate::machine::{DiskFault, SNAPSHOT_STORE, SimulatedKeeper};

/// So small that a run has to evict inputs and shrink logs, and may fill the store.
const FILE_QUOTA_BYTES: u64 = 96 << 10;

pub(super) struct SimulatedServer {
    settings: heddle_server::ServerSettings,
    /// The server's replica, or `None` while the server is down.
    pub replica: Rc<RefCell<Option<Replica>>>,
    /// True if the server has been removed, or its machine destroyed.
    pub is_gone: bool,
}

pub(super) struct SimulatedNode {
    settings: heddle_nodeagent::AgentSettings,
    /// `agent` and `keeper` are `None` while the node's agent is down.
    pub agent: Rc<RefCell<Option<Agent>>>,
    pub keeper: Option<SimulatedKeeper>,
    pub masters: BTreeMap<ContainerId, SimulatedMaster>,
    /// The folders of volumes on the node's disk.
    pub volumes: BTreeSet<VolumeFolder>,
    abilities: Abilities,
}

impl World {
    /// Starts a new server, which joins the cluster through the server `through`.
    pub fn join_server(
        &mut self,
        id: ReplicaId,
        through: ReplicaId,
        role: ServerRole,
        replaces: Option<ReplicaId>,
    ) {
        self.trace.log(format_args!("{} joins as {role}, for {replaces:?}", Self::server_host(id)));
        let joining = Some(JoinSettings {
            through: Some(Self::url_of(&Self::server_host(through))),
            role,
            replaces,
        });
        self.add_server(RaftSettings {
            joining,
            ..RaftSettings::new(id, [(id, Self::url_of(&Self::server_host(id)))].into())
        });
    }

    /// Makes the server, from its next start, act as a release that supports formats up to
    /// `format`.
    pub fn install_release(&mut self, id: ReplicaId, format: Format) {
        self.trace
            .log(format_args!("{} gets the release of format {format}", Self::server_host(id)));
        self.servers.entry(id).and_modify(|server| server.settings.replica.format = format);
    }

    /// True if any server acts as a release with an older format.
    pub fn has_old_release(&self) -> bool {
        self.servers.values().any(|server| server.settings.replica.format < LATEST_FORMAT)
    }

    /// Gives the node every ability, as a new keeper would.
    pub fn upgrade_node(&mut self, name: &str) {
        self.trace.log(format_args!("{name} is upgraded"));
        let node = self.nodes.get_mut(name).expect("there is such a host");
        node.abilities = Ability::all();
        if let Some(keeper) = &node.keeper {
            keeper.backend.abilities.send_replace(Ability::all());
        }
    }

    pub(crate) fn abilities_of(&self, node: &str) -> &Abilities {
        &self.nodes[node].abilities
    }

    pub(super) fn add_server(&mut self, settings: RaftSettings) {
        let id = settings.id;
        let snapshot_entries = self.config.snapshot_entries;
        let replica = RaftSettings { snapshot_entries, disk_free_bytes_min: 256 << 20, ..settings };
        let settings = heddle_server::ServerSettings {
            node_timeout: Self::NODE_TIMEOUT,
            node_retention: self.config.node_retention,
            shards: self.config.shards,
            retention: self.config.retention,
            ..heddle_server::ServerSettings::new(replica)
        };
        self.servers
            .insert(id, SimulatedServer { settings, replica: Rc::default(), is_gone: false });
        self.add_machine(&Self::server_host(id));
        self.start_server(id);
    }

    pub(super) fn add_agent(&mut self, name: String) {
        let settings = heddle_nodeagent::AgentSettings {
            name: name.parse().expect("it is a name"),
            url: Self::url_of(&name),
            servers: self.founders().into_values().collect(),
            offer: NodeOffer::new(Resources::new(1024 * self.config.vcores, self.config.vcores)),
            data_directory: "/simulated".into(),
            credential: Default::default(),
            ca_file: None,
            inherited_env: Vec::new(),
        };
        let (agent, masters, volumes) = Default::default();
        let is_latest = self.config.format == LATEST_FORMAT;
        let abilities = if is_latest { Ability::all() } else { Abilities::new() };
        let node = SimulatedNode { settings, agent, keeper: None, masters, volumes, abilities };
        self.nodes.insert(name.clone(), node);
        self.add_machine(&name);
        self.start_agent(&name);
    }

    pub(super) fn start_daemon(&mut self, host: &str) {
        match server_id_of(host) {
            Some(id) => self.start_server(id),
            None => self.start_agent(host),
        }
    }

    fn start_server(&mut self, id: ReplicaId) {
        let SimulatedServer { settings, replica, .. } = &self.servers[&id];
        let (settings, handle) = (settings.clone(), replica.clone());
        let machine = self.machine(&Self::server_host(id));
        let (host, disk) = (machine.host(), machine.disk.clone());
        let disks = Disks {
            log: disk.store("log"),
            snapshots: disk.store(SNAPSHOT_STORE),
            files: Arc::new(disk.files.clone()),
            shards: disk,
        };
        machine.start_daemon(run_until_error(async move {
            let port = host.listen(format!(":{PORT}")).await?.into();
            let accounts =
                Accounts { admin: "admin".parse()?, groups_of: Box::new(|_| Ok(Vec::new())) };
            let environment = ServerEnvironment {
                host,
                accounts,
                secrets: None,
                kerberos: None,
                files: FileStoreSettings {
                    tail_bytes: 4096,
                    quota_bytes: Some(FILE_QUOTA_BYTES),
                    ..Default::default()
                },
                workers: 4,
            };
            let (server, main_task) =
                daemon::server(port, disks, settings, environment, Default::default()).await?;
            handle.replace(Some(server.replica.clone()));
            Err(main_task.await.into())
        }));
    }

    fn start_agent(&mut self, name: &str) {
        let (launcher, backend) = Launcher::channel();
        let node = self.nodes.get_mut(name).expect("there is such a host");
        let (mut settings, handle) = (node.settings.clone(), node.agent.clone());
        backend.abilities.send_replace(node.abilities.clone());
        node.keeper = Some(SimulatedKeeper::new(backend));
        self.rng.shuffle(&mut settings.servers);
        let machine = self.machine(name);
        let (host, store) = (machine.host(), machine.disk.store("journal"));
        machine.start_daemon(run_until_error(async move {
            let port = host.listen(format!(":{PORT}")).await?.into();
            let (agent, main_task) =
                daemon::agent(host, port, store, settings, launcher, Default::default()).await?;
            handle.replace(Some(agent));
            Err(main_task.await.into())
        }));
    }

    /// Ends the daemon on `host`. Instructions that an agent sent to its launcher in its last tick
    /// are lost.
    pub(super) fn end_daemon(&mut self, host: &str) {
        self.machine(host).daemon = None;
        if let Some(id) = server_id_of(host) {
            self.servers[&id].replica.take();
        } else if let Some(node) = self.nodes.get_mut(host) {
            node.agent.take();
            node.keeper = None;
        }
    }

    pub(super) fn run_daemons(&mut self) {
        let (now, mut ended) = (self.now(), Vec::new());
        for (host, machine) in &mut self.machines {
            let Some(daemon) = &mut machine.daemon else { continue };
            let (exit, disk_fault) = (daemon.run_tick(now, TICK), machine.disk.triggered_fault());
            if exit.is_some() || disk_fault.is_some_and(DiskFault::cuts_power) {
                ended.push((host.clone(), exit, disk_fault));
            }
        }
        // Observe before ending any daemon, which may already have told others what it applied.
        self.observe_servers();
        for (host, exit, disk_fault) in ended {
            match (exit, disk_fault) {
                (Some(fault), disk_fault) if !disk_fault.is_some_and(DiskFault::cuts_power) => {
                    self.on_exit(&host, &fault, disk_fault.is_some());
                }
                (_, disk_fault) => {
                    let is_snapshot = disk_fault == Some(DiskFault::PowerLossInSnapshot);
                    self.trace.mark_reached(if is_snapshot {
                        RarePath::CrashInSnapshot
                    } else {
                        RarePath::CrashInWrite
                    });
                    self.crash(&host);
                }
            }
        }
    }

    fn on_exit(&mut self, host: &str, fault: &anyhow::Error, has_disk_failed: bool) {
        self.end_daemon(host);
        if has_disk_failed {
            self.mark_disturbed(host);
            // The error is left out because openraft's message contains the real time, which would
            // make the trace differ between runs.
            self.trace.log(format_args!("{host} exits for its disk"));
            return self.trace.mark_reached(RarePath::DiskErrorExit);
        }
        self.trace.log(format_args!("{host} exits: {fault}"));
        self.check_invariants(&CheckTrigger::DaemonExit { host, fault });
        if matches!(fault.downcast_ref(), Some(ServerFault::NotAdmitted { .. })) {
            return self.trace.mark_reached(RarePath::JoinRefused);
        }
        self.trace.mark_reached(RarePath::ServerRemoved);
        let server = server_id_of(host).and_then(|id| self.servers.get_mut(&id));
        server.expect("an agent has no reason to exit").is_gone = true;
    }
}

async fn run_until_error(
    main_task: impl Future<Output = anyhow::Result<Infallible>>,
) -> anyhow::Error {
    let Err(fault) = main_task.await;
    fault
}

pub(super) fn server_id_of(host: &str) -> Option<ReplicaId> {
    host.strip_prefix("server-")?.parse().ok()
}
