//! An agent's routes: its containers' logs, its services, its health and metrics, and the
//! NodeManager's API.

mod collector;
mod logs;
mod metrics;
mod yarn;

use axum::Router;
use axum::extract::State;
use axum::middleware::from_fn;
use axum::response::IntoResponse;
use axum::routing::get;
use heddle_api::Code;
use heddle_auxiliary::Services;
use heddle_nodeagent::Agent;

use crate::failure::{self, Answer, Failure};
use crate::layers::origin;
use crate::yarn::reword_failures;
use crate::{auxiliary, health, native};

pub fn agent_router(agent: Agent, services: Services) -> Router {
    Router::new()
        .route(native::LOG_ROUTE, get(logs::read))
        .route("/healthz", get(health::is_sound))
        .route("/readyz", get(is_ready))
        .route("/metrics", get(metrics::page))
        .merge(yarn::routes())
        .merge(collector::routes(services.clone()))
        .merge(auxiliary::routes(services))
        .fallback(failure::unknown_route)
        .method_not_allowed_fallback(failure::wrong_method)
        .layer(from_fn(origin::refuse_other_sites))
        .layer(from_fn(reword_failures))
        .with_state(agent)
}

async fn is_ready(State(agent): State<Agent>) -> Answer<impl IntoResponse> {
    match agent.silence() {
        Some(silence) => Err(Failure::new(Code::NoLeader, silence)),
        None => Ok(health::is_sound().await),
    }
}
