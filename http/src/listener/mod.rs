//! A daemon's port: TLS, and the limits that keep clients from crowding out other daemons.
//!
//! Clients and daemons share one port, and only a request shows which has connected. So a
//! connection counts as a client's until it calls a route for daemons. A connection over the limit
//! may still send one request, so that a daemon can identify itself.

mod connection;
pub(crate) mod local_users;
mod plain_http;
mod reply_budget;
mod request_metrics;
mod throttle;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures_util::StreamExt;
use heddle_api::Code;
use heddle_host::Listener;
use heddle_security::{AuditLog, Secrets};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

pub(crate) use self::connection::{Connection, connection_of};
use self::local_users::LocalUsers;
pub(crate) use self::reply_budget::HeldBytes;
use self::reply_budget::ReplyBudget;
pub(crate) use self::request_metrics::RequestMetrics;
use self::throttle::PollThrottle;
use crate::error::{ApiError, ApiResult};

/// Accepting fails mostly for want of file descriptors, and retrying at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How long shutdown waits for open requests. A slower request is a long poll, which its client
/// will send again.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Port {
    pub listener: Box<dyn Listener>,
    pub limiter: ConnectionLimiter,
}

pub struct ListenerConfig {
    /// Secrets turn on TLS and authentication.
    pub secrets: Option<Secrets>,
    /// Without secrets or `--insecure`, this keeps the machine's other users out.
    pub local_users: Option<LocalUsers>,
    /// Extra host names, in lower case, that the `Host` header may have when there are no secrets.
    pub allowed_hosts: Vec<String>,
    pub audit: AuditLog,
    pub connections_max: usize,
    /// With more connections of agents than this, only those that poll are kept alive.
    pub kept_agent_connections_max: usize,
    pub requests_per_user_max: usize,
    pub header_timeout: Duration,
    /// How many connections of each kind (client, agent, unidentified) may be polled at once.
    pub workers: usize,
}

/// A handle to what a port's connections share: its configuration, limits and request metrics.
#[derive(Clone)]
pub struct ConnectionLimiter(pub(crate) Arc<LimiterState>);

pub(crate) struct LimiterState {
    pub config: ListenerConfig,
    pub request_metrics: RequestMetrics,
    pub reply_budget: ReplyBudget,
    client_permits: Arc<Semaphore>,
    /// Permits for connections over the limit, which may stay only until they identify themselves.
    over_limit_permits: Arc<Semaphore>,
    /// Each agent's connection holds a clone.
    agent_connections: Arc<()>,
    /// Unidentified connections have their own throttle, since one may be a server asking for a
    /// vote.
    unidentified_throttle: PollThrottle,
    client_throttle: PollThrottle,
    agent_throttle: PollThrottle,
    open_requests: Mutex<BTreeMap<String, usize>>,
    /// Each connection holds a receiver, so the channel closes when the last connection has ended.
    is_closing: watch::Sender<bool>,
}

impl ListenerConfig {
    pub const CONNECTIONS_DEFAULT: usize = 20_000;
    pub const REQUESTS_PER_USER_DEFAULT: usize = 4096;
}

impl Default for ListenerConfig {
    fn default() -> Self {
        Self {
            secrets: None,
            local_users: None,
            allowed_hosts: Vec::new(),
            audit: AuditLog::default(),
            connections_max: Self::CONNECTIONS_DEFAULT,
            kept_agent_connections_max: usize::MAX,
            requests_per_user_max: Self::REQUESTS_PER_USER_DEFAULT,
            header_timeout: Duration::from_secs(30),
            workers: 4,
        }
    }
}

impl From<Box<dyn Listener>> for Port {
    fn from(listener: Box<dyn Listener>) -> Self {
        Self { listener, limiter: ConnectionLimiter::new(ListenerConfig::default()) }
    }
}

impl Port {
    pub async fn serve(self, router: Router) -> Infallible {
        let Self { mut listener, limiter } = self;
        let mut is_closing = limiter.0.is_closing.subscribe();
        loop {
            let accepted = tokio::select! {
                biased;
                _ = is_closing.wait_for(|&closing| closing) => break,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, ends)) => connection::start(&limiter, socket, ends, router.clone()),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop((listener, is_closing));
        std::future::pending().await
    }
}

impl ConnectionLimiter {
    pub fn new(rules: ListenerConfig) -> Self {
        Self(Arc::new(LimiterState {
            request_metrics: RequestMetrics::default(),
            reply_budget: ReplyBudget::default(),
            client_permits: Arc::new(Semaphore::new(rules.connections_max)),
            over_limit_permits: Arc::new(Semaphore::new((rules.connections_max / 2).max(256))),
            agent_connections: Arc::default(),
            unidentified_throttle: PollThrottle::new(rules.workers),
            client_throttle: PollThrottle::new(rules.workers),
            agent_throttle: PollThrottle::new(rules.workers),
            open_requests: Mutex::default(),
            is_closing: watch::Sender::new(false),
            config: rules,
        }))
    }

    /// Stops accepting requests, waits briefly for the open ones, and flushes the audit log.
    pub async fn close(&self) {
        if !self.0.is_closing.send_replace(true) {
            let _ = timeout(SHUTDOWN_TIMEOUT, self.0.is_closing.closed()).await;
        }
        let _ = timeout(SHUTDOWN_TIMEOUT, self.0.config.audit.flush()).await;
    }

    pub(crate) fn secrets(&self) -> Option<&Secrets> {
        self.0.config.secrets.as_ref()
    }

    pub(crate) fn client_connections(&self) -> usize {
        self.0.config.connections_max - self.0.client_permits.available_permits()
    }

    /// The longest that an agent may have been kept waiting since the last call.
    pub(crate) fn take_agents_delay(&self) -> Duration {
        self.0
            .agent_throttle
            .take_longest_wait()
            .max(self.0.unidentified_throttle.take_longest_wait())
    }

    /// Counts an open request against `account` until the guard is dropped.
    pub(crate) fn open_request(&self, account: String) -> ApiResult<OpenRequest> {
        let (counts, limit) =
            (&mut *self.0.open_requests.lock(), self.0.config.requests_per_user_max);
        let count = counts.entry(account.clone()).or_default();
        if *count >= limit {
            let detail =
                format!("{account} has {limit} requests open on this server, which is the limit");
            return Err(ApiError::new(Code::TooManyRequests, detail));
        }
        *count += 1;
        Ok(OpenRequest(self.clone(), account))
    }
}

pub struct OpenRequest(ConnectionLimiter, String);

impl OpenRequest {
    /// Keeps the request open for as long as a streamed `response` lasts. A body of known length is
    /// left as it is, since a stream would lose its `Content-Length`.
    pub(crate) fn hold_while_streaming(self: Arc<Self>, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        hold_until_sent(response, self)
    }
}

/// Drops `guard` only when the body of `response` has been sent or abandoned.
fn hold_until_sent(response: Response, guard: impl Send + 'static) -> Response {
    response
        .map(|body| Body::from_stream(body.into_data_stream().map(move |piece| (piece, &guard).0)))
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let counts = &mut *self.0.0.open_requests.lock();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}
