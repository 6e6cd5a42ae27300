//! Makes a write that only sets something take effect once.
//!
//! Repeating such a write looks harmless. But a copy that is sent again after a failover, or was held
//! up on the way, would undo whatever was set since the first.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use bytes::Bytes;
use heddle_statemachine::Idempotency;

use crate::extract::Acting;
use crate::failure::{Answer, Failure};
use crate::native::{digest, idempotency};
use crate::server::Server;

/// For [`heddle_raft::Replica::propose_once`].
pub(crate) struct Once(pub Idempotency);

/// The body of a request that is with the leader.
#[derive(Clone)]
pub(crate) struct Content(pub Bytes);

impl FromRequestParts<Server> for Once {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Answer<Self> {
        let Acting(caller) = Acting::from_request_parts(parts, server).await?;
        let Content(body) = parts.extensions.get().expect("every write is sent to the leader");
        let request = (parts.method.as_str(), parts.uri.path(), parts.uri.query(), digest(body));
        idempotency(&caller, &parts.headers, &request).map(Self)
    }
}
