//! The keys that sign tokens. Each line of their file is `current`, `next` or `previous`, followed
//! by a key.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// The keys for tokens. `current` signs, and the other keys are accepted too, so that servers need
/// not all rotate at the same moment.
#[derive(Clone)]
pub struct Keys {
    pub(crate) current: Key,
    pub(crate) next: Option<Key>,
    pub(crate) previous: Option<Key>,
}

#[derive(Clone, Copy)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    pub fn mac(&self, text: &str) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0).expect("any key will do").chain_update(text)
    }

    /// Returns the MAC of a fixed text. No token has that text, so a fingerprint cannot serve as a
    /// signature.
    pub fn fingerprint(&self) -> u64 {
        let mac = self.mac("the key's fingerprint").finalize().into_bytes();
        u64::from_be_bytes(*mac.first_chunk().expect("it has 32 bytes"))
    }
}

impl Keys {
    /// Identifies the key that signs new tokens.
    pub fn current_fingerprint(&self) -> u64 {
        self.current.fingerprint()
    }

    pub fn has_fingerprint(&self, fingerprint: u64) -> bool {
        self.all().any(|key| key.fingerprint() == fingerprint)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Key> {
        [&self.current].into_iter().chain(&self.next).chain(&self.previous)
    }

    pub(crate) fn to_text(&self) -> String {
        let lines =
            [("current", Some(self.current)), ("next", self.next), ("previous", self.previous)];
        let line =
            |(label, key): (_, Option<Key>)| Some(format!("{label} {}\n", BASE64.encode(key?.0)));
        lines.into_iter().filter_map(line).collect()
    }
}

impl FromStr for Keys {
    type Err = anyhow::Error;

    /// Errors never quote the text, since it is secret.
    fn from_str(text: &str) -> Result<Self> {
        let (mut current, mut next, mut previous) = (None, None, None);
        for (number, line) in (1..).zip(text.lines()) {
            let (slot, key) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [comment, ..] if comment.starts_with('#') => continue,
                ["current", key] => (&mut current, key),
                ["next", key] => (&mut next, key),
                ["previous", key] => (&mut previous, key),
                _ => bail!("line {number} is not \"current\", \"next\" or \"previous\" and a key"),
            };
            let key =
                BASE64.decode(key.trim_end_matches('=')).ok().and_then(|it| it.try_into().ok());
            let key =
                key.with_context(|| format!("the key on line {number} is not 32 bytes in base64"))?;
            ensure!(slot.replace(Key(key)).is_none(), "line {number} repeats a label");
        }
        Ok(Self { current: current.context("it has no current key")?, next, previous })
    }
}
