//! `/v1/applications`

use std::ops::Bound::{Excluded, Unbounded};

use axum::http::StatusCode;
use axum::{Json, extract};
use heddle_api::limits::{KILL_REASON_BYTES_MAX, TIMEOUT_SECONDS_MAX};
use heddle_api::{
    self as api, ApplicationFilter, ApplicationId, ApplicationQuery, ApplicationState, Explanation,
    KillRequest, Page, UpdateRequest, within,
};
use heddle_statemachine::{
    Application, Caller, Change, Command, Explainer, Rejection, State, Update,
};

use super::page::page;
use super::{QueueView, find_queue, show_master};
use crate::extract::{Acting, Current, Ids, JsonBody, Nothing, Parameters};
use crate::failure::Answer;
use crate::server::Server;

pub async fn one(
    extract::State(server): extract::State<Server>,
    Ids(id): Ids<ApplicationId>,
    Parameters(ApplicationQuery { wait, revision }): Parameters<ApplicationQuery>,
    Current(mut state): Current,
) -> Answer<Json<api::Application>> {
    if let Some(wait) = wait {
        drop(state);
        let is_news = |application: &Application| {
            application.outcome.is_some()
                || revision.is_some_and(|seen| application.revision > seen)
        };
        let changes = server.replica.subscribe(Change::Application(id));
        state = changes.until(wait.0, |state| state.application(id).is_none_or(is_news)).await;
    }
    show_by_id(&server, &state, id).map(Json)
}

pub async fn list(
    extract::State(server): extract::State<Server>,
    Parameters(filter): Parameters<ApplicationFilter>,
    Current(state): Current,
) -> Answer<Json<Page<api::Application>>> {
    let states =
        filter.state.iter().flat_map(|states| states.split(',')).map(|it| it.trim().parse());
    let states: Vec<ApplicationState> = states.collect::<Result<_, _>>()?;
    let queue = filter.queue.as_ref().map(|name| find_queue(&state, name)).transpose()?;
    let now = server.replica.now();
    let list = move || {
        let explainer = Explainer::new(&state, now);
        let matches = |application: &Application| {
            (states.is_empty() || states.contains(&application.state()))
                && filter.user.as_ref().is_none_or(|user| *user == application.user)
                && filter.final_status.is_none_or(|status| status == application.final_status())
                && queue.is_none_or(|id| application.queue.is_under(&state.queues()[id].name))
                && filter.tag.as_ref().is_none_or(|tag| application.tags.contains(tag))
        };
        let newest_first =
            state.applications((Unbounded, filter.cursor.map_or(Unbounded, Excluded))).rev();
        let shown = |each| matches(each).then(|| show(&explainer, each));
        page(newest_first, filter.limit, |each| each.id.to_string(), shown)
    };
    server.host.unblock(list).await.map(Json)
}

/// 202 while its containers are stopping, and 200 once it has ended.
pub async fn kill(
    extract::State(server): extract::State<Server>,
    Acting(caller): Acting,
    Ids(id): Ids<ApplicationId>,
    _: Parameters<Nothing>,
    JsonBody(KillRequest { reason }): JsonBody<KillRequest>,
) -> Answer<(StatusCode, Json<api::Application>)> {
    let application =
        show_by_id(&server, &kill_application(&server, caller, id, reason).await?, id)?;
    let ended = application.state.has_ended();
    Ok((if ended { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(application)))
}

/// Returns the state after the kill.
pub async fn kill_application(
    server: &Server,
    caller: Caller,
    application: ApplicationId,
    reason: Option<String>,
) -> Answer<State> {
    let reason = reason.filter(|reason| !reason.is_empty());
    let length = reason.as_ref().map_or(0, String::len);
    within("the length of the reason", length, 0..=KILL_REASON_BYTES_MAX)?;
    server.replica.propose(Command::Kill { application, caller, reason }).await?;
    Ok(server.replica.read_stale())
}

pub async fn update(
    extract::State(server): extract::State<Server>,
    Acting(caller): Acting,
    Ids(application): Ids<ApplicationId>,
    _: Parameters<Nothing>,
    JsonBody(UpdateRequest { queue, priority, timeout_seconds }): JsonBody<UpdateRequest>,
) -> Answer<Json<api::Application>> {
    within("timeout_seconds", timeout_seconds.unwrap_or(0), 0..=TIMEOUT_SECONDS_MAX)?;
    let timeout_ms = timeout_seconds.map(|seconds| (seconds > 0).then_some(seconds * 1000));
    let update = Update { queue, priority, timeout_ms };
    server.replica.propose(Command::Update { application, caller, update }).await?;
    show_by_id(&server, &server.replica.read_stale(), application).map(Json)
}

pub async fn explain(
    extract::State(server): extract::State<Server>,
    Ids(id): Ids<ApplicationId>,
    _: Parameters<Nothing>,
    Current(state): Current,
) -> Answer<Json<Explanation>> {
    let application = find_application(&state, id)?;
    Ok(Json(Explanation {
        id,
        state: application.state(),
        tasks: application.counts(),
        obstacle: Explainer::new(&state, server.replica.now()).obstacle(application),
        queue: state
            .queues()
            .get(application.queue.as_str())
            .map(|id| QueueView::new(&state).show(id)),
    }))
}

pub fn find_application(state: &State, id: ApplicationId) -> Answer<&Application> {
    Ok(state.application(id).ok_or(Rejection::UnknownApplication { application: id })?)
}

pub fn show_by_id(server: &Server, state: &State, id: ApplicationId) -> Answer<api::Application> {
    Ok(show(&Explainer::new(state, server.replica.now()), find_application(state, id)?))
}

fn show<'a>(explainer: &Explainer<'a>, application: &'a Application) -> api::Application {
    api::Application {
        id: application.id,
        name: application.name.clone(),
        user: application.user.clone(),
        queue: application.queue.clone(),
        priority: application.priority,
        tags: application.tags.clone(),
        state: application.state(),
        final_status: application.final_status(),
        diagnostics: explainer.diagnostics(application),
        attempt: application.attempt(),
        submitted_at: application.submitted_at,
        started_at: application.started_at,
        finished_at: application.finished_at(),
        expires_at: application.expires_at,
        tasks: application.counts(),
        task_resources: application.ask.spec.resources.clone(),
        master: application.master.as_deref().map(show_master),
        containers: application.containers,
        containers_preempted: application.losses.containers,
        revision: application.revision,
    }
}
