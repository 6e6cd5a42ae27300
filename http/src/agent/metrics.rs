//! An agent's `/metrics`: its health, and the usage of its machine and containers.

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use heddle_nodeagent::{Agent, LogUploadStatus};

use crate::listener::ConnectionLimiter;
use crate::metrics::MetricsPage;

pub async fn agent_metrics(
    State(agent): State<Agent>,
    Extension(limiter): Extension<ConnectionLimiter>,
    headers: HeaderMap,
) -> Response {
    let (running, usage) =
        (agent.with_table(|agent_state| agent_state.running.len() as u64), agent.usage());
    let mut page = MetricsPage::with_daemon_metrics(&limiter);
    page.gauge("agent_has_leader", "1 if the last poll was answered", agent.poll_error().is_none());
    page.gauge(
        "agent_is_healthy",
        "1 if the node's health checks pass",
        agent.health().problem.is_none(),
    );
    page.gauge("agent_containers", "Running containers", running);
    let pulling = agent.with_table(|table| table.image_pulls.len() as u64);
    page.gauge("agent_containers_pulling", "Containers that wait for their images", pulling);
    page.gauge("agent_memory_bytes", "Memory in use on the machine", usage.memory_mb << 20);
    page.gauge("agent_millicores", "CPU in use on the machine", usage.millicores);
    let (memory_bytes, millicores) =
        (usage.containers_memory_mb << 20, usage.containers_millicores);
    page.gauge("agent_containers_memory_bytes", "Memory that containers use", memory_bytes);
    page.gauge("agent_containers_millicores", "CPU that containers use", millicores);
    let LogUploadStatus { unsent, discarded } = agent.log_upload_status();
    page.add_unsent_logs("agent_unsent_logs", &unsent);
    page.counter("agent_logs_discarded", "Containers whose logs were removed unsent", discarded);
    page.render(&headers)
}
