//! Looks up applications and containers in the control state, or in the timeline's history once the
//! control state has forgotten them.
//!
//! History is queried only if something that could be in the result has been forgotten. A forgotten
//! record has ended and will not change, so any replica that has it can serve it. But only the
//! shard's leader can confirm that a record does not exist, so a list needs the leader, unless the
//! client accepts stale data.
//!
//! While the control group has no leader, a timeline server runs the same lookups inside
//! [`without_leader`]. Its copy of the control state may then be older or newer than its history,
//! so both are read, and the later record wins.

use std::ops::RangeInclusive;

use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{ApplicationId, AttemptId, ContainerId};
use heddle_codec::FIRST_FORMAT;
use heddle_statemachine::{Application, Explainer, State, Time};
use heddle_storage::timeline::{
    ApplicationCriteria, ApplicationHistory, ApplicationRecord, AttemptRecord, ContainerRecord,
    EntitySubject, GetHistory, HistoryPosition, ListContainers, ListHistories, PageRequest,
    ScanPage,
};

use crate::lookup::{find_container, unknown_application};
use crate::timeline::ShardReader;
use crate::timeline::freshness::accepts_stale;
use crate::{Result, Server};

/// YARN's list of an attempt's containers is not paginated, so it needs a limit.
const HISTORY_CONTAINERS_MAX: usize = 100_000;

tokio::task_local! {
    static WITHOUT_LEADER: ();
}

/// Runs a read that needs no leader of the control group or of any shard, and may be behind.
pub async fn without_leader<T>(read: impl Future<Output = T>) -> T {
    WITHOUT_LEADER.scope((), read).await
}

/// True inside [`without_leader`].
pub fn is_without_leader() -> bool {
    WITHOUT_LEADER.try_with(|()| ()).is_ok()
}

/// A reader of the shards that is as current as the request needs.
pub(crate) fn shard_reader(server: &Server) -> ShardReader<'_> {
    ShardReader::new(server, accepts_stale() || is_without_leader())
}

/// Replaces `known` if `other` is a later record of the same application.
pub(crate) fn keep_later(known: &mut ApplicationHistory, other: ApplicationHistory) {
    if other.record.revision > known.record.revision {
        *known = other;
    }
}

pub fn from_state<'a>(
    explainer: &Explainer<'a>,
    application: &'a Application,
    now: Time,
) -> ApplicationHistory {
    let state = explainer.state();
    let record =
        ApplicationRecord::new(state, application, now, explainer.diagnostics(application));
    let attempts = match &application.master {
        Some(master) => {
            master.attempts.iter().map(|attempt| AttemptRecord::new(state, attempt)).collect()
        }
        None => vec![record.attempt.clone()],
    };
    ApplicationHistory { record, attempts }
}

pub async fn application(
    server: &Server,
    state: &State,
    id: ApplicationId,
) -> Result<ApplicationHistory> {
    let now = server.replica.now();
    match state.application(id) {
        Some(application) => {
            let mut history = from_state(&Explainer::new(state, now), application, now);
            server.add_latest_progress(&mut history.record);
            if is_without_leader()
                && application.outcome.is_none()
                && let Some(recorded) = shard_reader(server).query(id, GetHistory(id)).await?
            {
                keep_later(&mut history, recorded);
            }
            Ok(history)
        }
        None if is_without_leader() => {
            let recorded = shard_reader(server).query(id, GetHistory(id)).await?;
            recorded.ok_or_else(|| unknown_application(id))
        }
        None => forgotten_application(server, state, id).await,
    }
}

async fn forgotten_application(
    server: &Server,
    state: &State,
    id: ApplicationId,
) -> Result<ApplicationHistory> {
    if state.has_evicted_applications() {
        for allow_stale in [true, false] {
            let history = ShardReader::new(server, allow_stale).query(id, GetHistory(id)).await?;
            if let Some(history) = history.filter(|history| history.record.state.has_ended()) {
                return Ok(history);
            }
        }
    }
    Err(unknown_application(id))
}

pub(crate) fn may_match_ended(criteria: &ApplicationCriteria) -> bool {
    criteria.states.is_empty() || criteria.states.iter().any(|state| state.has_ended())
}

/// Returns one partial result from each shard, or none if `state` has every application that could
/// match.
pub async fn search_applications(
    server: &Server,
    state: &State,
    criteria: ApplicationCriteria,
    window: PageRequest<HistoryPosition>,
) -> Result<Vec<ScanPage<HistoryPosition, ApplicationHistory>>> {
    let may_be_forgotten = state.has_evicted_applications() && may_match_ended(&criteria);
    if !may_be_forgotten && !is_without_leader() {
        return Ok(Vec::new());
    }
    // A server of release 0.1.0 cannot read the criterion `timed_out`, so it is tested here too.
    let timed_out = criteria.timed_out && state.format() > FIRST_FORMAT;
    let query = ListHistories {
        criteria: ApplicationCriteria { timed_out, ..criteria.clone() },
        page: window,
    };
    let mut parts = shard_reader(server).query_all_shards(query).await?;
    for part in &mut parts {
        part.items.retain(|(_, history)| !criteria.timed_out || history.record.has_timed_out());
    }
    Ok(parts)
}

pub async fn container(server: &Server, state: &State, id: ContainerId) -> Result<ContainerRecord> {
    let unknown = match find_container(state, id) {
        Ok(container) => return Ok(ContainerRecord::new(state, container)),
        Err(unknown) => unknown,
    };
    let query = ListContainers {
        ids: id..=id,
        state: None,
        task_index: None,
        failed: false,
        page: PageRequest::new(None, 1),
    };
    if !state_has_all_containers(state, &query.ids) {
        let found = ShardReader::new(server, true).query(id.application(), query.clone()).await?;
        if let Some(ended) = found.into_items().find(|record| record.finished_at.is_some()) {
            return Ok(ended);
        }
    }
    forgotten_containers(server, state, query).await?.into_items().next().ok_or(unknown)
}

pub async fn attempt_containers(
    server: &Server,
    state: &State,
    id: AttemptId,
) -> Result<Vec<ContainerRecord>> {
    let ids = id.container(0)..=id.container(u64::MAX);
    let (mut all, mut from) = (Vec::new(), None);
    while all.len() < HISTORY_CONTAINERS_MAX {
        let window = PageRequest::new(from, PAGE_ITEMS_MAX);
        let query = ListContainers {
            ids: ids.clone(),
            state: None,
            task_index: None,
            failed: false,
            page: window,
        };
        let mut found = forgotten_containers(server, state, query).await?;
        from = found.next.take();
        all.extend(found.into_items());
        if from.is_none() {
            break;
        }
    }
    all.extend(state.containers(ids).map(|container| ContainerRecord::new(state, container)));
    all.sort_by_key(|container| container.id);
    Ok(all)
}

pub async fn forgotten_containers(
    server: &Server,
    state: &State,
    query: ListContainers,
) -> Result<ScanPage<EntitySubject, ContainerRecord>> {
    if state_has_all_containers(state, &query.ids) {
        return Ok(ScanPage::default());
    }
    let id = query.ids.start().application();
    let mut found = shard_reader(server).query(id, query).await?;
    if !is_without_leader() {
        found.items.retain(|(_, it)| it.finished_at.is_some() && state.container(it.id).is_none());
    }
    Ok(found)
}

/// True if `state` has every container in `ids`. Containers are numbered without gaps, so counting
/// them is enough.
fn state_has_all_containers(state: &State, ids: &RangeInclusive<ContainerId>) -> bool {
    if is_without_leader() {
        return false;
    }
    let id = ids.start().application();
    let Some(application) = state.application(id) else { return !state.has_evicted_applications() };
    if application.attempt().number > 1 || state.epoch() > 0 {
        return state.containers(id.containers()).count() as u64
            == application.containers_allocated;
    }
    let [first, last] =
        [1, application.containers_allocated].map(|number| id.attempt(1).container(number));
    let (first, last) = (first.max(*ids.start()), last.min(*ids.end()));
    first > last || state.containers(first..=last).count() as u64 == last.number - first.number + 1
}
