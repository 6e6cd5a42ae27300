//! Tests that a browser gets from the web UI to masters' pages and back to logs, in a secure
//! cluster, and that one page cannot read another.

use super::*;
use crate::pages::start_master;

#[tokio::test]
async fn a_page_opens_from_its_tracking_url_and_cannot_read_another() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::unstarted(1, &[]).with_secrets().await.start_daemons(1).await;
    let (own, other) =
        (start_master(&cluster, "ana", &[]).await, start_master(&cluster, "bo", &["ana"]).await);

    browser.open(&own.proxy, &own.path).await;
    browser.sign_in(&issue_token(&cluster, "ana").await).await;
    browser.until_text("h1", &[&format!("{} proxy-user=ana", own.id)]).await;
    let own_origin = browser.evaluate("location.origin").await;

    browser.open(&cluster.url(1), &format!("/#/applications/{}", other.id)).await;
    browser.click("Open the master's page").await;
    browser.until_text("h1", &[&format!("{} proxy-user=ana", other.id)]).await;
    assert_ne!(browser.evaluate("location.origin").await, own_origin);
    assert_eq!(browser.evaluate("document.cookie + sessionStorage.length").await, "0");
    let fetch_own_page = async |origin: &Value| {
        let request = format!("fetch({origin} + {:?}, {{ credentials: 'include' }})", own.path);
        browser.evaluate(&format!("{request}.then(it => it.status, () => 'blocked')")).await
    };
    assert_eq!(fetch_own_page(&json!("")).await, 401);
    assert_eq!(fetch_own_page(&own_origin).await, "blocked");

    // A link into the other page gets no further than the web UI without a click.
    browser.evaluate(&format!("location.assign({own_origin} + '{}echo?kill')", own.path)).await;
    browser.until_text("main", &["Open echo?kill in the page of"]).await;
    browser.click("Open").await;
    browser.until_text("body", &["/echo?kill", "proxy-user=ana"]).await;
    // The browser has logged the blocked request as an error, which `finish` would not accept.
    browser.errors().await;
    browser.finish().await;
}

#[tokio::test]
async fn a_frameworks_link_to_a_log_opens_in_the_web_ui() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::unstarted(1, &[]).with_secrets().await.start_daemons(1).await;
    let command = ["sh", "-c", "echo by log4j > $LOG_DIRS/syslog; echo pauses > $LOG_DIRS/gc.log"];
    let id = submit_as_ana(&cluster, json!({ "command": command })).await;
    cluster.wait_for_success(id).await;

    let link = format!("/node/containerlogs/{}/ana/syslog", cluster.containers(id).await[0].id);
    browser.open(&cluster.agent_url(1).with_tls(false), &link).await;
    browser.sign_in(&issue_token(&cluster, "ana").await).await;
    browser.until_text(".log", &["by log4j"]).await;
    browser.click("gc.log").await;
    browser.until_text(".log", &["pauses"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_frameworks_page_is_linked_only_while_there_is_one() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let page = json!({ "tracking_url": format!("http://{}:9/", cluster.ip) });
    let history = format!("http://{}:9/history", cluster.ip);
    for (kind, framework, afterwards) in
        [("SPARK", "Spark", Some(&history)), ("Apache Flink", "Flink", None)]
    {
        let (id, master) = register_master(&cluster, kind, page.clone()).await;
        open_application(&browser, &cluster, id).await;
        let button = format!(".heading a[href$='/proxy/{id}/']");
        browser.until_text(&button, &[&format!("Open {framework} UI")]).await;

        let finish = json!({ "status": "SUCCEEDED", "tracking_url": afterwards });
        assert_eq!(master.post("/v1/master/finish", finish).await.status, 200);
        browser.until_text(".heading", &["Succeeded"]).await;
        match afterwards {
            Some(_) => browser.until_text(&button, &["Open Spark history"]).await,
            None => browser.until_count(0, "main a:not([href^='#'])").await,
        }
    }
    browser.finish().await;
}
