//! Scheduling classes: groups of asks that are alike in everything that can keep a task from
//! starting. If the first ask's task cannot start then no other member's can, so a class is tried,
//! parked and woken as a unit.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{Resources, UserName};
use slab::Slab;

use super::Scheduler;
use super::asks::{AffinityGroup, AskView, AskViewId};
use super::nodes::{Multiset, NodeId, PoolId};
use super::order::Rank;
use super::partitions::PartitionId;
use super::ranked_list::RankedList;
use crate::{Affinity, AffinityTarget, ContainerRole, Preference, QueueId, State};

pub type ClassId = usize;

#[derive(Default)]
pub struct SchedulingClasses {
    all: Slab<SchedulingClass>,
    by_key: BTreeMap<ClassKey, ClassId>,
    parked: BTreeSet<(Blocker, ClassId)>,
    /// The classes that wait for free capacity, by pool, memory and vcores, so that capacity freed
    /// on a node wakes only the classes that fit in it.
    parked_for_capacity: BTreeSet<(PoolId, u64, u64, ClassId)>,
    /// The classes, parked or not, that have an affinity or anti-affinity to other asks' tasks.
    by_affinity_target: BTreeSet<(WatchedTarget, ClassId)>,
    /// The unparked classes of asks that are first on their nodes. They are in no queue's
    /// `candidates`.
    pub first_on_node: RankedList,
    /// The task sizes of the other classes that are not parked.
    memory_mb: Multiset<u64>,
    vcores: Multiset<u64>,
}

/// What the asks of one scheduling class have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassKey {
    pub leaf: QueueId,
    pub partition: PartitionId,
    pub task: Resources,
    pub batch_size: u32,
    pub pool: PoolId,
    /// The part of the pool to try first.
    pub preferred: Option<PoolId>,
    /// Set only if a per-user limit applies.
    user: Option<UserName>,
    /// True if the application has not started and a limit on running applications applies to it.
    is_starting: bool,
    is_master: bool,
    is_first_on_node: bool,
    constraints: ConstraintsKey,
}

/// What decides where an ask's task may go, besides its pool.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum ConstraintsKey {
    /// Affinities that count the same containers for any ask, each with whether the ask's own
    /// application has its tag. A plain ask has none.
    Shared(Vec<(Affinity, bool)>),
    /// The ask's preferences, its own containers, its predecessor or its own reservation decide, so
    /// it shares a class only with its affinity group.
    Own(AffinityGroup),
}

impl ConstraintsKey {
    fn of(ask: &AskView) -> Self {
        let spec = &ask.spec;
        let shared = |affinity: &Affinity| match &affinity.company {
            AffinityTarget::Tagged(tag) => Some((affinity.clone(), ask.tags.contains(tag))),
            AffinityTarget::Own if !ask.tasks.started => Some((affinity.clone(), false)),
            _ => None,
        };
        let may_share =
            spec.preference.is_empty() && spec.replaces.is_none() && !spec.is_first_on_node;
        let affinities = may_share.then(|| spec.affinities.iter().map(shared).collect()).flatten();
        affinities.map_or_else(|| Self::Own(ask.affinity_group()), Self::Shared)
    }
}

pub struct SchedulingClass {
    pub key: ClassKey,
    pub members: RankedList,
    /// The class's rank in its leaf queue's `candidates`. `None` while the class is parked.
    candidate_rank: Option<Rank>,
    /// What the class is parked on. A change in any one of these wakes the class.
    blockers: Vec<Blocker>,
}

/// What a parked scheduling class waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    /// Free capacity on a node of this pool.
    Capacity(PoolId),
    /// More, larger or different nodes, or a start of the containers that an affinity refers to.
    Nodes,
    /// A change in what this queue uses or runs, in any partition.
    QueueUsage(QueueId),
    /// The end of any application whose user has a limit on them.
    UserApplicationLimit,
    /// The end of a reservation in this leaf queue.
    ReservationIn(QueueId),
    /// The end of any reservation.
    AnyReservation,
}

impl std::ops::Index<ClassId> for SchedulingClasses {
    type Output = SchedulingClass;

    fn index(&self, id: ClassId) -> &SchedulingClass {
        &self.all[id]
    }
}

impl SchedulingClass {
    pub fn first(&self) -> AskViewId {
        self.members.first().expect("a class is removed with its last member").1
    }
}

impl SchedulingClasses {
    /// The least memory and the fewest vcores that any unparked class asks for.
    pub fn smallest_task(&self) -> Option<(u64, u64)> {
        Some((*self.memory_mb.smallest()?, *self.vcores.smallest()?))
    }
}

impl Scheduler {
    /// Moves an ask to its new rank or class, or out of its class if it has no ready tasks.
    ///
    /// Does nothing for an ask that has no class yet. [`Self::assign_class`] handles that case,
    /// because creating a pool needs the state.
    pub(super) fn update_class(&mut self, id: AskViewId) {
        let ask = &self.asks[id];
        let Some((class, old)) = ask.class else { return };
        let (rank, key) = (self.rank_of_ask(ask), &self.classes[class].key);
        if ask.tasks.ready > 0
            && (key.batch_size, key.is_starting) == (ask.tasks.batch_size, self.is_starting(ask))
            && (ask.is_unconstrained || key.constraints == ConstraintsKey::of(ask))
        {
            if rank != old {
                self.asks[id].class = Some((class, rank));
                self.move_member(class, id, Some(old), Some(rank));
            }
            return;
        }
        let key = ClassKey {
            batch_size: ask.tasks.batch_size,
            is_starting: self.is_starting(ask),
            constraints: ConstraintsKey::of(ask),
            ..key.clone()
        };
        self.asks[id].class = None;
        // Join the new class before leaving the old one, so that their pool is not released.
        if self.asks[id].tasks.ready > 0 {
            self.join_class(id, key);
        }
        self.move_member(class, id, Some(old), None);
        if self.classes[class].members.first().is_none() {
            self.remove_class(class, id);
        }
    }

    pub(super) fn assign_class(&mut self, id: AskViewId, state: &State) {
        let ask = &self.asks[id];
        if ask.class.is_some() || ask.tasks.ready == 0 {
            return;
        }
        let (spec, limits_users) = (&ask.spec, self.tree[ask.leaf].settings.has_user_limits());
        let prefers = !spec.preference.is_empty();
        let limited =
            limits_users || self.tree.policy.max_running_applications(&ask.user).is_some();
        let key = ClassKey {
            leaf: ask.leaf,
            partition: ask.partition,
            task: spec.resources.clone(),
            batch_size: ask.tasks.batch_size,
            pool: self.nodes.pool_for(ask, &Preference::default(), state),
            preferred: prefers.then(|| self.nodes.pool_for(ask, &spec.preference, state)),
            user: limited.then(|| ask.user.clone()),
            is_master: spec.role == ContainerRole::Master,
            is_starting: self.is_starting(ask),
            is_first_on_node: spec.is_first_on_node,
            constraints: ConstraintsKey::of(ask),
        };
        self.join_class(id, key);
    }

    fn is_starting(&self, ask: &AskView) -> bool {
        let limited = |queue: QueueId| self.tree[queue].settings.max_running_applications.is_some();
        !ask.tasks.counts_as_running()
            && (self.tree.path(ask.leaf).any(limited)
                || self.tree.policy.max_running_applications(&ask.user).is_some())
    }

    fn join_class(&mut self, id: AskViewId, key: ClassKey) {
        let class = match self.classes.by_key.get(&key) {
            Some(&class) => class,
            None => self.create_class(key, id),
        };
        let rank = self.rank_of_ask(&self.asks[id]);
        self.asks[id].class = Some((class, rank));
        self.move_member(class, id, None, Some(rank));
    }

    fn create_class(&mut self, key: ClassKey, first_member: AskViewId) -> ClassId {
        [key.pool].into_iter().chain(key.preferred).for_each(|pool| self.nodes.retain_pool(pool));
        let class = SchedulingClass {
            key: key.clone(),
            members: RankedList::default(),
            candidate_rank: None,
            blockers: Vec::new(),
        };
        let class = self.classes.all.insert(class);
        self.partitions[key.partition].queues[key.leaf].classes.insert(class);
        if self.tree[key.leaf].settings.preempt {
            self.preemption.waiting_leaves.insert((key.partition, key.leaf));
        }
        self.classes.by_key.insert(key, class);
        self.classes
            .by_affinity_target
            .extend(watched_targets(&self.asks[first_member]).map(|it| (it, class)));
        class
    }

    fn remove_class(&mut self, class: ClassId, last: AskViewId) {
        let SchedulingClass { key, .. } = self.classes.all.remove(class);
        watched_targets(&self.asks[last])
            .for_each(|it| _ = self.classes.by_affinity_target.remove(&(it, class)));
        self.classes.by_key.remove(&key);
        self.partitions[key.partition].queues[key.leaf].classes.remove(&class);
        if self.partitions[key.partition].queues[key.leaf].classes.is_empty() {
            self.preemption.waiting_leaves.remove(&(key.partition, key.leaf));
        }
        [key.pool].into_iter().chain(key.preferred).for_each(|pool| self.nodes.release_pool(pool));
    }

    /// Wakes the class if its first member changes, since that ask may be due a reservation or an
    /// alarm of its own.
    fn move_member(&mut self, id: ClassId, ask: AskViewId, from: Option<Rank>, to: Option<Rank>) {
        let members = &mut self.classes.all[id].members;
        let first = members.first();
        members.set_rank(ask, from, to);
        if members.first() != first {
            self.wake(id);
        }
    }

    pub(super) fn park(&mut self, id: ClassId, blockers: Vec<Blocker>) {
        self.set_candidate_rank(id, None);
        let SchedulingClasses { all, parked, parked_for_capacity: parked_for_room, .. } =
            &mut self.classes;
        let task = &all[id].key.task;
        for &blocker in &blockers {
            match blocker {
                Blocker::Capacity(pool) => {
                    parked_for_room.insert((pool, task.memory_mb, task.vcores, id))
                }
                blocker => parked.insert((blocker, id)),
            };
        }
        all[id].blockers = blockers;
    }

    fn wake(&mut self, id: ClassId) {
        let SchedulingClasses { all, parked, parked_for_capacity: parked_for_room, .. } =
            &mut self.classes;
        let SchedulingClass { blockers, key: ClassKey { task, .. }, members, .. } = &mut all[id];
        for blocker in blockers.drain(..) {
            match blocker {
                Blocker::Capacity(pool) => {
                    parked_for_room.remove(&(pool, task.memory_mb, task.vcores, id))
                }
                blocker => parked.remove(&(blocker, id)),
            };
        }
        let rank = members.first().map(|(rank, _)| rank);
        // Reserved capacity does not count as available, so `next_class` might never reach an ask
        // that has a reservation. Check that ask directly.
        let first = members.first().map(|(_, ask)| &self.asks[ask]);
        if let Some(holder) = first.filter(|ask| ask.reservation.is_some()) {
            self.reservations_to_check.insert(holder.id);
        }
        // The same goes for an ask that may take the room reserved for a lower priority.
        if let Some(first) = first {
            let holders = self.partitions[first.partition].queues[first.leaf].reserved_by.iter();
            let outranked = holders.map(|&it| &self.asks[it]).filter(|it| first.outranks(it));
            self.reservations_to_check.extend(outranked.map(|it| it.id));
        }
        self.set_candidate_rank(id, rank);
    }

    /// Puts a class among its leaf queue's `candidates` at `rank`, or removes it for `None`.
    fn set_candidate_rank(&mut self, id: ClassId, rank: Option<Rank>) {
        let SchedulingClasses { all, first_on_node, memory_mb, vcores, .. } = &mut self.classes;
        let old = std::mem::replace(&mut all[id].candidate_rank, rank);
        if old == rank {
            return;
        }
        let ClassKey { leaf, partition, ref task, is_first_on_node, .. } = all[id].key;
        if is_first_on_node {
            return first_on_node.set_rank(id, old, rank);
        }
        self.partitions[partition].queues[leaf].candidates.set_rank(id, old, rank);
        if old.is_none() {
            memory_mb.insert(task.memory_mb);
            vcores.insert(task.vcores);
        } else if rank.is_none() {
            memory_mb.remove(&task.memory_mb);
            vcores.remove(&task.vcores);
        }
        self.partitions[partition].mark_dirty(leaf);
    }

    pub(super) fn wake_class_of(&mut self, ask: AskViewId) {
        if let Some((class, _)) = self.asks[ask].class {
            self.wake(class);
        }
    }

    pub(super) fn wake_blocked_on(&mut self, blocker: Blocker) {
        while let Some(&(_, class)) =
            self.classes.parked.range((blocker, 0)..=(blocker, ClassId::MAX)).next()
        {
            self.wake(class);
        }
    }

    /// Wakes the classes whose tasks fit in what is now available on `node`.
    pub(super) fn wake_for_capacity(&mut self, node: NodeId) {
        if self.classes.parked_for_capacity.is_empty() {
            return;
        }
        let (available, mut woken) = (&self.nodes[node].available, Vec::new());
        for &pool in &self.nodes[node].pools {
            let sizes = (pool, 0, 0, 0)..=(pool, available.memory_mb, u64::MAX, ClassId::MAX);
            let lanes = self.classes.parked_for_capacity.range(sizes).map(|&(.., class)| class);
            woken.extend(lanes.filter(|&class| self.classes[class].key.task.fits_in(available)));
        }
        woken.into_iter().for_each(|class| self.wake(class));
    }

    /// Wakes the classes whose affinities may refer to the tasks of this ask's application.
    pub(super) fn wake_affinity_watchers(&mut self, ask: AskViewId) {
        let mut woken = Vec::new();
        if !self.classes.by_affinity_target.is_empty() {
            let AskView { id, tags, .. } = &self.asks[ask];
            for it in tags
                .iter()
                .cloned()
                .map(WatchedTarget::Tag)
                .chain([WatchedTarget::Service(id.application)])
            {
                let watchers =
                    self.classes.by_affinity_target.range((it.clone(), 0)..=(it, ClassId::MAX));
                woken.extend(watchers.map(|&(_, class)| class));
            }
        }
        woken.into_iter().for_each(|class| self.wake(class));
        if !self.asks[ask].is_unconstrained {
            self.wake_class_of(ask);
        }
    }

    /// Wakes the classes that need a fixed port, after `ask` has lost a container or a claim. The
    /// asks that release 0.1.0 made do not name their ports, so any instance may have freed any port.
    pub(super) fn wake_port_watchers(&mut self, ask: AskViewId) {
        if self.asks[ask].role == ContainerRole::Instance {
            let all = (WatchedTarget::Ports, 0)..=(WatchedTarget::Ports, ClassId::MAX);
            let woken = Vec::from_iter(self.classes.by_affinity_target.range(all).map(|it| it.1));
            woken.into_iter().for_each(|class| self.wake(class));
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum WatchedTarget {
    Tag(String),
    Service(heddle_api::ApplicationId),
    Ports,
}

fn watched_targets(ask: &AskView) -> impl Iterator<Item = WatchedTarget> {
    ask.spec.affinities.iter().filter_map(|affinity| match &affinity.company {
        AffinityTarget::Own => None,
        AffinityTarget::FixedPort(_) => Some(WatchedTarget::Ports),
        AffinityTarget::Tagged(tag) => Some(WatchedTarget::Tag(tag.clone())),
        AffinityTarget::Component(_) => Some(WatchedTarget::Service(ask.id.application)),
    })
}
