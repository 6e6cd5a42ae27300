//! Obstacles that a queue's settings put up.

use heddle_api::{Obstacle, Reason, Resources};

use super::{Explainer, first_of, need, obstacle};
use crate::queue::UserStanding;
use crate::{Application, Queue, QueueId};

impl Explainer<'_> {
    pub(super) fn preempting(&self, application: &Application) -> Option<Obstacle> {
        let hold = application.hold.as_ref().filter(|hold| hold.preempts)?;
        let nodes = first_of(hold.nodes.keys().next()?, hold.nodes.len());
        let detail =
            format!("containers are being preempted on {nodes} to make room for {}", hold.tasks());
        let grace = self.state.queues().policy.preemption_grace_ms as f64 / 1000.0;
        obstacle(Reason::Preempting, detail, format!("Those have up to {grace} s to stop."))
    }

    pub(super) fn limit(&self, application: &Application) -> Option<Obstacle> {
        let leaf = self.state.leaf_of(application);
        let more = application.job.spec.resources.times(application.job.batch().into());
        self.running_applications(application, leaf)
            .or_else(|| self.maximum(application, leaf, &more))
            .or_else(|| self.user_limit(application, leaf))
    }

    /// Those under `queue` that containers are being preempted for. They count as running.
    fn claimants(&self, queue: QueueId) -> impl Iterator<Item = (&Application, Resources)> {
        self.state.holders().filter_map(move |it| {
            let hold = it.hold.as_ref().filter(|hold| hold.preempts)?;
            let is_under = self.state.queues().path(self.state.leaf_of(it)).any(|id| id == queue);
            is_under.then(|| (it, it.job.spec.resources.times(hold.tasks().into())))
        })
    }

    fn used(&self, queue: QueueId) -> Resources {
        let running = self.state.queue_load(&self.state.queues()[queue].name).used;
        self.claimants(queue).fold(running, |sum, (_, claimed)| sum.plus(&claimed))
    }

    fn running_applications(&self, application: &Application, leaf: QueueId) -> Option<Obstacle> {
        if application.started_at.is_some() {
            return None;
        }
        let (tree, user) = (self.state.queues(), &application.user);
        let starting =
            |queue| self.claimants(queue).map(|(it, _)| it).filter(|it| it.started_at.is_none());
        let of_queue = |id: QueueId| {
            let limit = tree[id].settings.max_running_applications?;
            let running = self.state.queue_load(&tree[id].name).applications_running
                + starting(id).count() as u64;
            (running >= limit).then(|| (format!("queue {}", tree[id].name), running, limit))
        };
        let of_user = || {
            let limit = tree.policy.max_running_applications(user)?;
            let own = starting(crate::ROOT).filter(|it| it.user == *user).count() as u64;
            let running = self.state.indexes.user_totals[user].applications_running + own;
            (running >= limit).then(|| (format!("user {user}"), running, limit))
        };
        let (who, running, limit) = tree.path(leaf).find_map(of_queue).or_else(of_user)?;
        let detail =
            format!("{who} may run {limit} applications at once, and is running {running}");
        obstacle(Reason::RunningApplications, detail, "It starts when enough of those have ended.")
    }

    fn maximum(
        &self,
        application: &Application,
        leaf: QueueId,
        more: &Resources,
    ) -> Option<Obstacle> {
        let tree = self.state.queues();
        tree.path(leaf).filter(|&id| tree[id].settings.maximum.is_some()).find_map(|id| {
            let (maximum, used) =
                (tree.maximum(id, &self.state.node_totals().capacity), self.used(id));
            let remedy = match maximum.covers(more) {
                true if maximum.covers(&used.plus(more)) => return None,
                true => "It starts when the queue uses less, or its maximum is raised.",
                false => "Ask for less, move it to another queue, or raise the maximum.",
            };
            let (name, maximum) = (&tree[id].name, maximum.rounded_down());
            let detail = format!(
                "{}, and queue {name} uses {used} of its maximum of {maximum}",
                need(application)
            );
            obstacle(Reason::QueueMaximum, detail, remedy)
        })
    }

    fn user_limit(&self, application: &Application, leaf: QueueId) -> Option<Obstacle> {
        let (Queue { name, settings, .. }, user) = (&self.state.queues()[leaf], &application.user);
        if !settings.limits_users() {
            return None;
        }
        let own = self.claimants(leaf).filter(|(it, _)| it.user == *user);
        let running = self.state.indexes.user_loads[name][user].used.clone();
        let standing = UserStanding {
            cluster: &self.shares().cluster,
            guarantee: &self.shares().guarantee[leaf],
            queue_used: &self.used(leaf),
            user_used: &own.fold(running, |sum, (_, claimed)| sum.plus(&claimed)),
            active_users: self
                .state
                .user_loads(name)
                .filter(|(_, load)| load.containers_waiting > 0)
                .count(),
            task: &application.job.spec.resources,
            batch: application.job.batch(),
        };
        let percent = standing.reached_limit(settings)? * 100.0;
        let UserStanding { user_used, active_users, .. } = standing;
        let detail = format!(
            "user {user} uses {user_used} in queue {name}, where the limit is {percent:.1}% of the cluster for each of {active_users} waiting users"
        );
        let is_gang = application.job.batch() > 1;
        let detail = if is_gang { format!("{}, and {detail}", need(application)) } else { detail };
        let remedy =
            "It starts when that user's other tasks end, or the queue's user limits are raised.";
        obstacle(Reason::UserLimit, detail, remedy)
    }
}
