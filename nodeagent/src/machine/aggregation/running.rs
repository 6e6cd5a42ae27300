//! Sends the logs of running containers to the file store, in parts.
//!
//! A slow log would make thousands of tiny parts. So each part also covers the latest earlier parts that
//! are not much larger than its new bytes, and replaces them. A part of [`SETTLED_BYTES`] is never sent
//! again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::ContainerId;
use heddle_api::upload::LogPartQuery;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::LogAggregator;
use super::objects::{LogObject, upload_log};
use crate::Agent;
use crate::folders::ContainerFolder;
use crate::logs::{LogFolder, LogSlice};

const TICK: Duration = Duration::from_millis(500);
/// A log that has grown by less than [`BUSY_BYTES`] is looked at again only after this long.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const BUSY_BYTES: u64 = 1 << 20;
/// New output is sent after a quarter of the container's age, within these bounds.
const SEND_DELAYS: Range<Duration> = Duration::from_secs(2)..Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const SETTLED_BYTES: u64 = 8 << 20;
/// A log of up to this size is always one part.
const SINGLE_PART_BYTES_MAX: u64 = 64 << 10;
/// A container's further files wait for its end.
const LOGS_MAX: usize = 64;
const CONTAINERS_AT_ONCE_MAX: usize = 8;
/// The time within which an ended container's logs enter the queue of uploads.
const HANDOVER_TIME: Duration = Duration::from_secs(60);

/// What has been sent of each container's logs. An agent that restarts sends everything again.
#[derive(Clone, Default)]
pub struct SentParts(Arc<Mutex<BTreeMap<ContainerId, SentContainer>>>);

struct SentContainer {
    first_seen: Instant,
    last_seen: Instant,
    sent_at: Instant,
    /// `None` while the container's logs are being looked at or sent.
    check_at: Option<Instant>,
    logs: BTreeMap<String, SentLog>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct SentLog {
    /// The offset before which nothing is sent again.
    settled: u64,
    /// The parts after that offset.
    parts: Vec<Range<u64>>,
}

impl SentParts {
    /// Returns the offset from which a log's last part must begin.
    pub(super) fn settled(&self, id: ContainerId, name: &str) -> u64 {
        self.0.lock().get(&id).and_then(|it| it.logs.get(name)).map_or(0, |log| log.settled)
    }
}

impl LogAggregator {
    pub(super) async fn send_running_logs(self, agent: Agent) -> Infallible {
        let permits = Arc::new(Semaphore::new(CONTAINERS_AT_ONCE_MAX));
        loop {
            sleep(TICK).await;
            for id in self.take_due(&agent) {
                let (aggregator, agent, permits) = (self.clone(), agent.clone(), permits.clone());
                tokio::spawn(async move {
                    let _permit = permits.acquire().await;
                    let pause =
                        aggregator.send_new_output(&agent, id).await.unwrap_or(PAUSE_AFTER_FAILURE);
                    let containers = &mut *aggregator.sent_parts.0.lock();
                    containers
                        .entry(id)
                        .and_modify(|it| it.check_at = Some(Instant::now() + pause));
                });
            }
        }
    }

    fn take_due(&self, agent: &Agent) -> Vec<ContainerId> {
        let (now, containers) = (Instant::now(), &mut *self.sent_parts.0.lock());
        let mut running = agent.with_table(|table| Vec::from_iter(table.running.keys().copied()));
        running.retain(|&id| {
            let check_at = Some(now + CHECK_INTERVAL);
            let new = SentContainer {
                first_seen: now,
                last_seen: now,
                sent_at: now,
                check_at,
                logs: BTreeMap::new(),
            };
            let container = containers.entry(id).or_insert(new);
            container.last_seen = now;
            container.check_at.take_if(|at| *at <= now).is_some()
        });
        let is_awaited = |id, it: &SentContainer| {
            now - it.last_seen < HANDOVER_TIME || self.queue.borrow().user_of(id).is_some()
        };
        containers
            .retain(|&id, it| it.last_seen == now || (!it.logs.is_empty() && is_awaited(id, it)));
        running
    }

    /// Returns how long to wait before the next look, or `None` after a failure.
    async fn send_new_output(&self, agent: &Agent, id: ContainerId) -> Option<Duration> {
        let (mut sent, is_due) = self.sent_parts.0.lock().get(&id).map(|it| {
            let delay = (it.first_seen.elapsed() / 4).clamp(SEND_DELAYS.start, SEND_DELAYS.end);
            (it.logs.clone(), it.sent_at.elapsed() >= delay)
        })?;
        let folder = ContainerFolder::new(&agent.settings().data_directory, id);
        let (parts, is_busy) =
            self.host.unblock(move || next_parts(&folder, &mut sent, is_due)).await;
        for (name, slice, after) in parts {
            let part =
                Some(LogPartQuery { offset: slice.next_offset - slice.length, is_last: false });
            let object = LogObject { container: id, name: name.clone(), slice, part };
            if upload_log(self.host.clone(), agent.clone(), object).await.ok()? {
                self.sent_parts.0.lock().entry(id).and_modify(|container| {
                    container.sent_at = Instant::now();
                    container.logs.insert(name, after);
                });
            }
        }
        Some(if is_busy { Duration::ZERO } else { CHECK_INTERVAL })
    }
}

/// Returns the parts to send, each with what will have been sent of its log afterwards, and whether some
/// log grows quickly. This blocks.
fn next_parts(
    folder: &ContainerFolder,
    sent: &mut BTreeMap<String, SentLog>,
    is_due: bool,
) -> (Vec<(String, LogSlice, SentLog)>, bool) {
    let (mut parts, mut is_busy, mut others) = (Vec::new(), false, 0..LOGS_MAX);
    let Ok(folder) = LogFolder::open(folder) else { return (parts, false) };
    for (name, log) in folder.open_logs().into_iter().flatten() {
        let mut progress = sent.remove(&name).unwrap_or_default();
        let unsent = log.retained.end.saturating_sub(progress.end().max(log.retained.start));
        is_busy |= unsent >= BUSY_BYTES;
        let is_wanted = unsent >= SETTLED_BYTES || (is_due && unsent > 0);
        if is_wanted && (crate::logs::is_stream_segment(&name) || others.next().is_some()) {
            let start = progress.add_part(log.retained.clone());
            parts.push((name, log.slice(start, None), progress));
        }
    }
    (parts, is_busy)
}

impl SentLog {
    fn end(&self) -> u64 {
        self.parts.last().map_or(self.settled, |part| part.end)
    }

    /// Adds a part that ends where `retained` does, and returns its start.
    fn add_part(&mut self, retained: Range<u64>) -> u64 {
        let mut start = self.end().max(retained.start);
        while let Some(earlier) = self.parts.pop_if(|earlier| {
            let allowed = (2 * (retained.end - start)).max(SINGLE_PART_BYTES_MAX);
            earlier.start >= retained.start && earlier.end - earlier.start <= allowed
        }) {
            start = earlier.start;
        }
        match retained.end - start >= SETTLED_BYTES {
            true => *self = Self { settled: retained.end, parts: Vec::new() },
            false => self.parts.push(start..retained.end),
        }
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_log_stays_in_few_parts_without_gaps_and_is_not_sent_over_and_over() {
        let (mut log, mut stored, mut sent_bytes) =
            (SentLog::default(), Vec::<Range<u64>>::new(), 0);
        let total = 100 << 20;
        for end in (1..=total / 20_000).map(|step| step * 20_000) {
            let start = log.add_part(0..end);
            stored.retain(|part| part.start < start);
            assert_eq!(stored.last().map_or(0, |part| part.end), start);
            stored.push(start..end);
            sent_bytes += end - start;
            assert!(stored.len() <= 24, "{stored:?}");
        }
        assert!(sent_bytes < 12 * total, "{sent_bytes}");
    }
}
