//! Plans for a command that has not been committed yet, so that one log entry can carry both.

use heddle_codec::Format;

use super::Scheduler;
use crate::{AskId, AttachedPlan, Change, Changes, Proposal, State};

const ATTACHED_PLAN_FORMAT: Format = 2;

impl Scheduler {
    /// Attaches to `proposal` a plan for the state that it will leave, if there is anything to plan.
    /// The scheduler's last plan must have been for `state`, and empty. No other plan may be made
    /// until the proposal has been applied or dropped.
    ///
    /// Another command may still come first. So the scheduler's view returns to `state`, and follows
    /// whatever really happens.
    pub fn attach_plan(&mut self, state: &State, proposal: &mut Proposal) {
        if state.format() < ATTACHED_PLAN_FORMAT {
            return;
        }
        let (based_on, mut next, mut changes) =
            (state.metadata.index, state.clone(), Changes::new());
        // The services' planner may have to act first, and `refresh` cannot undo a change of the
        // queues or the partitions.
        if next.apply(based_on + 1, proposal.clone(), &mut changes).is_err()
            || changes.iter().any(|it| it.affects_planner() || *it == Change::QueueCreated)
            || self.have_partitions_changed(&next, &changes)
        {
            return;
        }
        changes.retain(Change::affects_scheduler);
        let touched = asks_and_nodes_in(&changes);
        let plan = self.plan(&next, changes, proposal.at);
        self.refresh(state, touched);
        proposal.plan = (!plan.is_empty()).then(|| Box::new(AttachedPlan { based_on, plan }));
    }
}

/// Returns changes that make the scheduler read again all that `changes` have touched.
fn asks_and_nodes_in(changes: &Changes) -> Changes {
    let mut touched = Changes::new();
    for change in changes {
        match change {
            Change::CapacityFreed { container, ask: number, node } => touched.extend([
                Change::Ask(AskId { application: container.application(), number: *number }),
                Change::Node(node.clone()),
            ]),
            Change::Ask(_) | Change::Node(_) => touched.extend([change.clone()]),
            _ => {}
        }
    }
    touched
}
