//! Finds objects in the control state, and makes the error for one that does not exist.

use heddle_api::{ApplicationId, Code, ContainerId, NodeName, QueueName, ServiceId};
use heddle_statemachine::{
    Application, Container, Node, QueueId, Rejection, Service, State, Viewer,
};

use crate::access::not_visible_error;
use crate::{Error, Result};

pub fn find_application(state: &State, id: ApplicationId) -> Result<&Application> {
    Ok(state.application(id).ok_or(Rejection::UnknownApplication { application: id })?)
}

pub fn find_container(state: &State, id: ContainerId) -> Result<&Container> {
    let unknown = || Error::new(Code::UnknownContainer, format!("there is no container {id}"));
    state.container(id).ok_or_else(unknown)
}

pub fn find_node<'a>(state: &'a State, name: &NodeName) -> Result<&'a Node> {
    let unknown = || Error::new(Code::UnknownNode, format!("there is no node {name}"));
    state.node(name).ok_or_else(unknown)
}

pub fn find_service<'a>(state: &'a State, id: &ServiceId) -> Result<&'a Service> {
    Ok(state.service(id).ok_or_else(|| Rejection::UnknownService { service: id.clone() })?)
}

pub fn visible_service<'a>(
    state: &'a State,
    viewer: &Viewer,
    id: &ServiceId,
) -> Result<&'a Service> {
    let service = find_service(state, id)?;
    state
        .can_view_service(viewer, service)
        .then_some(service)
        .ok_or_else(|| not_visible_error("this caller", id))
}

pub fn find_queue(state: &State, name: &QueueName) -> Result<QueueId, Rejection> {
    state
        .queues()
        .find(name.as_str())
        .ok_or_else(|| state.queues().leaf_lookup_rejection(name.clone()))
}

/// The name is not checked against the state, since history also has queues that have been removed.
pub fn strip_root_prefix(name: QueueName) -> QueueName {
    name.as_str().strip_prefix("root.").and_then(|rest| rest.parse().ok()).unwrap_or(name)
}

pub fn unknown_application(application: ApplicationId) -> Error {
    Rejection::UnknownApplication { application }.into()
}
