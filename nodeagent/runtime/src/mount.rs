//! A task's mounts, and the paths that an admin lets users mount.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use heddle_api::{Invalid, quoted};
use serde::{Deserialize, Serialize};

/// A relative source is a path in the task's folder, or `tmpfs`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

/// `PATH[:ro]`: a file or folder of the node that users may mount, with all that is below it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllowedSource {
    pub path: PathBuf,
    pub read_only: bool,
}

impl Mount {
    /// Shows `path` where it is on the node, so that variables which name it stay true.
    pub fn in_place(path: PathBuf, read_only: bool) -> Self {
        Self { source: path.clone(), target: path, read_only }
    }
}

impl From<heddle_api::Mount> for Mount {
    fn from(heddle_api::Mount { source, target, read_only }: heddle_api::Mount) -> Self {
        Self { source: source.into(), target: target.into(), read_only }
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.read_only { ":ro" } else { "" };
        write!(formatter, "{}:{}{suffix}", self.source.display(), self.target.display())
    }
}

impl FromStr for AllowedSource {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (path, mode) = text.split_once(':').unwrap_or((text, "rw"));
        Invalid::unless(path.starts_with('/') && matches!(mode, "ro" | "rw"), || {
            format!("{} is not an absolute path, with or without :ro", quoted(text))
        })?;
        Ok(Self { path: path.into(), read_only: mode == "ro" })
    }
}
