//! Follows every link in a cluster that has long names, and checks each page that it reaches.

use std::collections::BTreeSet;

use super::*;
use crate::pages::start_master;

/// Lists the text that is outside the window, or outside a box that clips it. Fields and charts of runs
/// are left out, since they scroll by design.
const CUT_OFF: &str = "[...document.querySelectorAll('header *, main *')]
    .filter(it => !it.closest('.columns, .plot, .bar, .skip, input') && it.checkVisibility())
    .filter(it => it.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (getComputedStyle(it).overflowX !== 'visible' && it.scrollWidth > it.clientWidth + 1))
    .map(it => `${it.localName}.${it.className}: ${it.textContent.slice(0, 40)}`)";

/// Lists the links to views, without the tabs, which only filter a view.
const LINKS: &str = "[...document.querySelectorAll('a[href^=\"#/\"]:not(.tabs a)')]
    .map(it => it.getAttribute('href'))";

async fn start_with_long_names() -> Cluster {
    let long = |start: &str| format!("{start}{}", "w".repeat(40));
    let cluster = Cluster::start(1, 1).await;
    let (parent, leaf) = (long("parent"), long("leaf"));
    let queues = format!("[queues.default]\n[queues.{parent}.{leaf}]");
    cluster.cli_stdout(&["queue", "apply", &cluster.write_file("queues.toml", queues)]).await;
    let job = json!({
        "command": ["sh", "-c", "echo $0 $0 $0 >&2; exit 1", long("output")],
        "name": long("job").repeat(3),
        "queue": format!("{parent}.{leaf}"),
        "tags": [long("tag").repeat(2)],
    });
    let target = format!("/v1/jobs?user.name={}", "w".repeat(30));
    cluster.wait_for_end(cluster.http(1).post(&target, job).await.application_id()).await;

    let waiting = submit_as_ana(&cluster, json!(unschedulable_job(&long("waiting")))).await;
    write_metrics(&cluster, waiting, &[(&long("metric").repeat(2), 1.0)]).await;
    start_master(&cluster, "ana", &[]).await;
    let mut spec =
        service_spec(json!({ long("link"): format!("http://127.0.0.1:9/{}", long("")) }));
    (spec["name"], spec["version"]) = (json!(long("shop")), json!(long("v")));
    spec["components"][0]["number_of_containers"] = json!(1);
    spec["components"][0]["volumes"] = json!([{ "name": long("data") }]);
    post_service(&cluster, "", spec).await;
    until("the service has volumes", async || {
        !cluster.client.volumes(&Default::default()).await.unwrap().items.is_empty()
    })
    .await;
    cluster.until_outbox_is_empty().await;
    cluster
}

#[tokio::test]
async fn every_link_leads_to_a_page_that_fits_a_phone_and_a_desktop() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = start_with_long_names().await;
    let (mut seen, mut unvisited) = (BTreeSet::from(["#/".to_owned()]), vec!["#/".to_owned()]);
    while let Some(view) = unvisited.pop() {
        browser.open(&cluster.url(1), &format!("/{view}")).await;
        browser.until_loaded().await;
        let alerts =
            "[...document.querySelectorAll('[role=alert]')].map(it => it.innerText).join('')";
        assert_eq!(browser.evaluate(alerts).await, "", "{view}");
        assert_ne!(
            browser.evaluate("document.querySelector('h1').innerText").await,
            "No such page"
        );
        for width in [360, 1024, 1280] {
            browser.set_width(width).await;
            assert_eq!(browser.evaluate(CUT_OFF).await, json!([]), "{view} at {width} pixels");
        }
        let links: Vec<String> = serde_json::from_value(browser.evaluate(LINKS).await).unwrap();
        unvisited.extend(links.into_iter().filter(|link| seen.insert(link.clone())));
    }
    for section in ["applications/application_", "nodes/n1", "services/ana/", "flows/ana/", "usage"]
    {
        assert!(seen.iter().any(|view| view.contains(section)), "{section} is not in {seen:?}");
    }
    browser.finish().await;
}
