//! Tests that `top`, `usage` and a flow's runs show a user only what the user may see.

use super::*;

#[tokio::test]
async fn holders_and_usage_are_limited_to_what_the_caller_may_see() {
    let mut cluster = Cluster::unstarted(1, &[]).with_secrets().await;
    let queues =
        "[queues.default]\nguarantee = '50%'\n[queues.etl]\nguarantee = '50%'\nview = 'vic'\n";
    cluster.server_flags.push(format!("--queues={}", cluster.write_file("queues.toml", queues)));
    let cluster = cluster.start_daemons(1).await;
    let as_user = async |name| cluster.http(1).with_token(&issue_token(&cluster, &[name]).await);
    let (ana, bo, vic) = (as_user("ana").await, as_user("bo").await, as_user("vic").await);
    start_job(&cluster, &ana, "classified", json!({})).await;
    start_job(&cluster, &ana, "shared", json!({ "queue": "etl" })).await;
    start_job(&cluster, &bo, "plain", json!({})).await;

    let names = |list: &Value, field: &str| {
        let names = list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(names)).join(" ")
    };
    for (web, users, queues, applications, hidden) in [
        (cluster.http(1), "ana bo", "default etl", "classified plain shared", 0),
        (ana, "ana", "default etl", "classified shared", 1),
        (bo, "bo", "default", "plain", 2),
        (vic.clone(), "ana", "etl", "shared", 2),
    ] {
        let top = web.get("/v1/top").await.json;
        assert_eq!(names(&top["users"], "user"), users);
        assert_eq!(names(&top["applications"], "name"), applications);
        assert_eq!(names(&top["queues"], "queue"), "default etl");
        assert_eq!(top["hidden"]["containers"], hidden);
        assert_eq!(top["queues"][0]["used"].is_null(), hidden > 0, "{top}");
        assert_eq!(names(&web.get("/v1/usage").await.json["items"], "name"), users);
        assert_eq!(names(&web.get("/v1/usage?by=queue").await.json["items"], "name"), queues);
    }
    assert_eq!(vic.get("/v1/usage?user=bo").await.json["items"], json!([]));
}

#[tokio::test]
async fn a_teammate_sees_the_runs_of_the_applications_that_are_shared() {
    let cluster = secure_cluster(1, 1).await;
    let ana = cluster.http(1).with_token(&issue_token(&cluster, &["ana"]).await);
    let run_job = async |run: u8, command: &str, viewers: &[&str]| {
        let tags = ["TIMELINE_FLOW_NAME_TAG:etl".into(), format!("TIMELINE_FLOW_RUN_ID_TAG:{run}")];
        let job = json!({ "command": [command], "tags": tags, "view_acl": viewers });
        cluster.wait_for_end(ana.post("/v1/jobs", job).await.application_id()).await
    };
    run_job(1, "false", &["@team"]).await;
    run_job(2, "true", &[]).await;
    run_job(3, "false", &[]).await;
    let shared = run_job(3, "true", &["@team"]).await;
    let private = run_job(3, "false", &[]).await;
    run_job(4, "true", &[]).await;
    cluster.until_outbox_is_empty().await;

    let token = issue_token(&cluster, &["mo", "--groups=team"]).await;
    let shown = cli_with_token(&cluster, &token, &["timeline", "runs", "etl", "--owner=ana"]).await;
    let lines = Vec::from_iter(shown.stdout.lines());
    assert!(
        lines.len() == 3 && lines[1].starts_with("3 ") && lines[2].starts_with("1 "),
        "{shown:?}"
    );
    assert!(lines[1].contains("SUCCEEDED") && lines[2].contains("FAILED"), "{shown:?}");

    let (mo, runs) =
        (cluster.http(1).with_token(&token), "/ws/v2/timeline/users/ana/flows/etl/runs");
    let run = mo.get(&format!("{runs}/3")).await;
    let duration = shared.finished_at.unwrap() - shared.submitted_at;
    assert_has_fields(
        &run.json["info"],
        json!({ "SYSTEM_INFO_APPLICATIONS": 1, "SYSTEM_INFO_FLOW_RUN_DURATION": duration }),
    );
    assert_contains(&run.text, &shared.id.to_string());
    assert!(!run.text.contains(&private.id.to_string()), "{run:?}");
    let whole = ana.get(&format!("{runs}/3")).await.json;
    assert_eq!(whole["info"]["SYSTEM_INFO_FLOW_RUN_RESULT"], "FAILED");

    // The cursor skips run 2, and a hidden run cannot be told from one that does not exist.
    let first = mo.get(&format!("{runs}?limit=1")).await;
    let cursor = first.header("heddle-next-fromid");
    let second = mo.get(&format!("{runs}?limit=1&fromid={cursor}")).await;
    assert_eq!(second.json[0]["info"]["SYSTEM_INFO_FLOW_RUN_ID"], 1, "{second:?}");
    let elsewhere = mo.get(&format!("/ws/v2/timeline/flows?fromid={cursor}")).await;
    assert_contains(&elsewhere.text, "is not a cursor of this list");
    // Neither list of applications shows the id at which its scan has stopped.
    let page = mo.get("/v1/applications?limit=1").await.json;
    let next = page["next"].as_str().unwrap();
    assert!(!next.contains("application_"), "{next}");
    let rest = mo.get(&format!("/v1/applications?cursor={next}")).await.json;
    let all = mo.get("/v1/applications").await.json;
    assert_eq!(rest["items"].as_array().unwrap()[..], all["items"].as_array().unwrap()[1..]);
    let history = mo.get("/ws/v1/applicationhistory/apps?limit=1").await;
    assert!(history.header("heddle-next-fromid").starts_with("%7E"), "{history:?}");
    let [hidden, absent] = [mo.get(&format!("{runs}/2")).await, mo.get(&format!("{runs}/9")).await];
    assert_eq!((hidden.status, hidden.text), (403, absent.text));
    assert_eq!(mo.get(&format!("{runs}?createdtimeend=1")).await.json, json!([]));
    let stranger = cluster.http(1).with_token(&issue_token(&cluster, &["bo"]).await);
    assert_eq!(stranger.get(runs).await.status, 403);
}
