//! Taking nodes out of service.

use heddle_api::NodeState;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_drained_node_finishes_its_work_and_gets_none_until_it_is_undrained() {
    let cluster = Cluster::start(1, 1).await;
    let running = cluster.submit(&cluster.waiting_job(1)).await;
    cluster.pids(1).await;
    assert_contains(
        cluster.cli(&["node", "drain", "n1", "--user", "ana"]).await.stderr,
        "only the admin",
    );
    let drain = Daemon::start(&mut cluster.command(&["node", "drain", "n1", "--wait"]));
    cluster.until_node_is(1, NodeState::Draining).await;
    let as_yarn = cluster.web(1).get("/ws/v1/cluster/nodes?states=DECOMMISSIONING").await.json;
    assert_has(
        &as_yarn["nodes"]["node"][0],
        json!({ "state": "DECOMMISSIONING", "numContainers": 1 }),
    );

    let later = cluster.submit(&shell("true")).await;
    cluster.release_waiting_jobs();
    assert_eq!(drain.finish().await.code, Some(0));
    assert_eq!(cluster.application(running).await.tasks.succeeded, 1);
    assert_contains(
        cluster.application(later).await.diagnostics,
        "no node is running (1 DRAINING)",
    );
    assert_contains(cluster.cli(&["node", "undrain", "n1"]).await.stdout, "RUNNING");
    cluster.succeeds(later).await;
}

#[tokio::test]
async fn a_new_leader_meets_the_deadline_and_the_task_runs_elsewhere() {
    let mut cluster = Cluster::start(3, 1).await;
    let id = cluster.submit(&cluster.waiting_job(1)).await;
    let first = cluster.pids(1).await[0];
    cluster.start_agent(2);
    let leader = cluster.leader().await;
    let ordered = cluster.cli(&["node", "decommission", "n1", "--deadline", "2s"]).await;
    assert_contains(ordered.stdout, "stops its containers at");
    cluster.kill_server(leader);

    cluster.until_node_is(1, NodeState::Decommissioned).await;
    assert!(!is_alive(first));
    cluster.release_waiting_jobs();
    cluster.succeeds(id).await;
    assert_eq!(cluster.exit_statuses(id).await, [-100, 0]);
}
