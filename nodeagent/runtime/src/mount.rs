//! Bind mounts as users and admins write them.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use heddle_api::{Invalid, quoted};
use serde::{Deserialize, Serialize};

/// `SOURCE:TARGET[:ro]`. A relative source is a path in the task's folder.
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

/// False for the places that the runtime needs for itself.
pub(crate) fn is_usable_target(target: &Path) -> bool {
    target.is_absolute()
        && target.parent().is_some()
        && !target.starts_with("/proc")
        && target.components().all(|part| part != Component::ParentDir)
}

impl FromStr for Mount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |why: &str| Invalid(format!("{} is not a mount: {why}", quoted(text)));
        let (source, target, read_only) = match Vec::from_iter(text.split(':'))[..] {
            [source, target] | [source, target, "rw"] => (source, target, false),
            [source, target, "ro"] => (source, target, true),
            _ => return Err(refuse("write SOURCE:TARGET, or SOURCE:TARGET:ro")),
        };
        if source.is_empty() || text.contains('\0') {
            return Err(refuse("its source and its target must be paths"));
        } else if !is_usable_target(target.as_ref()) {
            return Err(refuse("its target must be an absolute path, and not / or in /proc"));
        }
        Ok(Self { source: source.into(), target: target.into(), read_only })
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
