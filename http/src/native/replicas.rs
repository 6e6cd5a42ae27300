//! `/v1/replicas` and `/v1/shards`

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use heddle_api::{Member, Page, ReplicaId, Shard};
use heddle_statemachine::Rejection;
use serde_json::{Value, json};

use crate::extract::{Acting, Ids, Nothing, Parameters};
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
