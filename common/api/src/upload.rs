//! What agents send to the file store and the timeline: containers' logs and outputs, and what their
//! collectors have batched.
//!
//! Any server accepts these requests, and none needs the control group's leader. Every request is
//! safe to repeat.

use std::ops::Range;

use heddle_codec::{Decoder, Encoder, Layout, Malformed, NeedsFormat, Stored, stored};
use serde::{Deserialize, Serialize};

use crate::{ApplicationId, Base64, BaseUrl, Code, ContainerId, Token, UserName};

/// Takes the ids of the containers whose logs are not empty, and returns a [`LogDestination`].
pub const LOG_INTENTS_PATH: &str = "/internal/logs/intents";
/// A request to `{container}/{name}` below this path uploads one log to the bucket.
pub const LOG_OBJECTS_PATH: &str = "/internal/logs/objects";
/// A request to `{container}/{name}` below this path, with a [`LogPartQuery`], uploads a part of one log
/// to the file store.
pub const LOG_PARTS_PATH: &str = "/internal/logs/parts";
/// A request to `{container}` below this path uploads the tar of that container's outputs.
pub const OUTPUTS_PATH: &str = "/internal/files/outputs";
/// A request to `{container}/{sha256}` below this path downloads one of that container's inputs.
pub const INPUTS_PATH: &str = "/internal/files/inputs";
/// On an agent, a request to `{container}` below this path downloads a tar of the container's files.
pub const TASK_FILES_PATH: &str = "/internal/files/tasks";
/// Takes [`LogBundle`]s, and makes their logs readable.
pub const LOG_BUNDLES_PATH: &str = "/internal/logs/bundles";
/// Takes [`LogBundle`]s that lack some logs, because their upload failed. Such a bundle is read until
/// the whole one arrives.
pub const LOG_PARTIAL_BUNDLES_PATH: &str = "/internal/logs/partial-bundles";
/// Takes [`CollectedWrite`]s, and returns a [`CollectedWriteResult`] for each.
pub const COLLECTED_PATH: &str = "/internal/timeline/collected";

/// A whole log of up to this size stays in its bundle, since the record of a file would be no smaller.
pub const INLINE_LOG_BYTES_MAX: u64 = 256;
/// The most containers in one upload.
pub const BUNDLES_MAX: usize = 512;
pub const TAIL_BYTES_MAX: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum LogDestination {
    /// Until format 2 is on, the end of each log goes into the application's shard.
    Shard { tail_bytes: u64 },
    /// Each log is one object, at [`LOG_OBJECTS_PATH`].
    Bucket,
    /// Each log is made of parts, at [`LOG_PARTS_PATH`].
    Parts,
}

/// The parameters of [`LOG_INTENTS_PATH`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LogIntentQuery {
    /// True if the agent knows [`LogDestination::Parts`], which an agent of release 0.1.0 does not.
    #[serde(default)]
    pub knows_parts: bool,
}

/// The parameters of [`LOG_PARTS_PATH`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LogPartQuery {
    /// The offset in the log of the part's first byte.
    pub offset: u64,
    /// True if the container has ended, and the log ends with this part.
    pub is_last: bool,
}

/// The logs of one ended container.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogBundle {
    pub container: ContainerId,
    pub node_url: BaseUrl,
    pub logs: Vec<AggregatedLog>,
}

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AggregatedLog {
    pub name: String,
    pub modified_at: u64,
    /// The range of the log's offsets that `content` covers. All earlier bytes have been dropped.
    pub kept: Range<u64>,
    pub content: LogContent,
}

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum LogContent {
    /// The bytes are uncompressed, because they are too short to gain from compression.
    Plain(LogBytes),
    Deflated(LogBytes),
    /// The log was uploaded on its own, as an object or in parts.
    InBucket,
    /// In a partial bundle, a log that its node has yet to upload. Its `kept` is empty.
    #[since(2)]
    Unsent,
}

/// A log's bytes, which are base64 in JSON and raw in a shard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Base64", into = "Base64")]
pub struct LogBytes(pub Vec<u8>);

impl From<Base64> for LogBytes {
    fn from(Base64(bytes): Base64) -> Self {
        Self(bytes)
    }
}

impl From<LogBytes> for Base64 {
    fn from(LogBytes(bytes): LogBytes) -> Self {
        Self(bytes)
    }
}

impl Stored for LogBytes {
    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        encoder.write_bytes(&self.0);
        Ok(())
    }

    fn read(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(Self(decoder.read_bytes()?.into()))
    }

    fn layout() -> Layout {
        Layout::Primitive("bytes")
    }
}

/// One `PUT /ws/v2/timeline/entities` that a node's collector has accepted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CollectedWrite {
    /// The token of one of the application's containers. A node cannot make a token for an
    /// application that it has not run.
    pub token: Token,
    /// For a `subappwrite`, the user under whom the entities are also listed.
    pub filed_under: Option<UserName>,
    /// The request's body as text, so that one body that the server cannot parse does not fail the
    /// others.
    pub body: String,
    /// The time for events that have none. It stays the same however often the write is sent.
    #[serde(default)]
    pub received_at: Option<u64>,
}

impl CollectedWrite {
    pub fn application(&self) -> ApplicationId {
        self.token.container.application()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum CollectedWriteResult {
    Committed,
    Refused(Code, String),
    /// The application has yet to reach its shard, or has expired from it.
    UnknownApplication,
    /// The write may or may not have been committed.
    Unavailable,
}
