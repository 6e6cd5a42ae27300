//! Makes a write take effect once, however often it is sent.
//!
//! That goes for one that only sets something, too. Repeating it looks harmless, but a copy that is
//! sent again after a failover, or was held up on the way, would undo whatever was set since the first.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use bytes::Bytes;
use heddle_api::limits::IDEMPOTENCY_KEY_BYTES_MAX;
use heddle_api::{header, within};
use heddle_statemachine::{Caller, Digest, Idempotency};
use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::extract::Acting;
use crate::failure::{Answer, Failure};
use crate::server::Server;

const KEY_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A request's id only has to outlast the retries of that one request.
const REQUEST_ID_LIFETIME: Duration = Duration::from_secs(300);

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

pub(crate) fn idempotency(
    caller: &Caller,
    headers: &HeaderMap,
    request: &impl Serialize,
) -> Answer<Idempotency> {
    let (key, lifetime) = match headers.get(header::IDEMPOTENCY_KEY) {
        Some(key) => (key, KEY_LIFETIME),
        None => (&headers[header::REQUEST_ID], REQUEST_ID_LIFETIME),
    };
    within("the length of Idempotency-Key", key.len(), 1..=IDEMPOTENCY_KEY_BYTES_MAX)?;
    Ok(Idempotency {
        key: digest(&[caller.user.as_str().as_bytes(), b"\0", key.as_bytes()].concat()),
        // Of the parsed request, so that spacing and the order of fields do not count.
        request: digest_of_json(request),
        lifetime_ms: lifetime.as_millis() as u64,
    })
}

pub(crate) fn digest_of_json(value: &impl Serialize) -> Digest {
    digest(&serde_json::to_vec(value).expect("it came from JSON"))
}

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    *Sha256::digest(bytes).first_chunk().expect("it has 32 bytes")
}
