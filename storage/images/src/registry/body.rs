//! The bytes of a blob, resumed from where they stopped if the connection breaks.

use bytes::{Buf, Bytes};
use heddle_files::{Download, Retries};
use http::header::RANGE;
use http::{HeaderMap, Method, StatusCode};

use super::Repository;
use super::response::Attempt;
use crate::Digest;
use crate::error::Result;

pub struct BlobBody<'a> {
    repository: &'a Repository,
    path: String,
    response: Option<Download>,
    /// The number of bytes that have been returned.
    position: u64,
    /// The bytes still to drop from a server that ignored `Range` and started again.
    repeated: u64,
    retries: Retries,
}

impl<'a> BlobBody<'a> {
    pub fn new(repository: &'a Repository, digest: &Digest) -> Self {
        let (path, retries) = (format!("blobs/{digest}"), Retries::default());
        Self { repository, path, response: None, position: 0, repeated: 0, retries }
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.try_chunk().await {
                Ok(chunk) => return Ok(chunk),
                Err(failure) => self.repository.pause_after(failure, &mut self.retries).await?,
            }
        }
    }

    async fn try_chunk(&mut self) -> Attempt<Option<Bytes>> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.request().await?,
        };
        while let Some(mut chunk) = response.chunk().await? {
            let dropped = self.repeated.min(chunk.len() as u64);
            chunk.advance(dropped as usize);
            self.repeated -= dropped;
            if !chunk.is_empty() {
                self.position += chunk.len() as u64;
                self.response = Some(response);
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    async fn request(&mut self) -> Attempt<Download> {
        let mut headers = HeaderMap::new();
        if self.position > 0 {
            let range = format!("bytes={}-", self.position);
            headers.insert(RANGE, range.parse().expect("it is ASCII"));
        }
        let response = self.repository.request(Method::GET, &self.path, headers).await?;
        let is_resumed = response.status() == StatusCode::PARTIAL_CONTENT;
        self.repeated = if is_resumed { 0 } else { self.position };
        Ok(response)
    }
}
