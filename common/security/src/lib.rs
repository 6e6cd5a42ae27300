//! Certificates, tokens, Kerberos and the audit log of a secure cluster.
//! `docs/operators/security.md` says what they protect, and what they do not.
//!
//! TLS only proves daemons' addresses, so certificates from any authority work, and a load balancer
//! may stand in between. A token proves who is calling, and any server can check it with the
//! [`Keys`] that all servers share. Start with [`Authority`], which creates the files, and
//! [`Secrets`], through which a daemon reads its own.

mod audit;
mod authority;
mod certificates;
mod data_key;
mod files;
mod kerberos;
mod keys;
mod sealing;
mod secrets;
mod token;

pub use audit::{AuditFile, AuditLog};
pub use authority::{Authority, RotationStage};
pub use data_key::{DataKey, WrappedKey};
pub use kerberos::{Kerberos, Negotiated};
pub use keys::Keys;
pub use secrets::Secrets;
pub use token::{Claims, TOKEN_PREFIX, TokenError, TokenSubject};
