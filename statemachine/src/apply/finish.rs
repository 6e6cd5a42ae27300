//! Ends applications: when their work is done, on request, at their timeout, or because a
//! prerequisite did not succeed.

use std::time::Duration;

use heddle_api::{ApplicationId, ApplicationState, FinalStatus};

use super::ApplyContext;
use crate::application::attempt_state;
use crate::*;

impl ApplyContext<'_> {
    pub(super) fn on_kill(
        &mut self,
        id: ApplicationId,
        caller: &Caller,
        reason: Option<String>,
    ) -> Result<(), Rejection> {
        if self.state.check_may_change(id, caller)?.is_active() {
            let reason = reason.map_or(".".into(), |reason| format!(": {reason}"));
            self.end_application(id, Ending::killed(format!("Killed by {}{reason}", caller.user)));
        }
        Ok(())
    }

    pub(super) fn on_timeout(&mut self, id: ApplicationId) {
        let Some(application) = self.state.application(id) else { return };
        if let Some(deadline) = application.deadline().filter(|&due| due <= self.now) {
            let timeout = Duration::from_millis(deadline - application.submitted_at);
            self.end_application(id, Ending::timed_out(timeout));
        }
    }

    /// Stops an application's containers, and ends the application once they have all stopped,
    /// which may be at once.
    pub(super) fn end_application(&mut self, id: ApplicationId, ending: Ending) {
        self.begin_ending(id, ending);
        self.finish_if_done(id);
    }

    /// The first half of [`Self::end_application`], for a caller that calls
    /// [`Self::finish_if_done`] afterwards anyway.
    pub(super) fn begin_ending(&mut self, id: ApplicationId, ending: Ending) {
        let state = ending.state;
        self.on_service_ending(id, &ending);
        self.end_attempt(id, attempt_state(state), ending.reason.clone());
        self.drop_master_events(id, |_, _| true);
        self.record_waiting_as_cancelled(id);
        self.cancel_asks(id, |_| true);
        self.change_application(id, |application| {
            application.ending = Some(ending);
            application.prerequisites.clear();
        });
        self.stop_containers(id, |container| {
            Some(match (state, container.role) {
                (ApplicationState::Killed, _) => StopCause::Killed,
                (ApplicationState::Finished, ContainerRole::Master) => StopCause::MasterFinished,
                _ => StopCause::AttemptEnded,
            })
        });
    }

    pub(super) fn asks_where(
        &self,
        id: ApplicationId,
        wanted: impl Fn(&Ask) -> bool,
    ) -> Vec<AskId> {
        self.state
            .asks_of(&self.state.applications[&id])
            .filter(|ask| wanted(ask))
            .map(|ask| ask.id)
            .collect()
    }

    pub(super) fn cancel_asks(&mut self, id: ApplicationId, unwanted: impl Fn(&Ask) -> bool) {
        self.asks_where(id, unwanted).into_iter().for_each(|ask| self.change_ask(ask, Ask::cancel));
    }

    pub(super) fn stop_containers(
        &mut self,
        id: ApplicationId,
        cause: impl Fn(&Container) -> Option<StopCause>,
    ) {
        let running = self.state.running_containers(id.containers());
        for (container, cause) in Vec::from_iter(running.filter_map(|it| Some((it.id, cause(it)?))))
        {
            self.stop_container(container, cause);
        }
    }

    /// Ends an application if it has no running or waiting containers, and then any dependents that
    /// fail as a result.
    pub(super) fn finish_if_done(&mut self, id: ApplicationId) {
        // Use a work list, since a chain of dependents may be too deep for recursion.
        let mut due = vec![id];
        while let Some(id) = due.pop() {
            if self.try_finish(id) {
                for dependent in self.state.dependents(id).collect::<Vec<_>>() {
                    self.on_prerequisite_ended(dependent, id);
                    due.push(dependent);
                }
            }
        }
    }

    pub(super) fn on_prerequisite_ended(&mut self, id: ApplicationId, prerequisite: ApplicationId) {
        match self.state.applications[&prerequisite].final_status() {
            FinalStatus::Succeeded => {
                self.change_application(id, |application| {
                    application.prerequisites.remove(&prerequisite)
                });
                self.make_ready_if_unblocked(id);
            }
            status => {
                let reason =
                    format!("It was to run after {prerequisite}, which ended as {status}.");
                self.begin_ending(id, Ending::failed(reason));
            }
        }
    }

    /// Makes an application eligible for scheduling, unless it waits for prerequisites or is on hold.
    pub(super) fn make_ready_if_unblocked(&mut self, id: ApplicationId) {
        let now = self.now;
        let application = &self.state.applications[&id];
        if application.prerequisites.is_empty() && !application.is_on_hold {
            self.change_ask(AskId::first_of(id), |ask| {
                (ask.ready_at, ask.progress_at) = (Some(now), now)
            });
        }
    }

    fn try_finish(&mut self, id: ApplicationId) -> bool {
        let application = &self.state.applications[&id];
        let counts = application.task_counts();
        // Only a job ends merely because it has no containers left to run.
        let goes_on = !application.is_job() && application.ending.is_none();
        if application.outcome.is_some() || goes_on || counts.running + counts.waiting > 0 {
            return false;
        }
        let by_tasks = if counts.failed > 0 { FinalStatus::Failed } else { FinalStatus::Succeeded };
        let status = application.ending.as_ref().map_or(by_tasks, |ending| ending.status);
        let event = self.emit(OutboxEventKind::ApplicationFinished(id));
        let outcome = ApplicationOutcome { at: self.now, status, event_sequence: event };
        let state = self.change_application(id, |application| {
            application.outcome = Some(outcome);
            application.is_on_hold = false;
            application.state()
        });
        if self.state.applications[&id].kept_spec.is_none() {
            self.drop_spec(id);
        }
        self.notify_of_end(id);
        self.on_run_ended(id);
        let tally = &mut self.state.metadata.counters;
        *match status {
            FinalStatus::Succeeded => &mut tally.succeeded,
            FinalStatus::Killed => &mut tally.killed,
            _ => &mut tally.failed,
        } += 1;
        tally.in_failed_state += u64::from(state == ApplicationState::Failed);
        true
    }
}
