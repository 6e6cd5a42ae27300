//! Tests that files survive the loss of servers, and that crashes leave none behind.

use std::io::Write;

use super::*;

/// Runs a job with an input, an output and a log, and returns its id.
async fn run_with_all_kinds(cluster: &Cluster) -> String {
    let input = format!("--file={}", write_data(cluster, "data", 2 * MB));
    let id = run_to_success(cluster, &[&input, "--output=data"], "seq 100000").await;
    until_aggregated(cluster, cluster.containers(id.parse().unwrap()).await[0].id).await;
    id
}

async fn assert_all_kinds_are_kept(cluster: &mut Cluster, id: &str) {
    lose_node(cluster);
    assert_same_bytes(copy(cluster, id, "home").await.join("0/data"), cluster.path("data"));
    assert_eq!(cluster.cli_stdout(&["logs", id]).await.lines().count(), 100_000);
    cluster.start_agent(2);
    let rerun = cluster.cli_stdout(&["app", "rerun", "--detach", id]).await;
    cluster.wait_for_success(rerun.trim().parse().unwrap()).await;
}

#[tokio::test]
async fn files_reach_a_server_that_was_down_and_outlive_the_replacement_of_every_server() {
    let mut cluster = Cluster::start_with(3, 1, &["--node-timeout=3s"]).await;
    cluster.kill_server(3);
    let id = run_with_all_kinds(&cluster).await;
    assert_eq!(copies_on(&cluster, 1).len(), 3);
    cluster.kill_server(1);
    cluster.start_server(3);
    until("the server has every file", async || copies_on(&cluster, 3).len() == 3).await;

    cluster.join_server(4, 2, &["--replace=1"]);
    cluster.until_members_are(&[2, 3, 4]).await;
    cluster.join_server(5, 4, &["--replace=2"]);
    cluster.until_members_are(&[3, 4, 5]).await;
    cluster.join_server(6, 4, &["--replace=3"]);
    cluster.until_members_are(&[4, 5, 6]).await;
    assert_eq!([copies_on(&cluster, 2), copies_on(&cluster, 3)], [[""; 0]; 2]);
    cluster.servers.retain(|&id, _| id > 3);
    cluster.kill_server(4);
    cluster.client = cluster.client_for_server(5);
    let server = format!("--server={}", cluster.url(5));
    cluster.cli_stdout(&["cp", &server, &id, cluster.path("home").to_str().unwrap()]).await;
    assert_same_bytes(cluster.path("home/0/data"), cluster.path("data"));
    lose_node(&mut cluster);
    assert_eq!(cluster.cli_stdout(&["logs", &server, &id]).await.lines().count(), 100_000);
}

#[tokio::test]
async fn a_damaged_copy_is_never_taken_for_the_file() {
    let mut cluster = Cluster::start_with(3, 1, &["--node-timeout=3s"]).await;
    let id = run_with_all_kinds(&cluster).await;
    for server in [1, 2] {
        until("the server has every file", async || copies_on(&cluster, server).len() == 3).await;
        for name in copies_on(&cluster, server) {
            let path = cluster.path(&format!("server-{server}/files/{name}"));
            let mut bytes = fs::read(&path).unwrap();
            if bytes.len() > MB {
                bytes[MB] ^= 1;
                fs::write(path, bytes).unwrap();
            }
        }
    }
    assert_all_kinds_are_kept(&mut cluster, &id).await;
    let rerun = copy(&cluster, "2", "again").await;
    assert_same_bytes(rerun.join("0/data"), cluster.path("data"));
}

#[tokio::test]
async fn an_upload_that_breaks_off_leaves_nothing_behind() {
    let mut cluster = Cluster::start(3, 0).await;
    let begin_upload = async |cluster: &Cluster| {
        let mut socket = std::net::TcpStream::connect(cluster.url(1).authority()).unwrap();
        let head = format!(
            "PUT /v1/files/{} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MB}\r\n\r\nbytes",
            FileDigest::of(b"")
        );
        socket.write_all(head.as_bytes()).unwrap();
        until("every server has a draft", async || {
            (1..=3).all(|it| copies_on(cluster, it).len() == 1)
        })
        .await;
        socket
    };
    let is_empty = async |cluster: &Cluster| {
        used(cluster).await.total() == 0 && (1..=3).all(|it| copies_on(cluster, it).is_empty())
    };
    drop(begin_upload(&cluster).await);
    until("the client's upload is cleaned up", async || is_empty(&cluster).await).await;

    let _socket = begin_upload(&cluster).await;
    cluster.kill_server(1);
    cluster.start_server(1);
    until("the crashed server's upload is cleaned up", async || is_empty(&cluster).await).await;
}

#[tokio::test]
async fn a_backup_and_a_recovery_have_the_files() {
    for is_from_backup in [true, false] {
        let mut cluster = Cluster::start_with(1, 1, &["--node-timeout=3s"]).await;
        let id = run_with_all_kinds(&cluster).await;
        let [backup, data, old] =
            ["backup", "server-1", "old"].map(|it| cluster.path(it).display().to_string());
        cluster.cli_stdout(&["admin", "backup", &backup]).await;
        cluster.kill_server(1);
        fs::rename(&data, &old).unwrap();
        let source: &[&str] =
            if is_from_backup { &["restore", &backup] } else { &["recover", "--from", &old] };
        stdout_of(&mut heddle([&["admin"][..], source, &["--id=1", "--data-dir", &data]].concat()))
            .await;
        cluster.start_server(1);
        cluster.until_ready(1).await;
        assert_all_kinds_are_kept(&mut cluster, &id).await;
    }
}

#[tokio::test]
async fn a_folder_holds_all_three_kinds_until_they_expire() {
    let mut cluster = Cluster::unstarted(1, &["--node-timeout=3s"]);
    let store = cluster.path("store");
    cluster.server_flags.push(format!("--log-store=file://{}", store.display()));
    let mut cluster = cluster.start_daemons(1).await;
    let id = run_with_all_kinds(&cluster).await;
    assert_eq!(
        (files_in(&store).len(), copies_on(&cluster, 1).len()),
        (3, 0),
        "{:?}",
        files_in(&store)
    );
    assert_all_kinds_are_kept(&mut cluster, &id).await;
    cluster.cli_stdout(&["admin", "retention", "1s"]).await;
    until("the folder is empty", async || files_in(&store).is_empty()).await;
}

#[tokio::test]
async fn s3_holds_all_three_kinds() {
    let Some((mut cluster, _seaweed)) = crate::aggregation::start_with_s3().await else { return };
    let input = format!("--file={}", write_data(&cluster, "data", 12 * MB));
    let id = run_to_success(&cluster, &[&input, "--output=data"], "seq 1000").await;
    until_aggregated(&cluster, cluster.containers(id.parse().unwrap()).await[0].id).await;
    lose_node(&mut cluster);
    assert_same_bytes(copy(&cluster, &id, "home").await.join("0/data"), cluster.path("data"));
    assert_eq!(cluster.cli_stdout(&["logs", &id]).await.lines().count(), 1000);
    assert_eq!(copies_on(&cluster, 1), [""; 0]);
}
