//! `/ws/v1/applicationhistory`: past applications, attempts and containers, read from the timeline.

use std::cmp::Reverse;
use std::num::NonZero;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::Response;
use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{ApplicationState, AttemptId, Code, ContainerId};
use heddle_server::Server;
use heddle_server::lookup::strip_root_prefix;
use heddle_statemachine::{CumulativeUsage, Time};
use heddle_storage::timeline::{
    ApplicationCriteria, ApplicationHistory, ApplicationRecord, ContainerRecord, EntitySubject,
    GetHistory, ListContainers, ListHistories, PageRequest, ScanPage,
};
use serde_json::{Value, json};

use super::list::with_next_cursor;
use super::request::TimelineRequest;
use crate::auth::view_acl::CallerViewer;
use crate::error::{ApiError, ApiResult};
use crate::yarn::applications::{as_percent, label_expressions};
use crate::yarn::attempts::{
    check_container_of_attempt, find_attempt, show_attempt, show_container,
};
use crate::yarn::json::{bare_list, base_url, java_long, queue_path};

pub async fn applications(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let states: Vec<ApplicationState> =
        [request.take_list("states")?, request.take_list("state")?].concat();
    if let Some(state) = states.iter().find(|state| !state.has_ended()) {
        return Err(ApiError::invalid(format!("states={state}: use FINISHED, FAILED or KILLED")));
    }
    let criteria = ApplicationCriteria {
        viewer: viewer.clone(),
        states,
        final_status: request.take("finalStatus")?,
        user: request.take("user")?,
        name: request.take("name")?,
        queue: request.take("queue")?.map(strip_root_prefix),
        types: request.take_list("applicationTypes")?,
        tags: request.take_list("applicationTags")?,
        submitted: request.take_period("startedTimeBegin", "startedTimeEnd")?,
        finished: request.take_period("finishedTimeBegin", "finishedTimeEnd")?,
        ..ApplicationCriteria::default()
    };
    let (from, limit) = (request.take_cursor()?.map(Reverse), take_limit(&mut request)?);
    request.finish()?;
    let parts = request
        .shards()
        .query_all_shards(ListHistories { criteria, page: PageRequest::new(from, limit) })
        .await?;
    let (base_url, now) = (base_url(&headers), request.server.replica.now());
    let server = request.server.clone();
    let found = ScanPage::merge(parts, limit, |_, _| {});
    let next = found.next.map(|id| request.cursor_for(&viewer, id.0.to_string()));
    let respond = move || {
        with_next_cursor(
            bare_list(
                "app",
                found.into_items().map(|history| show(&server, &history.record, &base_url, now)),
            ),
            next,
        )
    };
    Ok(request.server.unblock(respond).await)
}

pub async fn application(request: TimelineRequest, headers: HeaderMap) -> ApiResult<Json<Value>> {
    let ApplicationHistory { record, .. } = read_history(&request).await?;
    Ok(Json(show(&request.server, &record, &base_url(&headers), request.server.replica.now())))
}

pub async fn attempts(request: TimelineRequest, headers: HeaderMap) -> ApiResult<Response> {
    let ApplicationHistory { attempts, .. } = read_history(&request).await?;
    Ok(bare_list(
        "appAttempt",
        attempts.iter().map(|attempt| show_attempt(&request.server, attempt, &base_url(&headers))),
    ))
}

pub async fn attempt(request: TimelineRequest, headers: HeaderMap) -> ApiResult<Json<Value>> {
    let id = request.path_parameter("attempt")?;
    let history = read_history(&request).await?;
    Ok(Json(show_attempt(&request.server, find_attempt(&history, id)?, &base_url(&headers))))
}

pub async fn containers(mut request: TimelineRequest, headers: HeaderMap) -> ApiResult<Response> {
    let attempt: AttemptId = request.path_parameter("attempt")?;
    let (from, limit) = (request.take::<ContainerId>("fromid")?, take_limit(&mut request)?);
    from.map_or(Ok(()), |from| check_container_of_attempt(attempt, from))?;
    find_attempt(&read_history(&request).await?, attempt)?;
    let ids = from.unwrap_or(attempt.container(0))..=attempt.container(u64::MAX);
    let found = containers_in(&request, ids, limit).await?;
    let (base_url, now) = (base_url(&headers), request.server.replica.now());
    let respond = move || {
        let next = found.next.as_ref().map(|subject| subject.id(attempt.application));
        let shown = found.into_items().map(|record| show_past_container(&record, &base_url, now));
        with_next_cursor(bare_list("container", shown), next)
    };
    Ok(request.server.unblock(respond).await)
}

pub async fn container(request: TimelineRequest, headers: HeaderMap) -> ApiResult<Json<Value>> {
    let (attempt, id) = (request.path_parameter("attempt")?, request.path_parameter("id")?);
    check_container_of_attempt(attempt, id)?;
    find_attempt(&read_history(&request).await?, attempt)?;
    let unknown = || ApiError::new(Code::UnknownContainer, format!("there is no container {id}"));
    let found =
        containers_in(&request, id..=id, 1).await?.into_items().next().ok_or_else(unknown)?;
    Ok(Json(show_past_container(&found, &base_url(&headers), request.server.replica.now())))
}

fn take_limit(request: &mut TimelineRequest) -> ApiResult<usize> {
    let limit = request.take::<NonZero<usize>>("limit")?;
    Ok(limit.map_or(PAGE_ITEMS_MAX, |limit| limit.get().min(PAGE_ITEMS_MAX)))
}

async fn read_history(request: &TimelineRequest) -> ApiResult<ApplicationHistory> {
    let id = request.application()?;
    request.finish()?;
    Ok(request.shards().query_when_published(id, GetHistory(id)).await?)
}

async fn containers_in(
    request: &TimelineRequest,
    ids: std::ops::RangeInclusive<ContainerId>,
    limit: usize,
) -> ApiResult<ScanPage<EntitySubject, ContainerRecord>> {
    let (id, window) = (ids.start().application(), PageRequest::new(None, limit));
    Ok(request
        .shards()
        .query(
            id,
            ListContainers { ids, state: None, task_index: None, failed: false, page: window },
        )
        .await?)
}

fn show(server: &Server, record: &ApplicationRecord, base_url: &str, now: Time) -> Value {
    let attempt = show_attempt(server, &record.attempt, base_url);
    let while_live = |amount: u64| if record.state.has_ended() { 0 } else { java_long(amount) };
    let usage_text = |meter: CumulativeUsage| {
        let [memory, vcores] = meter.resource_seconds();
        format!("{memory} MB-seconds, {vcores} vcore-seconds")
    };
    let [master_labels, task_labels] = label_expressions(record)
        .map(|labels| if labels.is_empty() { "<DEFAULT_PARTITION>".into() } else { labels });
    json!({
        "appId": record.id,
        "currentAppAttemptId": record.attempt.id,
        "user": record.user,
        "name": record.name,
        "queue": queue_path(&record.queue),
        "type": record.kind,
        "host": attempt["host"],
        "rpcPort": attempt["rpcPort"],
        "appState": record.state,
        "finalAppStatus": record.final_status,
        "progress": as_percent(record.progress),
        "diagnosticsInfo": record.diagnostics,
        "trackingUrl": attempt["trackingUrl"],
        "originalTrackingUrl": attempt["originalTrackingUrl"],
        "submittedTime": record.submitted_at,
        "startedTime": record.submitted_at,
        "launchTime": record.started_at.unwrap_or(0),
        "finishedTime": record.finished_at.unwrap_or(0),
        "elapsedTime": record.finished_at.unwrap_or(now).saturating_sub(record.submitted_at),
        "applicationTags": record.tags.join(",").to_lowercase(),
        "priority": record.priority,
        "runningContainers": while_live(record.tasks.running),
        "allocatedCpuVcores": while_live(record.used.vcores),
        "allocatedMemoryMB": while_live(record.used.memory_mb),
        "reservedCpuVcores": 0,
        "reservedMemoryMB": 0,
        "unmanagedApplication": record.master.as_ref().is_some_and(|master| master.0.unmanaged),
        "amNodeLabelExpression": master_labels,
        "appNodeLabelExpression": task_labels,
        "aggregateResourceAllocation": usage_text(record.meter),
        "aggregatePreemptedResourceAllocation": usage_text(record.losses.usage),
    })
}

/// The history API renders `allocatedResources` as a plain object instead of a list of entries.
fn show_past_container(container: &ContainerRecord, base_url: &str, now: Time) -> Value {
    let (mut shown, resources) = (show_container(container, base_url, now), &container.resources);
    let mut amounts = json!({ "memory-mb": resources.memory_mb, "vcores": resources.vcores });
    resources.named.iter().for_each(|(name, &amount)| amounts[name.as_str()] = amount.into());
    shown["allocatedResources"] = amounts;
    shown
}
