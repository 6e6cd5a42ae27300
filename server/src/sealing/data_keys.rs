//! Keeps the cluster's data keys in step with the keys in the servers' folder.
//!
//! Every data key is stored encrypted with each of the folder's keys, the next one of a rotation
//! included. A new current key also brings a new data key, so an old folder opens nothing that is newer.

use std::convert::Infallible;
use std::time::Duration;

use heddle_api::Code;
use heddle_codec::Format;
use heddle_security::{DataKey, Keys};
use heddle_statemachine::{Command, State, StoredDataKey};
use tokio::time::sleep;

use crate::{Error, Result, Server};

const SEALING_FORMAT: Format = 2;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the key that seals new data, with its id. The leader makes that key if there is none.
pub(super) async fn current(server: &Server) -> Result<Option<(u64, DataKey)>> {
    let Some(keys) = keys_in_use(server) else { return Ok(None) };
    let made_for = keys.current_fingerprint();
    let find = |state: &State| {
        let mut current = state.data_keys().filter(|stored| stored.made_for == made_for);
        current.find_map(|stored| Some((stored.id, keys.unwrap(&stored.wrapped)?)))
    };
    if let Some(found) = server.replica.applied().peek(find) {
        return Ok(Some(found));
    }
    // Two requests may each make a key, which does no harm.
    let (id, key) = (server.host.random(), DataKey::new(server.host.random_secret()));
    let stored = StoredDataKey { id, made_for, wrapped: keys.wrap(&key) };
    server.replica.propose(Command::SetDataKey(stored)).await?;
    Ok(Some((id, key)))
}

pub(crate) async fn keep_data_keys_current(server: &Server) -> Infallible {
    while server.secrets.is_some() {
        // What fails is tried again in the next round.
        let _ = update_data_keys(server).await;
        sleep(CHECK_INTERVAL).await;
    }
    std::future::pending().await
}

/// Only the leader can do this.
pub(crate) async fn update_data_keys(server: &Server) -> Result<()> {
    for stored in outdated_keys(server) {
        server.replica.propose(Command::SetDataKey(stored)).await?;
    }
    current(server).await.map(drop)
}

/// A rotation must not go on to drop the old key before the new one opens every data key.
pub(crate) async fn require_wrapped_with_all_keys(server: &Server) -> Result<()> {
    server.replica.catch_up_with_leader().await;
    match outdated_keys(server).is_empty() {
        true => Ok(()),
        false => Err(Error::new(
            Code::Conflict,
            "no leader has encrypted the data keys with the new keys yet",
        )),
    }
}

/// Returns the new form of each data key that needs one. A data key that this server cannot open stays as
/// it is, in case the admin brings its key back.
fn outdated_keys(server: &Server) -> Vec<StoredDataKey> {
    let Some(keys) = keys_in_use(server) else { return Vec::new() };
    let update = |stored: &StoredDataKey| {
        let wrapped = keys.wrap(&keys.unwrap(&stored.wrapped)?);
        (wrapped != stored.wrapped).then_some(StoredDataKey { wrapped, ..*stored })
    };
    server.replica.applied().peek(|state| state.data_keys().filter_map(update).collect())
}

fn keys_in_use(server: &Server) -> Option<Keys> {
    let secrets = server.secrets.as_ref()?;
    (server.replica.applied().peek(State::format) >= SEALING_FORMAT).then(|| secrets.keys())
}
