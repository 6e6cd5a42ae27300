//! One request on a connection of its own, so that an idle client holds no sockets or buffers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use heddle_host::{SharedHost, Socket, describe, tls};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::Url;
use crate::error::Error;
use crate::limits::{CONNECT_TIMEOUT, STALL_TIMEOUT};

const BUFFER_BYTES_MAX: usize = 128 << 10;

/// Cheap to make and to clone. It reads the root certificates when it first needs them.
#[derive(Clone)]
pub struct Client {
    pub(crate) host: SharedHost,
    pub(crate) stall_timeout: Duration,
    tls: Arc<OnceCell<TlsConnector>>,
}

pub enum Failure {
    /// Another try may do better.
    Passing(String),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl Client {
    pub fn new(host: SharedHost) -> Self {
        Self { host, stall_timeout: STALL_TIMEOUT, tls: Arc::default() }
    }

    /// How long a server may send nothing.
    pub fn with_stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// Posts `json` once, and follows no redirect. Credentials in the URL go as Basic ones.
    pub async fn post_json(&self, url: &Url, json: impl Into<Bytes>) -> Result<StatusCode, Error> {
        let headers = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        let sent = self.send(Method::POST, url, headers.into_iter().collect(), json.into()).await;
        sent.map(|response| response.status()).map_err(|failure| failure.about(url))
    }

    /// Sends any request once, and follows no redirect.
    pub async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let (head, body) = request.into_parts();
        let url: Url = head.uri.to_string().parse().map_err(Error::task)?;
        self.send(head.method, &url, head.headers, body).await.map_err(|it| it.about(&url))
    }

    /// Waits for the head of the reply. The connection ends with its body.
    pub(crate) async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Failure> {
        headers.extend(url.authorization().map(|value| (AUTHORIZATION, value)));
        let request = Request::builder().method(method).uri(url.target());
        let request = request.header(HOST, url.authority());
        let request = request.header(USER_AGENT, concat!("heddle/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(Full::new(body)).map_err(Error::task)?;
        request.headers_mut().extend(headers);

        let exchange = async {
            let socket = TokioIo::new(self.connect(url).await?);
            let handshake = http1::Builder::new().max_buf_size(BUFFER_BYTES_MAX).handshake(socket);
            let (mut sender, connection) = handshake.await.map_err(Failure::broken)?;
            tokio::spawn(connection);
            sender.send_request(request).await.map_err(Failure::broken)
        };
        self.unless_stalled(exchange).await?
    }

    pub(crate) async fn unless_stalled<T>(
        &self,
        step: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let stalled = |_| format!("the server sent nothing for {:?}", self.stall_timeout);
        timeout(self.stall_timeout, step).await.map_err(stalled).map_err(Failure::Passing)
    }

    async fn connect(&self, url: &Url) -> Result<Box<dyn Socket>, Failure> {
        let unreachable = |error: io::Error| Failure::Passing(format!("cannot connect: {error}"));
        let connected = timeout(CONNECT_TIMEOUT, self.host.connect(url.address())).await;
        let socket = connected.unwrap_or_else(|late| Err(late.into())).map_err(unreachable)?;
        if !url.is_secure() {
            return Ok(socket);
        }
        let trust = self.tls.get_or_try_init(|| self.host.unblock(tls::trusting_the_system));
        match tls::connect(trust.await.map_err(Error::task)?, url.host(), socket).await {
            Ok(socket) => Ok(socket),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(Error::task(format!("TLS failed: {error}")).into())
            }
            Err(error) => Err(unreachable(error)),
        }
    }
}

impl Failure {
    pub fn broken(error: hyper::Error) -> Self {
        Self::Passing(describe(&error))
    }

    fn about(self, url: &Url) -> Error {
        match self {
            Self::Passing(why) => Error::task(why).about(url),
            Self::Lasting(error) => error.about(url),
        }
    }
}
