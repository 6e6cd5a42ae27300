//! Writes and reads the copies of files on the servers' disks: on this server's, and through the routes
//! below [`COPIES_PATH`] on the others'.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::client::{self, json_request, read_json};
use heddle_api::{ClusterId, Code, FileDigest, FileHasher, ReplicaId, ShardId};
use heddle_host::{Chunks, transport};
use heddle_statemachine::State;
use heddle_storage::FileId;
use heddle_storage::timeline::FileNumber;
use http::header::CONTENT_LENGTH;
use http::{Method, Request, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::room;
use crate::{Error, Result, Server};

/// Below this path, `{shard}/{number}` is one copy, and `{shard}` says which copies a server has.
pub const COPIES_PATH: &str = "/internal/files/copies";

const READ_BYTES: u64 = 256 << 10;
const QUEUED_CHUNKS_MAX: usize = 8;
/// The free space is measured again after this many bytes, since other copies take from it too.
const SPACE_CHECK_BYTES: u64 = 16 << 20;
/// The longest that a majority of the servers may take to accept a chunk, or to sync a file.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server may lag behind the majority before an upload goes on without it. That server gets
/// its copy later, from the others.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The parameters of every request below [`COPIES_PATH`]. A file's number means nothing in another
/// cluster, or after a restore.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CopyQuery {
    pub cluster: ClusterId,
    pub epoch: u32,
    /// The offsets to read.
    pub start: u64,
    pub end: u64,
}

/// Streams a file to every server that holds its shard, and returns once a majority has synced it.
pub(super) async fn write_to_majority(
    server: &Server,
    id: FileId,
    length: u64,
    mut chunks: BoxStream<'_, io::Result<Bytes>>,
) -> Result<()> {
    let holders = server.replica.topology().shards[id.shard as usize].clone();
    let (needed, (_running, has_returned)) = (holders.len() / 2 + 1, watch::channel(()));
    let (mut queues, writes): (Vec<_>, FuturesUnordered<_>) = (holders.into_iter())
        .map(|holder| {
            let (queue, mut queued) = mpsc::channel(QUEUED_CHUNKS_MAX);
            let chunks = stream::poll_fn(move |context| queued.poll_recv(context)).map(Ok).boxed();
            let (server, mut has_returned) = (server.clone(), has_returned.clone());
            let write = async move {
                tokio::select! {
                    biased;
                    written = write_on(&server, holder, id, length, chunks) => written,
                    () = async { drop(has_returned.changed().await); sleep(STALL_TIMEOUT).await } => Err(stalled()),
                }
            };
            (queue, tokio::spawn(write))
        })
        .unzip();
    let mut received = 0;
    while queues.len() >= needed
        && let Some(chunk) = chunks.try_next().await.map_err(incomplete)?
    {
        received += chunk.len() as u64;
        queues = send_to_all(queues, chunk, needed).await;
    }
    let was_sent = queues.len() >= needed;
    if was_sent && received != length {
        return Err(incomplete(format!("it has {received} bytes, and not {length}")));
    }
    drop(queues);
    count_majority(writes, needed, if was_sent { STALL_TIMEOUT } else { LAG_TIMEOUT }).await
}

/// Returns the queues that have taken the chunk.
async fn send_to_all(
    queues: Vec<mpsc::Sender<Bytes>>,
    chunk: Bytes,
    needed: usize,
) -> Vec<mpsc::Sender<Bytes>> {
    let send = |queue: mpsc::Sender<Bytes>| {
        let chunk = chunk.clone();
        async move { queue.send(chunk).await.ok().map(|()| queue) }
    };
    let (mut sends, mut taken) =
        (FuturesUnordered::from_iter(queues.into_iter().map(send)), Vec::new());
    let patience = |taken: &Vec<_>| if taken.len() < needed { STALL_TIMEOUT } else { LAG_TIMEOUT };
    while let Ok(Some(queue)) = timeout(patience(&taken), sends.next()).await {
        taken.extend(queue);
    }
    taken
}

async fn count_majority(
    mut writes: FuturesUnordered<tokio::task::JoinHandle<Result<()>>>,
    needed: usize,
    patience: Duration,
) -> Result<()> {
    let (deadline, mut synced, mut errors) = (Instant::now() + patience, 0, Vec::new());
    while synced < needed
        && let Ok(Some(outcome)) = timeout_at(deadline, writes.next()).await
    {
        match outcome.unwrap_or_else(|error| Err(Error::new(Code::Internal, error))) {
            Ok(()) => synced += 1,
            Err(error) => errors.push(error),
        }
    }
    if synced >= needed {
        return Ok(());
    }
    // The other servers only report that the upload was cut short.
    errors.retain(|error| error.code != Code::MalformedRequest);
    let is_full = errors.iter().filter(|it| it.code == Code::FileStoreFull).count() >= needed;
    let code = if is_full { Code::FileStoreFull } else { Code::FileStoreUnavailable };
    let cause =
        errors.into_iter().max_by_key(|it| it.code == Code::FileStoreFull).unwrap_or_else(stalled);
    Err(Error::new(code, format!("no majority of the servers took the file: {cause}")))
}

async fn write_on(
    server: &Server,
    holder: ReplicaId,
    id: FileId,
    length: u64,
    chunks: Chunks,
) -> Result<()> {
    if holder == server.replica.id() {
        return write_here(server, id, length, chunks, None).await;
    }
    let url = url_of(server, holder, &format!("{}/{}", id.shard, id.number), 0..length)?;
    let request =
        Request::put(url).header(CONTENT_LENGTH, length).body(transport::streamed(chunks));
    let failed = |error| unreachable(holder, error);
    let response =
        server.files.peers.send(request.map_err(Error::invalid)?).await.map_err(failed)?;
    let response = transport::collect("its reply", response).await.map_err(failed)?;
    read_json(response).map_err(|error| refused(holder, error))
}

/// Writes a copy to this server's disk and syncs it. With a `digest`, the bytes are checked too.
pub async fn write_here(
    server: &Server,
    id: FileId,
    length: u64,
    chunks: Chunks,
    digest: Option<FileDigest>,
) -> Result<()> {
    let (host, disk) = (&server.host, server.files.disk.clone());
    let _receiving = Receiving::new(server, id);
    let failed = |error| disk_failed(server, error);
    room::require_disk_space(server, length).await?;
    let mut copy = host.unblock(move || disk.create(id)).await.map_err(failed)?;
    let (mut batches, mut hasher) = (chunks.ready_chunks(QUEUED_CHUNKS_MAX), FileHasher::default());
    let mut written = 0;
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<io::Result<Vec<_>>>().map_err(incomplete)?;
        batch.iter().filter(|_| digest.is_some()).for_each(|chunk| hasher.update(chunk));
        let before = written;
        written += batch.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        if written / SPACE_CHECK_BYTES > before / SPACE_CHECK_BYTES {
            room::require_disk_space(server, SPACE_CHECK_BYTES).await?;
        }
        copy = host.unblock(move || copy.write(&batch).map(|()| copy)).await.map_err(failed)?;
    }
    if written != length || digest.is_some_and(|digest| digest != hasher.finish()) {
        return Err(incomplete("its length or its digest is wrong"));
    }
    host.unblock(move || copy.finish()).await.map_err(failed)
}

/// Reads a range of this server's copy. Returns `None` if there is no copy that is long enough.
pub async fn read_here(server: &Server, id: FileId, range: Range<u64>) -> Result<Option<Chunks>> {
    let disk = server.files.disk.clone();
    let copy =
        server.host.unblock(move || disk.open(id)).await.map_err(|it| disk_failed(server, it))?;
    let Some(copy) = copy.filter(|copy| copy.length() >= range.end) else { return Ok(None) };
    let end = range.end;
    let read = move |start: u64| copy.read(start, READ_BYTES.min(end - start) as usize);
    Ok(Some(server.host.stream_blocking(range.step_by(READ_BYTES as usize).map(read)).boxed()))
}

/// Reads a range of another server's copy. Returns `None` if that server has no copy.
pub(super) async fn read_on(
    server: &Server,
    peer: ReplicaId,
    id: FileId,
    range: Range<u64>,
) -> Result<Option<Chunks>> {
    let url = url_of(server, peer, &format!("{}/{}", id.shard, id.number), range)?;
    let request = Request::get(url).body(transport::full(Bytes::new())).map_err(Error::invalid)?;
    let response = timeout(RESPONSE_TIMEOUT, server.files.peers.send(request)).await;
    let response =
        response.map_err(|it| unreachable(peer, it))?.map_err(|it| unreachable(peer, it))?;
    match response.status() {
        StatusCode::OK => {
            Ok(Some(transport::chunks_of(format!("server {peer}"), response, STALL_TIMEOUT)))
        }
        StatusCode::NOT_FOUND => Ok(None),
        status => Err(unreachable(peer, format!("it answers {status}"))),
    }
}

/// Returns the length of this server's copy of each of the files, if it has one.
pub async fn lengths_here(
    server: &Server,
    shard: ShardId,
    numbers: Vec<FileNumber>,
) -> Result<Vec<Option<u64>>> {
    let disk = server.files.disk.clone();
    let length = move |number| Ok(disk.open(FileId { shard, number })?.map(|copy| copy.length()));
    let lengths =
        server.host.unblock(move || numbers.into_iter().map(length).collect::<io::Result<_>>());
    lengths.await.map_err(|error| disk_failed(server, error))
}

pub(super) async fn lengths_on(
    server: &Server,
    peer: ReplicaId,
    shard: ShardId,
    numbers: &[FileNumber],
) -> Result<Vec<Option<u64>>> {
    let request =
        json_request(Method::POST, &url_of(server, peer, &shard.to_string(), 0..0)?, &numbers);
    let response = server.files.peers.call(request, RESPONSE_TIMEOUT).await;
    read_json(response.map_err(|it| unreachable(peer, it))?).map_err(|error| refused(peer, error))
}

impl CopyQuery {
    fn new(server: &Server, Range { start, end }: Range<u64>) -> Result<Self> {
        let stamp = server.replica.applied().peek(State::stamp).ok_or_else(Error::no_leader)?;
        Ok(Self { cluster: stamp.cluster, epoch: stamp.epoch, start, end })
    }

    /// Fails if the request comes from another cluster or epoch, or names no shard of this one.
    pub fn check(self, server: &Server, shard: ShardId) -> Result<Range<u64>> {
        heddle_api::within("the shard", shard, 0..=server.shards.shard_count()? - 1)?;
        match Self::new(server, self.start..self.end)? == self {
            true => Ok(self.start..self.end),
            false => {
                Err(Error::new(Code::ForeignCluster, "the file is of another cluster or epoch"))
            }
        }
    }
}

/// Marks a copy as being written for as long as this value lives, and then as received.
struct Receiving<'a>(&'a Server, FileId);

impl<'a> Receiving<'a> {
    fn new(server: &'a Server, id: FileId) -> Self {
        server.files.receiving.lock().insert(id);
        Self(server, id)
    }
}

impl Drop for Receiving<'_> {
    fn drop(&mut self) {
        self.0.files.received.lock().insert(self.1);
        self.0.files.receiving.lock().remove(&self.1);
    }
}

fn url_of(server: &Server, peer: ReplicaId, path: &str, range: Range<u64>) -> Result<String> {
    let base = server.replica.url_of(peer).ok_or_else(|| unreachable(peer, "it has left"))?;
    let CopyQuery { cluster, epoch, start, end } = CopyQuery::new(server, range)?;
    Ok(format!(
        "{base}{COPIES_PATH}/{path}?cluster={cluster}&epoch={epoch}&start={start}&end={end}"
    ))
}

pub(super) fn disk_failed(server: &Server, error: io::Error) -> Error {
    let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let code = if is_full { Code::FileStoreFull } else { Code::FileStoreUnavailable };
    Error::new(code, format!("the disk of server {} has failed: {error}", server.replica.id()))
}

fn refused(peer: ReplicaId, error: client::Error) -> Error {
    match error {
        client::Error::Refused(problem) => Error::new(problem.code, problem.detail),
        other => unreachable(peer, other),
    }
}

fn unreachable(peer: ReplicaId, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::FileStoreUnavailable, format!("cannot reach server {peer}: {cause}"))
}

fn incomplete(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::MalformedRequest, format!("the file did not arrive whole: {cause}"))
}

fn stalled() -> Error {
    Error::new(Code::FileStoreUnavailable, "the servers are too slow")
}
