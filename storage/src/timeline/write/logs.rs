//! Stores the container logs that agents upload, and expires them.

use heddle_api::{ApplicationId, ContainerId};
use heddle_statemachine::Time;

use super::Applier;
use crate::Error;
use crate::timeline::files::{FILES_FORMAT, LogCounts};
use crate::timeline::keys::{Table, key};
use crate::timeline::logs::{ContainerLogRecord, LogChange};

impl Applier<'_> {
    pub(super) fn on_log_change(&mut self, change: LogChange) -> Result<(), Error> {
        let (id, now) = (change.container(), self.metadata.now);
        let is_partial = matches!(change, LogChange::PartialBundle(_));
        let bundle = match change {
            LogChange::Bundle(bundle) | LogChange::PartialBundle(bundle) => Some(bundle),
            LogChange::UploadIntent(_) => None,
            LogChange::ObjectsRemoved(_) => {
                self.overlay.delete(key((Table::ExpiredObjects, id)));
                return Ok(());
            }
        };
        let stored = self.overlay.read::<ContainerLogRecord>(&ContainerLogRecord::key(id))?;
        if stored.is_none() {
            self.schedule_expiry(now, &ContainerLogRecord::key(id));
        }
        let mut logs = ContainerLogRecord { written_at: now, ..stored.unwrap_or_default() };
        if bundle.is_none() {
            logs.has_objects = true;
            self.overlay.delete(key((Table::ExpiredObjects, id)));
        }
        if bundle.is_some() && (logs.bundle.is_none() || logs.is_partial) {
            if let Some(bundle) = bundle.as_ref().filter(|_| self.format() >= FILES_FORMAT) {
                self.reconcile_log_parts(bundle, logs.has_objects)?;
                self.count_logs(
                    id.application(),
                    LogCounts { expected: 0, arrived: (!is_partial).into() },
                )?;
            }
            (logs.bundle, logs.is_partial) = (bundle, is_partial);
        }
        self.overlay.put(ContainerLogRecord::key(id), &logs);
        Ok(())
    }

    pub(super) fn count_logs(&mut self, id: ApplicationId, more: LogCounts) -> Result<(), Error> {
        if more == LogCounts::default() || self.format() < FILES_FORMAT {
            return Ok(());
        }
        let key = key((Table::LogCounts, id));
        let stored = self.overlay.read::<LogCounts>(&key)?;
        if stored.is_none() {
            self.schedule_expiry(self.metadata.now, &key);
        }
        let LogCounts { expected, arrived } = stored.unwrap_or_default();
        let counts =
            LogCounts { expected: expected + more.expected, arrived: arrived + more.arrived };
        self.overlay.put(key, &counts);
        Ok(())
    }

    pub(super) fn expire_log_counts(
        &mut self,
        id: ApplicationId,
        cutoff: Time,
    ) -> Result<(), Error> {
        match self.in_history_since(id, cutoff)? {
            Some(since) => self.schedule_expiry(since, &key((Table::LogCounts, id))),
            None => self.overlay.delete(key((Table::LogCounts, id))),
        }
        Ok(())
    }

    pub(super) fn expire_logs(&mut self, id: ContainerId, cutoff: Time) -> Result<(), Error> {
        let Some(logs) = self.overlay.read::<ContainerLogRecord>(&ContainerLogRecord::key(id))?
        else {
            return Ok(());
        };
        if logs.written_at >= cutoff {
            self.schedule_expiry(logs.written_at, &ContainerLogRecord::key(id));
            return Ok(());
        }
        self.overlay.delete(ContainerLogRecord::key(id));
        if logs.has_objects {
            self.overlay.put_bytes(key((Table::ExpiredObjects, id)), Vec::new());
        }
        Ok(())
    }
}
