//! `/v1/replicas`, `/v1/shards` and `/v1/timeline-retention`

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use heddle_api::{Member, Page, ReplicaId, Shard, TimelineRetention, within};
use heddle_statemachine::Rejection;
use serde_json::{Value, json};

use crate::extract::{Acting, Current, Ids, JsonBody, Nothing, Parameters};
use crate::failure::Answer;
use crate::server::Server;

pub async fn list(State(server): State<Server>, _: Parameters<Nothing>) -> Json<Page<Member>> {
    Json(Page { items: server.replica.survey().await.members(), next: None })
}

pub async fn shards(State(server): State<Server>, _: Parameters<Nothing>) -> Json<Page<Shard>> {
    Json(Page { items: server.replica.survey().await.shards(), next: None })
}

pub async fn remove(
    State(server): State<Server>,
    Acting(caller): Acting,
    Ids(id): Ids<ReplicaId>,
    _: Parameters<Nothing>,
) -> Answer<(StatusCode, Json<Value>)> {
    if !caller.admin {
        return Err(Rejection::AdminOnly { user: caller.user }.into());
    }
    server.replica.remove_member(id).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({ "id": id }))))
}

pub async fn retention(_: Parameters<Nothing>, Current(state): Current) -> Json<TimelineRetention> {
    Json(TimelineRetention { seconds: state.topology().retention_seconds })
}

pub async fn set_retention(
    State(server): State<Server>,
    Acting(caller): Acting,
    _: Parameters<Nothing>,
    JsonBody(retention): JsonBody<TimelineRetention>,
) -> Answer<Json<TimelineRetention>> {
    if !caller.admin {
        return Err(Rejection::AdminOnly { user: caller.user }.into());
    }
    within("seconds", retention.seconds, 1..=u64::MAX)?;
    server.replica.set_timeline_retention(retention.seconds).await?;
    Ok(Json(retention))
}
