//! Finds the nodes for an ask's next task, or for its whole gang.

use std::collections::BTreeSet;

use super::lanes::Cause;
use super::nodes::{NodeId, PoolId};
use super::work::WorkId;
use super::{Round, Scheduler};
use crate::{Neighbourhood, Time};

/// Nodes, each with a number of tasks.
type Held = Vec<(NodeId, u32)>;

impl Scheduler {
    /// Takes room for all the tasks that have to start at once, or for none.
    pub(super) fn take_room(
        &mut self,
        id: WorkId,
        round: &mut Round<'_>,
    ) -> Result<Vec<NodeId>, Cause> {
        let ((_, pool), work) = (self.pools(id), &self.work[id]);
        let count = work.tasks.batch as usize;
        let held = work.hold.iter().flat_map(|hold| &hold.nodes);
        let mut held: Held = held.map(|(name, &tasks)| (self.nodes.id(name), tasks)).collect();
        held.retain(|(node, _)| self.nodes[*node].pools.contains(&pool));
        if count > 1
            && held.is_empty()
            && !self.nodes.pool(pool).offers_in_all(&work.batch_resources())
        {
            return Err(Cause::Room(pool));
        }

        // Its own hold must not hide room from it.
        let own =
            Vec::from_iter(held.iter().map(|&(node, tasks)| (node, work.task.times(tasks.into()))));
        own.iter().for_each(|(node, room)| _ = self.nodes.change(*node, |it| it.held -= room));
        let neighbourhood = self.neighbourhood(id, round);
        let taken = match count > 1 && neighbourhood.binding_scope().is_some() {
            true => self.take_together(id, held, neighbourhood, round),
            false => self.take_one_by_one(id, held, neighbourhood, round),
        };
        own.iter().for_each(|(node, room)| _ = self.nodes.change(*node, |it| it.held += room));

        if taken.len() < count {
            let task = &self.work[id].task;
            taken.into_iter().for_each(|node| _ = self.nodes.change(node, |it| it.free += task));
            return Err(Cause::Room(pool));
        }
        Ok(taken)
    }

    /// Takes room for as many as it can: where it is held, then where they prefer, then anywhere.
    fn take_one_by_one<'a>(
        &mut self,
        id: WorkId,
        held: Held,
        mut neighbourhood: Neighbourhood<'a>,
        round: &Round<'a>,
    ) -> Vec<NodeId> {
        let ((preferred, pool), work) = (self.pools(id), &self.work[id]);
        let mut held =
            held.into_iter().flat_map(|(node, tasks)| std::iter::repeat_n(node, tasks as usize));
        let mut taken = Vec::new();
        while taken.len() < work.tasks.batch as usize {
            let (nodes, task) = (&self.nodes, &work.task);
            let kept = held.find(|&node| {
                task.fits_in(&nodes[node].free) && neighbourhood.allows(&nodes[node].record)
            });
            let find =
                |pool| nodes.find(pool, task, work.strategy, |node| neighbourhood.allows(node));
            let Some(node) = kept.or_else(|| preferred.and_then(find)).or_else(|| find(pool))
            else {
                break;
            };
            self.nodes.change(node, |it| it.free -= task);
            if !work.is_easy {
                neighbourhood.add_own(self.record(node, round));
            }
            taken.push(node);
        }
        taken
    }

    /// For a gang whose first task would tie the rest to a node or a rack that may be too small.
    fn take_together<'a>(
        &mut self,
        id: WorkId,
        held: Held,
        neighbourhood: Neighbourhood<'a>,
        round: &Round<'a>,
    ) -> Vec<NodeId> {
        let ((preferred, pool), work, nodes) = (self.pools(id), &self.work[id], &self.nodes);
        let offered = |node: NodeId| work.task.count_in(&nodes[node].offered);
        let kept =
            |node: NodeId, tasks: u32| work.task.count_in(&nodes[node].free).min(tasks.into());
        let held =
            held.into_iter().map(|(node, tasks)| (node, offered(node).max(kept(node, tasks))));
        let others = preferred
            .into_iter()
            .chain([pool])
            .flat_map(|pool| nodes.pool(pool).emptiest_first(nodes));

        let mut seen = BTreeSet::new();
        let rooms = held.chain(others.map(|node| (node, offered(node))));
        let rooms = rooms.filter(|&(node, tasks)| tasks > 0 && seen.insert(node));
        let rooms = rooms.map(|(node, tasks)| (self.record(node, round), tasks));
        let chosen = neighbourhood.arrange(rooms, work.tasks.batch).unwrap_or_default();
        let taken = Vec::from_iter(chosen.iter().map(|node| nodes.id(&node.agent.name)));
        taken.iter().for_each(|&node| _ = self.nodes.change(node, |it| it.free -= &work.task));
        taken
    }

    /// Until when it will take only the nodes that it prefers, if it still does.
    pub(super) fn choosy_until(&self, id: WorkId) -> Option<Time> {
        let work = &self.work[id];
        let until = work.ready_at.saturating_add(self.tree.policy.locality_delay_ms);
        (!work.is_easy && until > self.now && !work.spec.preference.is_empty()).then_some(until)
    }

    /// The pool that it would rather use, and the widest that it may use now.
    pub(super) fn pools(&self, id: WorkId) -> (Option<PoolId>, PoolId) {
        let key = &self.lanes[self.work[id].seat.expect("it has tasks that are ready").0].key;
        match key.preferred {
            Some(preferred) if self.choosy_until(id).is_some() => (None, preferred),
            preferred => (preferred, key.pool),
        }
    }

    /// Where the tasks are that its affinities are about, with those of this round.
    pub(super) fn neighbourhood<'a>(&self, id: WorkId, round: &mut Round<'a>) -> Neighbourhood<'a> {
        if self.work[id].is_easy || self.work[id].spec.affinities.is_empty() {
            return Neighbourhood::default();
        }
        let state = round.state;
        let fresh =
            || (Neighbourhood::of(state.ask(self.work[id].id).expect("it waits"), state), 0);
        let (kin, application) = (self.work[id].kin(), self.work[id].id.application);
        let (mut neighbourhood, seen) = round.neighbourhoods.remove(&kin).unwrap_or_else(fresh);
        for &(other, node) in &round.placed[seen..] {
            let (work, node) = (&self.work[other], self.record(node, round));
            let component =
                work.spec.name.as_deref().filter(|_| work.id.application == application);
            match other == id {
                true => neighbourhood.add_own(node),
                false => neighbourhood.add_other(node, &work.tags, component),
            }
        }
        round.neighbourhoods.insert(kin, (neighbourhood.clone(), round.placed.len()));
        neighbourhood
    }

    /// The node as the round's state has it, which outlives any borrow of the scheduler.
    pub(super) fn record<'a>(&self, node: NodeId, round: &Round<'a>) -> &'a crate::Node {
        &round.state.nodes[&self.nodes[node].name]
    }
}
