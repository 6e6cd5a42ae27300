//! Creates and changes schedules, and submits their runs.

use std::sync::Arc;

use heddle_api::limits::{SCHEDULES_MAX, USER_SCHEDULES_MAX};
use heddle_api::timeline::Flow;
use heddle_api::{
    ApplicationId, FinalStatus, MissedPolicy, Notice, OverlapPolicy, ScheduleId, ScheduledTime,
};

use super::ApplyContext;
use crate::load::IndexUpdate;
use crate::*;

/// The pause before another try, while the cluster takes no applications.
const RETRY_PAUSE_MS: u64 = 10_000;
const RECENT_TIMES_MAX: usize = 10;

impl ApplyContext<'_> {
    pub(super) fn on_schedule_command(
        &mut self,
        id: ScheduleId,
        caller: &Caller,
        command: ScheduleCommand,
    ) -> Result<CommandReply, Rejection> {
        Schedule::check_may_change(&id, caller)?;
        match command {
            ScheduleCommand::Create { spec, next_at, replace } => {
                self.create_schedule(id, spec, next_at, replace)?
            }
            ScheduleCommand::SetNextTime(next_at) => {
                if self.state.schedule(&id)?.next_at.is_some() != next_at.is_some() {
                    self.set_next_time(&id, next_at);
                }
            }
            ScheduleCommand::RunNow { time, idempotency } => {
                return self.run_now(&id, time, idempotency).map(CommandReply::Submitted);
            }
            ScheduleCommand::Delete => {
                self.state.schedule(&id)?;
                let deleted = self.state.schedules.remove(&id).expect("it has just been checked");
                self.state.indexes.update_schedule(IndexUpdate::Remove, &deleted);
            }
        }
        Ok(CommandReply::Done)
    }

    fn create_schedule(
        &mut self,
        id: ScheduleId,
        spec: Arc<ScheduleSpec>,
        next_at: Time,
        replace: bool,
    ) -> Result<(), Rejection> {
        self.state.check_scheduled_submission(&spec.submission)?;
        let own = self.state.indexes.schedules_by_user.get(&id.user).copied().unwrap_or(0);
        let too_many = |whose, count| {
            Err(Rejection::LimitReached { whose, amount: format!("{count} schedules") })
        };
        match self.state.schedule(&id) {
            Ok(_) if !replace => return Err(Rejection::ScheduleNameTaken { schedule: id }),
            Ok(_) => self.replace_spec(&id, spec.clone(), next_at),
            Err(_) if own >= USER_SCHEDULES_MAX => return too_many(id.user.to_string(), own),
            Err(_) if self.state.schedules.len() >= SCHEDULES_MAX => {
                return too_many("the cluster".into(), SCHEDULES_MAX as u64);
            }
            Err(_) => {
                let (put_off_until, fired_until, is_catching_up, running, recent) =
                    Default::default();
                let (spec, revision, next_at) = (spec.clone(), self.index, Some(next_at));
                let schedule = Schedule {
                    id: id.clone(),
                    spec,
                    revision,
                    next_at,
                    put_off_until,
                    fired_until,
                    is_catching_up,
                    running,
                    recent,
                };
                self.state.indexes.update_schedule(IndexUpdate::Add, &schedule);
                self.state.schedules.insert(id, Arc::new(schedule));
            }
        }
        spec.submission.id.inspect(|holder| _ = self.state.reserved_ids.remove(holder));
        Ok(())
    }

    /// A schedule whose times stay the same also keeps those that are overdue.
    fn replace_spec(&mut self, id: &ScheduleId, spec: Arc<ScheduleSpec>, first_at: Time) {
        let Schedule { spec: old, next_at, .. } = &*self.state.schedules[id];
        let (has_same_times, mut next_at) =
            ((&old.cron, &old.timezone) == (&spec.cron, &spec.timezone), *next_at);
        if !has_same_times && let Some(old_next_at) = next_at {
            if old_next_at <= self.now {
                self.record_skipped(id, old_next_at, "the schedule's times were changed".into());
            }
            next_at = Some(first_at);
        }
        self.change_schedule(id, |schedule| schedule.spec = spec);
        self.set_next_time(id, next_at);
    }

    fn run_now(
        &mut self,
        id: &ScheduleId,
        time: LocalTime,
        idempotency: Idempotency,
    ) -> Result<ApplicationId, Rejection> {
        if let Some(earlier) = self.state.receipts.find(&idempotency, self.now)?.flatten() {
            return Ok(earlier);
        }
        let Schedule { running, spec, .. } = self.state.schedule(id)?;
        if let Some(&run) = running.first().filter(|_| spec.overlap != OverlapPolicy::Allow) {
            return Err(Rejection::RunStillGoing { schedule: id.clone(), run });
        }
        let run = self.submit_run(id, time)?;
        self.record_receipt(idempotency, Some(run));
        Ok(run)
    }

    pub(super) fn on_firing(&mut self, Firing { schedule: id, revision, time, next_at }: Firing) {
        let now = self.now;
        let is_current =
            |it: &&Schedule| it.revision == revision && it.due_at().is_some_and(|due| due <= now);
        let Some(schedule) = self.state.schedule(&id).ok().filter(is_current) else { return };
        if time.at <= schedule.fired_until {
            return self.set_next_time(&id, next_at);
        }
        let (spec, running, first) =
            (schedule.spec.clone(), schedule.running.clone(), schedule.next_at);
        let is_late = Schedule::is_missed(time.at, now);
        let is_dropped =
            is_late && spec.missed == MissedPolicy::Skip && schedule.put_off_until.is_none();
        // Missed times that are all to run must not skip or replace each other.
        let has_backlog =
            spec.missed == MissedPolicy::All && (is_late || next_at.is_some_and(|it| it <= now));
        let is_catching_up = has_backlog || schedule.is_catching_up;

        let skipped = match (running.first(), spec.overlap) {
            _ if is_dropped => Some("it was missed".to_owned()),
            (None, _) | (_, OverlapPolicy::Allow) => None,
            (Some(run), OverlapPolicy::Skip) if !is_catching_up => {
                Some(format!("{run} was still going"))
            }
            (Some(_), overlap) => {
                self.change_schedule(&id, |schedule| schedule.put_off_until = Some(now));
                if overlap == OverlapPolicy::Replace && !is_catching_up {
                    running.into_iter().for_each(|run| self.kill_for_next_run(run, &time));
                }
                return;
            }
        };
        if skipped.is_none() && self.state.would_refuse_for_now(&spec.submission) {
            return self.change_schedule(&id, |it| it.put_off_until = Some(now + RETRY_PAUSE_MS));
        }
        if let Some(first) = first.filter(|&first| first < time.at) {
            self.record_skipped(
                &id,
                first,
                format!("it was missed, as was any other time before {}", time.text),
            );
        }
        self.set_next_time(&id, next_at);
        self.change_schedule(&id, |it| {
            (it.fired_until, it.is_catching_up) = (time.at, has_backlog)
        });
        match skipped {
            Some(reason) => self.record_skipped(&id, time.at, reason),
            None => {
                if let Err(rejection) = self.submit_run(&id, time.clone()) {
                    self.record_refusal(&id, &spec.submission, time, rejection);
                }
            }
        }
    }

    fn kill_for_next_run(&mut self, run: ApplicationId, time: &LocalTime) {
        if self.state.applications[&run].is_active() {
            self.end_application(
                run,
                Ending::killed(format!("Replaced by the run for {}.", time.text)),
            );
        }
    }

    fn submit_run(&mut self, id: &ScheduleId, time: LocalTime) -> Result<ApplicationId, Rejection> {
        let mut submission = self.state.schedules[id].spec.submission.clone();
        submission.tags.push(format!("{}:{}", Flow::RUN_TAG, time.at));
        if let Some(launch) = &mut submission.ask.launch {
            let variables = [
                ("HEDDLE_SCHEDULE", id.name.to_string()),
                ("HEDDLE_SCHEDULED_TIME", time.text.clone()),
            ];
            Arc::make_mut(launch).env.extend(variables.map(|(name, value)| (name.into(), value)));
        }
        let (at, inputs_holder) = (time.at, submission.id.take());
        let run = self.add_submission(
            submission,
            Some(ScheduledRun { schedule: id.name.clone(), time, inputs_holder }),
        )?;
        self.change_schedule(id, |schedule| _ = schedule.running.insert(run));
        self.record_time(
            id,
            ScheduledTime {
                time: at,
                application: Some(run),
                final_status: FinalStatus::Undefined,
                reason: None,
            },
        );
        self.state.metadata.counters.scheduled_runs += 1;
        Ok(run)
    }

    fn record_skipped(&mut self, id: &ScheduleId, time: Time, reason: String) {
        self.state.metadata.counters.scheduled_times_skipped += 1;
        self.record_time(
            id,
            ScheduledTime {
                time,
                application: None,
                final_status: FinalStatus::Undefined,
                reason: Some(reason),
            },
        );
    }

    fn record_refusal(
        &mut self,
        id: &ScheduleId,
        submission: &Submission,
        time: LocalTime,
        rejection: Rejection,
    ) {
        let (application, final_status, reason) =
            (None, FinalStatus::Failed, rejection.to_string());
        self.state.metadata.counters.scheduled_runs_refused += 1;
        self.record_time(
            id,
            ScheduledTime {
                time: time.at,
                application,
                final_status,
                reason: Some(reason.clone()),
            },
        );
        if let Some(url) = submission.notify.clone() {
            let notice = Notice {
                id: format!("{id}/{}", time.at),
                application,
                user: id.user.clone(),
                name: submission.name.clone(),
                final_status,
                timed_out: false,
                reason,
                finished_at: self.now,
                schedule: Some(id.name.clone()),
                scheduled_time: Some(time.text),
            };
            self.add_notice(*url, notice);
        }
    }

    fn record_time(&mut self, id: &ScheduleId, time: ScheduledTime) {
        self.change_schedule(id, |schedule| {
            schedule.recent.truncate(RECENT_TIMES_MAX - 1);
            schedule.recent.insert(0, time);
        });
    }

    /// Tells an application's schedule, if it still has one, that the application has ended.
    pub(super) fn on_run_ended(&mut self, run: ApplicationId) {
        let application = &self.state.applications[&run];
        let Some(scheduled) = &application.scheduled else { return };
        let id = ScheduleId { user: application.user.clone(), name: scheduled.schedule.clone() };
        let status = application.final_status();
        if self.state.schedules.contains_key(&id) {
            self.change_schedule(&id, |schedule| {
                schedule.running.remove(&run);
                let times = schedule.recent.iter_mut().filter(|it| it.application == Some(run));
                times.for_each(|time| time.final_status = status);
            });
        }
    }

    pub(super) fn set_next_time(&mut self, id: &ScheduleId, next_at: Option<Time>) {
        let index = self.index;
        self.change_schedule(id, |it| {
            (it.next_at, it.put_off_until, it.revision) = (next_at, None, index)
        });
    }

    fn change_schedule(&mut self, id: &ScheduleId, change: impl FnOnce(&mut Schedule)) {
        let State { schedules, indexes, .. } = &mut *self.state;
        let schedule = Arc::make_mut(schedules.get_mut(id).expect("the schedule exists"));
        indexes.update_schedule(IndexUpdate::Remove, schedule);
        change(schedule);
        indexes.update_schedule(IndexUpdate::Add, schedule);
    }
}

impl State {
    /// Refuses a schedule whose runs would be refused for a reason that does not pass.
    fn check_scheduled_submission(&self, submission: &Submission) -> Result<(), Rejection> {
        let Submission { caller, id, name, queue, ask, .. } = submission;
        if let Some(application) = id.filter(|&id| !self.is_reserved(id)) {
            return Err(Rejection::IdNotReserved { application });
        }
        let ((tree, leaf), mut ask) = (self.route(caller, name, queue.clone())?, ask.clone());
        if !tree.may_submit(leaf, caller) {
            return Err(Rejection::SubmitForbidden {
                user: caller.user.clone(),
                queue: tree[leaf].name.clone(),
            });
        }
        tree.normalize_ask(leaf, &mut ask);
        tree.check_ask(leaf, &ask)?;
        self.check_secrets(&ask.launch, caller)?;
        self.check_pending_bytes(&tree, &caller.user)
    }

    /// True while history is so far behind that the submission's queue takes no applications.
    fn would_refuse_for_now(&self, Submission { caller, name, queue, .. }: &Submission) -> bool {
        self.route(caller, name, queue.clone())
            .is_ok_and(|(tree, leaf)| self.check_outbox_has_room(&tree[leaf].name).is_err())
    }
}
