//! Reading a registry's responses, and telling failures that are worth a retry from the rest.

use std::time::Duration;

use heddle_api::quoted;
use heddle_files::{Download, RequestFailure};
use serde::Deserialize;

use crate::Login;
use crate::error::{Error, ErrorKind};
use crate::limits::DOCUMENT_BYTES_MAX;

pub type Attempt<T> = Result<T, Failure>;

pub enum Failure {
    /// A retry may succeed. The duration is the pause that the server requested, if any.
    Transient(String, Option<Duration>),
    Permanent(Error),
}

#[derive(Deserialize)]
struct ErrorReply {
    errors: Vec<ErrorEntry>,
}

#[derive(Deserialize)]
struct ErrorEntry {
    message: String,
}

impl From<RequestFailure> for Failure {
    fn from(failure: RequestFailure) -> Self {
        match failure {
            RequestFailure::Transient(why, pause) => Self::Transient(why, pause),
            RequestFailure::Permanent(error) => Error::new(ErrorKind::Unreachable, error).into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

pub async fn read_document(mut response: Download) -> Attempt<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() as u64 > DOCUMENT_BYTES_MAX {
            let why = format!("the registry's answer is over {DOCUMENT_BYTES_MAX} bytes");
            return Err(Error::unusable(why).into());
        }
    }
    Ok(body)
}

/// Explains a response that is not a success, with the registry's own words if it sent any.
pub async fn refusal(response: Download, login: Option<&Login>) -> Error {
    let status = response.status();
    let body = read_document(response).await.unwrap_or_default();
    let reply = serde_json::from_slice::<ErrorReply>(&body).ok();
    let message = reply.and_then(|it| it.errors.into_iter().next()).map(|it| quoted(&it.message));
    let answer = message.map_or(status.to_string(), |message| format!("{status}, {message}"));
    // Most registries answer alike for a private repository and for one that does not exist.
    let (kind, why) = match (status.as_u16(), login) {
        (401 | 403, None) => (ErrorKind::Denied, "it needs a login, or does not exist".into()),
        (401 | 403, Some(Login { username, .. })) => {
            (ErrorKind::Denied, format!("the login of {} was refused for it", quoted(username)))
        }
        (404, _) => (ErrorKind::NotFound, "it was not found".into()),
        _ => (ErrorKind::Unreachable, "the registry's answer cannot be used".into()),
    };
    Error::new(kind, format!("{why} ({answer})"))
}
