//! The handshake of a WebSocket, which a server relays and an agent answers.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::error::{ApiError, ApiResult};
use crate::relay::upgrade_headers;

const PROTOCOL: HeaderValue = HeaderValue::from_static("websocket");
const VERSION: HeaderValue = HeaderValue::from_static("13");

/// A request to open a WebSocket.
pub(crate) struct WebSocketRequest {
    /// The client's connection, once the response has been sent.
    pub client: OnUpgrade,
    key: HeaderValue,
}

/// The response that opens a WebSocket, or that refuses it.
pub(crate) struct WebSocketResponse(pub Response);

impl<S: Sync> FromRequestParts<S> for WebSocketRequest {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let is = |name, value: HeaderValue| {
            parts
                .headers
                .get(name)
                .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
        };
        let key = parts.headers.get(SEC_WEBSOCKET_KEY).cloned();
        let key = key.filter(|_| is(UPGRADE, PROTOCOL) && is(SEC_WEBSOCKET_VERSION, VERSION));
        let (key, client) = key.zip(parts.extensions.remove()).ok_or_else(|| {
            ApiError::invalid("this route needs a WebSocket, and a proxy must pass Upgrade on")
        })?;
        Ok(Self { client, key })
    }
}

impl WebSocketRequest {
    /// The headers with which to ask another process for the same WebSocket.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = upgrade_headers(Some(PROTOCOL));
        headers.extend([(SEC_WEBSOCKET_VERSION, VERSION), (SEC_WEBSOCKET_KEY, self.key.clone())]);
        headers
    }

    pub fn accept(&self) -> WebSocketResponse {
        let proof = [(SEC_WEBSOCKET_ACCEPT, derive_accept_key(self.key.as_bytes()))];
        let headers = upgrade_headers(Some(PROTOCOL));
        WebSocketResponse(
            (StatusCode::SWITCHING_PROTOCOLS, headers, proof, Body::empty()).into_response(),
        )
    }
}

impl IntoResponse for WebSocketResponse {
    fn into_response(self) -> Response {
        self.0
    }
}
