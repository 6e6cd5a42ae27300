//! How a container proves which application it belongs to.
//!
//! The cluster has one secret. Each application's is derived from that, and each container's token
//! from its application's. So nothing is stored for a token, and a node can check those of the
//! applications that it runs, and forge no other's.

use std::fmt;
use std::str::FromStr;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::text::serde_as_text;
use crate::{ApplicationId, ContainerId, Invalid};

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

/// `<container id>.<proof>`, sent as `Authorization: Bearer`. A container has it in `HEDDLE_TOKEN`.
#[derive(Clone)]
pub struct Token {
    /// What it claims, which means nothing until [`Secret::vouches_for`] agrees.
    pub container: ContainerId,
    proof: [u8; 16],
}

impl Secret {
    pub fn of_application(&self, id: ApplicationId) -> Self {
        Self(self.sign(id).finalize().into_bytes().into())
    }

    /// `self` is the secret of the container's application.
    pub fn token(&self, container: ContainerId) -> Token {
        let proof = *self.sign(container).finalize().into_bytes().first_chunk().expect("it has 32");
        Token { container, proof }
    }

    /// Takes the same time however much of the proof is right.
    pub fn vouches_for(&self, token: &Token) -> bool {
        self.sign(token.container).verify_truncated_left(&token.proof).is_ok()
    }

    fn sign(&self, id: impl ToString) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0).expect("any key will do").chain_update(id.to_string())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:032x}", self.container, u128::from_be_bytes(self.proof))
    }
}

impl FromStr for Token {
    type Err = Invalid;

    /// The error leaves the text out, since it may be nearly a token.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(container, proof): (&str, &str)| {
            let proof = u128::from_str_radix(proof, 16).ok()?.to_be_bytes();
            Some(Self { container: container.parse().ok()?, proof })
        };
        let token = text.trim().split_once('.').and_then(parse);
        token.ok_or_else(|| Invalid("that is not a container's token".into()))
    }
}

serde_as_text!(Token);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Token of {}", self.container)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ClusterId;

    #[test]
    fn a_token_speaks_for_one_container_of_one_application() {
        let [ours, theirs] =
            [1, 2].map(|sequence| ApplicationId { cluster: ClusterId(1), sequence });
        let [our_secret, their_secret] =
            [ours, theirs].map(|id| Secret([7; 32]).of_application(id));
        let token: Token =
            our_secret.token(ours.attempt(1).container(1)).to_string().parse().unwrap();
        assert!(our_secret.vouches_for(&token));
        assert!(!their_secret.vouches_for(&token));
        assert!(
            !our_secret.vouches_for(&Token { container: ours.attempt(2).container(1), ..token })
        );
        assert!(!their_secret.vouches_for(&our_secret.token(theirs.attempt(1).container(1))));
    }
}
