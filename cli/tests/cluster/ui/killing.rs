//! Tests that Kill stops the application that the user means, on behalf of the right user.

use super::*;

#[tokio::test]
async fn leaving_the_page_closes_the_question() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 0).await;
    let first = submit_as_ana(&cluster, json!(unschedulable_job("first"))).await;
    let second = submit_as_ana(&cluster, json!(unschedulable_job("second"))).await;
    for (id, name) in [(first, "first"), (second, "second")] {
        browser.open(&cluster.url(1), &format!("/?user.name=ana#/applications/{id}")).await;
        browser.until_text("h1", &[name]).await;
    }
    browser.click("Kill").await;
    browser.until_text("dialog", &["second"]).await;
    browser.back().await;
    browser.until_text("h1", &["first"]).await;
    browser.until_count(0, "dialog").await;

    browser.click("Kill").await;
    browser.click("Kill").await;
    browser.until_text(".heading", &["Killed"]).await;
    assert_eq!(cluster.application(second).await.state, ApplicationState::Accepted);
    browser.finish().await;
}

#[tokio::test]
async fn without_secrets_the_first_kill_asks_for_a_name_and_so_does_a_refusal() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 0).await;
    let first = submit_as_ana(&cluster, json!(unschedulable_job("first"))).await;
    let second = submit_as_ana(&cluster, json!(unschedulable_job("second"))).await;

    open_application(&browser, &cluster, first).await;
    browser.click("Kill").await;
    browser.until_text("dialog:has([name=user]:focus)", &["Who are you?", "belongs to ana"]).await;
    browser.press(&format!("bo{ENTER}")).await;
    browser.until_text("dialog:has([name=user]:focus) .notice", &["bo may not"]).await;
    browser.press(&format!("ana{ENTER}")).await;
    browser.until_text("header, .heading", &["Acting as ana", "Killed"]).await;

    open_application(&browser, &cluster, second).await;
    browser.reload().await;
    browser.click("Kill").await;
    browser.until_text("dialog:not(:has(input))", &["second"]).await;
    browser.click("Cancel").await;
    browser.click("Acting as ana").await;
    browser.until_count(1, "[name=user]:focus").await;
    browser.press(&format!("cy{ENTER}")).await;
    browser.until_text("header, h1", &["Acting as cy", "Overview"]).await;
    assert_eq!(cluster.application(second).await.state, ApplicationState::Accepted);
    browser.finish().await;
}
