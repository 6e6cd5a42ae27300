//! `/healthz` and `/readyz`.

use axum::Json;
use serde_json::{Value, json};

use crate::extract::Current;

/// A daemon that is not sound ends its process, so answering at all is the proof.
pub(crate) async fn is_sound() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Goes the way of a real read: to the leader, which checks with a quorum.
pub(crate) async fn replica_is_ready(_: Current) -> Json<Value> {
    is_sound().await
}
