//! `/v1/containers`, and an application's list of them.

use std::ops::Bound::{Excluded, Included};

use axum::Json;
use heddle_api::{
    self as api, ApplicationId, Code, ContainerFilter, ContainerId, ContainerState, Page,
};
use heddle_statemachine::{Container, State};

use super::page::page;
use crate::extract::{Current, Ids, Nothing, Parameters};
use crate::failure::{Answer, Failure};

pub async fn one(
    Ids(id): Ids<ContainerId>,
    _: Parameters<Nothing>,
    Current(state): Current,
) -> Answer<Json<api::Container>> {
    find_container(&state, id).map(show).map(Json)
}

pub async fn list(
    Ids(id): Ids<ApplicationId>,
    Parameters(filter): Parameters<ContainerFilter>,
    Current(state): Current,
) -> Answer<Json<Page<api::Container>>> {
    super::find_application(&state, id)?;
    if let Some(cursor) = filter.cursor.filter(|cursor| cursor.application() != id) {
        return Err(Failure::invalid(format!("the cursor {cursor} is not a container of {id}")));
    }
    let (first, last) = id.containers().into_inner();
    let ids = (filter.cursor.map_or(Included(first), Excluded), Included(last));
    let containers: Box<dyn Iterator<Item = &Container>> = match filter.state {
        Some(ContainerState::Running) => Box::new(state.running_containers(ids)),
        _ => Box::new(state.containers(ids)),
    };
    let shown = |container: &Container| {
        let matches = filter.state.is_none_or(|state| state == container.state())
            && filter.task_index.is_none_or(|index| index == container.task.index);
        matches.then(|| show(container))
    };
    page(containers, filter.limit, |container| container.id.to_string(), shown).map(Json)
}

pub fn find_container(state: &State, id: ContainerId) -> Answer<&Container> {
    let unknown = || Failure::new(Code::UnknownContainer, format!("there is no container {id}"));
    state.container(id).ok_or_else(unknown)
}

fn show(container: &Container) -> api::Container {
    let end = container.end.as_ref();
    api::Container {
        id: container.id,
        node: container.node.clone(),
        state: container.state(),
        task_index: container.task.index,
        task_attempt: container.task.attempt,
        resources: container.resources.clone(),
        started_at: container.placed_at,
        finished_at: end.map(|end| end.at),
        exit_status: end.map(|end| end.status),
        diagnostics: end.map(|end| end.diagnostics.clone()).unwrap_or_default(),
    }
}
