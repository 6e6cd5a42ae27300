//! A proxy that gives several servers one address, for `heddle dev`.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::header::UPGRADE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use heddle_api::client::Servers;
use heddle_api::exec::SESSION_TIME_MAX;
use heddle_api::{BaseUrl, Code};
use heddle_host::SharedHost;
use tokio::time::Instant;

use crate::error::{ApiError, ApiResult};
use crate::listener::local_users::{OTHER_USER, other_user};
use crate::listener::{ConnectionLimiter, connection_of};
use crate::relay;

pub fn proxy_router(host: SharedHost, limiter: ConnectionLimiter, urls: Vec<BaseUrl>) -> Router {
    let servers = Servers::new(host.clone(), urls);
    Router::new()
        .fallback(async move |request| proxy_request(&host, &limiter, &servers, request).await)
}

async fn proxy_request(
    host: &SharedHost,
    limiter: &ConnectionLimiter,
    servers: &Servers,
    mut request: Request,
) -> ApiResult<Response> {
    if let Some(user) = other_user(limiter, &request) {
        let user = HeaderValue::try_from(user).unwrap_or(HeaderValue::from_static("another user"));
        request.headers_mut().insert(OTHER_USER, user);
    }
    let protocol = request.headers().get(UPGRADE).cloned();
    let (client, connection) = (relay::take_upgrade(&mut request), connection_of(&request));
    let mut request = relay::buffer_request(host, request).await?;
    request.headers_mut().extend(relay::upgrade_headers(protocol));
    // Each server gets one try, because a running server waits for a leader itself.
    let response = servers.stream(&request, Duration::ZERO).await;
    let response = response.map_err(|error| ApiError::new(Code::NoLeader, error))?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(relay::relay_response(response));
    }
    relay::stream_response(client, response, Instant::now() + SESSION_TIME_MAX, connection)
        .map_err(|error| ApiError::new(Code::NoLeader, error))
}
