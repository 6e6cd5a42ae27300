//! Reads a file of the store from wherever its bytes are.

use std::io;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::{Code, ReplicaId, ShardId};
use heddle_files::bucket::{BucketError, BucketErrorKind, Object};
use heddle_host::Chunks;
use heddle_storage::FileId;
use heddle_storage::timeline::FileLocation;

use super::{copies, object_name};
use crate::{Error, Result, Server};

/// A whole file, ready to be sent to a client.
pub struct FileDownload {
    pub length: u64,
    pub chunks: Chunks,
}

impl FileDownload {
    /// `gone` is the error for a file that somebody has deleted from the bucket.
    pub(super) async fn open(
        server: &Server,
        shard: ShardId,
        file: FileLocation,
        gone: Error,
    ) -> Result<Self> {
        let chunks = open(server, shard, file, 0..file.bytes).await?.ok_or(gone)?;
        Ok(Self { length: file.bytes, chunks })
    }
}

/// Starts to read a range of a file. Returns `None` if the file has been deleted from the bucket.
pub(crate) async fn open(
    server: &Server,
    shard: ShardId,
    file: FileLocation,
    range: Range<u64>,
) -> Result<Option<Chunks>> {
    if let Some(name) = object_name(shard, file) {
        return server.open_object(Object::File(&name), range).await;
    }
    // If no server has a copy, the caller's record was probably stale, and another try will do better.
    let none = || Error::new(Code::FileStoreUnavailable, "no server has a copy of the file");
    open_copy(server, FileId { shard, number: file.number }, range)
        .await?
        .ok_or_else(none)
        .map(Some)
}

/// Returns `None` only if every server has said that it has no copy.
pub(super) async fn open_copy(
    server: &Server,
    id: FileId,
    range: Range<u64>,
) -> Result<Option<Chunks>> {
    let mut outcome = copies::read_here(server, id, range.clone()).await;
    for peer in peers_of(server, id.shard) {
        if !matches!(outcome, Ok(Some(_))) {
            let read = copies::read_on(server, peer, id, range.clone()).await;
            outcome = if matches!(read, Ok(None)) { outcome } else { read };
        }
    }
    outcome
}

/// Returns the other servers, beginning with those that hold `shard`. While a shard moves, its files may
/// be on any server.
pub(super) fn peers_of(server: &Server, shard: ShardId) -> Vec<ReplicaId> {
    let topology = server.replica.topology();
    let mut peers = Vec::from_iter(topology.members.keys().copied());
    peers.retain(|&id| id != server.replica.id());
    peers.sort_by_key(|id| !topology.shards[shard as usize].contains(id));
    peers
}

impl Server {
    /// Starts to read a range of an object. Returns `None` if the bucket has no such object.
    pub(crate) async fn open_object(
        &self,
        object: Object<'_>,
        range: Range<u64>,
    ) -> Result<Option<Chunks>> {
        let mut pieces = self.files.require_bucket()?.get(object, range).boxed();
        // Read the first piece now, since after the response has begun, a failure can only truncate it.
        match pieces.try_next().await {
            Ok(first) => Ok(Some(
                stream::iter(first.map(Ok)).chain(pieces.map_err(io::Error::other)).boxed(),
            )),
            Err(BucketError { kind: BucketErrorKind::NoSuchObject, .. }) => Ok(None),
            Err(error) => Err(self.files.on_bucket_error("cannot read from the log store", &error)),
        }
    }
}
