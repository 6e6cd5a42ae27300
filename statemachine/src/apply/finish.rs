//! Applications end: by themselves, at someone's request, at their deadline, or because one that
//! they waited for did not succeed.

use std::time::Duration;

use heddle_api::{ApplicationId, ApplicationState, FinalStatus, Wait};

use super::Step;
use crate::*;

impl Step<'_> {
    pub(super) fn on_kill(
        &mut self,
        id: ApplicationId,
        caller: &Caller,
        reason: Option<String>,
    ) -> Result<(), Rejection> {
        if self.changeable(id, caller)?.is_active() {
            let reason = reason.map_or(".".into(), |reason| format!(": {reason}"));
            self.abort(id, FinalStatus::Killed, format!("Killed by {}{reason}", caller.user));
            self.finish_if_done(id);
        }
        Ok(())
    }

    pub(super) fn on_expire(&mut self, applications: Vec<ApplicationId>) {
        for id in applications {
            let Some(application) = self.state.application(id) else { continue };
            if let Some(deadline) = application.deadline().filter(|&due| due <= self.now) {
                let timeout = Wait(Duration::from_millis(deadline - application.submitted_at));
                let reason = format!("Killed at its timeout, {timeout} after submission.");
                self.abort(id, FinalStatus::Killed, reason);
                self.finish_if_done(id);
            }
        }
    }

    fn abort(&mut self, id: ApplicationId, status: FinalStatus, reason: String) {
        self.change_application(id, |application| {
            application.abort = Some(Abort { status, reason });
            application.job.cancel();
            application.after.clear();
            application.preempting = 0;
        });
        let running = self.state.running_containers(id.containers());
        for container in running.map(|container| container.id).collect::<Vec<_>>() {
            self.stop_container(container, None);
        }
    }

    /// Ends an application if nothing of it runs or waits, and then those that fall with it.
    pub(super) fn finish_if_done(&mut self, id: ApplicationId) {
        // A list, since a chain of dependents may be far deeper than the stack.
        let mut due = vec![id];
        while let Some(id) = due.pop() {
            if self.finish(id) {
                for dependent in self.state.dependents(id).collect::<Vec<_>>() {
                    self.on_prerequisite_ended(dependent, id);
                    due.push(dependent);
                }
            }
        }
    }

    pub(super) fn on_prerequisite_ended(&mut self, id: ApplicationId, prerequisite: ApplicationId) {
        let now = self.now;
        match self.state.applications[&prerequisite].final_status() {
            FinalStatus::Succeeded => self.change_application(id, |application| {
                application.after.remove(&prerequisite);
                (application.ready_at, application.progress_at) = (now, now);
            }),
            status => {
                let reason =
                    format!("It was to run after {prerequisite}, which ended as {status}.");
                self.abort(id, FinalStatus::Failed, reason);
            }
        }
    }

    fn finish(&mut self, id: ApplicationId) -> bool {
        let application = &self.state.applications[&id];
        let counts = application.job.counts();
        if application.outcome.is_some() || counts.running + counts.waiting > 0 {
            return false;
        }
        let by_tasks = if counts.failed > 0 { FinalStatus::Failed } else { FinalStatus::Succeeded };
        let status = application.abort.as_ref().map_or(by_tasks, |abort| abort.status);
        let event = self.emit(EventKind::ApplicationFinished(id));
        let outcome = Outcome { at: self.now, status, event };
        let state = self.change_application(id, |application| {
            application.outcome = Some(outcome);
            application.state()
        });
        let tally = &mut self.state.ledger.tally;
        *match status {
            FinalStatus::Succeeded => &mut tally.succeeded,
            FinalStatus::Killed => &mut tally.killed,
            _ => &mut tally.failed,
        } += 1;
        tally.never_run += u64::from(state == ApplicationState::Failed);
        true
    }
}
