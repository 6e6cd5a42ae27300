//! Users' secrets, and the keys that encrypt them. The core sees neither in the clear, unless the cluster
//! is not secure.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use heddle_api::limits::{CLUSTER_SECRET_BYTES_MAX, OWNER_SECRETS_MAX};
use heddle_api::{Base64, Sealed, SecretId, SecretOwner, SecretReference, UserName};
use heddle_codec::stored;
use imbl::OrdMap;

use crate::indexes::update_count;
use crate::load::IndexUpdate;
use crate::{Caller, Rejection, State, Time};

/// What a secret counts as in the cluster's limit, besides its value.
const RECORD_BYTES: u64 = 1024;

/// Bytes that are sealed if the cluster was secure when they were stored.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum Protected {
    Plain(Base64),
    Sealed(Sealed),
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct StoredSecret {
    pub id: SecretId,
    pub value: Protected,
    pub set_by: UserName,
    pub set_at: Time,
}

/// A data key is never removed, since history may have what it has sealed.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct StoredDataKey {
    /// A random number.
    pub id: u64,
    /// The fingerprint of the servers' current key when this one was made. It seals new data until that
    /// key is rotated.
    pub made_for: u64,
    /// The data key, encrypted with each of the servers' keys, by their fingerprints.
    pub wrapped: BTreeMap<u64, Vec<u8>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SecretStore {
    pub by_id: OrdMap<SecretId, Arc<StoredSecret>>,
    count_by_owner: OrdMap<SecretOwner, u64>,
    bytes: u64,
}

impl SecretStore {
    /// A secret without a `value` is deleted.
    pub fn set(
        &mut self,
        caller: Caller,
        id: SecretId,
        value: Option<Protected>,
        now: Time,
    ) -> Result<(), Rejection> {
        if !caller.admin && !id.owner.includes(&caller.user, &caller.groups) {
            return Err(Rejection::SecretForbidden { user: caller.user, owner: id.owner });
        }
        let old = self.by_id.get(&id).cloned();
        let new = value.map(|value| StoredSecret {
            id: id.clone(),
            value,
            set_by: caller.user,
            set_at: now,
        });
        let count = self.count_by_owner.get(&id.owner).copied().unwrap_or(0);
        match (&old, &new) {
            (None, None) => return Err(Rejection::UnknownSecret { secret: id }),
            (None, Some(_)) if count >= OWNER_SECRETS_MAX as u64 => {
                return Err(Rejection::LimitReached {
                    whose: id.owner.to_string(),
                    amount: format!("{count} secrets"),
                });
            }
            (_, Some(new))
                if self.bytes - old.as_ref().map_or(0, |it| it.bytes()) + new.bytes()
                    > CLUSTER_SECRET_BYTES_MAX =>
            {
                let amount = format!("{} MiB of secrets", CLUSTER_SECRET_BYTES_MAX >> 20);
                return Err(Rejection::LimitReached { whose: "the cluster".into(), amount });
            }
            _ => {}
        }
        old.into_iter().for_each(|old| self.update(IndexUpdate::Remove, old));
        new.into_iter().for_each(|new| self.update(IndexUpdate::Add, Arc::new(new)));
        Ok(())
    }

    pub fn update(&mut self, sign: IndexUpdate, secret: Arc<StoredSecret>) {
        sign.apply_to_total(&mut self.bytes, secret.bytes());
        update_count(&mut self.count_by_owner, sign, &secret.id.owner, 1);
        match sign {
            IndexUpdate::Add => self.by_id.insert(secret.id.clone(), secret),
            IndexUpdate::Remove => self.by_id.remove(&secret.id),
        };
    }
}

impl StoredSecret {
    fn bytes(&self) -> u64 {
        let (Protected::Plain(bytes) | Protected::Sealed(Sealed { bytes, .. })) = &self.value;
        RECORD_BYTES + bytes.0.len() as u64
    }
}

impl State {
    pub fn secrets(&self, ids: impl RangeBounds<SecretId>) -> impl Iterator<Item = &StoredSecret> {
        self.secrets.by_id.range(ids).map(|(_, secret)| &**secret)
    }

    /// Returns the secret if `user`, who is in `groups`, may use it.
    pub fn usable_secret(
        &self,
        reference: &SecretReference,
        user: &UserName,
        groups: &[String],
    ) -> Result<&StoredSecret, Rejection> {
        let id = reference.id_for(user);
        if !id.owner.includes(user, groups) {
            return Err(Rejection::SecretForbidden { user: user.clone(), owner: id.owner });
        }
        self.secrets
            .by_id
            .get(&id)
            .map(|secret| &**secret)
            .ok_or(Rejection::UnknownSecret { secret: id })
    }

    pub fn data_keys(&self) -> impl Iterator<Item = &StoredDataKey> {
        self.data_keys.values()
    }
}
