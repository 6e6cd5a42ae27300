//! Finds out which ranges of a container's logs the cluster has, and where each range is.

use std::ops::Range;
use std::time::Duration;

use heddle_api::upload::{AggregatedLog, LogContent};
use heddle_api::{BaseUrl, ContainerId};
use heddle_storage::timeline::{FileLocation, GetLogs, GetStoredLogs, LogPartsRecord, StoredLogs};
use tokio::time::timeout;

use crate::timeline::ShardReader;
use crate::{Result, Server};

/// Long enough for a shard to elect a new leader, even if that takes its election timeout.
const SHARD_LEADER_TIMEOUT: Duration = Duration::from_secs(3);

/// The aggregated logs of one container, or only the one that was asked for.
pub struct AggregatedLogs {
    pub node_url: BaseUrl,
    /// True if the node has sent the list of the container's logs, after the container's end.
    pub(super) is_listed: bool,
    pub logs: Vec<StoredLog>,
}

pub struct StoredLog {
    pub name: String,
    pub modified_at: u64,
    /// From the first byte that is kept to the last. There may be gaps in between.
    pub kept: Range<u64>,
    /// False while the log's node may have more of it.
    pub is_complete: bool,
    /// In the order of their offsets. They may overlap.
    pub(super) pieces: Vec<LogPiece>,
}

pub(super) struct LogPiece {
    pub offsets: Range<u64>,
    pub source: PieceSource,
}

pub(super) enum PieceSource {
    Plain(Vec<u8>),
    Deflated(Vec<u8>),
    /// The object that the bucket has under the log's own name.
    Object,
    File(FileLocation),
}

impl AggregatedLogs {
    /// `node_url` is for logs that have not been listed yet.
    ///
    /// With `allow_stale`, the shard needs no leader. A follower may not know yet of the last parts that a
    /// node has sent, so its answer is used only if that is final, or if no leader answers.
    pub(super) async fn find(
        server: &Server,
        container: ContainerId,
        name: Option<&str>,
        node_url: &BaseUrl,
        allow_stale: bool,
    ) -> Result<Self> {
        let read = |allow_stale| query(server, container, name, allow_stale);
        let found = Self::from_stored(read(allow_stale).await?, name, node_url);
        if allow_stale
            && !found.is_final(name)
            && let Ok(Ok(current)) = timeout(SHARD_LEADER_TIMEOUT, read(false)).await
        {
            return Ok(Self::from_stored(current, name, node_url));
        }
        Ok(found)
    }

    fn from_stored(stored: StoredLogs, name: Option<&str>, node_url: &BaseUrl) -> Self {
        let StoredLogs { bundle, has_objects, mut parts } = stored;
        let (is_listed, node_url) =
            (bundle.is_some(), bundle.as_ref().map_or(node_url, |it| &it.node_url).clone());
        let listed = bundle.into_iter().flat_map(|bundle| bundle.logs);
        let mut logs = Vec::from_iter(
            listed.filter(|log| name.is_none_or(|name| name == log.name)).map(|log| {
                let parts = parts.remove(&log.name);
                StoredLog::new(log.name.clone(), parts).with_listing(log, has_objects)
            }),
        );
        logs.extend(parts.into_iter().map(|(name, parts)| StoredLog::new(name, Some(parts))));
        Self { node_url, is_listed, logs }
    }

    /// True if the aggregated logs are all that there will ever be of the log `name`, or with `None` of
    /// the list of logs.
    pub(super) fn is_final(&self, name: Option<&str>) -> bool {
        self.is_listed && (name.is_none() || self.logs.iter().all(|log| log.is_complete))
    }
}

impl StoredLog {
    pub(super) fn new(name: String, parts: Option<LogPartsRecord>) -> Self {
        let modified_at = parts.as_ref().map_or(0, |it| it.written_at);
        let pieces = Vec::from_iter(parts.into_iter().flat_map(|it| it.parts).map(|part| {
            LogPiece { offsets: part.offsets(), source: PieceSource::File(part.location) }
        }));
        let end = pieces.iter().map(|piece| piece.offsets.end).max().unwrap_or(0);
        let kept = pieces.first().map_or(0, |piece| piece.offsets.start)..end;
        Self { name, modified_at, kept, is_complete: false, pieces }
    }

    fn with_listing(
        mut self,
        AggregatedLog { modified_at, kept, content, .. }: AggregatedLog,
        has_objects: bool,
    ) -> Self {
        (self.modified_at, self.is_complete) = (modified_at, content != LogContent::Unsent);
        let is_in_parts = self.kept.end >= kept.end;
        let source = match content {
            LogContent::Plain(bytes) => Some(PieceSource::Plain(bytes.0)),
            LogContent::Deflated(bytes) => Some(PieceSource::Deflated(bytes.0)),
            LogContent::InBucket => (has_objects && !is_in_parts).then_some(PieceSource::Object),
            LogContent::Unsent => None,
        };
        // A task may have cut its log short after parts of it were sent.
        self.pieces.retain_mut(|piece| {
            piece.offsets.end = piece.offsets.end.min(kept.end);
            !piece.offsets.is_empty()
        });
        self.pieces.extend(
            source
                .filter(|_| !kept.is_empty())
                .map(|source| LogPiece { offsets: kept.clone(), source }),
        );
        self.pieces.sort_by_key(|piece| piece.offsets.start);
        self.kept = self.pieces.first().map_or(kept.end, |piece| piece.offsets.start)..kept.end;
        self
    }

    /// Returns the log without all that comes before its last gap.
    pub fn after_last_gap(mut self) -> Self {
        let mut end = 0;
        for LogPiece { offsets, .. } in &self.pieces {
            self.kept.start = if offsets.start > end { offsets.start } else { self.kept.start };
            end = end.max(offsets.end);
        }
        self.pieces.retain(|piece| piece.offsets.start >= self.kept.start);
        self
    }

    /// True if some byte at `offset` or later is kept.
    pub(super) fn has_bytes_from(&self, offset: u64) -> bool {
        self.pieces.iter().any(|piece| piece.offsets.end > offset)
    }
}

pub(super) async fn query(
    server: &Server,
    container: ContainerId,
    name: Option<&str>,
    allow_stale: bool,
) -> Result<StoredLogs> {
    let (reader, application) = (ShardReader::new(server, allow_stale), container.application());
    if server.has_file_store() {
        return reader
            .query(application, GetStoredLogs { container, name: name.map(String::from) })
            .await;
    }
    let bundle = reader.query(application, GetLogs(container)).await?;
    Ok(StoredLogs { bundle, has_objects: true, ..StoredLogs::default() })
}
