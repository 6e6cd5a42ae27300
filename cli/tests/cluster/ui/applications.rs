//! Tests of the list of applications, and of an application's page.

use super::*;
use crate::images::{Images, Registry, Reply};
use crate::pages::start_master;

#[tokio::test]
async fn applications_are_searched_and_paged_whether_live_or_in_history() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start_with(1, 1, &["--keep-applications=1"]).await;
    let old = cluster
        .run_to_end(&JobRequest { name: Some("Old Report".into()), ..shell_job("exit 3") })
        .await;
    cluster.run_to_success(&shell_job("true")).await;
    for number in 1..=50 {
        cluster.submit(&unschedulable_job(&format!("report-{number}"))).await;
    }
    until("the first job has left the control state", async || {
        !cluster.http(1).get("/ws/v1/cluster/apps").await.text.contains("Old Report")
    })
    .await;

    browser.open(&cluster.url(1), "/#/applications").await;
    browser.until_count(50, "tbody tr").await;
    browser.click("Next page").await;
    browser.until_count(2, "tbody tr").await;
    browser.until_text("tbody", &["Old Report", "Failed"]).await;

    browser.press("/T-4").await;
    browser.until_count(11, "tbody tr").await;
    browser.reload().await;
    browser.until_count(11, "tbody tr").await;
    for query in ["search=old", "show=failed", &format!("search={}", old.id), "search=0001"] {
        browser.open(&cluster.url(1), &format!("/#/applications?{query}")).await;
        browser.until_count(1, &format!("tbody [data-key={}]:only-child", old.id)).await;
    }
    browser.click("Old Report").await;
    browser.until_text("main", &["Task 0 Failed n1", "exited with status 3"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn an_application_says_why_it_waits_and_its_log_is_followed() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    // The first write ends in the middle of a UTF-8 character.
    let script = r"printf 'first \303'; echo oops >&2; until [ -e $HERE/go ]; do sleep 0.1; done;
        printf '\251 last\n'";
    let id = cluster.submit(&JobRequest { memory_mb: 5000, ..cluster.job(2, script) }).await;
    browser.open(&cluster.url(1), &format!("/#/applications/{id}")).await;
    browser.until_text("main", &["Why it waits", "Task 0 Running n1", "first", "Following"]).await;

    cluster.release_waiting_jobs();
    browser.until_text("main", &["first é last", "End of the log", "Task 1 Succeeded"]).await;
    browser.until_count(0, ".notice, button.danger").await;
    let bar_offsets = "[...document.querySelectorAll('.lane span')].map(it => it.offsetLeft)";
    let starts = browser.evaluate(bar_offsets).await;
    assert!(starts[0] == 0 && starts[1].as_u64() > Some(0), "{starts}");

    browser.click("stderr").await;
    browser.until_text(".log", &["oops"]).await;
    browser.click("Task 1").await;
    browser.until_text("main", &["Exit status 0", "first é last"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn choosing_another_log_keeps_the_page_of_containers() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let id = cluster.run_to_success(&cluster.job(2, "echo oops >&2")).await.id;
    let first = id.attempt(1).container(1);
    browser.open(&cluster.url(1), &format!("/#/applications/{id}?cursor={first}")).await;
    browser.click("stderr").await;
    browser.until_text(".log", &["oops"]).await;
    browser.until_count(1, ".gantt tbody tr").await;
    browser.finish().await;
}

#[tokio::test]
async fn back_returns_to_the_same_place_and_no_page_is_empty() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 0).await;
    // The oldest application does not match the search, so the server cannot know where it ends.
    cluster.submit(&unschedulable_job("other")).await;
    for number in 1..=50 {
        cluster.submit(&unschedulable_job(&format!("report-{number}"))).await;
    }
    browser.open(&cluster.url(1), "/#/applications?search=report").await;
    browser.until_count(50, "tbody tr").await;
    assert_eq!(browser.evaluate("document.querySelector('[rel=next]')").await, Value::Null);

    let scroll = "(document.querySelector('tr:nth-child(40)').scrollIntoView(), scrollY)";
    let top = browser.evaluate(scroll).await;
    assert!(top.as_f64() > Some(0.0), "{top}");
    browser.click("report-9").await;
    browser.until_text("h1", &["report-9"]).await;
    browser.back().await;
    browser.until_true(&format!("scrollY === {top}")).await;
    browser.until_text("a:focus", &["report-9"]).await;

    browser.click("Applications").await;
    browser.click("Next page").await;
    browser.until_text("tbody", &["other"]).await;
    browser.press("/42").await;
    browser.until_count(2, "tbody tr").await;
    browser.until_text("tbody", &["report-42", "report-41", "_0042"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_failure_comes_first_with_the_log_of_a_task_that_failed_for_good() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    // Task 3 fails once, and task 205, which is not on the first page of containers, always fails.
    let script = "echo ordinary output; case $HEDDLE_TASK_INDEX in
        3) mkdir $HERE/tried && exit 1;; 205) echo no such table >&2; exit 7;; esac; true";
    let job = JobRequest { retries: 1, name: Some("load".into()), ..cluster.job(210, script) };
    let id = cluster.run_to_end(&job).await.id;
    cluster.run_to_success(&shell_job("true")).await;
    let progress = "209 of 210 succeeded 1 failed";
    assert_contains(cluster.cli_stdout(&["app", "list"]).await, "209/210 tasks, 1 failed");

    browser.open(&cluster.url(1), "/#/applications").await;
    browser.click("Failed").await;
    browser.until_text(&format!("[data-key={id}]:only-child"), &[progress]).await;
    browser.click("load").await;
    browser.until_text(".heading + .notice.bad", &["1 of 210 tasks failed"]).await;
    browser.until_text(".notice.bad + .card", &["Log of Task 205, try 2", "no such table"]).await;
    browser.until_text("dl", &[progress]).await;
    browser.click("Failed").await;
    browser.until_count(3, ".gantt tbody tr").await;
    browser.finish().await;
}

#[tokio::test]
async fn a_failure_is_shown_while_other_tasks_wait() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let script = "echo task $HEDDLE_TASK_INDEX; [ $HEDDLE_TASK_INDEX = 0 ] || exec sleep 1000
        until [ -e $HERE/go ]; do sleep 0.1; done; exit 3";
    let id = cluster.submit(&JobRequest { memory_mb: 5000, ..cluster.job(3, script) }).await;
    open_application(&browser, &cluster, id).await;
    browser.until_text(".log", &["task 0"]).await;
    cluster.release_waiting_jobs();
    browser.until_text(".heading + .notice.bad", &["1 of 3 tasks failed"]).await;
    browser.until_text("main", &["Why it waits", "Task 1 Running"]).await;
    browser.reload().await;
    browser.until_text(".notice.bad + .card", &["Log of Task 0", "task 0"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn masters_and_their_containers_are_not_called_tasks() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let managed = start_master(&cluster, "ana", &[]).await.id;
    open_application(&browser, &cluster, managed).await;
    browser.until_text("main", &["Master Running n1", "Log of Master"]).await;
    browser.click("Master").await;
    browser.until_text("h1", &["Master"]).await;

    let (id, master) = register_master(&cluster, "SPARK", json!({})).await;
    let asks = [json!({}), json!({ "name": "priority=1 id=0 1024" }), json!({ "name": "map" })];
    let request = json!({ "sequence": 1, "asks": asks });
    assert_eq!(master.post("/v1/master/allocate", request).await.status, 200);
    open_application(&browser, &cluster, id).await;
    let names = ["Container 1 Not started", "Container 2", "map 0"];
    browser.until_text(".gantt", &names).await;
    browser.click("n1").await;
    browser.until_text("[data-key=Containers]", &["Master", "Container 2", "map 0"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_jobs_outputs_are_listed_for_download_and_counted_in_the_overview() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let job = JobRequest { outputs: vec!["result".into()], ..shell_job("echo kept >result") };
    let container = cluster.run_one_task(&job).await;
    open_application(&browser, &cluster, container.application()).await;
    browser.until_text("main", &["Outputs", "heddle cp"]).await;
    browser.click("Download tar").await;
    let tar = browser.downloaded(&format!("{container}-outputs.tar")).await;
    assert_eq!((&tar[..7], &tar[512..517]), (&b"result\0"[..], &b"kept\n"[..]));
    browser.click("Overview").await;
    browser.until_text("main", &["File store", "All users", "4 KB"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn schedules_are_listed_with_their_last_run_and_their_unsent_notices() {
    let Some(browser) = Browser::start().await else { return };
    let (cluster, receiver) =
        (Cluster::start(1, 1).await, MockServer::start(|_| (503, String::new())));

    let create = [
        "schedule",
        "create",
        "nightly",
        "--cron=30 2 * * *",
        "--notify",
        &receiver.url,
        "--",
        "false",
    ];
    cluster.cli_stdout(&create).await;
    let run = cluster
        .client
        .run_schedule_now(&format!("{}/nightly", admin_name()).parse().unwrap())
        .await
        .unwrap();
    open_application(&browser, &cluster, run).await;
    browser.click("Schedules").await;
    browser
        .until_text("main", &["nightly", "30 2 * * *", "Failed", "Unsent notices", "answers 503"])
        .await;
    browser.finish().await;
}

#[tokio::test]
async fn an_application_shows_its_image_and_that_it_is_being_pulled() {
    let Some(browser) = Browser::start().await else { return };
    let (Some(images), Some(registry)) = (Images::new(), Registry::open()) else { return };
    registry.push("app:v1", &images.version("one")).await;
    let stalling =
        registry.behind(|request| request.contains("/blobs/").then(|| Reply::Stall(Vec::new())));
    let (cluster, image) = (Cluster::start(1, 1).await, format!("{}/app:v1", stalling.address));
    let id = cluster.submit(&JobRequest { image: image.parse().ok(), ..shell_job("true") }).await;
    browser.open(&cluster.url(1), &format!("/#/applications/{id}")).await;
    browser
        .until_text("main", &[&format!("{image}@sha256:"), "node n1 is pulling the image"])
        .await;
    browser.finish().await;
}
