//! Tests of clusters with TLS and tokens, and the helpers that they share.

mod accounts;
mod certificates;
mod domains;
mod exec;
mod files;
mod images;
mod questions;
mod routes;
mod sealing;
mod services;
mod specs;
mod tokens;
mod work;

use std::fs;

use heddle_api::{ApplicationId, NodeState};
use serde_json::{Value, json};

use crate::support::*;

async fn secure_cluster(server_count: u64, agents: u16) -> Cluster {
    Cluster::unstarted(server_count, &[]).with_secrets().await.start_daemons(agents).await
}

/// Starts agent `number` without `--run-as-agent`, so that root's containers run as their owners.
async fn add_default_agent(cluster: &mut Cluster, number: u16) {
    let usual = cluster.agent_command(number);
    let mut command =
        heddle(usual.get_args().filter(|&flag| flag != "--run-as-agent" || !is_root()));
    cluster.agents.insert(number, Daemon::start(&mut command));
    cluster.until_node_is(number, NodeState::Running).await;
}

async fn issue_token(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.cli_stdout(&[&["admin", "token", "issue"], arguments].concat()).await.trim().to_owned()
}

async fn cli_with_token(cluster: &Cluster, token: &str, arguments: &[&str]) -> ProcessOutput {
    Daemon::start(cluster.cli_command(arguments).env("HEDDLE_TOKEN", token)).wait_for_exit().await
}

/// Starts a job that runs until `release_waiting_jobs`, and returns its id and its container's
/// token. The job's name, tags, environment and output contain `word`, so that a test can detect a
/// leak of any of them.
async fn start_job(
    cluster: &Cluster,
    web: &HttpClient,
    word: &str,
    extra_fields: Value,
) -> (ApplicationId, String) {
    let script = "echo $WORD; echo $HEDDLE_TOKEN > $HERE/$HEDDLE_APP_ID; \
                  until [ -e $HERE/go ]; do sleep 0.1; done";
    let mut job = json!({
        "command": ["/bin/sh", "-c", script],
        "name": word,
        "tags": [word, "TIMELINE_FLOW_NAME_TAG:nightly", "TIMELINE_FLOW_RUN_ID_TAG:7"],
        "env": { "WORD": word, "HERE": cluster.path("") },
    });
    job.as_object_mut().unwrap().extend(extra_fields.as_object().unwrap().clone());
    let id = web.post("/v1/applications", job).await.application_id();
    (id, eventually("the job runs", async || cluster.read_lines(&id.to_string()).pop()).await)
}

fn container_of(token: &str) -> &str {
    token.split_once('.').unwrap().0
}

fn service_spec(name: &str, word: &str) -> Value {
    json!({ "name": name, "version": "1", "description": word, "components": [{
        "name": "main",
        "number_of_containers": 1,
        "launch_command": "exec sleep 1000",
        "resource": { "cpus": 1, "memory": "64" },
        "configuration": { "env": { "WORD": word } },
    }]})
}

fn audit_records(cluster: &Cluster, daemon: &str, log_name: &str) -> Vec<Value> {
    let lines = cluster.read_lines(&format!("{daemon}/audit/{log_name}.jsonl"));
    lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
