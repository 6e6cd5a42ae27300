//! The keys that encrypt what the servers store of users' secrets and jobs.
//!
//! The cluster stores each data key only in encrypted form, once for each of the [`Keys`] in the servers'
//! folder. So a rotation of those encrypts a few data keys again, and leaves the data as it is.

use std::collections::BTreeMap;

use hmac::Mac;
use ring::aead::{Aad, NONCE_LEN, Nonce};

use crate::Keys;
use crate::keys::Key;

const WRAPPING_PURPOSE: &str = "a data key";

/// A data key in encrypted form, by the fingerprint of the key that opens it.
pub type WrappedKey = BTreeMap<u64, Vec<u8>>;

#[derive(Clone, Copy)]
pub struct DataKey(Key);

impl DataKey {
    pub fn new(random: [u8; 32]) -> Self {
        Self(Key(random))
    }

    /// Equal bytes with an equal `purpose` give an equal result, so a repeated request can be recognized.
    /// The nonce is a MAC of both, as in the SIV construction.
    pub fn seal(&self, purpose: &str, plain: &[u8]) -> Vec<u8> {
        let mac = self
            .0
            .mac(&format!("the nonce for {purpose}\0"))
            .chain_update(plain)
            .finalize()
            .into_bytes();
        let (nonce, mut bytes) =
            (*mac.first_chunk::<NONCE_LEN>().expect("it has 32 bytes"), plain.to_vec());
        let sealed = self.0.cipher().seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(purpose),
            &mut bytes,
        );
        sealed.expect("the bytes are far below the cipher's limit");
        [&nonce[..], &bytes].concat()
    }

    /// Returns `None` unless this key sealed the bytes, for this `purpose`.
    pub fn open(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, encrypted) = sealed.split_first_chunk()?;
        let (nonce, mut bytes) = (Nonce::assume_unique_for_key(*nonce), encrypted.to_vec());
        Some(self.0.cipher().open_in_place(nonce, Aad::from(purpose), &mut bytes).ok()?.to_vec())
    }
}

impl Keys {
    pub fn wrap(&self, DataKey(Key(bytes)): &DataKey) -> WrappedKey {
        self.all()
            .map(|&key| (key.fingerprint(), DataKey(key).seal(WRAPPING_PURPOSE, bytes)))
            .collect()
    }

    pub fn unwrap(&self, wrapped: &WrappedKey) -> Option<DataKey> {
        let open =
            |&key: &Key| DataKey(key).open(WRAPPING_PURPOSE, wrapped.get(&key.fingerprint())?);
        Some(DataKey::new(self.all().find_map(open)?.try_into().ok()?))
    }
}
