//! Encrypts what a secure cluster stores of users' secrets and jobs, and decrypts it for the nodes.
//!
//! The leader seals a value before it proposes the command that has it, so no log, snapshot, shard or
//! backup ever has the value in the clear.

mod data_keys;
mod launch;

use heddle_api::{Base64, Code, Sealed};
use heddle_security::DataKey;
use heddle_statemachine::{Protected, State};

pub(crate) use self::data_keys::{
    keep_data_keys_current, require_wrapped_with_all_keys, update_data_keys,
};
pub(crate) use self::launch::PrivateFields;
use crate::{Error, Result, Server};

/// Seals with the present data key.
pub(crate) struct Sealer {
    id: u64,
    key: DataKey,
}

impl Sealer {
    /// Returns `None` if the cluster is not secure, or still has servers that could not open the result.
    pub async fn of(server: &Server) -> Result<Option<Self>> {
        Ok(data_keys::current(server).await?.map(|(id, key)| Self { id, key }))
    }

    /// Only the same `purpose` opens the result. A purpose names the owner, so that nobody can have another
    /// user's sealed bytes opened for their own task.
    fn seal(&self, purpose: &str, plain: &[u8]) -> Sealed {
        Sealed { key: self.id, bytes: Base64(self.key.seal(purpose, plain)) }
    }
}

pub(crate) fn protect(sealer: Option<&Sealer>, purpose: &str, plain: &[u8]) -> Protected {
    sealer.map_or_else(
        || Protected::Plain(Base64(plain.into())),
        |it| Protected::Sealed(it.seal(purpose, plain)),
    )
}

pub(crate) fn reveal(
    server: &Server,
    state: &State,
    purpose: &str,
    value: &Protected,
) -> Result<Vec<u8>> {
    match value {
        Protected::Plain(bytes) => Ok(bytes.0.clone()),
        Protected::Sealed(sealed) => open(server, state, purpose, sealed),
    }
}

fn open(server: &Server, state: &State, purpose: &str, sealed: &Sealed) -> Result<Vec<u8>> {
    let opened = || {
        let stored = state.data_keys().find(|key| key.id == sealed.key)?;
        server.secrets.as_ref()?.keys().unwrap(&stored.wrapped)?.open(purpose, &sealed.bytes.0)
    };
    opened().ok_or_else(|| {
        Error::new(
            Code::Conflict,
            format!("the servers' --secrets lack the key that encrypted {purpose}"),
        )
    })
}
