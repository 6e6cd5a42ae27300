//! Tests that each page shows the cluster's state, and updates when the state changes.

use super::*;

#[tokio::test]
async fn every_file_is_served_as_it_is_in_the_source() {
    let cluster = Cluster::start(1, 0).await;
    let (web, root) = (cluster.http(1), concat!(env!("CARGO_MANIFEST_DIR"), "/../http/ui/src"));
    let files = walkdir::WalkDir::new(root).into_iter().map(Result::unwrap);
    for file in files.filter(|entry| entry.file_type().is_file()) {
        let targets = match &file.path().to_str().unwrap()[root.len()..] {
            "/index.html" => vec!["/".into(), "/cluster".into()],
            name => vec![format!("/ui{name}")],
        };
        for target in targets {
            let reply = web.get(&target).await;
            assert_eq!(reply.text, std::fs::read_to_string(file.path()).unwrap(), "{target}");
            assert_contains(reply.header("content-security-policy"), "default-src 'none'");
        }
    }
    assert_eq!(web.get("/ui/../package.json").await.status, 404);
}

#[tokio::test]
async fn the_cluster_its_queues_nodes_and_services_are_shown() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start_with(1, 1, &["--cluster-name=north"]).await;
    until("it has a name", async || cluster.client.status().await.unwrap().cluster_name.is_some())
        .await;
    browser.open(&cluster.url(1), "/cluster").await;
    browser.until_text("header", &["north"]).await;
    browser
        .until_text("main", &["Memory 0 MB of 8 GB", "Leader", "1 of 1", "Nothing has run"])
        .await;

    cluster.submit(&JobRequest { memory_mb: 3072, ..cluster.waiting_job(3) }).await;
    browser.until_text("main", &["Memory 6 GB of 8 GB", "2 of 3 running"]).await;
    browser.until_true("document.querySelector('.plot .busy polyline').points.length > 1").await;

    browser.click("Queues").await;
    browser.until_text("[data-key=default]", &["default 6 GB 3 GB 7.2 GB 8 GB 1 0"]).await;
    let widths = "[...document.querySelectorAll('[data-key=default] .bar span')]";
    let widths = browser.evaluate(&format!("{widths}.map(it => it.style.width)")).await;
    assert_eq!(widths, json!(["75%", "25%"]));
    browser.click("Vcores").await;
    browser.until_text("[data-key=default]", &["default 2 1 7 8"]).await;

    browser.click("Nodes").await;
    browser.until_text("tbody", &["n1", "Running", "6 GB of 8 GB", "2 of 8"]).await;
    browser.click("n1").await;
    browser.until_text("main", &["Containers 2", "default-rack"]).await;

    let web = cluster.http(1);
    post_service(&cluster, "", service_spec(json!({}))).await;
    browser.click("Services").await;
    browser.until_text("tbody", &["shop Stable ana v7 web 2 of 2 ready"]).await;
    browser.click("shop").await;
    let instance = &web.get("/v1/registry/ana/shop").await.json["instances"][1];
    let row = format!("web-1 Ready http {}:{} n1", cluster.ip, instance["ports"]["http"]);
    browser.until_text("tbody", &[&row]).await;

    post_service(&cluster, "/ana/shop/flex", json!({ "components": { "web": 1 } })).await;
    browser.click("Applications").await;
    browser.until_text("tbody", &["1 of 1 ready"]).await;

    for (view, words) in [("/#/nodes/n9", "no node n9"), ("/#/constructor", "No such page")] {
        browser.open(&cluster.url(1), view).await;
        browser.until_text("main", &[words]).await;
    }
    browser.finish().await;
}
