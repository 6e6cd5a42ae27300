//! Collects the launcher's events, and reports exits and readiness conditions until the leader has
//! committed them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use heddle_api::agent::{AgentReport, ExitReport, PIN_IMAGE_PATH, REPORT_PATH};
use heddle_api::image::{Digest, PinRequest, PinnedImage};
use heddle_api::{Code, ContainerId, ExitStatus};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::{Agent, AgentError, BACKOFF, LoopResult, QUICK_CALL_TIMEOUT};
use crate::{Instruction, LauncherEvent};

const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// A report costs the servers two commits, however many exits it carries. So the agent waits this
/// long after one report before the next, unless most of the node's containers have ended.
const REPORT_INTERVAL: Duration = Duration::from_millis(10);

impl Agent {
    /// Reports that this node is shutting down, so that the leader does not wait for it. Call this
    /// once the agent's loops have ended and its containers have stopped. If no server receives the
    /// report, the node is marked lost at the node timeout.
    pub async fn report_shutdown(&self) {
        let Some(report) = self.next_report() else { return };
        let report = AgentReport { leaving: true, ..report };
        for _ in self.0.leader_client.servers() {
            if self
                .0
                .leader_client
                .call::<()>(REPORT_PATH, &report, QUICK_CALL_TIMEOUT)
                .await
                .is_ok()
            {
                break;
            }
        }
    }

    pub(super) async fn collect_events(
        &self,
        mut events: UnboundedReceiver<LauncherEvent>,
    ) -> LoopResult {
        while let Some(event) = events.recv().await {
            match event {
                LauncherEvent::Started(id, ports) => {
                    self.0.table.send_modify(|it| it.on_started(id, ports))
                }
                LauncherEvent::VolumesDeleted(folder, is_gone) => {
                    self.0.table.send_modify(|it| it.on_volumes_deleted(folder, is_gone))
                }
                LauncherEvent::ImagePull(id, progress) => {
                    self.0.table.send_modify(|it| it.on_image_pull(id, progress))
                }
                LauncherEvent::ImageResolved(id, pin, reply) => {
                    drop(tokio::spawn(self.clone().pin_image(id, pin, reply)))
                }
                LauncherEvent::Exited(exit) => self.on_exit(exit),
                LauncherEvent::Usage(measured) => {
                    drop(self.0.latest_usage.send_replace(Some(measured)))
                }
            }
        }
        Err(AgentError::LauncherStopped)
    }

    /// Tries until the leader has answered, or the container no longer waits.
    async fn pin_image(
        self,
        container: ContainerId,
        pin: PinnedImage,
        reply: oneshot::Sender<Digest>,
    ) {
        let request = PinRequest { name: self.0.settings.name.clone(), container, pin };
        let mut backoff = BACKOFF;
        while !reply.is_closed() {
            match self.0.leader_client.call(PIN_IMAGE_PATH, &request, REPORT_TIMEOUT).await {
                Ok(digest) => return drop(reply.send(digest)),
                Err(error) if error.code() == Some(Code::UnknownContainer) => return,
                Err(_) => self.back_off(&mut backoff).await,
            }
        }
    }

    fn on_exit(&self, exit: ExitReport) {
        if exit.status == ExitStatus::DISKS_FAILED {
            tracing::error!(container = %exit.id, "{}", exit.diagnostics);
        }
        tracing::debug!(container = %exit.id, status = %exit.status, "container ended");
        self.0.table.send_modify(|table| table.on_exit(exit));
    }

    pub(super) async fn send_reports(&self) -> LoopResult {
        let mut changes = self.0.table.subscribe();
        let (mut backoff, mut due_at) = (BACKOFF, Instant::now());
        loop {
            let mostly_idle = changes.wait_for(|it| it.unreported_exits.len() > it.running.len());
            drop(timeout_at(due_at, mostly_idle).await);
            let Some(report) =
                self.next_report().filter(|it| it.exits.len() + it.conditions.len() > 0)
            else {
                let _ = changes.changed().await;
                continue;
            };
            if self.0.leader_client.call::<()>(REPORT_PATH, &report, REPORT_TIMEOUT).await.is_err()
            {
                self.back_off(&mut backoff).await;
                continue;
            }
            (backoff, due_at) = (BACKOFF, Instant::now() + REPORT_INTERVAL);
            let ended: Vec<_> = report.exits.iter().map(|exit| exit.id).collect();
            self.0.table.send_modify(|table| {
                table.on_exits_reported(&report.exits);
                table.on_conditions_reported(&report.conditions);
            });
            self.send_instructions(ended.iter().copied().map(Instruction::Release))?;
            self.0.journal.delete_containers(ended).await?;
        }
    }

    fn next_report(&self) -> Option<AgentReport> {
        self.0.is_accepted.load(Relaxed).then_some(())?;
        let table = self.0.table.borrow();
        Some(AgentReport {
            exits: table.next_exits(),
            conditions: table.next_conditions(),
            cluster: table.position?.cluster,
            name: self.0.settings.name.clone(),
            incarnation: self.incarnation(),
            leaving: false,
        })
    }
}
