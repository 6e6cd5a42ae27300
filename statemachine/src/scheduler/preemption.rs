//! Makes room for queues that are short of their guarantee.
//!
//! A task may claim room only if it fits within its queue's guarantee, and only from queues that
//! are over theirs. A victim's task does not fit within its own queue's guarantee, so it cannot
//! claim the room back; and the room is held for the claimant, so it cannot be given back either.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::victims::Clearance;
use super::work::WorkId;
use super::{Round, Scheduler};
use crate::{Hold, Kind, Preemption, QueueId, Quota, Time};

/// Looking for victims is the one part of a round whose cost grows with the cluster, so it is
/// rationed: by this pause, and by a longer one after a long search.
const PAUSE_MS: u64 = 200;
const CONTAINERS_EXAMINED_PER_MS: u64 = 200;
const CLAIMS_PER_PASS_MAX: usize = 1024;
/// How long after its grace a victim may take to be reported. Its node may have fallen silent.
const CLAIM_SLACK_MS: u64 = 30_000;

#[derive(Default)]
pub struct Pace {
    /// The leaves that may preempt and have tasks that are ready.
    pub waiting: BTreeSet<QueueId>,
    pub due: Option<Time>,
    not_before: Time,
}

impl Pace {
    pub fn on_change(&mut self, now: Time) {
        if !self.waiting.is_empty() {
            self.due.get_or_insert(now.max(self.not_before));
        }
    }
}

/// One look at all the queues.
pub(super) struct Pass {
    /// What each queue cannot be pushed below.
    pub protected: Vec<Quota>,
    pub examined: u64,
    claims: usize,
}

impl Scheduler {
    pub(super) fn preempt(&mut self, round: &mut Round<'_>) {
        if self.preemption.due.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        let protected = match self.tree.policy.kind {
            Kind::Fair => self
                .tree
                .fair_shares(&self.capacity, &self.shares, |id| self.queues[id].busy_asks > 0),
            Kind::Capacity | Kind::Fifo => self.shares.guarantee.clone(),
        };
        let mut pass = Pass { protected, examined: 0, claims: 0 };
        if self.tree.iter().any(|(id, queue)| queue.is_leaf() && self.can_spare(id, &pass)) {
            let mut leaves = Vec::from_iter(self.preemption.waiting.iter().copied());
            leaves.sort_by_key(|&leaf| Reverse(self.tree[leaf].settings.priority));
            leaves.into_iter().for_each(|leaf| self.claim_for_leaf(leaf, &mut pass, round));
        }
        self.preemption.not_before =
            self.now + PAUSE_MS + pass.examined / CONTAINERS_EXAMINED_PER_MS;
    }

    fn claim_for_leaf(&mut self, leaf: QueueId, pass: &mut Pass, round: &mut Round<'_>) {
        let threshold = self.tree[leaf].settings.preempt_threshold;
        let entitlement = self.shares.guarantee[leaf].at_least(threshold, &pass.protected[leaf]);
        let mut lanes =
            Vec::from_iter(self.queues[leaf].lanes.iter().map(|&lane| &self.lanes[lane]));
        lanes.retain(|lane| self.is_entitled(lane.first(), &entitlement, pass));
        lanes.sort_by_key(|lane| lane.members.first());
        let members = |lane: &&super::lanes::Lane| {
            let unserved = lane.members.iter().filter(|&id| self.unclaimed(id) > 0);
            Vec::from_iter(unserved.take(CLAIMS_PER_PASS_MAX))
        };
        for lane in Vec::from_iter(lanes.iter().map(members)) {
            // When one finds no victims, the others of its lane will not either.
            for work in lane {
                if self.is_due(work) && !self.claim_for(work, &entitlement, pass, round) {
                    break;
                }
            }
        }
    }

    fn unclaimed(&self, id: WorkId) -> u32 {
        let tasks = self.work[id].tasks;
        tasks.ready.saturating_sub(tasks.claimed)
    }

    fn is_due(&mut self, id: WorkId) -> bool {
        let work = &self.work[id];
        let patience =
            work.progress_at.saturating_add(self.tree[work.leaf].settings.preempt_after_ms);
        let due = patience.max(self.choosy_until(id).unwrap_or(0));
        if due > self.now {
            self.alarms.insert((due, work.id));
        }
        due <= self.now
    }

    fn is_entitled(&self, id: WorkId, entitlement: &Quota, pass: &Pass) -> bool {
        let work = &self.work[id];
        let view = &self.queues[work.leaf];
        let staying = view.used.saturating_sub(&view.leaving);
        let is_first = self.tree[work.leaf].settings.at_least_one_container && staying.is_zero();
        let (task, after) = (&work.task, staying.plus(&work.batch_resources()));
        entitlement.covers_for(task, &after)
            // The last task may cross the threshold, or a small share could never be claimed.
            || (entitlement.exceeds(&staying) && pass.protected[work.leaf].covers_for(task, &after))
            || (is_first && work.tasks.batch == 1)
    }

    /// Claims room for as many of its tasks as it may. Says whether that was all of them.
    fn claim_for(
        &mut self,
        id: WorkId,
        entitlement: &Quota,
        pass: &mut Pass,
        round: &mut Round<'_>,
    ) -> bool {
        let mut search = None;
        while self.unclaimed(id) > 0 {
            if pass.claims >= CLAIMS_PER_PASS_MAX
                || !self.is_entitled(id, entitlement, pass)
                || self.check_entry(id).is_err()
            {
                return false;
            }
            let search = search.get_or_insert_with(|| self.start_search(id, pass, round));
            let Some(clearances) = self.next_clearances(search, pass, round) else { return false };
            pass.claims += clearances.len();
            self.claim(id, clearances, round);
        }
        true
    }

    fn claim(&mut self, id: WorkId, clearances: Vec<Clearance<'_>>, round: &mut Round<'_>) {
        let earlier = self.work[id].hold.clone().filter(|hold| hold.preempts);
        let mut nodes = earlier.map(|hold| hold.nodes).unwrap_or_default();
        for Clearance { node, victims } in clearances {
            *nodes.entry(self.nodes[node].name.clone()).or_default() += 1;
            // Room that was being kept for someone who only waits goes to the one who is owed it.
            for holder in self.nodes[node].holders.clone() {
                if !self.claimants.contains(&holder) {
                    self.change_hold(self.by_id[&holder], None, round);
                    self.wake_lane_of(self.by_id[&holder]);
                }
            }
            for victim in victims {
                let owner = self.by_id[&victim.ask()];
                let tasks = self.work[owner].tasks;
                self.set_tasks(owner, super::work::Tasks { leaving: tasks.leaving + 1, ..tasks });
                round.victims.insert(victim.id);
                round
                    .plan
                    .preemptions
                    .push(Preemption { container: victim.id, claimant: self.work[id].id });
            }
        }
        let until = self.now + self.tree.policy.preemption_grace_ms + CLAIM_SLACK_MS;
        self.change_hold(id, Some(Hold { nodes, preempts: true, until }), round);
    }
}
