//! Tests aggregation without a log store, which keeps logs on the servers' own disks.

use super::*;
use crate::file_store::run_to_success;

#[tokio::test]
async fn without_room_for_a_log_its_tail_outlives_the_node_and_a_server_and_reports_the_dropped_bytes()
 {
    let mut cluster = Cluster::start_with(3, 1, &["--log-tail-kb=16", "--file-quota-mb=1"]).await;
    run_to_success(&cluster, &["--output=out"], "head -c 1000000 /dev/zero >out").await;
    let (command, all) = numbered_lines(4096);
    let id =
        run_script(&cluster, &format!("{command}; echo oops >&2; echo pause > $LOG_DIRS/gc.log"))
            .await;
    let quiet = run_script(&cluster, "true").await;
    until_aggregated(&cluster, id).await;
    until_aggregated(&cluster, quiet).await;
    assert!(
        read_log_with_position(&cluster.http(1), id, "stdout").await.0 == all,
        "the node has more than the tail"
    );
    lose_node(&mut cluster);
    cluster.kill_server(3);

    let web = cluster.http(2);
    for (what, text, position) in [
        ("stdout", &all[49_152..], "dropped 49152, next 65536, complete true"),
        (
            "stdout?offset=49150&limit=20",
            &all[49_152..49_172],
            "dropped 2, next 49172, complete false",
        ),
        ("stdout?offset=65530&wait=60s", &all[65_530..], "dropped 0, next 65536, complete true"),
        ("stdout?offset=70000", "", "dropped 0, next 70000, complete true"),
        ("stderr", "oops\n", "dropped 0, next 5, complete true"),
    ] {
        assert_eq!(
            read_log_with_position(&web, id, what).await,
            (text.into(), position.into()),
            "{what}"
        );
    }
    assert_eq!(
        read_log_with_position(&web, quiet, "stdout").await.1,
        "dropped 0, next 0, complete true"
    );

    let shown = cluster.cli(&["logs", &id.application().to_string()]).await;
    assert_eq!((shown.code, &*shown.stdout), (Some(1), &all[49_152..]));
    assert_contains(shown.stderr, "49152 bytes of the stdout");

    let listed =
        &web.get(&format!("{HISTORY_ROOT}/containers/{id}/logs")).await.json["containerLogsInfo"];
    assert_eq!(listed["logAggregationType"], "AGGREGATED");
    let stdout =
        serde_json::json!({ "fileName": "stdout", "fileSize": "16384", "droppedBytes": "49152" });
    assert_has_fields(&listed["containerLogInfo"][2], stdout);
    let end = web.get(&format!("{HISTORY_ROOT}/containers/{id}/logs/stdout?size=-16")).await.text;
    assert_contains(
        end,
        "LogDroppedBytes:49152\nLogLength:16384\nLogContents:\n000000000004096\nEnd",
    );
    let other = web.get(&format!("{HISTORY_ROOT}/containerlogs/{id}/gc.log?nm.id=n1")).await.text;
    assert_contains(other, "LogContents:\npause\n");
    for (rest, status) in [("none", 404), ("stdout?size=x", 400), ("stdout?format=x", 400)] {
        let reply = web.get(&format!("{HISTORY_ROOT}/containers/{id}/logs/{rest}")).await;
        assert_eq!(reply.status, status, "{}", reply.text);
    }
}

#[tokio::test]
async fn logs_are_read_when_both_the_node_and_the_control_state_have_forgotten_them() {
    let mut cluster =
        Cluster::start_with(1, 0, &["--keep-applications=1", "--keep-containers=1"]).await;
    cluster.start_agent_with(1, &["--keep-logs-containers=0"]);
    let id = cluster.run_to_success(&cluster.job(40, "echo $HEDDLE_TASK_INDEX")).await.id;
    run_script(&cluster, "true").await;
    run_script(&cluster, "true").await;
    let folders = || fs::read_dir(cluster.path("agent-1/containers")).unwrap().count();
    until("the node has no container folders", async || folders() == 0).await;

    let shown = cluster.cli(&["logs", &id.to_string()]).await;
    let mut printed = Vec::from_iter(shown.stdout.lines().map(|line| line.parse::<u32>().unwrap()));
    printed.sort_unstable();
    assert_eq!((shown.code, printed), (Some(0), Vec::from_iter(0..40)), "{}", shown.stderr);
}

#[tokio::test]
async fn a_running_containers_logs_come_from_its_node_by_the_history_routes_too() {
    let cluster = Cluster::start(1, 1).await;
    let id = cluster.submit(&cluster.job(1, "echo early; echo $$ > $HERE/pids; sleep 1000")).await;
    cluster.wait_for_pids(1).await;
    let target =
        format!("{HISTORY_ROOT}/containers/{}/logs/stdout", cluster.containers(id).await[0].id);
    let is_shown =
        async || cluster.http(1).get(&target).await.text.contains("LogContents:\nearly\n");
    until("the log is served", is_shown).await;
}

#[tokio::test]
async fn the_timeline_readers_routes_serve_logs_in_hadoops_formats() {
    let mut cluster = Cluster::start(1, 1).await;
    let script = "echo text; echo $$ >> $HERE/pids; until [ -e $HERE/go ]; do sleep 0.1; done";
    let application = cluster.submit(&cluster.job(1, script)).await;
    cluster.wait_for_pids(1).await;
    let (id, web) = (cluster.containers(application).await[0].id, cluster.http(1));
    let list = format!("{READER_ROOT}/containers/{id}/logs");
    assert_eq!(web.get(&list).await.json["containerLogsInfo"]["logAggregationType"], "LOCAL");
    let running = "LogContents:\ntext\nEnd of LogType:stdout.This log is of a running";
    until(running, async || web.get(&format!("{list}/stdout")).await.text.contains(running)).await;

    cluster.release_waiting_jobs();
    until_aggregated(&cluster, id).await;
    assert_eq!(web.get(&list).await.json[0]["logAggregationType"], "LOCAL");
    lose_node(&mut cluster);
    assert_eq!(web.get(&list).await.json[0]["containerLogInfo"][1]["fileName"], "stdout");
    for path in [format!("{list}/stdout"), format!("{READER_ROOT}/containerlogs/{id}/stdout")] {
        let text = web.get(&format!("{path}?size=-3&clusterid=any")).await.text;
        assert_contains(text, "LogContents:\nxt\n\nEnd of LogType:stdout\n***");
    }
}

#[tokio::test]
async fn a_whole_log_outlives_its_node_outside_the_shards_and_yarn_is_told_so() {
    let mut cluster = Cluster::start(3, 1).await;
    let (command, all) = numbered_lines(200_000);
    let application = cluster
        .submit(&cluster.job(1, &format!("{command}; until [ -e $HERE/go ]; do sleep 0.05; done")))
        .await;
    let status = async |cluster: &Cluster| {
        let one = cluster.http(1).get(&format!("/ws/v1/cluster/apps/{application}")).await.json;
        let listed = cluster.http(1).get("/ws/v1/cluster/apps").await.json;
        [&one["app"], &listed["apps"]["app"][0]].map(|it| it["logAggregationStatus"].clone())
    };
    assert_eq!(status(&cluster).await, ["NOT_START"; 2]);
    cluster.release_waiting_jobs();
    until("the logs have arrived", async || status(&cluster).await == ["SUCCEEDED"; 2]).await;
    let id = cluster.containers(application).await[0].id;
    lose_node(&mut cluster);
    cluster.kill_server(3);
    assert!(cluster.cli_stdout(&["logs", &id.to_string()]).await == all);
    let backup = cluster.path("backup");
    cluster.cli_stdout(&["admin", "backup", backup.to_str().unwrap()]).await;
    assert!(
        (0..4)
            .all(|shard| backup.join(format!("shard-{shard}")).metadata().unwrap().len() < 20_000)
    );
}
