//! Tests the short forms that people type: an id's last digits, `logs --tail` and a service's name.

use heddle_api::*;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_last_digits_of_an_id_name_an_application_unless_they_fit_several() {
    let cluster = Cluster::start(1, 1).await;
    let web = cluster.http(1);
    // The ids from 1 to 10 are used up, so that no id ends in 0001.
    for _ in 0..10 {
        web.post("/v1/application-ids?user.name=ana", "").await;
    }
    let mut ids = Vec::new();
    for _ in 11..=21 {
        let job = JobRequest { name: Some("0012".into()), ..shell_job("echo $HEDDLE_APP_ID") };
        ids.push(cluster.submit(&job).await.to_string());
    }
    for digits in ["0012", "12", "2"] {
        assert_contains(cluster.cli(&["app", "wait", digits]).await.stderr, &ids[1]);
    }
    assert_eq!(cluster.cli_stdout(&["logs", "12"]).await.trim(), ids[1]);
    cluster.cli_stdout(&["run", "--after=12,13", "true"]).await;
    assert_contains(cluster.cli_error(&["app", "kill", "1"]).await, "give more of the id");
    // The ids up to 111 are used up too, so that 12 fits both 0012 and 0112.
    for _ in 23..=111 {
        web.post("/v1/application-ids?user.name=ana", "").await;
    }
    assert_eq!(cluster.submit(&shell_job("true")).await.sequence, 112);
    assert_contains(cluster.cli_error(&["app", "kill", "12"]).await, "give more of the id");
    assert_contains(
        cluster.cli_error(&["app", "status", "99"]).await,
        "no application whose id ends",
    );
}

#[tokio::test]
async fn tail_prints_the_last_lines_of_each_log() {
    let cluster = Cluster::start(1, 1).await;
    let id =
        cluster.run_to_success(&shell_job("seq 20000; printf 'a\\nb' >&2")).await.id.to_string();
    let last = cluster.cli(&["logs", &id, "--tail=1"]).await;
    assert_eq!((last.code, &*last.stdout, &*last.stderr), (Some(0), "20000\n", "b"));
    for (lines, first) in
        [("0", None), ("10000", Some("10001")), ("20000", Some("1")), ("99999", Some("1"))]
    {
        assert_eq!(cluster.cli_stdout(&["logs", &id, "--tail", lines]).await.lines().next(), first);
    }
}

#[tokio::test]
async fn logs_follows_a_service_by_its_name() {
    let cluster = Cluster::start(1, 1).await;
    let here = cluster.path("").display().to_string();
    let command = format!(
        "echo old; echo last; until [ -e {here}/go ]; do sleep 0.1; done; echo new; exec sleep 1000"
    );
    let component = json!({ "name": "web", "number_of_containers": 1, "launch_command": command,
                            "resource": { "memory": 64 } });
    let spec = json!({ "name": "shop", "version": "1", "components": [component] });
    cluster.cli_stdout(&["service", "create", &cluster.write_file("shop.json", spec)]).await;
    until("the service has written", async || {
        cluster.cli(&["logs", "shop"]).await.stdout == "old\nlast\n"
    })
    .await;

    let follower =
        Daemon::start(&mut cluster.cli_command(&["logs", "shop", "-f", "--tail=1", "--prefix"]));
    follower.until_output_contains("[web 0] last").await;
    cluster.release_waiting_jobs();
    follower.until_output_contains("[web 0] new").await;
    assert_contains(cluster.cli_error(&["logs", "shoe"]).await, "there is no service");
}
