//! Checks a request for a session in a container, and passes it on to the container's node.

use std::time::Duration;

use heddle_api::exec::{EXEC_PATH, ExecQuery};
use heddle_api::{Code, ContainerId};
use heddle_host::transport::StreamingResponse;
use heddle_statemachine::{Caller, Change, Rejection, State};
use heddle_storage::timeline::ContainerRecord;
use http::HeaderMap;

use crate::logs::ContainerLocation;
use crate::{Error, Result, Server};

/// How long a follower waits to hear of a container that its client has heard of from the leader.
const CATCH_UP_TIME: Duration = Duration::from_secs(2);

/// Returns the node's response to `handshake`, which has the headers that open a WebSocket.
pub async fn open(
    server: &Server,
    caller: Caller,
    id: ContainerId,
    query: ExecQuery,
    handshake: HeaderMap,
) -> Result<StreamingResponse> {
    query.command()?;
    let changes = server.replica.subscribe(Change::Application(id.application()));
    let state = changes.wait_until(CATCH_UP_TIME, |state| state.container(id).is_some()).await;
    // The application's lists may name groups, and this server may have only just heard of it.
    let has_lists = state.application(id.application()).is_some_and(|it| it.acls.is_some());
    let caller = if has_lists { server.with_groups(caller).await? } else { caller };
    let location = find_running(&state, &caller, id)?;
    drop(state);
    let query = serde_urlencoded::to_string(query).map_err(Error::invalid)?;
    let target = format!("{EXEC_PATH}/{id}?{query}");
    let response =
        location.request_with(server, &target, handshake, Duration::ZERO, "the container");
    response.await?.ok_or_else(|| {
        Error::new(
            Code::Conflict,
            format!("the node of {id} has an agent that is too old for exec"),
        )
    })
}

fn find_running(state: &State, caller: &Caller, id: ContainerId) -> Result<ContainerLocation> {
    let container = state.container(id).ok_or(Rejection::UnknownContainer { container: id })?;
    state.check_may_change(id.application(), caller)?;
    let why = match container {
        _ if container.end.is_some() => "has ended",
        _ if container.launched_index.is_none() => "has not been launched",
        _ => return Ok(ContainerLocation::new(state, ContainerRecord::new(state, container))),
    };
    Err(Rejection::ContainerState { container: id, why }.into())
}
