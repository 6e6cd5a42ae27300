//! Tests the parts in which a running container's logs are sent.

use rustix::process::Signal;

use super::*;

/// Waits until the store has `text` in a file of the first application, whose shard is number 1.
async fn until_stored(cluster: &Cluster, text: &str) {
    let is_stored = async || {
        cluster
            .http(1)
            .get(&format!("/v1/backup/shards/1/files?user.name={}", admin_name()))
            .await
            .text
            .contains(text)
    };
    until("the output is in the store", is_stored).await;
}

#[tokio::test]
async fn what_a_task_has_printed_outlives_a_node_that_is_lost_under_it() {
    let mut cluster = Cluster::start_with(1, 1, &["--node-timeout=3s"]).await;
    let (command, all) = numbered_lines(50_000);
    let job = JobRequest { no_requeue: true, ..cluster.job(1, &format!("{command}; sleep 1000")) };
    let application = cluster.submit(&job).await;

    until_stored(&cluster, "000000000050000").await;
    let id = cluster.containers(application).await[0].id;
    lose_node(&mut cluster);

    let position = format!("dropped 0, next {}, complete false", all.len());
    assert!(
        read_log_with_position(&cluster.http(1), id, "stdout").await == (all.clone(), position)
    );
    cluster.wait_for_end(application).await;
    let shown = cluster.cli(&["logs", &application.to_string()]).await;
    assert!(shown.stdout == all, "{}", shown.stderr);
    assert_contains(shown.stderr, "cannot reach node");
    let yarn = cluster.http(1).get(&format!("/ws/v1/cluster/apps/{application}")).await.json;
    assert_eq!(yarn["app"]["logAggregationStatus"], "RUNNING");
}

#[tokio::test]
async fn a_log_is_whole_after_its_node_has_rotated_its_head_away() {
    let mut cluster = Cluster::start(1, 0).await;
    cluster.start_agent_with(1, &["--log-mb=1"]);
    let (lines, steps) = (25_000, 4);
    let script = format!(
        "for step in $(seq {steps}); do seq -f %015.0f $(((step - 1) * {lines} + 1)) $((step * {lines}))
         until [ -e $HERE/step-$step ]; do sleep 0.05; done; done"
    );
    let (application, (_, all)) =
        (cluster.submit(&cluster.job(1, &script)).await, numbered_lines(lines * steps));
    for step in 1..=steps {
        until_stored(&cluster, &format!("{:015}", step * lines)).await;
        cluster.write_file(&format!("step-{step}"), "");
    }
    cluster.wait_for_success(application).await;
    let id = cluster.containers(application).await[0].id;
    until_aggregated(&cluster, id).await;
    assert_ne!(
        cluster
            .agent_http(1)
            .get(&format!("/v1/containers/{id}/logs/stdout"))
            .await
            .header(header::LOG_DROPPED),
        "0"
    );

    let whole = (all.clone(), format!("dropped 0, next {}, complete true", all.len()));
    for _ in 0..2 {
        assert!(read_log_with_position(&cluster.http(1), id, "stdout").await == whole);
        assert!(cluster.cli_stdout(&["logs", &id.to_string()]).await == all);
        cluster.agents.clear();
    }
}

#[tokio::test]
async fn output_that_rotates_away_unsent_is_reported_as_a_gap_between_what_is_kept() {
    let mut cluster = Cluster::start(1, 0).await;
    cluster.start_agent_with(1, &["--log-mb=1"]);
    let script =
        "echo first; until [ -e $HERE/go ]; do sleep 0.05; done; seq 500000; echo $$ >$HERE/pids";
    let application = cluster.submit(&cluster.job(1, script)).await;
    until_stored(&cluster, "first").await;
    cluster.agents[&1].signal(Signal::STOP);
    cluster.release_waiting_jobs();
    cluster.wait_for_pids(1).await;
    cluster.agents[&1].signal(Signal::CONT);
    let id = cluster.containers(application).await[0].id;
    until_aggregated(&cluster, id).await;
    for _ in 0..2 {
        let shown = cluster.cli(&["logs", &id.to_string()]).await;
        assert!(shown.stdout.starts_with("first\n") && shown.stdout.ends_with("\n500000\n"));
        assert_eq!(shown.code, Some(1));
        assert_contains(shown.stderr, "are gone");
        let (end, position) = read_log_with_position(&cluster.http(1), id, "stdout").await;
        assert!(!end.starts_with("first") && position.ends_with("complete true"), "{position}");
        cluster.agents.clear();
    }
}
