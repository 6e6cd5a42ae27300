//! Reads an application's kept spec and the indexes of its tasks, and runs the application again.
//!
//! A rerun never passes the spec through the client. So it is not bound by the size of a request, and
//! whatever the spec's files refer to is submitted by the user who was allowed to submit it before.

use heddle_api::{ApplicationId, Code, FinalStatus, JobRequest, JobTasks, RerunRequest, UserName};
use heddle_codec::FIRST_FORMAT;
use heddle_statemachine::{Application, Caller, Idempotency, JobRecord, State};
use heddle_storage::timeline::{ApplicationRecord, GetJob};

use super::submit;
use crate::sealing::PrivateFields;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server, history};

/// Returns the request that the application was submitted with. Its command and environment may hold
/// secrets, so ACLs give no access to it.
pub async fn spec(
    server: &Server,
    state: &State,
    caller: &Caller,
    id: ApplicationId,
) -> Result<JobRequest> {
    let owner = history::application(server, state, id).await?.record.user;
    if !caller.admin && !has_rights_of(server, caller, &owner) {
        let detail = format!("only its owner and the admin may read the spec of {id}");
        return Err(Error::new(Code::Forbidden, detail));
    }
    let mut job = match state.application(id).and_then(Application::submitted_request) {
        Some(request) => request,
        None => decode(&job_in_history(server, state, id).await?)?,
    };
    PrivateFields::from(&mut job).open(server, state, &owner)?;
    Ok(job)
}

pub async fn tasks(server: &Server, state: &State, id: ApplicationId) -> Result<JobTasks> {
    match state.application(id).and_then(Application::job_tasks) {
        Some(tasks) => Ok(tasks),
        None => Ok(job_in_history(server, state, id).await?.tasks),
    }
}

/// Submits the spec of the ended application `id` as a new application.
pub async fn rerun(
    server: &Server,
    state: &State,
    caller: Caller,
    idempotency: Idempotency,
    id: ApplicationId,
    request: RerunRequest,
) -> Result<ApplicationId> {
    let record = history::application(server, state, id).await?.record;
    check_may_rerun(server, &caller, &record, &request)?;
    let kept = match state.application(id).and_then(Application::job_record) {
        Some(kept) => kept,
        None => job_in_history(server, state, id).await?,
    };
    let mut job = JobRequest { id: None, ..decode(&kept)? };
    PrivateFields::from(&mut job).open(server, state, &record.user)?;
    if job.is_unmanaged() {
        return Err(Error::invalid(format!(
            "{id} had an unmanaged master, which no node can start"
        )));
    }
    if job.interactive {
        return Err(Error::invalid(format!(
            "{id} was interactive: start it again with `heddle run -it`"
        )));
    }
    if record.started_at.is_some() {
        // The prerequisites have succeeded, though history may no longer know that.
        job.after.clear();
    }
    if request.failed && !job.gang && job.master.is_none() {
        job = only_unsuccessful(id, job, kept.tasks)?;
    }
    submit(server, caller, idempotency, job).await.map_err(|error| match error.code {
        Code::InputsGone => {
            let why = "the file store drops ended applications' inputs when it is short of room";
            Error::new(error.code, format!("the input files of {id} are gone: {why}"))
        }
        _ => error,
    })
}

fn check_may_rerun(
    server: &Server,
    caller: &Caller,
    record: &ApplicationRecord,
    request: &RerunRequest,
) -> Result<()> {
    let ApplicationRecord { id, user: owner, .. } = record;
    let (code, detail) = match record.final_status {
        // Not even the admin may, since the owner's command would then run with the admin's rights.
        _ if !has_rights_of(server, caller, owner) => {
            (Code::Forbidden, format!("only its owner may run {id} again"))
        }
        _ if !record.state.has_ended() => (Code::Conflict, format!("{id} has not ended")),
        FinalStatus::Succeeded if request.failed => {
            (Code::Conflict, format!("{id} has succeeded, so it has no failed tasks"))
        }
        _ => return Ok(()),
    };
    Err(Error::new(code, detail))
}

fn only_unsuccessful(id: ApplicationId, job: JobRequest, tasks: JobTasks) -> Result<JobRequest> {
    let why = match tasks {
        JobTasks { is_truncated: true, .. } => {
            "has more failed tasks than it could keep the indexes of"
        }
        _ if tasks.unsuccessful.is_empty() => "has no failed tasks",
        JobTasks { unsuccessful, .. } => {
            let total_tasks = job.total_tasks.or(Some(job.task_count()));
            return Ok(JobRequest { tasks: 1, array: Some(unsuccessful), total_tasks, ..job });
        }
    };
    Err(Error::new(Code::Conflict, format!("{id} {why}")))
}

/// Without secrets, every user has the anonymous user's rights, since anyone can call anonymously.
fn has_rights_of(server: &Server, caller: &Caller, owner: &UserName) -> bool {
    caller.user == *owner || (*owner == UserName::anonymous() && server.secrets.is_none())
}

/// A job's record never changes, so any replica that has it can serve it. Only the shard's leader can
/// confirm that there is none.
async fn job_in_history(server: &Server, state: &State, id: ApplicationId) -> Result<JobRecord> {
    let has_ended = state.application(id).is_none_or(|application| application.outcome.is_some());
    if has_ended && state.format() > FIRST_FORMAT {
        for allow_stale in [true, false] {
            if let Some(job) = ShardReader::new(server, allow_stale).query(id, GetJob(id)).await? {
                return Ok(job);
            }
        }
    }
    history::application(server, state, id).await?;
    let detail = format!(
        "no spec is kept for {id}: it is a service, its history has expired or was deleted, or it \
         was submitted before every server was upgraded"
    );
    Err(Error::new(Code::SpecNotKept, detail))
}

fn decode(job: &JobRecord) -> Result<JobRequest> {
    job.spec.decode().map_err(|error| Error::new(Code::Internal, error))
}
