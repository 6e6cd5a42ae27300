//! Names of nodes, queues and users. A name that parses is safe in a path, a header, a cookie and a
//! log line, and is cheap to clone.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::limits::NAME_BYTES_MAX;
use crate::text::serde_as_text;
use crate::{Invalid, quoted};

macro_rules! name {
    ($name:ident, $what:literal, $punctuation:literal) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                check(text, $what, $punctuation).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }

        serde_as_text!($name);
    };
}

name!(NodeName, "node name", "._-");
name!(QueueName, "queue name", "._-");
name!(UserName, "user name", "._-@$");

fn check(text: &str, what: &str, punctuation: &str) -> Result<(), Invalid> {
    let well_formed = text.len() <= NAME_BYTES_MAX
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|each| each.is_ascii_alphanumeric() || punctuation.contains(each));
    Invalid::unless(well_formed, || {
        format!(
            "{} is not a {what}: use 1 to {NAME_BYTES_MAX} ASCII letters, digits and any of \
             {punctuation:?}, starting with a letter, a digit or \"_\"",
            quoted(text)
        )
    })
}

impl QueueName {
    /// Where work goes that names no queue.
    pub fn default_queue() -> Self {
        Self("default".into())
    }

    /// The queue that is served first, and that only the admin may use.
    pub fn system() -> Self {
        Self("SYSTEM".into())
    }
}

impl UserName {
    /// The caller of a request that names nobody. The name is Hadoop's.
    pub fn anonymous() -> Self {
        Self("dr.who".into())
    }
}
