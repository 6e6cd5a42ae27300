//! Says how far each application's logs have been aggregated, in YARN's terms.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::ApplicationId;
use heddle_statemachine::Time;
use heddle_storage::timeline::{GetLogCounts, LogCounts};
use tokio::time::timeout;

use crate::Server;
use crate::timeline::ShardReader;

/// How long after its application's end a log counts as overdue, as in YARN.
const AGGREGATION_TIME_MS: u64 = 10 * 60 * 1000;
/// A list of applications does not wait longer for a shard that is down.
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AggregationStatus {
    NotStarted,
    Running,
    /// The application has ended, and the logs of all its containers have arrived.
    Succeeded,
    /// Some logs have not arrived long after the application's end, as when their node was lost.
    TimedOut,
}

/// Takes each application with the time of its end. An application is left out if its shard cannot say.
pub async fn aggregation_statuses(
    server: &Server,
    applications: &[(ApplicationId, Option<Time>)],
) -> BTreeMap<ApplicationId, AggregationStatus> {
    let mut by_shard = BTreeMap::<_, Vec<_>>::new();
    for &(id, ended_at) in applications.iter().filter(|_| server.has_file_store()) {
        by_shard.entry(server.shards.shard_of(id).ok()).or_default().push((id, ended_at));
    }
    let now = server.replica.now();
    let of_shard = |applications: Vec<(ApplicationId, Option<Time>)>| async move {
        let query = GetLogCounts(applications.iter().map(|&(id, _)| id).collect());
        let reading = ShardReader::new(server, true).query(applications[0].0, query);
        let counts =
            timeout(QUERY_TIMEOUT, reading).await.ok().and_then(Result::ok).unwrap_or_default();
        let status = |((id, ended_at), (counts, has_all_history))| {
            (id, status(counts, has_all_history, ended_at, now))
        };
        Vec::from_iter(applications.into_iter().zip(counts).map(status))
    };
    join_all(by_shard.into_values().map(of_shard)).await.into_iter().flatten().collect()
}

fn status(
    counts: LogCounts,
    has_all_history: bool,
    ended_at: Option<Time>,
    now: Time,
) -> AggregationStatus {
    match ended_at {
        None if counts.arrived == 0 => AggregationStatus::NotStarted,
        Some(_) if has_all_history && counts.arrived >= counts.expected => {
            AggregationStatus::Succeeded
        }
        Some(at) if now > at + AGGREGATION_TIME_MS => AggregationStatus::TimedOut,
        _ => AggregationStatus::Running,
    }
}
