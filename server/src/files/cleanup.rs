//! Each shard's leader deletes the files of uploads that have lapsed or were never used, and removes deleted
//! files from the bucket. The control leader releases the inputs of applications that have ended.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use heddle_api::{ApplicationId, ShardId};
use heddle_statemachine::{Command, State, Time};
use heddle_storage::timeline::{
    FILE_PAGE_MAX, FILES_FORMAT, FileChange, FileCleanup, FileLocation, FileNumber, GetFileCleanup,
    ListInputHolds,
};
use tokio::time::sleep;

use super::{object_name, room};
use crate::timeline::ShardReader;
use crate::{Result, Server};

const ROUND_INTERVAL: Duration = Duration::from_secs(2);
const REMOVALS_AT_ONCE_MAX: usize = 16;
/// A hold for an id that is reserved and still unused after this long was left by a crash.
const UNUSED_HOLD_MS: u64 = 40_000;

pub(crate) async fn clean_up_files(server: &Server) -> Infallible {
    let topology = server.replica.until_topology(|topology| topology.format >= FILES_FORMAT).await;
    let releasing = async {
        loop {
            sleep(ROUND_INTERVAL).await;
            if server.replica.leader() == Some(server.replica.id()) {
                join_all(topology.shard_ids().map(|shard| release_ended_holds(server, shard)))
                    .await;
            }
            let _ = room::relieve_full_disk(server).await;
        }
    };
    let cleaning = join_all(topology.shard_ids().map(|shard| clean_up_while_leader(server, shard)));
    tokio::select! { biased; never = releasing => never, never = cleaning => never[0] }
}

async fn clean_up_while_leader(server: &Server, shard: ShardId) -> Infallible {
    let mut objects_after = None;
    loop {
        if objects_after.is_none() {
            sleep(ROUND_INTERVAL).await;
        }
        let after = objects_after.take();
        if server.replica.local_shards().leads(shard) {
            // What fails is still listed in the next round.
            objects_after = clean_up(server, shard, after).await.ok().flatten();
        }
    }
}

/// Returns the last deleted object that was looked at, if more follow.
async fn clean_up(
    server: &Server,
    shard: ShardId,
    objects_after: Option<FileNumber>,
) -> Result<Option<FileNumber>> {
    let query = GetFileCleanup { now: server.replica.cluster_time(), objects_after };
    let FileCleanup { lapsed_uploads, unused_uploads, deleted_objects } =
        ShardReader::new(server, true).query_shard(shard, query).await?;
    let last = deleted_objects.get(FILE_PAGE_MAX - 1).map(|file| file.number);
    let removed = remove_objects(server, shard, deleted_objects).await;
    let last = last.filter(|_| !removed.is_empty());
    let changes = (lapsed_uploads.into_iter().map(FileChange::CancelUpload))
        .chain(
            unused_uploads
                .into_iter()
                .map(|(owner, digest)| FileChange::EvictInput { owner, digest }),
        )
        .chain((!removed.is_empty()).then_some(FileChange::ObjectsRemoved(removed)));
    server.change_files(shard, changes.collect()).await.map(|_| last)
}

/// Returns the files whose objects are now gone.
async fn remove_objects(
    server: &Server,
    shard: ShardId,
    files: Vec<FileLocation>,
) -> Vec<FileNumber> {
    let Some(bucket) = server.files.bucket() else { return Vec::new() };
    let remove = |file| async move {
        let removed = bucket.remove_file(&object_name(shard, file)?).await;
        removed
            .map_err(|error| server.files.on_bucket_error("cannot delete a file", &error))
            .ok()?;
        Some(file.number)
    };
    let removals = stream::iter(files).map(remove).buffer_unordered(REMOVALS_AT_ONCE_MAX);
    removals.collect::<Vec<_>>().await.into_iter().flatten().collect()
}

pub(super) async fn release_ended_holds(server: &Server, shard: ShardId) -> Result<()> {
    let mut query = ListInputHolds { after: None };
    loop {
        let holds = ShardReader::new(server, true).query_shard(shard, query.clone()).await?;
        query.after = holds.get(FILE_PAGE_MAX - 1).map(|(holder, _)| holder.clone());
        let (state, now) = (server.replica.read_stale(), server.replica.cluster_time());
        // Only a command moves the state's time, and an idle cluster has none.
        if holds.iter().any(|((id, _), held_at)| {
            state.is_reserved(*id) && (state.now()..now).contains(&(held_at + UNUSED_HOLD_MS))
        }) {
            let _ = server.replica.propose(Command::FireTimers(Vec::new())).await;
        }
        let release = |((application, owner), held_at)| {
            let ended_at = end_of(&state, application, held_at)?;
            Some(FileChange::ReleaseInputs { application, owner, held_at, ended_at })
        };
        server.change_files(shard, holds.into_iter().filter_map(release).collect()).await?;
        if query.after.is_none() {
            return Ok(());
        }
    }
}

/// Returns when an application stopped needing its inputs. An end is final, so a state that is behind can
/// only miss one.
fn end_of(state: &State, id: ApplicationId, held_at: Time) -> Option<Time> {
    match state.application(id) {
        Some(application) => application.finished_at(),
        None if state.is_reserved(id) => {
            (state.now() > held_at + UNUSED_HOLD_MS).then_some(held_at)
        }
        None => (Some(id) <= state.last_application_id()).then_some(state.now()),
    }
}
