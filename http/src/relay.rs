//! Relays a request to another process, and its response back to the client.
//!
//! A request to another daemon is buffered, so that it can be sent again. [`stream`] buffers
//! nothing, and passes `Upgrade`.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRANSFER_ENCODING, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use heddle_api::header;
use heddle_api::limits::BODY_BYTES_MAX;
use heddle_host::transport::StreamingResponse;
use heddle_host::{SharedHost, Socket};
use hyper::client::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::ApiResult;
use crate::extract::read_body;

/// How long a streamed request may take to be sent and to get the head of its response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a streamed exchange may last. A caller's rights are checked only when it begins.
const STREAM_TIME_MAX: Duration = Duration::from_secs(3600);

/// Sends `request` over `socket`, and streams both bodies. If both ends agree to an `Upgrade`, their
/// connections are joined. `permit` is held until the exchange is over.
pub(crate) async fn stream(
    socket: Box<dyn Socket>,
    mut request: Request,
    permit: impl Send + 'static,
) -> io::Result<Response> {
    let deadline = Instant::now() + STREAM_TIME_MAX;
    let client = take_upgrade(&mut request);

    let (mut sender, connection) =
        http1::handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
    // The connection outlasts the deadline, so that a late body ends with an error, and never as if
    // it were complete.
    tokio::spawn(timeout_at(deadline + RESPONSE_TIMEOUT, connection.with_upgrades()));
    let response = timeout(RESPONSE_TIMEOUT, sender.send_request(request)).await;
    let late = |_| io::Error::other(format!("no answer in {RESPONSE_TIMEOUT:?}"));
    let response = response.map_err(late)?.map_err(io::Error::other)?;
    stream_response(client, response, deadline, permit)
}

/// Removes the hop-by-hop headers, except those that ask for an `Upgrade`. Returns the client's future
/// connection if it has asked for one.
pub(crate) fn take_upgrade<B>(request: &mut Request<B>) -> Option<OnUpgrade> {
    let protocol = request.headers().get(UPGRADE).cloned();
    let client = request.extensions_mut().remove::<OnUpgrade>().filter(|_| protocol.is_some());
    strip_hop_headers(request.headers_mut());
    request.headers_mut().extend(upgrade_headers(protocol));
    client
}

/// The second half of [`stream`], for a request that has been sent already.
pub(crate) fn stream_response(
    client: Option<OnUpgrade>,
    mut response: StreamingResponse,
    deadline: Instant,
    permit: impl Send + 'static,
) -> io::Result<Response> {
    // The client's connection has a version of its own.
    *response.version_mut() = Default::default();

    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(relay_response(response).map(|body| with_deadline(body, deadline, permit)));
    }
    let client = client.ok_or_else(|| io::Error::other("it switched protocols unasked"))?;
    let (peer, protocol) = (hyper::upgrade::on(&mut response), response.headers().get(UPGRADE));
    let agreed = upgrade_headers(protocol.cloned());
    tokio::spawn(timeout_at(deadline, join_connections(client, peer, permit)));
    let mut response = relay_response(response).map(|_| Body::empty());
    response.headers_mut().extend(agreed);
    Ok(response)
}

pub(crate) fn upgrade_headers(protocol: Option<HeaderValue>) -> HeaderMap {
    let headers =
        |protocol| [(CONNECTION, HeaderValue::from_static("upgrade")), (UPGRADE, protocol)];
    protocol.into_iter().flat_map(headers).collect()
}

fn with_deadline(body: Body, deadline: Instant, permit: impl Send + 'static) -> Body {
    let start = (body.into_data_stream(), permit);
    Body::from_stream(stream::try_unfold(start, move |(mut chunks, permit)| async move {
        let chunk = timeout_at(deadline, chunks.next()).await?.transpose();
        io::Result::Ok(chunk.map_err(io::Error::other)?.map(|chunk| (chunk, (chunks, permit))))
    }))
}

/// Errors are dropped, since each end notices a broken connection itself.
async fn join_connections(client: OnUpgrade, peer: OnUpgrade, _permit: impl Send) {
    if let Ok((client, peer)) = tokio::try_join!(client, peer) {
        let (mut client, mut peer) = (TokioIo::new(client), TokioIo::new(peer));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut peer).await;
    }
}

/// Reads `request` whole and gives it an id, after which it can safely be sent more than once.
pub(crate) async fn buffer_request(
    host: &SharedHost,
    request: Request,
) -> ApiResult<Request<Bytes>> {
    let (mut parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, BODY_BYTES_MAX).await?;
    strip_hop_headers(&mut parts.headers);
    parts.headers.remove(CONTENT_LENGTH);
    let new_id = || HeaderValue::try_from(host.unique_name()).expect("the name is hexadecimal");
    parts.headers.entry(header::REQUEST_ID).or_insert_with(new_id);
    parts.extensions.insert(BufferedBody(body.clone()));
    Ok(Request::from_parts(parts, body))
}

/// Marks a reply whose body is read from another daemon only as fast as the client takes it.
#[derive(Clone)]
pub(crate) struct Relayed;

pub(crate) fn relay_response(mut response: StreamingResponse) -> Response {
    strip_hop_headers(response.headers_mut());
    response.extensions_mut().insert(Relayed);
    response.map(Body::new)
}

/// Hop-by-hop headers describe one connection, so a proxy must not pass them on.
fn strip_hop_headers(headers: &mut HeaderMap) {
    for name in [CONNECTION, EXPECT, TE, TRANSFER_ENCODING, UPGRADE] {
        headers.remove(name);
    }
    headers.remove("keep-alive");
}

/// A request extension with the buffered body, from which the idempotency digest is computed.
#[derive(Clone)]
pub(crate) struct BufferedBody(pub Bytes);
