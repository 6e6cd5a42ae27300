//! Mounts as users write them.

use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

use crate::limits::PATH_BYTES_MAX;
use crate::{Invalid, VolumeName, quoted};

/// `SOURCE:TARGET[:ro]`. A relative source is a path in the container's folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub source: String,
    pub target: String,
    pub read_only: bool,
}

impl Mount {
    /// The source that stands for an empty file system in memory.
    pub const TMPFS: &str = "tmpfs";

    /// The source that stands for one of an instance's volumes.
    pub fn volume_source(name: &VolumeName) -> String {
        format!("${{{}}}", name.variable())
    }
}

/// False for the places that the runtime needs for itself.
pub fn is_usable_mount_target(target: &Path) -> bool {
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
        } else if source.len().max(target.len()) > PATH_BYTES_MAX {
            return Err(refuse(&format!("a path is at most {PATH_BYTES_MAX} bytes long")));
        } else if !is_usable_mount_target(target.as_ref()) {
            return Err(refuse("its target must be an absolute path, and not / or in /proc"));
        }
        Ok(Self { source: source.into(), target: target.into(), read_only })
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.read_only { ":ro" } else { "" };
        write!(formatter, "{}:{}{suffix}", self.source, self.target)
    }
}

crate::serde_as_text!(Mount);
heddle_codec::stored_as_text!(Mount);
crate::schema_as_text!(Mount, {
    "description": "`SOURCE:TARGET`, or `SOURCE:TARGET:ro` for reading only. The source is a path on \
        the node, a relative path in the container's folder, or `tmpfs`.",
    "examples": ["/data:/data:ro"],
});
