//! Tests aggregation with a log store, which keeps whole logs in a folder or in S3.

use super::*;

/// This many lines fill three parts of a multipart upload.
const LINES: usize = 700_000;

async fn assert_whole_logs_outlive_the_node(cluster: &mut Cluster) -> ContainerId {
    let (command, all) = numbered_lines(LINES);
    let id = run_script(cluster, &format!("{command}; echo odd > \"$LOG_DIRS/a b%#1\"")).await;
    until_aggregated(cluster, id).await;
    lose_node(cluster);

    let web = cluster.http(1);
    let (text, position) = read_log_with_position(&web, id, "stdout").await;
    assert!(text == all, "the log differs from what was written");
    assert_eq!(position, format!("dropped 0, next {}, complete true", all.len()));
    assert_eq!(
        read_log_with_position(&web, id, "stdout?offset=6000000&limit=40").await.0,
        all[6_000_000..6_000_040]
    );
    assert_eq!(read_log_with_position(&web, id, "stderr").await.0, "");
    let odd = web.get(&format!("{HISTORY_ROOT}/containers/{id}/logs/a%20b%25%231")).await;
    assert_contains(odd.text, "LogContents:\nodd\n");
    id
}

async fn shorten_retention(cluster: &mut Cluster, mut server: Command) {
    cluster.kill_server(1);
    cluster.servers.insert(1, Daemon::start(&mut server));
    cluster.until_ready(1).await;
    assert_eq!(cluster.cli(&["admin", "retention", "1s"]).await.stdout, "1s\n");
}

async fn start_with_folder_store() -> Cluster {
    let mut cluster = Cluster::unstarted(1, &[]);
    cluster.server_flags.push(format!("--log-store=file://{}", cluster.path("store").display()));
    cluster.start_server(1);
    cluster.start_agent(1);
    cluster.until_ready(1).await;
    cluster
}

#[tokio::test]
async fn whole_logs_go_to_a_folder_and_expire_from_it() {
    let mut cluster = start_with_folder_store().await;
    let id = assert_whole_logs_outlive_the_node(&mut cluster).await;
    let file = cluster.path(&format!("store/{}/{id}/stdout", id.application()));
    assert_eq!(fs::metadata(file).unwrap().len(), 16 * LINES as u64);

    let server = cluster.server_command(1);
    shorten_retention(&mut cluster, server).await;
    until("the log store is empty", async || {
        fs::read_dir(cluster.path("store")).unwrap().count() == 0
    })
    .await;
    assert_eq!(cluster.http(1).get(&format!("/v1/containers/{id}/logs/stdout")).await.status, 502);
}

#[tokio::test]
async fn logs_wait_through_an_outage_of_the_store_and_the_death_of_their_agent() {
    let mut cluster = start_with_folder_store().await;
    let no_retention = ["--keep-logs-containers=0"];
    cluster.agents.clear();
    cluster.start_agent_with(1, &no_retention);
    fs::remove_dir(cluster.path("store")).unwrap();
    fs::write(cluster.path("store"), "not a folder").unwrap();

    let id = run_script(&cluster, "echo precious").await;
    cluster.agents[&1].until_output_contains("cannot aggregate logs").await;
    cluster.agents.clear();
    assert!(cluster.container_folder(id).join("logs/stdout").exists());
    cluster.start_agent_with(1, &no_retention);
    cluster.agents[&1].until_output_contains("cannot aggregate logs").await;

    fs::remove_file(cluster.path("store")).unwrap();
    until("the node has removed its copy of the logs", async || {
        !cluster.container_folder(id).exists()
    })
    .await;
    assert_eq!(read_log_with_position(&cluster.http(1), id, "stdout").await.0, "precious\n");
}

#[tokio::test]
async fn whole_logs_go_to_s3_once_its_credentials_are_right_and_expire_from_it() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let Some(seaweed) = Seaweed::start(&cluster).await else { return };
    let mut wrong = s3_server_command(&cluster, &seaweed.endpoint);
    wrong.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", "a-mistaken-secret");
    cluster.servers.insert(1, Daemon::start(&mut wrong));
    cluster.start_agent(1);
    cluster.until_ready(1).await;
    let early = run_script(&cluster, "echo early").await;
    cluster.agents[&1].until_output_contains("403").await;
    let daemon_logs = cluster.agents[&1].stderr() + &cluster.servers[&1].stderr();
    assert!(
        !daemon_logs.contains(KEY_ID) && !daemon_logs.contains("a-mistaken-secret"),
        "{daemon_logs}"
    );

    let profiles = format!(
        "\u{feff}[other]\r\naws_access_key_id = x\r\n[default]\r\n\
         aws_access_key_id = {KEY_ID}\r\naws_secret_access_key={SECRET_KEY}\r\n"
    );
    fs::write(cluster.path("credentials"), profiles).unwrap();
    let right = |cluster: &Cluster| {
        let mut command = s3_server_command(cluster, &seaweed.endpoint);
        command.arg("--s3-credentials").arg(cluster.path("credentials"));
        command
    };
    cluster.kill_server(1);
    cluster.servers.insert(1, Daemon::start(&mut right(&cluster)));
    until_aggregated(&cluster, early).await;
    let id = assert_whole_logs_outlive_the_node(&mut cluster).await;
    assert_eq!(read_log_with_position(&cluster.http(1), early, "stdout").await.0, "early\n");
    let object = format!("heddle/{}/{id}/stdout", id.application());
    assert!(seaweed.has_object(&object).await);

    let server = right(&cluster);
    shorten_retention(&mut cluster, server).await;
    until("the object is removed", async || !seaweed.has_object(&object).await).await;
}

#[tokio::test]
async fn logs_named_like_errors_reach_s3_and_one_that_is_deleted_there_is_gone() {
    let Some((mut cluster, seaweed)) = start_with_s3().await else { return };
    let (command, all) = numbered_lines(400_000);
    let script = format!("cd $LOG_DIRS; {command} | tee InternalError.log > SlowDown.log");
    let id = run_script(&cluster, &script).await;
    until_aggregated(&cluster, id).await;
    lose_node(&mut cluster);
    let web = cluster.http(1);
    for name in ["InternalError.log", "SlowDown.log"] {
        let reply = web.get(&format!("/v1/containers/{id}/log-files/{name}")).await;
        assert!(reply.text == all, "{name} differs from what was written");
    }

    seaweed.delete_object(&format!("heddle/{}/{id}/SlowDown.log", id.application())).await;
    let gone = web.get(&format!("/v1/containers/{id}/log-files/SlowDown.log")).await;
    assert_eq!((gone.status, &gone.json["code"]), (410, &"logs_gone".into()), "{gone:?}");
    assert_contains(gone.text, "has been deleted from the log store");
    assert_eq!(
        web.get(&format!("{READER_ROOT}/containerlogs/{id}/SlowDown.log")).await.status,
        404
    );
}

#[tokio::test]
async fn a_log_store_that_cannot_work_is_refused_at_once_and_no_secret_is_repeated() {
    let cluster = Cluster::unstarted(1, &[]);
    let nowhere = format!("http://{}:1", cluster.ip);
    let mut half = s3_server_command(&cluster, &nowhere);
    half.arg("--s3-secret-access-key=hush");
    let mut in_the_endpoint =
        s3_server_command(&cluster, &format!("http://id:hush@{}:1", cluster.ip));
    in_the_endpoint.args(["--s3-access-key-id=id", "--s3-secret-access-key=hush"]);
    let with_store = |url| {
        let mut command = cluster.server_command(1);
        command.args(["--log-store", url, "--s3-endpoint", &nowhere]);
        command
    };
    for (command, words) in [
        (s3_server_command(&cluster, &nowhere), "S3 needs credentials"),
        (half, "go together"),
        (in_the_endpoint, "can have no credentials"),
        (with_store("s3://id:hush@logs"), "no credentials or port"),
        (with_store("file:logs"), "absolute path"),
        (with_store("hdfs:///logs"), "s3://bucket/prefix"),
    ] {
        let stderr = startup_error(command).await;
        assert!(stderr.contains(words) && !stderr.contains("hush"), "{stderr}");
    }
}

#[tokio::test]
async fn a_credentials_file_is_read_again_when_it_changes() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let Some(seaweed) = Seaweed::start(&cluster).await else { return };
    let profile =
        |secret| format!("[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key={secret}\n");
    let file = cluster.write_file("credentials", profile("expired"));
    let mut server = s3_server_command(&cluster, &seaweed.endpoint);
    cluster.servers.insert(1, Daemon::start(server.args(["--s3-credentials", &file])));
    cluster.start_agent(1);
    cluster.servers[&1].until_output_contains("cannot use the log store").await;
    let id = run_script(&cluster, "echo kept").await;

    cluster.write_file("credentials", profile(SECRET_KEY));
    until_aggregated(&cluster, id).await;
    lose_node(&mut cluster);
    // A file that is being rewritten leaves the last credentials in force.
    cluster.write_file("credentials", "");
    assert_eq!(read_log_with_position(&cluster.http(1), id, "stdout").await.0, "kept\n");
}
