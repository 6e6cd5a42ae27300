//! Tests that the web UI renders users' text as text, never as markup or as an unsafe link.

use super::*;

const MARKUP: &str = r#""><img class=planted src=x onerror=alert(1)>&amp;"#;

#[tokio::test]
async fn names_tags_diagnostics_logs_and_metrics_stay_text() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let command = ["sh", "-c", "echo \"$0\"; exec sleep 1000", MARKUP];
    let job = json!({ "command": command, "name": MARKUP, "tags": [MARKUP] });
    let id = submit_as_ana(&cluster, job).await;
    write_metrics(&cluster, id, &[(MARKUP, 1.0)]).await;
    let stays_text = async |places: &[&str]| {
        for place in places {
            browser.until_text(place, &[MARKUP]).await;
        }
        assert_eq!(browser.evaluate("document.querySelector('.planted')").await, Value::Null);
    };

    browser.open(&cluster.url(1), &format!("/#/applications/{id}")).await;
    stays_text(&["h1", ".chip", ".log"]).await;
    cluster.client.kill(id, &KillRequest { reason: Some(MARKUP.into()) }).await.unwrap();
    stays_text(&[".notice"]).await;
    browser.click("Applications").await;
    stays_text(&["tbody a", "tbody small"]).await;
    browser.click("Flows").await;
    browser.until_text("h1", &["Flows"]).await;
    stays_text(&["tbody a"]).await;
    browser.press(&format!("j{ENTER}")).await;
    stays_text(&["h1", "h2"]).await;
    assert_eq!(browser.errors().await, [""; 0]);

    // If a page did assign a string as markup, the Trusted Types policy would make the browser
    // refuse it.
    let assign_markup =
        "(() => { try { document.body.innerHTML = '<b>' } catch (it) { return it.name } })()";
    assert_eq!(browser.evaluate(assign_markup).await, "TypeError");
    assert_contains(browser.errors().await.concat(), "Trusted");
    browser.finish().await;
}

#[tokio::test]
async fn only_http_and_https_addresses_become_links() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 0).await;
    let addresses = [
        ("http://127.0.0.1:9/job", 1),
        ("HTTPS://127.0.0.1:9/", 1),
        ("javascript:alert(1)//http://", 0),
        ("data:text/html,hello", 0),
        ("//127.0.0.1:9/", 0),
    ];
    for (address, links) in addresses {
        let (id, _) = register_master(&cluster, "YARN", json!({ "tracking_url": address })).await;
        open_application(&browser, &cluster, id).await;
        browser.until_text("main", &[&format!("Tracking URL {address}"), "Attempts"]).await;
        browser.until_count(links, "main a:not([href^='#'], [download])").await;
    }

    let spec = service_spec(json!({ "good": addresses[0].0, "bad": addresses[2].0 }));
    post_service(&cluster, "", spec).await;
    browser.open(&cluster.url(1), "/#/services/ana/shop").await;
    browser.until_text("main", &[addresses[0].0, addresses[2].0]).await;
    browser.until_count(1, "main a:not([href^='#'], [download])").await;
    browser.finish().await;
}
