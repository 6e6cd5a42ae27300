//! Users' secrets, such as passwords, which their tasks get as variables or files.

use std::fmt;
use std::str::FromStr;

use heddle_codec::{stored, stored_as_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES_MAX;
use crate::text::{schema_as_text, serde_as_text};
use crate::{Base64, GroupName, Invalid, SecretName, UserName, quoted, within};

/// Who has a secret: a user, written as the name, or a group, written as `@GROUP`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SecretOwner {
    User(UserName),
    Group(GroupName),
}

#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretId {
    pub owner: SecretOwner,
    pub name: SecretName,
}

/// How a user names a secret: `NAME` for their own, and `@GROUP/NAME` for a group's.
#[derive(Debug, Clone, PartialEq)]
pub struct SecretReference {
    pub group: Option<GroupName>,
    pub name: SecretName,
}

/// A secret that a container gets. With neither `env` nor `file`, the variable has the secret's name.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretUse {
    pub secret: SecretReference,
    /// The variable that gets the value, without the line break at its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<String>,
    /// The path in the container's folder that gets the value, byte for byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

/// The body of `PUT /v1/secrets/{owner}/{name}`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSecret {
    pub value: Base64,
}

/// All that is ever shown of a secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    pub owner: SecretOwner,
    pub name: SecretName,
    pub set_by: UserName,
    pub set_at: u64,
}

/// Bytes that are encrypted with one of the cluster's data keys.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Sealed {
    pub key: u64,
    pub bytes: Base64,
}

impl SecretOwner {
    /// True if this owner is `user`, or one of the user's `groups`.
    pub fn includes(&self, user: &UserName, groups: &[String]) -> bool {
        match self {
            Self::User(owner) => owner == user,
            Self::Group(group) => groups.iter().any(|it| it == group.as_str()),
        }
    }
}

impl SecretReference {
    pub fn id_for(&self, user: &UserName) -> SecretId {
        let owner = self.group.clone().map_or(SecretOwner::User(user.clone()), SecretOwner::Group);
        SecretId { owner, name: self.name.clone() }
    }
}

impl SecretUse {
    /// Returns the variable that gets the value, if one does.
    pub fn variable(&self) -> Option<&str> {
        self.env.as_deref().or(self.file.is_none().then_some(self.secret.name.as_str()))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let Self { secret, env, file } = self;
        for text in env.iter().chain(file) {
            within("the length of a secret's variable or file", text.len(), 1..=NAME_BYTES_MAX)?;
        }
        Invalid::unless(!env.iter().any(|name| name.contains(['=', '\0'])), || {
            format!("secret {secret}: its env is not a variable's name")
        })?;
        Invalid::unless(file.as_deref().is_none_or(crate::launch::is_plain_path), || {
            format!(
                "secret {secret}: its file must be a relative path, with no \".\" or \"..\" in it"
            )
        })
    }
}

impl FromStr for SecretOwner {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix('@') {
            Some(group) => group.parse().map(Self::Group),
            None => text.parse().map(Self::User),
        }
    }
}

impl FromStr for SecretId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = || Invalid(format!("{} is not like USER/NAME or @GROUP/NAME", quoted(text)));
        let (owner, name) = text.split_once('/').ok_or_else(refuse)?;
        Ok(Self { owner: owner.parse()?, name: name.parse()? })
    }
}

impl FromStr for SecretReference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.contains('/') {
            return Ok(Self { group: None, name: text.parse()? });
        }
        match text.parse()? {
            SecretId { owner: SecretOwner::Group(group), name } => {
                Ok(Self { group: Some(group), name })
            }
            _ => Err(Invalid(format!("{} is not like NAME or @GROUP/NAME", quoted(text)))),
        }
    }
}

impl fmt::Display for SecretOwner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(user) => write!(formatter, "{user}"),
            Self::Group(group) => write!(formatter, "@{group}"),
        }
    }
}

impl fmt::Display for SecretId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.owner, self.name)
    }
}

impl fmt::Display for SecretReference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.group.iter().try_for_each(|group| write!(formatter, "@{group}/"))?;
        write!(formatter, "{}", self.name)
    }
}

serde_as_text!(SecretOwner);
stored_as_text!(SecretOwner);
schema_as_text!(SecretOwner, { "description": "A user's name, or `@GROUP`." });
serde_as_text!(SecretReference);
stored_as_text!(SecretReference);
schema_as_text!(SecretReference, { "description": "`NAME` for the owner's secret, or `@GROUP/NAME`." });
