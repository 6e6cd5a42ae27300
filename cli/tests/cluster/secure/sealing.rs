//! Tests that a secure cluster stores no secret in the clear, and who may use secrets and notices.

use std::path::Path;

use heddle_api::{AllocateRequest, AskRequest, Base64, Code, JobRequest, LocalFile, MasterOptions};

use super::*;
use crate::secrets::set_secret;

fn set(cluster: &Cluster, token: &str, name: &str, value: &str) -> (Option<i32>, String) {
    let mut command = cluster.cli_command(&["secret", "set", name]);
    command.env("HEDDLE_TOKEN", token);
    set_secret(command, cluster, value.as_bytes())
}

/// Looks for `word` as text, and at each of its three alignments in base64.
fn is_found_in(folder: &Path, word: &str) -> bool {
    let encoded = (0..3).map(|skipped| Base64(word.as_bytes()[skipped..][..9].into()).to_string());
    let forms = Vec::from_iter(encoded.chain([word.into()]).map(|form| format!("-e{form}")));
    std::process::Command::new("grep")
        .arg("-rqaF")
        .args(forms)
        .arg(folder)
        .status()
        .unwrap()
        .success()
}

#[tokio::test]
async fn nothing_private_is_stored_in_the_clear_and_all_of_it_outlives_a_rotation_and_a_restore() {
    const WORD: &str = "Zq7xKv93mTw2Lp";
    let (receiver, web) = (
        MockServer::start(|_| (200, String::new())),
        MockServer::start(|_| (200, "fetched".into())),
    );
    let cluster = Cluster::unstarted(1, &["--notify-hosts=127.0.0.1", "--node-timeout=3s"]);
    let mut cluster = cluster.with_secrets().await.start_daemons(1).await;
    assert_eq!(set(&cluster, &cluster.read_lines("secrets/admin.token")[0], "PW", WORD).0, Some(0));
    let script = r#"test "$PW $0 $VARIABLE $(cat data)" = "$1 $1 $1 fetched""#;
    let job = JobRequest {
        name: Some("visible-job-name".into()),
        env: [("VARIABLE".into(), WORD.into())].into(),
        secrets: serde_json::from_value(json!([{ "secret": "PW" }])).unwrap(),
        notify: Some(format!("{}/{WORD}", receiver.url)),
        files: vec![LocalFile {
            name: "data".into(),
            url: Some(web.url.replace("://", &format!("://ana:{WORD}@"))),
            ..Default::default()
        }],
        ..JobRequest::new(["sh", "-c", script, WORD, WORD])
    };
    let first = cluster.run_to_success(&job).await.id;
    cluster
        .http(1)
        .post("/v1/schedules", json!({ "name": "yearly", "cron": "@yearly", "job": job }))
        .await;
    let mut with_credentials =
        cluster.job(1, &format!("grep -q {WORD} $HADOOP_TOKEN_FILE_LOCATION"));
    with_credentials.credentials = Some(Base64(WORD.into()));
    cluster.run_to_success(&with_credentials).await;
    let master = JobRequest {
        master: Some(MasterOptions { unmanaged: true, ..Default::default() }),
        ..JobRequest::new([""; 0])
    };
    let master = cluster.submit(&master).await;
    let token =
        cluster.http(1).post(&format!("/v1/applications/{master}/master-token"), "").await.json;
    let (mut session, _) = cluster
        .client
        .register(token["token"].as_str().unwrap().parse().unwrap(), &Default::default())
        .await
        .unwrap();
    let asks = vec![AskRequest { name: "work".into(), ..job.ask() }];
    session
        .allocate(AllocateRequest { asks, ..Default::default() }, Default::default())
        .await
        .unwrap();
    until("the worker has succeeded", async || {
        cluster
            .containers(master)
            .await
            .iter()
            .any(|it| it.exit_status == Some(heddle_api::ExitStatus::SUCCESS))
    })
    .await;
    cluster.until_outbox_is_empty().await;
    assert_eq!(cluster.client.spec(first).await.unwrap(), job);

    let [secrets, backup, data] =
        ["secrets", "backup", "server-1"].map(|it| cluster.path(it).display().to_string());
    cluster.cli_stdout(&["admin", "backup", &backup]).await;
    assert!(is_found_in(data.as_ref(), "visible-job-name"));
    assert!(!is_found_in(data.as_ref(), WORD) && !is_found_in(backup.as_ref(), WORD));
    assert!(
        !cluster.servers[&1].stderr().contains(WORD) && !cluster.agents[&1].stderr().contains(WORD)
    );

    let old_key = cluster.read_lines("secrets/server/keys")[0].replace("current", "previous");
    for stage in ["prepare", "switch", "finish"] {
        cluster.cli_stdout(&["admin", "secrets", "rotate", &secrets, stage]).await;
        cluster.reload_secrets();
        assert_eq!(cluster.http(1).post("/v1/secrets/reload", "").await.status, 200);
    }
    let run_all = async |cluster: &Cluster| {
        for command in [["schedule", "run-now", "yearly"], ["app", "rerun", &first.to_string()]] {
            let flags = if command[0] == "app" { &["--detach"][..] } else { &[] };
            let id =
                cluster.cli_stdout(&[&command[..], flags].concat()).await.trim().parse().unwrap();
            cluster.wait_for_success(id).await;
            until("its notice arrives", async || {
                receiver.bodies().iter().any(|it| it["id"] == json!(id))
            })
            .await;
        }
    };
    run_all(&cluster).await;

    cluster.kill_server(1);
    fs::remove_dir_all(&data).unwrap();
    stdout_of(&mut heddle(["admin", "restore", &backup, "--id=1", "--data-dir", &data])).await;
    cluster.cli_stdout(&["admin", "secrets", "admin-token", &secrets]).await;
    cluster.cli_stdout(&["admin", "secrets", "agent", &secrets, "n1"]).await;
    cluster.reload_secrets();
    cluster.start_server(1);
    cluster.until_ready(1).await;
    assert_contains(cluster.cli_stdout(&["schedule", "list"]).await, "paused");
    assert_contains(cluster.cli_error(&["app", "rerun", &first.to_string()]).await, "lack the key");
    let keys = cluster.read_lines("secrets/server/keys").remove(0);
    for text in [format!("{keys}\n{old_key}\n"), keys] {
        cluster.write_file("secrets/server/keys", text);
        assert_eq!(cluster.http(1).post("/v1/secrets/reload", "").await.status, 200);
    }
    run_all(&cluster).await;
}

#[tokio::test]
async fn secrets_and_schedules_are_for_their_owners_and_notices_for_allowed_hosts() {
    let cluster = secure_cluster(1, 1).await;
    let [ana, mo] = [
        issue_token(&cluster, &["ana", "--groups=etl"]).await,
        issue_token(&cluster, &["mo", "--groups=etl"]).await,
    ];
    let bo = issue_token(&cluster, &["bo"]).await;
    for name in ["OWN", "@etl/SHARED"] {
        assert_eq!(set(&cluster, &ana, name, "value").0, Some(0));
    }
    for name in ["ana/OWN", "@etl/SHARED"] {
        assert_contains(set(&cluster, &bo, name, "other").1, "bo may not use or change");
    }
    let run = ["run", "--secret=@etl/SHARED", "--", "printenv", "SHARED"];
    assert_eq!(cli_with_token(&cluster, &mo, &run).await.stdout, "value\n");
    assert_contains(cli_with_token(&cluster, &bo, &run).await.stderr, "bo may not use or change");
    assert_contains(cluster.cli_error(&run).await, "admin may not use or change");
    cli_with_token(
        &cluster,
        &ana,
        &["schedule", "create", "own", "--cron=@yearly", "--view-acl=mo", "--", "true"],
    )
    .await;
    for (token, secrets, schedules) in [(&ana, 2, 1), (&mo, 1, 1), (&bo, 0, 0)] {
        let count = async |path| {
            cluster.http(1).with_token(token).get(path).await.json["items"]
                .as_array()
                .unwrap()
                .len()
        };
        assert_eq!(
            (count("/v1/secrets").await, count("/v1/schedules").await),
            (secrets, schedules)
        );
    }
    let job = async |token| {
        cluster.http(1).with_token(token).get("/v1/schedules/ana/own").await.json["job"]["command"]
            .clone()
    };
    assert_eq!((job(&ana).await, job(&mo).await), (json!(["true"]), Value::Null));

    // The job is refused, so nothing is sent.
    let notifying =
        JobRequest { notify: Some("http://receiver.invalid/".into()), ..cluster.job(1, "true") };
    assert_eq!(cluster.client.submit(&notifying).await.unwrap_err().code(), Some(Code::Forbidden));
}
