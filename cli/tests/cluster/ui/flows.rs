//! Tests of the pages about flows and their runs.

use super::*;

async fn submit_run(cluster: &Cluster, run: &str, job: JobRequest) -> ApplicationId {
    let tags = vec![format!("{}:{run}", timeline::Flow::RUN_TAG)];
    submit_as_ana(cluster, json!(JobRequest { name: Some("etl/daily".into()), tags, ..job })).await
}

#[tokio::test]
async fn a_flow_has_its_runs_and_a_chart_of_each_metric() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    // The second run's id is 2^53 + 1, which a JavaScript number cannot represent exactly.
    for (run, rows) in [("7", 1000.0), ("9007199254740993", 4000.0)] {
        let id = submit_run(&cluster, run, shell_job("true")).await;
        write_metrics(&cluster, id, &[("rows", rows)]).await;
    }
    browser.open(&cluster.url(1), "/#/flows").await;
    browser.click("etl/daily").await;
    let columns = "[...document.querySelectorAll('[data-key=rows] .columns span')]";
    browser
        .until_true(&format!("{columns}.map(it => it.style.height).join() === '25%,100%'"))
        .await;
    browser.click("9007199254740993").await;
    browser.until_text("main", &["rows 4,000", "State Succeeded", "rows=4,000"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn runs_show_their_true_states_and_values() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let first = submit_run(&cluster, "1", shell_job("true")).await;
    submit_run(&cluster, "2", shell_job("exit 1")).await;
    submit_run(&cluster, "3", cluster.waiting_job(1)).await;
    submit_run(&cluster, "4", unschedulable_job("")).await;
    let names = Vec::from_iter((1..=110).map(|number| format!("metric-{number:03}")));
    let many = names.iter().map(|name| (name.as_str(), 1.0));
    write_metrics(&cluster, first, &Vec::from_iter(many.chain([("loss", 0.0004)]))).await;

    browser.open(&cluster.url(1), "/#/flows/ana/etl%2Fdaily").await;
    browser.until_text("tbody", &["1 Succeeded", "2 Failed", "3 Running", "4 Waiting"]).await;
    browser.until_text("[data-key=loss] .columns", &["0.0004 1 2 3 4"]).await;
    browser.until_count(1, "[data-key=loss] .columns span").await;
    let axis = "document.querySelector('[data-key=Duration] .y-axis').innerText";
    browser.until_true(&format!(r"/^(\d+ (ms|s|min)\s+){{2}}0$/.test({axis})")).await;
    browser.until_count(1, "[data-key=metric-050]").await;
    browser.click("Show all 113 metrics").await;
    browser.until_count(110, "[data-key^=metric-]").await;

    browser.open(&cluster.url(1), "/#/flows/ana/etl%2Fdaily/1").await;
    browser.until_text("main", &["loss 0.0004", "loss=0.0004"]).await;
    browser.open(&cluster.url(1), "/#/flows/ana/etl%2Fdaily/4").await;
    browser.until_text("dl", &["State Waiting"]).await;
    browser.finish().await;
}
