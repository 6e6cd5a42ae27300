//! Tests of `--time-limit`, which bounds each run of a task.

use serde_json::json;

use super::*;

#[tokio::test]
async fn each_run_is_stopped_at_its_limit_and_has_failed_even_if_it_exits_with_0() {
    let cluster = start_with_agent(&[]).await;
    let script = "trap 'echo saved; exit 0' TERM; while :; do sleep 0.05; done";
    let ran =
        cluster.cli(&["run", "--time-limit=1s", "--retries=1", "--", "sh", "-c", script]).await;
    assert_eq!((ran.code, &*ran.stdout), (Some(1), "saved\nsaved\n"), "{ran:?}");
    assert_contains(&ran.stderr, "exited with status -110");
    assert_contains(&ran.stderr, "it ran over its time limit of 1s");

    let job = cluster.client.applications(&Default::default()).await.unwrap().items.remove(0);
    assert_eq!((job.state, job.final_status), (ApplicationState::Finished, FinalStatus::Failed));
    assert_eq!(cluster.exit_statuses(job.id).await, [-110, -110]);
    assert_contains(
        cluster.cli_stdout(&["app", "status", &job.id.to_string()]).await,
        "Time limit",
    );
}

#[tokio::test]
async fn waiting_does_not_count_towards_the_limit() {
    let cluster = start_with_agent(&[]).await;
    let first =
        JobRequest { vcores: 8, time_limit_seconds: Some(4), ..cluster.job(1, WAIT_FOR_GO) };
    let first = launch_container(&cluster, &first).await;
    let second =
        cluster.submit(&JobRequest { time_limit_seconds: Some(3), ..shell_job("true") }).await;
    assert_ended(
        &wait_for_container_end(&cluster, first).await,
        ExitStatus::OVER_TIME_LIMIT,
        "limit of 4s",
    );
    assert_eq!(cluster.wait_for_success(second).await.time_limit_seconds, Some(3));
}

#[tokio::test]
async fn the_limit_holds_while_the_agent_is_down_and_against_a_task_that_ignores_sigterm() {
    let mut cluster = start_with_agent(&[]).await;
    let job = cluster.job(1, "trap '' TERM; echo $$ >> $HERE/pids; exec sleep 1000");
    let job = JobRequest { time_limit_seconds: Some(3), kill_grace_seconds: 1, ..job };
    let id = launch_container(&cluster, &job).await;
    let pid = cluster.wait_for_pids(1).await[0];
    cluster.agents.remove(&1);
    until("the keeper has killed the task", async || !is_alive(pid)).await;

    restart_agent(&mut cluster, &[]).await;
    assert_ended(
        &wait_for_container_end(&cluster, id).await,
        ExitStatus::OVER_TIME_LIMIT,
        "limit of 3s",
    );
    assert_contains(read_log(&cluster, id, "stderr").await.text, "over its time limit");
    assert_eq!(
        node_json(&cluster).await["abilities"],
        json!([
            "application-folder",
            "chdir",
            "disk-limit",
            "exec",
            "file-store",
            "gang",
            "hadoop-files",
            "images",
            "liveness-check",
            "mounts",
            "secret-files",
            "time-limit",
            "volumes"
        ])
    );
}

#[tokio::test]
async fn an_invalid_time_limit_is_refused() {
    let cluster = Cluster::start(1, 0).await;
    let unmanaged = json!({ "master": { "unmanaged": true }, "time_limit_seconds": 5 });
    let refusals = [
        (json!({ "command": ["true"], "time_limit_seconds": 0 }), "must be from 1"),
        (json!({ "command": ["true"], "time_limit_seconds": u64::MAX }), "must be from 1"),
        (unmanaged, "unmanaged master"),
    ];
    for (job, why) in refusals {
        let reply = cluster.http(1).post("/v1/jobs?user.name=ana", job).await;
        assert_eq!(reply.status, 400, "{reply:?}");
        assert_contains(reply.text, why);
    }
}
