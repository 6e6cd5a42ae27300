//! A server's metrics. They are read from its own state at each scrape, so they need no leader.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Extension, extract};
use heddle_api::{FileStoreStatus, NodeState, Queue};
use heddle_raft::{GroupView, LatencyMetrics, LogHealth, Replica};
use heddle_server::Server;
use heddle_server::queues::QueueView;
use heddle_statemachine::State;

use super::MetricsPage;
use crate::auth::Authentication;
use crate::auth::view_acl::CallerViewer;
use crate::listener::Connection;

pub(crate) async fn server_metrics(
    extract::State(server): extract::State<Server>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(authentication): Extension<Arc<Authentication>>,
    CallerViewer(viewer): CallerViewer,
    headers: HeaderMap,
) -> Response {
    let (mut page, state) =
        (MetricsPage::with_daemon_metrics(&connection.limiter), server.replica.read_stale());
    if let Some(expires_at) = authentication.identity.expires_at {
        let help = "When the token that made this request expires, in Unix time";
        page.gauge("scrape_token_expiry_seconds", help, expires_at / 1000);
    }
    page.add_raft(&server.replica);
    page.add_shards(&server.replica, &state);
    page.gauge(
        "timeline_backlog_bytes",
        "Asynchronous writes not yet committed",
        server.backlog.bytes(),
    );
    if let Some(proxy) = &server.pages {
        let (relays, ports) = (proxy.open_relays() as u64, proxy.own_port_count() as u64);
        page.gauge("page_requests_open", "Requests that are open to masters' pages", relays);
        page.gauge("page_ports", "Ports that have been opened for applications' pages", ports);
    }
    let room = server.replica.disk_status().await;
    room.free_bytes.into_iter().for_each(|free| {
        page.gauge("disk_free_bytes", "Free space on the data directory's disk", free)
    });
    page.gauge("disk_is_short", "1 if free disk space is below --min-free-disk-mb", room.is_low);
    page.float_gauge(
        "clock_skew_seconds",
        "How far the wall clock is ahead of cluster time",
        server.replica.clock_skew_ms() as f64 / 1000.0,
    );
    let LogHealth { store_problem, unsent, missing_files } = server.replica.log_health().clone();
    page.gauge(
        "log_store_is_failing",
        "1 if the check of --log-store fails",
        store_problem.is_some(),
    );
    page.add_unsent_logs("unsent_logs", &unsent.map(|sum| sum.logs).unwrap_or_default());
    page.gauge(
        "files_missing",
        "Files of the store of which this server has yet to get a copy",
        missing_files.values().sum::<u64>(),
    );
    if let Ok(FileStoreStatus { limit_bytes, used, .. }) =
        heddle_server::files::total_usage(&server).await
    {
        page.gauge("file_store_input_bytes", "The space that jobs' inputs take", used.input_bytes);
        page.gauge(
            "file_store_output_bytes",
            "The space that tasks' outputs take",
            used.output_bytes,
        );
        page.gauge("file_store_log_bytes", "The space that logs take", used.log_bytes);
        limit_bytes.into_iter().for_each(|it| {
            page.gauge("file_store_limit_bytes", "The most that the file store holds", it)
        });
    }
    let finish = move || {
        page.add_workload(&state);
        page.add_nodes(&state);
        page.add_queues(&state);
        page.add_services(&state, &viewer);
        page.render(&headers)
    };
    server.unblock(finish).await
}

impl MetricsPage {
    fn add_raft(&mut self, replica: &Replica) {
        let (raft, LatencyMetrics { commits, scheduler_rounds: rounds }) =
            (replica.status(), replica.latency_metrics());
        self.gauge("raft_term", "The current term", raft.term);
        self.gauge(
            "raft_has_leader",
            "1 if this server is in contact with a leader",
            raft.leader.is_some(),
        );
        self.gauge("raft_is_leader", "1 on the leader", raft.leader == Some(raft.id));
        self.gauge(
            "raft_last_log_index",
            "Index of the last log entry",
            raft.last_log_index.unwrap_or(0),
        );
        self.gauge(
            "raft_applied_index",
            "Index of the last applied entry",
            raft.applied_index.unwrap_or(0),
        );
        self.gauge(
            "raft_snapshot_index",
            "Index of the last entry in the latest snapshot",
            raft.snapshot_index.unwrap_or(0),
        );
        self.labelled_gauge(
            "replica",
            "raft_follower_lag_entries",
            "Log entries that a follower is behind the leader",
            replica.follower_lags(),
        );
        self.gauge(
            "upgrade_is_pending",
            "1 if this server knows a later format than the one in force",
            replica.is_upgrade_pending(),
        );
        self.counter("raft_commits", "Commands that this server has committed", commits.count());
        self.seconds_counter(
            "raft_commit_seconds",
            "Time spent committing commands",
            commits.total(),
        );
        self.counter("scheduler_rounds", "Rounds of planning on this server", rounds.count());
        self.seconds_counter("scheduler_seconds", "Time spent in scheduler rounds", rounds.total());
    }

    fn add_shards(&mut self, replica: &Replica, state: &State) {
        let views = replica.local_shards().views();
        let mut each = |name, help, value: &dyn Fn(&GroupView) -> u64| {
            self.labelled_gauge(
                "shard",
                name,
                help,
                views.iter().map(|(id, view)| (id, value(view))),
            );
        };
        each("shard_term", "A shard's current term", &|view| view.term);
        each("shard_is_leader", "1 on a shard's leader", &|view| view.is_leader.into());
        each("shard_applied_index", "Index of a shard's last applied entry", &|view| {
            view.applied.unwrap_or(0)
        });
        each("shard_purged_index", "Index of a shard's last purged entry", &|view| {
            view.purged.unwrap_or(0)
        });
        let lags =
            state.shard_cursors().iter().map(|cursor| state.unpublished_range().end - cursor);
        self.labelled_gauge(
            "shard",
            "shard_outbox_lag_events",
            "Outbox events after a shard's cursor",
            lags.enumerate(),
        );
        self.gauge(
            "outbox_events",
            "Events not yet published",
            state.unpublished_range().count() as u64,
        );
    }

    fn add_workload(&mut self, state: &State) {
        let (load, totals) = (state.load(), state.counters());
        self.gauge("work_is_paused", "1 if only queue SYSTEM starts work", state.is_work_paused());
        self.counter("applications_submitted", "Applications accepted", totals.submitted);
        self.counter("applications_succeeded", "Applications that succeeded", totals.succeeded);
        self.counter("applications_failed", "Applications that failed", totals.failed);
        self.gauge("schedules", "Schedules, paused ones included", state.schedule_count() as u64);
        self.counter("scheduled_runs", "Runs that schedules have submitted", totals.scheduled_runs);
        self.counter(
            "scheduled_runs_refused",
            "Runs that schedules could not submit",
            totals.scheduled_runs_refused,
        );
        self.counter(
            "scheduled_times_skipped",
            "Times that were missed, or met a run that was still going",
            totals.scheduled_times_skipped,
        );
        self.gauge(
            "notices_unsent",
            "Notices that have yet to arrive",
            state.notice_count() as u64,
        );
        self.counter("notices", "Notices that were to be sent", totals.notices_made);
        self.counter("notices_dropped", "Notices that were given up", totals.notices_dropped);
        self.counter("applications_killed", "Applications that were killed", totals.killed);
        self.counter(
            "containers_started",
            "Containers placed on a node",
            totals.containers_started,
        );
        self.counter(
            "containers_preempted",
            "Containers taken for another queue",
            totals.containers_preempted,
        );
        self.counter(
            "gang_restarts",
            "Times that a gang stopped to start again",
            totals.gang_restarts,
        );
        self.gauge(
            "applications_on_hold",
            "Applications that users have put on hold",
            state.applications_on_hold(),
        );
        let applications =
            [("accepted", load.applications_accepted), ("running", load.applications_running)];
        self.labelled_gauge(
            "state",
            "applications",
            "Applications that have not ended",
            applications,
        );
        let containers =
            [("waiting", load.containers_waiting), ("running", load.containers_running)];
        self.labelled_gauge(
            "state",
            "containers",
            "Containers that are running or waiting",
            containers,
        );
    }

    fn add_nodes(&mut self, state: &State) {
        use NodeState::*;
        let (nodes, used) = (state.node_totals(), &state.load().used);
        let states = [
            Running,
            Unhealthy,
            Cordoned,
            Draining,
            Decommissioning,
            Decommissioned,
            Lost,
            Shutdown,
        ];
        self.labelled_gauge(
            "state",
            "nodes",
            "Nodes",
            states.map(|state| (state.as_str().to_lowercase(), nodes.count(state))),
        );
        self.gauge(
            "memory_capacity_bytes",
            "Memory of running nodes",
            megabytes_to_bytes(nodes.capacity.memory_mb),
        );
        self.gauge(
            "memory_used_bytes",
            "Memory given to containers",
            megabytes_to_bytes(used.memory_mb),
        );
        self.gauge("vcores_capacity", "Vcores of running nodes", nodes.capacity.vcores);
        self.gauge("vcores_used", "Vcores given to containers", used.vcores);
    }

    fn add_queues(&mut self, state: &State) {
        let view = QueueView::new(state);
        let queues = Vec::from_iter(state.queues().iter().map(|(id, _)| view.render(id)));
        let mut each = |name, help, value: &dyn Fn(&Queue) -> u64| {
            self.labelled_gauge(
                "queue",
                name,
                help,
                queues.iter().map(|queue| (&queue.name, value(queue))),
            );
        };
        each("queue_memory_used_bytes", "Memory allocated to a queue", &|queue| {
            megabytes_to_bytes(queue.used.memory_mb)
        });
        each("queue_memory_guarantee_bytes", "Memory guaranteed to a queue", &|queue| {
            megabytes_to_bytes(queue.guarantee.memory_mb)
        });
        each("queue_memory_demand_bytes", "Memory that a queue is waiting for", &|queue| {
            megabytes_to_bytes(queue.demand.memory_mb)
        });
        each("queue_vcores_used", "Vcores allocated to a queue", &|queue| queue.used.vcores);
        let waiting = |queue: &Queue| state.queue_load(&queue.name).containers_waiting;
        each("queue_containers_waiting", "Containers that a queue is waiting for", &waiting);
        let applications = |queue: &Queue| queue.applications_running + queue.applications_waiting;
        each("queue_applications", "A queue's applications that have not ended", &applications);
    }
}

fn megabytes_to_bytes(megabytes: u64) -> u64 {
    megabytes.saturating_mul(1 << 20)
}
