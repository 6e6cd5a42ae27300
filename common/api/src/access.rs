//! Callers' identities, and the tokens that prove them. See `docs/operators/security.md`.

use std::fmt;
use std::str::FromStr;

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{schema_as_text, serde_as_text, words};
use crate::{Invalid, NodeName, UserName, quoted};

/// Identifies a token in lists and logs. The id is not secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenId(pub u64);

/// Whom a token is for: `user:ana`, `admin:ana` or `agent:n1`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    User(UserName),
    Admin(UserName),
    Agent(NodeName),
}

words! {
    CallerKind, "a kind of caller" {
        User = "user",
        Admin = "admin",
        Container = "container",
        Agent = "agent",
        Replica = "replica",
    }
}

/// The response of `GET /v1/whoami`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub kind: CallerKind,
    /// A user's or a node's name, or a container's id.
    pub name: String,
    pub groups: Vec<String>,
    pub token: Option<TokenId>,
    pub expires_at: Option<u64>,
}

/// The body of `POST /v1/tokens`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub holder: Holder,
    /// The holder's groups. They come before the groups that the servers look up.
    #[serde(default)]
    pub groups: Vec<String>,
    #[schemars(range(min = 1, max = crate::limits::TIMEOUT_SECONDS_MAX))]
    pub lifetime_seconds: Option<u64>,
}

/// An item of `GET /v1/tokens`. It describes a token, but does not contain the token itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenRecord {
    pub id: TokenId,
    pub holder: Holder,
    pub groups: Vec<String>,
    pub issued_at: u64,
    pub expires_at: u64,
    /// True if an admin revoked the token, or a finished rotation retired its key.
    pub revoked: bool,
}

/// A new token. No other response contains the token itself.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    pub token: String,
    pub id: TokenId,
    pub expires_at: u64,
}

/// The body of `POST /v1/tokens/revoke`.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Revocation {
    Id(TokenId),
    /// Revokes every token that has been issued to this holder so far.
    Holder(Holder),
}

/// The parameters of `GET /v1/tokens`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenFilter {
    pub holder: Option<Holder>,
    pub cursor: Option<TokenId>,
    #[schemars(range(min = 1, max = crate::limits::PAGE_ITEMS_MAX))]
    pub limit: Option<usize>,
}

impl TokenRequest {
    pub const LIFETIME_SECONDS_DEFAULT: u64 = 90 * 24 * 3600;

    pub fn validate(&self) -> Result<(), Invalid> {
        use crate::limits::{TIMEOUT_SECONDS_MAX, TOKEN_GROUPS_MAX};
        let lifetime = self.lifetime_seconds.unwrap_or(1);
        crate::within("lifetime_seconds", lifetime, 1..=TIMEOUT_SECONDS_MAX)?;
        crate::within("the number of groups", self.groups.len(), 0..=TOKEN_GROUPS_MAX)?;
        for group in &self.groups {
            let is_name = group.parse::<UserName>().is_ok();
            Invalid::unless(is_name, || format!("{} is not a group's name", quoted(group)))?;
        }
        Invalid::unless(self.holder.user() != Some(&UserName::anonymous()), || {
            "dr.who stands for anyone, and gets no token".into()
        })
    }
}

impl Holder {
    pub fn user(&self) -> Option<&UserName> {
        match self {
            Self::User(name) | Self::Admin(name) => Some(name),
            Self::Agent(_) => None,
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(formatter, "user:{name}"),
            Self::Admin(name) => write!(formatter, "admin:{name}"),
            Self::Agent(name) => write!(formatter, "agent:{name}"),
        }
    }
}

impl FromStr for Holder {
    type Err = Invalid;

    /// A name without a prefix is parsed as `user:NAME`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.split_once(':').unwrap_or(("user", text)) {
            ("user", name) => name.parse().map(Self::User),
            ("admin", name) => name.parse().map(Self::Admin),
            ("agent", name) => name.parse().map(Self::Agent),
            _ => Err(Invalid(format!(
                "{} is not like user:NAME, admin:NAME or agent:NODE",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for TokenId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl FromStr for TokenId {
    type Err = Invalid;

    /// The error leaves the text out, since it may be the token itself.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        id.map(Self).ok_or_else(|| Invalid("a token's id is 16 hexadecimal digits".into()))
    }
}

serde_as_text!(TokenId);
heddle_codec::stored_as_text!(TokenId);
serde_as_text!(Holder);
heddle_codec::stored_as_text!(Holder);
schema_as_text!(TokenId, { "pattern": "^[0-9a-fA-F]{16}$" });
schema_as_text!(Holder, {
    "description": "`user:NAME`, `admin:NAME` or `agent:NODE`. A bare name is a user's.",
    "pattern": "^((user|admin|agent):)?[A-Za-z0-9_][A-Za-z0-9._@$-]*$",
    "examples": ["user:ana"],
});
