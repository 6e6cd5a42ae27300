//! `/ws/v1/cluster/apps`

use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, extract};
use heddle_api::{ApplicationId, ApplicationState};
use heddle_statemachine::{Application, Explainer, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::as_yarn_would;
use super::filter::{ApplicationFilter, Query, deselected};
use super::scheduler::percent_used;
use super::shapes::{base_url, long, without_nulls, wrapped_list};
use super::updates::show_timeout;
use crate::extract::{Acting, Current, Ids, JsonBody};
use crate::failure::{Answer, Failure};

use crate::native::{find_application, kill_application};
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
        let explainer = Explainer::new(&state, view.now);
        let matching = state.applications(..).filter(|application| filter.matches(application));
        wrapped_list("apps", "app", matching.take(filter.limit).map(|it| view.show(&explainer, it)))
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
    let view = View::new(&server, &uri, &headers)?;
    Ok(Json(
        json!({ "app": view.show(&Explainer::new(&state, view.now), find_application(&state, id)?) }),
    ))
}

pub async fn state(Ids(id): Ids<ApplicationId>, Current(state): Current) -> Answer<Json<Value>> {
    Ok(Json(json!({ "state": find_application(&state, id)?.state() })))
}

#[derive(Deserialize)]
pub struct TargetState {
    state: ApplicationState,
    diagnostics: Option<String>,
}

pub async fn set_state(
    extract::State(server): extract::State<Server>,
    Acting(caller): Acting,
    Ids(id): Ids<ApplicationId>,
    headers: HeaderMap,
    Current(state): Current,
    JsonBody(target): JsonBody<TargetState>,
) -> Answer<Response> {
    let mut current = find_application(&state, id)?.state();
    if target.state != current {
        if target.state != ApplicationState::Killed {
            let detail = format!("an application can be made KILLED, but not {}", target.state);
            return Err(Failure::invalid(detail));
        }
        let killed = kill_application(&server, caller.clone(), id, target.diagnostics).await;
        let state = killed.map_err(|failure| as_yarn_would(failure, &caller))?;
        current = find_application(&state, id)?.state();
        if !current.has_ended() {
            let location = format!("{}/ws/v1/cluster/apps/{id}/state", base_url(&headers));
            let body = Json(json!({ "state": current }));
            return Ok((StatusCode::ACCEPTED, [(LOCATION, location)], body).into_response());
        }
    }
    Ok(Json(json!({ "state": current })).into_response())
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
        Ok(Self { now: server.replica.now(), base_url: base_url(headers), deselected })
    }

    fn show<'a>(&self, explainer: &Explainer<'a>, application: &'a Application) -> Value {
        let (tasks, used) = (application.job.counts(), application.used());
        let (started, ended) = (application.started_at.is_some(), application.outcome.is_some());
        let done = if ended { tasks.total } else { tasks.succeeded + tasks.failed };
        let while_live = |amount: u64| if ended { -1 } else { long(amount) };
        let (memory_seconds, vcore_seconds) = application.resource_seconds(self.now);
        let (spec, shares) = (&application.job.spec, explainer.shares());
        let guarantee = explainer
            .state()
            .queues()
            .get(application.queue.as_str())
            .map(|id| &shares.guarantee[id]);
        let held =
            spec.resources.times(application.hold.as_ref().map_or(0, |hold| hold.tasks()).into());
        let preempted = spec.resources.times(application.preempted);
        let labels: Vec<_> = spec.selector.labels.iter().map(|label| label.as_str()).collect();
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
            "diagnostics": explainer.diagnostics(application),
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
            "reservedMB": while_live(held.memory_mb),
            "reservedVCores": while_live(held.vcores),
            "runningContainers": while_live(tasks.running.into()),
            "memorySeconds": long(memory_seconds),
            "vcoreSeconds": long(vcore_seconds),
            "resourceSecondsMap": { "entry": [
                { "key": "memory-mb", "value": memory_seconds.to_string() },
                { "key": "vcores", "value": vcore_seconds.to_string() },
            ]},
            "queueUsagePercentage": guarantee.map_or(0.0, |it| percent_used(&used, it)),
            "clusterUsagePercentage": percent_used(&used, &shares.cluster),
            "preemptedResourceMB": long(preempted.memory_mb),
            "preemptedResourceVCores": long(preempted.vcores),
            "preemptedMemorySeconds": long(spec.resources.memory_mb.saturating_mul(application.preempted_ms) / 1000),
            "preemptedVcoreSeconds": long(spec.resources.vcores.saturating_mul(application.preempted_ms) / 1000),
            "numAMContainerPreempted": 0,
            "numNonAMContainerPreempted": application.preempted,
            "logAggregationStatus": "DISABLED",
            "unmanagedApplication": false,
            "amNodeLabelExpression": "",
            "appNodeLabelExpression": labels.join("&&"),
            "timeouts": { "timeout": [show_timeout(application, self.now)] },
        });
        self.deselected.iter().for_each(|&field| shown[field] = Value::Null);
        without_nulls(shown)
    }
}

/// `/appstatistics`
pub async fn statistics(
    extract::State(server): extract::State<Server>,
    uri: Uri,
    Current(state): Current,
) -> Answer<Json<Value>> {
    let (states, types): (Vec<ApplicationState>, Vec<String>) =
        (Query(&uri).list("states")?, Query(&uri).list("applicationTypes")?);
    let kind = match &types[..] {
        [] => "*".to_owned(),
        [only] => only.to_lowercase(),
        _ => return Err(Failure::invalid("applicationTypes takes at most one type")),
    };
    let count = move || {
        let is_counted = kind == "*" || kind.eq_ignore_ascii_case(JOB_TYPE);
        let wanted =
            ApplicationState::ALL.iter().filter(|it| states.is_empty() || states.contains(it));
        let item = |&wanted: &ApplicationState| {
            let count =
                state.applications(..).filter(|it| is_counted && it.state() == wanted).count();
            json!({ "state": wanted, "type": kind, "count": count })
        };
        wanted.map(item).collect::<Vec<_>>()
    };
    Ok(Json(json!({ "appStatInfo": { "statItem": server.host.unblock(count).await } })))
}
