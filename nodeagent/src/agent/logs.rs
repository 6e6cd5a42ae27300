//! Reads containers' logs from an offset, and can wait for more output.

use std::io;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use futures_util::{Stream, StreamExt, stream};
use heddle_api::{ContainerId, LogEvent, LogEventKind, LogQuery};
use tokio::time::{Instant, sleep, timeout};

use super::Agent;
use super::log_watcher::{LogScope, LogSubscription};
use crate::folders::ContainerFolder;
use crate::logs::{LogFolder, LogSlice, OpenLog};

/// A log whose folder is not watched is polled. The interval doubles while the log stays quiet.
const POLL_INTERVAL_MIN: Duration = Duration::from_millis(10);
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(200);
/// inotify misses writes through a memory mapping, and to the target of a link into a subfolder.
const OTHER_FILE_POLL_INTERVAL: Duration = Duration::from_secs(10);
const SILENCE_MAX: Duration = Duration::from_secs(20);

pub struct LogRequest {
    pub id: ContainerId,
    /// The name of a file in the container's log folder.
    pub name: String,
    /// The log index at which the container was placed. A request may arrive before the container's
    /// assignment does, and this index distinguishes that case from a container that has ended.
    pub placed_index: u64,
    pub query: LogQuery,
}

pub struct LogReply {
    pub slice: LogSlice,
    /// True if the container has ended and this piece reaches the end of its log.
    pub complete: bool,
}

pub struct LogListing {
    pub name: String,
    /// The range of offsets that rotation and trimming have not dropped.
    pub retained: Range<u64>,
    pub modified: SystemTime,
}

impl Agent {
    /// Returns `None` if the container has no such log, and never will.
    pub async fn read_log(&self, request: LogRequest) -> io::Result<Option<LogReply>> {
        let LogRequest { id, name, placed_index, query } = request;
        let deadline = Instant::now() + query.wait.unwrap_or_default().0;
        let mut table = self.0.table.subscribe();
        let may_wait = deadline > Instant::now() && table.borrow().may_write_logs(id, placed_index);
        let events = may_wait.then(|| self.0.log_watcher.subscribe(LogScope::Container(id)));
        let (mut interval, mut is_watched) = (POLL_INTERVAL_MIN, false);
        loop {
            // Take the events and check for the end before measuring the file, so that no write can
            // be missed.
            for LogEvent { kind, .. } in events.iter().flat_map(LogSubscription::take) {
                is_watched = kind != LogEventKind::Unwatched;
            }
            let ended = !table.borrow().may_write_logs(id, placed_index);
            let (end, piece) = match self.open_log(id, name.clone()).await? {
                Some(log) => {
                    let end = log.retained.end;
                    (end, log.slice(query.start(end), query.limit))
                }
                None if ended => return Ok(None),
                None => (0, LogSlice::empty_at(query.offset)),
            };
            let left = deadline.saturating_duration_since(Instant::now());
            let Some(events) =
                events.as_ref().filter(|_| piece.length == 0 && !ended && !left.is_zero())
            else {
                return Ok(Some(LogReply {
                    complete: ended && piece.next_offset >= end,
                    slice: piece,
                }));
            };
            let is_stream = LogEventKind::of_file(&name) != LogEventKind::OtherFile;
            let pause = match (is_watched, is_stream) {
                (true, true) => left,
                (true, false) => OTHER_FILE_POLL_INTERVAL,
                (false, _) => interval,
            };
            tokio::select! {
                biased;
                () = events.until_any(|event| event.kind.concerns(&name)) => {}
                _ = table.wait_for(|table| !table.may_write_logs(id, placed_index)), if !is_watched => {}
                () = sleep(pause.min(left)) => interval = POLL_INTERVAL_MAX.min(interval * 2),
            }
        }
    }

    /// Returns batches of the events of the logs in `scope`, for the time `wait`. An
    /// empty batch is a sign of life.
    pub fn follow_log_events(
        &self,
        scope: LogScope,
        wait: Duration,
    ) -> impl Stream<Item = Vec<LogEvent>> + use<> {
        let events = self.0.log_watcher.subscribe(scope);
        let batches = stream::unfold(events, |events| async {
            let _ = timeout(SILENCE_MAX, events.until_any(|_| true)).await;
            Some((Vec::from_iter(events.take()), events))
        });
        batches.take_until(sleep(wait))
    }

    /// Opens a log. `name` may be any file in the container's log folder.
    pub async fn open_log(&self, id: ContainerId, name: String) -> io::Result<Option<OpenLog>> {
        Ok(self.with_log_folder(id, move |folder| folder.open_log(&name)).await?.flatten())
    }

    /// Returns `None` if the container has no log folder on this node.
    pub async fn list_logs(&self, id: ContainerId) -> io::Result<Option<Vec<LogListing>>> {
        self.with_log_folder(id, |folder| {
            let listing = |(name, OpenLog { retained: kept, modified, .. })| LogListing {
                name,
                retained: kept,
                modified,
            };
            Ok(folder.open_logs()?.map(listing).collect())
        })
        .await
    }

    async fn with_log_folder<T: Send + 'static>(
        &self,
        id: ContainerId,
        read: impl FnOnce(LogFolder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<Option<T>> {
        let folder = ContainerFolder::new(&self.0.settings.data_directory, id);
        match self.0.host.unblock(move || LogFolder::open(&folder).and_then(read)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
