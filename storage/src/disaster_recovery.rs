//! Disaster recovery: reads the disks of a stopped server, and writes the disks of a new
//! single-server cluster.

use std::collections::BTreeMap;

use heddle_api::{FileDigest, ReplicaId, ShardId};
use heddle_codec::Record;
use heddle_statemachine::{Changes, Proposal, State};
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;

use crate::consensus::{AppliedMembership, LogId, Membership};
use crate::log::offline;
use crate::shard::{ApplyProgress, ShardDisk};
use crate::timeline::{Applier, FILE_PAGE_MAX, FileChange, FileNumber, ListFiles, TimelineWrite};
use crate::{ControlSnapshot, Durability, Error, SharedStore, snapshot, timeline};

/// The log is not trimmed during a copy, so the segment size does not matter.
const SEGMENT_ENTRIES: u64 = u64::MAX;

/// Loads the control group's snapshot and replays the whole log on top. Returns the id of the last
/// entry and the resulting state.
pub fn recover_state(
    log: &SharedStore,
    snapshots: &SharedStore,
) -> Result<(Option<LogId>, State), Error> {
    let ControlSnapshot { mut applied, mut state, .. } =
        snapshot::load(snapshots)?.unwrap_or_default();
    offline::replay(log, applied, |entries| {
        for entry in entries {
            applied = Some(entry.log_id);
            if let EntryPayload::Normal(payload) = entry.payload {
                let proposal = Proposal::decode(&payload.0)?;
                let _ = state.apply(entry.log_id.index, proposal, &mut Changes::new());
            }
        }
        Ok(())
    })?;
    Ok((applied, state))
}

/// Returns the id of the latest entry in a shard replica's data or log, or `None` if the server has
/// no replica of the shard.
pub fn last_log_id_of_shard(disk: &ShardDisk) -> Result<Option<LogId>, Error> {
    let Some(checkpoint) = disk.checkpoint()? else { return Ok(None) };
    Ok(checkpoint.progress.applied().max(offline::last_log_id(&disk.log_store())?))
}

/// Copies a shard's data from `from` to `to`, then applies the entries that are only in the log of
/// `from`.
pub fn copy_shard(from: &ShardDisk, to: &ShardDisk) -> Result<(), Error> {
    let Some(checkpoint) = from.checkpoint()? else { return Ok(()) };
    let (applied, mut reader) = (checkpoint.progress.applied(), to.receive_checkpoint()?);
    checkpoint.into_chunks().try_for_each(|chunk| reader.push(&chunk?))?;
    to.install(reader.finish()?)?;
    offline::replay(&from.log_store(), applied, |entries| {
        to.apply(entries, SEGMENT_ENTRIES).map(drop)
    })
}

/// Returns the digest of each committed file of a shard that is kept on the servers' disks.
pub fn list_files_on_disks(disk: &ShardDisk) -> Result<BTreeMap<FileNumber, FileDigest>, Error> {
    let (mut digests, mut from) = (BTreeMap::new(), 0);
    loop {
        let (_, files) = timeline::run_typed_query(&*disk.data(), ListFiles { from })?;
        let Some(last) = files.last() else { return Ok(digests) };
        from = last.location.number + 1;
        let on_disks = files.into_iter().filter(|file| file.location.object.is_none());
        digests.extend(on_disks.filter_map(|file| Some((file.location.number, file.digest?))));
    }
}

/// Deletes the records of files whose bytes the new cluster does not have.
pub fn delete_files(disk: &ShardDisk, numbers: Vec<FileNumber>) -> Result<(), Error> {
    let data = disk.data();
    for numbers in numbers.chunks(FILE_PAGE_MAX) {
        let mut applier = Applier::new(&*data)?;
        applier.apply(0, TimelineWrite::Files(vec![FileChange::Delete(numbers.to_vec())]))?;
        data.write(applier.finish(), Durability::Synced)?;
    }
    Ok(())
}

/// The only server of a rebuilt cluster, and the index at which the logs of all its groups begin.
#[derive(Clone, Copy)]
pub struct RebuiltCluster {
    pub server: ReplicaId,
    pub start_index: u64,
}

impl RebuiltCluster {
    pub fn initialize_control_group(
        self,
        log: &SharedStore,
        snapshots: &SharedStore,
        state: State,
    ) -> Result<(), Error> {
        let applied = Some(self.start_log_id());
        let membership = AppliedMembership::new(applied, self.membership());
        snapshot::write(snapshots, ControlSnapshot { applied, membership, state })?;
        offline::initialize_after(log, self.start_log_id(), self.server)
    }

    /// Makes `disk` the shard's only replica in the new cluster. `disk` must have an empty log, and
    /// the shard's data if any was recovered.
    pub fn initialize_shard(
        self,
        disk: &ShardDisk,
        shard: ShardId,
        state: &State,
    ) -> Result<(), Error> {
        disk.ensure_replica()?;
        timeline::reconcile_with_state(&*disk.data(), shard, state)?;
        ApplyProgress::reset_to(&*disk.data(), self.start_log_id(), &self.membership())?;
        offline::initialize_after(&disk.log_store(), self.start_log_id(), self.server)
    }

    fn start_log_id(self) -> LogId {
        LogId::new(LeaderId { term: 1, node_id: self.server }, self.start_index)
    }

    fn membership(self) -> Membership {
        Membership::new_with_defaults(vec![[self.server].into()], [])
    }
}
