//! Heddle's HTTP layer: the listener, authentication, and the routes of servers and agents.
//!
//! A server offers two APIs over the same state: `v1/` is Heddle's own, and `yarn/` is compatible
//! with Hadoop YARN's. A handler parses the request, calls `heddle-server`, and renders the result
//! or a `ApiError`. `internal/` has the routes that daemons call on each other, and `agent/` has the
//! routes that an agent serves.
//!
//! Start at `router.rs`, which wraps each `Route` in middleware. `auth/` checks the caller against
//! the route's policy. `middleware/forward.rs` then sends most requests to the leader, so their
//! handlers can assume that they run there. `v1/mod.rs` is a typical table of routes.

// YARN's application has more fields than `json!` can take by default.
#![recursion_limit = "256"]

mod agent;
mod auth;
mod auxiliary;
mod error;
mod extract;
mod health;
mod idempotency;
mod internal;
mod listener;
mod metrics;
mod middleware;
mod openapi;
mod pages;
mod proxy;
mod relay;
mod reply;
mod route;
mod router;
mod service_caller;
mod timeline_body;
mod timeline_uid;
mod transfer;
mod ui;
mod v1;
mod websocket;
mod yarn;

pub use listener::local_users::LocalUsers;
pub use listener::{ConnectionLimiter, ListenerConfig, Port};
pub use pages::serve_pages;
pub use proxy::proxy_router;
pub use router::{agent_router, agent_routes, server_router, server_routes};
