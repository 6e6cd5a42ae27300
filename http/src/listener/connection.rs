//! Serves one connection: takes its permit, does the TLS handshake, and runs HTTP on it.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use futures_util::TryFutureExt;
use heddle_api::Code;
use heddle_api::agent::POLL_PATH;
use heddle_host::Socket;
use heddle_raft::InboundConnection;
use heddle_security::Secrets;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;

use super::throttle::{PollThrottle, throttled};
use super::{ConnectionLimiter, LimiterState, plain_http};
use crate::error::{ApiError, ApiResult};

/// How long a connection over the limit stays open. That is time for one request, by which a daemon
/// identifies itself or a client learns that it is refused.
const OVER_LIMIT_TIMEOUT: Duration = Duration::from_secs(2);
const HEAD_BYTES_MAX: usize = 128 << 10;
/// A client that reads none of its response for this long is disconnected, which frees the
/// response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
const TLS_HANDSHAKE: u8 = 0x16;

/// An accepted connection. Every request has its connection as an extension.
pub(crate) struct Connection {
    pub from: SocketAddr,
    /// The local address that the peer connected to.
    pub to: SocketAddr,
    /// Caches the peer's description if the peer is a Unix user that this daemon does not serve.
    pub other_user: OnceLock<Option<String>>,
    pub limiter: ConnectionLimiter,
    pub for_raft: InboundConnection,
    peer: Mutex<(PeerKind, Option<OwnedSemaphorePermit>)>,
    counted_as_agent: OnceLock<Arc<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum PeerKind {
    Unidentified,
    OverLimit,
    Client,
    Agent,
    Server,
}

pub(super) fn start(
    limiter: &ConnectionLimiter,
    socket: Box<dyn Socket>,
    [from, to]: [SocketAddr; 2],
    router: Router,
) {
    let within_limit = limiter
        .0
        .client_permits
        .clone()
        .try_acquire_owned()
        .map(|permit| (PeerKind::Unidentified, permit));
    let over_limit = || limiter.0.over_limit_permits.clone().try_acquire_owned();
    let Ok((peer, permit)) =
        within_limit.or_else(|_| over_limit().map(|permit| (PeerKind::OverLimit, permit)))
    else {
        return;
    };
    let peer = Mutex::new((peer, Some(permit)));
    let connection = Arc::new(Connection {
        from,
        to,
        other_user: OnceLock::new(),
        limiter: limiter.clone(),
        for_raft: InboundConnection::default(),
        peer,
        counted_as_agent: OnceLock::new(),
    });
    tokio::spawn(async move {
        // I/O errors are ignored: the client notices a broken connection itself.
        tokio::select! {
            biased;
            () = connection.over_limit_timeout() => {}
            _ = throttled(connection.clone().serve(socket, router), || connection.throttle()) => {}
        }
    });
}

impl Connection {
    pub fn mark_as_agent(&self) {
        *self.peer.lock() = (PeerKind::Agent, None);
        self.counted_as_agent.get_or_init(|| self.limiter.0.agent_connections.clone());
    }

    pub fn mark_as_server(&self) {
        *self.peer.lock() = (PeerKind::Server, None);
    }

    /// Counts the connection as a client's, and fails if it is over the limit. A daemon's
    /// connection keeps its kind, because a follower forwards clients' and agents' requests over
    /// the same connections.
    pub fn admit_as_client(&self) -> ApiResult<()> {
        let (peer, permit) = &mut *self.peer.lock();
        if *peer == PeerKind::OverLimit {
            *permit =
                Some(self.limiter.0.client_permits.clone().try_acquire_owned().map_err(|_| {
                    let limit = self.limiter.0.config.connections_max;
                    ApiError::new(
                        Code::Overloaded,
                        format!("{limit} clients are connected, which is the limit"),
                    )
                })?);
        }
        if !matches!(peer, PeerKind::Agent | PeerKind::Server) {
            *peer = PeerKind::Client;
        }
        Ok(())
    }

    /// A peer that is still unidentified after a response is a client, since a daemon's first
    /// request identifies it.
    fn on_response(&self) {
        let peer = &mut self.peer.lock().0;
        if *peer == PeerKind::Unidentified {
            *peer = PeerKind::Client;
        }
    }

    /// An agent needs a second connection for its reports. A server that would run out of descriptors
    /// for those closes each after use, and so has room for twice as many agents.
    fn must_close_after_reply(&self, is_poll: bool) -> bool {
        let LimiterState { agent_connections, config, .. } = &*self.limiter.0;
        !is_poll
            && self.counted_as_agent.get().is_some()
            && Arc::strong_count(agent_connections) > config.kept_agent_connections_max
    }

    fn throttle(&self) -> Option<&PollThrottle> {
        match self.peer.lock().0 {
            PeerKind::Unidentified | PeerKind::OverLimit => {
                Some(&self.limiter.0.unidentified_throttle)
            }
            PeerKind::Client => Some(&self.limiter.0.client_throttle),
            PeerKind::Agent => Some(&self.limiter.0.agent_throttle),
            PeerKind::Server => None,
        }
    }

    async fn over_limit_timeout(&self) {
        let is_over_limit = || self.peer.lock().0 == PeerKind::OverLimit;
        if is_over_limit() {
            sleep(OVER_LIMIT_TIMEOUT).await;
        }
        if !is_over_limit() {
            std::future::pending().await
        }
    }

    async fn serve(self: Arc<Self>, socket: Box<dyn Socket>, router: Router) -> Option<()> {
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(WRITE_TIMEOUT));
        let mut socket: Box<dyn Socket> = Box::new(Box::pin(socket));
        let limiter = self.limiter.clone();
        let (mut is_closing, header_timeout) =
            (limiter.0.is_closing.subscribe(), limiter.0.config.header_timeout);
        if let Some(secrets) = limiter.secrets() {
            socket = timeout(header_timeout, tls_handshake(secrets, socket)).await.ok()??;
        }
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(self.clone());
            let is_poll = request.uri().path() == POLL_PATH;
            let (connection, reply) = (self.clone(), router.call(request));
            reply.map_ok(move |mut response| {
                connection.on_response();
                if connection.must_close_after_reply(is_poll) {
                    response
                        .headers_mut()
                        .entry(CONNECTION)
                        .or_insert(HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .max_buf_size(HEAD_BYTES_MAX);
        let mut serving =
            pin!(http.serve_connection(TokioIo::new(socket), service).with_upgrades());
        tokio::select! {
            biased;
            ended = &mut serving => return ended.ok(),
            _ = is_closing.wait_for(|&closing| closing) => {}
        }
        serving.as_mut().graceful_shutdown();
        serving.await.ok()
    }
}

async fn tls_handshake(secrets: &Secrets, socket: Box<dyn Socket>) -> Option<Box<dyn Socket>> {
    let mut socket = BufReader::new(socket);
    let first_bytes = socket.fill_buf().await.ok()?;
    if *first_bytes.first()? != TLS_HANDSHAKE {
        let response = plain_http::response_to(first_bytes);
        socket.write_all(response.as_bytes()).await.ok()?;
        return socket.shutdown().await.ok().and(None);
    }
    Some(Box::new(secrets.acceptor().accept(socket).await.ok()?))
}

pub(crate) fn connection_of(request: &axum::extract::Request) -> Arc<Connection> {
    request.extensions().get().cloned().expect("every request has a connection")
}
