//! The agent's way to the cluster's file store, and the download of containers' inputs from it.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_api::client::{self, Servers};
use heddle_api::upload::INPUTS_PATH;
use heddle_api::{Code, ContainerId, FileDigest};
use heddle_auxiliary::AgentHandle;
use heddle_files::UploadSource;
use heddle_host::{Backoff, Chunks};
use tokio::sync::watch;

use crate::Agent;

pub(super) const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(100), Duration::from_secs(4));
/// How long one call goes from server to server before it reports a failure.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

/// The machine starts before the agent does, and so learns of the servers later.
#[derive(Clone, Default)]
pub(super) struct FileStoreLink(watch::Sender<Option<Agent>>);

pub(super) struct ContainerInputs {
    pub link: FileStoreLink,
    pub container: ContainerId,
}

impl FileStoreLink {
    pub fn connect(&self, agent: Agent) {
        self.0.send_replace(Some(agent));
    }

    pub async fn servers(&self) -> Servers {
        let mut agent = self.0.subscribe();
        let agent = agent.wait_for(Option::is_some).await.expect("this link is the sender");
        agent.as_ref().expect("it has been waited for").servers()
    }
}

impl UploadSource for ContainerInputs {
    fn open(&self, digest: FileDigest) -> BoxFuture<'_, Result<Chunks, String>> {
        let (target, mut backoff) = (format!("{INPUTS_PATH}/{}/{digest}", self.container), BACKOFF);
        let open = async move {
            loop {
                match client::download(&self.link.servers().await, &target, RETRY_TIMEOUT).await {
                    Ok(chunks) => return Ok(chunks),
                    Err(error) if is_refusal(&error) => return Err(error.to_string()),
                    Err(error) if backoff.is_failing() => drop(error),
                    Err(error) => {
                        tracing::warn!("{} waits for the file store: {error}", self.container)
                    }
                }
                self.on_failure();
                backoff.wait().await;
            }
        };
        open.boxed()
    }

    fn on_failure(&self) {
        let servers = self.link.0.borrow().as_ref().map(Agent::servers);
        servers.inspect(|servers| servers.mark_failed(&servers.current()));
    }
}

impl std::fmt::Debug for ContainerInputs {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the inputs of {}", self.container)
    }
}

/// True if the store has refused a request for good, and is not merely unavailable.
pub(super) fn is_refusal(error: &client::Error) -> bool {
    use Code::{
        FileStoreFull, Forbidden, InputsGone, InvalidRequest, UnknownApplication, UnknownContainer,
    };
    matches!(
        error.code(),
        Some(
            FileStoreFull
                | Forbidden
                | InputsGone
                | InvalidRequest
                | UnknownApplication
                | UnknownContainer
        )
    )
}
