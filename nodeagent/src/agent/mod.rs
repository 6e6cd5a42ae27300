//! The agent's loops: poll the leader for assignments, collect the launcher's events, and report
//! exits. For services' instances, the agent also runs their checks and renews leases.

mod checks;
mod exec;
mod leases;
mod log_watcher;
mod logs;
mod poll_extras;
mod polling;

mod reports;
mod task_files;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use exec::{ExecEvents, ExecInput, ExecOutput, ExecSession};
use heddle_api::agent::{NodeOffer, UsageReport};
use heddle_api::client::Servers;
use heddle_api::{
    Abilities, BaseUrl, ContainerId, Incarnation, NodeName, NodeUsage, ShardId, UnsentLogs, Usage,
};
use heddle_auxiliary::AgentHandle;
use heddle_host::{Backoff, Credential, SharedHost};
use heddle_storage::SharedStore;
pub use log_watcher::LogScope;
pub use logs::{LogListing, LogReply, LogRequest};
pub use task_files::TaskFilesReply;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::time::sleep;

use self::log_watcher::LogWatcher;
use crate::container_table::ContainerTable;
use crate::journal::Journal;
use crate::leader_client::LeaderClient;
use crate::{Instruction, Launcher, LauncherEvent, LocalHealth};

/// The timeout for a call that the leader answers at once. Polls get longer in a large cluster.
const QUICK_CALL_TIMEOUT: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(250));

#[derive(Debug, Clone)]
pub struct AgentSettings {
    pub name: NodeName,
    /// The URL at which servers reach this agent.
    pub url: BaseUrl,
    pub servers: Vec<BaseUrl>,
    pub offer: NodeOffer,
    pub data_directory: PathBuf,
    /// The credential that the agent presents to servers.
    pub credential: Credential,
    /// A file of the CA certificates that containers should trust, in a cluster with TLS.
    pub ca_file: Option<PathBuf>,
    /// The agent's own environment variables that are passed on to tasks.
    pub inherited_env: Vec<(String, String)>,
}

/// An error that ends the agent. The containers keep running under the keeper.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Storage(#[from] heddle_storage::Error),
    #[error("{}. {}", .0.detail, .0.remedy)]
    Refused(heddle_api::Problem),
    #[error("the launcher has stopped")]
    LauncherStopped,
}

#[derive(Clone)]
pub struct Agent(Arc<AgentInner>);

struct AgentInner {
    host: SharedHost,
    settings: AgentSettings,
    started_at_ms: u64,
    session: u64,
    /// True once the leader has answered a poll of this process. Until then the agent reports
    /// nothing: its data directory may be a copy, and containers that seem lost here may be running
    /// on the original node.
    is_accepted: AtomicBool,
    journal: Journal,
    table: watch::Sender<ContainerTable>,
    leader_client: LeaderClient,
    launcher: UnboundedSender<Instruction>,
    health: watch::Receiver<LocalHealth>,
    abilities: watch::Receiver<Abilities>,
    latest_usage: watch::Sender<Option<UsageReport>>,
    /// Why the last poll failed, or `None` if it succeeded.
    poll_error: watch::Sender<Option<String>>,
    log_watcher: LogWatcher,
    log_upload_status: watch::Sender<LogUploadStatus>,
    /// The number of the timeline's shards. It is 1 until a leader has said otherwise.
    shard_count: watch::Sender<ShardId>,
}

#[derive(Debug, Clone, Default)]
pub struct LogUploadStatus {
    pub unsent: UnsentLogs,
    /// The number of containers whose logs this agent has removed before it could send them.
    pub discarded: u64,
}

impl Agent {
    /// Loads the journal. Returns the agent, and the future that runs its loops until a fault.
    pub async fn open(
        host: SharedHost,
        settings: AgentSettings,
        store: SharedStore,
        launcher: Launcher,
    ) -> Result<(Self, impl Future<Output = AgentError> + Send), AgentError> {
        let (journal, table) = Journal::open(host.clone(), store).await?;
        let resume = Instruction::Resume(table.inventory());
        let link = LeaderClient::new(host.clone(), &settings, journal.servers().await?);
        let table = watch::Sender::new(table);
        let agent = Self(Arc::new(AgentInner {
            log_watcher: LogWatcher::new(
                host.clone(),
                settings.data_directory.clone(),
                table.subscribe(),
            ),
            log_upload_status: watch::Sender::default(),
            shard_count: watch::Sender::new(1),
            leader_client: link,
            started_at_ms: host.now_ms(),
            session: host.random(),
            is_accepted: AtomicBool::new(false),
            host,
            settings,
            journal,
            table,
            launcher: launcher.instructions,
            health: launcher.health,
            abilities: launcher.abilities,
            latest_usage: watch::Sender::default(),
            poll_error: watch::Sender::new(Some("it has not reached the leader yet".into())),
        }));
        agent.send_instructions([resume])?;
        Ok((agent.clone(), agent.run(launcher.events)))
    }

    pub fn settings(&self) -> &AgentSettings {
        &self.0.settings
    }

    pub fn incarnation(&self) -> Incarnation {
        self.0.journal.incarnation
    }

    pub fn started_at_ms(&self) -> u64 {
        self.0.started_at_ms
    }

    /// Returns why the agent cannot reach the leader, or `None` if the last poll succeeded.
    pub fn poll_error(&self) -> Option<String> {
        self.0.poll_error.borrow().clone()
    }

    pub fn health(&self) -> LocalHealth {
        self.0.health.borrow().clone()
    }

    pub fn usage(&self) -> NodeUsage {
        self.0.latest_usage.borrow().as_ref().map(|measured| measured.node).unwrap_or_default()
    }

    pub fn log_upload_status(&self) -> LogUploadStatus {
        self.0.log_upload_status.borrow().clone()
    }

    pub(crate) fn set_log_upload_status(&self, status: LogUploadStatus) {
        self.0.log_upload_status.send_replace(status);
    }

    pub(crate) fn watch_shard_count(&self) -> watch::Receiver<ShardId> {
        self.0.shard_count.subscribe()
    }

    pub fn with_table<T>(&self, read: impl FnOnce(&ContainerTable) -> T) -> T {
        read(&self.0.table.borrow())
    }

    async fn run(self, events: UnboundedReceiver<LauncherEvent>) -> AgentError {
        let Err(fault) = tokio::select! {
            ended = self.poll_leader() => ended,
            ended = self.collect_events(events) => ended,
            ended = self.send_reports() => ended,
            ended = self.check_instances() => ended,
            ended = self.renew_leases() => ended,
        };
        fault
    }

    fn send_instructions(
        &self,
        instructions: impl IntoIterator<Item = Instruction>,
    ) -> Result<(), AgentError> {
        let mut instructions = instructions.into_iter();
        instructions
            .try_for_each(|each| self.0.launcher.send(each).or(Err(AgentError::LauncherStopped)))
    }

    /// Sleeps after a failed call. Jitter keeps thousands of agents from retrying in step.
    async fn back_off(&self, backoff: &mut Backoff) {
        sleep(backoff.next_pause().mul_f64(0.5 + (self.0.host.random() % 512) as f64 / 1024.0))
            .await;
    }
}

impl AgentHandle for Agent {
    fn servers(&self) -> Servers {
        self.0.leader_client.upload_servers()
    }

    fn container_usage(&self) -> BTreeMap<ContainerId, Usage> {
        let (table, measured) = (self.0.table.borrow(), self.0.latest_usage.borrow());
        let all = measured.iter().flat_map(|measured| &measured.containers);
        let running = all.filter(|(id, _)| table.running.contains_key(id));
        running.map(|(id, observed)| (*id, observed.usage)).collect()
    }
}

type LoopResult = Result<std::convert::Infallible, AgentError>;
