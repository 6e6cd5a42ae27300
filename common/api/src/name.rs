//! Validated names. A name that parses is safe in a log line, and is cheap to clone. All names but
//! racks' are safe in a file's path. All names but racks' and users' are also safe in a URL, a
//! header and a cookie without escaping.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use heddle_codec::{
    Decoder, Encoder, FIRST_FORMAT, Format, Layout, Malformed, NeedsFormat, Stored,
};
use unicode_ident::is_xid_continue;

use crate::limits::NAME_BYTES_MAX;
use crate::text::{schema_as_text, serde_as_text};
use crate::{Invalid, quoted};

macro_rules! name {
    ($name:ident, $what:literal, $punctuation:literal) => {
        name!($name, |text| check(text, $what, $punctuation), pattern($punctuation), |_| FIRST_FORMAT);
    };
    ($name:ident, $check:expr, $pattern:expr, $format_for:expr) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let check: fn(&str) -> Result<&str, Invalid> = $check;
                check(text).map(|name| Self(name.into()))
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }

        // Unlike `stored_as_text!`, this writes a name without copying it first.
        impl Stored for $name {
            fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
                let format_for: fn(&str) -> Format = $format_for;
                encoder.require(format_for(&self.0))?;
                self.0.write(encoder)
            }

            fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
                decoder.read_text()?.parse().map_err(Malformed::new)
            }

            fn layout() -> Layout {
                String::layout()
            }
        }

        serde_as_text!($name);
        schema_as_text!($name, { "pattern": $pattern, "maxLength": NAME_BYTES_MAX });
    };
}

name!(Ability, "ability", "-");
name!(ClusterName, "cluster name", "._-");
name!(NodeName, "node name", "._-");
name!(QueueName, "queue name", "._-@$");
name!(ResourceName, "resource name", "._-");
name!(LabelName, "label or attribute name", "._-");
// Hadoop spells a rack as a path, like `/dc/r1`, which is the same rack as `dc/r1`. Release 0.1.0
// cannot read a name with a slash in it.
name!(
    RackName,
    |text| check(text.trim_start_matches('/'), "rack name", "._-/"),
    pattern("._-/").replacen('^', "^/?", 1),
    |text| if text.contains('/') { 2 } else { FIRST_FORMAT }
);

name!(PortName, "port name", "_-");
name!(VolumeName, "volume name", "_-");
name!(ServiceName, "service name", "._-");
name!(ComponentName, "component name", "-");
name!(ScheduleName, "schedule name", "._-");
name!(SecretName, "secret name", "._-");
name!(GroupName, |text| check_user(text).map(|()| text), USER_PATTERN, |_| 2);

name!(UserName, |text| check_user(text).map(|()| text), USER_PATTERN, format_for_user);

const USER_PUNCTUATION: &str = "._-@$+' \\";
const USER_PATTERN: &str = r"^[^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f][^\x00-\x1f\x21-\x23\x25\x26\x28-\x2a\x2c\x2f\x3a-\x3f\x5b\x5d\x5e\x60\x7b-\x7f]*$";

/// Accepts user names as directory services spell them: `zoë`, `o'brien`, `CORP\ana`, `ana lopez`.
/// A name cannot have a slash, a colon, a comma, a double quote, or any character that a terminal
/// or a browser would act on.
fn check_user(text: &str) -> Result<(), Invalid> {
    // XID_Continue covers letters, digits and combining marks, in any script.
    let is_allowed = |it: char| {
        is_xid_continue(it) && !matches!(it, '\u{200c}' | '\u{200d}')
            || USER_PUNCTUATION.contains(it)
    };
    let well_formed = text.len() <= NAME_BYTES_MAX
        && text.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && !text.ends_with(' ')
        && text.chars().all(is_allowed);
    Invalid::unless(well_formed, || {
        format!(
            "{} is not a user name: use 1 to {NAME_BYTES_MAX} bytes of letters, digits, inner spaces and any of ._-@$+'\\, starting with a letter, a digit or \"_\"",
            quoted(text)
        )
    })
}

/// Returns the oldest format that can store this name. Release 0.1.0 can read only plain ASCII
/// names.
fn format_for_user(text: &str) -> Format {
    if text.chars().all(is_in_plain_user_name) { FIRST_FORMAT } else { 2 }
}

fn is_in_plain_user_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-@$".contains(character)
}

fn check<'a>(text: &'a str, what: &str, punctuation: &str) -> Result<&'a str, Invalid> {
    let well_formed = text.len() <= NAME_BYTES_MAX
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|each| each.is_ascii_alphanumeric() || punctuation.contains(each));
    Invalid::unless(well_formed, || {
        let first = match punctuation.contains('_') {
            true => "a letter, a digit or \"_\"",
            false => "a letter or a digit",
        };
        format!(
            "{} is not a {what}: use 1 to {NAME_BYTES_MAX} ASCII letters, digits and any of \
             {punctuation:?}, starting with {first}",
            quoted(text)
        )
    })?;
    Ok(text)
}

/// Returns a regular expression for the names that [`check`] accepts.
fn pattern(punctuation: &str) -> String {
    let first = if punctuation.contains('_') { "_" } else { "" };
    format!("^[A-Za-z0-9{first}][A-Za-z0-9{}]*$", punctuation.replace('-', r"\-"))
}

impl ClusterName {
    /// Hadoop's default `yarn.resourcemanager.cluster-id`, to which every cluster answers.
    pub const HADOOP_DEFAULT: &str = "yarn_cluster";
}

/// A queue's name is its path below `root`, with dots: `etl.night`.
impl QueueName {
    pub fn root() -> Self {
        Self("root".into())
    }

    /// Returns this name, its parent's, and so on up to, but not including, the root.
    pub fn self_and_ancestors(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |name| Some(name.rsplit_once('.')?.0))
    }

    /// True if this queue is `other`, or is below `other`.
    pub fn is_under(&self, other: &Self) -> bool {
        other.as_str() == "root" || self.self_and_ancestors().any(|name| name == other.as_str())
    }

    /// Returns the part of the name after the last dot.
    pub fn last_segment(&self) -> &str {
        self.as_str().rsplit('.').next().unwrap_or_default()
    }

    /// The queue for applications that do not name one.
    pub fn default_queue() -> Self {
        Self("default".into())
    }

    /// The queue for the cluster's own work.
    pub fn system() -> Self {
        Self("SYSTEM".into())
    }
}

impl ResourceName {
    /// The resource for disk space in a container's work folder. Nodes offer it and enforce it.
    pub fn disk_mb() -> Self {
        Self("disk_mb".into())
    }
}

impl PortName {
    /// The variable in which a container finds the port.
    pub fn variable(&self) -> String {
        variable("PORT", self.as_str())
    }
}

impl VolumeName {
    /// The variable in which an instance finds the volume's folder.
    pub fn variable(&self) -> String {
        variable("VOLUME", self.as_str())
    }
}

fn variable(kind: &str, name: &str) -> String {
    format!("HEDDLE_{kind}_{}", name.to_ascii_uppercase().replace('-', "_"))
}

impl UserName {
    /// Encodes the name for a URL's path or a cookie.
    pub fn percent_encoded(&self) -> String {
        self.escaped(|it| it.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect())
    }

    /// Escapes the name for a queue that is named after its user: `zoë` becomes `zo_eb_`.
    pub fn for_queue_name(&self) -> String {
        self.escaped(|it| format!("_{:x}_", u32::from(it)))
    }

    fn escaped(&self, escape: impl Fn(char) -> String) -> String {
        self.0
            .chars()
            .map(|it| if is_in_plain_user_name(it) { it.into() } else { escape(it) })
            .collect()
    }

    /// The caller of a request that names nobody. The name is Hadoop's.
    pub fn anonymous() -> Self {
        Self("dr.who".into())
    }

    /// The owner of a system service, unless an admin names another user.
    pub fn system_apps() -> Self {
        Self("yarn-system-apps".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_suggests_an_underscore_only_where_the_name_may_have_one() {
        let Invalid(message) = "_web".parse::<ComponentName>().unwrap_err();
        assert!(message.ends_with("starting with a letter or a digit"), "{message}");
        let Invalid(message) = "-n1".parse::<NodeName>().unwrap_err();
        assert!(message.ends_with("starting with a letter, a digit or \"_\""), "{message}");
        assert!("_n1".parse::<NodeName>().is_ok());
    }
}
