//! Turns a job into a command, and commits it.

use std::sync::Arc;

use heddle_api::{
    Ability, ApplicationId, Code, FinalStatus, ImageReference, JobRequest, MasterOptions,
    ReservedId,
};
use heddle_files::packing::PathPattern;
use heddle_statemachine::{
    ApplicationAcls, AskSpec, Caller, Command, CommandReply, ContainerRole, Idempotency, KeptSpec,
    MasterSpec, ROOT, State, Submission,
};

use crate::files::inputs::JobInputs;
use crate::sealing::{PrivateFields, Sealer, protect};
use crate::{Error, Result, Server, history, notices};

const DEFAULT_NAME_CHARACTERS_MAX: usize = 64;

/// Reserves an id for a client that must know the id before it submits.
pub async fn reserve_id(server: &Server) -> Result<ReservedId> {
    let CommandReply::IdReserved(id) = server.replica.propose(Command::ReserveId).await? else {
        unreachable!("the command is answered with an id");
    };
    Ok(ReservedId { id, capacity: server.replica.read_stale().capacity_of(ROOT) })
}

pub async fn submit(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    job: JobRequest,
) -> Result<ApplicationId> {
    let mut submission = prepare_submission(server, caller, idempotency, &job).await?;
    // A repeat is answered before its inputs are looked for, since they may have been evicted by now.
    let now = server.replica.now();
    let earlier = |state: &State| state.earlier_submission(&submission.idempotency, now);
    if !job.files.is_empty()
        && let Some(id) = server.replica.applied().peek(earlier)
    {
        return Ok(id);
    }
    let inputs = JobInputs::of(server, &submission.caller.user, &job).await;

    drop_succeeded_prerequisites(server, &mut submission).await?;
    let own_hold = inputs.hold(server, &mut submission.id).await?;
    let command = Command::Submit(Box::new(submission));
    let outcome = server.propose_with_plan(command, |it| server.replica.propose(it)).await;
    let outcome = outcome.map_err(Error::from).map(|reply| match reply {
        CommandReply::Submitted(id) => id,
        _ => unreachable!("a submission is answered with an id"),
    });
    if let Some(hold) = own_hold {
        hold.release_unless_submitted(server, &outcome).await;
    }
    outcome
}

/// Checks a job, and seals its private fields if the cluster is secure.
pub(crate) async fn prepare_submission(
    server: &Server,
    caller: Caller,
    idempotency: Idempotency,
    job: &JobRequest,
) -> Result<Submission> {
    job.validate()?;
    job.outputs.iter().try_for_each(|output| PathPattern::new(output).map(drop))?;
    // A rank runs whatever the listener on the gang's port sends, and any user's task can listen there.
    if job.mpi && server.secrets.is_some() {
        let detail =
            "a secure cluster runs no MPI jobs, since MPICH does not authenticate its ranks";
        return Err(Error::new(Code::Forbidden, detail));
    }
    let acls = ApplicationAcls::parse(&job.view_acl, &job.modify_acl)?.map(Arc::new);
    job.notify.iter().try_for_each(|url| notices::allowed_url(server, url).map(drop))?;
    let (mut job, sealer) = (job.clone(), Sealer::of(server).await?);
    let notify = job.notify.as_ref().map(|url| {
        Box::new(protect(sealer.as_ref(), &notices::url_purpose(&caller.user), url.as_bytes()))
    });
    if let Some(sealer) = &sealer {
        PrivateFields::from(&mut job).seal(sealer, &caller.user);
    }
    Ok(Submission { acls, notify, ..build_submission(caller, idempotency, job) })
}

/// Removes the prerequisites that history shows have succeeded. The state machine would reject a
/// prerequisite that it has forgotten.
async fn drop_succeeded_prerequisites(server: &Server, submission: &mut Submission) -> Result<()> {
    for id in submission.prerequisites.clone() {
        let state = server.replica.read_stale();
        if state.application(id).is_none() {
            match history::application(server, &state, id).await {
                Ok(past) if past.record.final_status == FinalStatus::Succeeded => {
                    submission.prerequisites.retain(|other| *other != id);
                }
                Err(failure) if failure.code != Code::UnknownApplication => return Err(failure),
                _ => {}
            }
        }
    }
    Ok(())
}

pub(crate) fn build_submission(
    caller: Caller,
    idempotency: Idempotency,
    job: JobRequest,
) -> Submission {
    // The default name is the image, or the program without its arguments, since those may hold
    // secrets and everyone can see the name.
    let program =
        job.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("unmanaged");
    let program = job.image.as_ref().map_or(program.into(), ImageReference::short_name);
    let program = program.chars().take(DEFAULT_NAME_CHARACTERS_MAX).collect();
    let role = if job.master.is_some() { ContainerRole::Master } else { ContainerRole::Task };
    let mut ask = AskSpec {
        retries: job.retries,
        no_requeue: job.no_requeue,
        max_parallel: job.max_parallel,
        array: job.array.clone().map(Arc::new),
        total_tasks: job.total_tasks,
        ..AskSpec::new(role, job.ask())
    };
    // Unlike other gangs, an MPI job cannot do without the ability, so it is refused before format 2.
    ask.selector.abilities.extend(job.mpi.then(Ability::gang));
    Submission {
        caller,
        idempotency,
        kept_spec: Some(Arc::new(KeptSpec::new(job.clone()))),
        name: job.name.unwrap_or(program),
        queue: job.queue,
        priority: job.priority,
        tags: job.tags,
        timeout_ms: job.timeout_seconds.map(|seconds| seconds * 1000),
        prerequisites: job.after,
        id: job.id,
        delegate: job.delegate,
        acls: None,
        notify: None,
        ask,
        master: job.master.map(master_spec),
    }
}

fn master_spec(options: MasterOptions) -> MasterSpec {
    let MasterOptions { kind, max_attempts, keep_containers, unmanaged, .. } = options;
    let failure_window_ms = options.failure_window_seconds.map(|seconds| seconds * 1000);
    MasterSpec { kind, max_attempts, failure_window_ms, keep_containers, unmanaged }
}
