//! Tests of the manual's pages that assume a running cluster. All `sh` blocks of a page run in one
//! shell.

use std::fs;

use heddle_api::Lookup;

use super::runner::PageRunner;
use crate::images::{Images, Registry};
use crate::support::*;

async fn run_page(cluster: &Cluster, page: &Markdown) {
    assert_contains(&page.text, "\n#> ");
    let script = page.script(&[]).replace("127.0.0.1", &cluster.ip);
    PageRunner::new(cluster).run_script(&script).await;
}

/// Runs the page at `docs/{page}.md` on a cluster with one server and one node.
async fn run_on_small_cluster(page: &str) {
    run_page(&Cluster::start(1, 1).await, &Markdown::read_page(&format!("docs/{page}.md"))).await;
}

#[tokio::test]
async fn jobs() {
    run_on_small_cluster("users/jobs").await;
}

#[tokio::test]
async fn sweeps() {
    run_on_small_cluster("users/sweeps").await;
}

#[tokio::test]
async fn schedules() {
    run_on_small_cluster("users/schedules").await;
}

#[tokio::test]
async fn gangs() {
    run_on_small_cluster("users/gangs").await;
}

#[tokio::test]
async fn queues() {
    let (cluster, page) =
        (Cluster::start(1, 1).await, Markdown::read_page("docs/operators/queues.md"));
    let (file, samples) = (cluster.path("queues.toml"), page.code_blocks("toml"));
    let [queues, rules, partitions] = samples[..] else { panic!("{samples:?}") };
    fs::write(&file, partitions).unwrap();
    cluster.cli_stdout(&["queue", "apply", "--dry-run", file.to_str().unwrap()]).await;
    fs::write(&file, queues).unwrap();
    run_page(&cluster, &page).await;

    // The placement rules go at the end of the same file.
    fs::write(&file, [queues, rules].concat()).unwrap();
    cluster.cli_stdout(&["queue", "apply", file.to_str().unwrap()]).await;
    let id = cluster.cli_stdout(&["run", "--detach", "--user=ana", "--name=nightly", "true"]).await;
    assert_contains(cluster.cli_stdout(&["app", "status", id.trim()]).await, "etl.nightly");
    assert_contains(cluster.cli_error(&["run", "--detach", "--user=guest", "true"]).await, "rule");
}

#[tokio::test]
async fn masters() {
    let (cluster, page) =
        (Cluster::start(1, 1).await, Markdown::read_page("docs/users/masters.md"));
    fs::write(cluster.path("master.py"), page.code_blocks("python")[0]).unwrap();
    run_page(&cluster, &page).await;
}

#[tokio::test]
async fn services() {
    let (cluster, page) =
        (Cluster::start(1, 1).await, Markdown::read_page("docs/users/services.md"));
    run_page(&cluster, &page).await;
    serde_json::from_str::<Lookup>(page.code_blocks("json")[0]).unwrap();
}

#[tokio::test]
async fn volumes() {
    run_on_small_cluster("users/volumes").await;
}

#[tokio::test]
async fn images() {
    let (Some(images), Some(registry)) = (Images::new(), Registry::open()) else { return };
    let image = registry.push("busybox:1.37", &images.version("")).await.to_string();
    let script =
        Markdown::read_page("docs/users/images.md").script(&[]).replace("busybox:1.37", &image);
    let cluster = Cluster::start(1, 1).await;
    PageRunner::new(&cluster).run_script(&script).await;
}

#[tokio::test]
async fn exec() {
    run_on_small_cluster("users/exec").await;
}

#[tokio::test]
async fn placement() {
    run_on_small_cluster("users/placement").await;
}

#[tokio::test]
async fn timeline() {
    run_page(&Cluster::start(3, 1).await, &Markdown::read_page("docs/users/timeline.md")).await;
}

#[tokio::test]
async fn from_slurm() {
    run_on_small_cluster("users/from-slurm").await;
}

#[tokio::test]
async fn from_nomad() {
    run_on_small_cluster("users/from-nomad").await;
}

#[tokio::test]
async fn from_yarn() {
    run_on_small_cluster("users/from-yarn").await;
}

#[tokio::test]
async fn files() {
    run_on_small_cluster("users/files").await;
}

#[tokio::test]
async fn logs() {
    run_on_small_cluster("users/logs").await;
}

#[tokio::test]
async fn agents() {
    run_on_small_cluster("operators/agents").await;
}

#[tokio::test]
async fn system_services() {
    run_on_small_cluster("operators/system-services").await;
}

#[tokio::test]
async fn api_reference() {
    run_on_small_cluster("reference/api").await;
}

#[tokio::test]
async fn master_reference() {
    run_on_small_cluster("reference/masters").await;
}

#[tokio::test]
async fn timeline_reference() {
    run_on_small_cluster("reference/timeline").await;
}

#[tokio::test]
async fn operations() {
    let page = Markdown::read_page("docs/operators/operations.md");
    run_page(&Cluster::start(3, 1).await, &page).await;
}
