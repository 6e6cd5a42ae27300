//! Tests of the requests that a daemon refuses: from foreign origins, over its limits on
//! connections and requests, or while its disk is short of space.

use heddle_api::NodeState;
use heddle_api::agent::{POLL_PATH, REPORT_PATH};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::agent::wrap_in_shell;
use crate::support::*;

async fn connect_and_send(cluster: &Cluster, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(cluster.url(1).authority()).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_page_of_another_site_neither_submits_nor_reads() {
    let cluster = Cluster::start_with(3, 1, &["--allowed-hosts=Heddle.example.org"]).await;
    let (server, job) = (cluster.http(cluster.follower().await), json!(shell_job("true")));
    for (header, value, code) in [
        ("origin", "http://evil.example", "foreign_origin"),
        ("origin", "null", "foreign_origin"),
        ("host", "evil.example:8088", "foreign_host"),
    ] {
        let page = server.with_header(header, value);
        for reply in [page.post("/v1/applications", &job).await, page.get("/v1/applications").await]
        {
            assert_eq!((reply.status, reply.json["code"].as_str()), (403, Some(code)), "{value}");
        }
        assert_eq!(
            cluster
                .agent_http(1)
                .with_header(header, value)
                .get("/ws/v1/node/containers")
                .await
                .status,
            403
        );
    }
    let balanced = server
        .with_header("host", "heddle.example.org")
        .with_header("origin", "http://heddle.example.org");
    let as_curl_does = server.with_header("content-type", "application/x-www-form-urlencoded");
    for web in [balanced, as_curl_does] {
        cluster.wait_for_success(web.post("/v1/applications", &job).await.application_id()).await;
    }
}

#[tokio::test]
async fn allowed_hosts_is_checked_only_by_the_server_that_receives_the_request() {
    let mut cluster = Cluster::start(3, 0).await;
    let id = cluster.follower().await;
    cluster.kill_server(id);
    let restarted = Daemon::start(cluster.server_command(id).arg("--allowed-hosts=only.example"));
    cluster.servers.insert(id, restarted);
    cluster.until_ready(id).await;
    let web = cluster
        .http(id)
        .with_header("host", "only.example")
        .with_header("origin", "http://only.example");
    web.post("/v1/applications", json!(shell_job("true"))).await.application_id();
}

#[tokio::test]
async fn an_oversized_body_is_refused_unread_and_slow_headers_close_the_connection() {
    let cluster = Cluster::start_with(1, 0, &["--header-timeout=1s"]).await;
    let head = "POST /v1/applications HTTP/1.1\r\nhost: localhost\r\n";
    let mut reply = [0; 12];
    let mut large =
        connect_and_send(&cluster, &format!("{head}content-length: 999999999\r\n\r\n")).await;
    large.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 413");

    let (mut slow, mut rest) = (connect_and_send(&cluster, head).await, Vec::new());
    let closed = tokio::time::timeout(WAIT_TIMEOUT / 3, slow.read_to_end(&mut rest)).await;
    assert!(closed.is_ok(), "the connection is still open");
}

#[tokio::test]
async fn a_user_with_too_many_requests_open_holds_up_no_other() {
    let cluster = Cluster::start_with(1, 0, &["--max-requests-per-user=2"]).await;
    let (id, web) = (cluster.submit(&shell_job("true")).await, cluster.http(1));
    let poll = format!(
        "GET /v1/applications/{id}?wait=60s&user.name=ana HTTP/1.1\r\nhost: localhost\r\n\r\n"
    );
    let mut polls = Vec::new();
    until("ana is refused", async || {
        polls.push(connect_and_send(&cluster, &poll).await);
        web.get("/v1/nodes?user.name=ana").await.status == 429
    })
    .await;
    assert_eq!(web.get("/v1/nodes?user.name=bo").await.status, 200);
    drop(polls);
    until("ana is served", async || web.get("/v1/nodes?user.name=ana").await.status == 200).await;
}

#[tokio::test]
async fn with_every_permit_taken_clients_are_refused_and_agents_and_peers_get_in() {
    let mut cluster = Cluster::start_with(3, 0, &["--max-connections=8"]).await;
    let mut idle_connections = Vec::new();
    until("a client is refused", async || {
        idle_connections.push(
            connect_and_send(&cluster, "GET /v1/raft HTTP/1.1\r\nhost: localhost\r\n\r\n").await,
        );
        let reply = cluster.http(1).get("/v1/raft").await;
        reply.status == 503 && reply.json["code"] == "overloaded"
    })
    .await;
    // Server 1 has no connection permit left. The agent knows only server 1, and the restarted
    // server 2 needs server 1 for a quorum.
    cluster.start_agent(1);
    let agent = cluster.agent_http(1);
    until("the agent is ready", async || agent.get("/readyz").await.status == 200).await;
    cluster.kill_server(3);
    cluster.kill_server(2);
    cluster.start_server(2);
    cluster.until_ready(2).await;
    drop(idle_connections);
    cluster.until_node_is(1, NodeState::Running).await;
}

#[tokio::test]
async fn a_server_that_is_short_of_descriptors_keeps_only_the_agents_polls_alive() {
    let mut cluster = Cluster::start(1, 0).await;
    cluster.kill_server(1);
    let mut limited = wrap_in_shell("ulimit -n 600; exec", &cluster.server_command(1));
    let _server = Daemon::start(&mut limited);
    cluster.until_ready(1).await;
    let mut kept = Vec::new();
    let mut is_kept_alive = async |path: &str| {
        let request =
            format!("POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n\r\n");
        let (mut socket, mut head) = (connect_and_send(&cluster, &request).await, [0; 4096]);
        let length = socket.read(&mut head).await.unwrap();
        kept.push(socket);
        !String::from_utf8_lossy(&head[..length]).contains("connection: close")
    };
    for number in 0..350 {
        let is_kept = is_kept_alive(REPORT_PATH).await;
        assert!(is_kept == (number < 300) || (295..305).contains(&number), "{number}");
    }
    assert!(is_kept_alive(POLL_PATH).await);
}

#[tokio::test]
async fn a_cluster_that_is_short_of_disk_takes_no_new_work_and_keeps_what_it_has() {
    let mut cluster = Cluster::start(1, 0).await;
    let [kept, unwanted] =
        [cluster.submit(&shell_job("true")).await, cluster.submit(&shell_job("true")).await];
    cluster.kill_server(1);
    let short = Daemon::start(cluster.server_command(1).arg("--min-free-disk-mb=4000000000"));
    until("work is refused", async || {
        cluster.http(1).post("/v1/applications", "{}").await.json["code"] == "disk_full"
    })
    .await;
    assert_contains(cluster.cli_stdout(&["admin", "status"]).await, "short of disk");
    cluster.cli_stdout(&["app", "kill", &unwanted.to_string()]).await;

    drop(short);
    let cluster = cluster.start_daemons(1).await;
    cluster.wait_for_success(kept).await;
    cluster.run_to_success(&shell_job("true")).await;
}
