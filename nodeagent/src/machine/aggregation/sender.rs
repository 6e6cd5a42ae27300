//! Sends the logs that belong in one shard, in batches.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use heddle_api::client::{self, json_request, read_json};
use heddle_api::upload::{
    BUNDLES_MAX, INLINE_LOG_BYTES_MAX, LOG_BUNDLES_PATH, LOG_INTENTS_PATH,
    LOG_PARTIAL_BUNDLES_PATH, LogBundle, LogDestination,
};
use heddle_api::{Code, ContainerId, UserName};
use heddle_auxiliary::AgentHandle;
use heddle_host::Backoff;
use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::objects::ObjectUploader;
use super::packing::LogBatch;
use super::queue::Shard;
use super::{CALL_TIMEOUT, LogAggregator};
use crate::Agent;
use crate::machine::janitor::JanitorRequest;

/// A batch waits this long, so that hundreds of short tasks share one commit.
const BATCH_DELAY: Duration = Duration::from_millis(250);
const BACKOFF: Backoff = Backoff::new(BATCH_DELAY, Duration::from_secs(4));

pub struct ShardSender<'a> {
    aggregator: &'a LogAggregator,
    agent: &'a Agent,
    uploader: &'a Arc<ObjectUploader>,
    shard: Shard,
    /// The user of the last container in the previous batch.
    last_served: Option<UserName>,
}

impl<'a> ShardSender<'a> {
    pub fn new(
        aggregator: &'a LogAggregator,
        agent: &'a Agent,
        uploader: &'a Arc<ObjectUploader>,
        shard: Shard,
    ) -> Self {
        Self { aggregator, agent, uploader, shard, last_served: None }
    }

    pub async fn run(mut self) -> Infallible {
        let (mut queue, mut backoff) = (self.aggregator.queue.subscribe(), BACKOFF);
        let mut is_behind = false;
        loop {
            if !is_behind {
                drop(queue.wait_for(|queue| !queue.is_empty()).await);
                sleep(BATCH_DELAY).await;
            }
            match self.send_round().await {
                Ok(has_more) => {
                    is_behind = has_more;
                    backoff.reset();
                }
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Returns true if more logs are due. Fails if the servers or the shard take no logs at all.
    async fn send_round(&mut self) -> Result<bool> {
        let (queue, now) = (&self.aggregator.queue, Instant::now());
        let uploaded = queue.borrow().uploaded(self.shard, now);
        let has_more_uploaded = uploaded.len() == BUNDLES_MAX;
        self.record_bundles(uploaded).await?;
        self.record_partial_bundles().await;

        let due = queue.borrow().due(self.shard, self.last_served.as_ref(), now);
        let Some(&first) = due.first() else { return Ok(has_more_uploaded) };
        let due_count = due.len();
        let sent = self.send_batch(due).await.inspect_err(|error| {
            self.aggregator.update_queue(|queue| queue.note_error(first, &format!("{error:#}")))
        })?;
        Ok(has_more_uploaded || sent < due_count || sent == BUNDLES_MAX)
    }

    /// Sends one batch from the front of `due`, and returns the number of containers in it.
    async fn send_batch(&mut self, due: Vec<ContainerId>) -> Result<usize> {
        let (LogAggregator { host, queue, .. }, settings) =
            (self.aggregator, self.agent.settings().clone());
        let scan = move || LogBatch::scan(settings.data_directory, &settings.url, due);
        let mut batch = host.unblock(scan).await.context("cannot read them")?;
        let count = batch.containers.len();
        self.last_served =
            batch.containers.last().and_then(|&id| queue.borrow().user_of(id).cloned());

        let announced = batch.containers_with_output();
        let intents = format!("{LOG_INTENTS_PATH}?knows_parts=true");
        let (accepted, destination) = self.post_all(&intents, announced, |&id| id).await?;
        let mut with_output = batch.split_off_output(&accepted);
        let (large, inline_bytes) = match destination {
            None | Some(LogDestination::Bucket) => (std::mem::take(&mut with_output.bundles), 0),
            Some(LogDestination::Parts) => (with_output.split_off_large(), INLINE_LOG_BYTES_MAX),
            Some(LogDestination::Shard { tail_bytes }) => (Vec::new(), tail_bytes),
        };
        if let Some(destination) = destination {
            large.into_iter().for_each(|bundle| self.uploader.start(bundle, destination));
        }
        if !with_output.bundles.is_empty() {
            let tails = host.unblock(move || with_output.with_tails(inline_bytes)).await;
            batch.bundles.extend(tails.context("cannot read them")?.bundles);
        }
        self.record_bundles(batch.bundles).await?;
        Ok(count)
    }

    async fn record_bundles(&self, bundles: Vec<LogBundle>) -> Result<()> {
        let (recorded, _) =
            self.post_all::<_, ()>(LOG_BUNDLES_PATH, bundles, |it| it.container).await?;
        self.confirm(recorded);
        Ok(())
    }

    /// Makes the logs that have arrived readable, while others of the same containers keep failing.
    async fn record_partial_bundles(&self) {
        let bundles = self.aggregator.queue.borrow().partly_uploaded(self.shard);
        if bundles.is_empty() {
            return;
        }
        // The servers take no partial bundle until all of them are upgraded from release 0.1.0.
        let outcome = self.post::<()>(LOG_PARTIAL_BUNDLES_PATH, &bundles).await;
        let is_old =
            |error| matches!(code_of(error), Some(Code::UnknownRoute | Code::UpgradePending));
        if outcome.as_ref().err().is_none_or(|error| is_old(error) || is_about_the_content(error)) {
            self.aggregator
                .update_queue(|queue| bundles.iter().for_each(|it| queue.on_part_recorded(it)));
        }
    }

    fn confirm(&self, ids: Vec<ContainerId>) {
        if !ids.is_empty() {
            self.aggregator
                .queue
                .send_modify(|queue| ids.iter().for_each(|&id| _ = queue.remove(id)));
            self.aggregator.janitor.send(JanitorRequest::LogsAggregated(ids));
        }
    }

    /// Posts `items`, and returns the containers of those that were accepted, with the last reply. A
    /// request that is refused for its content is split until the items at fault are alone.
    async fn post_all<T: Serialize, R: DeserializeOwned>(
        &self,
        path: &str,
        items: Vec<T>,
        container_of: fn(&T) -> ContainerId,
    ) -> Result<(Vec<ContainerId>, Option<R>)> {
        let (mut accepted, mut last_reply) = (Vec::new(), None);
        let mut requests = Vec::from_iter((!items.is_empty()).then_some(items));
        while let Some(mut items) = requests.pop() {
            let error = match self.post(path, &items).await {
                Ok(reply) => {
                    accepted.extend(items.iter().map(container_of));
                    last_reply = Some(reply);
                    continue;
                }
                Err(error) => error,
            };
            let (first, text) = (container_of(&items[0]), format!("{error:#}"));
            if !is_about_the_content(&error) {
                self.aggregator.update_queue(|queue| queue.note_error(first, &text));
                return Err(error);
            } else if items.len() == 1 {
                self.aggregator
                    .update_queue(|queue| queue.on_failure(first, &text, Instant::now()));
            } else {
                requests.extend([items.split_off(items.len() / 2), items]);
            }
        }
        Ok((accepted, last_reply))
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let (servers, request) = (self.agent.servers(), json_request(Method::POST, path, body));
        let response = timeout(CALL_TIMEOUT, servers.call(&request, Duration::ZERO)).await;
        Ok(read_json(response.context("the server does not answer")??)?)
    }
}

/// True if a request without some of its containers might succeed.
fn is_about_the_content(error: &anyhow::Error) -> bool {
    use Code::{BodyTooLarge, Forbidden, InvalidRequest, MalformedRequest, QuotaExceeded};
    matches!(
        code_of(error),
        Some(BodyTooLarge | Forbidden | InvalidRequest | MalformedRequest | QuotaExceeded)
    )
}

fn code_of(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref::<client::Error>()?.code()
}
