//! The client's calls for the file store, and the streaming transfers that they share with agents.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use heddle_host::{Chunks, transport};
use http::header::CONTENT_LENGTH;
use http::{Method, Response};
use tokio::sync::mpsc;

use super::{Client, Error, Servers, error_for_status, get_request, request};
use crate::*;

/// The longest that a server may send nothing during a download.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

impl Client {
    /// Returns those of `files` that the caller has yet to upload. Fails if they would not fit.
    pub async fn missing_files(&self, files: Vec<Upload>) -> Result<Vec<Upload>, Error> {
        Ok(self.post::<Uploads>("/v1/files/missing", &Uploads { files }).await?.files)
    }

    /// `read` is called for each try. The outer error is one that its chunks have produced.
    pub async fn upload_file(
        &self,
        file: Upload,
        read: impl Fn() -> Chunks,
    ) -> io::Result<Result<(), Error>> {
        let target = self.target(&format!("/v1/files/{}", file.sha256), &());
        upload(&self.servers, &target, file.size, read, self.retry_timeout).await
    }

    pub async fn outputs(
        &self,
        id: ApplicationId,
        filter: &OutputsFilter,
    ) -> Result<Page<TaskOutputs>, Error> {
        self.get(&format!("/v1/applications/{id}/outputs"), filter).await
    }

    /// Downloads the tar that the store keeps of an ended container's outputs.
    pub async fn download_outputs(&self, id: ContainerId) -> Result<Chunks, Error> {
        self.download(&format!("/v1/containers/{id}/outputs"), &()).await
    }

    /// Downloads a tar of files from a container's folder on its node.
    pub async fn download_task_files(
        &self,
        id: ContainerId,
        query: &TaskFilesQuery,
    ) -> Result<Chunks, Error> {
        self.download(&format!("/v1/containers/{id}/files"), query).await
    }

    pub async fn file_store(&self) -> Result<FileStoreStatus, Error> {
        self.get("/v1/file-store", &()).await
    }

    /// Deletes an ended application's outputs and logs from the store.
    pub async fn delete_files(&self, id: ApplicationId) -> Result<(), Error> {
        let target = self.target(&format!("/v1/applications/{id}/files"), &());
        error_for_status(self.send(request(Method::DELETE, &target, Bytes::new())).await?).map(drop)
    }

    /// Sends later calls to another server, after a download from this one has failed.
    pub fn use_next_server(&self) {
        self.servers.mark_failed(&self.servers.current());
    }

    pub(super) async fn download(
        &self,
        path: &str,
        query: &impl serde::Serialize,
    ) -> Result<Chunks, Error> {
        download(&self.servers, &self.target(path, query), self.retry_timeout).await
    }
}

/// Starts to download `target` from the first server that can serve it.
pub async fn download(
    servers: &Servers,
    target: &str,
    retry_timeout: Duration,
) -> Result<Chunks, Error> {
    let reply = servers.stream(&get_request(target), retry_timeout).await;
    let reply = reply.map_err(Error::Unreachable)?;
    if reply.status().is_success() {
        return Ok(transport::chunks_of("the server".into(), reply, STALL_TIMEOUT));
    }
    let refusal = transport::collect("the server", reply).await.map_err(Error::Unreachable)?;
    Err(error_for_status(refusal).expect_err("it is no success"))
}

/// Puts `length` bytes at `target`. `read` is called for each try. The outer error is one that its
/// chunks have produced, which another server would not help with.
pub async fn upload(
    servers: &Servers,
    target: &str,
    length: u64,
    read: impl Fn() -> Chunks,
    retry_timeout: Duration,
) -> io::Result<Result<(), Error>> {
    let mut request = request(Method::PUT, target, Bytes::new());
    request.headers_mut().insert(CONTENT_LENGTH, length.into());
    let (read_errors, mut read_error) = mpsc::unbounded_channel();
    let body = || {
        let read_errors = read_errors.clone();
        let report = move |error: io::Error| {
            let kind = error.kind();
            let _ = read_errors.send(error);
            kind.into()
        };
        transport::streamed(read().map_err(report).boxed())
    };
    let response: Result<Response<Bytes>, _> = tokio::select! {
        biased;
        Some(error) = read_error.recv() => return Err(error),
        response = servers.call_with_body(&request, body, retry_timeout) => response,
    };
    match read_error.try_recv() {
        Ok(error) => Err(error),
        Err(_) => Ok(response.map_err(Error::Unreachable).and_then(error_for_status).map(drop)),
    }
}
