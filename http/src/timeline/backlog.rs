//! Asynchronous writes, from their 200 until they are committed.
//!
//! They wait in this server's memory, in order, and each shard takes all that has gathered since its
//! last commit. None is ever given up: when there is no more room, it is new ones that are refused.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::{Code, ShardId};
use heddle_storage::timeline::{Put, Write};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::failure::{Answer, Failure};
use crate::server::Server;

/// For each shard, so that one which is down takes no room from the others.
const WAITING_BYTES_MAX: usize = 16 << 20;
/// A batch ends with the write that takes it past this.
const BATCH_BYTES: usize = 512 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CATCH_UP_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Backlog {
    lanes: watch::Sender<BTreeMap<ShardId, Lane>>,
    is_closed: Arc<AtomicBool>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Put>,
    bytes: usize,
    committed: u64,
}

impl Backlog {
    /// For a server that is about to stop. Waits a while for what is here to be committed.
    pub async fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let mut lanes = self.lanes.subscribe();
        let is_empty = lanes.wait_for(|lanes| lanes.values().all(|lane| lane.bytes == 0));
        if timeout(CATCH_UP_WAIT, is_empty).await.is_err() {
            tracing::warn!(
                "{} bytes of asynchronous writes to the timeline are lost",
                self.bytes()
            );
        }
    }

    pub(crate) fn push(&self, shard: ShardId, put: Put) -> Answer<()> {
        let mut outcome = Ok(());
        self.lanes.send_if_modified(|lanes| {
            let lane = lanes.entry(shard).or_default();
            if self.is_closed.load(Ordering::SeqCst) {
                outcome = Err(Failure::new(Code::ShardUnavailable, "this server is stopping"));
            } else if lane.bytes + put.bytes() > WAITING_BYTES_MAX {
                let detail =
                    format!("{} bytes of writes are waiting for shard {shard}", lane.bytes);
                outcome = Err(Failure::new(Code::TooManyWrites, detail));
            } else {
                lane.bytes += put.bytes();
                lane.waiting.push_back(put);
            }
            outcome.is_ok()
        });
        outcome
    }

    /// Waits for all that is there now, so that nothing overwrites a write that came after it.
    pub(crate) async fn catch_up(&self, shard: ShardId) -> Answer<()> {
        let mut lanes = self.lanes.subscribe();
        let end = lanes.borrow().get(&shard).map(|it| it.committed + it.waiting.len() as u64);
        let caught_up = lanes.wait_for(|lanes| lanes.get(&shard).map(|it| it.committed) >= end);
        timeout(CATCH_UP_WAIT, caught_up).await.map(drop).map_err(|_| {
            Failure::new(
                Code::ShardUnavailable,
                format!("earlier writes are still waiting for shard {shard}"),
            )
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.lanes.borrow().values().map(|lane| lane.bytes as u64).sum()
    }

    /// It stays here until [`remove`](Self::remove) is called.
    async fn next_batch(&self, shard: ShardId) -> Vec<Put> {
        let mut lanes = self.lanes.subscribe();
        let has_work =
            |lanes: &BTreeMap<ShardId, Lane>| lanes.get(&shard).is_some_and(|it| it.bytes > 0);
        let (lanes, mut bytes) = (lanes.wait_for(has_work).await.expect("we hold the sender"), 0);
        let fits = |put: &&Put| {
            bytes += put.bytes();
            bytes - put.bytes() < BATCH_BYTES
        };
        lanes[&shard].waiting.iter().take_while(fits).cloned().collect()
    }

    fn remove(&self, shard: ShardId, count: usize) {
        self.lanes.send_modify(|lanes| {
            let lane = lanes.get_mut(&shard).expect("it has had a batch");
            lane.bytes -= lane.waiting.drain(..count).map(|put| put.bytes()).sum::<usize>();
            lane.committed += count as u64;
        });
    }
}

pub(crate) async fn commit_backlog(server: Server) -> Infallible {
    drop(server.backlog.lanes.subscribe().wait_for(|lanes| !lanes.is_empty()).await);
    let count = server.replica.timeline().shard_count().expect("a write has been given its shard");
    join_all((0..count).map(|shard| commit_lane(&server, shard))).await[0]
}

async fn commit_lane(server: &Server, shard: ShardId) -> Infallible {
    loop {
        let batch = server.backlog.next_batch(shard).await;
        let (count, write) = (batch.len(), Write::Entities(batch));
        let outcome = loop {
            match server.replica.timeline().write(shard, &write).await {
                Ok(outcome) => break outcome,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        };
        if let Some(first) = outcome.0.first() {
            tracing::warn!(
                "{} asynchronous writes were refused, such as: {first}",
                outcome.0.len()
            );
        }
        server.backlog.remove(shard, count);
    }
}
