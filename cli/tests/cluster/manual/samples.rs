//! Tests of the manual's samples that are whole files or requests, which no command on their page
//! uses.

use std::fs;
use std::net::TcpListener;

use heddle_api::{JobRequest, MasterOptions};
use serde_json::Value;

use crate::support::*;

/// Saves a page's first code block in `language` to a file, with each of `hosts` replaced by the
/// test's address. Returns the file's path.
fn save_sample(cluster: &Cluster, page: &str, language: &str, hosts: &[&str]) -> String {
    let sample = Markdown::read_page(page).code_blocks(language)[0].to_owned();
    let sample = hosts.iter().fold(sample, |text, host| text.replace(host, &cluster.ip));
    let sample = sample.replace("/var/lib/heddle", cluster.path("data").to_str().unwrap());
    let file = cluster.path(&format!("sample.{language}"));
    fs::write(&file, sample).unwrap();
    file.display().to_string()
}

#[tokio::test]
async fn a_server_starts_from_the_configuration_file() {
    let scratch = Cluster::unstarted(1, &[]);
    let file = save_sample(&scratch, "docs/reference/configuration.md", "toml", &["127.0.0.1"]);
    let _server = Daemon::start(&mut heddle(["server", "--stop-with-parent", "--config", &file]));
    let web = HttpClient::new(format!("{}:8088", scratch.ip).parse().unwrap());
    until("the server is ready", async || web.get("/readyz").await.status == 200).await;
}

/// A server validates the whole file before it binds its port, and sets up no service until it has
/// the port. Failing to listen therefore shows that the file is valid, without running any service.
#[tokio::test]
async fn a_server_accepts_the_file_of_auxiliary_services() {
    let scratch = Cluster::unstarted(1, &[]);
    let hosts = ["tools.example.com", "alerts.example.com"];
    let file = save_sample(&scratch, "docs/operators/auxiliary-services.md", "toml", &hosts);
    let _taken = TcpListener::bind(scratch.url(1).authority()).unwrap();
    let server = Daemon::start(scratch.server_command(1).args(["--auxiliary-file", &file]));
    assert_contains(server.wait_for_exit().await.stderr, "cannot listen on");
}

/// The cluster has no agent, so the service's artifact is never fetched.
#[tokio::test]
async fn the_yarnfile_makes_a_service_with_no_warning() {
    let cluster = Cluster::start(1, 0).await;
    let file = save_sample(&cluster, "docs/reference/service-specs.md", "json", &["files.example"]);
    let shown = cluster.cli_stdout(&["service", "create", &file]).await;
    assert_contains(&shown, "web 0/3");
    assert!(!shown.contains("Warning"), "{shown}");
}

#[tokio::test]
async fn the_call_to_allocate_asks_for_four_containers() {
    let (cluster, page) =
        (Cluster::start(1, 1).await, Markdown::read_page("docs/reference/masters.md"));
    let master = Some(MasterOptions { unmanaged: true, ..MasterOptions::default() });
    let id = cluster.submit(&JobRequest { master, ..JobRequest::new([""; 0]) }).await;
    let token = cluster.client.master_token(id).await.unwrap();
    let web = cluster.http(1).with_token(&token.to_string());
    for (call, body) in [("register", "{}"), ("allocate", page.code_blocks("json")[0])] {
        let reply = web.post(&format!("/v1/master/{call}"), body).await;
        assert_eq!(reply.status, 200, "{reply:?}");
    }
    until("the application has four containers", async || cluster.containers(id).await.len() == 4)
        .await;
}

#[tokio::test]
async fn the_sample_error_matches_a_servers_reply() {
    let (cluster, page) =
        (Cluster::start(1, 0).await, Markdown::read_page("docs/reference/api.md"));
    let reply =
        cluster.http(1).post("/v1/jobs", r#"{"command": ["true"], "queue": "nightly"}"#).await;
    assert_eq!(reply.json, page.section("Errors").code_blocks("json")[0].parse::<Value>().unwrap());
}
