//! Streams ended containers' logs to a server, which puts them in the file store.
//!
//! Small uploads, large uploads and retries have separate permits, of which one user gets half. So an
//! upload that is slow or keeps failing delays no other kind, and no other user.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use heddle_api::client::read_json;
use heddle_api::upload::{
    INLINE_LOG_BYTES_MAX, LOG_OBJECTS_PATH, LOG_PARTS_PATH, LogBundle, LogBytes, LogContent,
    LogDestination, LogPartQuery,
};
use heddle_api::{ContainerId, quoted};
use heddle_auxiliary::AgentHandle;
use heddle_files::FairPermits;
use heddle_host::{SharedHost, transport};
use http::Request;
use http::header::CONTENT_LENGTH;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::packing::{LogBatch, encode_content};
use super::queue::{UploadClass, UploadOrder};
use super::{CALL_TIMEOUT, LogAggregator};
use crate::{Agent, LogSlice};

const LOGS_AT_ONCE_PER_CONTAINER_MAX: usize = 4;
/// An upload that is slower than this counts as stuck.
const BYTES_PER_SECOND_MIN: u64 = 128 << 10;
/// A retry that fails keeps its permit this long, which limits the requests to a store that is down.
const PAUSE_AFTER_FAILED_RETRY: Duration = Duration::from_secs(1);

pub struct ObjectUploader {
    aggregator: LogAggregator,
    agent: Agent,
    small_permits: FairPermits,
    large_permits: FairPermits,
    retry_permits: FairPermits,
}

pub struct LogObject {
    pub container: ContainerId,
    pub name: String,
    pub slice: LogSlice,
    /// `None` if the slice is the whole log, and becomes one object.
    pub part: Option<LogPartQuery>,
}

impl ObjectUploader {
    pub fn new(aggregator: LogAggregator, agent: Agent) -> Self {
        // The number of containers that are uploaded at once. One user gets half.
        let [small_permits, large_permits, retry_permits] =
            [16, 8, 8].map(|containers| FairPermits::new(containers, containers / 2));
        Self { aggregator, agent, small_permits, large_permits, retry_permits }
    }

    /// Uploads the logs that `bundle` lists in the background, and records the outcome in the queue.
    pub fn start(self: &Arc<Self>, bundle: LogBundle, destination: LogDestination) {
        if let Some(order) =
            self.aggregator.update_queue(|queue| queue.start_upload(bundle.container))
        {
            tokio::spawn(self.clone().run(bundle, destination, order));
        }
    }

    async fn run(
        self: Arc<Self>,
        bundle: LogBundle,
        destination: LogDestination,
        order: UploadOrder,
    ) {
        let (id, UploadOrder { user, class, progress }) = (bundle.container, order);
        let permits = match class {
            UploadClass::Small => &self.small_permits,
            UploadClass::Large => &self.large_permits,
            UploadClass::Retry => &self.retry_permits,
        };
        let _permit = permits.acquire(&user).await;
        let earlier = progress.map(|bundle| objects_in(&bundle)).unwrap_or_default();
        let (part, error) =
            match Box::pin(self.upload_missing(bundle, destination, earlier.clone())).await {
                Ok((bundle, None)) => {
                    return self.aggregator.update_queue(|queue| queue.on_uploaded(bundle));
                }
                Ok((part, Some(error))) => {
                    (Some(part).filter(|part| objects_in(part) != earlier), error)
                }
                Err(error) => (None, error),
            };
        self.aggregator.update_queue(|queue| {
            queue.on_upload_failed(id, part);
            queue.on_failure(id, &format!("{error:#}"), Instant::now());
        });
        if class == UploadClass::Retry {
            sleep(PAUSE_AFTER_FAILED_RETRY).await;
        }
    }

    /// Uploads the logs that are not among the `earlier` objects. Returns the bundle, in which a log
    /// that has failed is marked as unsent, and the error of one such log.
    async fn upload_missing(
        &self,
        bundle: LogBundle,
        destination: LogDestination,
        earlier: BTreeMap<String, Range<u64>>,
    ) -> Result<(LogBundle, Option<anyhow::Error>)> {
        let LogAggregator { host, log_bytes_max, .. } = &self.aggregator;
        let batch = LogBatch::of_one_bundle(self.agent.settings().data_directory.clone(), bundle);
        // Logs are opened no sooner than they are needed, since there may be thousands.
        let (opened, mut objects) = mpsc::channel(1);
        let sent_parts = self.aggregator.sent_parts.clone();
        let open = move |container, name: &str, mut slice: LogSlice| {
            let offsets = slice.next_offset - slice.length..slice.next_offset;
            let mut part = None;
            if destination == LogDestination::Parts {
                if slice.length <= INLINE_LOG_BYTES_MAX {
                    return encode_content(slice).ok();
                }
                // A task may have cut its log short since parts of it were sent.
                let settled =
                    Some(sent_parts.settled(container, name)).filter(|it| *it <= offsets.end);
                slice = slice.skip_to(settled.unwrap_or(0));
                part = Some(LogPartQuery { offset: offsets.end - slice.length, is_last: true });
            }
            if earlier.get(name) != Some(&offsets) && slice.length > 0 {
                opened
                    .blocking_send(LogObject { container, name: name.to_owned(), slice, part })
                    .ok()?;
            }
            Some(LogContent::InBucket)
        };
        // Twice the limit covers all real output, and cuts only a sparse file that a container made
        // itself.
        let allowance = 2 * log_bytes_max;
        let upload = |object: LogObject| {
            let name = object.name.clone();
            upload_log(host.clone(), self.agent.clone(), object).map(|outcome| (name, outcome))
        };
        let uploads = stream::poll_fn(move |context| objects.poll_recv(context))
            .map(upload)
            .buffer_unordered(LOGS_AT_ONCE_PER_CONTAINER_MAX);
        let (batch, outcomes) = tokio::join!(
            host.unblock(move || batch.fill(allowance, open)),
            uploads.collect::<Vec<_>>()
        );
        let (mut bundle, mut failure) =
            (batch.context("cannot read them")?.bundles.remove(0), None);
        for (name, outcome) in outcomes.into_iter().filter(|(_, it)| !matches!(it, Ok(true))) {
            if let Some(log) = bundle.logs.iter_mut().find(|log| log.name == name) {
                log.kept.start = log.kept.end;
                log.content = match outcome {
                    // An unreadable log counts as dropped.
                    Ok(_) => LogContent::Plain(LogBytes(Vec::new())),
                    Err(_) => LogContent::Unsent,
                };
            }
            let context = || format!("{} of {}", quoted(&name), bundle.container);
            failure = failure.or(outcome.with_context(context).err());
        }
        Ok((bundle, failure))
    }
}

/// The names and the offsets of the bundle's logs that are in the bucket.
fn objects_in(bundle: &LogBundle) -> BTreeMap<String, Range<u64>> {
    let in_bucket = bundle.logs.iter().filter(|log| log.content == LogContent::InBucket);
    in_bucket.map(|log| (log.name.clone(), log.kept.clone())).collect()
}

/// Uploads one log. Returns false if the log is unreadable, which no retry would change.
pub async fn upload_log(host: SharedHost, agent: Agent, object: LogObject) -> Result<bool> {
    let LogObject { container, name, slice: piece, part } = object;
    let (length, is_unreadable) = (piece.length, Arc::new(AtomicBool::new(false)));
    let chunks = stream::try_unfold(piece, move |mut piece| {
        let host = host.clone();
        async move { host.unblock(move || Ok(piece.read_chunk()?.map(|it| (it, piece)))).await }
    });
    let flag = is_unreadable.clone();
    let chunks =
        chunks.map_ok(Bytes::from).inspect_err(move |_| flag.store(true, Ordering::SeqCst));

    let servers = agent.servers();
    let (url, escaped) = (servers.current(), utf8_percent_encode(&name, NON_ALPHANUMERIC));
    let target = match part {
        Some(LogPartQuery { offset, is_last }) => {
            format!("{LOG_PARTS_PATH}/{container}/{escaped}?offset={offset}&is_last={is_last}")
        }
        None => format!("{LOG_OBJECTS_PATH}/{container}/{escaped}"),
    };
    let request = Request::put(format!("{url}{target}"))
        .header(CONTENT_LENGTH, length)
        .body(transport::streamed(chunks.boxed()))?;
    let exchange = async {
        let response = servers.transport().send(request).await?;
        anyhow::Ok(read_json::<()>(transport::collect(&url.authority(), response).await?)?)
    };
    let deadline = CALL_TIMEOUT + Duration::from_secs(length / BYTES_PER_SECOND_MIN);
    match timeout(deadline, exchange).await.context("the upload is stuck").flatten() {
        Ok(()) => Ok(true),
        Err(_) if is_unreadable.load(Ordering::SeqCst) => Ok(false),
        Err(error) => {
            servers.mark_failed(&url);
            Err(error)
        }
    }
}
