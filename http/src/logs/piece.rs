//! A piece of a log as `/v1` gives it, from a server or an agent.

use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::response::{IntoResponse, Response};
use heddle_api::header;

use super::framing::PLAIN_TEXT;

pub struct Piece {
    /// Bytes between the offset that was asked for and the piece, which are gone.
    pub dropped: u64,
    pub length: u64,
    pub next_offset: u64,
    /// Nothing will ever follow.
    pub complete: bool,
}

impl Piece {
    pub fn reply(self, body: Body) -> Response {
        let position = [
            (CONTENT_LENGTH.as_str(), self.length.to_string()),
            (header::LOG_OFFSET, self.next_offset.to_string()),
            (header::LOG_COMPLETE, self.complete.to_string()),
            (header::LOG_DROPPED, self.dropped.to_string()),
        ];
        (PLAIN_TEXT, position, body).into_response()
    }
}
