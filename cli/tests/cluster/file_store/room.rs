//! Tests the store's limits, what it gives up to stay within them, and expiry.

use super::*;

fn file_flag(cluster: &Cluster, name: &str, megabytes: usize) -> String {
    format!("--file={}", write_data(cluster, name, megabytes * MB))
}

#[tokio::test]
async fn old_inputs_go_first_then_the_heads_of_old_logs_and_never_outputs() {
    let mut cluster = Cluster::start_with(1, 1, &["--file-quota-mb=10", "--log-tail-kb=16"]).await;
    let mut logs = Vec::new();
    for _ in 0..2 {
        logs.push(cluster.run_one_task(&cluster.job(1, "seq -f %015.0f 131072")).await);
        until_aggregated(&cluster, logs[logs.len() - 1]).await;
    }
    let older = run_to_success(&cluster, &[&file_flag(&cluster, "older", 2)], "true").await;
    let newer = run_to_success(&cluster, &[&file_flag(&cluster, "newer", 2)], "true").await;
    let write_output = |megabytes| format!("head -c {} /dev/zero >out", megabytes * MB - 2048);

    let first = run_to_success(&cluster, &["--output=out"], &write_output(3)).await;
    assert_contains(
        cluster.cli_error(&["app", "rerun", &older]).await,
        &format!("the input files of {older} are gone"),
    );
    cluster.cli_stdout(&["app", "rerun", &newer]).await;

    // A file that cannot fit in any case costs nobody anything.
    let before = used(&cluster).await;
    let (_, refused) = run(&cluster, &[&file_flag(&cluster, "hopeless", 8)], "true").await;
    assert_contains(&refused.stderr, "there is no room for 8.0 MB");
    assert_contains(&refused.stderr, "of a quota of 10.0 MB");
    assert_eq!((refused.code, used(&cluster).await), (Some(1), before));

    let second = run_to_success(&cluster, &["--output=out"], &write_output(4)).await;
    assert_contains(cluster.cli_error(&["app", "rerun", &newer]).await, "are gone");
    lose_node(&mut cluster);
    let shrunk = cluster.cli(&["logs", &logs[0].to_string()]).await;
    assert_eq!((shrunk.code, shrunk.stdout.len()), (Some(1), 16 << 10));
    assert!(shrunk.stdout.ends_with("000000000131072\n"));
    assert_contains(shrunk.stderr, &format!("{} bytes of the stdout", 2 * MB - (16 << 10)));
    assert_eq!(cluster.cli_stdout(&["logs", &logs[1].to_string()]).await.len(), 2 * MB);
    for id in [first, second] {
        assert_eq!(files_in(&copy(&cluster, &id, &id).await), ["0/out"]);
    }
}

#[tokio::test]
async fn a_full_store_refuses_files_loses_none_and_stops_no_other_job() {
    let cluster = Cluster::start_with(1, 1, &["--file-store-mb=8", "--file-quota-mb=6"]).await;
    let wait =
        "echo $$ >>$HERE/pids; until [ -e $HERE/go ]; do sleep 0.05; done; cmp held $HERE/held";
    let holder = run_to_success(
        &cluster,
        &["--detach", "--user=ana", &file_flag(&cluster, "held", 3)],
        wait,
    )
    .await;
    let data = write_data(&cluster, "data", 4 * MB);
    let kept = run_to_success(&cluster, &["--user=mo", "--output=data"], "cp $HERE/data .").await;

    let (id, refused) = run(&cluster, &["--user=bo", "--output=data"], "cp $HERE/data .").await;
    assert_eq!(refused.code, Some(1));
    assert_contains(&refused.stderr, "status -112");
    assert_contains(&refused.stderr, "of a limit of 8.0 MB");
    // The janitor takes applications in the order of their ends, so it has passed the refused job's folder
    // once it has removed a later one.
    let later = cluster.run_one_task(&cluster.job(1, "touch left; seq 500000")).await;
    until("a later folder is gone", async || {
        !cluster.container_folder(later).join("work").exists()
    })
    .await;
    assert_same_bytes(copy(&cluster, &id, "rescued").await.join("0/data"), &data);

    until_aggregated(&cluster, later).await;
    assert!(used(&cluster).await.total() <= 8 * MB as u64);
    assert_contains(
        cluster.cli_error(&["files", "delete", "--user=bo", &kept]).await,
        "only mo and the admin",
    );
    assert_contains(cluster.cli_error(&["files", "delete", &holder]).await, "has not ended");
    cluster.cli_stdout(&["files", "delete", "--user=mo", &kept]).await;
    cluster.cli_stdout(&["app", "rerun", "--user=bo", &id]).await;
    assert_contains(cluster.cli_stdout(&["files", "status"]).await, "3.0 MB");
    assert_contains(
        cluster.http(1).get("/metrics").await.text,
        "heddle_file_store_input_bytes 3145728",
    );
    cluster.release_waiting_jobs();
    cluster.wait_for_success(holder.parse().unwrap()).await;
}

#[tokio::test]
async fn files_expire_with_history_but_not_while_their_application_runs() {
    let cluster = Cluster::start_with(3, 1, &["--timeline-retention=3s"]).await;
    let script = "seq 1000 | tee out; [ $HEDDLE_TASK_INDEX = 0 ] || until [ -e $HERE/go ]; do sleep 0.05; done";
    let flags = ["--detach", "-n2", "--output=out", &file_flag(&cluster, "long", 1)];
    let long = run_to_success(&cluster, &flags, script).await;
    until("the first outputs are stored", async || used(&cluster).await.output_bytes > 0).await;
    let before = used(&cluster).await;
    run_to_success(&cluster, &["--output=short", &file_flag(&cluster, "short", 2)], "true").await;
    let kept = |usage: FileUsage| (usage.input_bytes, usage.output_bytes);
    until("the later job's files expire", async || kept(used(&cluster).await) == kept(before))
        .await;

    cluster.release_waiting_jobs();
    cluster.wait_for_success(long.parse().unwrap()).await;
    until("nothing is left", async || (1..=3).all(|server| copies_on(&cluster, server).is_empty()))
        .await;
    assert_eq!(used(&cluster).await.total(), 0);
}
