//! Tests arrays, and what a user does with one afterwards: wait, find the failures, and run them again.

use heddle_api::*;
use serde_json::{Value, json};

use crate::support::*;

async fn run_detached(cluster: &Cluster, flags: &[&str], script: &str) -> String {
    let here = format!("--env=HERE={}", cluster.path("").display());
    let arguments = [&["run", "--detach", &here], flags, &["--", "sh", "-c", script]].concat();
    cluster.cli_stdout(&arguments).await.trim().to_owned()
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort();
    lines
}

#[tokio::test]
async fn only_the_failed_tasks_of_an_array_run_again_even_from_history() {
    let cluster = Cluster::start_with(1, 1, &["--keep-applications=0"]).await;
    let file = format!("--file={}", cluster.write_file("word", "shipped"));
    let script = "echo $HEDDLE_TASK_INDEX of $HEDDLE_TASK_COUNT $(cat word)
                  case $HEDDLE_TASK_INDEX in 6|20) [ -e $HERE/fixed ] || exit 7; esac";
    let id = run_detached(&cluster, &["--array=5-8,20%2", "--memory=1G", &file], script).await;
    let waited = cluster.cli(&["app", "wait", &id]).await;
    assert_eq!((waited.code, &*waited.stdout), (Some(1), ""));
    assert_contains(&waited.stderr, "task 6 exited with status 7");
    assert_contains(&waited.stderr, "failed tasks: 6,20");

    cluster.until_outbox_is_empty().await;
    let spec: Value = cluster.cli_stdout(&["app", "spec", &id]).await.parse().unwrap();
    let command = ["sh", "-c", script];
    assert_has_fields(
        &spec,
        json!({ "array": "5-8,20", "max_parallel": 2, "memory_mb": 1024, "command": command }),
    );
    assert_eq!(cluster.cli_stdout(&["logs", &id, "--task=20"]).await, "20 of 5 shipped\n");
    assert_contains(cluster.cli_error(&["logs", &id, "--task=2"]).await, "only the tasks 5-8,20");

    cluster.write_file("fixed", "");
    let failed_only = cluster.cli_stdout(&["app", "rerun", &id, "--failed"]).await;
    assert_eq!(sorted_lines(&failed_only), ["20 of 5 shipped", "6 of 5 shipped"]);
    let whole = cluster.cli_stdout(&["app", "rerun", &id, "--detach"]).await;
    assert_eq!(cluster.cli(&["app", "wait", whole.trim()]).await.code, Some(0));
    assert_eq!(cluster.application(whole.trim().parse().unwrap()).await.tasks.succeeded, 5);
    assert_contains(
        cluster.cli_error(&["app", "rerun", whole.trim(), "--failed"]).await,
        "no failed tasks",
    );
    assert_eq!(cluster.http(1).post("/v1/jobs", spec).await.status, 201);

    cluster.cli_stdout(&["admin", "retention", "1s"]).await;
    until("the kept tasks expire", async || {
        cluster.client.tasks(id.parse().unwrap()).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn status_shows_a_late_failure_first_and_can_list_only_failures() {
    let cluster = Cluster::start(1, 1).await;
    // Task 3 succeeds when it is retried, and so is not a failed task.
    let script = "case $HEDDLE_TASK_INDEX.$HEDDLE_TASK_ATTEMPT in 3.1) exit 1;; 57.*) exit 9; esac";
    let id =
        cluster.run_to_end(&JobRequest { tasks: 60, retries: 1, ..shell_job(script) }).await.id;
    let status = cluster.cli_stdout(&["app", "status", &id.to_string()]).await;
    let first_row = status.lines().find(|line| line.starts_with("container_")).unwrap();
    assert_eq!(Vec::from_iter(first_row.split_whitespace())[1..3], ["57", "2"], "{status}");
    assert_contains(status, "Failed tasks  57");

    let listed =
        cluster.cli_stdout(&["app", "status", &id.to_string(), "--failed", "--json"]).await;
    let listed: Vec<Container> = serde_json::from_str(&listed).unwrap();
    assert!(
        listed.iter().map(|it| (it.task_index, it.exit_status)).eq([(57, Some(ExitStatus(9)))])
    );
}

#[tokio::test]
async fn a_job_on_hold_starts_only_when_it_is_released() {
    let mut cluster = Cluster::start(1, 0).await;
    let id = cluster.submit(&cluster.waiting_job(1)).await.to_string();
    assert_contains(cluster.cli_stdout(&["app", "hold", &id]).await, "is on hold");
    assert_contains(cluster.cli_error(&["app", "rerun", &id]).await, "has not ended");
    cluster.add_agent(1, &[]).await;
    cluster.run_to_success(&shell_job("true")).await;
    assert_contains(cluster.cli_stdout(&["app", "status", &id]).await, "ACCEPTED, on hold");
    assert_contains(cluster.http(1).get("/metrics").await.text, "heddle_applications_on_hold 1\n");

    cluster.cli_stdout(&["app", "release", &id]).await;
    cluster.wait_for_pids(1).await;
    assert_contains(
        cluster.cli_error(&["app", "hold", &id]).await,
        "no task that has yet to start",
    );
    cluster.release_waiting_jobs();
    cluster.cli_stdout(&["app", "wait", &id]).await;
}

#[tokio::test]
async fn a_task_is_told_its_size_and_its_thread_pools_follow() {
    let cluster = Cluster::start(1, 1).await;
    let script =
        "echo $HEDDLE_TASK_MEMORY_MB $HEDDLE_TASK_VCORES $OMP_NUM_THREADS $MKL_NUM_THREADS";
    for (flag, told) in [("--env=A=b", "1536 3 3 3\n"), ("--env=OMP_NUM_THREADS=7", "1536 3 7 7\n")]
    {
        let arguments = ["run", "--memory=1.5G", "--vcores=3", flag, "--", "sh", "-c", script];
        assert_eq!(cluster.cli_stdout(&arguments).await, told);
    }
}

#[tokio::test]
async fn a_wrong_array_or_size_is_refused_with_its_cause() {
    let cluster = Cluster::unstarted(1, &[]);
    for (flags, cause) in [
        (&["--array=8-5"][..], "ends before it begins"),
        (&["--array="], "the number of indexes in array must be from 1"),
        (&["--array=0-100000000"], "the number of indexes in array must be from 1"),
        (&["--array=1-4%x"], "not a number of tasks"),
        (&["--array=1-4%0"], "max_parallel must be from 1"),
        (&["--array=1-4%2", "--max-parallel=3"], "not both"),
        (&["--array=1-4", "-n2"], "cannot be used with"),
        (&["--array=1-4", "--gang"], "takes no array"),
        (&["--memory=2X"], "not a size"),
    ] {
        let refused = cluster.cli(&[&["run"], flags, &["true"]].concat()).await;
        assert_eq!(refused.code, Some(2), "{refused:?}");
        assert_contains(refused.stderr, cause);
    }
}
