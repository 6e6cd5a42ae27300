//! `/metrics`, for Prometheus. Apart from request counts, all is read at the time of the scrape,
//! from the replica that is asked.

use std::sync::atomic::AtomicU64;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use heddle_api::NodeState;
use heddle_raft::View;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::server::Server;

type Labels = Vec<(&'static str, String)>;
pub(crate) type Requests = Family<Labels, Counter>;

pub(crate) async fn count_request(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Response {
    // The pattern, since paths hold ids and would make a series each.
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str);
    let route = ("route", route.to_owned());
    let response = next.run(request).await;
    let labels = vec![route, ("status", response.status().as_str().to_owned())];
    server.requests.get_or_create(&labels).inc();
    response
}

pub(crate) async fn of_replica(State(server): State<Server>) -> Response {
    let (raft, state) = (server.replica.status(), server.replica.read_stale());
    let (load, nodes, tally) = (state.load(), state.node_totals(), state.tally());
    let mut page = Page::new();
    page.0.register("http_requests", "Requests answered", server.requests.clone());

    page.gauge("raft_term", "The current term", raft.term);
    page.gauge("raft_has_leader", "1 if a leader is in touch", raft.leader.is_some());
    page.gauge("raft_is_leader", "1 on the leader", raft.leader == Some(raft.id));
    page.gauge("raft_last_log_index", "The end of the log", raft.last_log_index.unwrap_or(0));
    page.gauge("raft_applied_index", "The last entry applied", raft.applied_index.unwrap_or(0));
    page.gauge("raft_snapshot_index", "The latest snapshot", raft.snapshot_index.unwrap_or(0));
    page.gauge("outbox_events", "Events not yet published", state.unpublished().count() as u64);
    let shards = server.replica.timeline().views();
    let of_shards =
        |value: fn(&View) -> u64| shards.iter().map(move |(id, it)| (id.to_string(), value(it)));
    page.by("shard", "shard_term", "A shard's current term", of_shards(|it| it.term));
    page.by("shard", "shard_is_leader", "1 on a shard's leader", of_shards(|it| it.leads.into()));
    let applied = of_shards(|it| it.applied.unwrap_or(0));
    page.by("shard", "shard_applied_index", "The last entry of a shard that is applied", applied);
    let purged = of_shards(|it| it.purged.unwrap_or(0));
    page.by("shard", "shard_purged_index", "The last entry of a shard that is trimmed", purged);
    page.gauge(
        "timeline_backlog_bytes",
        "Asynchronous writes not yet committed",
        server.backlog.bytes(),
    );

    page.counter("applications_submitted", "Applications accepted", tally.submitted);
    page.counter("applications_succeeded", "Applications that succeeded", tally.succeeded);
    page.counter("applications_failed", "Applications that failed", tally.failed);
    page.counter("applications_killed", "Applications that were killed", tally.killed);
    page.counter("containers_started", "Containers placed on a node", tally.containers_started);
    page.counter(
        "containers_preempted",
        "Containers taken for another queue",
        tally.containers_preempted,
    );
    let applications =
        [("accepted", load.applications_accepted), ("running", load.applications_running)];
    page.by_state("applications", "Applications that have not ended", applications);
    let containers = [("waiting", load.containers_waiting), ("running", load.containers_running)];
    page.by_state("containers", "Containers that run or are wanted", containers);
    use NodeState::*;
    let states = [Running, Unhealthy, Draining, Decommissioning, Decommissioned, Lost, Shutdown];
    let states = states.map(|state| (state.as_str(), nodes.count(state)));
    page.by_state("nodes", "Nodes", states);
    page.gauge("memory_capacity_bytes", "Memory of running nodes", nodes.capacity.memory_mb << 20);
    page.gauge("memory_used_bytes", "Memory given to containers", load.used.memory_mb << 20);
    page.gauge("vcores_capacity", "Vcores of running nodes", nodes.capacity.vcores);
    page.gauge("vcores_used", "Vcores given to containers", load.used.vcores);
    page.into_response()
}

pub(crate) struct Page(Registry);

impl Page {
    pub fn new() -> Self {
        Self(Registry::with_prefix("heddle"))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        self.0.register(name, help, ConstGauge::new(value.into()));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn by_state<const N: usize>(&mut self, name: &str, help: &str, values: [(&str, u64); N]) {
        self.by(
            "state",
            name,
            help,
            values.into_iter().map(|(state, it)| (state.to_lowercase(), it)),
        );
    }

    fn by(
        &mut self,
        label: &'static str,
        name: &str,
        help: &str,
        values: impl Iterator<Item = (String, u64)>,
    ) {
        let family = Family::<Labels, Gauge<u64, AtomicU64>>::default();
        for (which, value) in values {
            family.get_or_create(&vec![(label, which)]).set(value);
        }
        self.0.register(name, help, family);
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string has room");
        let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(CONTENT_TYPE, kind)], text).into_response()
    }
}
