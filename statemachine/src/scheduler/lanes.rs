//! Lanes: asks that are alike in all that can stop a task from starting. When the first
//! one's task cannot start, none can, so a lane is tried, parked and woken as one.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{Resources, UserName};
use slab::Slab;

use super::Scheduler;
use super::line::Line;
use super::nodes::{Multiset, NodeId, PoolId};
use super::order::Rank;
use super::work::{Kin, Work, WorkId};
use crate::{Company, Preference, QueueId, Role, State};

pub type LaneId = usize;

#[derive(Default)]
pub struct Lanes {
    all: Slab<Lane>,
    by_key: BTreeMap<Key, LaneId>,
    parked: BTreeSet<(Cause, LaneId)>,
    /// By pool and size, so that a node's new room wakes only what fits in it.
    parked_for_room: BTreeSet<(PoolId, u64, u64, LaneId)>,
    /// Those with an affinity for others' tasks, parked or not.
    by_company: BTreeSet<(Watched, LaneId)>,
    /// The sizes of the tasks of the lanes that are not parked.
    memory_mb: Multiset<u64>,
    vcores: Multiset<u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub leaf: QueueId,
    pub task: Resources,
    pub batch: u32,
    pub pool: PoolId,
    /// The part of the pool to try first.
    pub preferred: Option<PoolId>,
    /// Only where users have limits.
    user: Option<UserName>,
    /// Only where the number of running applications is limited.
    starting: bool,
    is_master: bool,
    /// What it may use depends on its own age or tasks, so it shares the lane only with its kin.
    kin: Option<Kin>,
}

pub struct Lane {
    pub key: Key,
    pub members: Line,
    /// Its place in its leaf's line, while it is not parked.
    listed: Option<Rank>,
    /// Any one of these wakes it.
    causes: Vec<Cause>,
}

/// What a parked lane waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Room on a node of this pool.
    Room(PoolId),
    /// More, larger or different nodes.
    Nodes,
    /// A change in what this queue uses or runs.
    Queue(QueueId),
    /// The end of any application whose user has a limit on them.
    User,
    /// The end of this leaf's hold.
    HoldIn(QueueId),
    /// The end of any hold.
    AnyHold,
}

impl std::ops::Index<LaneId> for Lanes {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.all[id]
    }
}

impl Lane {
    pub fn first(&self) -> WorkId {
        self.members.first().expect("a lane goes with its last member").1
    }
}

impl Lanes {
    /// The least memory and the fewest vcores that any lane in line asks for.
    pub fn smallest_task(&self) -> Option<(u64, u64)> {
        Some((*self.memory_mb.least()?, *self.vcores.least()?))
    }
}

impl Scheduler {
    /// Moves an ask to its place in the lane that it now belongs to, if to any.
    ///
    /// One that has no lane yet gets it from [`Self::seat`], which has the state to make a pool.
    pub(super) fn reseat(&mut self, id: WorkId) {
        let work = &self.work[id];
        let Some((lane, old)) = work.seat else { return };
        let (rank, key) = (self.rank_of_work(work), &self.lanes[lane].key);
        if work.tasks.ready > 0
            && (key.batch, key.starting) == (work.tasks.batch, self.is_starting(work))
        {
            if rank != old {
                self.work[id].seat = Some((lane, rank));
                self.move_member(lane, id, Some(old), Some(rank));
            }
            return;
        }
        let key = Key { batch: work.tasks.batch, starting: self.is_starting(work), ..key.clone() };
        self.work[id].seat = None;
        // It joins before it leaves, so that the pool is not given up in between.
        if self.work[id].tasks.ready > 0 {
            self.join(id, key);
        }
        self.move_member(lane, id, Some(old), None);
        if self.lanes[lane].members.first().is_none() {
            self.close_lane(lane, id);
        }
    }

    pub(super) fn seat(&mut self, id: WorkId, state: &State) {
        let work = &self.work[id];
        if work.seat.is_some() || work.tasks.ready == 0 {
            return;
        }
        let (spec, limits_users) = (&work.spec, self.tree[work.leaf].settings.limits_users());
        let prefers = !spec.preference.is_empty();
        let limited =
            limits_users || self.tree.policy.max_running_applications(&work.user).is_some();
        let key = Key {
            leaf: work.leaf,
            task: spec.resources.clone(),
            batch: work.tasks.batch,
            pool: self.nodes.pool_for(work, &Preference::default(), state),
            preferred: prefers.then(|| self.nodes.pool_for(work, &spec.preference, state)),
            user: limited.then(|| work.user.clone()),
            is_master: spec.role == Role::Master,
            starting: self.is_starting(work),
            kin: (prefers || !spec.affinities.is_empty()).then(|| work.kin()),
        };
        self.join(id, key);
    }

    fn is_starting(&self, work: &Work) -> bool {
        let limited = |queue: QueueId| self.tree[queue].settings.max_running_applications.is_some();
        !work.tasks.is_underway()
            && (self.tree.path(work.leaf).any(limited)
                || self.tree.policy.max_running_applications(&work.user).is_some())
    }

    fn join(&mut self, id: WorkId, key: Key) {
        let lane = match self.lanes.by_key.get(&key) {
            Some(&lane) => lane,
            None => self.open_lane(key, id),
        };
        let rank = self.rank_of_work(&self.work[id]);
        self.work[id].seat = Some((lane, rank));
        self.move_member(lane, id, None, Some(rank));
    }

    fn open_lane(&mut self, key: Key, founder: WorkId) -> LaneId {
        [key.pool].into_iter().chain(key.preferred).for_each(|pool| self.nodes.retain(pool));
        let lane =
            Lane { key: key.clone(), members: Line::default(), listed: None, causes: Vec::new() };
        let lane = self.lanes.all.insert(lane);
        self.queues[key.leaf].lanes.insert(lane);
        if self.tree[key.leaf].settings.preempt {
            self.preemption.waiting.insert(key.leaf);
        }
        self.lanes.by_key.insert(key, lane);
        self.lanes.by_company.extend(watched_by(&self.work[founder]).map(|it| (it, lane)));
        lane
    }

    fn close_lane(&mut self, lane: LaneId, last: WorkId) {
        let Lane { key, .. } = self.lanes.all.remove(lane);
        watched_by(&self.work[last]).for_each(|it| _ = self.lanes.by_company.remove(&(it, lane)));
        self.lanes.by_key.remove(&key);
        self.queues[key.leaf].lanes.remove(&lane);
        if self.queues[key.leaf].lanes.is_empty() {
            self.preemption.waiting.remove(&key.leaf);
        }
        [key.pool].into_iter().chain(key.preferred).for_each(|pool| self.nodes.release(pool));
    }

    /// A new first member wakes the lane: it may be due a hold or an alarm of its own.
    fn move_member(&mut self, id: LaneId, work: WorkId, from: Option<Rank>, to: Option<Rank>) {
        let members = &mut self.lanes.all[id].members;
        let first = members.first();
        members.shift(work, from, to);
        if members.first() != first {
            self.wake(id);
        }
    }

    pub(super) fn park(&mut self, id: LaneId, causes: Vec<Cause>) {
        self.list(id, None);
        let Lanes { all, parked, parked_for_room, .. } = &mut self.lanes;
        let task = &all[id].key.task;
        for &cause in &causes {
            match cause {
                Cause::Room(pool) => {
                    parked_for_room.insert((pool, task.memory_mb, task.vcores, id))
                }
                cause => parked.insert((cause, id)),
            };
        }
        all[id].causes = causes;
    }

    fn wake(&mut self, id: LaneId) {
        let Lanes { all, parked, parked_for_room, .. } = &mut self.lanes;
        let Lane { causes, key: Key { task, .. }, members, .. } = &mut all[id];
        for cause in causes.drain(..) {
            match cause {
                Cause::Room(pool) => {
                    parked_for_room.remove(&(pool, task.memory_mb, task.vcores, id))
                }
                cause => parked.remove(&(cause, id)),
            };
        }
        let rank = members.first().map(|(rank, _)| rank);
        // The room that is held for it is not on offer, so the line alone might never get to it.
        let first = members.first().map(|(_, work)| &self.work[work]);
        if let Some(holder) = first.filter(|work| work.hold.is_some()) {
            self.ripe.insert(holder.id);
        }
        self.list(id, rank);
    }

    /// Puts a lane in its leaf's line, or takes it out.
    fn list(&mut self, id: LaneId, rank: Option<Rank>) {
        let Lanes { all, memory_mb, vcores, .. } = &mut self.lanes;
        let old = std::mem::replace(&mut all[id].listed, rank);
        if old == rank {
            return;
        }
        let Key { leaf, ref task, .. } = all[id].key;
        self.queues[leaf].line.shift(id, old, rank);
        if old.is_none() {
            memory_mb.insert(task.memory_mb);
            vcores.insert(task.vcores);
        } else if rank.is_none() {
            memory_mb.remove(&task.memory_mb);
            vcores.remove(&task.vcores);
        }
        self.unsettle(leaf);
    }

    pub(super) fn wake_lane_of(&mut self, work: WorkId) {
        if let Some((lane, _)) = self.work[work].seat {
            self.wake(lane);
        }
    }

    pub(super) fn wake_all(&mut self, cause: Cause) {
        while let Some(&(_, lane)) =
            self.lanes.parked.range((cause, 0)..=(cause, LaneId::MAX)).next()
        {
            self.wake(lane);
        }
    }

    /// Wakes the lanes whose tasks fit in what `node` now offers.
    pub(super) fn wake_for_room(&mut self, node: NodeId) {
        if self.lanes.parked_for_room.is_empty() {
            return;
        }
        let (offered, mut woken) = (&self.nodes[node].offered, Vec::new());
        for &pool in &self.nodes[node].pools {
            let sizes = (pool, 0, 0, 0)..=(pool, offered.memory_mb, u64::MAX, LaneId::MAX);
            let lanes = self.lanes.parked_for_room.range(sizes).map(|&(.., lane)| lane);
            woken.extend(lanes.filter(|&lane| self.lanes[lane].key.task.fits_in(offered)));
        }
        woken.into_iter().for_each(|lane| self.wake(lane));
    }

    /// Wakes the lanes whose affinities may be about this application's tasks.
    pub(super) fn wake_neighbours(&mut self, work: WorkId) {
        let mut woken = Vec::new();
        if !self.lanes.by_company.is_empty() {
            let Work { id, tags, .. } = &self.work[work];
            for it in
                tags.iter().cloned().map(Watched::Tag).chain([Watched::Service(id.application)])
            {
                let watchers = self.lanes.by_company.range((it.clone(), 0)..=(it, LaneId::MAX));
                woken.extend(watchers.map(|&(_, lane)| lane));
            }
        }
        woken.into_iter().for_each(|lane| self.wake(lane));
        if !self.work[work].is_easy {
            self.wake_lane_of(work);
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Watched {
    Tag(String),
    Service(heddle_api::ApplicationId),
}

fn watched_by(work: &Work) -> impl Iterator<Item = Watched> {
    work.spec.affinities.iter().filter_map(|affinity| match &affinity.company {
        Company::Own => None,
        Company::Tagged(tag) => Some(Watched::Tag(tag.clone())),
        Company::Component(_) => Some(Watched::Service(work.id.application)),
    })
}
