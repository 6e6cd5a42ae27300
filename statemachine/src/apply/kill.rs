//! Ending an application early, at someone's request or at its deadline.

use std::time::Duration;

use heddle_api::{ApplicationId, UserName, Wait};

use super::Step;
use crate::*;

impl Step<'_> {
    pub(super) fn on_kill(
        &mut self,
        id: ApplicationId,
        caller: &Caller,
        reason: Option<String>,
    ) -> Result<(), Rejection> {
        let Some(application) = self.state.application(id) else {
            return Err(Rejection::UnknownApplication { application: id });
        };
        let (user, owner) = (caller.user.clone(), application.user.clone());
        // Anyone can be anonymous, so what is owned by that name is open to all.
        if !caller.admin && user != owner && owner != UserName::anonymous() {
            return Err(Rejection::ChangeForbidden { user, application: id, owner });
        }
        if application.is_active() {
            let reason = reason.map_or(".".into(), |reason| format!(": {reason}"));
            self.kill(id, format!("Killed by {user}{reason}"));
        }
        Ok(())
    }

    pub(super) fn on_expire(&mut self, applications: Vec<ApplicationId>) {
        for id in applications {
            let Some(application) = self.state.application(id) else { continue };
            if let Some(deadline) = application.deadline().filter(|&due| due <= self.now) {
                let timeout = Wait(Duration::from_millis(deadline - application.submitted_at));
                self.kill(id, format!("Killed at its timeout, {timeout} after submission."));
            }
        }
    }

    fn kill(&mut self, id: ApplicationId, reason: String) {
        self.change_application(id, |application| {
            application.kill_reason = Some(reason);
            application.job.cancel();
        });
        let running = self.state.running_containers(id.containers());
        let running: Vec<_> = running.map(|container| container.id).collect();
        let index = Some(self.index);
        for id in running {
            let node = self.change_container(id, |each| each.stop_index = index).node.clone();
            self.changes.insert(Change::Orders(node));
        }
        self.finish_if_done(id);
    }
}
