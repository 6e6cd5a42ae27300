//! Tests of the pages about nodes and partitions.

use super::*;

#[tokio::test]
async fn a_node_shows_its_containers_and_why_it_takes_no_work() {
    let Some(browser) = Browser::start().await else { return };
    let mut cluster = Cluster::start_with(1, 1, &["--node-timeout=3s"]).await;
    let job = JobRequest { name: Some("crunch".into()), ..cluster.waiting_job(2) };
    let id = cluster.submit(&job).await;
    browser.open(&cluster.url(1), "/#/nodes/n1").await;
    browser.until_text("[data-key=Containers]", &["Task 0 crunch", "Task 1 crunch"]).await;
    let web = cluster.http(1);
    let first = web.get("/v1/nodes/n1/containers?limit=1").await.json;
    let rest = format!("/v1/nodes/n1/containers?cursor={}", first["next"].as_str().unwrap());
    assert_eq!(web.get(&rest).await.json["items"][0]["task_index"], 1);

    cluster.cli_stdout(&["node", "drain", "n1", "--deadline=1h"]).await;
    let reasons = ["A drain was requested", "What still runs at", "yet to end: 2"];
    browser.until_text(".notice", &reasons).await;
    cluster.cli_stdout(&["node", "undrain", "n1"]).await;
    cluster.agents.clear();
    browser.until_text(".notice.bad", &["stopped answering", "declared lost"]).await;
    browser.until_text("[data-key^=Tasks]", &["lost with it", "Task 1 crunch", "Lost"]).await;

    browser.click("Nodes").await;
    browser.click("Lost").await;
    browser.until_text("tbody", &["n1", "stopped answering"]).await;
    let unused = [NodeState::New, NodeState::Rebooted];
    for state in NodeState::ALL.iter().filter(|state| !unused.contains(state)) {
        browser.until_count(1, &format!(".tabs a[href$='state={state}']")).await;
    }

    cluster.cli_stdout(&["node", "remove", "n1"]).await;
    open_application(&browser, &cluster, id).await;
    browser.click("n1").await;
    browser.until_text("main", &["may have been removed"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn partitions_are_listed_and_each_has_its_queues() {
    let Some(browser) = Browser::start().await else { return };
    let mut cluster = Cluster::start(1, 1).await;
    cluster.cli_stdout(&["label", "create", "gpu", "--exclusive"]).await;
    cluster.add_agent(2, &["--labels=gpu"]).await;
    let labels = ["gpu".parse().unwrap()].into();
    cluster.submit(&JobRequest { labels, memory_mb: 3072, ..cluster.waiting_job(1) }).await;

    browser.open(&cluster.url(1), "/#/nodes").await;
    let rows = ["No label 0 MB of 8 GB", "Label gpu 3 GB of 8 GB 1 of 8"];
    browser.until_text("[data-key=Partitions]", &rows).await;
    browser.click("Label gpu").await;
    browser.until_text("[aria-current], [data-key=root]", &["Label gpu", "3 GB 0 MB 8 GB"]).await;
    browser.click("No label").await;
    browser.until_text("[data-key=root]", &["root 0 MB 0 MB 8 GB"]).await;
    browser.finish().await;
}
