//! `heddle server`: sets up one server, and runs it until it is stopped, is removed or fails.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use heddle_api::limits::TIMEOUT_SECONDS_MAX;
use heddle_api::{BaseUrl, ClusterName, ReplicaId, ServerRole, ShardId, parse_duration, quoted};
use heddle_auxiliary::{DaemonInfo, DaemonRole, Services};
use heddle_codec::LATEST_FORMAT;
use heddle_http::serve_pages;
use heddle_raft::{Disks, JoinSettings, ServerFault};
use heddle_security::Kerberos;
use heddle_server::{Accounts, ServerEnvironment, ServerSettings, auxiliary_events};
use heddle_statemachine::Retention;
use heddle_storage::DataDirectory;

use crate::cli::auxiliary::AuxiliaryFlags;
use crate::cli::exit::UsageError;
use crate::cli::file_store::FileStoreFlags;
use crate::cli::hadoop::HadoopFlags;
use crate::cli::listen::{self, BoundPort, ListenFlags};
use crate::cli::pages::PageFlags;
use crate::cli::process::{self, LoggingFlags, StopFlags};
use crate::cli::{groups, values, yarn_services};
use crate::daemon;

#[derive(clap::Args)]
pub struct Arguments {
    /// This server's id. The id of a server that has left the cluster is never used again
    #[arg(long, value_name = "N")]
    id: ReplicaId,

    #[command(flatten)]
    listen: ListenFlags,

    /// Where to keep the log, the snapshots, the timeline and the file store
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// The 1, 3 or 5 servers that found the cluster, including this one: 1=URL,2=URL,3=URL
    #[arg(long, value_name = "ID=URL", value_delimiter = ',', value_parser = peer)]
    peers: Vec<(ReplicaId, BaseUrl)>,

    /// In place of --peers: join the cluster that the server at this URL belongs to
    #[arg(long, value_name = "URL")]
    join: Option<BaseUrl>,

    /// In place of --peers: wait for `heddle admin replica add`
    #[arg(long)]
    standby: bool,

    /// With --join: the server to remove as soon as this one has caught up
    #[arg(long, value_name = "ID")]
    replace: Option<ReplicaId>,

    /// With --join or --standby: a "timeline" server stores shards of the timeline, and has no vote
    /// in the control group
    #[arg(long, value_name = "ROLE", default_value = "control")]
    role: ServerRole,

    /// The cluster's name, which Hadoop's clients know as yarn.resourcemanager.cluster-id. It takes
    /// effect once the servers agree on it
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<ClusterName>,

    /// How many shards the timeline of a new cluster has. The number cannot be changed later
    #[arg(long, value_name = "N", default_value_t = ServerSettings::SHARDS_DEFAULT,
          value_parser = clap::value_parser!(ShardId).range(1..=64))]
    shards: ShardId,

    /// Memory for the caches and write buffers of all shards on this server
    #[arg(long, value_name = "N", default_value_t = 192,
          value_parser = clap::value_parser!(u32).range(32..=1 << 20))]
    timeline_memory_mb: u32,

    /// How long a new cluster keeps entities, history and files after they were last written
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = timeline_retention)]
    timeline_retention: Duration,

    /// How much each user may store in the timeline, split evenly over the shards [default: a
    /// quarter of the disk]
    #[arg(long, value_name = "N")]
    timeline_quota_mb: Option<u32>,

    /// How many events may wait for the timeline before only queue SYSTEM starts work
    #[arg(long, value_name = "N", default_value_t = Retention::default().events as u32,
          value_parser = clap::value_parser!(u32).range(10..))]
    outbox_limit: u32,

    /// The queues of a new cluster: TOML, a capacity-scheduler.xml, a fair-scheduler.xml or their
    /// folder
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,

    /// Yarnfiles of system services, which the leader reads every few seconds: *.json, and
    /// {sync,async}/USER/*.yarnfile. The folder may be an hdfs: or s3a: URL
    #[arg(long, value_name = "DIR")]
    system_services: Option<PathBuf>,

    /// The hosts that jobs' --notify may call: names, addresses, *.DOMAIN or * [default: all, and with
    /// --secrets none]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    notify_hosts: Vec<heddle_server::notices::HostPattern>,

    /// Users' groups, as lines of "group: user, user" [default: the operating system's]
    #[arg(long, value_name = "FILE")]
    groups_file: Option<PathBuf>,

    /// With --secrets: let users of these Kerberos realms sign in, with the keytab in $KRB5_KTNAME
    #[arg(long, value_name = "REALM", value_delimiter = ',')]
    kerberos_realms: Vec<String>,

    /// The cluster takes no new work while most servers have less free disk space than this
    #[arg(long, value_name = "N", default_value_t = 256)]
    min_free_disk_mb: u32,

    /// How long a node may be silent before its tasks are run elsewhere
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = node_timeout)]
    node_timeout: Duration,

    /// How long to keep a node that is lost, shut down or decommissioned, once its agent has gone
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = node_retention)]
    node_retention: Duration,

    /// How many ended applications to keep in memory. The rest are in history
    #[arg(long, value_name = "N", default_value_t = Retention::default().applications)]
    keep_applications: usize,

    /// How many ended containers to keep in memory
    #[arg(long, value_name = "N", default_value_t = Retention::default().containers)]
    keep_containers: usize,

    /// The fewest log entries between snapshots. A large state waits until the log has grown by its size
    #[arg(long, value_name = "N", default_value_t = heddle_raft::RaftSettings::SNAPSHOT_ENTRIES_DEFAULT,
          value_parser = clap::value_parser!(u64).range(10..=100_000_000))]
    snapshot_entries: u64,

    #[command(flatten)]
    auxiliary: AuxiliaryFlags,

    #[command(flatten)]
    hadoop: HadoopFlags,

    #[command(flatten)]
    stop_flags: StopFlags,

    #[command(flatten)]
    logging: LoggingFlags,

    #[command(flatten)]
    file_store: Box<FileStoreFlags>,

    #[command(flatten)]
    pages: Box<PageFlags>,
}

fn peer(text: &str) -> Result<(ReplicaId, BaseUrl)> {
    let parts = text.split_once('=').and_then(|(id, url)| Some((id.trim().parse().ok()?, url)));
    let (id, url) = parts
        .with_context(|| format!("{} is not a peer like 1=http://127.0.0.1:8088", quoted(text)))?;
    Ok((id, url.parse()?))
}

fn node_retention(text: &str) -> Result<Duration> {
    let retention = parse_duration(text)?;
    ensure!(
        (1..=TIMEOUT_SECONDS_MAX).contains(&retention.as_secs()),
        "it must be from 1s to 3650d"
    );
    Ok(retention)
}

pub(super) fn node_timeout(text: &str) -> Result<Duration> {
    let timeout = parse_duration(text)?;
    ensure!((1..=86_400).contains(&timeout.as_secs()), "it must be from 1s to 24h");
    Ok(timeout)
}

pub(super) fn timeline_retention(text: &str) -> Result<Duration> {
    let retention = parse_duration(text)?;
    // Other flags read a plain number as seconds. Here that would erase the history of a user who
    // meant days.
    ensure!(text.contains(char::is_alphabetic), "give it a unit, as in {}d", text.trim());
    ensure!(retention.as_secs() > 0, "it must be at least 1s");
    Ok(retention)
}

fn exit_result(fault: ServerFault) -> Result<()> {
    match fault {
        // The admin removed this server. It exits with 0, so that a supervisor does not restart it.
        ServerFault::Removed(_) => {
            tracing::info!("{fault}");
            Ok(())
        }
        fault => Err(fault.into()),
    }
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let mut stop = self.stop_flags.stop_signals()?;
        self.logging.start();
        let mut settings = self.settings()?;
        let role = if self.role == ServerRole::Control {
            DaemonRole::Server
        } else {
            DaemonRole::Timeline
        };
        let (mut plan, files) = (self.auxiliary.plan(role)?, self.file_store.open()?);
        yarn_services::add(&mut plan, &self.hadoop, role, false)?;
        let accounts = self.accounts()?;
        process::raise_open_files_limit();

        // The port is bound first, so that a failure to bind leaves no data directory behind.
        let mut bound = self.bind(&mut settings.replica).await?;
        let own_url = &settings.replica.peers[&self.id];
        let (pages, pages_listener) =
            self.pages.bind(&mut bound, &self.listen.listen, own_url).await?.unzip();
        settings.pages = pages;
        let kerberos = self.kerberos(&bound)?;
        let (host, url, secrets) =
            (bound.host.clone(), bound.url.clone(), bound.rules.secrets.clone());
        let directory = DataDirectory::claim(&self.data_dir, &format!("replica {}", self.id))?;
        let identity = DaemonInfo {
            role,
            name: self.id.to_string(),
            url: url.clone(),
            data_directory: directory.path().to_owned(),
            work_folder: None,
        };
        let services = tokio::select! {
            services = Services::set_up(plan, identity) => services?,
            () = stop.next() => return Ok(()),
        };
        let disks = Disks::in_directory(&directory, (self.timeline_memory_mb as usize) << 20)?;
        let workers = bound.rules.workers;
        let port = bound.into_port(directory.path())?;
        let limiter = port.limiter.clone();
        let environment = ServerEnvironment {
            host: host.clone(),
            accounts,
            secrets: secrets.clone(),
            kerberos,
            files,
            post_notice: heddle_server::notices::http_poster(host.clone()),
            workers,
        };
        let opened = daemon::server(port, disks, settings, environment, services.clone()).await;
        let (server, running) = match opened {
            Ok(opened) => opened,
            Err(fault) => return exit_result(fault),
        };
        tracing::info!("server {} serves on {url}", self.id);
        if let Some(proxy) = &server.pages {
            tracing::info!("masters' pages are at {}", proxy.settings.url);
        }
        let pages = Box::pin(serve_pages(server.clone(), limiter.clone(), pages_listener));

        let stopped = async {
            stop.next().await;
            server.backlog.close().await;
            if let Some(successor) = server.replica.hand_over().await {
                tracing::info!("handed the lead to server {successor}");
            }
            limiter.close().await;
        };
        let outcome = tokio::select! {
            fault = running => exit_result(fault),
            fault = services.run() => Err(fault.into()),
            never = auxiliary_events::publish(&server, &services) => match never {},
            never = listen::reload_secrets_on_change(secrets.as_ref(), &host, || ()) => match never {},
            never = pages => match never {},
            () = stopped => Ok(()),
        };
        limiter.close().await;
        server.backlog.report_loss();
        services.stop().await;
        outcome
    }

    fn accounts(&self) -> Result<Accounts> {
        Ok(Accounts {
            admin: process::current_user(),
            groups_of: groups::lookup(self.groups_file.clone())?,
        })
    }

    async fn bind(&self, settings: &mut heddle_raft::RaftSettings) -> Result<BoundPort> {
        let others = Vec::from_iter(settings.peers.values().chain(&self.join).cloned());
        let mut bound = self.listen.bind(None, &others).await?;
        let url = bound.url.clone();
        let own_peer_url = settings.peers.entry(self.id).or_insert(url.clone());
        if own_peer_url.port() != bound.listener.port() && self.listen.advertise.is_none() {
            tracing::warn!(
                "the peers will look for this server at {own_peer_url}, but it listens at {url}"
            );
        }
        bound.allow_url(own_peer_url)?;
        settings.credential = bound.credential();
        Ok(bound)
    }

    fn kerberos(&self, bound: &BoundPort) -> Result<Option<Kerberos>> {
        if self.kerberos_realms.is_empty() {
            return Ok(None);
        }
        ensure!(
            bound.rules.secrets.is_some(),
            UsageError::new("--kerberos-realms needs --secrets")
        );
        Kerberos::new(self.kerberos_realms.clone()).map(Some)
    }

    fn joining(&self) -> Result<Option<JoinSettings>> {
        let (through, role, replaces) = (self.join.clone(), self.role, self.replace);
        ensure!(
            replaces.is_none() || through.is_some(),
            "--replace needs --join in place of --peers"
        );
        if through.is_none() && !self.standby {
            ensure!(
                role == ServerRole::Control,
                "--role {role} needs --join or --standby in place of --peers"
            );
            return Ok(None);
        }
        ensure!(through.is_none() || !self.standby, "give --standby or --join, not both");
        let flag = if self.standby { "--standby" } else { "--join" };
        ensure!(self.peers.is_empty(), "give --peers or {flag}, not both");
        ensure!(replaces != Some(self.id), "a replacement needs an --id of its own");
        Ok(Some(JoinSettings { through, role, replaces }))
    }

    fn founders(&self) -> Result<BTreeMap<ReplicaId, BaseUrl>> {
        ensure!(
            !self.peers.is_empty(),
            "give --peers to found a cluster, or --standby or --join to join one"
        );
        let mut peers = BTreeMap::new();
        for (id, url) in &self.peers {
            ensure!(peers.values().all(|other| other != url), "--peers names {url} twice");
            ensure!(peers.insert(*id, url.clone()).is_none(), "--peers names server {id} twice");
        }
        let (id, count) = (self.id, peers.len());
        let own = peers.get_mut(&id).with_context(|| format!("--id {id} is not among --peers"))?;
        ensure!([1, 3, 5].contains(&count), "--peers must name 1, 3 or 5 servers, not {count}");
        if let Some(advertised) = &self.listen.advertise {
            *own = advertised.clone();
        }
        Ok(peers)
    }

    fn settings(&self) -> Result<ServerSettings> {
        let joining = self.joining().map_err(UsageError::new)?;
        let queues = self.queues.as_deref().map(values::queue_file).transpose()?;
        queues.iter().flat_map(|it| &it.warnings).for_each(|it| tracing::warn!("--queues: {it}"));
        let peers = match joining {
            Some(_) => BTreeMap::new(),
            None => self.founders().map_err(UsageError::new)?,
        };
        Ok(ServerSettings {
            replica: heddle_raft::RaftSettings {
                id: self.id,
                peers,
                joining,
                listen_before_founding: heddle_raft::RaftSettings::LISTEN_BEFORE_FOUNDING,
                snapshot_entries: self.snapshot_entries,
                disk_free_bytes_min: u64::from(self.min_free_disk_mb) << 20,
                credential: Default::default(),
                format: LATEST_FORMAT,
                cluster_name: self.cluster_name.clone(),
            },
            shards: self.shards,
            timeline_retention: self.timeline_retention,
            queues: queues.map(|parsed| parsed.config),
            node_timeout: self.node_timeout,
            node_retention: self.node_retention,
            retention: Retention {
                applications: self.keep_applications,
                containers: self.keep_containers,
                events: self.outbox_limit as usize,
            },
            timeline_quota_bytes: self.timeline_quota_mb.map(|mb| u64::from(mb) << 20),
            system_services: self.system_services.clone(),
            notify_hosts: self.notify_hosts.clone(),
            pages: None,
            hadoop_conf: Some(self.hadoop.folder()),
            default_file_system: self.hadoop.default_file_system()?,
        })
    }
}
