//! Extractors for a request's path, query and body. Each error names the part that is invalid.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::header::{ACCEPT, AsHeaderName, CONTENT_LENGTH, EXPECT, USER_AGENT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use heddle_api::limits::BODY_BYTES_MAX;
use heddle_api::{Code, quoted};
use heddle_host::text;
use heddle_server::{Server, history};
use heddle_statemachine::State;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::error::{ApiError, ApiResult};

pub(crate) const USER_PARAMETER: &str = "user.name";
pub(crate) const STALE_PARAMETER: &str = "stale";
/// How long the rest of an oversize body is read and dropped. A client that is cut off while it
/// sends sees a reset, and never the 413.
pub(crate) const DRAIN_TIME: Duration = Duration::from_secs(2);
/// The time allowed for a body to arrive is this, plus a second per megabyte of the route's limit.
const BODY_TIME_MIN: Duration = Duration::from_secs(29);

/// The path's parameters. Unlike axum's `Path`, it rejects a request with a [`ApiError`].
pub(crate) struct PathParameters<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for PathParameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        use axum::extract::path::ErrorKind::DeserializeError;
        use axum::extract::rejection::PathRejection::FailedToDeserializePathParams;
        match Path::from_request_parts(parts, state).await {
            Ok(Path(ids)) => Ok(Self(ids)),
            Err(FailedToDeserializePathParams(error)) => Err(match error.into_kind() {
                DeserializeError { message, .. } => ApiError::invalid(message),
                kind => ApiError::invalid(kind),
            }),
            Err(other) => Err(ApiError::new(Code::Internal, other)),
        }
    }
}

pub(crate) fn query_pairs(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// Returns `None` if the header is absent or does not parse.
pub(crate) fn parsed_header<T: FromStr>(headers: &HeaderMap, name: impl AsHeaderName) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// True if a browser wants to show the reply as a page. Java's client asks for HTML too.
pub(crate) fn is_from_browser(headers: &HeaderMap) -> bool {
    let text = |name| parsed_header::<String>(headers, name).unwrap_or_default();
    text(ACCEPT).contains("text/html") && !text(USER_AGENT).starts_with("Java")
}

/// The query parameters, except `user.name` and `stale`, which every route accepts.
pub(crate) struct QueryParameters<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for QueryParameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let own = query_pairs(&parts.uri)
            .filter(|(name, _)| ![USER_PARAMETER, STALE_PARAMETER].contains(&&**name));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(own).finish();
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        let parsed = serde_path_to_error::deserialize(pairs);
        parsed
            .map(Self)
            .map_err(|error| ApiError::invalid(format!("in the query: {}", truncate_error(&error))))
    }
}

/// For routes that take no parameters of their own.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, description = "")]
pub(crate) struct Nothing {}

/// A JSON body, whatever its Content-Type says, since `curl -d` gives the wrong one. An empty body
/// counts as `{}`.
pub(crate) struct JsonBody<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let (parts, body) = request.into_parts();
        parse_json(&read_body(&parts.headers, body, BODY_BYTES_MAX).await?).map(Self)
    }
}

/// A body of UTF-8 text, such as a configuration file.
pub(crate) struct TextBody(pub String);

impl<S: Send + Sync> FromRequest<S> for TextBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let (parts, body) = request.into_parts();
        let body = read_body(&parts.headers, body, BODY_BYTES_MAX).await?;
        Ok(Self(decode(&body)?.into_owned()))
    }
}

/// A body as text, with U+FFFD for malformed bytes. The parser must refuse those where they matter.
pub(crate) struct LossyTextBody(pub String);

impl<S: Send + Sync> FromRequest<S> for LossyTextBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let (parts, body) = request.into_parts();
        let body = read_body(&parts.headers, body, BODY_BYTES_MAX).await?;
        Ok(Self(text::decode_lossy(&body).into_owned()))
    }
}

pub(crate) fn decode(body: &[u8]) -> ApiResult<Cow<'_, str>> {
    text::decode(body)
        .map_err(|why| ApiError::new(Code::MalformedRequest, format!("the body: {why}")))
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> ApiResult<T> {
    let malformed =
        |cause| ApiError::new(Code::MalformedRequest, format!("the body is not {cause}"));
    let body = decode(body)?;
    let body = match body.trim_ascii_end() {
        "" => "{}",
        // serde would fill a struct from a list, by position.
        body if body.trim_ascii_start().starts_with('[') => {
            return Err(malformed("a JSON object".into()));
        }
        body => body,
    };
    // Tracking the path doubles the time, so only a body that has an error is parsed with it.
    if let Ok(value) = serde_json::from_str(body) {
        return Ok(value);
    }
    let mut json = serde_json::Deserializer::from_str(body);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        if error.inner().is_data() {
            ApiError::invalid(truncate_error(&error))
        } else {
            malformed(format!("JSON: {}", error.inner()))
        }
    })?;
    json.end().map(|()| value).map_err(|error| malformed(format!("JSON: {error}")))
}

/// Parses a JSON array that another daemon sent. [`parse_json`] refuses arrays.
pub(crate) fn parse_json_array<T: DeserializeOwned>(body: &[u8]) -> ApiResult<Vec<T>> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::new(Code::MalformedRequest, truncate_error(&error)))
}

/// Truncates an error message, since serde quotes the offending text however long it is.
fn truncate_error(error: &impl ToString) -> String {
    const BYTES_MAX: usize = 1024;
    let text = error.to_string();
    match text.len() > BYTES_MAX {
        true => format!("{}…", &text[..text.floor_char_boundary(BYTES_MAX)]),
        false => text,
    }
}

pub(crate) async fn read_body(
    headers: &HeaderMap,
    body: Body,
    bytes_max: usize,
) -> ApiResult<Bytes> {
    let too_large = async |mut rest: BodyDataStream, is_being_sent| {
        let drain = async { while let Some(Ok(_)) = rest.next().await {} };
        if is_being_sent {
            let _ = tokio::time::timeout(DRAIN_TIME, drain).await;
        }
        Err(ApiError::new(
            Code::BodyTooLarge,
            format!("the body is over the limit of {bytes_max} bytes"),
        ))
    };
    let (mut chunks, mut bytes) = (body.into_data_stream(), BytesMut::new());
    let declared = parsed_header(headers, CONTENT_LENGTH);
    if declared.is_some_and(|length: usize| length > bytes_max) {
        return too_large(chunks, !headers.contains_key(EXPECT)).await;
    }
    let time = BODY_TIME_MIN + Duration::from_secs((bytes_max >> 20) as u64);
    let (deadline, timed_out) = (Instant::now() + time, |_| {
        ApiError::new(Code::RequestTimeout, format!("the body took over {time:?}"))
    });
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(timed_out)? {
        let chunk = chunk.map_err(|error| ApiError::new(Code::MalformedRequest, error))?;
        if bytes.len() + chunk.len() > bytes_max {
            return too_large(chunks, true).await;
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.freeze())
}

/// True if the request has `?stale=true`, which lets any server answer from its own state.
pub(crate) fn accepts_stale(uri: &Uri) -> ApiResult<bool> {
    match query_pairs(uri).find(|(name, _)| name == STALE_PARAMETER) {
        None => Ok(false),
        Some((_, value)) => value.parse().map_err(|_| {
            ApiError::invalid(format!("stale must be true or false, not {}", quoted(&value)))
        }),
    }
}

/// The state, including every write that was acknowledged before the request. With `?stale=true`, or
/// when a timeline server answers from history, it is this server's own state, which may be behind.
pub(crate) struct CurrentState(pub State);

impl FromRequestParts<Server> for CurrentState {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> ApiResult<Self> {
        Ok(Self(match accepts_stale(&parts.uri)? || history::is_without_leader() {
            true => server.replica.read_stale(),
            false => server.replica.read().await?,
        }))
    }
}
