//! Makes every server reload its secrets now. Daemons also reload by themselves, but a key rotation
//! needs to know when all servers have done so.

use std::time::Duration;

use futures_util::future::try_join_all;
use heddle_api::client::{json_request, read_json, request_for_server};
use heddle_api::{Code, ReplicaId, ReplicaRef};
use heddle_host::error_chain;
use http::Method;

use crate::sealing::{require_wrapped_with_all_keys, update_data_keys};
use crate::{Error, Result, Server};

pub const RELOAD_PATH: &str = "/internal/secrets/reload";
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn reload_all(server: &Server) -> Result<Vec<ReplicaRef>> {
    let own = reload(server).await?;
    let topology = server.replica.topology();
    let others = topology.members.keys().filter(|&&id| id != own.id);
    let mut items = try_join_all(others.map(|&id| reload_on(server, id))).await?;
    require_wrapped_with_all_keys(server).await?;
    items.push(own);
    items.sort_by_key(|server| server.id);
    Ok(items)
}

pub async fn reload(server: &Server) -> Result<ReplicaRef> {
    let (secrets, id) = (server.require_secrets()?.clone(), server.replica.id());
    let reloaded = server.unblock_lookup(move || secrets.reload()).await;
    reloaded.map_err(|why| reload_error(id, format!("{why:#}")))?;
    if server.leader_state().is_ok() {
        update_data_keys(server).await?;
    }
    Ok(ReplicaRef { id })
}

async fn reload_on(server: &Server, id: ReplicaId) -> Result<ReplicaRef> {
    let url = server.replica.url_of(id).ok_or(heddle_raft::Error::UnknownServer(id))?;
    let request = request_for_server(&json_request(Method::POST, RELOAD_PATH, &()), &url);
    let transport = server.transport.clone().with_credential(server.replica.credential());
    let reply = transport
        .call(request, RESPONSE_TIMEOUT)
        .await
        .map_err(|error| reload_error(id, error_chain(&error)))?;
    read_json(reply).map_err(|error| match error.code() {
        Some(Code::Conflict) => Error::new(Code::Conflict, error),
        _ => reload_error(id, error_chain(&error)),
    })
}

fn reload_error(id: ReplicaId, why: String) -> Error {
    Error::new(Code::Conflict, format!("server {id} has not reloaded its secrets: {why}"))
}
