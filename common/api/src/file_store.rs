//! The file store, which holds jobs' inputs, their outputs and their logs.

use std::fmt;
use std::str::FromStr;

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::text::{schema_as_text, serde_as_text};
use crate::{ContainerId, Invalid, UserName, quoted};

/// A container's diagnostics have these words if the file store has not taken its outputs.
pub const OUTPUTS_ON_NODE: &str = "its outputs are still on the node";

/// The SHA-256 of a file's bytes, written as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileDigest([u8; 32]);

/// Computes a [`FileDigest`] from a file's chunks.
#[derive(Clone, Default)]
pub struct FileHasher(Sha256);

/// A file that a user has uploaded, or is about to upload.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub sha256: FileDigest,
    /// The file's size in bytes.
    pub size: u64,
}

/// The body of `POST /v1/files/missing`, and of its response.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Uploads {
    pub files: Vec<Upload>,
}

/// The outputs of one run of a task, which the store keeps as one tar.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskOutputs {
    pub task_index: u32,
    pub container: ContainerId,
    /// The tar's size in bytes.
    pub size: u64,
    pub sha256: FileDigest,
}

/// The parameters of `GET /v1/applications/{id}/outputs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputsFilter {
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// The parameters of `GET /v1/containers/{id}/files`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskFilesQuery {
    /// A file, folder or glob in the task's folder. Defaults to the job's `outputs`.
    pub path: Option<String>,
}

/// The space that files take in the store, not counting their copies.
#[stored(record = "the space that files take")]
#[since(2)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileUsage {
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub log_bytes: u64,
}

/// The response of `GET /v1/file-store`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileStoreStatus {
    /// True if new files go to a `--log-store`, and false if they go to the servers' own disks.
    pub is_external: bool,
    /// The most that all files may take. Absent if there is no limit.
    pub limit_bytes: Option<u64>,
    /// The most that one user's files may take. Absent if there is no limit.
    pub quota_bytes: Option<u64>,
    pub used: FileUsage,
    /// The users whose totals the caller may see.
    pub users: Vec<UserFileUsage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserFileUsage {
    pub user: UserName,
    pub used: FileUsage,
}

impl FileDigest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Returns eight of the digest's bytes as a number, which is as good as a random one.
    pub fn to_number(self) -> u64 {
        u64::from_be_bytes(*self.0.first_chunk().expect("a digest has 32 bytes"))
    }
}

impl FileHasher {
    pub fn update(&mut self, chunk: &[u8]) {
        self.0.update(chunk);
    }

    pub fn finish(self) -> FileDigest {
        FileDigest(self.0.finalize().into())
    }
}

impl FileUsage {
    /// Every file counts as whole blocks of this size, so that the limits also bound the number of
    /// files.
    const BLOCK_BYTES: u64 = 4096;

    /// Returns the space that a file of `bytes` counts as.
    pub fn space_of(bytes: u64) -> u64 {
        bytes.max(1).checked_next_multiple_of(Self::BLOCK_BYTES).unwrap_or(u64::MAX)
    }

    pub fn total(&self) -> u64 {
        self.input_bytes + self.output_bytes + self.log_bytes
    }
}

impl std::ops::AddAssign for FileUsage {
    fn add_assign(&mut self, other: Self) {
        self.input_bytes += other.input_bytes;
        self.output_bytes += other.output_bytes;
        self.log_bytes += other.log_bytes;
    }
}

impl FromStr for FileDigest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| {
            Invalid(format!("{} is not a SHA-256 of 64 hexadecimal digits", quoted(text)))
        })?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for FileDigest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for FileDigest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

serde_as_text!(FileDigest);
heddle_codec::stored_as_text!(FileDigest);
schema_as_text!(FileDigest, { "pattern": "^[0-9a-fA-F]{64}$" });

/// Formats a size for a message, such as `1.5 GB`. A KB has 1,024 bytes.
pub fn readable_size(bytes: u64) -> String {
    let units = [("TB", 40), ("GB", 30), ("MB", 20), ("KB", 10)];
    match units.into_iter().find(|(_, bits)| bytes >> bits > 0) {
        Some((unit, bits)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}
