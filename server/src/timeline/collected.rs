//! Commits the batches of writes that agents' collectors send. Each shard commits its part of a
//! batch as a single write.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use heddle_api::upload::{CollectedWrite, CollectedWriteResult};
use heddle_api::{ApplicationId, Code, ShardId};
use heddle_statemachine::State;
use heddle_storage::timeline::{GetAccessInfo, PreparedEntity, Put, TimelineWrite, WriteRefusal};

use crate::access::verify_container_token;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server};

/// What is needed to match a write with the shard's refusals, without the entities' contents.
struct SentWrite {
    position: usize,
    application: ApplicationId,
    ids: Vec<String>,
}

/// `parse` reads the batch's writes, each with its entities or the reason why they are unreadable.
pub async fn commit(
    server: &Server,
    parse: impl FnOnce() -> Result<Vec<(CollectedWrite, Result<Vec<PreparedEntity>>)>> + Send + 'static,
) -> Result<Vec<CollectedWriteResult>> {
    let state = server.replica.read_stale();
    state.cluster().ok_or_else(Error::no_leader)?;
    let check = move || {
        parse().map(|all| {
            Vec::from_iter(
                all.into_iter().map(|(write, entities)| validate_write(&state, write, entities)),
            )
        })
    };
    let writes = server.unblock(check).await?;

    let router = &server.shards;
    let mut verdicts = vec![CollectedWriteResult::Unavailable; writes.len()];
    let mut by_shard = BTreeMap::<ShardId, (Vec<SentWrite>, Vec<Put>)>::new();
    let applications = BTreeSet::from_iter(writes.iter().flatten().map(|(_, put)| put.application));
    let space_checks = applications.into_iter().map(async |id| (id, check_space(server, id).await));
    let space_checks = BTreeMap::from_iter(join_all(space_checks).await);
    for (position, write) in writes.into_iter().enumerate() {
        let checked = write.and_then(|(ids, put)| {
            space_checks[&put.application].clone()?;
            Ok((ids, router.in_current_format(put)?))
        });
        match checked {
            Ok((ids, put)) => {
                let (sent, puts) = by_shard.entry(router.shard_of(put.application)?).or_default();
                sent.push(SentWrite { position, application: put.application, ids });
                puts.push(put);
            }
            Err(Error { code, detail }) => {
                verdicts[position] = CollectedWriteResult::Refused(code, detail)
            }
        }
    }
    let commits = by_shard.into_iter().map(|(shard, (sent, puts))| async move {
        Some((sent, router.write(shard, &TimelineWrite::Entities(puts)).await.ok()?))
    });
    for (sent, outcome) in join_all(commits).await.into_iter().flatten() {
        sent.iter()
            .for_each(|sent| verdicts[sent.position] = result_of_write(sent, &outcome.refusals));
    }
    Ok(verdicts)
}

/// Checks the quota and the disk space. Succeeds if the shard does not know the application or does
/// not respond, since the write itself then reports that.
async fn check_space(server: &Server, application: ApplicationId) -> Result<()> {
    match ShardReader::new(server, true)
        .query(application, GetAccessInfo { application, container: None })
        .await
    {
        Ok(Some(access)) => server.check_timeline_space(application, &access).await,
        _ => Ok(()),
    }
}

fn validate_write(
    state: &State,
    write: CollectedWrite,
    entities: Result<Vec<PreparedEntity>>,
) -> Result<(Vec<String>, Put)> {
    let (application, CollectedWrite { token, filed_under, .. }) = (write.application(), write);
    verify_container_token(state, &token)?;
    let entities = entities?;
    let ids = entities.iter().map(|entity| entity.id.clone()).collect();
    Ok((ids, Put::of_prepared(application, entities, filed_under)?))
}

fn result_of_write(sent: &SentWrite, refusals: &[WriteRefusal]) -> CollectedWriteResult {
    let verdict_if_relevant = |refusal: &WriteRefusal| match refusal {
        WriteRefusal::UnknownApplication(id) => {
            (*id == sent.application).then_some(CollectedWriteResult::UnknownApplication)
        }
        WriteRefusal::EntityFull { application, id }
        | WriteRefusal::TooManyTotals { application, id } => {
            let is_for_this_write = *application == sent.application && sent.ids.contains(id);
            is_for_this_write
                .then(|| CollectedWriteResult::Refused(Code::EntityFull, refusal.to_string()))
        }
    };
    refusals.iter().find_map(verdict_if_relevant).unwrap_or(CollectedWriteResult::Committed)
}
