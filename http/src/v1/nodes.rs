//! `/v1/nodes`: lists nodes, takes them out of service and back, labels them and removes them.

use std::ops::Bound::{Excluded, Unbounded};

use axum::response::NoContent;
use axum::{Json, extract};
use heddle_api::{self as api, DrainRequest, NodeFilter, NodeLabels, NodeName, Page, UserName};
use heddle_server::lookup::find_node;
use heddle_server::page::page;
use heddle_server::{Server, nodes};
use heddle_statemachine::{Caller, Explainer, LabelChange, Node, State, Viewer};

use crate::auth::ActingUser;
use crate::auth::node::NodeCaller;
use crate::auth::view_acl::CallerViewer;
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::{IdempotencyKey, Idempotent};

type NodeResponse = ApiResult<Json<api::Node>>;

pub async fn list(
    CallerViewer(viewer): CallerViewer,
    extract::State(server): extract::State<Server>,
    QueryParameters(filter): QueryParameters<NodeFilter>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<api::Node>>> {
    let explainer = Explainer::new(&state, server.replica.now());
    let nodes = state.nodes((filter.cursor.map_or(Unbounded, Excluded), Unbounded));
    let shown = |node: &Node| {
        let is_wanted = filter.state.is_none_or(|wanted| wanted == node.state);
        is_wanted.then(|| show_with_notes(&server, &explainer, &viewer, node))
    };
    Ok(page(nodes, filter.limit, |node| node.agent.name.to_string(), shown).map(Json)?)
}

pub async fn get_one(
    caller: NodeCaller,
    extract::State(server): extract::State<Server>,
    PathParameters(name): PathParameters<NodeName>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> NodeResponse {
    show_by_name(&server, &state, &caller.viewer_on(&name)?, &name)
}

pub async fn drain(
    extract::State(server): extract::State<Server>,
    caller: NodeCaller,
    user: Option<ActingUser>,
    IdempotencyKey(key): IdempotencyKey,
    PathParameters(name): PathParameters<NodeName>,
    _: QueryParameters<Nothing>,
    JsonBody(request): JsonBody<DrainRequest>,
) -> NodeResponse {
    let viewer = caller.viewer_on(&name)?;
    match user {
        Some(ActingUser(admin)) => {
            let idempotency = key.raw_idempotency(&admin);
            nodes::drain(&server, admin, name.clone(), request, idempotency).await?
        }
        None => {
            let nobody = Caller {
                user: UserName::anonymous(),
                groups: Vec::new(),
                admin: false,
                master_of: None,
            };
            nodes::drain_self(&server, name.clone(), request, key.raw_idempotency(&nobody)).await?
        }
    }
    show_by_name(&server, &server.replica.read_stale(), &viewer, &name)
}

pub async fn cordon(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(name): PathParameters<NodeName>,
    _: QueryParameters<Nothing>,
) -> NodeResponse {
    nodes::cordon(&server, caller, name.clone(), idempotency).await?;
    show_to_admin(&server, &name)
}

pub async fn undrain(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(name): PathParameters<NodeName>,
    _: QueryParameters<Nothing>,
) -> NodeResponse {
    nodes::undrain(&server, caller, name.clone(), idempotency).await?;
    show_to_admin(&server, &name)
}

pub async fn set_labels(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(name): PathParameters<NodeName>,
    _: QueryParameters<Nothing>,
    JsonBody(NodeLabels { labels }): JsonBody<NodeLabels>,
) -> NodeResponse {
    nodes::label(&server, caller, LabelChange::Assign(vec![(name.clone(), labels)]), idempotency)
        .await?;
    show_to_admin(&server, &name)
}

pub async fn remove(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(node): PathParameters<NodeName>,
    _: QueryParameters<Nothing>,
) -> ApiResult<NoContent> {
    nodes::remove(&server, caller, node, idempotency).await?;
    Ok(NoContent)
}

fn show_to_admin(server: &Server, name: &NodeName) -> NodeResponse {
    show_by_name(server, &server.replica.read_stale(), &Viewer::All, name)
}

fn show_by_name(server: &Server, state: &State, viewer: &Viewer, name: &NodeName) -> NodeResponse {
    let explainer = Explainer::new(state, server.replica.now());
    Ok(Json(show_with_notes(server, &explainer, viewer, find_node(state, name)?)))
}

fn show_with_notes(
    server: &Server,
    explainer: &Explainer<'_>,
    viewer: &Viewer,
    node: &Node,
) -> api::Node {
    let waits = explainer.drain_waits(node, viewer);
    let notes = if waits.is_empty() { Vec::from_iter(node.out_of_service_notice()) } else { waits };
    api::Node { notes, ..show(server, explainer.state(), node) }
}

pub(super) fn show(server: &Server, state: &State, node: &Node) -> api::Node {
    let agent = node.agent.clone();
    let last_heard_at = server.node_last_heard_at(&agent.name);
    api::Node {
        used: state.used_on(&agent.name),
        containers: state.container_count_on(&agent.name),
        usage: server
            .node_usage(&agent.name)
            .filter(|_| node.is_present())
            .map(|measured| measured.node),
        drain_deadline: node.drain.and_then(|drain| drain.deadline),
        volumes: state.volumes_on(&agent.name).count(),
        notes: Vec::new(),
        isolation: agent.isolation,
        name: agent.name,
        state: node.state,
        url: agent.url,
        capacity: agent.capacity,
        rack: agent.rack,
        labels: node.labels().clone(),
        attributes: agent.attributes,
        trouble: node.health_problem().map(Into::into),
        since: node.state_since,
        last_heard_at,
        version: agent.version,
        abilities: agent.abilities,
    }
}
