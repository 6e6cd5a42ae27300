//! Tests of the web UI in a real browser, and the helpers that they share.

mod access;
mod applications;
mod browser;
mod deployments;
mod escaping;
mod every_page;
mod failover;
mod flows;
mod keyboard;
mod killing;
mod logs;
mod master_pages;
mod nodes;
mod pages;
mod services;
mod unsent_logs;
mod usage;

use heddle_api::*;
use serde_json::{Value, json};

use self::browser::*;
use crate::support::*;

async fn submit_as_ana(cluster: &Cluster, job: Value) -> ApplicationId {
    cluster.http(1).post("/v1/jobs?user.name=ana", job).await.application_id()
}

async fn issue_token(cluster: &Cluster, holder: &str) -> String {
    cluster.cli_stdout(&["admin", "token", "issue", holder]).await
}

async fn open_application(browser: &Browser, cluster: &Cluster, id: ApplicationId) {
    browser.open(&cluster.url(1), &format!("/#/applications/{id}")).await;
}

/// Submits an unmanaged master of ana's with the application type `kind`, and registers it. Returns
/// a client that has the master's token.
async fn register_master(
    cluster: &Cluster,
    kind: &str,
    registration: Value,
) -> (ApplicationId, HttpClient) {
    let id = submit_as_ana(cluster, json!({ "master": { "unmanaged": true, "type": kind } })).await;
    let web = cluster.http(1);
    let token = web.post(&format!("/v1/applications/{id}/master-token?user.name=ana"), "").await;
    let master = web.with_token(token.json["token"].as_str().expect(&token.text));
    let reply = master.post("/v1/master/register", registration).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    (id, master)
}

/// Sends a request about services as ana, which must succeed. `target` follows `/v1/services`.
async fn post_service(cluster: &Cluster, target: &str, body: impl ToString) {
    let separator = if target.contains('?') { '&' } else { '?' };
    let target = format!("/v1/services{target}{separator}user.name=ana");
    let reply = cluster.http(1).post(&target, body).await;
    assert!((200..300).contains(&reply.status), "{reply:?}");
}

/// Returns a job that waits forever, because no node has enough memory for it.
fn unschedulable_job(name: &str) -> JobRequest {
    JobRequest { name: Some(name.into()), memory_mb: 100_000, ..shell_job("true") }
}

fn service_spec(quicklinks: Value) -> Value {
    json!({ "name": "shop", "version": "v7", "quicklinks": quicklinks, "components": [{
        "name": "web",
        "number_of_containers": 2,
        "launch_command": "exec sleep 1000",
        "ports": ["http"],
        "resource": { "cpus": 1, "memory": "64" },
    }]})
}

async fn write_metrics(cluster: &Cluster, id: ApplicationId, values: &[(&str, f64)]) {
    let metrics = Vec::from_iter(values.iter().map(
        |(name, value)| json!({ "id": name, "aggregationOp": "SUM", "values": { "1000": value } }),
    ));
    let body = json!({ "entities": [{ "type": "T", "id": "e", "metrics": metrics }] });
    let target = format!("/ws/v2/timeline/entities?appid={id}&user.name=ana");
    assert_eq!(cluster.http(1).send("PUT", &target, body).await.status, 200);
}
