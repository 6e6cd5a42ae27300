//! The errors of `/v1`, in the shape of RFC 9457.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub status: u16,
    /// The reason phrase of the HTTP status.
    pub title: String,
    /// A stable code for programs to match on. A code never changes its meaning.
    pub code: Code,
    pub detail: String,
    pub remedy: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    MalformedRequest,
    InvalidRequest,
    BodyTooLarge,
    UnknownRoute,
    MethodNotAllowed,
    InvalidQueue,
    UnknownQueue,
    UnknownApplication,
    UnknownAttempt,
    UnknownContainer,
    UnknownEntity,
    UnknownNode,
    UnknownService,
    UnknownFile,
    UnknownHolder,
    Unidentified,
    InvalidToken,
    Forbidden,
    ForeignOrigin,
    IdempotencyKeyReused,
    TooManyApplications,
    QueueStopped,
    InvalidConfiguration,
    AttemptOver,
    NotRegistered,
    TooManyAsks,
    TooManyWrites,
    EntityFull,
    Conflict,
    NodeNameTaken,
    ForeignCluster,
    NodeUnreachable,
    LogsGone,
    SpecNotKept,
    NoLeader,
    ShardUnavailable,
    HistoryBehind,
    UnknownReplica,
    QuorumAtRisk,
    Unauthenticated,
    ForeignHost,
    RequestTimeout,
    TooManyRequests,
    Overloaded,
    DiskFull,
    Superseded,
    UpgradePending,
    NodeRemoved,
    QuotaExceeded,
    DuplicateAgent,
    PageUnreachable,
    LogStoreFailed,
    FileStoreFull,
    FileStoreUnavailable,
    InputsGone,
    OutputsGone,
    Internal,
    // A code from a later version. A doc comment would keep the schema from being a plain list.
    #[serde(other)]
    #[schemars(skip)]
    Other,
}

impl Problem {
    pub fn new(code: Code, detail: String) -> Self {
        let (status, remedy) = code.status_and_remedy();
        let title = http::StatusCode::from_u16(status).ok().and_then(|it| it.canonical_reason());
        Self {
            status,
            title: title.unwrap_or_default().into(),
            code,
            detail,
            remedy: remedy.into(),
        }
    }
}

impl Code {
    /// Returns the HTTP status for this code, and the remedy to show to the user.
    pub fn status_and_remedy(self) -> (u16, &'static str) {
        match self {
            Self::MalformedRequest => (400, "Send one well-formed JSON value, in UTF-8."),
            Self::InvalidRequest => (400, "Correct the value and send the request again."),
            Self::BodyTooLarge => (413, "Keep large inputs in files that the tasks can read."),
            Self::UnknownRoute => (404, "See docs/reference/api.md for the routes."),
            Self::MethodNotAllowed => (405, "Use a method from the Allow header."),
            Self::InvalidQueue => (400, "Choose a leaf from `heddle queue list` or /v1/queues."),
            Self::UnknownQueue => (404, "`heddle queue list` shows those that there are."),
            Self::UnknownApplication
            | Self::UnknownAttempt
            | Self::UnknownContainer
            | Self::UnknownEntity => {
                (404, "Check the id. History is kept for a time: see docs/reference/timeline.md.")
            }
            Self::UnknownNode => (404, "Choose a node from GET /v1/nodes."),
            Self::UnknownService => (404, "`heddle service list` shows those that there are."),
            Self::UnknownFile => (404, "List the folder to see the files that there are."),
            Self::UnknownHolder => (404, "`heddle admin token list` shows who has one."),
            Self::Unidentified => (401, "Say who you are with ?user.name=NAME."),
            Self::InvalidToken => (
                401,
                "Send `Authorization: Bearer $HEDDLE_TOKEN`, from a container that still runs.",
            ),
            Self::AttemptOver => {
                (409, "Exit. If the application goes on, it does so under a new master.")
            }
            Self::NotRegistered => (409, "Call /v1/master/register first."),
            Self::TooManyAsks => {
                (429, "Wait for containers to end, or ask for several at a time with `count`.")
            }
            Self::TooManyWrites => (429, "Nothing was taken. Send it again shortly."),
            Self::EntityFull => {
                (413, "Spread the data over more entities: see docs/reference/limits.md.")
            }
            Self::Forbidden => (403, "Ask someone who may, or the admin, to do it."),
            Self::ForeignOrigin => {
                (403, "Call the API from a program, or from a page that Heddle serves.")
            }
            Self::IdempotencyKeyReused => (422, "Use a new key for each distinct request."),
            Self::TooManyApplications => (429, "Wait for some to finish, or kill some."),
            Self::QueueStopped => (409, "Choose another queue, or have this one started."),
            Self::InvalidConfiguration => {
                (400, "Nothing was changed. See docs/reference/queues.md.")
            }
            Self::Conflict => {
                (409, "Look at the current state, and ask again if it still makes sense.")
            }
            Self::NodeNameTaken => (409, "Give each agent its own --name."),
            Self::ForeignCluster => (409, "Check the addresses, or use an empty data directory."),
            Self::NodeUnreachable => (502, "Try again when the node's agent is back."),
            Self::PageUnreachable => (502, "Check the master's tracking URL, and see its log."),
            Self::LogStoreFailed => (502, "Try again. `heddle admin status` checks the log store."),
            Self::FileStoreFull => {
                (507, "Free some room with `heddle files delete ID`, or ask the admin for more.")
            }
            Self::FileStoreUnavailable => {
                (503, "Try again. `heddle admin status` shows which servers are down.")
            }
            Self::InputsGone => {
                (410, "Upload the files again, as `heddle run` does, and submit the job anew.")
            }
            Self::OutputsGone => {
                (410, "Run the work again with --output, which keeps its results.")
            }
            Self::LogsGone => (410, "Run the work again if you need its output."),
            Self::SpecNotKept => (404, "Submit the work again as you did the first time."),
            Self::NoLeader => {
                (503, "Check that a majority of the servers run. A write may yet take effect.")
            }
            Self::ShardUnavailable => (
                503,
                "`heddle admin shards` shows which servers are down. A write may yet take effect.",
            ),
            Self::HistoryBehind => {
                (429, "Bring back the servers that `heddle admin shards` lacks.")
            }
            Self::UnknownReplica => (404, "Choose a server from GET /v1/replicas."),
            Self::QuorumAtRisk => (409, "Bring back or remove the servers that are down first."),
            Self::Unauthenticated => (
                401,
                "Send `Authorization: Bearer TOKEN`, or give --token-file. The admin issues tokens.",
            ),
            Self::ForeignHost => (403, "Use an IP address, or add the name to --allowed-hosts."),
            Self::RequestTimeout => (408, "Send the body without pauses."),
            Self::TooManyRequests => (429, "Wait for the answers to some of them."),
            Self::Overloaded => (503, "Try again shortly, or try another server."),
            Self::QuotaExceeded => (
                507,
                "Free some with `heddle timeline delete APPLICATION`, or ask the admin for more.",
            ),
            Self::DuplicateAgent => (
                409,
                "Give each agent a name of its own, and start it with an empty data directory.",
            ),
            Self::DiskFull => {
                (507, "Free some space on the servers that `heddle admin status` names.")
            }
            Self::Superseded => {
                (409, "Stop this server, and have it join with an empty directory.")
            }
            Self::UpgradePending => {
                (409, "Have the admin finish the upgrade, or remove the servers that are gone.")
            }
            Self::NodeRemoved => {
                (409, "Stop the agent. If it starts again, it joins as a new node.")
            }
            Self::Internal | Self::Other => (500, "See the daemon's log."),
        }
    }
}
