//! Sends containers' logs to the servers, so that the logs outlive the node.
//!
//! The janitor adds ended containers' logs to the `queue`, and keeps their files until the upload is
//! confirmed. Each shard has a `sender` of its own, so that a shard that is down delays only its own logs.
//! Each container's `objects` are uploaded by a task of their own. The logs of `running` containers are
//! sent in parts. Nothing here is on the path of a start or an exit.

mod objects;
mod packing;
mod queue;
mod running;
mod sender;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_host::SharedHost;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::objects::ObjectUploader;
use self::queue::{Shard, UploadQueue};
use self::running::SentParts;
use self::sender::ShardSender;
use super::file_store::FileStoreLink;
use super::janitor::Janitor;
use crate::{Agent, LogUploadStatus};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// The containers whose logs are on this node and nowhere else.
pub(super) type SharedUploadQueue = watch::Sender<UploadQueue>;

#[derive(Clone)]
pub struct LogAggregator {
    pub(super) host: SharedHost,
    pub(super) janitor: Janitor,
    pub(super) queue: SharedUploadQueue,
    pub(super) log_bytes_max: u64,
    pub(super) file_store: FileStoreLink,
    pub(super) sends_running_logs: bool,
    pub(super) sent_parts: SentParts,
}

impl LogAggregator {
    pub async fn run(self, agent: Agent) {
        self.file_store.connect(agent.clone());
        if self.sends_running_logs {
            tokio::spawn(self.clone().send_running_logs(agent.clone()));
        }
        let uploader = Arc::new(ObjectUploader::new(self.clone(), agent.clone()));
        let mut shard_count = agent.watch_shard_count();
        loop {
            let count = *shard_count.borrow_and_update();
            let sender = |id| ShardSender::new(&self, &agent, &uploader, Shard { id, count }).run();
            // Every request is safe to repeat, so the senders can be dropped at any point.
            tokio::select! {
                _ = join_all((0..count).map(sender)) => {}
                never = self.publish_status(&agent) => match never {},
                _ = shard_count.changed() => {}
            }
        }
    }

    /// Waits briefly for unsent logs, since an agent that is stopping may never start again.
    pub async fn finish(&self) {
        if timeout(FINISH_TIMEOUT, self.queue.subscribe().wait_for(UploadQueue::is_empty))
            .await
            .is_err()
        {
            let count = self.queue.borrow().ids().len();
            tracing::warn!("the logs of {count} containers wait for this agent's next start");
        }
    }

    /// Gives the agent a summary of the queue for its polls and metrics, and logs when uploads begin
    /// and cease to fail.
    async fn publish_status(&self, agent: &Agent) -> Infallible {
        let mut queue = self.queue.subscribe();
        loop {
            let status = {
                let queue = queue.borrow_and_update();
                LogUploadStatus {
                    unsent: queue.summary(Instant::now()),
                    discarded: queue.discarded,
                }
            };
            match (agent.log_upload_status().unsent.error, &status.unsent.error) {
                (None, Some(why)) => {
                    tracing::warn!("cannot aggregate logs, and will keep trying: {why}")
                }
                (Some(_), None) => tracing::info!("logs are being aggregated again"),
                _ => {}
            }
            let is_empty = status.unsent.containers == 0;
            agent.set_log_upload_status(status);
            if is_empty {
                let _ = queue.changed().await;
            }
            sleep(STATUS_INTERVAL).await;
        }
    }

    /// Changes the queue without waking those who wait for it to fill or to empty.
    fn update_queue<T>(&self, update: impl FnOnce(&mut UploadQueue) -> T) -> T {
        let mut outcome = None;
        self.queue.send_if_modified(|queue| {
            outcome = Some(update(queue));
            false
        });
        outcome.expect("the closure has run")
    }
}
