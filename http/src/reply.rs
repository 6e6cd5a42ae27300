//! Replies whose type tells their status and their content, so that the OpenAPI file can too.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub(crate) struct Created<T>(pub T);

/// Like [`Created`], and it says where to find the new thing.
pub(crate) struct Located<T> {
    pub path: String,
    pub created: T,
}

pub(crate) struct Accepted<T>(pub T);

/// 202 while a change is under way, and 200 once it is done.
pub(crate) struct Progress<T> {
    pub is_done: bool,
    pub subject: T,
}

pub(crate) struct Toml(pub String);

/// It may be another server's reply.
pub(crate) struct Binary(pub Response);

/// It may be an agent's reply.
pub(crate) struct LogPiece(pub Response);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl<T: Serialize> IntoResponse for Located<T> {
    fn into_response(self) -> Response {
        ([(LOCATION, self.path)], Created(self.created)).into_response()
    }
}

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

impl<T: Serialize> IntoResponse for Progress<T> {
    fn into_response(self) -> Response {
        let status = if self.is_done { StatusCode::OK } else { StatusCode::ACCEPTED };
        (status, Json(self.subject)).into_response()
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

impl Binary {
    pub const MEDIA_TYPE: &str = "application/octet-stream";

    pub fn of(body: Body) -> Self {
        Self(([(CONTENT_TYPE, Self::MEDIA_TYPE)], body).into_response())
    }
}

impl IntoResponse for Binary {
    fn into_response(self) -> Response {
        self.0
    }
}

impl IntoResponse for LogPiece {
    fn into_response(self) -> Response {
        self.0
    }
}
