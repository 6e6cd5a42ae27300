//! Tests of auxiliary services, and the helpers that they share.

mod agent;
mod lifecycle;

mod scratch;
mod server;
mod shuffle;
mod yarn;

use std::fs;
use std::path::Path;
use std::process::Command;

use heddle_api::{Base64, JobRequest};
use serde_json::Value;

use crate::support::*;

const PROBE_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/auxiliary/probe.py");

/// Returns the TOML table of a service that runs `probe.py`, with the settings `keys` appended.
fn probe_config(cluster: &Cluster, table: &str, keys: &str) -> String {
    format!("[{table}]\npath = {PROBE_SCRIPT:?}\n{}{keys}\n", python_service_config(cluster))
}

/// Returns the arguments and environment for a service written in Python. A service does not
/// inherit `PATH`, which is needed to find this machine's Python.
fn python_service_config(cluster: &Cluster) -> String {
    let (here, path) = (cluster.path(""), std::env::var("PATH").unwrap());
    format!("args = [{here:?}]\nenv.PATH = {path:?}\n")
}

fn with_services(cluster: &Cluster, mut daemon: Command, services: &str) -> Command {
    let file = tempfile::NamedTempFile::new_in(cluster.path("")).unwrap().keep().unwrap().1;
    fs::write(&file, services).unwrap();
    daemon.arg("--auxiliary-file").arg(file);
    daemon
}

fn start_server(cluster: &mut Cluster, id: u64, services: &str) {
    let mut command = with_services(cluster, cluster.server_command(id), services);
    cluster.servers.insert(id, Daemon::start(&mut command));
}

/// Starts the agent `n1`, after killing any running agent with SIGKILL.
fn start_agent(cluster: &mut Cluster, services: &str) -> HttpClient {
    cluster.agents.clear();
    let mut command = with_services(cluster, cluster.agent_command(1), services);
    cluster.agents.insert(1, Daemon::start(&mut command));
    cluster.agent_http(1)
}

/// Waits until the service's item in `/v1/auxiliary` satisfies `condition`, and returns the item.
async fn wait_for_status(
    web: &HttpClient,
    name: &str,
    condition: impl Fn(&Value) -> bool,
) -> Value {
    eventually(&format!("the status of {name} meets the condition"), async || {
        let list = web.get("/v1/auxiliary").await.json;
        list["items"]
            .as_array()?
            .iter()
            .find(|item| item["name"] == name && condition(item))
            .cloned()
    })
    .await
}

async fn wait_until_running(web: &HttpClient, name: &str) -> Value {
    wait_for_status(web, name, |status| status["state"] == "running").await
}

/// Waits until the service runs and has no event in flight. If the service were killed with an
/// event in flight, the daemon would blame that event for the failure.
async fn wait_until_idle(web: &HttpClient, name: &str) -> Value {
    wait_for_status(web, name, |status| {
        status["state"] == "running" && status["events"]["waiting"] == 0
    })
    .await
}

fn with_service_data(job: JobRequest, data: &[(&str, &str)]) -> JobRequest {
    let entry = |&(name, data): &(&str, &str)| (name.parse().unwrap(), Base64(data.into()));
    JobRequest { service_data: data.iter().map(entry).collect(), ..job }
}

fn pid_of(status: &Value) -> u32 {
    status["pid"].as_u64().unwrap() as u32
}

/// Returns the calls that `probe.py` has recorded for `daemon`. Health checks are not recorded.
fn recorded_calls(cluster: &Cluster, daemon: &str) -> Vec<Value> {
    let lines = cluster.read_lines(&format!("calls-{daemon}"));
    lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Returns the name and state of each recorded event, with a leading `*` if it was replayed.
fn recorded_events(cluster: &Cluster, daemon: &str) -> Vec<String> {
    let words = |call: &Value| {
        let fields = ["event", "state"].into_iter().filter_map(|field| call[field].as_str());
        let star = if call["replayed"] == true { "*" } else { "" };
        format!("{star}{}", Vec::from_iter(fields).join(" "))
    };
    recorded_calls(cluster, daemon)
        .iter()
        .filter(|call| call["call"] == "/events")
        .map(words)
        .collect()
}

async fn until_event_count(cluster: &Cluster, daemon: &str, event: &str, times: usize) {
    let has_arrived = async || {
        recorded_events(cluster, daemon).iter().filter(|name| *name == event).count() >= times
    };
    until(&format!("{daemon} has sent the event {event}"), has_arrived).await;
}

fn touch(path: impl AsRef<Path>) {
    fs::write(path, "").unwrap();
}
