//! Sends a new commit index together with the next entries, instead of in its own message.
//!
//! openraft sends each follower a separate message for each commit. On a busy leader that is half
//! of all messages, and it delays the next entries, which clients are waiting for.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use heddle_storage::consensus::Types;
use openraft::raft::AppendEntriesRequest;
use tokio::time::timeout;

use crate::group::GroupId;

type Request = AppendEntriesRequest<Types>;

/// How much later a follower may apply the last entry of a burst. A shard's writes come further apart
/// than the control group's, and no job's start depends on them, so a shard waits longer.
pub fn commit_delay_max(group: GroupId) -> Duration {
    Duration::from_millis(if group == GroupId::Control { 5 } else { 40 })
}

/// Drops a request without entries if another request follows within `wait_max`. This is safe
/// because a response also acknowledges all earlier requests. A heartbeat is not delayed, since it
/// is a stream of one request.
pub fn piggyback_commits(
    requests: impl Stream<Item = Request> + Send + Unpin,
    wait_max: Duration,
) -> impl Stream<Item = Request> + Send {
    stream::unfold(requests.fuse(), move |mut requests| async move {
        let mut request = requests.next().await?;
        if request.entries.is_empty()
            && let Ok(Some(later)) = timeout(wait_max, requests.next()).await
        {
            request = later;
        }
        Some((request, requests))
    })
}

#[cfg(test)]
mod tests {
    use heddle_storage::consensus::{Entry, LogId, Vote};
    use openraft::EntryPayload;
    use tokio::time::Instant;

    use super::*;

    const WAIT_MAX: Duration = Duration::from_millis(5);

    fn request(entries: usize) -> Request {
        let vote = Vote::new_committed(1, 1);
        let entry =
            || Entry { log_id: LogId::new(vote.leader_id, 1), payload: EntryPayload::Blank };
        let entries = std::iter::repeat_with(entry).take(entries).collect();
        Request { vote, prev_log_id: None, leader_commit: None, entries }
    }

    #[tokio::test(start_paused = true)]
    async fn an_empty_request_is_sent_only_if_no_other_request_follows() {
        let requests = stream::iter([2, 0, 3, 0].map(request)).chain(stream::pending());
        let sent = piggyback_commits(requests, WAIT_MAX).map(|request| request.entries.len());
        assert_eq!(sent.take(3).collect::<Vec<_>>().await, [2, 3, 0]);

        let began = Instant::now();
        assert_eq!(piggyback_commits(stream::iter([request(0)]), WAIT_MAX).count().await, 1);
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}
