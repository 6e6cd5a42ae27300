//! Keeps room for a task that smaller ones are overtaking, so that it cannot starve.
//!
//! A hold always covers the whole of what must start at once, on nodes that nobody else holds. So
//! it is met as soon as their containers end, and two gangs cannot each sit on half of what both
//! need. A container may never end, so a hold lapses, after as long again as its task has waited.

use std::collections::BTreeMap;

use super::lanes::Cause;
use super::nodes::{NodeId, PoolId};
use super::work::{Tasks, WorkId};
use super::{Round, Scheduler};
use crate::Hold;

const HOLD_MS_MIN: u64 = 10_000;

impl Scheduler {
    /// Holders go before their turn, since the room that they take is closed to everyone else.
    pub(super) fn serve_holders(&mut self, round: &mut Round<'_>) {
        let mut ripe = std::mem::take(&mut self.ripe);
        ripe.extend(&self.claimants);
        for id in ripe {
            let Some(work) = self.by_id.get(&id) else { continue };
            if self.holds_in_vain(work) {
                self.change_hold(work, None, round);
                self.wake_lane_of(work);
            }
            while self.work[work].hold.is_some()
                && self.is_hold_ready(work)
                && self.attempt(work, round).is_ok()
            {}
        }
    }

    /// A node that it holds has gone, shrunk or lost a label.
    fn holds_in_vain(&self, id: WorkId) -> bool {
        let work = &self.work[id];
        work.hold.iter().flat_map(|hold| &hold.nodes).any(|(name, &tasks)| {
            let node = &self.nodes[self.nodes.id(name)];
            !node.pools.contains(&self.pools(id).1)
                || work.task.count_in(&node.record.agent.capacity) < tasks.into()
        })
    }

    fn is_hold_ready(&self, id: WorkId) -> bool {
        let work = &self.work[id];
        let mut nodes = work.hold.iter().flat_map(|hold| hold.nodes.keys());
        nodes.any(|name| work.task.fits_in(&self.nodes[self.nodes.id(name)].free))
    }

    /// For one that is first in line and finds no room, while a smaller task might. Returns what
    /// it has to wait for before it can have a hold, unless that is only time.
    pub(super) fn seek_hold(
        &mut self,
        id: WorkId,
        pool: PoolId,
        round: &mut Round<'_>,
    ) -> Option<Cause> {
        let work = &self.work[id];
        if work.hold.is_some() {
            return None;
        }
        let since = work.lapse.as_ref().map_or(work.ready_at, |&(at, _)| at);
        let due = since.saturating_add(self.tree.policy.reserve_after_ms);
        if due > self.now {
            self.alarms.insert((due, work.id));
            return None;
        }
        if self.queues[work.leaf].holder.is_some() {
            return Some(Cause::HoldIn(work.leaf));
        }
        let until = self.now + HOLD_MS_MIN.max(self.now.saturating_sub(work.progress_at));
        let Some(nodes) = self.choose_nodes(id, pool, round) else { return Some(Cause::AnyHold) };
        self.change_hold(id, Some(Hold { nodes, preempts: false, until }), round);
        None
    }

    fn choose_nodes(
        &self,
        id: WorkId,
        pool: PoolId,
        round: &mut Round<'_>,
    ) -> Option<BTreeMap<heddle_api::NodeName, u32>> {
        let (work, neighbourhood) = (&self.work[id], self.neighbourhood(id, round));
        // Where the last hold came to nothing, something may be running for good.
        let let_down = work.lapse.as_ref().map(|(_, name)| self.nodes.id(name));
        let others = self
            .nodes
            .pool(pool)
            .emptiest_first(&self.nodes)
            .filter(|&node| Some(node) != let_down);
        let candidates =
            others.chain(let_down.filter(|&node| self.nodes[node].pools.contains(&pool)));

        let unheld = candidates.filter(|&node| self.nodes[node].holders.is_empty());
        let rooms = unheld
            .map(|node| self.record(node, round))
            .map(|node| (node, work.task.count_in(&node.agent.capacity)));
        let mut chosen = BTreeMap::new();
        for node in neighbourhood.arrange(rooms, work.tasks.batch).ok()? {
            *chosen.entry(node.agent.name.clone()).or_default() += 1;
        }
        Some(chosen)
    }

    pub(super) fn let_hold_lapse(&mut self, id: WorkId, round: &mut Round<'_>) {
        let lapsed = self.work[id].hold.as_ref().filter(|hold| hold.until <= self.now);
        if let Some(node) = lapsed.and_then(|hold| hold.nodes.keys().next()) {
            self.work[id].lapse = Some((self.now, node.clone()));
            self.change_hold(id, None, round);
        }
    }

    /// Gives up one task's worth for each that has started, on its own node if it can.
    pub(super) fn use_hold(&mut self, id: WorkId, nodes: &[NodeId], round: &mut Round<'_>) {
        let Some(mut hold) = self.work[id].hold.clone() else { return };
        for &node in nodes {
            let own = Some(&self.nodes[node].name).filter(|name| hold.nodes.contains_key(*name));
            let Some(name) = own.or(hold.nodes.keys().next_back()).cloned() else { break };
            hold.nodes.entry(name).and_modify(|tasks| *tasks -= 1);
            hold.nodes.retain(|_, tasks| *tasks > 0);
        }
        self.change_hold(id, Some(hold).filter(|hold| !hold.nodes.is_empty()), round);
    }

    pub(super) fn change_hold(&mut self, id: WorkId, hold: Option<Hold>, round: &mut Round<'_>) {
        round.holds_changed.insert(id);
        self.set_hold(id, hold);
    }

    pub(super) fn set_hold(&mut self, id: WorkId, new: Option<Hold>) {
        let work = &mut self.work[id];
        let old = std::mem::replace(&mut work.hold, new.clone());
        let (ask, leaf, spec, tasks) = (work.id, work.leaf, work.spec.clone(), work.tasks);
        let none = BTreeMap::new();
        let [before, after] =
            [&old, &new].map(|hold| hold.as_ref().map_or(&none, |hold| &hold.nodes));
        for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))) {
            let [before, after] = [before, after].map(|it| it.get(name).copied().unwrap_or(0));
            let node = self.nodes.id(name);
            let offers_more = self.nodes.change(node, |node| {
                node.held = node
                    .held
                    .plus(&spec.resources.times(after.into()))
                    .saturating_sub(&spec.resources.times(before.into()));
                match after {
                    0 => node.holders.remove(&ask),
                    _ => node.holders.insert(ask),
                };
            });
            if offers_more {
                self.wake_for_room(node);
            }
        }

        if let Some(old) = &old {
            self.alarms.remove(&(old.until, ask));
            self.claimants.remove(&ask);
            self.queues[leaf].holder.take_if(|holder| *holder == id);
            self.wake_all(Cause::HoldIn(leaf));
            self.wake_all(Cause::AnyHold);
        }
        if let Some(new) = &new {
            self.alarms.insert((new.until, ask));
            self.ripe.insert(ask);
            match new.preempts {
                true => drop(self.claimants.insert(ask)),
                false => self.queues[leaf].holder = Some(id),
            }
        }
        let claimed = new.filter(|hold| hold.preempts).map_or(0, |hold| hold.tasks());
        if claimed != tasks.claimed {
            self.set_tasks(id, Tasks { claimed, ..tasks });
            self.wake_limited(id);
        }
    }
}
