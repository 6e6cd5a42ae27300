//! Writes the outbox's events to the timeline, and then commits each shard's cursor.
//!
//! A new leader starts from the committed cursors, so it may send a shard events that the shard
//! already has. The shard recognizes those by their sequence numbers, and ignores them.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::ShardId;
use heddle_codec::Record;
use heddle_statemachine::{Command, State};
use heddle_storage::timeline::{Publication, TimelineWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::LeaderState;
use crate::Server;

/// Even the first event waits this long, so that its job can start before the write. Later events
/// are batched for [`WRITE_INTERVAL`].
const WRITE_DELAY_MIN: Duration = Duration::from_millis(25);
const WRITE_INTERVAL: Duration = Duration::from_millis(150);
const COMMIT_DELAY: Duration = Duration::from_millis(400);
const EVENTS_EXAMINED_MAX: usize = 16_384;
const EVENTS_PER_WRITE_MAX: usize = 512;
const WRITE_BYTES_MAX: usize = 2 << 20;

pub(super) async fn publish(server: &Server, leader: &LeaderState) -> Infallible {
    let applied = server.replica.applied();
    let cursors = watch::Sender::new(applied.peek(|state| state.shard_cursors().to_vec()));
    let shards = applied.peek(|state| state.topology().shard_ids());
    let publishing = join_all(shards.map(|shard| publish_to_shard(server, shard, &cursors)));
    let committing = async {
        let mut changes = cursors.subscribe();
        while changes.changed().await.is_ok() {
            sleep(COMMIT_DELAY).await;
            let cursors = changes.borrow_and_update().clone();
            if leader
                .term
                .commit(&server.replica, Command::MarkPublished { cursors })
                .await
                .is_none()
            {
                changes.mark_changed();
            }
        }
    };
    tokio::join!(publishing, committing);
    unreachable!("neither ends")
}

/// One write is in flight at a time, so a shard never sees a gap.
async fn publish_to_shard(server: &Server, shard: ShardId, cursors: &watch::Sender<Vec<u64>>) {
    let applied = server.replica.applied();
    let mut commands = applied.watch_any_command();
    let mut cursor = cursors.borrow()[shard as usize];
    let (mut failures, mut written_at) = (0, None::<Instant>);
    loop {
        let waiting = || applied.peek(|state| state.unpublished_range().end - cursor);
        while waiting() == 0 {
            let _ = commands.changed().await;
        }
        if waiting() < EVENTS_PER_WRITE_MAX as u64 {
            let remaining = written_at.map(|at| WRITE_INTERVAL.saturating_sub(at.elapsed()));
            sleep(remaining.unwrap_or_default().max(WRITE_DELAY_MIN)).await;
        }
        let state = applied.state();
        let (write, next) = server.host.unblock(move || next_write(&state, shard, cursor)).await;
        if let Some(write) = write {
            let written = server.shards.write_encoded(shard, write, failures).await;
            match (&written, failures) {
                (Err(error), 0) => tracing::warn!("history is delayed: {error}"),
                (Ok(_), 1..) => tracing::info!("shard {shard} accepts history again"),
                _ => {}
            }
            failures = if written.is_ok() { 0 } else { failures + 1 };
            written_at = Some(Instant::now());
            if written.is_err() {
                continue;
            }
        }
        cursor = next;
        cursors.send_modify(|cursors| cursors[shard as usize] = cursor);
    }
}

/// Returns the next encoded write for `shard`, if the shard has any events, and the cursor after
/// it.
fn next_write(state: &State, shard: ShardId, cursor: u64) -> (Option<Vec<u8>>, u64) {
    let (mut publications, mut next, mut spec_bytes) = (Vec::new(), cursor, 0);
    for (sequence, event) in state.outbox_events_from(cursor).take(EVENTS_EXAMINED_MAX) {
        if publications.len() == EVENTS_PER_WRITE_MAX || spec_bytes > WRITE_BYTES_MAX / 2 {
            break;
        }
        next = sequence + 1;
        if state.topology().shard_of(event.kind.application()) == shard
            && let Some(publication) = Publication::new(state, &event)
        {
            spec_bytes += publication.spec_bytes();
            publications.push((sequence, publication));
        }
    }
    while !publications.is_empty() {
        let write = TimelineWrite::History(publications.clone()).encode_up_to(state.format());
        let write = write.expect("history has only what the state has");
        if write.len() <= WRITE_BYTES_MAX || publications.len() == 1 {
            return (Some(write), next);
        }
        next = publications.split_off(publications.len() / 2)[0].0;
    }
    (None, next)
}
