//! `/v1/applications`

use std::ops::Bound::{Excluded, Unbounded};

use axum::http::StatusCode;
use axum::{Extension, Json, extract};
use heddle_api::limits::KILL_REASON_BYTES_MAX;
use heddle_api::{
    self as api, ApplicationFilter, ApplicationId, ApplicationQuery, ApplicationState, KillRequest,
    Page, within,
};
use heddle_statemachine::{Application, Caller, Change, Command, Rejection, State};

use super::page::page;
use crate::extract::{Current, Ids, JsonBody, Nothing, Parameters};
use crate::failure::{Answer, Failure};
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
    show_by_id(&state, id).map(Json)
}

pub async fn list(
    extract::State(server): extract::State<Server>,
    Parameters(filter): Parameters<ApplicationFilter>,
    Current(state): Current,
) -> Answer<Json<Page<api::Application>>> {
    let states =
        filter.state.iter().flat_map(|states| states.split(',')).map(|it| it.trim().parse());
    let states: Vec<ApplicationState> = states.collect::<Result<_, _>>()?;
    if let Some(queue) = filter.queue.clone().filter(|queue| state.queue(queue).is_none()) {
        return Err(Rejection::UnknownQueue { queue }.into());
    }
    let list = move || {
        let matches = |application: &Application| {
            (states.is_empty() || states.contains(&application.state()))
                && filter.user.as_ref().is_none_or(|user| *user == application.user)
                && filter.queue.as_ref().is_none_or(|queue| *queue == application.queue)
                && filter.tag.as_ref().is_none_or(|tag| application.tags.contains(tag))
        };
        let newest_first =
            state.applications((Unbounded, filter.cursor.map_or(Unbounded, Excluded))).rev();
        let shown = |each| matches(each).then(|| show(&state, each));
        page(newest_first, filter.limit, |each| each.id.to_string(), shown)
    };
    server.host.unblock(list).await.map(Json)
}

/// 202 while its containers are stopping, and 200 once it has ended.
pub async fn kill(
    extract::State(server): extract::State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids<ApplicationId>,
    _: Parameters<Nothing>,
    JsonBody(KillRequest { reason }): JsonBody<KillRequest>,
) -> Answer<(StatusCode, Json<api::Application>)> {
    let application = show_by_id(&kill_application(&server, caller, id, reason).await?, id)?;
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

fn show_by_id(state: &State, id: ApplicationId) -> Answer<api::Application> {
    state.application(id).map(|it| show(state, it)).ok_or_else(|| Failure::unknown_application(id))
}

fn show(state: &State, application: &Application) -> api::Application {
    api::Application {
        id: application.id,
        name: application.name.clone(),
        user: application.user.clone(),
        queue: application.queue.clone(),
        priority: application.priority,
        tags: application.tags.clone(),
        state: application.state(),
        final_status: application.final_status(),
        diagnostics: state.diagnostics(application),
        attempt: application.attempt(),
        submitted_at: application.submitted_at,
        started_at: application.started_at,
        finished_at: application.finished_at(),
        expires_at: application.expires_at,
        tasks: application.job.counts(),
        task_resources: application.job.spec.resources.clone(),
        containers: application.containers,
        revision: application.revision,
    }
}
