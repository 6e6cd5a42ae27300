//! One address in front of several replicas, for `heddle dev`.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use heddle_api::client::Servers;
use heddle_api::{BaseUrl, Code};
use heddle_host::SharedHost;

use crate::failure::{Answer, Failure};
use crate::relay;

pub fn proxy_router(host: SharedHost, replicas: Vec<BaseUrl>) -> Router {
    let servers = Servers::new(host.clone(), replicas);
    Router::new().fallback(async move |request| pass_on(&host, &servers, request).await)
}

async fn pass_on(host: &SharedHost, servers: &Servers, request: Request) -> Answer<Response> {
    let request = relay::repeatable(host, request).await?;
    // Each replica gets one try. A replica that is up does the waiting for a leader itself.
    let response = servers.stream(&request, Duration::ZERO).await;
    response.map(relay::passed_back).map_err(|error| Failure::new(Code::NoLeader, error))
}
