//! Checks that an agent reports only on its own node and containers.

use heddle_api::{Code, ContainerId, NodeName, UserName};

use crate::access::find_in_state;
use crate::{Error, Result, Server, history};

/// The node whose agent is calling. `None` in a cluster without secrets, where names are not
/// checked.
pub struct ReportingAgent(pub Option<NodeName>);

impl ReportingAgent {
    pub fn require_node(&self, node: &NodeName) -> Result<()> {
        match self.0.as_ref().filter(|own| *own != node) {
            Some(own) => Err(Error::new(
                Code::Forbidden,
                format!("the agent of {own} may not report for {node}"),
            )),
            None => Ok(()),
        }
    }

    /// Returns the owner and the task index of a container. Fails if it is another node's, or unknown.
    pub(crate) async fn own_container(
        &self,
        server: &Server,
        id: ContainerId,
    ) -> Result<(UserName, u32)> {
        let find = async || {
            let state = server.replica.read_stale();
            let container = history::container(server, &state, id).await?;
            self.require_node(&container.node)?;
            let owner = match state.application(id.application()) {
                Some(application) => application.user.clone(),
                None => history::application(server, &state, id.application()).await?.record.user,
            };
            Ok::<_, Error>((owner, container.task_index))
        };
        // The agent may have heard of the container sooner than this server.
        match find().await {
            Err(error) if error.code != Code::Forbidden => {
                find_in_state(server, |state| state.container(id).map(drop)).await?;
                find().await
            }
            found => found,
        }
    }

    /// Fails if the container ran on another node. Returns false if the cluster has no record of
    /// the container.
    pub async fn ran_container(&self, server: &Server, id: ContainerId) -> Result<bool> {
        if self.0.is_none() {
            return Ok(true);
        }
        let node =
            match find_in_state(server, |state| Some(state.container(id)?.node.clone())).await? {
                Some(node) => node,
                None => match history::container(server, &server.replica.read_stale(), id).await {
                    Err(failure) if failure.code == Code::UnknownContainer => return Ok(false),
                    record => record?.node,
                },
            };
        self.require_node(&node).map(|()| true)
    }
}
