//! Use cases of containers: list and signal.

use std::ops::Bound::{Excluded, Included};

use heddle_api::{
    ApplicationId, ContainerFilter, ContainerId, ContainerState, NodeContainerFilter, Page, Signal,
};
use heddle_codec::FIRST_FORMAT;
use heddle_statemachine::{Application, Caller, Command, Container, Node, State, Viewer};
use heddle_storage::timeline::{
    ContainerRecord, EntitySubject, ListContainers, PageRequest, ScanPage,
};

use crate::idempotency::RequestKey;
use crate::page::{checked_limit, page};
use crate::{Error, Result, Server, history};

/// One page of an application's containers, from the control state and from history together.
pub async fn list(
    server: &Server,
    state: &State,
    id: ApplicationId,
    filter: ContainerFilter,
) -> Result<Page<ContainerRecord>> {
    if state.application(id).is_none() {
        history::application(server, state, id).await?;
    }
    if let Some(cursor) = filter.cursor.filter(|cursor| cursor.application() != id) {
        return Err(Error::invalid(format!("the cursor {cursor} is not a container of {id}")));
    }
    let limit = checked_limit(filter.limit)?;
    let from_state = page_from_state(state, id, &filter)?;
    if filter.state == Some(ContainerState::Running) {
        return Ok(from_state);
    }

    // A cursor is the last id that has been examined, and a position in history is the first id
    // that has not.
    let position_after =
        |id: ContainerId| ContainerId { number: id.number.saturating_add(1), ..id };
    let (first, last) = id.containers().into_inner();
    let examined_until: Option<ContainerId> = from_state.next.map(|id| id.parse()).transpose()?;
    let query = ListContainers {
        ids: filter.cursor.map_or(first, position_after)..=examined_until.unwrap_or(last),
        state: filter.state,
        task_index: filter.task_index,
        // A server of release 0.1.0 cannot read this condition, so it is tested below too.
        failed: filter.failed && state.format() > FIRST_FORMAT,
        page: PageRequest::new(None, limit),
    };
    let mut forgotten = history::forgotten_containers(server, state, query).await?;
    forgotten.items.retain(|(_, record)| !filter.failed || record.has_failed());
    let from_state = ScanPage {
        items: from_state.items.into_iter().map(|record| (record.id.into(), record)).collect(),
        next: examined_until.map(|id| position_after(id).into()),
    };
    let parts = vec![from_state, forgotten];
    let found = ScanPage::merge(parts, limit, |known, recorded| {
        if known.finished_at.is_none() {
            *known = recorded;
        }
    });
    let next = match found.next {
        Some(EntitySubject::Container(attempt, number)) => {
            Some(id.attempt(attempt).container(number.saturating_sub(1)))
        }
        _ => None,
    };
    Ok(Page { items: found.into_items().collect(), next: next.map(|id| id.to_string()) })
}

/// One page of the containers that the control state still has.
fn page_from_state(
    state: &State,
    id: ApplicationId,
    filter: &ContainerFilter,
) -> Result<Page<ContainerRecord>> {
    let (first, last) = id.containers().into_inner();
    let ids = (filter.cursor.map_or(Included(first), Excluded), Included(last));
    let containers: Box<dyn Iterator<Item = &Container>> = match filter.state {
        Some(ContainerState::Running) => Box::new(state.running_containers(ids)),
        _ => Box::new(state.containers(ids)),
    };
    let render = |container: &Container| {
        let matches = filter.state.is_none_or(|state| state == container.state())
            && filter.task_index.is_none_or(|index| index == container.task.index)
            && (!filter.failed
                || container.end.as_ref().is_some_and(|end| end.status.is_failure()));
        matches.then(|| ContainerRecord::new(state, container))
    };
    page(containers, filter.limit, |container| container.id.to_string(), render)
}

/// One page of the containers that run on `node` or were lost with it, and that `viewer` may see.
pub fn list_on_node<'a>(
    state: &'a State,
    viewer: &Viewer,
    node: &Node,
    NodeContainerFilter { cursor, limit }: NodeContainerFilter,
) -> Result<Page<(&'a Application, &'a Container)>> {
    let lost = node.lost_tasks.iter().filter_map(|&id| state.container(id));
    let running = state.containers_on(&node.agent.name);
    let mut containers = Vec::from_iter(running.chain(lost).filter(|it| Some(it.id) > cursor));
    containers.sort_by_key(|container| container.id);
    let visible = containers.into_iter().filter_map(|container| {
        let application = state.application(container.id.application())?;
        viewer.can_view(application).then_some((application, container))
    });
    page(visible, limit, |(_, container)| container.id.to_string(), Some)
}

pub async fn signal(
    server: &Server,
    caller: Caller,
    key: &RequestKey,
    container: ContainerId,
    signal: Signal,
) -> Result<()> {
    let key = key.scoped_key(&caller);
    server.replica.propose(Command::Signal { container, caller, signal, key }).await?;
    Ok(())
}
