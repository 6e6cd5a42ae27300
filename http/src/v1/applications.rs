//! `/v1/applications` and its alias `/v1/jobs`: submits, reads, updates, kills and reruns
//! applications.

use axum::response::NoContent;
use axum::{Json, extract};
use heddle_api::limits::TIMEOUT_SECONDS_MAX;
use heddle_api::{
    self as api, ApplicationFilter, ApplicationId, ApplicationQuery, Explanation, JobRequest,
    JobTasks, KillRequest, Page, RerunRequest, ReservedId, Shell, ShellQuery, Submitted,
    UpdateRequest, within,
};
use heddle_server::queues::QueueView;
use heddle_server::timeline::writes;
use heddle_server::{Server, applications, history};
use heddle_specs::yarnfile::YarnLaunch;
use heddle_statemachine::{ApplicationUpdate, Explainer, MasterSpec, State};
use heddle_storage::timeline::{ApplicationHistory, AttemptRecord};

use crate::auth::ActingUser;
use crate::auth::view_acl::CallerViewer;
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::{IdempotencyKey, Idempotent};
use crate::reply::{CreatedWithLocation, OkOrAccepted};

pub async fn get_one(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    QueryParameters(ApplicationQuery { wait, revision }): QueryParameters<ApplicationQuery>,
    CurrentState(mut state): CurrentState,
) -> ApiResult<Json<api::Application>> {
    if let Some(wait) = wait {
        drop(state);
        state = applications::until_changed(&server, id, revision, wait.0).await;
    }
    show_by_id(&server, &state, id).await.map(Json)
}

pub async fn list(
    extract::State(server): extract::State<Server>,
    CallerViewer(viewer): CallerViewer,
    QueryParameters(filter): QueryParameters<ApplicationFilter>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<api::Application>>> {
    let Page { items, next } = applications::list(&server, &state, viewer, filter).await?;
    Ok(Json(Page { items: items.into_iter().map(|it| show(&server, it)).collect(), next }))
}

pub async fn kill(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    JsonBody(KillRequest { reason }): JsonBody<KillRequest>,
) -> ApiResult<OkOrAccepted<api::Application>> {
    let state = applications::kill(&server, caller, id, reason).await?;
    let application = show_by_id(&server, &state, id).await?;
    Ok(OkOrAccepted { is_done: application.state.has_ended(), body: application })
}

pub async fn update(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(application): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    JsonBody(request): JsonBody<UpdateRequest>,
) -> ApiResult<Json<api::Application>> {
    let UpdateRequest { queue, priority, timeout_seconds, on_hold } = request;
    within("timeout_seconds", timeout_seconds.unwrap_or(0), 0..=TIMEOUT_SECONDS_MAX)?;
    let timeout_ms = timeout_seconds.map(|seconds| (seconds > 0).then_some(seconds * 1000));
    let update = ApplicationUpdate { queue, priority, timeout_ms, is_on_hold: on_hold };
    let updated = applications::update(&server, caller, application, update, idempotency).await?;
    Ok(Json(show(&server, updated)))
}

pub async fn explain(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Explanation>> {
    let Some(application) = state.application(id) else {
        let ApplicationHistory { record, .. } = history::application(&server, &state, id).await?;
        let (state, tasks) = (record.state, record.tasks);
        return Ok(Json(Explanation { id, state, tasks, obstacle: None, queue: None }));
    };
    Ok(Json(Explanation {
        id,
        state: application.state(),
        tasks: application.task_counts(),
        obstacle: Explainer::new(&state, server.replica.now()).obstacle(application),
        queue: state
            .queues()
            .get(application.queue.as_str())
            .map(|id| QueueView::new(&state).render(id)),
    }))
}

pub async fn show_by_id(
    server: &Server,
    state: &State,
    id: ApplicationId,
) -> ApiResult<api::Application> {
    Ok(show(server, history::application(server, state, id).await?))
}

fn show(
    server: &Server,
    ApplicationHistory { record, attempts }: ApplicationHistory,
) -> api::Application {
    let state = server.replica.read_stale();
    let service = (record.kind == api::SERVICE_APPLICATION_TYPE && record.master.is_none())
        .then(|| record.name.parse().ok())
        .flatten()
        .map(|name| {
            let service = state.service(&api::ServiceId {
                user: record.user.clone(),
                name: api::ServiceName::clone(&name),
            });
            let running =
                service.filter(|service| service.running_application() == Some(record.id));
            let (ready, wanted) =
                running.map_or((0, 0), |service| state.ready_and_desired(service));
            api::ServiceSummary { name, wanted, ready }
        });
    api::Application {
        service,
        id: record.id,
        name: record.name,
        user: record.user,
        queue: record.queue,
        priority: record.priority,
        tags: record.tags,
        view_acl: record.acls.iter().flat_map(|acls| acls.view.items()).collect(),
        modify_acl: record.acls.iter().flat_map(|acls| acls.modify.items()).collect(),
        state: record.state,
        final_status: record.final_status,
        on_hold: record.is_on_hold,
        diagnostics: record.diagnostics,
        attempt: record.attempt.id,
        submitted_at: record.submitted_at,
        started_at: record.started_at,
        finished_at: record.finished_at,
        expires_at: record.expires_at,
        time_limit_seconds: record.time_limit_seconds,
        tasks: record.tasks,
        task_resources: record.task_resources,
        peaks: record.peaks,
        images: record.images,
        image_pull: record
            .finished_at
            .is_none()
            .then(|| server.application_image_pull(record.id))
            .flatten(),
        master: record.master.map(|(spec, progress)| show_master(server, spec, progress, attempts)),
        containers: record.containers,
        containers_preempted: record.losses.containers,
        revision: record.revision,
    }
}

fn show_master(
    server: &Server,
    spec: MasterSpec,
    progress: f32,
    attempts: Vec<AttemptRecord>,
) -> api::Master {
    let MasterSpec { kind, max_attempts, failure_window_ms, keep_containers, unmanaged } = spec;
    let failure_window_seconds = failure_window_ms.map(|ms| ms / 1000);
    let attempts = attempts.into_iter().map(|attempt| {
        let contact = attempt.contact.as_ref();
        api::Attempt {
            id: attempt.id,
            page_url: server.page_url(&attempt),
            state: attempt.state,
            container: attempt.container,
            host: contact.and_then(|contact| contact.host.clone()),
            port: contact.and_then(|contact| contact.port),
            tracking_url: contact.and_then(|contact| contact.tracking_url.clone()),
            final_tracking_url: contact.and_then(|contact| contact.final_tracking_url.clone()),
            started_at: attempt.started_at,
            finished_at: attempt.finished_at,
            diagnostics: attempt.diagnostics,
        }
    });
    let options = api::MasterOptions {
        kind,
        max_attempts,
        failure_window_seconds,
        keep_containers,
        unmanaged,
    };
    api::Master { options, progress, attempts: attempts.collect() }
}

pub async fn erase_timeline(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<NoContent> {
    writes::erase(&server, &caller, id).await?;
    Ok(NoContent)
}

pub async fn submit(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    QueryParameters(ShellQuery { shell }): QueryParameters<ShellQuery>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(mut job): JsonBody<JobRequest>,
) -> ApiResult<CreatedWithLocation<Submitted>> {
    if shell == Some(Shell::Yarn) && !job.is_unmanaged() {
        let written =
            YarnLaunch { command: job.command, env: job.env, image: job.image, mounts: job.mounts };
        let YarnLaunch { command, env, image, mounts } = written.converted()?;
        job = JobRequest { command, env, image, mounts, application_folder: true, ..job };
    }
    let idempotency = key.idempotency(&caller, &job);
    Ok(created(applications::submit(&server, caller, idempotency, job).await?))
}

pub async fn spec(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<JobRequest>> {
    Ok(Json(applications::spec(&server, &state, &caller, id).await?))
}

pub async fn tasks(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<JobTasks>> {
    Ok(Json(applications::tasks(&server, &state, id).await?))
}

pub async fn rerun(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    IdempotencyKey(key): IdempotencyKey,
    CurrentState(state): CurrentState,
    JsonBody(request): JsonBody<RerunRequest>,
) -> ApiResult<CreatedWithLocation<Submitted>> {
    let idempotency = key.idempotency(&caller, &(id, &request));
    Ok(created(applications::rerun(&server, &state, caller, idempotency, id, request).await?))
}

pub(super) fn created(id: ApplicationId) -> CreatedWithLocation<Submitted> {
    CreatedWithLocation { path: format!("/v1/applications/{id}"), created: Submitted { id } }
}

pub async fn reserve_id(
    extract::State(server): extract::State<Server>,
    _: ActingUser,
    _: QueryParameters<Nothing>,
    _: JsonBody<Nothing>,
) -> ApiResult<Json<ReservedId>> {
    Ok(Json(applications::reserve_id(&server).await?))
}
