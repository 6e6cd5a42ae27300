//! `/v1/secrets`. No route returns a secret's value.

use axum::response::NoContent;
use axum::{Json, extract};
use heddle_api::{Page, PageQuery, SecretId, SecretInfo, SetSecret};
use heddle_server::{Server, user_secrets};

use crate::auth::ActingUser;
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::IdempotencyKey;

pub async fn list(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    QueryParameters(query): QueryParameters<PageQuery>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<SecretInfo>>> {
    Ok(Json(server.unblock(move || user_secrets::list(&state, &caller, query)).await?))
}

pub async fn set(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    IdempotencyKey(key): IdempotencyKey,
    PathParameters(id): PathParameters<SecretId>,
    _: QueryParameters<Nothing>,
    JsonBody(SetSecret { value }): JsonBody<SetSecret>,
) -> ApiResult<NoContent> {
    user_secrets::set(&server, caller, &key, id, Some(value)).await?;
    Ok(NoContent)
}

pub async fn delete(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    IdempotencyKey(key): IdempotencyKey,
    PathParameters(id): PathParameters<SecretId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<NoContent> {
    user_secrets::set(&server, caller, &key, id, None).await?;
    Ok(NoContent)
}
