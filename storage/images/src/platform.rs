//! The operating system and processor that an image is built for.

use std::fmt;

use serde::Deserialize;

/// A platform, in Go's names for systems and processors.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    pub variant: Option<String>,
}

impl Platform {
    pub fn of_this_machine() -> Self {
        let (architecture, variant) = match std::env::consts::ARCH {
            "x86_64" => ("amd64", None),
            "x86" => ("386", None),
            "aarch64" => ("arm64", None),
            "arm" => ("arm", Some("v7")),
            "powerpc64" if cfg!(target_endian = "little") => ("ppc64le", None),
            "loongarch64" => ("loong64", None),
            same => (same, None),
        };
        let variant = variant.map(String::from);
        Self { os: "linux".into(), architecture: architecture.into(), variant }
    }

    /// Returns how well an image for `other` suits this platform, where less is better, or `None`
    /// if it cannot run here.
    pub(crate) fn distance_to(&self, other: &Self) -> Option<u8> {
        if other.os != self.os {
            None
        } else if other.architecture == self.architecture {
            // A later variant may use instructions that this processor lacks.
            self.level().checked_sub(other.level())
        } else {
            (self.architecture == "amd64" && other.architecture == "386").then_some(u8::MAX)
        }
    }

    /// Returns the variant's major number. Without a variant, the architecture's usual one is
    /// meant.
    fn level(&self) -> u8 {
        let major = self.variant.as_deref().and_then(|it| it.strip_prefix('v')?.split('.').next());
        major.and_then(|it| it.parse().ok()).unwrap_or(match self.architecture.as_str() {
            "arm64" => 8,
            "arm" => 7,
            _ => 1,
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.os, self.architecture)?;
        let variant = self.variant.iter().filter(|it| !it.is_empty());
        variant.into_iter().try_for_each(|variant| write!(formatter, "/{variant}"))
    }
}
