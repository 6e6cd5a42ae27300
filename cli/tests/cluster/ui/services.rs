//! Tests of the pages about services.

use super::*;

#[tokio::test]
async fn a_service_shows_its_versions_its_volumes_and_that_it_has_ended() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let mut spec = service_spec(json!({ "home": "http://127.0.0.1:9/" }));
    spec["components"][0]["volumes"] = json!([{ "name": "data" }]);
    spec["components"][0]["configuration"]["properties"] =
        json!({ "heddle.rolling.drain-ms": 0, "heddle.rolling.settle-ms": 0 });
    post_service(&cluster, "", &spec).await;
    browser.open(&cluster.url(1), "/#/services/ana/shop").await;
    browser.until_text(".heading", &["Stable"]).await;
    browser.until_text("[data-key=Volumes]", &["web-1 Attached n1", "data"]).await;

    (spec["version"], spec["components"][0]["launch_command"]) =
        (json!("v8"), json!("exec sleep 2000"));
    post_service(&cluster, "/ana/shop/upgrade?canary=1", &spec).await;
    browser.until_text("[data-key=Versions]", &["v8 Awaits promotion 1 v7 Current 1"]).await;
    post_service(&cluster, "/ana/shop/promote", "").await;
    browser.until_text("[data-key=Versions]", &["v8 Current 2 v7 Earlier"]).await;

    post_service(&cluster, "/ana/shop/stop", "").await;
    browser.until_text("[data-key=Components]", &["web Stopped"]).await;
    browser.until_count(0, ".meter, main a:not([href^='#'])").await;
    browser.open(&cluster.url(1), "/#/nodes/n1").await;
    browser.until_text("[data-key=Volumes]", &["web-0 Attached shop"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_crashing_service_shows_the_log_of_its_last_crash() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let crashing = |name: &str, properties: Value| {
        let mut spec = service_spec(json!({}));
        let component = &mut spec["components"][0];
        component["number_of_containers"] = json!(1);
        component["launch_command"] = json!("echo port is taken >&2; exit 3");
        component["configuration"] = json!({ "properties": properties });
        spec["name"] = json!(name);
        spec
    };
    // During this pause the instance has its next container, in which nothing has run.
    let pause = json!({ "yarn.service.container-failure.retry-interval-ms": 3_600_000 });
    post_service(&cluster, "", crashing("shop", pause)).await;
    browser.open(&cluster.url(1), "/#/services/ana/shop").await;
    browser.until_text("main", &["Last crash of web-0", "port is taken", "web Crashing"]).await;
    browser.click("web-0").await;
    browser.until_text("main", &["web-0 Failed", "Exit status 3", "port is taken"]).await;

    let no_retries = json!({
        "yarn.service.container-failure.retry.max": 0,
        "yarn.service.container-failure-per-component.threshold": 1,
    });
    post_service(&cluster, "", crashing("doomed", no_retries)).await;
    browser.open(&cluster.url(1), "/#/services/ana/doomed").await;
    browser.until_text("main", &["web Failed", "Last crash of web-0", "port is taken"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_bad_file_of_a_system_service_is_shown_and_the_admin_sees_why() {
    let Some(browser) = Browser::start().await else { return };
    let mut cluster = Cluster::unstarted(1, &[]);
    cluster.write_file("system/README", "The files of system services go here.");
    cluster.server_flags.push(format!("--system-services={}", cluster.path("system").display()));
    let cluster = cluster.start_daemons(0).await;

    browser.open(&cluster.url(1), "/#/services").await;
    cluster.write_file("system/broken.json", "{");
    browser.until_text(".notice.bad", &["broken.json: only the admin may see why"]).await;
    browser.open(&cluster.url(1), &format!("/?user.name={}#/services", admin_name())).await;
    browser.until_text(".notice.bad", &["broken.json", "line 1"]).await;
    cluster.write_file("system/broken.json", service_spec(json!({})));
    browser.until_count(0, ".notice.bad").await;
    browser.until_text("main", &["shop"]).await;
    browser.finish().await;
}
