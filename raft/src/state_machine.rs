//! Implements openraft's state machine and snapshots for the control group, on top of the pure
//! state machine.

use std::io;

use futures_util::{Stream, TryStreamExt};
use heddle_codec::Record;
use heddle_statemachine::{CommandReply, Proposal, State};
use heddle_storage::consensus::{AppliedMembership, ApplyResponse, LogId, Types, size_of_entry};
use heddle_storage::{ControlSnapshot, Error, SnapshotStore};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::{oneshot, watch};

use crate::applied::AppliedState;
use crate::peers::StreamableSnapshot;
use crate::replica::LogGrowth;

type Snapshot = SnapshotOf<Types, ControlSnapshot>;

pub(crate) struct ControlStateMachine {
    applied: AppliedState,
    snapshots: SnapshotStore,
    /// The latest format that this server knows.
    format: u16,
    /// Dropped when openraft's apply task ends, which tells the receiver.
    _alive: oneshot::Sender<()>,
    pub log_growth: watch::Sender<LogGrowth>,
}

impl ControlStateMachine {
    /// Starts from the latest snapshot. The returned receiver fails when the state machine is
    /// dropped.
    pub fn new(
        applied: AppliedState,
        snapshots: SnapshotStore,
        format: u16,
    ) -> (Self, oneshot::Receiver<()>) {
        applied.replace(snapshots.latest().unwrap_or_default());
        let (alive, gone) = oneshot::channel();
        (
            Self {
                applied,
                snapshots,
                format,
                _alive: alive,
                log_growth: watch::Sender::default(),
            },
            gone,
        )
    }
}

/// Fails if the cluster has switched to a format later than `known`. This server must not apply any
/// entry after such a switch.
pub(crate) fn check_format(state: &State, known: u16) -> Result<(), Error> {
    let found = state.topology().format;
    let newer = heddle_codec::Error::Newer { what: "the cluster", found, known };
    (found <= known).then_some(()).ok_or(newer.into())
}

impl RaftStateMachine<Types> for ControlStateMachine {
    type SnapshotData = ControlSnapshot;
    type SnapshotBuilder = ControlSnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, AppliedMembership)> {
        Ok(self.applied.snapshot().position())
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = entry.log_id;
            self.log_growth
                .send_if_modified(|growth| growth.add(id.index, size_of_entry(&entry) as u64));
            let mut reply = Ok(CommandReply::Done);
            match entry.payload {
                EntryPayload::Normal(payload) => {
                    let proposal = Proposal::decode_up_to(&payload.0, self.format);
                    reply = self.applied.apply(id, proposal.map_err(Error::from)?);
                    self.applied.peek(|state| check_format(state, self.format))?;
                }
                EntryPayload::Membership(members) => {
                    self.applied.advance(id, Some(AppliedMembership::new(Some(id), members)));
                }
                EntryPayload::Blank => self.applied.advance(id, None),
            }
            if let Some(responder) = responder {
                responder.send(ApplyResponse::Control(reply));
            }
            // Yield, so that a long backlog of entries does not delay heartbeats on this thread.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<ControlSnapshotBuilder> {
        let (last_bytes, mut is_due) = (self.snapshots.bytes(), false);
        self.log_growth.send_if_modified(|growth| {
            is_due = growth.begin_snapshot(last_bytes);
            false
        });
        if force || is_due { Some(self.get_snapshot_builder().await) } else { None }
    }

    async fn get_snapshot_builder(&mut self) -> ControlSnapshotBuilder {
        ControlSnapshotBuilder {
            snapshot: self.applied.snapshot(),
            snapshots: self.snapshots.clone(),
        }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        image: ControlSnapshot,
    ) -> io::Result<()> {
        check_format(&image.state, self.format)?;
        self.snapshots.save(image.clone()).await?;
        self.applied.replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.latest().map(ControlSnapshot::into_snapshot))
    }
}

/// Saves a clone of the state in a separate task, while `apply` continues.
pub(crate) struct ControlSnapshotBuilder {
    snapshot: ControlSnapshot,
    snapshots: SnapshotStore,
}

impl RaftSnapshotBuilder<Types> for ControlSnapshotBuilder {
    type SnapshotData = ControlSnapshot;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.snapshots.save(self.snapshot.clone()).await?;
        Ok(self.snapshot.clone().into_snapshot())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use heddle_host::RealHost;
    use heddle_storage::consensus::Runtime;
    use heddle_storage::{DataDirectory, MemoryStore, RaftLog, SharedStore};
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    enum StoreKind {
        RocksDb,
        Memory,
    }

    impl StoreBuilder<Types, RaftLog, ControlStateMachine, TempDir> for StoreKind {
        async fn build(
            &self,
        ) -> Result<(TempDir, RaftLog, ControlStateMachine), StorageError<Types>> {
            let folder = tempfile::tempdir().unwrap();
            let open = |name| -> SharedStore {
                match self {
                    StoreKind::RocksDb => {
                        DataDirectory::lock(folder.path()).unwrap().store(name).unwrap()
                    }
                    StoreKind::Memory => Arc::new(MemoryStore::default()),
                }
            };
            let log = RaftLog::open(RealHost::shared(), open("log")).await.unwrap();
            let snapshots =
                SnapshotStore::open(RealHost::shared(), open("snapshots")).await.unwrap();
            Ok((folder, log, ControlStateMachine::new(AppliedState::default(), snapshots, 1).0))
        }
    }

    #[tokio::test]
    async fn rocksdb_passes_openrafts_store_suite() {
        Runtime::scope(1, Suite::test_all(StoreKind::RocksDb)).await.unwrap();
    }

    #[tokio::test]
    async fn the_simulated_disk_passes_openrafts_store_suite() {
        Runtime::scope(1, Suite::test_all(StoreKind::Memory)).await.unwrap();
    }
}
