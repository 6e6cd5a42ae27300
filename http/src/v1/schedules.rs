//! `/v1/schedules`, and `/v1/notices`.

use axum::response::NoContent;
use axum::{Json, extract};
use heddle_api::{
    Page, PageQuery, PendingNotice, Schedule, ScheduleId, ScheduleRequest, Submitted,
};
use heddle_server::{Server, notices, schedules};

use super::applications::created;
use crate::auth::ActingUser;
use crate::auth::view_acl::CallerViewer;
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::{IdempotencyKey, Idempotent};
use crate::reply::CreatedWithLocation;

pub async fn create(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    _: QueryParameters<Nothing>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(request): JsonBody<ScheduleRequest>,
) -> ApiResult<CreatedWithLocation<Schedule>> {
    let idempotency = key.idempotency(&caller, &request);
    let created = schedules::create(&server, caller, idempotency, request).await?;
    Ok(CreatedWithLocation {
        path: format!("/v1/schedules/{}/{}", created.user.percent_encoded(), created.name),
        created,
    })
}

pub async fn list(
    extract::State(server): extract::State<Server>,
    CallerViewer(viewer): CallerViewer,
    QueryParameters(query): QueryParameters<PageQuery>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<Schedule>>> {
    Ok(Json(server.unblock(move || schedules::list(&state, &viewer, query)).await?))
}

pub async fn get_one(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    CallerViewer(viewer): CallerViewer,
    PathParameters(id): PathParameters<ScheduleId>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Schedule>> {
    Ok(Json(schedules::get(&server, &state, &caller, &viewer, id)?))
}

pub async fn set_paused<const IS_PAUSED: bool>(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(id): PathParameters<ScheduleId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<Json<Schedule>> {
    Ok(Json(schedules::set_paused(&server, caller, idempotency, &id, IS_PAUSED).await?))
}

pub async fn run_now(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(id): PathParameters<ScheduleId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<CreatedWithLocation<Submitted>> {
    Ok(created(schedules::run_now(&server, caller, idempotency, id).await?))
}

pub async fn delete(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(id): PathParameters<ScheduleId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<NoContent> {
    schedules::delete(&server, caller, idempotency, &id).await?;
    Ok(NoContent)
}

pub async fn list_notices(
    extract::State(server): extract::State<Server>,
    CallerViewer(viewer): CallerViewer,
    QueryParameters(query): QueryParameters<PageQuery>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<PendingNotice>>> {
    let own = server.clone();
    Ok(Json(server.unblock(move || notices::list(&own, &state, &viewer, query)).await?))
}
