//! Tests `heddle schedule`. The schedules use cron's optional field for seconds, so that they fire soon.

use std::collections::BTreeSet;

use heddle_api::*;

use crate::file_store::write_data;
use crate::support::*;

const EVERY_SECOND: &str = "--cron=* * * * * *";
const WAIT_SCRIPT: &str = "echo $HEDDLE_SCHEDULED_TIME >>$HERE/$HEDDLE_SCHEDULE; until [ -e $HERE/go ]; do sleep 0.05; done";

async fn create(cluster: &Cluster, name: &str, flags: &[&str], script: &str) -> ScheduleId {
    let here = format!("--env=HERE={}", cluster.path("").display());
    let arguments =
        [&["schedule", "create", name, &here], flags, &["--", "sh", "-c", script]].concat();
    assert_contains(cluster.cli_stdout(&arguments).await, "runs next at");
    format!("{}/{name}", admin_name()).parse().unwrap()
}

async fn until_recent(
    cluster: &Cluster,
    id: &ScheduleId,
    is_wanted: impl Fn(&ScheduledTime) -> bool,
) -> ScheduledTime {
    eventually(&format!("{id} has such a time"), async || {
        cluster.client.schedule(id).await.unwrap().recent.into_iter().find(&is_wanted)
    })
    .await
}

#[tokio::test]
async fn each_time_fires_once_through_failovers_and_the_runs_are_one_flow() {
    let mut cluster = Cluster::start(3, 1).await;
    let flags = [EVERY_SECOND, "--overlap=allow", "--timezone=Asia/Kolkata", "--name=other"];
    let id = create(&cluster, "ticks", &flags, "echo $HEDDLE_SCHEDULED_TIME >>$HERE/times").await;
    for round in 1..=2 {
        until("more times have fired", async || cluster.read_lines("times").len() >= 3 * round)
            .await;
        let leader = cluster.leader().await;
        cluster.kill_server(leader);
        cluster.client.schedule(&id).await.unwrap();
        cluster.start_server(leader);
        cluster.until_ready(leader).await;
    }
    cluster.cli_stdout(&["schedule", "pause", "ticks"]).await;
    until("the runs have ended", async || {
        cluster.client.schedule(&id).await.unwrap().running.is_empty()
    })
    .await;

    let seconds = |text: &String| {
        let local = humantime::parse_rfc3339(&text.replace("+05:30", "Z")).unwrap();
        local.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() - 19_800
    };
    let mut times = Vec::from_iter(cluster.read_lines("times").iter().map(seconds));
    times.sort();
    assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 1), "{times:?}");
    cluster.until_outbox_is_empty().await;
    let runs = cluster
        .http(1)
        .get(&format!("/ws/v2/timeline/users/{}/flows/ticks/runs?limit=1000", admin_name()))
        .await
        .json;
    let ids = runs
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["info"]["SYSTEM_INFO_FLOW_RUN_ID"].as_u64().unwrap() / 1000);
    assert_eq!(BTreeSet::from_iter(ids), BTreeSet::from_iter(times));
}

#[tokio::test]
async fn the_owner_says_what_happens_while_the_last_run_is_going() {
    let cluster = Cluster::start(1, 1).await;
    let skips = create(&cluster, "skips", &[EVERY_SECOND], WAIT_SCRIPT).await;
    let waits = create(&cluster, "waits", &[EVERY_SECOND, "--overlap=wait"], WAIT_SCRIPT).await;
    let replaces =
        create(&cluster, "replaces", &[EVERY_SECOND, "--overlap=replace"], WAIT_SCRIPT).await;
    until_recent(&cluster, &skips, |it| {
        it.reason.as_ref().is_some_and(|it| it.contains("was still going"))
    })
    .await;
    let replaced =
        until_recent(&cluster, &replaces, |it| it.final_status == FinalStatus::Killed).await;
    assert_contains(
        cluster.application(replaced.application.unwrap()).await.diagnostics,
        "Replaced by the run for",
    );
    assert_contains(cluster.cli_error(&["schedule", "run-now", "skips"]).await, "is still going");
    assert_contains(
        cluster.cli_stdout(&["schedule", "show", "skips"]).await,
        "skipped: application_",
    );
    let waiting = cluster.client.schedule(&waits).await.unwrap().recent;
    assert_eq!(waiting.len(), 1);

    cluster.release_waiting_jobs();
    until_recent(&cluster, &waits, |it| {
        it.time == waiting[0].time + 1000 && it.application.is_some()
    })
    .await;
}

#[tokio::test]
async fn a_schedule_keeps_its_files_until_it_and_its_runs_are_gone() {
    let cluster = Cluster::start_with(1, 1, &["--timeline-retention=2s"]).await;
    let [kept, other] =
        ["kept", "other"].map(|name| format!("--file={}", write_data(&cluster, name, 1 << 20)));
    let id = create(&cluster, "yearly", &["--cron=@yearly", &kept], "cmp kept $HERE/kept").await;
    cluster.cli_stdout(&["run", &other, "--", "true"]).await;
    let until_inputs_are = async |bytes: u64| {
        until("the inputs have expired", async || {
            cluster.client.file_store().await.unwrap().used.input_bytes == bytes
        })
        .await
    };
    until_inputs_are(1 << 20).await;

    cluster.cli_stdout(&["schedule", "pause", "yearly"]).await;
    let run = cluster.cli_stdout(&["schedule", "run-now", "yearly"]).await;
    cluster.client.delete_schedule(&id).await.unwrap();
    cluster.wait_for_success(run.trim().parse().unwrap()).await;
    until_inputs_are(0).await;
}

#[tokio::test]
async fn a_run_that_is_refused_is_recorded_and_its_owner_is_told() {
    let (cluster, receiver) =
        (Cluster::start(1, 1).await, MockServer::start(|_| (200, String::new())));
    cluster.cli_stdout(&["queue", "stop", "default"]).await;
    let id = create(&cluster, "load", &[EVERY_SECOND, "--notify", &receiver.url], "true").await;
    let notice = eventually("a notice arrives", async || receiver.bodies().pop()).await;
    assert_contains(
        notice["text"].as_str().unwrap(),
        "could not be submitted: `queue default is stopped`",
    );
    assert_contains(
        cluster.cli_stdout(&["schedule", "list"]).await,
        "refused: queue default is stopped",
    );
    cluster.cli_stdout(&["queue", "start", "default"]).await;
    until_recent(&cluster, &id, |it| it.final_status == FinalStatus::Succeeded).await;
}

#[tokio::test]
async fn bad_schedules_are_refused_and_only_the_owner_changes_one() {
    let cluster = Cluster::start(1, 0).await;
    for (flags, error) in [
        (&["--cron=0 0 30 2 *"][..], "never fires"),
        (&["--cron=0 0 * *"], "is not a cron expression"),
        (&["--cron=61 * * * *"], "is not a cron expression"),
        (&["--cron=@daily", "--timezone=Mars/Olympus"], "is not a time zone"),
        (&["--cron=@daily", "--timezone=../../etc/passwd"], "is not a time zone"),
        (&["--cron=@daily", "--queue=none"], "no queue"),
        (&["--cron=@daily", "--secret=NONE"], "there is no secret"),
    ] {
        assert_contains(
            cluster
                .cli_error(&[&["schedule", "create", "bad"], flags, &["--", "true"]].concat())
                .await,
            error,
        );
    }
    let create = ["schedule", "create", "own", "--user=ana", "--cron=@daily"];
    cluster.cli_stdout(&[&create[..], &["--", "true"]].concat()).await;
    assert_contains(cluster.cli_error(&[&create[..], &["--", "false"]].concat()).await, "already");
    for action in ["pause", "run-now", "delete"] {
        assert_contains(
            cluster.cli_error(&["schedule", action, "ana/own", "--user=mo"]).await,
            "mo may not change",
        );
    }
    cluster.cli_stdout(&["schedule", "pause", "own", "--user=ana"]).await;
    assert_contains(
        cluster.cli_stdout(&[&create[..], &["--overwrite", "--", "false"]].concat()).await,
        "is paused",
    );
    assert_contains(
        cluster.cli_stdout(&["schedule", "resume", "own", "--user=ana"]).await,
        "T00:00:00Z",
    );
    assert_contains(cluster.cli_stdout(&["schedule", "show", "own", "--user=ana"]).await, "false");
}
