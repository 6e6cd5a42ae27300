//! Reads containers' logs, from an offset, waiting for more if asked to.

use std::io;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use heddle_api::{ContainerId, LogQuery, LogStream};
use tokio::time::{Instant, timeout};

use super::Agent;
use crate::folders::Folder;
use crate::logs::{Log, LogFolder, LogPiece};

/// The keeper writes the files, so growth can only be looked for. A quiet log is looked
/// at less and less often.
const LOOK_INTERVAL_MIN: Duration = Duration::from_millis(10);
const LOOK_INTERVAL_MAX: Duration = Duration::from_millis(200);

pub struct LogRequest {
    pub id: ContainerId,
    pub stream: LogStream,
    /// A request may get here before the container's orders do. This tells that case from a
    /// container that has ended.
    pub placed_index: u64,
    pub query: LogQuery,
}

pub struct LogReply {
    pub piece: LogPiece,
    /// Nothing will ever follow.
    pub complete: bool,
}

pub struct LogListing {
    pub name: String,
    /// The offsets of what has not been dropped.
    pub kept: Range<u64>,
    pub modified: SystemTime,
}

impl Agent {
    /// `None` if the container has no such log, and never will.
    pub async fn read_log(&self, request: LogRequest) -> io::Result<Option<LogReply>> {
        let LogRequest { id, stream, placed_index, query } = request;
        let deadline = Instant::now() + query.wait.unwrap_or_default().0;
        let mut ledger = self.0.ledger.subscribe();
        let mut interval = LOOK_INTERVAL_MIN;
        loop {
            // Asked before the file is measured, so that a last write cannot be missed.
            let ended = !ledger.borrow().may_write(id, placed_index);
            let (end, piece) = match self.log(id, stream.to_string()).await? {
                Some(log) => (log.kept.end, log.piece(query.offset, query.limit)),
                None if ended => return Ok(None),
                None => (0, LogPiece::empty_at(query.offset)),
            };
            let left = deadline.saturating_duration_since(Instant::now());
            if piece.length > 0 || ended || left.is_zero() {
                return Ok(Some(LogReply { complete: ended && piece.next_offset >= end, piece }));
            }
            let end = ledger.wait_for(|ledger| !ledger.may_write(id, placed_index));
            let _ = timeout(interval.min(left), end).await;
            interval = LOOK_INTERVAL_MAX.min(interval * 2);
        }
    }

    /// `name` may be any file in the container's log folder.
    pub async fn log(&self, id: ContainerId, name: String) -> io::Result<Option<Log>> {
        Ok(self.in_log_folder(id, move |folder| folder.log(&name)).await?.flatten())
    }

    /// `None` if the container has no log folder here.
    pub async fn list_logs(&self, id: ContainerId) -> io::Result<Option<Vec<LogListing>>> {
        self.in_log_folder(id, |folder| {
            let listing = |(name, Log { kept, modified, .. })| LogListing { name, kept, modified };
            Ok(folder.logs()?.map(listing).collect())
        })
        .await
    }

    async fn in_log_folder<T: Send + 'static>(
        &self,
        id: ContainerId,
        read: impl FnOnce(LogFolder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<Option<T>> {
        let folder = Folder::of(&self.0.settings.data_directory, id);
        match self.0.host.unblock(move || LogFolder::open(&folder).and_then(read)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
