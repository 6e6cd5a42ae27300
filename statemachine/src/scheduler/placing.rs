//! Tries to start one ask's next task, or its whole gang.

use heddle_api::Resources;

use super::lanes::{Cause, LaneId};
use super::nodes::NodeId;
use super::work::{Tasks, Work, WorkId};
use super::{Round, Scheduler};
use crate::queue::UserStanding;
use crate::{Placement, QueueId, Role};

impl Scheduler {
    /// Starts the next task of the lane's first ask, or parks the lane.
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
}
