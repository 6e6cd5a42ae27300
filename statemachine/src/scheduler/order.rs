//! Who is next. This is all that sets FIFO, capacity and fair scheduling apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{Resources, UserName};

use super::Scheduler;
use super::lanes::LaneId;
use super::line::Line;
use super::work::{Work, WorkId};
use crate::{Kind, Order, QueueId, ROOT, Role};

/// A place in line, for an application or a queue. The least goes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A queue that has its guarantee comes after one that has not, whatever their priorities.
    satisfied: bool,
    queue_priority: Reverse<i32>,
    priority: Reverse<i32>,
    /// The bits of a number that is not negative, which order as the number does.
    usage: u64,
    age: u64,
    /// A master's asks are served in the order in which it made them.
    ask: u64,
}

#[cfg(test)]
impl Rank {
    pub fn of_age(age: u64) -> Self {
        Self { age, ..Self::default() }
    }
}

#[derive(Default)]
pub struct QueueView {
    /// With what is `leaving` and what is `claimed`.
    pub used: Resources,
    pub leaving: Resources,
    pub claimed: Resources,
    /// The part of a leaf's `used` that masters run in.
    pub masters: Resources,
    pub running_applications: u64,
    /// Asks with tasks that are ready or run.
    pub busy_asks: u64,
    /// Only in a leaf that limits its users.
    pub users: BTreeMap<UserName, UserLoad>,
    pub active_users: usize,

    /// A leaf's lanes that are not parked, or a parent's children that have any.
    pub line: Line,
    /// Its own place in its parent's line.
    rank: Option<Rank>,
    unsettled: bool,
    /// A leaf's lanes, parked or not.
    pub lanes: BTreeSet<LaneId>,
    /// The one ask of a leaf that has room kept for it without preempting.
    pub holder: Option<WorkId>,
}

#[derive(Default)]
pub struct UserLoad {
    pub used: Resources,
    /// Asks with tasks that are ready.
    pub waiting: u64,
}

impl Scheduler {
    /// The lane that is first in line, unless it is plain that no lane's task fits anywhere.
    pub(super) fn next_lane(&mut self) -> Option<LaneId> {
        let (memory_mb, vcores) = self.lanes.smallest_task()?;
        if !self.nodes.any_offers(memory_mb, vcores) {
            return None;
        }
        self.settle();
        let mut queue = ROOT;
        loop {
            let (_, first) = self.queues[queue].line.first()?;
            if self.tree[queue].children.is_empty() {
                return Some(first);
            }
            queue = first;
        }
    }

    pub(super) fn rank_of_work(&self, work: &Work) -> Rank {
        let used = || match work.role {
            Role::Master | Role::Worker | Role::Instance => {
                self.families[&work.id.application].ranked_by.clone()
            }
            Role::Task => work.task.times(work.tasks.running.into()),
        };
        let usage = match self.tree[work.leaf].settings.order {
            Order::Fifo => 0.0,
            order => self.usage(order, &used()),
        };
        Rank {
            priority: Reverse(work.priority),
            usage: usage.to_bits(),
            age: work.id.application.sequence,
            ask: work.id.number,
            ..Rank::default()
        }
    }

    /// `first` is the rank of what is first in the queue's own line.
    fn rank_of_queue(&self, id: QueueId, parent: QueueId, first: Rank) -> Rank {
        let (settings, used) = (&self.tree[id].settings, &self.queues[id].used);
        let guarantee = &self.shares.guarantee[id];
        let queue_priority = Reverse(settings.priority);
        let satisfied =
            !(guarantee.exceeds(used) || (settings.at_least_one_container && used.is_zero()));
        let order = self.tree[parent].settings.order;
        let usage = match self.tree.policy.kind {
            Kind::Fifo => return Rank { queue_priority, ..first },
            Kind::Fair if satisfied && order == Order::Fifo => {
                return Rank { satisfied, queue_priority, ..first };
            }
            Kind::Fair if satisfied && settings.weight > 0.0 => {
                self.usage(order, used) / settings.weight
            }
            _ if guarantee.amount(Resources::MEMORY) > 0.0 => guarantee.fraction_taken(used),
            // With no guarantee or weight, it comes after all that have some.
            _ => 1e100 * (1.0 + self.shares.cluster.fraction_taken(used)),
        };
        Rank {
            satisfied,
            queue_priority,
            priority: Reverse(0),
            usage: usage.to_bits(),
            age: first.age,
            ask: 0,
        }
    }

    fn usage(&self, order: Order, used: &Resources) -> f64 {
        match order {
            Order::Drf => self.shares.cluster.fraction_taken(used),
            Order::Fair | Order::Fifo => used.memory_mb as f64,
        }
    }

    pub(super) fn unsettle(&mut self, queue: QueueId) {
        if !std::mem::replace(&mut self.queues[queue].unsettled, true) {
            self.unsettled.push(queue);
        }
    }

    /// Puts each unsettled queue, and those above it, in its right place. Children have the higher
    /// ids, so a parent is done once, after all of them.
    fn settle(&mut self) {
        while let Some(id) = self.unsettled.pop() {
            self.queues[id].unsettled = false;
            let Some(parent) = self.tree[id].parent else { continue };
            let rank = self.queues[id]
                .line
                .first()
                .map(|(first, _)| self.rank_of_queue(id, parent, first));
            let old = std::mem::replace(&mut self.queues[id].rank, rank);
            if old != rank {
                self.queues[parent].line.shift(id, old, rank);
            }
            self.unsettle(parent);
        }
    }
}
