//! Use cases of schedules, and the times that the leader works out for them.

mod calendar;
#[cfg(test)]
mod tests;

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use heddle_api::timeline::Flow;
use heddle_api::{
    self as api, ApplicationId, Code, Invalid, JobRequest, MissedPolicy, OverlapPolicy, Page,
    PageQuery, ScheduleId, ScheduleRequest,
};
use heddle_statemachine::{
    ApplicationAccess, Caller, Command, CommandReply, Firing, Idempotency, ROOT, Rejection,
    Schedule, ScheduleCommand, ScheduleSpec, State, Time, Viewer,
};

use self::calendar::Calendar;
use crate::applications::prepare_submission;
use crate::files::inputs::JobInputs;
use crate::page::page;
use crate::sealing::PrivateFields;
use crate::{Error, Result, Server};

pub async fn create(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    request: ScheduleRequest,
) -> Result<api::Schedule> {
    let ScheduleRequest { name, cron, timezone, overlap, missed, overwrite, job } = request;
    let (id, timezone) =
        (ScheduleId { user: caller.user.clone(), name }, timezone.unwrap_or("UTC".into()));
    let (now, texts) = (server.replica.now(), [cron.clone(), timezone.clone()]);
    let first = server
        .unblock(move || Calendar::new(&texts[0], &texts[1])?.require_next_after(now))
        .await?;
    let job = as_scheduled_job(&id, job)?;
    let mut submission =
        prepare_submission(server, caller.clone(), idempotency.clone(), &job).await?;
    // If the command fails, the hold is released once its id has been unused for a while.
    JobInputs::of(server, &id.user, &job).await.hold(server, &mut submission.id).await?;
    let (overlap, missed) =
        (overlap.unwrap_or(OverlapPolicy::Skip), missed.unwrap_or(MissedPolicy::Once));
    let spec = Arc::new(ScheduleSpec { cron, timezone, overlap, missed, submission });
    change(
        server,
        caller,
        idempotency,
        &id,
        ScheduleCommand::Create { spec, next_at: first, replace: overwrite },
    )
    .await?;
    Ok(show(server.replica.read_stale().schedule(&id)?))
}

/// Names the job and its flow after the schedule, unless it has names of its own.
fn as_scheduled_job(id: &ScheduleId, mut job: JobRequest) -> Result<JobRequest, Invalid> {
    if job.id.is_some() || !job.after.is_empty() || job.is_unmanaged() || job.interactive {
        return Err(Invalid(
            "a schedule's job takes no id, no after and no unmanaged master, and is not interactive".into(),
        ));
    }
    let flow = job.name.get_or_insert_with(|| id.name.to_string()).clone();
    if Flow::from_tags(flow.clone(), &job.tags, 0).name == flow && flow != id.name.as_str() {
        job.tags.push(format!("{}:{}", Flow::NAME_TAG, id.name));
    }
    Ok(job)
}

pub async fn set_paused(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    id: &ScheduleId,
    is_paused: bool,
) -> Result<api::Schedule> {
    Schedule::check_may_change(id, &caller)?;
    let next_at = match is_paused {
        true => None,
        false => Some(
            calendar_of(server.replica.read().await?.schedule(id)?)?
                .require_next_after(server.replica.now())?,
        ),
    };
    change(server, caller, idempotency, id, ScheduleCommand::SetNextTime(next_at)).await?;
    Ok(show(server.replica.read_stale().schedule(id)?))
}

pub async fn run_now(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    id: ScheduleId,
) -> Result<ApplicationId> {
    Schedule::check_may_change(&id, &caller)?;
    let time =
        calendar_of(server.replica.read().await?.schedule(&id)?)?.local_time(server.replica.now());
    let command = Box::new(ScheduleCommand::RunNow { time, idempotency });
    match server.replica.propose(Command::Schedule { schedule: id, caller, command }).await? {
        CommandReply::Submitted(run) => Ok(run),
        _ => unreachable!("a run is answered with its id"),
    }
}

/// The runs that have begun go on.
pub async fn delete(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    id: &ScheduleId,
) -> Result<()> {
    change(server, caller, idempotency, id, ScheduleCommand::Delete).await
}

async fn change(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    id: &ScheduleId,
    command: ScheduleCommand,
) -> Result<()> {
    let command = Command::Schedule { schedule: id.clone(), caller, command: Box::new(command) };
    server.replica.propose_idempotent(command, idempotency).await?;
    Ok(())
}

pub fn list(state: &State, viewer: &Viewer, query: PageQuery) -> Result<Page<api::Schedule>> {
    let after = query
        .cursor
        .map(|cursor| cursor.parse::<ScheduleId>())
        .transpose()?
        .map_or(Unbounded, Excluded);
    let schedules = state.schedules((after, Unbounded)).filter(|it| can_view(state, viewer, it));
    page(
        schedules,
        query.limit,
        |schedule| schedule.id.to_string(),
        |schedule| Some(show(schedule)),
    )
}

pub fn get(
    server: &Server,
    state: &State,
    caller: &Caller,
    viewer: &Viewer,
    id: ScheduleId,
) -> Result<api::Schedule> {
    let visible = state.schedule(&id).ok().filter(|it| can_view(state, viewer, it));
    let schedule = visible.ok_or_else(|| Rejection::UnknownSchedule { schedule: id.clone() })?;
    let mut job = schedule.request().filter(|_| caller.admin || caller.user == id.user);
    job.iter_mut().try_for_each(|job| PrivateFields::from(job).open(server, state, &id.user))?;
    Ok(api::Schedule { job, ..show(schedule) })
}

/// A schedule has no queue until it fires, so of the queues' ACLs only the root's count.
fn can_view(state: &State, viewer: &Viewer, Schedule { id, spec, .. }: &Schedule) -> bool {
    let (queue, acls) = (&state.queues()[ROOT].name, spec.submission.acls.as_deref());
    viewer.can_view(ApplicationAccess { id: ApplicationId::MAX, owner: &id.user, queue, acls })
}

fn show(Schedule { id, spec, next_at, running, recent, .. }: &Schedule) -> api::Schedule {
    api::Schedule {
        user: id.user.clone(),
        name: id.name.clone(),
        cron: spec.cron.clone(),
        timezone: spec.timezone.clone(),
        overlap: spec.overlap,
        missed: spec.missed,
        is_paused: next_at.is_none(),
        next_at: *next_at,
        running: running.iter().copied().collect(),
        recent: recent.clone(),
        job: None,
    }
}

/// Works out the firing of a schedule that is due.
pub(crate) fn plan_firing(schedule: &Schedule, now: Time) -> Firing {
    let first = schedule.next_at.expect("a paused schedule is not due");
    // A schedule that this release cannot read has one more run, and is then paused.
    let calendar = calendar_of(schedule).inspect_err(|error| tracing::warn!("{error}")).ok();
    let skips_ahead = Schedule::is_missed(first, now) && schedule.spec.missed != MissedPolicy::All;
    let latest = calendar.as_ref().filter(|_| skips_ahead).and_then(|it| it.latest_until(now));
    let at = latest.unwrap_or(first).max(first);
    let next_at = calendar.as_ref().and_then(|calendar| calendar.next_after(at));
    let time = calendar.unwrap_or_else(Calendar::daily_in_utc).local_time(at);
    Firing { schedule: schedule.id.clone(), revision: schedule.revision, time, next_at }
}

fn calendar_of(Schedule { id, spec, .. }: &Schedule) -> Result<Calendar> {
    Calendar::new(&spec.cron, &spec.timezone)
        .map_err(|why| Error::new(Code::Internal, format!("schedule {id}: {why}")))
}
