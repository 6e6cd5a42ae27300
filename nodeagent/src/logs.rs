//! Reads containers' stdout and stderr, from an offset, waiting for more if asked to.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use heddle_api::{ContainerId, Incarnation, LogQuery, LogStream};
use tokio::time::{Instant, timeout};

use crate::Agent;
use crate::folders::Folder;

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

pub struct LogPiece {
    /// At the start of the piece. Absent if the container has no such file.
    pub file: Option<File>,
    pub length: u64,
    pub next_offset: u64,
    /// Nothing will ever follow.
    pub complete: bool,
}

impl Agent {
    pub fn incarnation(&self) -> Incarnation {
        self.0.journal.incarnation
    }

    pub async fn read_log(&self, request: LogRequest) -> io::Result<LogPiece> {
        let LogRequest { id, stream, placed_index, query } = request;
        let path = Folder::of(&self.0.settings.data_directory, id).log(stream);
        let deadline = Instant::now() + query.wait.unwrap_or_default().0;
        let mut ledger = self.0.ledger.subscribe();
        let mut interval = LOOK_INTERVAL_MIN;
        loop {
            // Asked before the file is measured, so that a last write cannot be missed.
            let ended = !ledger.borrow().may_write(id, placed_index);
            let (path, query) = (path.clone(), query.clone());
            let piece = self.0.host.unblock(move || open(&path, &query, ended)).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            if piece.length > 0 || ended || left.is_zero() {
                return Ok(piece);
            }
            let end = ledger.wait_for(|ledger| !ledger.may_write(id, placed_index));
            let _ = timeout(interval.min(left), end).await;
            interval = LOOK_INTERVAL_MAX.min(interval * 2);
        }
    }
}

fn open(path: &Path, query: &LogQuery, ended: bool) -> io::Result<LogPiece> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        file => Some(file?),
    };
    let size = file.as_ref().map_or(Ok(0), |file| file.metadata().map(|about| about.len()))?;
    let length = size.saturating_sub(query.offset).min(query.limit.unwrap_or(u64::MAX));
    if let Some(file) = &mut file {
        file.seek(SeekFrom::Start(query.offset.min(size)))?;
    }
    let next_offset = query.offset + length;
    Ok(LogPiece { file, length, next_offset, complete: ended && next_offset >= size })
}
