//! Ranks asks and queues, to decide which is served next. This is all that sets FIFO, capacity and
//! fair scheduling apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{Resources, UserName};

use super::Scheduler;
use super::asks::{AskView, AskViewId};
use super::classes::ClassId;
use super::partitions::{PartitionId, PartitionView};
use super::ranked_list::RankedList;
use crate::{ContainerRole, OrderingPolicy, QueueId, Quota, ROOT, SchedulerKind};

/// The sort key of an ask or a queue. The lowest rank is served first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A queue that has reached its guarantee comes after one that has not, whatever their
    /// priorities.
    has_guarantee: bool,
    queue_priority: Reverse<i32>,
    priority: Reverse<i32>,
    /// The bits of a non-negative `f64`, which sort as the number does.
    usage: u64,
    age: u64,
    /// A master's asks are served by priority, and then in the order in which the master made them.
    ask_priority: Reverse<i32>,
    ask: u64,
}

#[cfg(test)]
impl Rank {
    pub fn of_age(age: u64) -> Self {
        Self { age, ..Self::default() }
    }
}

/// A queue's totals and order in one partition.
#[derive(Default)]
pub struct QueueView {
    /// Includes `stopping` and `claimed`.
    pub used: Resources,
    pub stopping: Resources,
    pub claimed: Resources,
    /// The part of a leaf's `used` that masters run in.
    pub masters: Resources,
    /// The number of tasks that are ready or running.
    pub tasks: u64,
    /// Filled only in a leaf queue that has user limits.
    pub users: BTreeMap<UserName, UserLoad>,
    pub active_users: usize,

    /// A leaf queue's unparked classes, or a parent's children that have any unparked classes.
    pub candidates: RankedList,
    /// This queue's rank in its parent's `candidates`.
    rank: Option<Rank>,
    is_dirty: bool,
    /// A leaf queue's scheduling classes, parked or not.
    pub classes: BTreeSet<ClassId>,
    /// The asks that have this leaf queue's reservations, other than firm ones. Usually there is
    /// at most one.
    pub reserved_by: BTreeSet<AskViewId>,
}

#[derive(Default)]
pub struct UserLoad {
    pub used: Resources,
    /// The number of the user's asks that have ready tasks.
    pub waiting: u64,
}

impl Scheduler {
    /// The scheduling class to serve next. `None` if a quick check shows that no class's task fits
    /// on any node. That check leaves reserved capacity out, so it is skipped if there is a contest
    /// for some.
    pub(super) fn next_class(&mut self, has_contest: bool) -> Option<ClassId> {
        if let Some((_, class)) = self.classes.first_on_node.first() {
            return Some(class);
        }
        let (memory_mb, vcores) = self.classes.smallest_task()?;
        if !has_contest && !self.nodes.any_has_available(memory_mb, vcores) {
            return None;
        }
        let first = self.first_partition;
        (first..self.partitions.len()).chain(0..first).find_map(|it| self.next_class_in(it))
    }

    fn next_class_in(&mut self, partition: PartitionId) -> Option<ClassId> {
        self.rerank_dirty_queues(partition);
        let mut queue = ROOT;
        loop {
            let (_, first) = self.partitions[partition].queues[queue].candidates.first()?;
            if self.tree[queue].children.is_empty() {
                return Some(first);
            }
            queue = first;
        }
    }

    pub(super) fn rank_of_ask(&self, ask: &AskView) -> Rank {
        let used = || match ask.role {
            ContainerRole::Master | ContainerRole::Worker | ContainerRole::Instance => {
                self.application_usage[&ask.id.application].used_for_ranking.clone()
            }
            ContainerRole::Task => ask.task.times(ask.tasks.running.into()),
        };
        let usage = match self.tree[ask.leaf].settings.order {
            OrderingPolicy::Fifo => 0.0,
            order => usage(order, &self.cluster, &used()),
        };
        Rank {
            priority: Reverse(ask.priority),
            usage: usage.to_bits(),
            age: ask.id.application.sequence,
            ask_priority: Reverse(ask.spec.priority),
            ask: ask.id.number,
            ..Rank::default()
        }
    }

    /// `first` is the rank of the first of the queue's own `candidates`.
    fn rank_of_queue(
        &self,
        partition: &PartitionView,
        id: QueueId,
        parent: QueueId,
        first: Rank,
    ) -> Rank {
        let (settings, used) = (&self.tree[id].settings, &partition.queues[id].used);
        let shares = &partition.shares;
        let guarantee = &shares.guarantee[id];
        let queue_priority = Reverse(settings.priority);
        let satisfied =
            !(guarantee.exceeds(used) || (settings.at_least_one_container && used.is_zero()));
        let order = self.tree[parent].settings.order;
        let usage = match self.tree.policy.kind {
            SchedulerKind::Fifo => return Rank { queue_priority, ..first },
            SchedulerKind::Fair if satisfied && order == OrderingPolicy::Fifo => {
                return Rank { has_guarantee: satisfied, queue_priority, ..first };
            }
            SchedulerKind::Fair if satisfied && shares.weight[id] > 0.0 => {
                usage(order, &shares.cluster, used) / shares.weight[id]
            }
            _ if guarantee.amount(Resources::MEMORY) > 0.0 => guarantee.dominant_share(used),
            // A queue with no guarantee or weight comes after every queue that has one.
            _ => 1e100 * (1.0 + shares.cluster.dominant_share(used)),
        };
        Rank {
            has_guarantee: satisfied,
            queue_priority,
            priority: Reverse(0),
            usage: usage.to_bits(),
            age: first.age,
            ask_priority: Reverse(0),
            ask: 0,
        }
    }

    /// Recomputes the rank of each dirty queue and of its ancestors. Children have higher ids than
    /// their parents, so each parent is ranked once, after all its children.
    fn rerank_dirty_queues(&mut self, partition: PartitionId) {
        while let Some(id) = self.partitions[partition].dirty_queues.pop() {
            self.partitions[partition].queues[id].is_dirty = false;
            let Some(parent) = self.tree[id].parent else { continue };
            let view = &self.partitions[partition];
            let first = view.queues[id].candidates.first();
            let rank = first.map(|(first, _)| self.rank_of_queue(view, id, parent, first));
            let view = &mut self.partitions[partition];
            let old = std::mem::replace(&mut view.queues[id].rank, rank);
            if old != rank {
                view.queues[parent].candidates.set_rank(id, old, rank);
            }
            view.mark_dirty(parent);
        }
    }
}

impl PartitionView {
    /// Skips the queues without a rank, which have nothing to serve or are dirty already.
    pub fn mark_ranked_queues_dirty(&mut self) {
        for queue in 0..self.queues.len() {
            if self.queues[queue].rank.is_some() {
                self.mark_dirty(queue);
            }
        }
    }

    pub fn mark_dirty(&mut self, queue: QueueId) {
        if !std::mem::replace(&mut self.queues[queue].is_dirty, true) {
            self.dirty_queues.push(queue);
        }
    }
}

fn usage(order: OrderingPolicy, whole: &Quota, used: &Resources) -> f64 {
    match order {
        OrderingPolicy::Drf => whole.dominant_share(used),
        OrderingPolicy::Fair | OrderingPolicy::Fifo => used.memory_mb as f64,
    }
}
