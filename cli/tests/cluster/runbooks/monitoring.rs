//! Adds, drains and retires nodes while a real Prometheus monitors them with the shipped rules.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::site::*;
use super::{coverage, ops_folder, search_path_with};
use crate::support::*;

#[tokio::test]
async fn five_servers_are_monitored_while_nodes_are_added_drained_and_retired() {
    let Some(_) = search_path_with(&["prometheus", "promtool"]) else { return };
    let Some(site) = Site::deploy(5).await else { return };
    let [first, second] = NODES.map(|machine| site.host(machine));
    let task = site.start_task("moved").await;
    site.run_section("deploy.md", "Add a node", &[("HOST", &second)]).await;
    site.run_section("monitoring.md", "Set up Prometheus", &[("HOST", &site.host(MONITOR))]).await;
    let configuration = site.machine_path(MONITOR, "etc/prometheus/prometheus.yml");
    site.sh(&format!("promtool check config {}", configuration.display())).await;

    let values = [("HOST", &*first), ("DEADLINE", "1s")];
    site.run_section("drain.md", "Take a node out for maintenance", &values).await;
    assert!(!is_alive(task.pid));
    until("the task runs elsewhere", async || site.task_pids("moved").len() == 2).await;
    site.release_task(&task).await;
    site.run_section("drain.md", "Put a node back", &[("HOST", &first)]).await;

    let component = json!({ "name": "idle", "number_of_containers": 1, "launch_command": "sleep 600", "ports": { "metrics": 9 } });
    let spec = json!({ "name": "shop", "version": "1", "resource": { "memory": "64" }, "components": [component] });
    fs::write(site.operator_path("shop.json"), spec.to_string()).unwrap();
    site.sh("heddle service create shop.json --user nobody --wait").await;
    let targets = site.curl("monitor/token", "/v1/prometheus-targets", "").await;
    assert_eq!(targets[0]["labels"]["__meta_heddle_service"], "shop");

    let prometheus = HttpClient::new(format!("{}:9090", site.host(MONITOR)).parse().unwrap());
    until("all daemons are scraped", async || {
        query_series(&prometheus, "up == 1").await.len() == 7
    })
    .await;
    let (rules, dashboard) =
        (read_ops_file("prometheus/alerts.yml"), read_ops_file("grafana/heddle.json"));
    for query in metrics_in(&rules)
        .into_iter()
        .chain(metrics_in(&dashboard))
        .chain(dashboard_queries(&dashboard))
    {
        until(&format!("{query} has data"), async || {
            !query_series(&prometheus, &query).await.is_empty()
        })
        .await;
    }
    let days_left = "round((min(heddle_scrape_token_expiry_seconds) - time()) / 86400)";
    assert_eq!(query_series(&prometheus, days_left).await[0]["value"][1], "90");
    // The excluded alerts depend on the speed and the disk of the machine that runs the test.
    let others = r#"ALERTS{alertname!~".*(Commits|Elections|DiskFilling|RequestsFailing)"}"#;
    until("no alert is raised", async || query_series(&prometheus, others).await.is_empty()).await;

    site.sh(&format!("cp secrets/agents/{second}/token retired")).await;
    site.run_section("drain.md", "Retire a node", &[("HOST", &second), ("DEADLINE", "1s")]).await;
    assert_eq!(site.curl("tokens/nobody", &format!("/v1/nodes/{second}"), "").await["status"], 404);
    until("the retired node's token is refused", async || {
        site.curl("retired", "/v1/whoami", "").await["status"] == 401
    })
    .await;

    for machine in [1, 2, 3] {
        site.destroy_machine(machine).await;
    }
    let expected = ["HeddleNoLeader", "HeddleServerDown", "HeddleShardHasNoLeader"];
    until("the loss is noticed", async || {
        let raised = query_series(&prometheus, "ALERTS").await;
        expected.iter().all(|name| raised.iter().any(|alert| alert["metric"]["alertname"] == *name))
    })
    .await;
    let log = site.machine_path(BALANCER, "run/haproxy.log");
    let none_ready = "backend 'ready' has no server available";
    until(none_ready, async || fs::read_to_string(&log).unwrap().contains(none_ready)).await;
    assert_eq!(site.get(&format!("/v1/nodes/{first}?stale=true")).await["state"], "RUNNING");
}

#[test]
fn the_runbook_says_what_to_do_about_every_alert() {
    let (rules, runbook) =
        (read_ops_file("prometheus/alerts.yml"), coverage::text("monitoring.md"));
    let alerts = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    let explained = runbook.split('`').filter(|word| word.starts_with("Heddle"));
    assert_eq!(BTreeSet::from_iter(alerts), BTreeSet::from_iter(explained));
}

fn read_ops_file(file: &str) -> String {
    fs::read_to_string(ops_folder().join(file)).unwrap()
}

fn metrics_in(text: &str) -> BTreeSet<String> {
    let words =
        text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("heddle_")).map(Into::into).collect()
}

fn dashboard_queries(dashboard: &str) -> Vec<String> {
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let panels =
        dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .collect()
}

/// Returns the time series that `query` yields, or none while Prometheus is starting.
async fn query_series(prometheus: &HttpClient, query: &str) -> Vec<Value> {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let reply = prometheus.get(&format!("/api/v1/query?query={encoded}")).await;
    assert!([0, 200, 503].contains(&reply.status), "{query}: {}", reply.text);
    reply.json["data"]["result"].as_array().cloned().unwrap_or_default()
}
