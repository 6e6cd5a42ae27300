//! Tests of how the web UI shows logs: large ones, growing ones, and those written for a terminal.

use super::*;

const LOG: &str = "document.querySelector('.log')";

/// Waits until the log shows exactly the output of `seq` from some number up to `last`, and returns
/// that number.
pub(super) async fn until_numbers_end_at(browser: &Browser, last: u64) -> u64 {
    browser.until_true(&format!(r"{LOG}.textContent.endsWith('\n{last}\n')")).await;
    let text = browser.evaluate(&format!("{LOG}.textContent")).await;
    let numbers = Vec::from_iter(text.as_str().unwrap().lines().map(|it| it.parse().unwrap_or(0)));
    assert!(numbers.iter().copied().eq(numbers[0]..=last), "a line is missing or damaged");
    numbers[0]
}

/// Clicks for the part of the log before the line `first`, and waits until that part is shown.
pub(super) async fn show_earlier(browser: &Browser, first: u64) {
    browser.click("Show earlier").await;
    browser.until_true(&format!("parseInt({LOG}.textContent) < {first}")).await;
}

#[tokio::test]
async fn a_large_log_opens_at_its_end_and_the_rest_comes_on_request() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let script = r"seq 4000000; printf 'a\0\377' > $LOG_DIRS/heap.bin";
    let container = cluster.run_one_task(&shell_job(script)).await;
    open_application(&browser, &cluster, container.application()).await;
    let first = until_numbers_end_at(&browser, 4_000_000).await;
    browser.until_text(".log-status", &["29.4 MB came before", "End of the log"]).await;
    let reads = "performance.getEntriesByType('resource').filter(it => it.name.includes('/logs/'))";
    let fetched = browser.evaluate(&format!("{reads}.map(it => it.encodedBodySize)")).await;
    assert_eq!(fetched, json!([64 * 1024]));

    show_earlier(&browser, first).await;
    until_numbers_end_at(&browser, 4_000_000).await;
    browser.click("Download").await;
    assert_eq!(browser.downloaded(&format!("{container}-stdout.txt")).await.len(), 30_888_896);
    browser.click("heap.bin").await;
    browser.until_count(1, "[download$='heap.bin']").await;
    browser.click("Download").await;
    assert_eq!(browser.downloaded(&format!("{container}-heap.bin")).await, b"a\0\xff");
    browser.finish().await;
}

#[tokio::test]
async fn earlier_output_ends_where_the_log_was_cut() {
    let Some(browser) = Browser::start().await else { return };
    let mut cluster = Cluster::start_with(1, 1, &["--log-tail-kb=300", "--file-quota-mb=1"]).await;
    let container = cluster.run_one_task(&shell_job("seq 200000")).await;
    crate::aggregation::until_aggregated(&cluster, container).await;
    crate::aggregation::lose_node(&mut cluster);

    open_application(&browser, &cluster, container.application()).await;
    show_earlier(&browser, until_numbers_end_at(&browser, 200_000).await).await;
    browser.until_text(".log-status", &["The first 959 KB were not kept"]).await;
    browser.until_count(0, ".log-status button").await;
    browser.finish().await;
}

#[tokio::test]
async fn a_growing_log_holds_still_while_the_user_reads() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    let script = "after() { until [ -e $HERE/$1 ]; do sleep 0.1; done; }
        seq 50000; after more; seq 50001 51000; after flood; seq 51001 900000";
    open_application(&browser, &cluster, cluster.submit(&cluster.job(1, script)).await).await;
    let first = until_numbers_end_at(&browser, 50_000).await;
    browser.evaluate(&format!("{LOG}.scrollTop = 5000")).await;
    let is_still = format!("{LOG}.scrollTop === 5000 && parseInt({LOG}.textContent) === {first}");

    cluster.write_file("more", "");
    until_numbers_end_at(&browser, 51_000).await;
    assert_eq!(browser.evaluate(&is_still).await, true);
    cluster.write_file("flood", "");
    browser.until_text(".log-status", &["Scroll to the end"]).await;
    assert_eq!(browser.evaluate(&is_still).await, true);

    browser.evaluate(&format!("{LOG}.scrollTop = {LOG}.scrollHeight")).await;
    until_numbers_end_at(&browser, 900_000).await;
    browser.finish().await;
}

#[tokio::test]
async fn colours_and_progress_bars_look_as_in_a_terminal() {
    let Some(browser) = Browser::start().await else { return };
    let cluster = Cluster::start(1, 1).await;
    // The first write ends in the middle of an escape sequence.
    let script = r"printf '\033[1;31merror\033[0m plain\r\n 10%% [#   ]\033[3'
        until [ -e $HERE/go ]; do sleep 0.1; done
        printf '8;2;1;2;3m\r100%% [####]\033[m\n'
        printf 'abcdef\rXY\nlong line\r\033[Kshort\nab\bc\n'
        printf 'a: 1\nb: 1\n\033[2Aa: 2\nb: 2\n\033]0;title\007\033[?25l\033(Bend\n'";
    open_application(&browser, &cluster, cluster.submit(&cluster.job(1, script)).await).await;
    let text = format!("{LOG}.textContent");
    browser.until_true(&format!(r"{text} === 'error plain\n 10% [#   ]'")).await;
    cluster.release_waiting_jobs();
    browser.until_text(".log-status", &["End of the log"]).await;
    assert_eq!(
        browser.evaluate(&text).await,
        "error plain\n100% [####]\nXYcdef\nshort\nac\na: 2\nb: 2\nend\n"
    );
    let styles = "[...document.querySelectorAll('.log span')]
        .map(it => [it.textContent, getComputedStyle(it).color, it.style.fontWeight])";
    assert_eq!(
        browser.evaluate(styles).await,
        json!([["error", "rgb(196, 38, 47)", "bold"], ["100% [####]", "rgb(1, 2, 3)", ""]])
    );
    browser.finish().await;
}
