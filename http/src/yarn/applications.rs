//! `/ws/v1/cluster/apps`: lists, reads, counts and kills applications.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, extract};
use heddle_api::{ApplicationId, ApplicationState, Resources};
use heddle_server::logs::{AggregationStatus, aggregation_statuses};
use heddle_server::{Server, applications, history};
use heddle_statemachine::{Explainer, State, Time};
use heddle_storage::timeline::{ApplicationRecord, application_type};
use serde::Deserialize;
use serde_json::{Value, json};

use super::attempts::{logs_link, tracking_urls};
use super::error::with_yarn_status;
use super::filter::{YarnQuery, criteria, deselected};
use super::json::{ITEMS_PER_BATCH, base_url, java_long, queue_path, streamed_list, without_nulls};
use super::scheduler::percent_used;
use super::updates::show_timeout;
use super::xml::JsonOrXml;
use crate::auth::ActingUser;
use crate::auth::view_acl::CallerViewer;
use crate::error::{ApiError, ApiResult};
use crate::extract::{CurrentState, PathParameters};

pub async fn list(
    extract::State(server): extract::State<Server>,
    CallerViewer(viewer): CallerViewer,
    uri: Uri,
    headers: HeaderMap,
    CurrentState(state): CurrentState,
) -> ApiResult<Response> {
    let criteria = criteria(&YarnQuery(&uri), &state, viewer)?;
    let limit = YarnQuery(&uri).first::<NonZero<usize>>("limit")?.map_or(usize::MAX, Into::into);
    let (view, listed, criteria) =
        (ApplicationRenderer::new(&server, &uri, &headers)?, state.clone(), Arc::new(criteria));
    let selecting = criteria.clone();
    let with_logs = server.unblock(move || {
        let matching = listed.applications(..).filter(|&it| selecting.matches(it)).take(limit);
        let begun = matching.filter(|it| it.started_at.is_some() || it.outcome.is_some());
        Vec::from_iter(begun.map(|it| (it.id, it.finished_at())))
    });
    let view = view.with_log_statuses(&with_logs.await).await;
    let (mut from, mut left, for_progress) = (Unbounded, limit, server.clone());
    let next = move || {
        let explainer = Explainer::new(&state, view.now);
        let matching = state
            .applications((from, Unbounded))
            .filter(|&application| criteria.matches(application));

        let mut shown = Vec::new();
        for application in matching.take(left.min(ITEMS_PER_BATCH)) {
            let mut record = ApplicationRecord::new(
                &state,
                application,
                view.now,
                explainer.diagnostics(application),
            );
            for_progress.add_latest_progress(&mut record);
            shown.push(view.show(&explainer, &record));
            (from, left) = (Excluded(application.id), left - 1);
        }
        shown
    };
    Ok(streamed_list(&server, ["apps", "app"], next).await)
}

pub async fn get_one(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    uri: Uri,
    headers: HeaderMap,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Value>> {
    let view = ApplicationRenderer::new(&server, &uri, &headers)?;
    let record = history::application(&server, &state, id).await?.record;
    let view = view.with_log_statuses(&[(id, record.finished_at)]).await;
    Ok(Json(json!({ "app": view.show(&Explainer::new(&state, view.now), &record) })))
}

pub async fn state(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Value>> {
    Ok(Json(json!({ "state": state_of(&server, &state, id).await? })))
}

/// Clients poll the state, so this avoids computing the diagnostics of a waiting application.
async fn state_of(
    server: &Server,
    state: &State,
    id: ApplicationId,
) -> ApiResult<ApplicationState> {
    match state.application(id) {
        Some(application) => Ok(application.state()),
        None => Ok(history::application(server, state, id).await?.record.state),
    }
}

#[derive(Deserialize)]
pub struct TargetState {
    state: ApplicationState,
    diagnostics: Option<String>,
}

pub async fn set_state(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ApplicationId>,
    headers: HeaderMap,
    CurrentState(state): CurrentState,
    JsonOrXml(target): JsonOrXml<TargetState>,
) -> ApiResult<Response> {
    let mut current = state_of(&server, &state, id).await?;
    if target.state != current {
        if target.state != ApplicationState::Killed {
            let detail = format!("an application can be made KILLED, but not {}", target.state);
            return Err(ApiError::invalid(detail));
        }
        let killed = applications::kill(&server, caller.clone(), id, target.diagnostics).await;
        let state = killed.map_err(|failure| with_yarn_status(failure, &caller))?;
        current = state_of(&server, &state, id).await?;
        if !current.has_ended() {
            let location = format!("{}/ws/v1/cluster/apps/{id}/state", base_url(&headers));
            let body = Json(json!({ "state": current }));
            return Ok((StatusCode::ACCEPTED, [(LOCATION, location)], body).into_response());
        }
    }
    Ok(Json(json!({ "state": current })).into_response())
}

/// The settings of one request that affect how an application is rendered.
struct ApplicationRenderer {
    server: Server,
    now: Time,
    base_url: String,
    deselected: Vec<&'static str>,
    log_statuses: BTreeMap<ApplicationId, AggregationStatus>,
}

impl ApplicationRenderer {
    fn new(server: &Server, uri: &Uri, headers: &HeaderMap) -> ApiResult<Self> {
        let deselected = deselected(&YarnQuery(uri))?;
        Ok(Self {
            server: server.clone(),
            now: server.replica.now(),
            base_url: base_url(headers),
            deselected,
            log_statuses: BTreeMap::new(),
        })
    }

    async fn with_log_statuses(self, applications: &[(ApplicationId, Option<Time>)]) -> Self {
        Self { log_statuses: aggregation_statuses(&self.server, applications).await, ..self }
    }

    fn show(&self, explainer: &Explainer<'_>, application: &ApplicationRecord) -> Value {
        let (state, used) = (explainer.state(), &application.used);
        let (started, ended) = (application.started_at.is_some(), application.state.has_ended());
        let while_live = |amount: u64| if ended { -1 } else { java_long(amount) };
        let [memory_seconds, vcore_seconds] = application.meter.resource_seconds();
        let (losses, shares) = (&application.losses, explainer.shares());
        let guarantee =
            state.queues().get(application.queue.as_str()).map(|id| &shares.guarantee[id]);
        let asks = state
            .application(application.id)
            .into_iter()
            .flat_map(|application| state.asks_of(application));
        let reserved = asks.fold(Resources::default(), |sum, ask| sum.plus(&ask.reserved()));
        let [master_labels, task_labels] = label_expressions(application);
        let contact = application.attempt.contact.as_ref();
        let node = application.attempt.node_url.as_ref().map(|url| url.authority());
        let [tracking_url, _] = tracking_urls(&self.server, &application.attempt, &self.base_url);
        let mut shown = json!({
            "id": application.id,
            "user": application.user,
            "name": application.name,
            "queue": queue_path(&application.queue),
            "state": application.state,
            "finalStatus": application.final_status,
            "progress": match (application.state, &application.master) {
                (ApplicationState::Failed, Some((_, reported))) => as_percent(f64::from(*reported)),
                _ => as_percent(application.progress),
            },
            "trackingUI": match (started, ended) {
                (_, true) => "History",
                (true, _) => "ApplicationMaster",
                _ => "UNASSIGNED",
            },
            "trackingUrl": (started || ended).then_some(tracking_url),
            "diagnostics": application.diagnostics,
            "clusterId": application.id.cluster,
            "applicationType": application.kind,
            "applicationTags": application.tags.join(",").to_lowercase(),
            "priority": application.priority,
            "startedTime": application.submitted_at,
            "launchTime": application.started_at.unwrap_or(0),
            "finishedTime": application.finished_at.unwrap_or(0),
            "elapsedTime":
                application.finished_at.unwrap_or(self.now).saturating_sub(application.submitted_at),
            "allocatedMB": while_live(used.memory_mb),
            "allocatedVCores": while_live(used.vcores),
            "reservedMB": while_live(reserved.memory_mb),
            "reservedVCores": while_live(reserved.vcores),
            "runningContainers": while_live(application.tasks.running),
            "memorySeconds": java_long(memory_seconds),
            "vcoreSeconds": java_long(vcore_seconds),
            "resourceSecondsMap": { "entry": [
                { "key": "memory-mb", "value": memory_seconds.to_string() },
                { "key": "vcores", "value": vcore_seconds.to_string() },
            ]},
            "queueUsagePercentage": guarantee.map_or(0.0, |quota| percent_used(used, quota)),
            "clusterUsagePercentage": percent_used(used, &shares.cluster),
            "preemptedResourceMB": java_long(losses.resources.memory_mb),
            "preemptedResourceVCores": java_long(losses.resources.vcores),
            "preemptedMemorySeconds": java_long(losses.usage.resource_seconds()[0]),
            "preemptedVcoreSeconds": java_long(losses.usage.resource_seconds()[1]),
            "numAMContainerPreempted": losses.masters,
            "numNonAMContainerPreempted": losses.containers - losses.masters,
            "amContainerLogs": logs_link(&application.attempt, &application.user),
            "amHostHttpAddress": node,
            "masterNodeId": node.clone().unwrap_or_default(),
            "amRPCAddress": contact.and_then(|contact| {
                Some(format!("{}:{}", contact.host.as_ref()?, contact.port?))
            }),
            "logAggregationStatus": match self.log_statuses.get(&application.id) {
                None if started || ended => None,
                None | Some(AggregationStatus::NotStarted) => Some("NOT_START"),
                Some(AggregationStatus::Running) => Some("RUNNING"),
                Some(AggregationStatus::Succeeded) => Some("SUCCEEDED"),
                Some(AggregationStatus::TimedOut) => Some("TIME_OUT"),
            },
            "unmanagedApplication":
                application.master.as_ref().is_some_and(|master| master.0.unmanaged),
            "amNodeLabelExpression": master_labels,
            "appNodeLabelExpression": task_labels,
            "timeouts": { "timeout": [show_timeout(application, self.now)] },
        });
        self.deselected.iter().for_each(|&field| shown[field] = Value::Null);
        without_nulls(shown)
    }
}

pub fn as_percent(fraction: f64) -> f64 {
    (1e6 * fraction).round() / 1e4
}

/// Returns the label expression of the master, and that of the other containers.
pub fn label_expressions(application: &ApplicationRecord) -> [String; 2] {
    let labels = Vec::from_iter(application.labels.iter().map(|label| label.as_str())).join("&&");
    if application.master.is_some() { [labels, String::new()] } else { [String::new(), labels] }
}

/// `/appstatistics`: counts applications by state, optionally for one application type.
pub async fn statistics(
    extract::State(server): extract::State<Server>,
    uri: Uri,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Value>> {
    let (states, types): (Vec<ApplicationState>, Vec<String>) =
        (YarnQuery(&uri).list("states")?, YarnQuery(&uri).list("applicationTypes")?);
    let kind = match &types[..] {
        [] => "*".to_owned(),
        [only] => only.to_lowercase(),
        _ => return Err(ApiError::invalid("applicationTypes takes at most one type")),
    };
    let count = move || {
        let is_counted =
            |application| kind == "*" || kind == application_type(application).to_lowercase();
        let wanted = ApplicationState::ALL
            .iter()
            .filter(|state| states.is_empty() || states.contains(state));
        let item = |&wanted: &ApplicationState| {
            let count = state
                .applications(..)
                .filter(|application| application.state() == wanted && is_counted(application))
                .count();
            json!({ "state": wanted, "type": kind, "count": count })
        };
        wanted.map(item).collect::<Vec<_>>()
    };
    Ok(Json(json!({ "appStatInfo": { "statItem": server.unblock(count).await } })))
}
