//! Tests the events that servers send to auxiliary services, and the built-in webhook.

use std::collections::BTreeSet;

use heddle_api::{JobRequest, NodeState, RaftStatus};
use rustix::process::Signal;
use serde_json::json;

use super::*;

fn webhook_config(receiver: &MockServer, keys: &str) -> String {
    format!("[server.webhook]\nhealth_interval = '20ms'\nsettings.url = {:?}\n{keys}", receiver.url)
}

fn alerts(receiver: &MockServer, kind: &str) -> Vec<Value> {
    receiver.bodies().into_iter().filter(|body| body["alert"] == kind).collect()
}

/// Waits until no server's webhook has an alert left to post.
async fn until_alerts_are_posted(cluster: &Cluster) {
    let applied = async |id| cluster.raft_status(id).await.and_then(|status| status.applied_index);
    let latest = applied(cluster.leader().await).await;
    for &id in cluster.servers.keys() {
        until("the server has caught up", async || applied(id).await >= latest).await;
        let is_idle = |status: &Value| {
            status["note"].as_str().is_some_and(|note| note.contains(" 0 waiting"))
        };
        wait_for_status(&cluster.http(id), "webhook", |status| {
            status["events"]["waiting"] == 0 && is_idle(status)
        })
        .await;
    }
}

#[tokio::test]
async fn a_service_gets_changes_and_after_a_restart_a_replay_of_live_state() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let services =
        probe_config(&cluster, "server.probe", "events = ['leadership', 'nodes', 'applications']");
    start_server(&mut cluster, 1, &services);
    until_event_count(&cluster, "1", "*caught_up", 1).await;
    until_event_count(&cluster, "1", "leader_changed", 1).await;
    let since = |cluster: &Cluster, events_before: usize| {
        recorded_events(cluster, "1").split_off(events_before)
    };

    let events_before = recorded_events(&cluster, "1").len();
    cluster.start_agent(1);
    cluster.until_node_is(1, NodeState::Running).await;
    let failed = cluster
        .run_to_end(&JobRequest { name: Some("a \"b\"".into()), ..shell_job("false") })
        .await;
    cluster.submit(&cluster.waiting_job(1)).await;
    until_event_count(&cluster, "1", "application_changed RUNNING", 2).await;
    let changes = ["ACCEPTED", "RUNNING", "FINISHED", "ACCEPTED", "RUNNING"];
    let changes = changes.map(|state| format!("application_changed {state}"));
    assert_eq!(
        since(&cluster, events_before),
        [&["node_changed RUNNING".into()], &changes[..]].concat()
    );
    let end =
        recorded_calls(&cluster, "1").into_iter().find(|call| call["state"] == "FINISHED").unwrap();
    assert_has_fields(
        &end,
        json!({"application": failed.id, "name": "a \"b\"", "final_status": "FAILED", "leading": true}),
    );

    let live = ["*node_changed RUNNING", "*application_changed RUNNING", "*caught_up"];
    let events_before = recorded_events(&cluster, "1").len();
    signal(pid_of(&wait_until_idle(&cluster.http(1), "probe").await), Signal::KILL);
    until_event_count(&cluster, "1", "*caught_up", 2).await;
    assert_eq!(
        since(&cluster, events_before),
        [&["*catching_up", "*leader_changed"], &live[..]].concat()
    );

    // A restarted server applies its log again, and must not send those changes as new events.
    let events_before = recorded_events(&cluster, "1").len();
    cluster.kill_server(1);
    start_server(&mut cluster, 1, &services);
    until_event_count(&cluster, "1", "*caught_up", 3).await;
    let mut after = since(&cluster, events_before);
    after.retain(|event| !event.ends_with("leader_changed"));
    assert_eq!(after, [&["*catching_up"], &live[..]].concat());
}

#[tokio::test]
async fn the_webhook_alerts_once_for_the_cluster_and_not_again_after_restarts() {
    let receiver = MockServer::start(|_| (200, String::new()));
    let (mut cluster, services) =
        (Cluster::unstarted(3, &["--node-timeout=3s"]), webhook_config(&receiver, ""));
    (1..=3).for_each(|id| start_server(&mut cluster, id, &services));
    cluster.until_ready(1).await;
    (1..=2).for_each(|number| cluster.start_agent(number));
    cluster.until_node_is(2, NodeState::Running).await;
    cluster.run_to_success(&shell_job("true")).await;
    let first = cluster.run_to_end(&shell_job("false")).await.id;
    cluster.agents.remove(&2);
    cluster.until_node_is(2, NodeState::Lost).await;
    until_alerts_are_posted(&cluster).await;

    let leader = cluster.leader().await;
    cluster.kill_server(leader);
    let new_leader = cluster.leader().await;
    let is_named = |alert: &Value| alert["details"]["leader"] == new_leader;
    until("an alert names the new leader", async || {
        alerts(&receiver, "new_leader").iter().any(is_named)
    })
    .await;
    cluster.servers.clear();
    (1..=3).for_each(|id| start_server(&mut cluster, id, &services));
    cluster.until_ready(1).await;
    let second = cluster.run_to_end(&shell_job("false")).await.id;
    until("both failures have an alert", async || {
        alerts(&receiver, "application_failed").len() >= 2
    })
    .await;
    until_alerts_are_posted(&cluster).await;

    let details = |kind, field| {
        Vec::from_iter(alerts(&receiver, kind).iter().map(|alert| alert["details"][field].clone()))
    };
    assert_eq!(details("application_failed", "application"), [json!(first), json!(second)]);
    assert_eq!(details("node_lost", "node").iter().filter(|node| *node == "n2").count(), 1);
    // Two servers may lead one after the other within a term.
    let elections =
        Vec::from_iter(alerts(&receiver, "new_leader").iter().map(|it| it["details"].to_string()));
    assert_eq!(BTreeSet::from_iter(&elections).len(), elections.len(), "{elections:?}");
}

/// Leadership moves 100 times, because Raft's reports of who leads are inconsistent only for a
/// moment, and a few transfers would miss that moment.
#[tokio::test]
async fn the_webhook_reports_every_new_leader() {
    let receiver = MockServer::start(|_| (200, String::new()));
    let (mut cluster, services) = (Cluster::unstarted(3, &[]), webhook_config(&receiver, ""));
    (1..=3).for_each(|id| start_server(&mut cluster, id, &services));
    cluster.until_ready(1).await;
    cluster.until_members_are(&[1, 2, 3]).await;
    for new_leader in (1..=3).cycle().take(100) {
        cluster.client.transfer_leadership(new_leader).await.unwrap();
        until("an alert names the new leader and its term", async || {
            let RaftStatus { leader, term, .. } = cluster.raft_status(new_leader).await.unwrap();
            let is_named = |alert: &Value| {
                alert["details"]["leader"] == json!(leader) && alert["details"]["term"] == term
            };
            alerts(&receiver, "new_leader").iter().any(is_named)
        })
        .await;
    }
}

#[tokio::test]
async fn the_webhook_reports_a_node_that_becomes_unhealthy_and_recovers() {
    let receiver = MockServer::start(|_| (200, String::new()));
    let mut cluster = Cluster::unstarted(1, &[]);
    let services =
        webhook_config(&receiver, "settings.alerts = ['node_unhealthy', 'node_recovered']");
    start_server(&mut cluster, 1, &services);
    // A child process writes the script, because a file cannot be executed while any thread of this
    // process has it open for writing.
    let write = "printf '#!/bin/sh\\n[ -e $0.ill ] && echo ERROR no fan\\n' > $0 && chmod +x $0";
    let script = cluster.path("health");
    assert_command_succeeds(Command::new("sh").args(["-c", write]).arg(&script));
    let mut agent = cluster.agent_command(1);
    agent.arg("--health-interval=50ms").arg("--health-script").arg(script);
    cluster.agents.insert(1, Daemon::start(&mut agent));
    cluster.until_ready(1).await;
    cluster.until_node_is(1, NodeState::Running).await;

    touch(cluster.path("health.ill"));
    until("the node_unhealthy alert arrives", async || {
        !alerts(&receiver, "node_unhealthy").is_empty()
    })
    .await;
    fs::remove_file(cluster.path("health.ill")).unwrap();
    until("the node_recovered alert arrives", async || {
        !alerts(&receiver, "node_recovered").is_empty()
    })
    .await;
    until_alerts_are_posted(&cluster).await;
    let texts = Vec::from_iter(receiver.bodies().iter().map(|body| body["text"].clone()));
    let unhealthy = "Node n1 is unhealthy: its health script says: ERROR no fan";
    assert_eq!(texts, [unhealthy, "Node n1 runs again"]);
}

#[tokio::test]
async fn the_webhook_retries_only_transient_errors_and_posts_only_the_chosen_alerts() {
    let receiver = MockServer::start(|number| ([503, 429, 200, 404][number], String::new()));
    let mut cluster = Cluster::unstarted(1, &[]);
    start_server(
        &mut cluster,
        1,
        &webhook_config(&receiver, "settings.alerts = ['application_failed']"),
    );
    cluster.start_agent(1);
    cluster.until_ready(1).await;
    let [first, second] = [
        cluster.run_to_end(&shell_job("false")).await.id,
        cluster.run_to_end(&shell_job("false")).await.id,
    ];

    let note =
        "1 posted, 0 waiting, 1 lost; the last try failed: the receiver answered 404 Not Found";
    wait_for_status(&cluster.http(1), "webhook", |status| status["note"] == note).await;
    until("all four posts are recorded", async || receiver.bodies().len() == 4).await;
    let bodies = receiver.bodies();
    assert!(bodies[0] == bodies[1] && bodies[1] == bodies[2] && bodies[2]["id"] != bodies[3]["id"]);
    assert_contains(bodies[0]["text"].as_str().unwrap(), &first.to_string());
    assert_eq!(bodies[3]["details"]["application"], json!(second));
}

#[tokio::test]
async fn the_webhook_says_why_it_cannot_post_without_showing_its_url() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let url = format!("http://{}:7999/secret-path", cluster.ip);
    let services = format!("[server.webhook]\nhealth_interval = '20ms'\nsettings.url = {url:?}");
    start_server(&mut cluster, 1, &services);
    let is_refused = |status: &Value| {
        status["note"].as_str().is_some_and(|note| note.contains("cannot connect"))
    };
    let status = wait_for_status(&cluster.http(1), "webhook", is_refused).await;
    assert!(!status.to_string().contains("secret-path"), "{status}");
}

#[tokio::test]
async fn a_timeline_server_runs_the_services_of_its_own_section() {
    let mut cluster = Cluster::start(1, 0).await;
    let services = ["server.control", "timeline.history"]
        .map(|table| probe_config(&cluster, table, ""))
        .concat();
    let command = cluster.join_command(2, 1, &["--role=timeline"]);
    cluster.servers.insert(2, Daemon::start(&mut with_services(&cluster, command, &services)));
    wait_for_status(&cluster.http(2), "history", |status| status["state"] == "running").await;
    assert_eq!(
        cluster.http(2).get("/v1/auxiliary").await.json["items"].as_array().unwrap().len(),
        1
    );
}
