//! Records which tasks of a job have not succeeded, and drops a spec once history has it.

use std::ops::Range;
use std::sync::Arc;

use heddle_api::{ApplicationId, ExitStatus};
use heddle_codec::Format;

use super::ApplyContext;
use crate::load::IndexUpdate;
use crate::{Ask, ContainerExit, KeptSpec, Task};

pub(super) const KEPT_SPEC_FORMAT: Format = 2;

impl ApplyContext<'_> {
    /// Records the result of a task's last run.
    pub(super) fn record_result(&mut self, task: Task, exit: &ContainerExit) {
        let id = exit.container.application();
        self.application_mut(id).results.record(task, exit);
        if exit.status != ExitStatus::SUCCESS {
            self.change_kept_spec(id, |kept, ask| kept.record_failed(ask.position_of(task)));
        }
    }

    /// Records a task whose run has ended without a result, if the task will not run again.
    pub(super) fn record_if_cancelled(&mut self, id: ApplicationId, task: Task) {
        if self.state.applications[&id].ask.is_cancelled() {
            self.change_kept_spec(id, |kept, ask| {
                let position = ask.position_of(task);
                kept.record_cancelled(position..position + 1);
            });
        }
    }

    /// Records a job's waiting tasks as cancelled. Call this just before its ask is cancelled.
    pub(super) fn record_waiting_as_cancelled(&mut self, id: ApplicationId) {
        self.change_kept_spec(id, |kept, ask| {
            ask.waiting_positions().for_each(|positions| kept.record_cancelled(positions))
        });
    }

    fn change_kept_spec(&mut self, id: ApplicationId, change: impl FnOnce(&mut KeptSpec, &Ask)) {
        let application = &self.state.applications[&id];
        if application.is_job() && application.kept_spec.is_some() {
            let application = self.application_mut(id);
            let kept = application.kept_spec.as_mut().expect("it has just been checked");
            change(Arc::make_mut(kept), &application.ask);
        }
    }

    /// Drops the specs of the applications whose ends are among the published `events`.
    pub(super) fn drop_published_specs(&mut self, events: Range<u64>) {
        let ends = (events.start, ApplicationId::MIN)..(events.end, ApplicationId::MIN);
        let ended = self.state.indexes.ended_applications.range(ends);
        for id in Vec::from_iter(ended.map(|&(_, id)| id)) {
            if self.state.applications[&id].kept_spec.is_some() {
                self.drop_spec(id);
            }
        }
    }

    /// Drops the spec of an application that has ended. The application keeps its revision, since
    /// nothing has happened to it.
    pub(super) fn drop_spec(&mut self, id: ApplicationId) {
        let application = Arc::make_mut(self.state.applications.get_mut(&id).expect("it exists"));
        self.state.indexes.update_pending_bytes(
            IndexUpdate::Remove,
            &application.user,
            &application.ask,
        );
        application.drop_spec();
    }
}
