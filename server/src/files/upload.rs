//! Adds a file to the store: records it in its shard, writes its bytes, and commits the record.
//!
//! The record comes first, and has a lease. So whatever a crash leaves on a disk or in the bucket
//! belongs to a record that lapses, and is deleted with it.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use heddle_api::limits::STORED_FILE_BYTES_MAX;
use heddle_api::{Code, FileDigest, FileHasher, FileUsage, ShardId, UserName, readable_size};
use heddle_files::FairPermit;
use heddle_files::bucket::{OBJECT_BYTES_MAX, Object};
use heddle_host::Chunks;
use heddle_storage::FileId;
use heddle_storage::timeline::{
    FileChange, FileLocation, FileOutcome, FilePurpose, LogPartKind, NewFile, ShardLimits,
    UPLOAD_LEASE_MS, UploadId,
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{copies, object_name, room};
use crate::{Error, Result, Server};

const SMALL_FILE_BYTES_MAX: u64 = 256 << 10;
const LEASE: Duration = Duration::from_millis(UPLOAD_LEASE_MS);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(UPLOAD_LEASE_MS / 6);
/// How often room is made again after other uploads have taken it first.
const ADMISSION_TRIES_MAX: usize = 8;

/// A file that has its room and its number, and has yet to get its bytes.
pub(crate) struct PendingFile {
    server: Server,
    shard: ShardId,
    upload: UploadId,
    owner: UserName,
    location: FileLocation,
    _permit: Option<FairPermit>,
}

impl PendingFile {
    /// Fails with [`Code::FileStoreFull`] if no room can be made for `bytes`.
    pub async fn begin(
        server: &Server,
        shard: ShardId,
        owner: UserName,
        purpose: FilePurpose,
        bytes: u64,
    ) -> Result<Self> {
        server.require_file_store().await?;
        let (files, is_in_bucket) = (&server.files, server.files.bucket().is_some());
        let bytes_max = if is_in_bucket { OBJECT_BYTES_MAX } else { STORED_FILE_BYTES_MAX };
        if bytes > bytes_max {
            let detail = format!("the store takes no file of over {}", readable_size(bytes_max));
            return Err(Error::new(Code::FileStoreFull, detail));
        }
        // A log's tail is written to free room, on behalf of an upload that holds a permit already.
        let frees_room =
            matches!(&purpose, FilePurpose::LogPart(it) if it.kind == LogPartKind::Tail);
        let _permit = match bytes {
            _ if frees_room => None,
            ..=SMALL_FILE_BYTES_MAX => Some(files.small_uploads.acquire(&owner).await),
            _ => Some(files.large_uploads.acquire(&owner).await),
        };
        let (upload, file) =
            (server.host.random(), NewFile { owner, purpose, bytes, is_in_bucket });
        for _ in 0..ADMISSION_TRIES_MAX {
            let limits = match frees_room {
                true => ShardLimits::NONE,
                false => room::make(server, shard, &file.owner, FileUsage::space_of(bytes)).await?,
            };
            let change = FileChange::BeginUpload { upload, file: file.clone(), limits };
            if let Some(FileOutcome::Begun(number)) =
                server.change_files(shard, vec![change]).await?
            {
                let location =
                    FileLocation { number, bytes, object: is_in_bucket.then_some(upload) };
                let (server, owner) = (server.clone(), file.owner);
                return Ok(Self { server, shard, upload, owner, location, _permit });
            }
        }
        Err(Error::new(Code::Overloaded, "other uploads keep taking the file store's last room"))
    }

    /// Returns once the bytes are durable and the record is committed. The file is refused if it does
    /// not have the `expected` digest.
    pub async fn finish(self, chunks: Chunks, expected: Option<FileDigest>) -> Result<()> {
        // The upload is a task of its own, so that it cleans up even if its sender hangs up.
        let finishing = tokio::spawn(self.write_and_commit(chunks, expected));
        finishing.await.map_err(|error| Error::new(Code::Internal, error))?
    }

    async fn write_and_commit(self, chunks: Chunks, expected: Option<FileDigest>) -> Result<()> {
        let written = tokio::select! {
            biased;
            written = self.write(chunks) => written,
            () = self.renew_until_lapsed() => Err(lapsed()),
        };
        let Self { server, shard, upload, location: FileLocation { number, .. }, .. } = &self;
        let checked = written.and_then(|digest| match expected.filter(|it| *it != digest) {
            Some(it) => Err(Error::invalid(format!("the file's sha256 is {digest}, not {it}"))),
            None => Ok(digest),
        });
        let error = match checked {
            Ok(digest) => {
                let commit = FileChange::CommitUpload { upload: *upload, number: *number, digest };
                match server.change_files(*shard, vec![commit]).await? {
                    Some(FileOutcome::UploadLapsed) => lapsed(),
                    _ => return Ok(()),
                }
            }
            Err(error) => error,
        };
        // If the upload lapsed earlier, its object may have been written after the shard's leader had
        // cleaned up.
        if let Some((bucket, name)) = server.files.bucket().zip(object_name(*shard, self.location))
        {
            let _ = bucket.remove_file(&name).await;
        }
        let _ = server.change_files(*shard, vec![FileChange::CancelUpload(*upload)]).await;
        Err(error)
    }

    async fn write(&self, chunks: Chunks) -> Result<FileDigest> {
        let Self { server, shard, owner, location, .. } = self;
        let mut hasher = FileHasher::default();
        let chunks = chunks.inspect_ok(|chunk| hasher.update(chunk));
        match server.files.bucket().zip(object_name(*shard, *location)) {
            Some((bucket, name)) => {
                let put = bucket.put(owner, Object::File(&name), location.bytes, chunks.err_into());
                let explain =
                    |error| server.files.on_bucket_error("cannot write to the log store", &error);
                put.await.map_err(explain)?
            }
            None => {
                let id = FileId { shard: *shard, number: location.number };
                copies::write_to_majority(server, id, location.bytes, chunks.boxed()).await?
            }
        }
        Ok(hasher.finish())
    }

    async fn renew_until_lapsed(&self) {
        let mut expires_at = Instant::now() + LEASE;
        loop {
            sleep(RENEWAL_INTERVAL).await;
            let sent_at = Instant::now();
            let renewal =
                self.server.change_files(self.shard, vec![FileChange::RenewUpload(self.upload)]);
            match timeout_at(expires_at, renewal).await {
                Ok(Ok(None)) => expires_at = sent_at + LEASE,
                Ok(Err(_)) => {}
                Ok(Ok(Some(_))) | Err(_) => return,
            }
        }
    }
}

fn lapsed() -> Error {
    let detail = "the upload was given up, because its shard did not hear from this server in time";
    Error::new(Code::FileStoreUnavailable, detail)
}
