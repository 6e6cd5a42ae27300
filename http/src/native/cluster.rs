//! `/v1/nodes` and `/v1/raft`

use std::ops::Bound::{Excluded, Unbounded};

use axum::{Json, extract};
use heddle_api::{self as api, Code, NodeFilter, NodeName, Page, RaftStatus};
use heddle_statemachine::{Node, State};

use super::page::page;
use crate::extract::{Current, Ids, Nothing, Parameters};
use crate::failure::{Answer, Failure};
use crate::server::Server;

pub async fn raft(
    extract::State(server): extract::State<Server>,
    _: Parameters<Nothing>,
) -> Json<RaftStatus> {
    Json(server.replica.status())
}

pub async fn nodes(
    Parameters(filter): Parameters<NodeFilter>,
    Current(state): Current,
) -> Answer<Json<Page<api::Node>>> {
    let nodes = state.nodes((filter.cursor.map_or(Unbounded, Excluded), Unbounded));
    let shown = |node: &Node| {
        filter.state.is_none_or(|wanted| wanted == node.state).then(|| show(&state, node))
    };
    page(nodes, filter.limit, |node| node.agent.name.to_string(), shown).map(Json)
}

pub async fn node(
    Ids(name): Ids<NodeName>,
    _: Parameters<Nothing>,
    Current(state): Current,
) -> Answer<Json<api::Node>> {
    let unknown = || Failure::new(Code::UnknownNode, format!("there is no node {name}"));
    state.node(&name).map(|node| Json(show(&state, node))).ok_or_else(unknown)
}

fn show(state: &State, node: &Node) -> api::Node {
    let agent = node.agent.clone();
    api::Node {
        used: state.used_on(&agent.name),
        containers: state.container_count_on(&agent.name),
        name: agent.name,
        state: node.state,
        url: agent.url,
        capacity: agent.capacity,
        rack: agent.rack,
        labels: node.labels().clone(),
        attributes: agent.attributes,
        trouble: node.trouble.clone(),
        since: node.since,
        version: agent.version,
    }
}
