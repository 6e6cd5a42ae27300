//! The limits on users and on masters, which the scheduler enforces and explanations quote.

use heddle_api::Resources;

use super::{QueueSettings, Quota};

/// One user's place in one leaf, when they want to start a task or a gang.
pub(crate) struct UserStanding<'a> {
    pub cluster: &'a Quota,
    pub guarantee: &'a Quota,
    pub queue_used: &'a Resources,
    pub user_used: &'a Resources,
    /// Users with tasks that wait, this one included.
    pub active_users: usize,
    pub task: &'a Resources,
    /// How many have to start at once.
    pub batch: u32,
}

impl UserStanding<'_> {
    /// The user's limit, as a fraction of the cluster, if they have reached it.
    ///
    /// Their last container may take them past it; otherwise users who are level could all be stuck
    /// in an idle cluster.
    pub fn reached_limit(&self, settings: &QueueSettings) -> Option<f64> {
        let (even, ceiling) = self.limits(settings);
        let reached = |used, limit: &f64| self.cluster.fraction_taken(used) >= limit * (1.0 - 1e-7);
        // The ceiling is fixed, so of a gang too only the last task may cross it.
        let all_but_last = self.user_used.plus(&self.task.times(u64::from(self.batch) - 1));
        let even = Some(even).filter(|limit| reached(self.user_used, limit));
        [even, ceiling.filter(|limit| reached(&all_but_last, limit))]
            .into_iter()
            .flatten()
            .reduce(f64::min)
    }

    /// By YARN's formula: an even share, which grows with the queue's use, and any fixed ceiling.
    pub fn limits(&self, settings: &QueueSettings) -> (f64, Option<f64>) {
        let part = |resources: &Resources| self.cluster.fraction_taken(resources);
        let guarantee =
            self.guarantee.amount(Resources::MEMORY) / self.cluster.amount(Resources::MEMORY);
        let (used, request) = (part(self.queue_used), part(&self.task.times(self.batch.into())));
        let base = guarantee.max(request);
        let pool = if used < base { base } else { used + request };
        let even = (pool / self.active_users.max(1) as f64)
            .max(pool * settings.user_limit_percent / 100.0);
        let ceiling =
            settings.user_limit_factor.map(|factor| factor * guarantee.max(part(self.task)));
        (even, ceiling)
    }
}

impl QueueSettings {
    /// Whether one `more` master fits beside those that run. The first always does, or a share that
    /// is smaller than one master would let nothing start.
    pub(crate) fn admits_master(
        &self,
        maximum: &Quota,
        masters: &Resources,
        more: &Resources,
    ) -> bool {
        let fits = |share| maximum.fraction_taken(&masters.plus(more)) <= share + 1e-7;
        masters.is_zero() || self.master_share.is_none_or(fits)
    }
}
