//! No acknowledged file is lost, and none is left over.
//!
//! At every moment, the outputs and the inputs of jobs that have not ended are on enough disks. In the end,
//! each disk has exactly the files of its server's shards.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use heddle_api::{FileDigest, FileUsage, ShardId};
use heddle_storage::timeline::{
    FILES_FORMAT, FilePurpose, FileRecord, GetFileUsage, GetStoredLogs, ListFiles, ListInputHolds,
    run_typed_query,
};
use heddle_storage::{FileId, Store};

use super::CheckTrigger;
use crate::World;

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let CheckTrigger::Periodic = trigger else { return Ok(()) };
    let (history, disks) = (world.client_history().borrow(), world.file_copies());
    let mut counts = BTreeMap::<FileDigest, usize>::new();
    for copies in disks.values() {
        let digests = std::collections::BTreeSet::from_iter(
            copies.values().map(|bytes| FileDigest::of(bytes)),
        );
        digests.into_iter().for_each(|digest| *counts.entry(digest).or_default() += 1);
    }
    // The smallest majority is of two servers, one of which may have been destroyed since.
    let needed = if world.has_lost_a_server() { 1 } else { 2 };
    let live = world.latest_state().applications(..).filter(|it| it.outcome.is_none());
    let inputs = live.flat_map(|it| {
        it.ask.spec.launch.iter().flat_map(|launch| &launch.files).map(move |file| (it.id, file))
    });
    let inputs = inputs.flat_map(|(id, file)| {
        file.parts.iter().map(move |&part| (format!("an input of {id}"), part))
    });
    let outputs = history
        .outputs
        .iter()
        .map(|(id, bytes)| (format!("the output of {id}"), FileDigest::of(bytes)));
    for (what, digest) in inputs.chain(outputs) {
        let count = counts.get(&digest).copied().unwrap_or(0);
        ensure!(count >= needed, "{what} is on {count} disks");
    }
    Ok(())
}

pub fn check_in_place(world: &World) -> Result<()> {
    let (topology, replicas) = (world.latest_state().topology(), world.running_replicas());
    let (mut expected, disks) = (BTreeMap::<_, BTreeMap<_, _>>::new(), world.file_copies());
    for shard in topology.shard_ids().filter(|_| topology.format >= FILES_FORMAT) {
        let leader =
            world.shard_leader(shard).with_context(|| format!("shard {shard} has no leader"))?;
        let checkpoint =
            replicas[&leader].local_shards().checkpoint(shard).context("it has no data")?;
        let files = committed_files(checkpoint.store())?;
        check_acknowledged(world, shard, checkpoint.store(), &files, &disks[&leader])?;
        for holder in &topology.shards[shard as usize] {
            let ids =
                files.iter().map(|it| (FileId { shard, number: it.location.number }, it.digest));
            expected.entry(holder).or_default().extend(ids);
        }
    }
    for id in replicas.keys() {
        let found = BTreeMap::from_iter(
            disks[id].iter().map(|(&file, bytes)| (file, Some(FileDigest::of(bytes)))),
        );
        let expected = expected.remove(id).unwrap_or_default();
        ensure!(
            found == expected,
            "server {id} has {:?}, and should have {:?}",
            found.keys(),
            expected.keys()
        );
    }
    Ok(())
}

/// Fails while an upload or a hold is left, or if the shard has miscounted its files.
fn committed_files(store: &dyn Store) -> Result<Vec<FileRecord>> {
    let (_, files) = run_typed_query(store, ListFiles { from: 0 })?;
    ensure!(files.iter().all(|file| file.digest.is_some()), "an upload has not ended");
    let holds = run_typed_query(store, ListInputHolds { after: None })?;
    ensure!(holds.is_empty(), "inputs are still held: {holds:?}");
    let counted = run_typed_query(store, GetFileUsage(vec![None]))?[0].total();
    let space = files.iter().map(|file| FileUsage::space_of(file.location.bytes)).sum::<u64>();
    ensure!(counted == space, "files of {space} bytes are counted as {counted}");
    Ok(files)
}

/// Every acknowledged output is listed, and every log ends as it was sent, though it may have shrunk.
fn check_acknowledged(
    world: &World,
    shard: ShardId,
    store: &dyn Store,
    files: &[FileRecord],
    disk: &BTreeMap<FileId, Bytes>,
) -> Result<()> {
    let (history, topology) = (world.client_history().borrow(), world.latest_state().topology());
    for (id, bytes) in
        history.outputs.iter().filter(|(id, _)| topology.shard_of(id.application()) == shard)
    {
        let is_it = |file: &FileRecord| {
            matches!(file.purpose, FilePurpose::Outputs { container, .. } if container == *id)
                && file.digest == Some(FileDigest::of(bytes))
        };
        ensure!(files.iter().any(is_it), "the output of {id} is not listed");
    }
    for (&container, log) in
        history.logs.iter().filter(|(id, _)| topology.shard_of(id.application()) == shard)
    {
        let stored =
            run_typed_query(store, GetStoredLogs { container, name: Some("stdout".into()) })?;
        let parts = Vec::from_iter(stored.parts.into_values().flat_map(|it| it.parts));
        let [part] = parts[..] else {
            anyhow::bail!("the log of {container} has the parts {parts:?}")
        };
        let copy = disk.get(&FileId { shard, number: part.location.number });
        ensure!(
            copy == Some(&log.slice(part.offset as usize..)),
            "the log of {container} has changed"
        );
    }
    Ok(())
}
