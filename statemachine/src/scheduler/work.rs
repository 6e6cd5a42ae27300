//! The scheduler's view of one application, and the accounts that it is entered in.

use std::sync::Arc;

use heddle_api::{ApplicationId, NodeName, Resources, UserName};

use super::Scheduler;
use super::lanes::LaneId;
use super::order::Rank;
use crate::{Hold, JobSpec, QueueId, Time};

pub type WorkId = usize;

pub struct Work {
    pub id: ApplicationId,
    pub user: UserName,
    pub spec: Arc<JobSpec>,
    pub tags: Vec<String>,
    pub leaf: QueueId,
    pub priority: i32,
    pub ready_at: Time,
    pub progress_at: Time,
    pub tasks: Tasks,
    pub hold: Option<Hold>,
    /// When its last hold lapsed, and where that was.
    pub lapse: Option<(Time, NodeName)>,
    /// Present while it has tasks that are ready.
    pub seat: Option<(LaneId, Rank)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tasks {
    pub running: u32,
    /// Those of the running that have been told to stop.
    pub leaving: u32,
    pub ready: u32,
    /// Those of the ready for which containers are being preempted. They count as used already,
    /// so that no limit is reached between the kill and the start.
    pub claimed: u32,
    /// How many have to start at once.
    pub batch: u32,
    pub started: bool,
}

impl Tasks {
    fn charged(self) -> u32 {
        self.running + self.claimed
    }

    /// Whether it counts against limits on running applications.
    pub fn is_underway(self) -> bool {
        self.started || self.claimed > 0
    }
}

impl Work {
    pub fn batch_resources(&self) -> Resources {
        self.spec.resources.times(self.tasks.batch.into())
    }
}

impl Scheduler {
    /// Changes an application's counts, and with them its queues' and its place in line.
    pub(super) fn set_tasks(&mut self, id: WorkId, new: Tasks) {
        let old = std::mem::replace(&mut self.work[id].tasks, new);
        let Work { leaf, user, spec, .. } = &self.work[id];
        let (leaf, task) = (*leaf, &spec.resources);
        let underway = |count: &mut u64| {
            *count = *count + u64::from(new.is_underway()) - u64::from(old.is_underway())
        };
        let is_busy = |tasks: Tasks| u64::from(tasks.ready + tasks.running > 0);
        for queue in self.tree.path(leaf) {
            let view = &mut self.queues[queue];
            shift(&mut view.used, task, old.charged(), new.charged());
            shift(&mut view.leaving, task, old.leaving, new.leaving);
            shift(&mut view.claimed, task, old.claimed, new.claimed);
            underway(&mut view.running_applications);
            view.busy_applications = view.busy_applications + is_busy(new) - is_busy(old);
        }
        if self.tree.policy.max_running_applications(user).is_some() {
            underway(self.running_by_user.entry(user.clone()).or_default());
        }
        if self.tree[leaf].settings.limits_users() {
            let view = &mut self.queues[leaf];
            let load = view.users.entry(user.clone()).or_default();
            view.active_users -= usize::from(load.waiting > 0);
            shift(&mut load.used, task, old.charged(), new.charged());
            load.waiting = load.waiting + u64::from(new.ready > 0) - u64::from(old.ready > 0);
            view.active_users += usize::from(load.waiting > 0);
            if load.waiting == 0 && load.used.is_zero() {
                view.users.remove(user);
            }
        }
        self.reseat(id);
        self.unsettle(leaf);
    }
}

/// Changes `total` from having `old` tasks in it to having `new`.
fn shift(total: &mut Resources, task: &Resources, old: u32, new: u32) {
    match new.cmp(&old) {
        std::cmp::Ordering::Greater => *total += &task.times((new - old).into()),
        std::cmp::Ordering::Less => *total -= &task.times((old - new).into()),
        std::cmp::Ordering::Equal => {}
    }
}
