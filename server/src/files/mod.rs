//! The file store, on the servers. It holds jobs' inputs, their outputs and their logs.
//!
//! Each file belongs to a shard, which has its record (`heddle_storage::timeline`). Its bytes are in the
//! bucket if there is one, and otherwise on the disk of every server that holds the shard.
//!
//! Start at `upload`, which every new file goes through. `copies` moves bytes between servers, and
//! `repair` keeps this server's disk in step with the shards. `room` enforces the limits, and `cleanup`
//! deletes what crashes and ended applications have left. `inputs`, `outputs` and `backup` are use cases,
//! as are those in `crate::logs`.

pub mod backup;
mod cleanup;
pub mod copies;
pub mod inputs;
pub mod outputs;
mod read;
mod repair;
mod room;
mod upload;

use std::collections::BTreeSet;

use heddle_api::{Code, ShardId};
use heddle_files::FairPermits;
use heddle_files::bucket::{Bucket, BucketError, BucketErrorKind};
use heddle_host::Transport;
use heddle_storage::timeline::{
    FILES_FORMAT, FileChange, FileLocation, FileOutcome, TimelineWrite,
};
use heddle_storage::{FileId, SharedFileDisk};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::cleanup::clean_up_files;
pub use self::read::FileDownload;
pub(crate) use self::read::open;
pub(crate) use self::repair::repair_files;
pub use self::room::{status, total_usage};
pub(crate) use self::upload::PendingFile;
use crate::{Error, Result, Server};

/// The most uploads that a server handles at once, each of which takes a megabyte or two. One user gets
/// a quarter. Small files are counted apart, so that they never wait for large ones.
const LARGE_UPLOADS_MAX: usize = 48;
const SMALL_UPLOADS_MAX: usize = 128;

#[derive(Clone)]
pub struct FileStoreSettings {
    /// Where new files go. Those on the servers' disks stay readable.
    pub bucket: Option<Bucket>,
    /// How much of the end of each log stays when room is short.
    pub tail_bytes: u64,
    /// The most that all files may take. By default it follows from the disk's size.
    pub limit_bytes: Option<u64>,
    /// The most that one user's files may take. By default it is half of the limit.
    pub quota_bytes: Option<u64>,
}

pub(crate) struct FileService {
    pub settings: FileStoreSettings,
    /// Notified when a request to the bucket has failed, so that the bucket is checked again.
    pub needs_check: Notify,
    disk: SharedFileDisk,
    /// Copies have connections of their own, so that neither Raft nor forwarded requests wait for them.
    peers: Transport,
    large_uploads: FairPermits,
    small_uploads: FairPermits,
    /// The copies that are being written to this server's disk.
    receiving: Mutex<BTreeSet<FileId>>,
    /// The copies that have been written since the repair loop last looked. Their files may have been
    /// deleted meanwhile.
    received: Mutex<BTreeSet<FileId>>,
    /// Wakes the repair loops before their next round.
    needs_repair: Notify,
}

impl FileStoreSettings {
    pub const TAIL_KB_DEFAULT: u64 = 256;
}

impl Default for FileStoreSettings {
    fn default() -> Self {
        let tail_bytes = Self::TAIL_KB_DEFAULT << 10;
        Self { bucket: None, tail_bytes, limit_bytes: None, quota_bytes: None }
    }
}

impl FileService {
    pub fn new(settings: FileStoreSettings, disk: SharedFileDisk, peers: Transport) -> Self {
        let [large_uploads, small_uploads] =
            [LARGE_UPLOADS_MAX, SMALL_UPLOADS_MAX].map(|count| FairPermits::new(count, count / 4));
        let (needs_check, receiving, received, needs_repair) = Default::default();
        Self {
            settings,
            needs_check,
            disk,
            peers,
            large_uploads,
            small_uploads,
            receiving,
            received,
            needs_repair,
        }
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        self.settings.bucket.as_ref()
    }

    /// Returns the bucket, for a file that another server has put there.
    pub fn require_bucket(&self) -> Result<&Bucket> {
        let detail = "the file is in a log store, and this server has no --log-store";
        self.bucket().ok_or_else(|| Error::new(Code::Internal, detail))
    }

    /// Has the bucket checked, and returns the error for the client. `action` says what failed.
    pub fn on_bucket_error(&self, action: &str, error: &BucketError) -> Error {
        let code = match error.kind {
            BucketErrorKind::IncompleteUpload => Code::MalformedRequest,
            BucketErrorKind::Throttled => Code::Overloaded,
            BucketErrorKind::NoSuchObject | BucketErrorKind::Other => Code::LogStoreFailed,
        };
        if code != Code::MalformedRequest {
            self.needs_check.notify_one();
        }
        Error::new(code, format!("{action}: {error}"))
    }
}

impl Server {
    /// False until every server has been upgraded from release 0.1.0.
    pub(crate) fn has_file_store(&self) -> bool {
        self.replica.topology().format >= FILES_FORMAT
    }

    /// Fails with the names of the servers that have yet to be upgraded, if there are any.
    async fn require_file_store(&self) -> Result<()> {
        if !self.has_file_store() {
            self.replica.switch_format(FILES_FORMAT).await?;
            self.replica.until_topology(|topology| topology.format >= FILES_FORMAT).await;
        }
        Ok(())
    }

    /// Commits `changes`, and returns the outcome of the last.
    async fn change_files(
        &self,
        shard: ShardId,
        changes: Vec<FileChange>,
    ) -> Result<Option<FileOutcome>> {
        if changes.is_empty() {
            return Ok(None);
        }
        let write = heddle_codec::Record::encode(&TimelineWrite::Files(changes));
        Ok(self.shards.write_encoded(shard, write, 0).await?.file)
    }
}

/// Returns the name of a file's object, if the file is in the bucket.
fn object_name(
    shard: ShardId,
    FileLocation { number, object, .. }: FileLocation,
) -> Option<String> {
    Some(format!("{shard}-{number}-{:016x}", object?))
}
