//! The steps that restoring a backup needs in addition to a rebuild.
//!
//! A backup has no record of what happened after it was taken. So every earlier token becomes
//! invalid, and the applications that had not ended are *held*: they start nothing until the admin
//! resumes or drops them.

use std::collections::BTreeSet;

use heddle_api::{ApplicationId, QueueName};
use heddle_codec::LATEST_FORMAT;

use super::ApplyContext;
use crate::{
    Application, AskId, Caller, Change, Changes, Ending, Rejection, State, Time, Topology,
};

impl State {
    /// Invalidates earlier tokens, pauses the schedules and holds the active applications outside `SYSTEM`. Call this on
    /// a state that was loaded from a backup, before [`Self::rebuild`].
    pub fn prepare_restored_backup(&mut self, now: Time) {
        self.metadata.now = self.metadata.now.max(now);
        self.metadata.restored_at = Some(self.metadata.now);
        let changes = &mut Changes::new();
        let mut context = ApplyContext::new(self, changes);
        // The new cluster's only server runs this release, and would switch format at once anyway.
        let topology =
            Topology { format: LATEST_FORMAT, ..Topology::clone(context.state.topology()) };
        context.on_set_topology(topology).expect("it is based on the current one");
        // The times since the backup may have had their runs.
        for id in Vec::from_iter(context.state.schedules.keys().cloned()) {
            context.set_next_time(&id, None);
        }
        let is_users_work =
            |it: &&Application| it.is_active() && !it.queue.is_under(&QueueName::system());
        for id in
            Vec::from_iter(context.state.applications(..).filter(is_users_work).map(|it| it.id))
        {
            context.change_application(id, |application| application.is_held = true);
            context.change_ask(AskId::first_of(id), |ask| ask.restores += 1);
            for ask in context.asks_where(id, |ask| ask.reservation.is_some()) {
                context.change_ask(ask, |ask| ask.reservation = None);
            }
        }
    }

    /// The applications that a restore has held, in order of submission.
    pub fn held_applications(&self) -> impl Iterator<Item = &Application> {
        self.indexes.held_applications.iter().map(|id| &*self.applications[id])
    }
}

impl ApplyContext<'_> {
    /// Resumes held applications, or kills them if `drops` is set. `ids: None` means all of them.
    pub(super) fn on_release_held(
        &mut self,
        caller: &Caller,
        ids: Option<BTreeSet<ApplicationId>>,
        drops: bool,
    ) -> Result<(), Rejection> {
        caller.require_admin()?;
        for id in
            ids.unwrap_or_else(|| self.state.indexes.held_applications.iter().copied().collect())
        {
            // Check again, since dropping one application also ends those that depend on it.
            if self.state.indexes.held_applications.contains(&id) {
                self.change_application(id, |application| application.is_held = false);
                if drops {
                    let reason =
                        format!("Dropped by {} after the cluster was restored.", caller.user);
                    self.end_application(id, Ending::killed(reason));
                }
            }
        }
        self.changes.insert(Change::Policy);
        Ok(())
    }
}
