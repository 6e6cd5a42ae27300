//! A schedule is a submission that is repeated at the times of a cron expression.
//!
//! The core knows only each schedule's next time. The leader reads the cron expression and the time zone,
//! whose rules may differ between servers, and puts the times into a [`Firing`]. One command both submits
//! the run and moves the next time on, so each time fires once however often leaders change.

use std::collections::BTreeSet;
use std::ops::RangeBounds;
use std::sync::Arc;

use heddle_api::{
    ApplicationId, JobRequest, MissedPolicy, OverlapPolicy, ScheduleId, ScheduleName, ScheduledTime,
};
use heddle_codec::stored;

use crate::indexes::{Indexes, update_count};
use crate::load::IndexUpdate;
use crate::{Caller, Idempotency, Rejection, State, Submission, Time, Timer};

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ScheduleSpec {
    pub cron: String,
    pub timezone: String,
    pub overlap: OverlapPolicy,
    pub missed: MissedPolicy,
    /// If this has an `id`, the file store holds the inputs of all runs under that id, which no
    /// application ever gets.
    pub submission: Submission,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    pub id: ScheduleId,
    pub spec: Arc<ScheduleSpec>,
    /// The log index at which the spec or the next time last changed.
    pub revision: u64,
    /// The first time that has not fired. `None` while the schedule is paused.
    pub next_at: Option<Time>,
    /// Set if the next time is overdue on purpose. It is tried again at this time, once no run is going.
    pub put_off_until: Option<Time>,
    /// The latest time that has fired. A request that races with that firing may set `next_at` back.
    pub(crate) fired_until: Time,
    /// True if the last run was for one of several missed times that are all to run.
    pub(crate) is_catching_up: bool,
    pub running: BTreeSet<ApplicationId>,
    /// The newest comes first.
    pub recent: Vec<ScheduledTime>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum ScheduleCommand {
    Create {
        spec: Arc<ScheduleSpec>,
        next_at: Time,
        replace: bool,
    },
    /// `None` pauses the schedule. A time resumes a paused one.
    SetNextTime(Option<Time>),
    RunNow {
        time: LocalTime,
        idempotency: Idempotency,
    },
    Delete,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct LocalTime {
    pub at: Time,
    /// In the form of RFC 3339, with the offset of the schedule's zone.
    pub text: String,
}

/// What the leader has worked out for a schedule that is due.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Firing {
    pub schedule: ScheduleId,
    /// The firing is ignored unless this is still the schedule's revision.
    pub revision: u64,
    /// The time to run for. The schedule's earlier times are missed.
    pub time: LocalTime,
    pub next_at: Option<Time>,
}

/// What an application keeps of the schedule that has submitted it.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ScheduledRun {
    pub schedule: ScheduleName,
    pub time: LocalTime,
    /// The id under which the file store holds the run's inputs.
    pub inputs_holder: Option<ApplicationId>,
}

impl Schedule {
    /// A time is missed once it is a minute late. A failover takes far less.
    pub fn is_missed(time: Time, now: Time) -> bool {
        now > time.saturating_add(60_000)
    }

    /// This does not look for the schedule, so a refusal does not tell whether the schedule exists.
    pub fn check_may_change(id: &ScheduleId, caller: &Caller) -> Result<(), Rejection> {
        match caller.admin || caller.user == id.user {
            true => Ok(()),
            false => Err(Rejection::ScheduleForbidden {
                user: caller.user.clone(),
                schedule: id.clone(),
            }),
        }
    }

    pub fn due_at(&self) -> Option<Time> {
        match self.put_off_until {
            Some(_) if !self.running.is_empty() && self.spec.overlap != OverlapPolicy::Allow => {
                None
            }
            put_off_until => self.next_at.map(|next_at| put_off_until.unwrap_or(next_at)),
        }
    }

    /// The request that each run is submitted with.
    pub fn request(&self) -> Option<JobRequest> {
        let Submission { kept_spec, ask, .. } = &self.spec.submission;
        kept_spec.as_ref()?.request_with(ask)
    }
}

impl Indexes {
    pub fn update_schedule(&mut self, sign: IndexUpdate, schedule: &Schedule) {
        let Schedule { id, spec, .. } = schedule;
        if let Some(at) = schedule.due_at() {
            sign.apply_to_set(&mut self.deadlines, (at, Timer::Schedule(id.clone())));
        }
        update_count(&mut self.schedules_by_user, sign, &id.user, 1);
        update_count(&mut self.pending_bytes_by_user, sign, &id.user, spec.submission.ask.bytes());
        if let Some(holder) = &spec.submission.id {
            update_count(&mut self.inputs_holders, sign, holder, 1);
        }
    }
}

impl State {
    pub fn schedules(&self, ids: impl RangeBounds<ScheduleId>) -> impl Iterator<Item = &Schedule> {
        self.schedules.range(ids).map(|(_, schedule)| &**schedule)
    }

    pub fn schedule(&self, id: &ScheduleId) -> Result<&Schedule, Rejection> {
        let unknown = || Rejection::UnknownSchedule { schedule: id.clone() };
        self.schedules.get(id).map(|schedule| &**schedule).ok_or_else(unknown)
    }

    pub fn schedule_count(&self) -> usize {
        self.schedules.len()
    }

    /// True while a schedule, or one of its runs, needs the inputs that are held under `id`.
    pub fn holds_scheduled_inputs(&self, id: ApplicationId) -> bool {
        self.indexes.inputs_holders.contains_key(&id)
    }

    /// The id under which the file store holds an application's inputs.
    pub fn inputs_holder_of(&self, id: ApplicationId) -> ApplicationId {
        self.application(id).and_then(|it| it.scheduled.as_ref()?.inputs_holder).unwrap_or(id)
    }
}
