//! `/ws/v1/cluster/apps`

use std::time::{Duration, UNIX_EPOCH};

use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, extract};
use heddle_api::{ApplicationId, ApplicationState, Code, UserName};
use heddle_statemachine::{Application, Caller, State, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::filter::{ApplicationFilter, Query, deselected};
use super::shapes::{base_url, long, percentage, without_nulls, wrapped_list};
use crate::extract::{Current, Ids, JsonBody};
use crate::failure::{Answer, Failure};
use crate::native::kill_application;
use crate::server::Server;

pub const JOB_TYPE: &str = "JOB";

pub async fn list(
    extract::State(server): extract::State<Server>,
    uri: Uri,
    headers: HeaderMap,
    Current(state): Current,
) -> Answer<Response> {
    let filter = ApplicationFilter::new(&Query(&uri), &state)?;
    let view = View::new(&server, &uri, &headers)?;
    let list = move || {
        let matching = state.applications(..).filter(|application| filter.matches(application));
        wrapped_list("apps", "app", matching.take(filter.limit).map(|it| view.show(&state, it)))
    };
    Ok(server.host.unblock(list).await)
}

pub async fn one(
    extract::State(server): extract::State<Server>,
    Ids(id): Ids<ApplicationId>,
    uri: Uri,
    headers: HeaderMap,
    Current(state): Current,
) -> Answer<Json<Value>> {
    Ok(Json(json!({ "app": View::new(&server, &uri, &headers)?.show(&state, find(&state, id)?) })))
}

pub async fn state(Ids(id): Ids<ApplicationId>, Current(state): Current) -> Answer<Json<Value>> {
    Ok(Json(json!({ "state": find(&state, id)?.state() })))
}

#[derive(Deserialize)]
pub struct TargetState {
    state: ApplicationState,
    diagnostics: Option<String>,
}

pub async fn set_state(
    extract::State(server): extract::State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids<ApplicationId>,
    headers: HeaderMap,
    Current(state): Current,
    JsonBody(target): JsonBody<TargetState>,
) -> Answer<Response> {
    let mut current = find(&state, id)?.state();
    if target.state != current {
        if target.state != ApplicationState::Killed {
            let detail = format!("an application can be made KILLED, but not {}", target.state);
            return Err(Failure::invalid(detail));
        }
        let anonymous = caller.user == UserName::anonymous();
        let killed = kill_application(&server, caller, id, target.diagnostics).await;
        let state = killed.map_err(|failure| match failure.code {
            Code::Forbidden if anonymous => Failure { code: Code::Unidentified, ..failure },
            _ => failure,
        })?;
        current = find(&state, id)?.state();
        if !current.has_ended() {
            let location = format!("{}/ws/v1/cluster/apps/{id}/state", base_url(&headers));
            let body = Json(json!({ "state": current }));
            return Ok((StatusCode::ACCEPTED, [(LOCATION, location)], body).into_response());
        }
    }
    Ok(Json(json!({ "state": current })).into_response())
}

pub fn find(state: &State, id: ApplicationId) -> Answer<&Application> {
    state.application(id).ok_or_else(|| Failure::unknown_application(id))
}

/// What showing an application takes from the request.
struct View {
    now: Time,
    base_url: String,
    deselected: Vec<&'static str>,
}

impl View {
    fn new(server: &Server, uri: &Uri, headers: &HeaderMap) -> Answer<Self> {
        let deselected = deselected(&Query(uri))?;
        Ok(Self { now: server.host.now_ms(), base_url: base_url(headers), deselected })
    }

    fn show(&self, state: &State, application: &Application) -> Value {
        let (tasks, used) = (application.job.counts(), application.used());
        let (started, ended) = (application.started_at.is_some(), application.outcome.is_some());
        let done = if ended { tasks.total } else { tasks.succeeded + tasks.failed };
        let while_live = |amount: u64| if ended { -1 } else { long(amount) };
        let (memory_seconds, vcore_seconds) = application.resource_seconds(self.now);
        let share = percentage(&used, &state.node_totals().capacity);
        let tracking_url = format!("{}/v1/applications/{}", self.base_url, application.id);
        let mut shown = json!({
            "id": application.id,
            "user": application.user,
            "name": application.name,
            "queue": application.queue,
            "state": application.state(),
            "finalStatus": application.final_status(),
            "progress": 100.0 * f64::from(done) / f64::from(tasks.total),
            "trackingUI": match (started, ended) {
                (_, true) => "History",
                (true, _) => "ApplicationMaster",
                _ => "UNASSIGNED",
            },
            "trackingUrl": (started || ended).then_some(tracking_url),
            "diagnostics": state.diagnostics(application),
            "clusterId": application.id.cluster,
            "applicationType": JOB_TYPE,
            "applicationTags": application.tags.join(",").to_lowercase(),
            "priority": application.priority,
            "startedTime": application.submitted_at,
            "launchTime": application.started_at.unwrap_or(0),
            "finishedTime": application.finished_at().unwrap_or(0),
            "elapsedTime":
                application.finished_at().unwrap_or(self.now).saturating_sub(application.submitted_at),
            "allocatedMB": while_live(used.memory_mb),
            "allocatedVCores": while_live(used.vcores),
            "reservedMB": while_live(0),
            "reservedVCores": while_live(0),
            "runningContainers": while_live(tasks.running.into()),
            "memorySeconds": long(memory_seconds),
            "vcoreSeconds": long(vcore_seconds),
            "resourceSecondsMap": { "entry": [
                { "key": "memory-mb", "value": memory_seconds.to_string() },
                { "key": "vcores", "value": vcore_seconds.to_string() },
            ]},
            "queueUsagePercentage": share,
            "clusterUsagePercentage": share,
            "preemptedResourceMB": 0,
            "preemptedResourceVCores": 0,
            "preemptedMemorySeconds": 0,
            "preemptedVcoreSeconds": 0,
            "numAMContainerPreempted": 0,
            "numNonAMContainerPreempted": 0,
            "logAggregationStatus": "DISABLED",
            "unmanagedApplication": false,
            "amNodeLabelExpression": "",
            "appNodeLabelExpression": "",
            "timeouts": { "timeout": [timeout(application, self.now)] },
        });
        self.deselected.iter().for_each(|&field| shown[field] = Value::Null);
        without_nulls(shown)
    }
}

fn timeout(application: &Application, now: Time) -> Value {
    let (expiry, remaining) = application.expires_at.map_or(("UNLIMITED".into(), -1), |at| {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at));
        let remaining =
            if application.outcome.is_some() { 0 } else { at.saturating_sub(now) / 1000 };
        (time.to_string().replace('Z', "+0000"), long(remaining))
    });
    json!({ "type": "LIFETIME", "expiryTime": expiry, "remainingTimeInSeconds": remaining })
}
