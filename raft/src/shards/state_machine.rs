//! Implements openraft's state machine for a shard, on top of the shard's database.
//!
//! The database is its own snapshot. Building a snapshot only syncs the database, and sending one
//! streams the database as it is at that moment.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use heddle_host::SharedHost;
use heddle_storage::consensus::{AppliedMembership, ApplyResponse, LogId, Types, size_of_entry};
use heddle_storage::shard::{Checkpoint, ShardDisk};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use tokio::sync::oneshot;

use crate::peers::StreamableSnapshot;

/// One atomic write applies this much of the log, plus at most one entry.
const BATCH_BYTES: usize = 1 << 20;
/// A batch of this size, with its large writes compressed, takes milliseconds to apply. It runs at a low priority, so that many of
/// them do not slow the control group.
const LARGE_BATCH_BYTES: usize = 16 << 10;

type Snapshot = SnapshotOf<Types, Checkpoint>;

#[derive(Clone)]
pub(crate) struct ShardStateMachine {
    host: SharedHost,
    disk: Arc<ShardDisk>,
    segment_entries: u64,
    _alive: Arc<oneshot::Sender<()>>,
}

impl ShardStateMachine {
    /// The returned receiver fails when the state machine is dropped, after which no entry is being
    /// applied.
    pub fn new(
        host: SharedHost,
        disk: Arc<ShardDisk>,
        segment_entries: u64,
    ) -> (Self, oneshot::Receiver<()>) {
        let (alive, gone) = oneshot::channel();
        (Self { host, disk, segment_entries, _alive: Arc::new(alive) }, gone)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ShardDisk) -> Result<T, heddle_storage::Error> + Send + 'static,
    ) -> io::Result<T> {
        let disk = self.disk.clone();
        Ok(self.host.unblock(move || work(&disk)).await?)
    }
}

impl RaftStateMachine<Types> for ShardStateMachine {
    type SnapshotData = Checkpoint;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, AppliedMembership)> {
        Ok(self
            .on_disk(ShardDisk::checkpoint)
            .await?
            .map(|checkpoint| checkpoint.position())
            .unwrap_or_default())
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut is_done = false;
        while !is_done {
            let (mut batch, mut responders, mut bytes) = (Vec::new(), Vec::new(), 0);
            while bytes < BATCH_BYTES {
                let Some((entry, responder)) = entries.try_next().await? else {
                    is_done = true;
                    break;
                };
                bytes += size_of_entry(&entry);
                batch.push(entry);
                responders.push(responder);
            }
            let (disk, segment_entries) = (self.disk.clone(), self.segment_entries);
            let apply = move || disk.apply(batch, segment_entries);
            let outcomes = match bytes < LARGE_BATCH_BYTES {
                true => self.host.unblock(apply).await?,
                false => self.host.unblock_low_priority(apply).await?,
            };
            for (responder, outcome) in responders.into_iter().zip(outcomes) {
                responder
                    .into_iter()
                    .for_each(|responder| responder.send(ApplyResponse::Shard(outcome.clone())));
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        checkpoint: Checkpoint,
    ) -> io::Result<()> {
        self.on_disk(move |disk| disk.install(checkpoint)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let checkpoint = self.on_disk(ShardDisk::checkpoint).await?;
        Ok(checkpoint
            .filter(|checkpoint| checkpoint.progress.applied().is_some())
            .map(Checkpoint::into_snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for ShardStateMachine {
    type SnapshotData = Checkpoint;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let checkpoint = self.on_disk(ShardDisk::sync).await?;
        Ok(checkpoint.expect("Raft runs only while the shard is held").into_snapshot())
    }
}
