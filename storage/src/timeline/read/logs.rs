//! Queries about aggregated logs.

use std::collections::BTreeMap;

use heddle_api::upload::LogBundle;
use heddle_api::{ApplicationId, ContainerId};
use heddle_codec::stored;

use super::files::read_records;
use super::reader::{KeyRange, QueryReader};
use crate::Error;
use crate::timeline::files::{LogCounts, LogPartsRecord};
use crate::timeline::keys::{Table, key};
use crate::timeline::logs::ContainerLogRecord;
use crate::timeline::rows::ApplicationHead;

#[stored]
#[derive(Debug, Clone)]
pub struct GetLogs(pub ContainerId);

/// Like [`GetLogs`], with the logs' parts in the file store. With a `name`, only that log has its
/// parts listed in full. Otherwise each log has its first and its last.
#[stored]
#[derive(Debug, Clone)]
pub struct GetStoredLogs {
    pub container: ContainerId,
    pub name: Option<String>,
}

#[stored]
#[derive(Debug, Clone, Default)]
pub struct StoredLogs {
    /// `None` until the container has ended and its node has sent the list of its logs.
    pub bundle: Option<LogBundle>,
    /// True if the logs that the bundle does not hold itself are whole objects in the bucket.
    pub has_objects: bool,
    pub parts: BTreeMap<String, LogPartsRecord>,
}

/// Returns each application's counts, and whether the shard knows of the application's end.
#[stored]
#[derive(Debug, Clone)]
pub struct GetLogCounts(pub Vec<ApplicationId>);

/// Lists up to `limit` containers whose logs have expired, but may still be in the bucket.
#[stored]
#[derive(Debug, Clone)]
pub struct ListExpiredObjects {
    pub limit: usize,
    #[since(2, ignorable)]
    pub after: Option<ContainerId>,
}

impl GetLogs {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Option<LogBundle>, Error> {
        Ok(reader
            .read::<ContainerLogRecord>(&ContainerLogRecord::key(self.0))?
            .and_then(|logs| logs.bundle))
    }
}

impl GetStoredLogs {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<StoredLogs, Error> {
        let record = reader.read(&ContainerLogRecord::key(self.container))?;
        let ContainerLogRecord { bundle, has_objects, .. } = record.unwrap_or_default();
        let all = KeyRange::with_prefix((Table::LogParts, self.container));
        let range = self.name.iter().fold(all, KeyRange::starting_with);
        let mut parts = read_records::<String, LogPartsRecord>(reader, range, usize::MAX)?;
        for (_, log) in
            parts.iter_mut().filter(|(_, log)| self.name.is_none() && log.parts.len() > 2)
        {
            log.parts.drain(1..log.parts.len() - 1);
        }
        Ok(StoredLogs { bundle, has_objects, parts: parts.into_iter().collect() })
    }
}

impl GetLogCounts {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Vec<(LogCounts, bool)>, Error> {
        let counts = |id| {
            let head = reader.read::<ApplicationHead>(&ApplicationHead::key(id))?;
            let counts = reader.read(&key((Table::LogCounts, id)))?.unwrap_or_default();
            Ok((counts, head.is_some_and(|head| head.record.finished_at.is_some())))
        };
        self.0.into_iter().map(counts).collect()
    }
}

impl ListExpiredObjects {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Vec<ContainerId>, Error> {
        let range = KeyRange::with_prefix(Table::ExpiredObjects);
        let range = match self.after {
            Some(id) => range.after(id),
            None => range,
        };
        let found = reader.read_parts(range, self.limit, |_, _| Ok(Some(())))?;
        Ok(found.into_iter().map(|(id, ())| id).collect())
    }
}
