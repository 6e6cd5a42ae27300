//! Reconciles a copy of a shard with a copy of the control state from a different time, when a
//! cluster is rebuilt.
//!
//! The shard may lack events that the state has already published. The shard may also have running
//! work that the state does not know, which would otherwise never end.

use heddle_api::{
    ApplicationId, ApplicationState, AttemptState, ContainerState, ExitStatus, FinalStatus, ShardId,
};
use heddle_statemachine::State;

use super::{Applier, TimelineWrite};
use crate::timeline::keys::{Table, key};
use crate::timeline::{
    ApplicationCriteria, ApplicationRecord, AttemptRecord, ContainerRecord, ListContainers,
    ListHistories, PageRequest, Publication, ScanPage, TypedQuery, run_typed_query,
};
use crate::{Durability, Error, Store};

const PAGE_ITEMS: usize = 1000;
const LOST_DIAGNOSTICS: &str = "It was lost when the cluster was rebuilt.";

pub(crate) fn reconcile_with_state(
    store: &dyn Store,
    shard: ShardId,
    state: &State,
) -> Result<(), Error> {
    let mut applier = Applier::new(store)?;
    let is_in_shard = |id| state.topology().shard_of(id) == shard;
    let missed = state
        .events_to_catch_up(applier.metadata.next_sequence)
        .filter(|it| is_in_shard(it.kind.application()));
    let missed = missed.filter_map(|event| Publication::new(state, &event));
    for publication in missed.chain(publications_for_lost_work(store, state)?) {
        applier.apply(
            state.now(),
            TimelineWrite::History(vec![(applier.metadata.next_sequence, publication)]),
        )?;
        if applier.is_full() {
            store.write(applier.finish(), Durability::Buffered)?;
            applier = Applier::new(store)?;
        }
    }
    applier.metadata.next_sequence = state.shard_cursors()[shard as usize];
    applier.overlay.put(key(Table::Metadata), &applier.metadata);
    store.write(applier.finish(), Durability::Buffered)
}

fn publications_for_lost_work(store: &dyn Store, state: &State) -> Result<Vec<Publication>, Error> {
    let states = vec![ApplicationState::Accepted, ApplicationState::Running];
    let criteria = ApplicationCriteria { states, ..ApplicationCriteria::default() };
    let mut ends = Vec::new();
    for unfinished in
        read_all_pages(store, |window| ListHistories { criteria: criteria.clone(), page: window })?
    {
        let id = unfinished.record.id;
        let lost = running_containers(store, id)?
            .into_iter()
            .filter(|it| state.container(it.id).is_none());
        ends.extend(lost.map(|container| {
            Publication::of_container(ContainerRecord {
                finished_at: Some(state.now()),
                exit_status: Some(ExitStatus::LOST),
                diagnostics: LOST_DIAGNOSTICS.into(),
                ..container
            })
        }));
        if state.application(id).is_none() {
            let failed = mark_failed(unfinished.record, state.now());
            ends.push(Publication::of_application(failed, state.application_secret(id)));
        }
    }
    Ok(ends)
}

fn running_containers(store: &dyn Store, id: ApplicationId) -> Result<Vec<ContainerRecord>, Error> {
    let state = Some(ContainerState::Running);
    read_all_pages(store, |window| ListContainers {
        ids: id.containers(),
        state,
        task_index: None,
        failed: false,
        page: window,
    })
}

fn mark_failed(record: ApplicationRecord, now: u64) -> ApplicationRecord {
    let (finished_at, diagnostics) = (Some(now), LOST_DIAGNOSTICS.to_owned());
    ApplicationRecord {
        state: ApplicationState::Failed,
        final_status: FinalStatus::Failed,
        attempt: AttemptRecord {
            state: AttemptState::Failed,
            finished_at,
            diagnostics: diagnostics.clone(),
            ..record.attempt.clone()
        },
        finished_at,
        diagnostics,
        ..record
    }
}

fn read_all_pages<P, T, Q: TypedQuery<Reply = ScanPage<P, T>>>(
    store: &dyn Store,
    make_query: impl Fn(PageRequest<P>) -> Q,
) -> Result<Vec<T>, Error> {
    let (mut items, mut from) = (Vec::new(), None);
    loop {
        let mut page = run_typed_query(store, make_query(PageRequest::new(from, PAGE_ITEMS)))?;
        from = page.next.take();
        items.extend(page.into_items());
        if from.is_none() {
            return Ok(items);
        }
    }
}
