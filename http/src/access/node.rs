//! An agent speaks for its own node alone, and asks a server who is calling it.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use heddle_api::agent::{Stranger, Vouched};
use heddle_api::{Code, ContainerId, NodeName};

use super::sight::{look, sees, viewer_of};
use super::{Admitted, Principal};
use crate::extract::JsonBody;
use crate::failure::{Answer, Failure};
use crate::server::Server;
use crate::timeline::recall;

/// The node whose agent is calling, unless that is taken on trust.
pub struct Reporter(Option<NodeName>);

impl FromRequestParts<Server> for Reporter {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Server) -> Answer<Self> {
        Ok(Self(match &Admitted::in_request(parts).principal {
            Principal::Agent(node) => Some(node.clone()),
            _ => None,
        }))
    }
}

impl Reporter {
    pub fn is(&self, node: &NodeName) -> Answer<()> {
        match self.0.as_ref().filter(|own| *own != node) {
            Some(own) => Err(Failure::new(
                Code::Forbidden,
                format!("the agent of {own} may not speak for {node}"),
            )),
            None => Ok(()),
        }
    }

    /// Fails for another node's. One that the cluster has forgotten, or lost, is nobody's.
    pub async fn has_run(&self, server: &Server, id: ContainerId) -> Answer<bool> {
        if self.0.is_none() {
            return Ok(true);
        }
        let node = match look(server, |state| Some(state.container(id)?.node.clone())).await? {
            Some(node) => node,
            None => match recall::container(server, &server.replica.read_stale(), id).await {
                Err(failure) if failure.code == Code::UnknownContainer => return Ok(false),
                record => record?.node,
            },
        };
        self.is(&node).map(|()| true)
    }
}

pub async fn vouch(
    State(server): State<Server>,
    Reporter(node): Reporter,
    JsonBody(Stranger { authorization, applications }): JsonBody<Stranger>,
) -> Answer<Json<Vouched>> {
    let keys = server.secrets()?.keys();
    let verdict = async {
        let admitted = Admitted::proved(&server, &keys, &authorization, node.as_ref()).await?;
        let (viewer, mut seen) = (viewer_of(&server, &admitted.principal).await?, BTreeSet::new());
        for id in applications {
            match sees(&server, &viewer, id).await {
                Err(failure) if failure.code == Code::UnknownApplication => {}
                is_seen => seen.extend(is_seen?.then_some(id)),
            }
        }
        Ok(Vouched::Known(admitted.identity, seen))
    };
    Ok(Json(
        verdict.await.unwrap_or_else(|Failure { code, detail }| Vouched::Refused(code, detail)),
    ))
}
