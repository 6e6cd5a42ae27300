//! Starts, stops and restarts the tasks of a gang together.
//!
//! When one task ends without success, the others are stopped. Once all have ended, the whole gang
//! runs again or fails, by the rules for a lone task. The gang of a master's ask only starts together,
//! since the master decides what runs again.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use heddle_api::{
    ApplicationId, ApplicationState, ExitStatus, FinalStatus, GangLayout, GangNode, NodeName,
};
use heddle_codec::Format;

use super::ApplyContext;
use crate::ask::NextRun;
use crate::gang::GangFailure;
use crate::{AskId, ContainerExit, Ending, Gang, Placement, StopCause, Task};

/// A gang that was submitted before this format runs each task again alone.
pub(super) const GANG_FORMAT: Format = 2;

/// The ports for rank 0. They lie above the agents' default `--container-ports`, and below the ports
/// that Linux gives to outgoing connections.
const MASTER_PORTS: Range<u16> = 30_000..32_768;

impl ApplyContext<'_> {
    /// Starts one run of a gang. The ranks on each node are consecutive, which keeps most of a ring's
    /// traffic within nodes.
    pub(super) fn start_gang(&mut self, placements: &[Placement]) {
        let mut placements = placements.to_vec();
        placements.sort_by(|a, b| a.node.cmp(&b.node));
        let nodes = placements.chunk_by(|a, b| a.node == b.node).map(|on_node| GangNode {
            host: self.state.nodes[&on_node[0].node].agent.url.bare_host().to_owned(),
            ranks: on_node.len() as u32,
        });
        let master_port = self.choose_master_port(&placements[0].node);
        let layout = Arc::new(GangLayout { nodes: nodes.collect(), master_port });
        self.gang_mut(placements[0].ask.application).layout = Some(layout);
        placements.into_iter().for_each(|placement| self.start_container(placement));
    }

    /// Ports are taken in turn, so that a task left over from an earlier run cannot join a later one.
    /// Only the agent can see other programs' ports. If the port is in use, the agent reports rank 0 as
    /// lost, and the next run gets another port.
    fn choose_master_port(&self, node: &NodeName) -> u16 {
        let asks = self.state.containers_on(node).filter_map(|it| self.state.ask(it.ask()));
        let taken =
            BTreeSet::from_iter(asks.filter_map(|ask| Some(ask.gang_layout()?.master_port)));
        let metadata = &self.state.metadata;
        let turn = metadata.cluster.map_or(0, |id| id.0) + metadata.counters.containers_started;
        let first = MASTER_PORTS.start + (turn % MASTER_PORTS.len() as u64) as u16;
        let mut in_turn = (first..MASTER_PORTS.end).chain(MASTER_PORTS.start..first);
        in_turn.find(|port| !taken.contains(port)).unwrap_or(first)
    }

    /// Orders the tasks of a gang to stop, unless they have such an order already.
    pub(super) fn stop_gang(&mut self, id: ApplicationId, cause: StopCause) {
        // No plan includes these orders, so the scheduler must be notified of them.
        let planned = std::mem::take(&mut self.is_applying_plan);
        self.stop_containers(id, |container| container.stop.is_none().then(|| cause.clone()));
        self.is_applying_plan = planned;
    }

    /// Follows the end of any task of a gang. `next_run` is how the task would run again alone.
    pub(super) fn on_gang_task_ended(
        &mut self,
        task: Task,
        exit: ContainerExit,
        next_run: Option<NextRun>,
    ) {
        let id = exit.container.application();
        if exit.status != ExitStatus::SUCCESS && self.state.applications[&id].is_active() {
            let (failure, gang) = (GangFailure { task, exit, next_run }, self.gang_mut(id));
            let is_first = gang.failure.is_none();
            if gang.failure.as_ref().is_none_or(|earlier| failure.outranks(earlier)) {
                gang.failure = Some(failure);
            }
            if is_first {
                self.stop_gang(id, StopCause::GangFailed { task_index: task.index });
            }
        }
        if self.state.applications[&id].ask.running() == 0 {
            self.on_gang_run_ended(id);
        }
    }

    fn on_gang_run_ended(&mut self, id: ApplicationId) {
        let Gang { failure, .. } = std::mem::take(self.gang_mut(id));
        match failure.filter(|_| self.state.applications[&id].is_active()) {
            None => {}
            Some(GangFailure { next_run: Some(next_run), .. }) => {
                self.application_mut(id).results.succeeded = 0;
                self.change_ask(AskId::first_of(id), |ask| ask.requeue_all(next_run));
                self.state.metadata.counters.gang_restarts += 1;
            }
            Some(GangFailure { task, exit, next_run: None }) => {
                self.change_ask(AskId::first_of(id), |ask| ask.unqueue(task));
                self.record_result(task, &exit);
                let reason = "The gang has failed.".into();
                let (state, status) = (ApplicationState::Finished, FinalStatus::Failed);
                self.begin_ending(id, Ending { state, status, reason });
            }
        }
    }

    fn gang_mut(&mut self, id: ApplicationId) -> &mut Gang {
        self.application_mut(id).ask.gang.as_mut().expect("it is a gang")
    }
}
