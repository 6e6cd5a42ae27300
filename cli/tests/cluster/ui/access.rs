//! Tests that the web UI shows and does only what its user is allowed to.

use super::*;

#[tokio::test]
async fn a_secure_cluster_asks_for_a_token() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::unstarted(1, &[]).with_secrets().await.start_daemons(1).await;
    let token = issue_token(&cluster, "ana").await;
    let own = submit_as_ana(&cluster, json!({ "command": ["echo", "for her eyes"] })).await;
    let other = cluster.submit(&unschedulable_job("the admin's")).await;

    browser.open(&cluster.url(1), &format!("/#/applications/{own}")).await;
    browser.sign_in("nonsense").await;
    browser.until_text(".sign-in [role=alert]", &["token"]).await;
    browser.sign_in(&token).await;
    browser.until_text(".log", &["for her eyes"]).await;
    browser.click("Overview").await;
    browser.until_text("main", &["of 8 GB", "Leader", &own.to_string()]).await;
    browser.until_count(0, &format!("[data-key={other}]")).await;
    browser.open(&cluster.url(1), &format!("/#/applications/{other}")).await;
    browser.until_text("[role=alert]", &["may not"]).await;

    browser.click("Sign out ana").await;
    browser.until_count(1, "[name=token]").await;
    assert_eq!(browser.evaluate("sessionStorage.length").await, 0);
    browser.sign_in(&token).await;
    browser.until_text("header", &["Sign out ana"]).await;
    let revoked = cluster.http(1).post("/v1/tokens/revoke", json!({ "holder": "ana" })).await;
    assert!(revoked.status < 300, "{revoked:?}");
    browser.until_text(".sign-in", &["revoked"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn another_users_application_is_shown_and_killed_only_as_its_lists_allow() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::unstarted(1, &[]).with_secrets().await.start_daemons(1).await;
    let submit = async |name: &str, list: &str| {
        let command = ["sh", "-c", "echo output of $0; exec sleep 1000", name];
        let mut job = json!({ "command": command, "name": name });
        job[list] = json!(["bo"]);
        submit_as_ana(&cluster, job).await
    };
    let hidden = submit("private", "tags").await;
    let (viewable, killable) =
        (submit("shown", "view_acl").await, submit("shared", "modify_acl").await);
    let container = eventually("it runs", async || cluster.containers(hidden).await.pop()).await.id;

    open_application(&browser, &cluster, viewable).await;
    browser.sign_in(&issue_token(&cluster, "bo").await).await;
    browser.until_text(".log", &["output of shown"]).await;
    browser.click("Download").await;
    let name = format!("{}-stdout.txt", cluster.containers(viewable).await[0].id);
    assert_eq!(browser.downloaded(&name).await, b"output of shown\n");
    browser.click("Kill").await;
    browser.click("Kill").await;
    browser.until_text("dialog", &["It was not killed", "bo"]).await;
    browser.click("Close").await;

    let sequence = format!("{:04}", hidden.sequence);
    for (view, words) in [
        (format!("applications/{hidden}"), "may not"),
        (format!("applications/{hidden}/{container}"), "may not"),
        (format!("applications?search={sequence}"), "No applications match"),
        ("applications".into(), "shown"),
        ("nodes/n1".into(), "shown"),
        ("flows".into(), "Flows"),
        ("usage".into(), "Now, by user ana 2 reserved"),
    ] {
        browser.open(&cluster.url(1), &format!("/#/{view}")).await;
        browser.until_text("main", &[words]).await;
        browser.until_count(0, "main [aria-busy]").await;
        let text = browser.evaluate("document.body.innerText").await.to_string();
        assert!(!text.contains("private"), "{view}: {text}");
    }

    open_application(&browser, &cluster, killable).await;
    browser.click("Kill").await;
    browser.click("Kill").await;
    browser.until_text(".heading", &["Killed"]).await;
    assert_eq!(cluster.application(viewable).await.state, ApplicationState::Running);
    browser.finish().await;
}
