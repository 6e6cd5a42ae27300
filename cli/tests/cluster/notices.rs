//! Tests `--notify`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use heddle_api::*;
use serde_json::{Value, json};

use crate::support::*;

async fn notice_of(receiver: &MockServer, id: ApplicationId) -> Value {
    eventually("the notice arrives", async || {
        receiver.bodies().into_iter().find(|it| it["id"] == json!(id))
    })
    .await
}

#[tokio::test]
async fn every_kind_of_end_is_told_while_another_receiver_never_answers() {
    let (cluster, receiver) =
        (Cluster::start(1, 1).await, MockServer::start(|_| (200, String::new())));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for _ in 0..20 {
        let notify = Some(format!("http://{}/", silent.local_addr().unwrap()));
        cluster.run_to_success(&JobRequest { notify, ..cluster.job(1, "true") }).await;
    }
    let job = |script| JobRequest { notify: Some(receiver.url.clone()), ..cluster.job(1, script) };
    let succeeded =
        cluster.submit(&JobRequest { name: Some("<!channel> `@all`".into()), ..job("true") }).await;
    let failed = cluster.submit(&job("exit 3")).await;
    let dependent = cluster.submit(&JobRequest { after: [failed].into(), ..job("true") }).await;
    let late = cluster.submit(&JobRequest { timeout_seconds: Some(1), ..job("sleep 600") }).await;

    let notice = notice_of(&receiver, succeeded).await;
    assert_eq!(
        (&notice["final_status"], &notice["name"]),
        (&json!("SUCCEEDED"), &json!("<!channel> `@all`"))
    );
    assert_eq!(
        notice["text"],
        format!("The job `‹!channel› '@all'` (`{succeeded}`) of `{}` succeeded.", admin_name())
    );
    assert_contains(
        notice_of(&receiver, failed).await["text"].as_str().unwrap(),
        "exited with status 3",
    );
    assert_contains(
        notice_of(&receiver, dependent).await["reason"].as_str().unwrap(),
        &format!("to run after {failed}"),
    );
    assert_eq!(notice_of(&receiver, late).await["timed_out"], true);
    until("only the silent receiver's notices wait", async || {
        cluster.client.notices().await.unwrap().len() == 20
    })
    .await;
    assert_contains(
        cluster.cli_error(&["run", "--notify=mailto:ana", "--", "true"]).await,
        "must start with http",
    );
}

#[tokio::test]
async fn a_notice_is_sent_again_by_the_next_leader() {
    let (mut cluster, is_up) = (Cluster::start(3, 1).await, Arc::new(AtomicBool::new(false)));
    let answers = is_up.clone();
    let receiver = MockServer::start(move |_| {
        (if answers.load(Ordering::SeqCst) { 200 } else { 503 }, String::new())
    });
    let id = cluster
        .run_to_success(&JobRequest {
            notify: Some(receiver.url.clone()),
            ..cluster.job(1, "true")
        })
        .await
        .id;
    let first = notice_of(&receiver, id).await;
    until("the failure is shown", async || {
        cluster.cli_stdout(&["notices"]).await.contains("127.0.0.1 answers 503")
    })
    .await;
    cluster.kill_server(cluster.leader().await);
    is_up.store(true, Ordering::SeqCst);
    until("the notice has arrived", async || cluster.client.notices().await.unwrap().is_empty())
        .await;
    assert!(receiver.bodies().len() > 1 && receiver.bodies().iter().all(|body| *body == first));
}
