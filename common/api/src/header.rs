//! Heddle's HTTP headers.

/// Makes a write safe to repeat.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// Identifies a request. The first server or proxy that gets the request sets it, retries keep it,
/// and the response repeats it. The id appears in logs, and replaces a missing [`IDEMPOTENCY_KEY`].
pub const REQUEST_ID: &str = "heddle-request-id";

/// Every response from a server lists the URLs of the control group's voters here, joined by
/// commas.
pub const SERVERS: &str = "heddle-servers";

/// The leader's URL. A server that knows the leader sets it on every response.
pub const LEADER: &str = "heddle-leader";

/// Cluster time, in milliseconds since the Unix epoch, for clients whose own clock may be wrong.
pub const TIME: &str = "heddle-time";

/// The offset to request next, after this chunk of a log.
pub const LOG_OFFSET: &str = "heddle-log-offset";

/// Set to `true` on the last chunk of a log that has ended.
pub const LOG_COMPLETE: &str = "heddle-log-complete";
/// The number of bytes that were dropped between the requested offset and this chunk of a log.
pub const LOG_DROPPED: &str = "heddle-log-dropped";

/// The percent-encoded `fromid` of the next page, if a list from the timeline may have more.
pub const NEXT_FROM_ID: &str = "heddle-next-fromid";

/// Every error response has its [`Code`](crate::Code) here, because YARN's error bodies have no
/// field for it.
pub const CODE: &str = "heddle-code";

/// `true` if a shard had no leader, so that a timeline server answered from its own replica.
pub const STALE: &str = "heddle-stale";

/// `true` if the control group had no leader, so that a timeline server answered from history. The
/// reply also has [`STALE`].
pub const FROM_HISTORY: &str = "heddle-from-history";
