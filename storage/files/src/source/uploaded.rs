//! Fetches a file that its owner has uploaded to the cluster's file store.

use std::fs;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use heddle_api::{FileDigest, FileHasher};
use heddle_host::Chunks;

use super::FetchRequest;
use crate::error::{Error, Result};
use crate::limits::{RETRY_PAUSE, TRIES_MAX};
use crate::writer::VerifyingWriter;

/// The uploads that one container may read.
pub trait UploadSource: std::fmt::Debug + Send + Sync {
    /// Waits for as long as the store is unavailable. An error is the store's refusal.
    fn open(&self, digest: FileDigest) -> BoxFuture<'_, std::result::Result<Chunks, String>>;

    /// The last download has broken off or was damaged, so the next should use another server.
    fn on_failure(&self);
}

pub async fn download(
    source: &dyn UploadSource,
    parts: &[FileDigest],
    fetch: &FetchRequest<'_>,
) -> Result<()> {
    let mut tries = 0;
    loop {
        tries += 1;
        match try_download(source, parts, fetch).await? {
            Ok(()) => return Ok(()),
            Err(why) if tries == TRIES_MAX => return Err(Error::task(why)),
            Err(_) => source.on_failure(),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// The inner error is one that another try may not meet.
async fn try_download(
    source: &dyn UploadSource,
    parts: &[FileDigest],
    FetchRequest { client, expected, path, .. }: &FetchRequest<'_>,
) -> Result<std::result::Result<(), String>> {
    let (host, path, expected) = (&client.host, path.to_path_buf(), expected.clone());
    let create = move || {
        // An earlier try may have got part of the way.
        let _ = fs::remove_file(&path);
        let announced = expected.size.unwrap_or(0);
        VerifyingWriter::create(path, expected, announced)
    };
    let mut sink = host.unblock(create).await?;
    for &digest in parts {
        let (mut chunks, mut hasher) =
            (source.open(digest).await.map_err(Error::task)?, FileHasher::default());
        while let Some(chunk) = chunks.try_next().await.transpose() {
            let Ok(chunk) = chunk else { return Ok(Err("its download keeps breaking off".into())) };
            let write = move || {
                hasher.update(&chunk);
                sink.write(&chunk).map(|()| (sink, hasher))
            };
            (sink, hasher) = host.unblock(write).await?;
        }
        if hasher.finish() != digest {
            return Ok(Err(format!("the servers' copies of {digest} are damaged")));
        }
    }
    host.unblock(move || sink.finish()).await.map(Ok)
}
