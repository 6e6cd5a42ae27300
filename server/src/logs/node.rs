//! Fetches a container's log from the agent that ran the container.

use std::time::Duration;

use bytes::Bytes;
use heddle_api::agent::{INCARNATION_HEADER, PLACED_INDEX_HEADER};
use heddle_api::{BaseUrl, Code, ContainerId, Incarnation, NodeName};
use heddle_host::transport;
use heddle_host::transport::StreamingResponse;
use heddle_security::{Claims, TokenSubject};
use heddle_statemachine::State;
use heddle_storage::timeline::ContainerRecord;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, StatusCode, request};

use crate::{Error, Result, Server};

/// How much longer than the requested wait an agent may take to respond.
const RESPONSE_GRACE: Duration = Duration::from_secs(5);

/// A container, and how to reach the node that ran it.
#[derive(Clone)]
pub struct ContainerLocation {
    pub container: ContainerId,
    pub was_launched: bool,
    pub has_ended: bool,
    /// True unless the node is lost, shut down or removed.
    pub is_node_present: bool,
    node: NodeName,
    /// The URL at which the node served the container.
    pub(super) node_url: BaseUrl,
    /// `None` if the node has been removed, or now has another data directory.
    url: Option<BaseUrl>,
    /// The agent's incarnation and the log index of the launch. `None` before the launch, and once
    /// the control state has forgotten the container.
    placement: Option<(Incarnation, u64)>,
}

impl ContainerLocation {
    pub(crate) fn new(state: &State, record: ContainerRecord) -> Self {
        let (node, live) = (state.node(&record.node), state.container(record.id));
        let same_node = node.filter(|node| {
            live.is_none_or(|container| container.incarnation == node.agent.incarnation)
        });
        Self {
            container: record.id,
            was_launched: record.launched,
            has_ended: record.finished_at.is_some(),
            is_node_present: node.is_some_and(|node| node.is_present()),
            node: record.node,
            node_url: record.node_url,
            url: same_node.map(|node| node.agent.url.clone()),
            placement: live
                .and_then(|container| Some((container.incarnation, container.launched_index?))),
        }
    }

    /// Returns the agent's response. Fails if the agent is unreachable or does not have the log.
    pub(super) async fn fetch_log(
        &self,
        server: &Server,
        target: &str,
        wait: Duration,
    ) -> Result<StreamingResponse> {
        self.request(server, target, wait, "the log")
            .await?
            .ok_or_else(|| logs_gone(self.container))
    }

    /// Sends a GET to the container's agent. Returns `None` if the node no longer has `subject`.
    pub(crate) async fn request(
        &self,
        server: &Server,
        target: &str,
        wait: Duration,
        subject: &str,
    ) -> Result<Option<StreamingResponse>> {
        self.request_with(server, target, HeaderMap::new(), wait, subject).await
    }

    /// Like [`Self::request`], with further headers.
    pub(crate) async fn request_with(
        &self,
        server: &Server,
        target: &str,
        headers: HeaderMap,
        wait: Duration,
        subject: &str,
    ) -> Result<Option<StreamingResponse>> {
        let Some(url) = self.url.clone() else { return Ok(None) };
        let mut request = request_to_agent(server, &self.node, url.clone(), target);
        if let Some((incarnation, index)) = self.placement {
            request = request
                .header(INCARNATION_HEADER, incarnation.0)
                .header(PLACED_INDEX_HEADER, index);
        }
        let mut request = request.body(transport::full(Bytes::new())).map_err(Error::invalid)?;
        request.headers_mut().extend(headers);
        let deadline = wait + RESPONSE_GRACE;
        let response = tokio::time::timeout(deadline, server.transport.send(request)).await;
        let late = |_| Err(transport::Error::timeout(url.authority(), deadline));
        let response = response.unwrap_or_else(late).map_err(|error| {
            let detail = format!("cannot reach node {}, which has {subject}: {error}", self.node);
            Error::new(Code::NodeUnreachable, detail)
        })?;
        match response.status() {
            StatusCode::GONE | StatusCode::NOT_FOUND => Ok(None),
            // A 401 is about this server's token, and not the client's, so it is not passed on.
            StatusCode::UNAUTHORIZED | StatusCode::SERVICE_UNAVAILABLE => {
                let detail = format!(
                    "node {}, which has {subject}, answers {}",
                    self.node,
                    response.status()
                );
                Err(Error::new(Code::NodeUnreachable, detail))
            }
            _ => Ok(Some(response)),
        }
    }
}

/// Starts a GET for `target` on the agent at `url`, with a token that only that node accepts.
pub(super) fn request_to_agent(
    server: &Server,
    node: &NodeName,
    url: BaseUrl,
    target: &str,
) -> request::Builder {
    let request = Request::get(format!("{}{target}", url.with_tls(server.secrets.is_some())));
    let Some(secrets) = &server.secrets else { return request };
    let claims =
        Claims::of_server(TokenSubject::Visitor(node.clone()), server.replica.token_time());
    request.header(AUTHORIZATION, format!("Bearer {}", secrets.keys().sign(&claims)))
}

pub fn logs_gone(id: ContainerId) -> Error {
    let detail =
        format!("that log of {id} is neither on its node nor aggregated, or it never started");
    Error::new(Code::LogsGone, detail)
}
