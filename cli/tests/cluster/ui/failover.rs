//! Tests that an open page survives the loss of the leader, of the quorum and of its own server,
//! and does not depend on the browser's clock.

use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn a_page_survives_a_failover() {
    let Some(browser) = Browser::start().await else { return };
    let mut cluster = Cluster::start(3, 1).await;
    let [leader, own, third] = cluster.leader_and_followers().await;
    let script = "echo before; until [ -e $HERE/go ]; do sleep 0.1; done; echo after";
    let id = cluster.submit(&cluster.job(1, script)).await;
    browser.open(&cluster.url(own), &format!("/#/applications/{id}")).await;
    browser.until_text(".log", &["before"]).await;

    cluster.kill_server(leader);
    cluster.release_waiting_jobs();
    browser.until_text("main", &["1 of 1 succeeded", "End of the log"]).await;
    let log = browser.evaluate("document.querySelector('.log').textContent").await;
    assert_eq!(log, "before\nafter\n");
    browser.click("Overview").await;
    browser.until_text("main", &["Down", "Leader", &id.to_string()]).await;

    cluster.kill_server(third);
    browser.until_text(".outage", &["may be old"]).await;
    browser.until_text("main", &["1 of 3", &id.to_string()]).await;
    cluster.start_server(leader);
    cluster.start_server(third);
    browser.until_count(1, ".outage:empty").await;

    cluster.kill_server(own);
    browser.until_text(".outage", &["does not answer", &cluster.url(third).to_string()]).await;
    cluster.start_server(own);
    cluster.submit(&unschedulable_job("newcomer")).await;
    browser.until_text("main", &["newcomer"]).await;
    browser.until_count(1, ".outage:empty").await;
    browser.finish().await;
}

#[tokio::test]
async fn a_frozen_server_is_reported_without_waiting_for_the_pages_requests() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 0).await;
    // Timeouts above ten seconds never fire, so only a shorter one can bring the banner.
    let no_long_timeouts = "const timeout = AbortSignal.timeout;
        AbortSignal.timeout = (ms) => ms > 10_000 ? new AbortController().signal : timeout(ms)";
    browser.run_before_pages(no_long_timeouts).await;
    browser.open(&cluster.url(1), "/#/applications").await;
    browser.until_text("main", &["No applications"]).await;

    cluster.servers[&1].signal(Signal::STOP);
    browser.until_text(".outage", &["does not answer"]).await;
    cluster.servers[&1].signal(Signal::CONT);
    cluster.submit(&unschedulable_job("newcomer")).await;
    browser.until_text("main", &["newcomer"]).await;
    browser.until_count(1, ".outage:empty").await;
    browser.finish().await;
}

#[tokio::test]
async fn ages_are_true_when_the_browsers_clock_is_wrong() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let id = submit_as_ana(&cluster, json!(cluster.waiting_job(1))).await;
    let ten_days_ahead = "const now = Date.now, skew = 10 * 86_400_000;
        Date = class extends Date {
            constructor(time = now() + skew) { super(time) }
            static now = () => now() + skew
        }";
    browser.run_before_pages(ten_days_ahead).await;
    let flow = format!("flows/ana/{}", cluster.application(id).await.name);
    for view in ["applications", &format!("applications/{id}"), "nodes/n1", &flow] {
        browser.open(&cluster.url(1), &format!("/#/{view}")).await;
        browser.reload().await;
        let age = "[...document.querySelectorAll('td.number')].at(-1)?.innerText";
        browser.until_true(&format!(r"/^[1-9][\d.]* (s|min)\b/.test({age})")).await;
    }
    browser.open(&cluster.url(1), "/#/usage?hours=1").await;
    browser.until_text("[data-key^='By user']", &["ana"]).await;
    browser.finish().await;
}
