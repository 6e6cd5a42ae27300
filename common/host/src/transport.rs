//! HTTP/1.1, with or without TLS, over a [`Host`](crate::Host)'s sockets, with kept-alive
//! connections.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::AUTHORIZATION;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::timeout;

use crate::{SharedHost, Socket, tls};

/// Long enough for one lost SYN, which Linux sends again after a second.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_CONNECTIONS_PER_HOST_MAX: usize = 256;
const REPLY_BYTES_MAX: usize = 1 << 30;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;
/// The bytes of a file or a body that may be too large for memory.
pub type Chunks = BoxStream<'static, io::Result<Bytes>>;
pub type StreamingResponse = Response<Incoming>;

/// A failed request. Unless `is_connect_failure` is set, the server may have received the request.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{address}: {cause}")]
pub struct Error {
    address: String,
    cause: String,
    pub is_connect_failure: bool,
}

impl Error {
    pub fn timeout(address: impl ToString, after: Duration) -> Self {
        Self {
            address: address.to_string(),
            cause: format!("no answer in {after:?}"),
            is_connect_failure: false,
        }
    }

    /// Keeps only the root cause, because the outer layers of hyper's errors only say which step
    /// failed.
    fn new(address: &str, mut error: &(dyn std::error::Error + 'static)) -> Self {
        while let Some(cause) = error.source() {
            error = cause;
        }
        Self { address: address.to_owned(), cause: error.to_string(), is_connect_failure: false }
    }
}

/// The source of a program's bearer token. The token is fetched for each request, since it may be
/// replaced.
#[derive(Clone, Default)]
pub struct Credential(Option<Arc<dyn Fn(Option<u64>) -> String + Send + Sync>>);

impl Credential {
    /// `token` receives the current time if [`Self::with_clock`] has set a clock.
    pub fn new(token: impl Fn(Option<u64>) -> String + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(token)))
    }

    /// Sets the clock for making tokens. A server needs this, because its tokens must use cluster
    /// time.
    pub fn with_clock(self, now_ms: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        self.0.map(|token| Self::new(move |_| token(Some(now_ms())))).unwrap_or_default()
    }

    /// Returns the value for the `Authorization` header.
    pub fn header(&self) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.0.as_ref()?(None))).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Credential")
    }
}

#[derive(Clone)]
pub struct Transport {
    client: Client<Connector, Body>,
    credential: Credential,
}

impl Transport {
    pub fn new(host: SharedHost) -> Self {
        let client = Client::builder(TokioExecutor::new())
            // The pool's timer reads a clock that the simulator does not control.
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(IDLE_CONNECTIONS_PER_HOST_MAX)
            .build(Connector { host });
        Self { client, credential: Credential::default() }
    }

    /// Sends `credential` with each request that has no `Authorization` header, but only over TLS.
    pub fn with_credential(self, credential: Credential) -> Self {
        Self { credential, ..self }
    }

    /// Sends a request and waits for the head of its reply, with no deadline.
    pub async fn send(&self, mut request: Request<Body>) -> Result<StreamingResponse, Error> {
        let address = address_of(request.uri());
        if let Some(token) = is_secure(request.uri()).then(|| self.credential.header()).flatten() {
            request.headers_mut().entry(AUTHORIZATION).or_insert(token);
        }
        let failed = |error: hyper_util::client::legacy::Error| Error {
            is_connect_failure: error.is_connect(),
            ..Error::new(&address, &error)
        };
        self.client.request(request).await.map_err(failed)
    }

    /// Sends a request and reads the whole response. `deadline` applies to the head and then to
    /// each chunk of the body, because one deadline for the whole would fail a large response on
    /// every try.
    pub async fn call(
        &self,
        request: Request<Bytes>,
        deadline: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let address = address_of(request.uri());
        let timed_out = |_| Error::timeout(&address, deadline);
        let response =
            timeout(deadline, self.send(request.map(full))).await.map_err(timed_out)??;
        let (head, body) = response.into_parts();
        let (mut body, mut bytes) = (Limited::new(body, REPLY_BYTES_MAX), Vec::new());
        while let Some(frame) = timeout(deadline, body.frame()).await.map_err(timed_out)? {
            let frame = frame.map_err(|error| Error::new(&address, &*error))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        Ok(Response::from_parts(head, bytes.into()))
    }
}

pub fn full(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// Returns a body that is sent as `chunks` produces it.
pub fn streamed(chunks: Chunks) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data).err_into()).boxed_unsync()
}

/// Returns the body of a response from `address`. It fails if no chunk comes within `deadline`.
pub fn chunks_of(address: String, response: StreamingResponse, deadline: Duration) -> Chunks {
    let next = move |(address, mut response): (String, StreamingResponse)| async move {
        let chunk = next_chunk(&address, &mut response, deadline).await;
        Ok(chunk.map_err(io::Error::other)?.map(|chunk| (chunk, (address, response))))
    };
    stream::try_unfold((address, response), next).boxed()
}

/// Reads the rest of a reply from `address`.
pub async fn collect(address: &str, response: StreamingResponse) -> Result<Response<Bytes>, Error> {
    let (head, body) = response.into_parts();
    match Limited::new(body, REPLY_BYTES_MAX).collect().await {
        Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
        Err(error) => Err(Error::new(address, &*error)),
    }
}

/// Returns the next chunk of a response from `address`, or `None` at its end.
pub async fn next_chunk(
    address: &str,
    response: &mut StreamingResponse,
    deadline: Duration,
) -> Result<Option<Bytes>, Error> {
    let frame = timeout(deadline, response.body_mut().frame()).await;
    let frame = frame.map_err(|_| Error::timeout(address, deadline))?.transpose();
    let frame = frame.map_err(|error| Error::new(address, &error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn address_of(uri: &Uri) -> String {
    let default_port = if is_secure(uri) { 443 } else { 80 };
    format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port))
}

fn is_secure(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

#[derive(Clone)]
struct Connector {
    host: SharedHost,
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Socket>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let host = self.host.clone();
        Box::pin(async move {
            let mut socket = timeout(CONNECT_TIMEOUT, host.connect(address_of(&uri))).await??;
            if is_secure(&uri) {
                let (trust, name) = (host.tls_connector()?, uri.host().unwrap_or_default());
                socket = timeout(HANDSHAKE_TIMEOUT, tls::connect(&trust, name, socket)).await??;
            }
            Ok(TokioIo::new(socket))
        })
    }
}

/// hyper's connection pool requires this trait of a socket.
impl Connection for Box<dyn Socket> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
