//! Tests of the page that charts usage by user and by queue.

use super::*;

#[tokio::test]
async fn usage_is_charted_by_user_and_by_queue() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let job = |vcores| json!(JobRequest { vcores, memory_mb: 1024, ..cluster.waiting_job(1) });
    let id = submit_as_ana(&cluster, job(4)).await;
    cluster.http(1).post("/v1/jobs?user.name=bo", job(1)).await.application_id();

    browser.open(&cluster.url(1), "/").await;
    browser.click("Usage").await;
    browser.until_text("[data-key='Now, by user']", &["ana 4 reserved", "bo 1 reserved"]).await;
    browser.until_text("[data-key='Now, by queue']", &["default 5 reserved"]).await;
    let lengths = "[...document.querySelectorAll('[data-key=\"Now, by user\"] .bar')]
        .map(bar => Math.round([...bar.children].reduce((sum, it) => sum + parseFloat(it.style.width), 0)))";
    assert_eq!(browser.evaluate(lengths).await, json!([100, 25]));

    cluster.release_waiting_jobs();
    cluster.wait_for_success(id).await;
    browser.click("Memory").await;
    browser.click("Week").await;
    browser.until_text("[data-key='Now, by user']", &["None is in use"]).await;
    browser.until_text("[data-key='By user, in GB-hours']", &["ana", "bo", "reserved"]).await;
    browser.until_text("[data-key='By queue, in GB-hours']", &["default", "reserved"]).await;
    browser.click("CSV").await;
    assert_contains(
        String::from_utf8(browser.downloaded("usage-by-user.csv").await).unwrap(),
        "\nana,",
    );
    browser.finish().await;
}
