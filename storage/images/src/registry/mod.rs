//! The reading half of the OCI distribution protocol.

mod auth;
mod body;
mod response;
mod settings;

use std::sync::OnceLock;

use heddle_files::{Client, Download, Retries, Url};
use http::header::{ACCEPT, AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;

use self::auth::Challenge;
pub use self::body::BlobBody;
use self::response::{Attempt, Failure, read_document, refusal};
use self::settings::Endpoint;
pub use self::settings::{Mirror, RegistryPattern, RegistrySettings};
use crate::error::{Error, ErrorKind, Result};
use crate::manifest::MEDIA_TYPES;
use crate::{Digest, Login};

/// One repository on one server, as one login sees it. It lives for one pull, so no token can pass
/// from one user to another.
pub struct Repository {
    client: Client,
    endpoint: Endpoint,
    login: Option<Login>,
    /// The origin that has answered, of those in the endpoint.
    origin: OnceLock<String>,
    authorization: Mutex<Option<HeaderValue>>,
}

impl Repository {
    /// A mirror is not given the login, which is for the registry alone.
    pub fn new(client: Client, endpoint: Endpoint, login: Option<&Login>) -> Self {
        let login = login.filter(|_| !endpoint.is_mirror).cloned();
        Self { client, endpoint, login, origin: OnceLock::new(), authorization: Mutex::default() }
    }

    pub async fn resolve(&self, tag: &str) -> Result<Digest> {
        // Docker Hub counts a `GET` of a manifest against its rate limit, and a `HEAD` not.
        let path = format!("manifests/{tag}");
        let head = self.retrying(|| self.send_authorized(Method::HEAD, &path, accept())).await?;
        let stated = head.headers().get("docker-content-digest");
        match stated.and_then(|it| it.to_str().ok()?.parse().ok()) {
            Some(digest) if head.status() == StatusCode::OK => Ok(digest),
            // The header is optional, and only the answer to a `GET` says why it was refused.
            _ => Ok(Digest::sha256_of(&self.manifest(tag).await?)),
        }
    }

    pub async fn manifest(&self, tag_or_digest: &str) -> Result<Vec<u8>> {
        let path = format!("manifests/{tag_or_digest}");
        let read =
            || async { read_document(self.request(Method::GET, &path, accept()).await?).await };
        self.retrying(read).await
    }

    /// True if the server would give this login the blob.
    pub async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        let path = format!("blobs/{digest}");
        let head = self.retrying(|| self.send_authorized(Method::HEAD, &path, HeaderMap::new()));
        Ok(head.await?.status() == StatusCode::OK)
    }

    async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Attempt<T>>,
    {
        let mut retries = Retries::default();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(failure) => self.pause_after(failure, &mut retries).await?,
            }
        }
    }

    /// Waits for the next try, or fails if there is to be none.
    async fn pause_after(&self, failure: Failure, retries: &mut Retries) -> Result<()> {
        let why = match failure {
            Failure::Permanent(error) => return Err(error),
            // Asking the next server is quicker than waiting for a mirror.
            Failure::Transient(why, _) if self.endpoint.is_mirror => why,
            Failure::Transient(why, pause) => match retries.wait(&why, pause).await {
                Ok(()) => return Ok(()),
                Err(why) => why,
            },
        };
        Err(Error::new(ErrorKind::Unreachable, why))
    }

    /// Fails unless the response is a success.
    async fn request(&self, method: Method, path: &str, headers: HeaderMap) -> Attempt<Download> {
        let response = self.send_authorized(method, path, headers).await?;
        match response.status().is_success() {
            true => Ok(response),
            false => Err(refusal(response, self.login.as_ref()).await.into()),
        }
    }

    /// Answers one challenge for each request, which also replaces a token that has expired.
    async fn send_authorized(
        &self,
        method: Method,
        path: &str,
        mut headers: HeaderMap,
    ) -> Attempt<Download> {
        headers.extend(self.authorization.lock().clone().map(|value| (AUTHORIZATION, value)));
        let (url, response) = self.send(&method, path, &headers).await?;
        // The storage that a registry redirects to must not be able to ask for the login.
        let is_challenge =
            response.status() == StatusCode::UNAUTHORIZED && !response.is_from_other_origin;
        let Some(challenge) = Challenge::find(response.headers()).filter(|_| is_challenge) else {
            return Ok(response);
        };
        let (repository, login) = (&self.endpoint.repository, self.login.as_ref());
        let Some(value) = challenge.answer(&self.client, &url, repository, login).await? else {
            return Ok(response);
        };
        *self.authorization.lock() = Some(value.clone());
        headers.insert(AUTHORIZATION, value);
        Ok(self.client.get(method, &url, headers).await?)
    }

    /// Tries each of the endpoint's origins, unless one has answered before.
    async fn send(
        &self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
    ) -> Attempt<(Url, Download)> {
        let origins = self.origin.get().map_or(&self.endpoint.origins[..], std::slice::from_ref);
        let mut failure = None;
        for origin in origins {
            let url = format!("{origin}/v2/{}/{path}", self.endpoint.repository);
            let url: Url = url.parse().map_err(Error::from)?;
            match self.client.get(method.clone(), &url, headers.clone()).await {
                // A server that wants TLS answers plain HTTP so, and the TLS error says more.
                Ok(it) if it.status() == StatusCode::BAD_REQUEST && failure.is_some() => {}
                Ok(response) => {
                    self.origin.get_or_init(|| origin.clone());
                    return Ok((url, response));
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("an endpoint has an origin").into())
    }
}

fn accept() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MEDIA_TYPES))])
}
