//! The servers that a client knows of, and the choice of which one to try next.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use heddle_host::transport::{self, Body, Error, StreamingResponse};
use heddle_host::{Credential, SharedHost, Transport};
use http::{HeaderMap, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{BaseUrl, header};

/// A long poll looks the same as a frozen server, so a slow call probes `/healthz` at this
/// interval.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Servers {
    transport: Transport,
    known: Arc<Mutex<KnownServers>>,
}

struct KnownServers {
    /// The first URL is the one in use. A URL that fails moves to the back.
    urls: Vec<BaseUrl>,
    /// The URLs that the client was created with. They are never removed, since one may be a load
    /// balancer's.
    configured: Vec<BaseUrl>,
    /// True once any server has responded.
    has_responded: bool,
}

impl Servers {
    /// # Panics
    /// If `urls` is empty.
    pub fn new(host: SharedHost, urls: Vec<BaseUrl>) -> Self {
        assert!(!urls.is_empty(), "a client needs a server");
        let known = Arc::new(Mutex::new(KnownServers {
            configured: urls.clone(),
            urls,
            has_responded: false,
        }));
        Self { transport: Transport::new(host), known }
    }

    pub fn with_credential(self, credential: Credential) -> Self {
        Self { transport: self.transport.with_credential(credential), ..self }
    }

    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    pub fn current(&self) -> BaseUrl {
        self.known.lock().urls[0].clone()
    }

    pub fn all(&self) -> Vec<BaseUrl> {
        self.known.lock().urls.clone()
    }

    /// Makes `url` the server in use.
    pub fn prefer(&self, url: BaseUrl) {
        let urls = &mut self.known.lock().urls;
        urls.retain(|known| *known != url);
        urls.insert(0, url);
    }

    /// Switches to the next server after `url` has failed, unless another call has already
    /// switched.
    pub fn mark_failed(&self, url: &BaseUrl) {
        let urls = &mut self.known.lock().urls;
        if urls[0] == *url {
            urls.rotate_left(1);
        }
    }

    /// Adds the servers that a response's headers list, and removes the servers that have left.
    pub fn update_from_headers(&self, headers: &HeaderMap) {
        let named = headers.get(header::SERVERS).and_then(|value| value.to_str().ok());
        let named = named.unwrap_or_default().split(',').filter_map(|url| url.parse().ok());
        let named: Vec<BaseUrl> = named.collect();
        {
            let KnownServers { urls, configured: given, has_responded: answered } =
                &mut *self.known.lock();
            *answered = true;
            urls.retain(|url| named.is_empty() || named.contains(url) || given.contains(url));
        }
        self.add(named);
    }

    /// Adds servers at the back of the list, so that they are tried last.
    pub fn add(&self, more: impl IntoIterator<Item = BaseUrl>) {
        let urls = &mut self.known.lock().urls;
        for url in more {
            if !urls.contains(&url) {
                urls.push(url);
            }
        }
    }

    /// Sends `request` until a server responds with a status other than 503, and reads the whole
    /// response.
    pub async fn call(
        &self,
        request: &Request<Bytes>,
        retry_timeout: Duration,
    ) -> Result<Response<Bytes>, Error> {
        self.call_with_body(request, || transport::full(request.body().clone()), retry_timeout)
            .await
    }

    /// Like [`call`](Self::call), but streams a new `body` in each try, in place of the request's own.
    pub async fn call_with_body(
        &self,
        request: &Request<Bytes>,
        body: impl Fn() -> Body,
        retry_timeout: Duration,
    ) -> Result<Response<Bytes>, Error> {
        self.send_with_retries(request, body, retry_timeout, |url, response| async move {
            transport::collect(&url.authority(), response).await
        })
        .await
    }

    /// Like [`call`](Self::call), but returns as soon as the response's headers arrive.
    pub async fn stream(
        &self,
        request: &Request<Bytes>,
        retry_timeout: Duration,
    ) -> Result<StreamingResponse, Error> {
        let body = || transport::full(request.body().clone());
        self.send_with_retries(request, body, retry_timeout, |_, response| async { Ok(response) })
            .await
    }

    async fn send_with_retries<B, F: Future<Output = Result<Response<B>, Error>>>(
        &self,
        request: &Request<Bytes>,
        body: impl Fn() -> Body,
        retry_timeout: Duration,
        read: impl Fn(BaseUrl, StreamingResponse) -> F,
    ) -> Result<Response<B>, Error> {
        let mut first_failure = None;
        let mut failures = 0;
        loop {
            let url = self.current();
            let exchange = async {
                let sent = self.transport.send(request_for_server(request, &url).map(|_| body()));
                let response = sent.await?;
                self.update_from_headers(response.headers());
                read(url.clone(), response).await
            };
            let outcome = tokio::select! {
                outcome = exchange => outcome,
                error = self.until_unresponsive(&url) => Err(error),
            };
            let unavailable = StatusCode::SERVICE_UNAVAILABLE;
            if outcome.as_ref().is_ok_and(|response| response.status() != unavailable) {
                return outcome;
            }

            self.mark_failed(&url);
            failures += 1;
            let (answered, count) = {
                let known = self.known.lock();
                (known.has_responded, known.urls.len())
            };
            let has_time_left =
                first_failure.get_or_insert_with(Instant::now).elapsed() < retry_timeout;
            // A server that returns 503 has already waited, so give up as soon as time is out. A
            // failed connection may concern only one server, so finish trying the others first.
            let round_over = failures % count == 0;
            if outcome.is_ok() && !has_time_left {
                return outcome;
            }
            if round_over {
                // If no server has ever responded, the address is probably wrong, so fail now.
                if !has_time_left || !answered {
                    return outcome;
                }
                sleep(PAUSE_BETWEEN_ROUNDS).await;
            }
        }
    }

    async fn until_unresponsive(&self, url: &BaseUrl) -> Error {
        loop {
            sleep(PROBE_INTERVAL).await;
            let probe = request_for_server(&super::get_request("/healthz"), url);
            if let Err(error) = self.transport.call(probe, PROBE_TIMEOUT).await {
                return error;
            }
        }
    }
}

/// Returns a copy of `request` that is addressed to the server at `url`.
pub fn request_for_server(request: &Request<Bytes>, url: &BaseUrl) -> Request<Bytes> {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let mut copy = Request::new(request.body().clone());
    *copy.method_mut() = request.method().clone();
    *copy.headers_mut() = request.headers().clone();
    *copy.uri_mut() = format!("{url}{target}").parse().unwrap_or_else(|_| {
        // Only `OPTIONS *` has a target that cannot follow an authority.
        format!("{url}/").parse().expect("a base URL is a URI")
    });
    copy
}
