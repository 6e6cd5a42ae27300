//! Response types. Each fixes a status and a content type, from which the OpenAPI file is derived.

use axum::Json;
use axum::body::Body;
use axum::http::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HeaderName, LOCATION, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use heddle_api::{BaseUrl, ContainerId, LogEvent, header};
use serde::Serialize;

use crate::extract::parsed_header;

pub(crate) struct Created<T>(pub T);

/// Like [`Created`], with a `Location` header that gives the new resource's path.
pub(crate) struct CreatedWithLocation<T> {
    pub path: String,
    pub created: T,
}

pub(crate) struct Accepted<T>(pub T);

/// 202 while a change is under way, and 200 once it is done.
pub(crate) struct OkOrAccepted<T> {
    pub is_done: bool,
    pub body: T,
}

pub(crate) struct Toml(pub String);

pub(crate) enum JsonOrCsv<T> {
    Json(T),
    Csv(String),
}

/// A binary response. It wraps a whole `Response` because it may be relayed from another server.
pub(crate) struct Binary(pub Response);

/// A chunk of a log. It wraps a whole `Response` because it may be relayed from an agent.
pub(crate) struct LogResponse(pub Response);

/// A stream of log events, as one line of JSON each.
pub(crate) struct LogEventLines(Body);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl<T: Serialize> IntoResponse for CreatedWithLocation<T> {
    fn into_response(self) -> Response {
        ([(LOCATION, self.path)], Created(self.created)).into_response()
    }
}

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

impl<T: Serialize> IntoResponse for OkOrAccepted<T> {
    fn into_response(self) -> Response {
        let status = if self.is_done { StatusCode::OK } else { StatusCode::ACCEPTED };
        (status, Json(self.body)).into_response()
    }
}

impl Toml {
    pub const MEDIA_TYPE: &str = "application/toml";
}

impl IntoResponse for Toml {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, Self::MEDIA_TYPE)], self.0).into_response()
    }
}

impl<T: Serialize> IntoResponse for JsonOrCsv<T> {
    fn into_response(self) -> Response {
        match self {
            Self::Json(body) => Json(body).into_response(),
            Self::Csv(text) => ([(CONTENT_TYPE, "text/csv; charset=utf-8")], text).into_response(),
        }
    }
}

impl Binary {
    pub const MEDIA_TYPE: &str = "application/octet-stream";

    pub fn new(body: Body) -> Self {
        Self(([(CONTENT_TYPE, Self::MEDIA_TYPE)], body).into_response())
    }
}

impl IntoResponse for Binary {
    fn into_response(self) -> Response {
        self.0
    }
}

impl IntoResponse for LogResponse {
    fn into_response(self) -> Response {
        self.0
    }
}

impl LogEventLines {
    pub const MEDIA_TYPE: &str = "application/x-ndjson";

    /// An empty batch becomes an empty line.
    pub fn new(batches: impl Stream<Item = Vec<LogEvent>> + Send + 'static) -> Self {
        Self(Body::from_stream(batches.map(|events| {
            let lines = events.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>();
            lines.map(|lines| lines.join("\n") + "\n")
        })))
    }
}

impl IntoResponse for LogEventLines {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, Self::MEDIA_TYPE)], self.0).into_response()
    }
}

/// Headers that stop a browser from rendering a task's output as a web page.
pub const PLAIN_TEXT: [(HeaderName, &str); 2] =
    [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];

/// The container that a log belongs to, and where the log is read from.
pub struct LogOrigin<'a> {
    pub container: ContainerId,
    pub node_url: &'a BaseUrl,
    /// `LOCAL` or `AGGREGATED`.
    pub aggregation_type: &'static str,
    pub is_running: bool,
}

pub struct LogChunkHeaders {
    /// The number of bytes that were discarded between the requested offset and this chunk.
    pub dropped: u64,
    pub length: u64,
    pub next_offset: u64,
    /// True if the log has ended and this is its last chunk.
    pub complete: bool,
}

impl LogChunkHeaders {
    /// Returns `None` if the headers are not those of a chunk of a log.
    pub fn parse(headers: &HeaderMap) -> Option<Self> {
        Some(Self {
            dropped: parsed_header(headers, header::LOG_DROPPED)?,
            length: parsed_header(headers, CONTENT_LENGTH)?,
            next_offset: parsed_header(headers, header::LOG_OFFSET)?,
            complete: parsed_header(headers, header::LOG_COMPLETE)?,
        })
    }

    pub fn with_body(self, body: Body) -> Response {
        let position = [
            (CONTENT_LENGTH.as_str(), self.length.to_string()),
            (header::LOG_OFFSET, self.next_offset.to_string()),
            (header::LOG_COMPLETE, self.complete.to_string()),
            (header::LOG_DROPPED, self.dropped.to_string()),
        ];
        (PLAIN_TEXT, position, body).into_response()
    }
}
