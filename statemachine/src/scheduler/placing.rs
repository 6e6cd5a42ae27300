//! Tries to start one ask's next task, or its whole gang.

use std::collections::BTreeSet;

use heddle_api::Resources;

use super::lanes::{Cause, LaneId};
use super::nodes::{NodeId, PoolId};
use super::work::{Tasks, Work, WorkId};
use super::{Round, Scheduler};
use crate::queue::UserStanding;
use crate::{Neighbourhood, Placement, QueueId, Role, Time};

impl Scheduler {
    /// Starts the next task of the lane's first application, or parks the lane.
    pub(super) fn serve(&mut self, lane: LaneId, round: &mut Round<'_>) {
        let work = self.lanes[lane].first();
        let Err(cause) = self.attempt(work, round) else { return };
        let mut causes = vec![cause];
        if let Cause::Room(pool) = cause {
            let key = &self.lanes[lane].key;
            if let Some(until) = self.choosy_until(work) {
                self.alarms.insert((until, self.work[work].id));
            } else if self.nodes.pool(pool).could_hold(&key.task, key.batch) {
                causes.extend(self.seek_hold(work, pool, round));
            } else {
                causes = vec![Cause::Nodes];
            }
        }
        self.park(lane, causes);
    }

    pub(super) fn attempt(&mut self, work: WorkId, round: &mut Round<'_>) -> Result<(), Cause> {
        // What it has claimed is counted as used already, and was within its limits then.
        let (leaf, tasks) = (self.work[work].leaf, self.work[work].tasks);
        let within_limits = match tasks.claimed {
            0 => self
                .check_entry(work)
                .and_then(|()| self.check_maximum(work, |_| Resources::default())),
            _ => self.check_maximum(work, |queue| self.queues[queue].claimed.clone()),
        };
        if within_limits.is_err() && self.queues[leaf].holder == Some(work) {
            // Room is of no use to it for now.
            self.change_hold(work, None, round);
        }
        within_limits?;
        let nodes = self.take_room(work, round)?;
        self.start(work, nodes, round);
        Ok(())
    }

    /// The limits on running applications, on masters, and on the user.
    pub(super) fn check_entry(&self, id: WorkId) -> Result<(), Cause> {
        let work @ Work { leaf, user, .. } = &self.work[id];
        if !work.tasks.is_underway() {
            let is_full = |&queue: &QueueId| {
                let limit = self.tree[queue].settings.max_running_applications;
                limit.is_some_and(|limit| self.queues[queue].running_applications >= limit)
            };
            if let Some(queue) = self.tree.path(*leaf).find(is_full) {
                return Err(Cause::Queue(queue));
            }
            let limit = self.tree.policy.max_running_applications(user);
            if limit.is_some_and(|limit| self.running_by_user[user] >= limit) {
                return Err(Cause::User);
            }
        }
        let (settings, view) = (&self.tree[*leaf].settings, &self.queues[*leaf]);
        if work.role == Role::Master
            && !settings.admits_master(&self.shares.maximum[*leaf], &view.masters, &work.task)
        {
            return Err(Cause::Queue(*leaf));
        }
        let reached = view.users.get(user).and_then(|load| {
            let standing = UserStanding {
                cluster: &self.shares.cluster,
                guarantee: &self.shares.guarantee[*leaf],
                queue_used: &view.used,
                user_used: &load.used,
                active_users: view.active_users,
                task: &work.task,
                batch: work.tasks.batch,
            };
            standing.reached_limit(settings)
        });
        reached.map_or(Ok(()), |_| Err(Cause::Queue(*leaf)))
    }

    /// `discount` is what to leave out of a queue's use.
    fn check_maximum(
        &self,
        id: WorkId,
        discount: impl Fn(QueueId) -> Resources,
    ) -> Result<(), Cause> {
        let work = &self.work[id];
        for queue in
            self.tree.path(work.leaf).filter(|&id| self.tree[id].settings.maximum.is_some())
        {
            let (maximum, more) = (&self.shares.maximum[queue], work.batch_resources());
            if !maximum
                .covers(&self.queues[queue].used.saturating_sub(&discount(queue)).plus(&more))
            {
                return Err(if maximum.covers(&more) { Cause::Queue(queue) } else { Cause::Nodes });
            }
        }
        Ok(())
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

    /// Takes room for all the tasks that have to start at once, or for none.
    fn take_room(&mut self, id: WorkId, round: &mut Round<'_>) -> Result<Vec<NodeId>, Cause> {
        let ((preferred, pool), work) = (self.pools(id), &self.work[id]);
        let (task, strategy, count) = (&work.task, work.strategy, work.tasks.batch as usize);
        let held = work.hold.iter().flat_map(|hold| &hold.nodes);
        let mut held: Vec<_> = held.map(|(name, &tasks)| (self.nodes.id(name), tasks)).collect();
        held.retain(|(node, _)| self.nodes[*node].pools.contains(&pool));
        if count > 1
            && held.is_empty()
            && !self.nodes.pool(pool).offers_in_all(&work.batch_resources())
        {
            return Err(Cause::Room(pool));
        }
        let mut neighbourhood = self.neighbourhood(id, round);
        // Its own hold must not hide room from it.
        let own: Vec<_> =
            held.iter().map(|&(node, tasks)| (node, task.times(tasks.into()))).collect();
        own.iter().for_each(|(node, room)| _ = self.nodes.change(*node, |it| it.held -= room));
        // Where the first task of a gang that must stay together goes decides the rest.
        let is_bound = count > 1 && neighbourhood.binding_scope().is_some();
        if is_bound {
            held = self.arrange(id, &held, &neighbourhood, round);
        }
        let (mut taken, mut spent) = (Vec::with_capacity(count), 0);
        while taken.len() < count && !(is_bound && held.is_empty()) {
            spent += held[spent..].iter().take_while(|(_, tasks)| *tasks == 0).count();
            let nodes = &self.nodes;
            let is_ready = |(node, tasks): &&mut (NodeId, u32)| {
                *tasks > 0
                    && task.fits_in(&nodes[*node].free)
                    && neighbourhood.allows(&nodes[*node].record)
            };
            let kept = held.iter_mut().skip(spent).find(is_ready).map(|(node, tasks)| {
                *tasks -= 1;
                *node
            });
            let find = |pool| nodes.find(pool, task, strategy, |node| neighbourhood.allows(node));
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
        own.iter().for_each(|(node, room)| _ = self.nodes.change(*node, |it| it.held += room));
        if taken.len() < count {
            taken.into_iter().for_each(|node| _ = self.nodes.change(node, |it| it.free += task));
            return Err(Cause::Room(pool));
        }
        Ok(taken)
    }

    /// Nodes for all of a gang, or none, with how many tasks each takes. Those that it `holds` are tried first, and then the emptiest.
    fn arrange<'a>(
        &self,
        id: WorkId,
        holds: &[(NodeId, u32)],
        neighbourhood: &Neighbourhood<'a>,
        round: &Round<'a>,
    ) -> Vec<(NodeId, u32)> {
        let (work, (preferred, pool)) = (&self.work[id], self.pools(id));
        let task = &work.task;
        let held = holds.iter().map(|&(node, tasks)| {
            (
                node,
                task.count_in(&self.nodes[node].free)
                    .min(tasks.into())
                    .max(task.count_in(&self.nodes[node].offered)),
            )
        });
        let pools = preferred.into_iter().chain([pool]);
        let offered = pools
            .flat_map(|pool| self.nodes.pool(pool).emptiest_first(&self.nodes))
            .map(|node| (node, task.count_in(&self.nodes[node].offered)));
        let mut seen = BTreeSet::new();
        let rooms = held.chain(offered).filter(|&(node, tasks)| tasks > 0 && seen.insert(node));
        let chosen = neighbourhood
            .arrange(rooms.map(|(node, tasks)| (self.record(node, round), tasks)), work.tasks.batch)
            .unwrap_or_default();
        let runs = chosen.chunk_by(|one, other| one.agent.name == other.agent.name);
        runs.map(|run| (self.nodes.id(&run[0].agent.name), run.len() as u32)).collect()
    }

    fn start(&mut self, id: WorkId, nodes: Vec<NodeId>, round: &mut Round<'_>) {
        if self.work[id].hold.is_some() {
            self.use_hold(id, &nodes, round);
        }
        let work = &mut self.work[id];
        work.progress_at = self.now;
        for &node in &nodes {
            let (name, incarnation) = (self.nodes[node].name.clone(), self.nodes[node].incarnation);
            round.plan.placements.push(Placement { ask: work.id, node: name, incarnation });
            round.placed.push((id, node));
        }
        let (tasks, count) = (work.tasks, nodes.len() as u32);
        let (running, ready) = (tasks.running + count, tasks.ready - count);
        self.set_tasks(id, Tasks { running, ready, batch: 1, started: true, ..tasks });
    }

    /// Where the tasks are that its affinities are about, with those of this round.
    pub(super) fn neighbourhood<'a>(&self, id: WorkId, round: &mut Round<'a>) -> Neighbourhood<'a> {
        if self.work[id].is_easy || self.work[id].spec.affinities.is_empty() {
            return Neighbourhood::default();
        }
        let state = round.state;
        let fresh =
            || (Neighbourhood::of(state.ask(self.work[id].id).expect("it waits"), state), 0);
        let (mut neighbourhood, seen) = round.neighbourhoods.remove(&id).unwrap_or_else(fresh);
        for &(other, node) in &round.placed[seen..] {
            match other == id {
                true => neighbourhood.add_own(self.record(node, round)),
                false => neighbourhood.add_other(self.record(node, round), &self.work[other].tags),
            }
        }
        round.neighbourhoods.insert(id, (neighbourhood.clone(), round.placed.len()));
        neighbourhood
    }

    /// The node as the round's state has it, which outlives any borrow of the scheduler.
    pub(super) fn record<'a>(&self, node: NodeId, round: &Round<'a>) -> &'a crate::Node {
        &round.state.nodes[&self.nodes[node].name]
    }
}
