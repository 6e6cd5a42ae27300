//! Tests of the web UI together with what a site puts around it: HAProxy, Kerberos and S3.

use std::fs;

use rustix::process::Signal;

use super::logs::{show_earlier, until_numbers_end_at};
use super::*;
use crate::aggregation::{lose_node, start_with_s3, until_aggregated};
use crate::kerberos::{KerberosSetup, REALM};
use crate::runbooks::Site;

#[tokio::test]
async fn behind_haproxy_a_page_follows_a_log_and_kills_while_servers_fail() {
    let Some(browser) = Browser::start().await else { return };
    let Some(site) = Site::deploy(3).await else { return };
    let file = site.shared_path("go").display().to_string();
    let script =
        format!("echo before; until [ -e {file} ]; do sleep 0.2; done; echo after; sleep 1000");
    let id = site.sh(&format!("heddle run --user nobody --detach -- sh -c '{script}'")).await;
    browser
        .open(&site.balancer().parse().unwrap(), &format!("/#/applications/{}", id.trim()))
        .await;
    browser.sign_in(&fs::read_to_string(site.operator_path("tokens/nobody")).unwrap()).await;
    browser.until_text(".log", &["before"]).await;

    let leader = site.get("/v1/raft").await["leader"].as_u64().unwrap() as u32;
    site.kill_server(leader).await;
    fs::write(file, "").unwrap();
    browser.until_text(".log", &["before after"]).await;
    site.start_server(leader).await;

    let frozen = site.pid(leader, "heddle-server").unwrap();
    signal(frozen, Signal::STOP);
    browser.click("Overview").await;
    browser.until_text("[data-key=Servers]", &["Down", "Leader"]).await;
    signal(frozen, Signal::CONT);
    browser.back().await;
    browser.click("Kill").await;
    browser.click("Kill").await;
    browser.until_text(".heading", &["Killed"]).await;
    browser.until_count(1, ".outage:empty").await;
    browser.finish().await;
}

#[tokio::test]
async fn a_kerberos_ticket_signs_the_browser_in() {
    let Some(mut realms) = KerberosSetup::start().await else { return };
    realms.start_server().await;
    let url = realms.cluster.url(1).with_tls(true);
    let allowed = format!("--auth-server-allowlist={}", realms.cluster.ip);
    let variables = realms.client_variables();
    let Some(browser) = Browser::start_with(&[&allowed], &variables).await else { return };
    browser.open(&url, "/").await;
    browser.until_text(".sign-in", &["needs a token", "kinit"]).await;

    realms.kinit(&format!("ana@{REALM}")).await;
    let (status, job) =
        realms.negotiate(r#"-d '{"command": ["true"], "name": "hers"}'"#, "/v1/jobs").await;
    assert_eq!(status, 201, "{job}");
    browser.reload().await;
    browser.until_text("header", &["Signed in as ana"]).await;
    browser.click("hers").await;
    browser.click("Kill").await;
    browser.until_text("dialog:not(:has(input))", &["hers"]).await;
    browser.click("Kill").await;
    browser.until_text(".heading", &["Killed"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_log_in_s3_is_read_from_its_end_and_downloaded() {
    let Some(browser) = Browser::start().await else { return };
    let Some((mut cluster, _seaweed)) = start_with_s3().await else { return };
    let container =
        cluster.run_one_task(&shell_job("seq 1000000; echo pauses > $LOG_DIRS/gc.log")).await;
    until_aggregated(&cluster, container).await;
    lose_node(&mut cluster);

    open_application(&browser, &cluster, container.application()).await;
    show_earlier(&browser, until_numbers_end_at(&browser, 1_000_000).await).await;
    until_numbers_end_at(&browser, 1_000_000).await;
    browser.click("Download").await;
    assert_eq!(browser.downloaded(&format!("{container}-stdout.txt")).await.len(), 6_888_896);
    browser.click("gc.log").await;
    browser.until_text(".log", &["pauses"]).await;
    browser.finish().await;
}
