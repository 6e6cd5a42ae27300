//! The agent's three loops: take orders, collect exits, report them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::agent::{Exit, Offer, Orders, POLL_PATH, Poll, REPORT_PATH, Report};
use heddle_api::{BaseUrl, Code, ExitStatus, NodeName, client};
use heddle_host::{SharedHost, describe};
use heddle_storage::SharedStore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::journal::Journal;
use crate::ledger::Ledger;
use crate::link::Link;
use crate::{Instruction, Launch, Launcher, environment};

/// How late a reply may be, past the time that the leader said it might hold a poll.
const LATENESS_MAX: Duration = Duration::from_secs(1);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub struct Settings {
    pub name: NodeName,
    /// Where replicas reach this agent.
    pub url: BaseUrl,
    pub servers: Vec<BaseUrl>,
    pub offer: Offer,
    pub data_directory: PathBuf,
}

/// Why the agent cannot go on. Its containers can.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Storage(#[from] heddle_storage::Error),
    #[error("{}. {}", .0.detail, .0.remedy)]
    Refused(heddle_api::Problem),
    #[error("the launcher has stopped")]
    LauncherGone,
}

#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub host: SharedHost,
    pub settings: Settings,
    pub journal: Journal,
    pub ledger: watch::Sender<Ledger>,
    link: Link,
    launcher: UnboundedSender<Instruction>,
    /// Why the last poll failed, or `None` if it did not.
    trouble: watch::Sender<Option<String>>,
}

impl Agent {
    /// Reads the disk. The future is the agent's life.
    pub async fn open(
        host: SharedHost,
        settings: Settings,
        store: SharedStore,
        launcher: Launcher,
    ) -> Result<(Self, impl Future<Output = Fault> + Send), Fault> {
        let (journal, ledger) = Journal::open(host.clone(), store).await?;
        let earlier: Vec<_> = ledger.running.iter().copied().map(Instruction::Adopt).collect();
        let agent = Self(Arc::new(Shared {
            link: Link::new(host.clone(), settings.servers.clone()),
            host,
            settings,
            journal,
            ledger: watch::Sender::new(ledger),
            launcher: launcher.instructions,
            trouble: watch::Sender::new(Some("it has not reached the leader yet".into())),
        }));
        agent.instruct(earlier)?;
        Ok((agent.clone(), agent.live(launcher.exits)))
    }

    /// What keeps this agent from the leader, if anything does.
    pub fn trouble(&self) -> Option<String> {
        self.0.trouble.borrow().clone()
    }

    pub fn containers_running(&self) -> usize {
        self.0.ledger.borrow().running.len()
    }

    /// Tells the leader not to wait for this node. Call it once the agent's life is over and its
    /// containers have stopped. If no replica hears it, the node is lost at the timeout.
    pub async fn take_leave(&self) {
        let Some(report) = self.next_report() else { return };
        let report = Report { leaving: true, ..report };
        for _ in self.0.link.servers() {
            if self.0.link.call::<()>(REPORT_PATH, &report, LATENESS_MAX).await.is_ok() {
                break;
            }
        }
    }

    async fn live(self, exits: UnboundedReceiver<Exit>) -> Fault {
        let Err(fault) = tokio::select! {
            ended = self.take_orders() => ended,
            ended = self.collect_exits(exits) => ended,
            ended = self.report_exits() => ended,
        };
        fault
    }

    async fn take_orders(&self) -> Forever {
        let mut hold = None;
        let mut pause = PAUSE_MIN;
        loop {
            let poll = self.poll(hold.is_none());
            let deadline =
                hold.map_or(LATENESS_MAX, |hold: Duration| hold + hold.min(LATENESS_MAX));
            let trouble = match self.0.link.call::<Orders>(POLL_PATH, &poll, deadline).await {
                Ok(orders) if self.obey(&orders).await? => {
                    (hold, pause) = (Some(Duration::from_millis(orders.hold_ms)), PAUSE_MIN);
                    self.set_trouble(None);
                    continue;
                }
                Ok(_) => "the orders are older than those it has acted on".into(),
                Err(client::Error::Refused(problem))
                    if matches!(problem.code, Code::ForeignCluster | Code::InvalidRequest) =>
                {
                    return Err(Fault::Refused(problem));
                }
                Err(error) => describe(&error),
            };
            hold = None;
            self.set_trouble(Some(trouble));
            self.back_off(&mut pause).await;
        }
    }

    fn poll(&self, in_doubt: bool) -> Poll {
        let Settings { name, url, offer, .. } = self.0.settings.clone();
        let (incarnation, stamp) = (self.0.journal.incarnation, self.0.ledger.borrow().stamp);
        let version = env!("CARGO_PKG_VERSION").into();
        Poll {
            name,
            incarnation,
            url,
            offer,
            version,
            stamp,
            in_doubt,
            trouble: None,
            lingering: Vec::new(),
            measured: None,
        }
    }

    /// Says whether the orders were fresh enough to act on.
    async fn obey(&self, orders: &Orders) -> Result<bool, Fault> {
        let servers = self.0.link.servers();
        let mut instructions = None;
        self.0.ledger.send_modify(|ledger| {
            instructions = ledger.on_orders(orders, |assignment, program| Launch {
                id: assignment.id,
                command: program.launch.command.clone(),
                env: environment::of(assignment, program, &self.0.settings, &servers),
                kill_grace_ms: program.launch.kill_grace_seconds * 1000,
            });
        });
        let Some(instructions) = instructions else { return Ok(false) };
        // An empty list of changes is not worth a sync: an older stamp leads to the same orders.
        if orders.complete || !instructions.is_empty() {
            let starting = instructions.iter().filter_map(|instruction| match instruction {
                Instruction::Start(launch) => Some(launch.id),
                _ => None,
            });
            self.0.journal.advance(Some(orders.stamp), starting.collect::<Vec<_>>()).await?;
        }
        self.instruct(instructions).map(|()| true)
    }

    fn instruct(&self, instructions: Vec<Instruction>) -> Result<(), Fault> {
        let mut instructions = instructions.into_iter();
        instructions.try_for_each(|each| self.0.launcher.send(each)).or(Err(Fault::LauncherGone))
    }

    async fn collect_exits(&self, mut exits: UnboundedReceiver<Exit>) -> Forever {
        while let Some(exit) = exits.recv().await {
            if exit.status == ExitStatus::DISKS_FAILED {
                tracing::error!(container = %exit.id, "{}", exit.diagnostics);
            }
            tracing::debug!(container = %exit.id, status = %exit.status, "container ended");
            self.0.ledger.send_modify(|ledger| ledger.on_exit(exit));
        }
        Err(Fault::LauncherGone)
    }

    async fn report_exits(&self) -> Forever {
        let mut changes = self.0.ledger.subscribe();
        let mut pause = PAUSE_MIN;
        loop {
            let Some(report) = self.next_report().filter(|report| !report.exits.is_empty()) else {
                let _ = changes.changed().await;
                continue;
            };
            if self.0.link.call::<()>(REPORT_PATH, &report, REPORT_TIMEOUT).await.is_err() {
                self.back_off(&mut pause).await;
                continue;
            }
            pause = PAUSE_MIN;
            self.0.ledger.send_modify(|ledger| ledger.on_reported(&report.exits));
            let ended: Vec<_> = report.exits.iter().map(|exit| exit.id).collect();
            self.0.journal.forget(ended).await?;
        }
    }

    fn next_report(&self) -> Option<Report> {
        let ledger = self.0.ledger.borrow();
        Some(Report {
            exits: ledger.next_report(),
            cluster: ledger.stamp?.cluster,
            name: self.0.settings.name.clone(),
            incarnation: self.0.journal.incarnation,
            leaving: false,
        })
    }

    /// The jitter keeps thousands of agents from knocking in step.
    async fn back_off(&self, pause: &mut Duration) {
        sleep(pause.mul_f64(0.5 + (self.0.host.random() % 512) as f64 / 1024.0)).await;
        *pause = PAUSE_MAX.min(*pause * 2);
    }

    /// Logs a kind of trouble once, not at every attempt and for every server.
    fn set_trouble(&self, trouble: Option<String>) {
        let kind = |text: &Option<String>| Some(text.as_ref()?.split(':').next()?.to_owned());
        if kind(&self.0.trouble.send_replace(trouble.clone())) != kind(&trouble) {
            match trouble {
                Some(trouble) => tracing::warn!("out of touch with the leader: {trouble}"),
                None => tracing::info!("in touch with the leader"),
            }
        }
    }
}

type Forever = Result<std::convert::Infallible, Fault>;
