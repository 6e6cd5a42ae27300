//! Writing to the timeline, and reading from it.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use super::{Client, Error, accepted, get_request, json_request, read_json};
use crate::timeline::Entity;
use crate::*;

const ROOT: &str = "/ws/v2/timeline";
/// A route's fixed words match only as they are written.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Writes to one application's timeline. A write that is repeated changes nothing more.
#[derive(Clone)]
pub struct TimelineWriter {
    client: Client,
    application: ApplicationId,
    token: Option<Token>,
}

impl Client {
    /// For the application's owner, or with [`TimelineWriter::with_token`] for a container.
    pub fn timeline_writer(&self, application: ApplicationId) -> TimelineWriter {
        TimelineWriter { client: self.clone(), application, token: None }
    }

    /// A page of the list at `path`, below `/ws/v2/timeline`. Its `next` is the next `fromid`.
    pub async fn timeline_list(
        &self,
        path: &[&str],
        parameters: &[(&str, String)],
    ) -> Result<Page<Entity>, Error> {
        let response = self.timeline_get(path, parameters).await?;
        let next = response.headers().get(header::NEXT_FROM_ID);
        let next = next.map(|it| percent_decode(it.as_bytes()).decode_utf8_lossy().into_owned());
        Ok(Page { items: read_json(response)?, next })
    }

    pub async fn timeline_entity(
        &self,
        path: &[&str],
        parameters: &[(&str, String)],
    ) -> Result<Entity, Error> {
        read_json(self.timeline_get(path, parameters).await?)
    }

    pub async fn entity_types(&self, id: ApplicationId) -> Result<Vec<String>, Error> {
        read_json(self.timeline_get(&["apps", &id.to_string(), "entity-types"], &[]).await?)
    }

    async fn timeline_get(
        &self,
        path: &[&str],
        parameters: &[(&str, String)],
    ) -> Result<Response<Bytes>, Error> {
        let path = path.iter().fold(ROOT.to_owned(), |path, part| {
            format!("{path}/{}", utf8_percent_encode(part, ESCAPED))
        });
        accepted_by_yarn(self.send(get_request(&self.target(&path, &parameters))).await?)
    }
}

impl TimelineWriter {
    /// `token` is the container's `HEDDLE_TOKEN`.
    pub fn with_token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Returns once a quorum has committed them.
    pub async fn put(&self, entities: &[Entity]) -> Result<(), Error> {
        self.send(entities, false).await
    }

    /// Returns once a server has queued them, or with [`Code::TooManyWrites`] if it has no room.
    pub async fn put_async(&self, entities: &[Entity]) -> Result<(), Error> {
        self.send(entities, true).await
    }

    async fn send(&self, entities: &[Entity], is_async: bool) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Body<'a> {
            entities: &'a [Entity],
        }
        let query = [("appid", self.application.to_string()), ("async", is_async.to_string())];
        let target = self.client.target(&format!("{ROOT}/entities"), &query);
        let mut request = json_request(Method::PUT, &target, &Body { entities });
        if let Some(token) = &self.token {
            let bearer = HeaderValue::try_from(format!("Bearer {token}"));
            request.headers_mut().insert(AUTHORIZATION, bearer.expect("a token is ASCII"));
        }
        accepted_by_yarn(self.client.send(request).await?).map(drop)
    }
}

/// YARN's dialect has no codes, so the status has to stand for one.
fn accepted_by_yarn(response: Response<Bytes>) -> Result<Response<Bytes>, Error> {
    let status = response.status();
    let code = match status.as_u16() {
        200 => return Ok(response),
        400 => Code::InvalidRequest,
        401 => Code::InvalidToken,
        403 => Code::Forbidden,
        404 => Code::UnknownEntity,
        413 => Code::EntityFull,
        429 => Code::TooManyWrites,
        503 => Code::ShardUnavailable,
        _ => Code::Other,
    };
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let Some(detail) = body["RemoteException"]["message"].as_str() else {
        return accepted(response);
    };
    Err(Error::Refused(Problem {
        status: status.as_u16(),
        title: status.canonical_reason().unwrap_or_default().into(),
        code,
        detail: detail.into(),
        remedy: code.status_and_remedy().1.into(),
    }))
}
