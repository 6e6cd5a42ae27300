//! Keeps one poll to the leader outstanding, and applies the assignments in each reply.

use std::collections::BTreeSet;
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use heddle_api::agent::{NodeAssignments, POLL_PATH, Poll, StopOrder};
use heddle_api::limits::REPORT_ITEMS_MAX;
use heddle_api::{Code, UnsentLogs, client};
use heddle_host::error_chain;
use tokio::sync::watch;
use tokio::time::timeout;

use super::poll_extras::PollExtras;
use super::{Agent, AgentError, AgentSettings, BACKOFF, LoopResult, QUICK_CALL_TIMEOUT};
use crate::ContainerLaunch;
use crate::environment::NodeEnvironment;
use crate::launcher::Instruction;

const STOP_TIMEOUT: Duration = Duration::from_secs(5);

impl Agent {
    pub(super) async fn poll_leader(&self) -> LoopResult {
        let (mut extras, mut saved_servers) = (PollExtras::new(), BTreeSet::new());
        // The hold time is unknown until the leader's first reply. Only the polls up to that reply
        // ask for the whole list.
        let (mut hold, mut notice) = (None::<Duration>, None);
        let (mut hurried, mut backoff) = (true, BACKOFF);
        loop {
            let poll = self.build_poll(hold.is_none(), hurried, &mut extras);
            let deadline = hold.map_or(QUICK_CALL_TIMEOUT, |hold| poll_timeout(hold, hurried));
            let answer = tokio::select! {
                answer = self.0.leader_client.call::<NodeAssignments>(POLL_PATH, &poll, deadline) => answer,
                // Assignments in an abandoned poll come again, as the log position has not moved.
                () = wait_until(&self.0.health, |health| health.problem != poll.trouble) => continue,
                () = wait_until(&self.0.abilities, |now| *now != poll.abilities) => continue,
            };
            let error_text = match answer {
                Ok(assignments) if self.apply_assignments(&assignments).await? => {
                    hold = Some(Duration::from_millis(assignments.hold_ms));
                    extras.usage_interval = Duration::from_millis(assignments.usage_ms);
                    if let Some(count) = assignments.shard_count {
                        self.0.shard_count.send_if_modified(|known| replace(known, count) != count);
                    }
                    (hurried, backoff) = (false, BACKOFF);
                    self.set_poll_error(None);
                    if notice != assignments.notice {
                        notice = assignments.notice;
                        notice.iter().for_each(|it| tracing::warn!("{it}"));
                    }
                    let servers = BTreeSet::from_iter(self.0.leader_client.servers());
                    if servers != saved_servers {
                        self.0.journal.save_servers(servers.iter().cloned().collect()).await?;
                        saved_servers = servers;
                    }
                    continue;
                }
                Ok(_) => "the orders are older than those it has acted on".into(),
                Err(client::Error::Refused(problem))
                    if matches!(problem.code, Code::ForeignCluster | Code::InvalidRequest) =>
                {
                    return Err(AgentError::Refused(problem));
                }
                Err(client::Error::Refused(problem)) if problem.code == Code::DuplicateAgent => {
                    self.stop_all_containers().await?;
                    return Err(AgentError::Refused(problem));
                }
                // The agent must not exit: a supervisor would restart it, and the removed node
                // would join again.
                Err(client::Error::Refused(problem)) if problem.code == Code::NodeRemoved => {
                    self.set_poll_error(Some(format!("{problem}. {}", problem.remedy)));
                    return std::future::pending().await;
                }
                Err(error) => error_chain(&error),
            };
            hurried = true;
            extras.on_poll_failed();
            self.set_poll_error(Some(error_text));
            self.back_off(&mut backoff).await;
        }
    }

    fn build_poll(&self, in_doubt: bool, hurried: bool, extras: &mut PollExtras) -> Poll {
        let AgentSettings { name, url, offer, .. } = self.0.settings.clone();
        let table = self.0.table.borrow();
        let (lingering, measured) = extras.take_due(&table, self.0.latest_usage.borrow().as_ref());
        Poll {
            name,
            incarnation: self.incarnation(),
            session: self.0.session,
            url,
            offer,
            version: env!("CARGO_PKG_VERSION").into(),
            abilities: self.0.abilities.borrow().clone(),
            stamp: table.position,
            in_doubt,
            hurried,
            trouble: self.health().problem,
            lingering,
            measured,
            deleted_volumes: table.deleted_volumes(),
            image_pulls: table
                .image_pulls
                .iter()
                .take(REPORT_ITEMS_MAX)
                .map(|(&id, it)| (id, it.clone()))
                .collect(),
            unsent_logs: Some(self.log_upload_status().unsent).filter(UnsentLogs::is_delayed),
        }
    }

    /// Returns false, and applies nothing, if the assignments are stale or from another cluster.
    async fn apply_assignments(&self, assignments: &NodeAssignments) -> Result<bool, AgentError> {
        let environment =
            Arc::new(NodeEnvironment::new(&self.0.settings, &self.0.leader_client.servers()));
        self.0.is_accepted.store(true, Relaxed);
        let mut instructions = None;
        self.0.table.send_modify(|table| {
            instructions =
                table.apply_assignments(assignments, |assignment, program| ContainerLaunch {
                    id: assignment.id,
                    program: program.clone(),
                    watch: assignment.watch.clone(),
                    task_index: assignment.task_index,
                    task_attempt: assignment.task_attempt,
                    node_environment: environment.clone(),
                });
        });
        let Some(instructions) = instructions else { return Ok(false) };
        // An empty list of changes is not worth a sync: polling from the older log position leads
        // to the same assignments.
        if assignments.complete || !instructions.is_empty() {
            self.0.journal.advance(Some(assignments.stamp), &instructions).await?;
        }
        self.send_instructions(instructions)?;
        if assignments.containers.iter().any(|it| it.watch.is_some()) {
            self.0.table.send_modify(|table| table.record_instances(assignments));
        }
        Ok(true)
    }

    /// Stops all containers after an agent on a copy of the data directory has taken over the node.
    /// The leader has already given up on these containers.
    async fn stop_all_containers(&self) -> Result<(), AgentError> {
        self.0.is_accepted.store(false, Relaxed);
        let running = self.with_table(|table| table.inventory().containers);
        self.send_instructions(
            running.into_iter().map(|id| Instruction::Stop(id, StopOrder::ORPHANED)),
        )?;
        let mut table = self.0.table.subscribe();
        let _ = timeout(STOP_TIMEOUT, table.wait_for(|it| it.running.is_empty())).await;
        Ok(())
    }

    /// Records the outcome of a poll. Each kind of error is logged once, rather than at every
    /// attempt and for every server.
    fn set_poll_error(&self, error: Option<String>) {
        let kind = |text: &Option<String>| Some(text.as_ref()?.split(':').next()?.to_owned());
        if kind(&self.0.poll_error.send_replace(error.clone())) != kind(&error) {
            match error {
                Some(error) => tracing::warn!("out of touch with the leader: {error}"),
                None => tracing::info!("in touch with the leader"),
            }
        }
    }
}

/// Waits until `condition` is true of the value. Never returns if the sender is dropped.
async fn wait_until<T>(value: &watch::Receiver<T>, condition: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(condition).await.is_err() {
        std::future::pending().await
    }
}

/// Returns the timeout for a poll. A larger cluster holds polls for longer, and its busy leader may
/// reply later, so the slack grows with `hold`.
fn poll_timeout(hold: Duration, hurried: bool) -> Duration {
    match hurried {
        true => hold.max(QUICK_CALL_TIMEOUT),
        false => hold + hold.min(QUICK_CALL_TIMEOUT).max(hold / 2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lost_poll_does_not_lose_a_node_even_at_the_longest_hold() {
        let node_timeout = Duration::from_secs(30);
        let hold = node_timeout / 3;
        assert!(hold + poll_timeout(hold, false) + QUICK_CALL_TIMEOUT < node_timeout);
    }
}
