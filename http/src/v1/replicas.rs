//! Cluster administration: status, membership, shards, timeline retention and reloading secrets.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use heddle_api::{
    AddReplica, Member, Page, RemoveReplicaQuery, ReplicaId, ReplicaRef, Shard, Status,
    TimelineRetention, within,
};
use heddle_server::{Server, secrets};

use crate::auth::Authentication;
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::Idempotent;
use crate::middleware::observe::RequestContext;
use crate::reply::Accepted;

pub async fn list(State(server): State<Server>, _: QueryParameters<Nothing>) -> Json<Page<Member>> {
    Json(Page { items: server.replica.cluster_health().await.members(), next: None })
}

pub async fn shards(
    State(server): State<Server>,
    _: QueryParameters<Nothing>,
) -> Json<Page<Shard>> {
    Json(Page { items: server.replica.cluster_health().await.shards(), next: None })
}

pub async fn status(
    State(server): State<Server>,
    Extension(authentication): Extension<Arc<Authentication>>,
    _: QueryParameters<Nothing>,
) -> Json<Status> {
    let is_admin = authentication.principal.caller().is_some_and(|caller| caller.admin);
    Json(heddle_server::status(&server, is_admin || server.secrets.is_none()).await)
}

pub async fn add(
    State(server): State<Server>,
    Extension(context): Extension<Arc<RequestContext>>,
    _: QueryParameters<Nothing>,
    JsonBody(AddReplica { url, replaces }): JsonBody<AddReplica>,
) -> ApiResult<Accepted<ReplicaRef>> {
    context
        .note
        .get_or_init(|| replaces.map_or(url.to_string(), |old| format!("{url} for server {old}")));
    let id = server.replica.add_member(&url, replaces).await?;
    Ok(Accepted(ReplicaRef { id }))
}

pub async fn remove(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ReplicaId>,
    QueryParameters(RemoveReplicaQuery { lose_files }): QueryParameters<RemoveReplicaQuery>,
) -> ApiResult<Accepted<ReplicaRef>> {
    server.replica.remove_member(id, lose_files).await?;
    Ok(Accepted(ReplicaRef { id }))
}

pub async fn lead(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ReplicaId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<Json<ReplicaRef>> {
    server.replica.transfer_leadership(id).await?;
    Ok(Json(ReplicaRef { id }))
}

pub async fn retention(
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> Json<TimelineRetention> {
    Json(TimelineRetention { seconds: state.topology().retention_seconds })
}

pub async fn set_retention(
    State(server): State<Server>,
    Idempotent(idempotency): Idempotent,
    _: QueryParameters<Nothing>,
    JsonBody(retention): JsonBody<TimelineRetention>,
) -> ApiResult<Json<TimelineRetention>> {
    within("seconds", retention.seconds, 1..=u64::MAX)?;
    server.replica.set_timeline_retention(retention.seconds, idempotency).await?;
    Ok(Json(retention))
}

pub async fn reload_secrets(
    State(server): State<Server>,
    _: QueryParameters<Nothing>,
) -> ApiResult<Json<Page<ReplicaRef>>> {
    Ok(Json(Page { items: secrets::reload_all(&server).await?, next: None }))
}
