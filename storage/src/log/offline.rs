//! A log that no Raft group has open.

use std::collections::BTreeSet;

use heddle_api::ReplicaId;
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;

use super::reader::read_disk;
use super::{Memory, index_after, key};
use crate::consensus::{Entry, LogId, Membership, StoredEntry, StoredLogId, StoredVote, Vote};
use crate::{Batch, Durability, Error, SharedStore};

const RUN_BYTES: usize = 1 << 20;

pub(crate) fn end(store: &SharedStore) -> Result<Option<LogId>, Error> {
    Ok(Memory::load(store)?.last)
}

/// Has `batch` give an empty log its first entry, which is the same on every founder.
pub(crate) fn found(founders: BTreeSet<ReplicaId>, batch: &mut Batch) {
    let log_id = LogId::new(LeaderId { term: 0, node_id: 0 }, 0);
    let payload = EntryPayload::Membership(Membership::new_with_defaults(vec![founders], []));
    batch.put(key::entry(0), &StoredEntry::from(&Entry { log_id, payload }));
}

/// Has `batch` remove all of the log in `store` but its vote. Returns where the log ends.
pub(crate) fn erase(store: &SharedStore, batch: &mut Batch) -> Result<Option<LogId>, Error> {
    batch.delete(key::COMMITTED).delete(key::PURGED);
    batch.delete_range(&key::entry(0)[..]..key::ENTRIES_END);
    end(store)
}

/// Every entry after `applied`, in runs. The last may not be committed, but may have been acknowledged.
pub(crate) fn replay(
    store: &SharedStore,
    applied: Option<LogId>,
    mut apply: impl FnMut(Vec<Entry>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut left = index_after(applied)..index_after(end(store)?);
    while !left.is_empty() {
        let run = read_disk(store, left.clone(), RUN_BYTES)?;
        left.start += run.len() as u64;
        apply(run)?;
    }
    Ok(())
}

/// Makes an empty log one that server `id` has trimmed up to `start`.
pub(crate) fn begin_after(store: &SharedStore, start: LogId, id: ReplicaId) -> Result<(), Error> {
    let (mut batch, position) = (Batch::default(), StoredLogId::from(start));
    batch.put(key::VOTE, &StoredVote::from(Vote::new(start.leader_id.term, id)));
    batch.put(key::PURGED, &position).put(key::COMMITTED, &position);
    store.write(batch, Durability::Synced)
}
