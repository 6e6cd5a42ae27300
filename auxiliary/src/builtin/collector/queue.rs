//! The writes that wait, in one lane for each application, so that each one's keep their order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use heddle_api::upload::{Collected, Verdict};
use heddle_api::{ApplicationId, Code};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Refusal;

pub const BYTES_MAX: usize = 4 << 20;
/// So that one application cannot take all the room.
const LANE_BYTES_MAX: usize = BYTES_MAX / 2;
/// What a write takes besides its body.
const OVERHEAD_BYTES: usize = 256;
/// The lanes share this. A batch ends with the write that takes it past twice as much.
const BATCH_BYTES: usize = 256 << 10;
/// How long a shard may say that it has never heard of an application, before that is believed.
const PUBLICATION_WAIT: Duration = Duration::from_secs(3600);

/// Lanes whose last try failed go in batches of their own, and hold up no others.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pace {
    #[default]
    Prompt,
    Retried,
}

#[derive(Default)]
pub struct Queue {
    lanes: BTreeMap<ApplicationId, Lane>,
    bytes: usize,
    committed: u64,
    refused: u64,
    pub samples_skipped: u64,
}

#[derive(Default)]
struct Lane {
    writes: VecDeque<Waiting>,
    bytes: usize,
    pace: Pace,
    is_lent: bool,
}

struct Waiting {
    write: Arc<Collected>,
    since: Instant,
    tell: Option<Teller>,
}

type Teller = oneshot::Sender<Result<(), Refusal>>;

impl Queue {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn summary(&self) -> String {
        let Self { bytes, committed, refused, samples_skipped, .. } = self;
        format!(
            "{committed} writes committed, {refused} refused, {bytes} bytes waiting, {samples_skipped} samples skipped"
        )
    }

    pub fn push(&mut self, write: Collected, tell: Option<Teller>) -> Result<(), Refusal> {
        let (id, bytes) = (write.application(), size_of_write(&write));
        let in_lane = self.lanes.get(&id).map_or(0, |lane| lane.bytes);
        if self.bytes + bytes > BYTES_MAX || in_lane + bytes > LANE_BYTES_MAX {
            let detail = format!("{} bytes of writes are waiting on this node", self.bytes);
            return Err(Refusal(Code::TooManyWrites, detail));
        }
        let lane = self.lanes.entry(id).or_default();
        lane.writes.push_back(Waiting { write: write.into(), since: Instant::now(), tell });
        lane.bytes += bytes;
        self.bytes += bytes;
        Ok(())
    }

    pub fn has_work(&self, pace: Pace) -> bool {
        self.lanes.values().any(|lane| lane.is_ready(pace))
    }

    /// They stay here, and their lanes wait, until [`settle`](Self::settle) is called.
    pub fn lend(&mut self, pace: Pace) -> Vec<Arc<Collected>> {
        let mut lanes = Vec::from_iter(self.lanes.values_mut().filter(|lane| lane.is_ready(pace)));
        lanes.sort_by_key(|lane| lane.writes[0].since);
        // Each lane has a share, or a long one whose shard is down would fill every batch.
        let share = BATCH_BYTES / lanes.len().max(1);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for lane in lanes {
            let end = bytes + share;
            for Waiting { write, .. } in &lane.writes {
                batch.push(write.clone());
                bytes += size_of_write(write);
                if bytes >= end {
                    break;
                }
            }
            lane.is_lent = true;
            if bytes >= 2 * BATCH_BYTES {
                break;
            }
        }
        batch
    }

    pub fn settle(&mut self, batch: &[Arc<Collected>], verdicts: Vec<Verdict>) {
        for (write, verdict) in batch.iter().zip(verdicts) {
            let id = write.application();
            let lane = self.lanes.get_mut(&id).expect("it has lent this");
            if std::mem::take(&mut lane.is_lent) {
                lane.pace = Pace::Prompt;
            }
            let outcome = match verdict {
                // An earlier one is to be sent again, and must not come after this.
                _ if lane.pace == Pace::Retried => continue,
                Verdict::Committed => Ok(()),
                Verdict::Refused(code, detail) => Err(Refusal(code, detail)),
                Verdict::UnknownApplication
                    if lane.writes[0].since.elapsed() > PUBLICATION_WAIT =>
                {
                    Err(Refusal(Code::UnknownApplication, format!("the timeline has no {id}")))
                }
                Verdict::UnknownApplication | Verdict::Unavailable => {
                    lane.pace = Pace::Retried;
                    continue;
                }
            };
            let Waiting { tell, .. } = lane.writes.pop_front().expect("it has lent this");
            lane.bytes -= size_of_write(write);
            self.bytes -= size_of_write(write);
            match &outcome {
                Ok(()) => self.committed += 1,
                Err(Refusal(_, detail)) => {
                    self.refused += 1;
                    tracing::warn!("a write to the timeline was refused: {detail}");
                }
            }
            drop(tell.map(|tell| tell.send(outcome)));
        }
        self.lanes.retain(|_, lane| !lane.writes.is_empty());
    }
}

impl Lane {
    fn is_ready(&self, pace: Pace) -> bool {
        self.pace == pace && !self.is_lent
    }
}

fn size_of_write(write: &Collected) -> usize {
    write.body.len() + OVERHEAD_BYTES
}

#[cfg(test)]
mod tests {
    use heddle_api::{ClusterId, Secret};

    use super::*;

    fn push(queue: &mut Queue, sequence: u64, body: &str) -> bool {
        let application = ApplicationId { cluster: ClusterId(1), sequence };
        let token = Secret::default().token(application.attempt(1).container(1));
        queue.push(Collected { token, filed_under: None, body: body.into() }, None).is_ok()
    }

    fn bodies(batch: &[Arc<Collected>]) -> Vec<&str> {
        batch.iter().map(|write| write.body.as_str()).collect()
    }

    #[test]
    fn a_lane_that_fails_keeps_its_order_and_holds_up_no_other() {
        let mut queue = Queue::default();
        assert!(push(&mut queue, 1, "a") && push(&mut queue, 1, "b") && push(&mut queue, 2, "x"));
        let batch = queue.lend(Pace::Prompt);
        assert!(push(&mut queue, 1, "c") && push(&mut queue, 2, "y"));
        assert!(!queue.has_work(Pace::Prompt));
        queue.settle(&batch, vec![Verdict::Unavailable, Verdict::Committed, Verdict::Committed]);
        assert_eq!(bodies(&queue.lend(Pace::Prompt)), ["y"]);
        assert_eq!(bodies(&queue.lend(Pace::Retried)), ["a", "b", "c"]);
    }

    #[test]
    fn one_application_cannot_take_all_the_room() {
        let (mut queue, body) = (Queue::default(), "x".repeat(BYTES_MAX / 5));
        let taken = [1, 1, 1, 2, 2, 3].map(|sequence| push(&mut queue, sequence, &body));
        assert_eq!(taken, [true, true, false, true, true, false]);
    }
}
