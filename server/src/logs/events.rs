//! Merges the log events of all nodes that run an application's containers into one stream.
//!
//! A container gets no events if its agent is of release 0.1.0, is out of reach, or cannot watch
//! files. The client then waits for that container's logs with long polls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{AbortHandle, Abortable, BoxStream, SelectAll};
use futures_util::{Stream, StreamExt, stream};
use heddle_api::client::LogEventReader;
use heddle_api::limits::WAIT_MAX;
use heddle_api::{
    ApplicationId, ContainerId, LogEvent, LogEventKind, LogEventQuery, NodeName, Wait,
};
use heddle_files::{FairPermit, FairPermits};
use heddle_host::{Backoff, transport};
use heddle_statemachine::State;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::node::request_to_agent;
use crate::lookup::find_application;
use crate::{Result, Server};
use heddle_host::request_scope;

/// The most streams of log events that a server has open to agents. One caller gets half.
const NODE_STREAMS_MAX: usize = 4096;
/// How often the list of nodes is updated, and the client is sent a sign of life.
const TICK: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An agent sends a line every 20 seconds.
const AGENT_SILENCE_MAX: Duration = Duration::from_secs(45);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

pub(crate) struct LogService {
    /// The streams to agents, by the caller's account.
    node_streams: FairPermits<Arc<str>>,
}

impl LogService {
    pub fn new() -> Self {
        Self { node_streams: FairPermits::new(NODE_STREAMS_MAX, NODE_STREAMS_MAX / 2) }
    }
}

/// Returns batches of events until `query.wait` has passed or the application has ended. An empty
/// batch is a sign of life.
pub fn follow_events(
    server: &Server,
    application: ApplicationId,
    query: LogEventQuery,
) -> Result<impl Stream<Item = Vec<LogEvent>> + use<>> {
    server.replica.applied().peek(|state| find_application(state, application).map(drop))?;
    let merger = EventMerger {
        server: server.clone(),
        account: request_scope::account().unwrap_or_default(),
        application,
        task_index: query.task_index,
        ends_at: Instant::now() + query.wait.unwrap_or_default().0,
        next_tick: Instant::now(),
        revision: None,
        nodes: BTreeMap::new(),
        streams: SelectAll::new(),
    };
    Ok(stream::unfold(merger, |mut merger| async move { Some((merger.next().await?, merger)) }))
}

struct EventMerger {
    server: Server,
    /// The caller's account, which the streams to agents count against.
    account: Arc<str>,
    application: ApplicationId,
    task_index: Option<u32>,
    ends_at: Instant,
    next_tick: Instant,
    /// The revision of the application for which `nodes` is right.
    revision: Option<u64>,
    nodes: BTreeMap<Source, FollowedNode>,
    streams: SelectAll<Abortable<BoxStream<'static, SourceEvents>>>,
}

/// A node, with the one container that is wanted there, unless the node is asked for all its events.
type Source = (NodeName, Option<ContainerId>);
/// The events are `None` if the connection to the node has ended.
type SourceEvents = (Source, Option<Vec<LogEvent>>);

struct FollowedNode {
    stream: AbortHandle,
    /// The containers for which the client has been promised events.
    watched: BTreeSet<ContainerId>,
}

impl EventMerger {
    async fn next(&mut self) -> Option<Vec<LogEvent>> {
        tokio::select! {
            biased;
            () = sleep_until(self.ends_at) => None,
            () = sleep_until(self.next_tick) => {
                self.next_tick = Instant::now() + TICK;
                self.update_nodes(&self.server.replica.read_stale())
            }
            Some((source, events)) = self.streams.next() => Some(self.on_events(&source, events)),
        }
    }

    /// Follows exactly the nodes with running containers. Returns `None` if the application has ended.
    fn update_nodes(&mut self, state: &State) -> Option<Vec<LogEvent>> {
        let application = state.application(self.application).filter(|it| it.outcome.is_none())?;
        if self.revision.replace(application.revision) == Some(application.revision) {
            return Some(Vec::new());
        }
        let running = state.running_containers(self.application.containers());
        let wanted =
            running.filter(|it| self.task_index.is_none_or(|index| it.task.index == index));
        let mut only_containers = BTreeMap::new();
        for container in wanted {
            let only = self.task_index.map(|_| container.id);
            only_containers.entry(&container.node).and_modify(|it| *it = None).or_insert(only);
        }
        let wanted = only_containers.into_iter().map(|(node, only)| (node.clone(), only));
        let wanted = BTreeSet::from_iter(wanted);
        let mut events = Vec::new();
        self.nodes.retain(|source, node| {
            if !wanted.contains(source) {
                node.stream.abort();
                events.extend(node.unwatch_all());
            }
            wanted.contains(source)
        });
        for source in wanted {
            if self.nodes.contains_key(&source) {
                continue;
            }
            let Some(permit) = self.server.logs.node_streams.try_acquire(&self.account) else {
                self.revision = None;
                break;
            };
            let connection = NodeConnection {
                server: self.server.clone(),
                source: source.clone(),
                application: self.application,
                reader: None,
                backoff: BACKOFF,
                pause: Duration::ZERO,
                _permit: permit,
            };
            let (events, stream) = stream::abortable(connection.into_stream());
            self.streams.push(events);
            self.nodes.insert(source, FollowedNode { stream, watched: BTreeSet::new() });
        }
        Some(events)
    }

    fn on_events(&mut self, source: &Source, events: Option<Vec<LogEvent>>) -> Vec<LogEvent> {
        let Some(node) = self.nodes.get_mut(source) else { return Vec::new() };
        let Some(mut events) = events else { return node.unwatch_all().collect() };
        let task_index =
            |id| self.server.replica.applied().peek(|state| Some(state.container(id)?.task.index));
        events.retain(|&LogEvent { container, kind }| match kind {
            LogEventKind::Watched => {
                container.application() == self.application
                    && (self.task_index.is_none() || self.task_index == task_index(container))
                    && node.watched.insert(container)
            }
            LogEventKind::Unwatched => node.watched.remove(&container),
            _ => node.watched.contains(&container),
        });
        events
    }
}

impl FollowedNode {
    fn unwatch_all(&mut self) -> impl Iterator<Item = LogEvent> + use<> {
        let watched = std::mem::take(&mut self.watched);
        watched.into_iter().map(|container| LogEvent { container, kind: LogEventKind::Unwatched })
    }
}

/// The stream of one agent's events, which is opened again whenever it ends.
struct NodeConnection {
    server: Server,
    source: Source,
    application: ApplicationId,
    reader: Option<LogEventReader>,
    backoff: Backoff,
    /// The time to wait before the next attempt to connect.
    pause: Duration,
    _permit: FairPermit,
}

impl NodeConnection {
    fn into_stream(self) -> BoxStream<'static, SourceEvents> {
        let next = |mut connection: Self| async move {
            let events = connection.next().await;
            Some(((connection.source.clone(), events), connection))
        };
        stream::unfold(self, next).boxed()
    }

    /// Returns `None` each time that a connection fails or ends.
    async fn next(&mut self) -> Option<Vec<LogEvent>> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                sleep(self.pause).await;
                self.pause = self.backoff.next_pause();
                timeout(CONNECT_TIMEOUT, self.connect()).await.ok()??
            }
        };
        let events = reader.next().await.ok()??;
        self.backoff.reset();
        self.pause = BACKOFF.pause_after(1);
        self.reader = Some(reader);
        Some(events)
    }

    fn connect(&self) -> impl Future<Output = Option<LogEventReader>> + use<> {
        let (server, (node, container)) = (self.server.clone(), self.source.clone());
        let only = container.map(|id| format!("&container={id}")).unwrap_or_default();
        let target = format!(
            "/v1/applications/{}/log-events?wait={}{only}",
            self.application,
            Wait(WAIT_MAX)
        );
        async move {
            let url_of = |state: &State| Some(state.node(&node)?.agent.url.clone());
            let url = server.replica.applied().peek(url_of)?;
            let request = request_to_agent(&server, &node, url, &target);
            let request = request.body(transport::full(Bytes::new())).ok()?;
            LogEventReader::new(server.transport.send(request).await.ok()?, AGENT_SILENCE_MAX)
                .await
                .ok()
        }
    }
}
