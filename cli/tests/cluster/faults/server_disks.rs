//! Tests in which servers' disks are slow, small or damaged.

use heddle_api::{Base64, JobRequest, LocalFile};
use serde_json::json;

use super::*;

#[tokio::test]
async fn with_slow_syncs_a_new_leader_is_elected_and_work_is_done() {
    let mut cluster = start_with_fault_library(Cluster::unstarted(3, &[]), 3).await;
    cluster.add_agent(1, &[]).await;
    fs::write(cluster.path("sync-ms"), "200").unwrap();
    cluster.kill_server(cluster.leader().await);
    cluster.run_to_success(&cluster.job(1, "true")).await;
    fs::write(cluster.path("sync-ms"), "1000").unwrap();
    cluster.run_to_success(&cluster.job(1, "true")).await;
}

async fn start_with_small_server_disk(
    megabytes: u32,
    flags: &[&str],
) -> Option<(SmallDisk, Cluster)> {
    let cluster = Cluster::unstarted(1, flags);
    Some((SmallDisk::mount(cluster.path("server-1"), megabytes)?, cluster.start_daemons(1).await))
}

#[tokio::test]
async fn jobs_that_have_ended_leave_no_shipped_files_on_a_servers_disk() {
    // Each shard's log takes 16 MB. With four, too little would be left for a trim that comes late.
    let Some((disk, cluster)) =
        start_with_small_server_disk(200, &["--min-free-disk-mb=64", "--shards=1"]).await
    else {
        return;
    };
    for seed in 0..450 {
        let file = LocalFile {
            name: "data".into(),
            content: Some(Base64(random_bytes(seed, 500_000))),
            ..LocalFile::default()
        };
        cluster.run_to_success(&JobRequest { files: vec![file], ..cluster.job(1, "true") }).await;
    }
    assert!(disk.free_mb() > 64);
    assert_contains(cluster.cli_error(&["app", "rerun", "0001"]).await, "input files of");
}

#[tokio::test]
async fn a_user_who_floods_the_timeline_meets_a_quota_and_can_free_the_space() {
    let Some((disk, cluster)) =
        start_with_small_server_disk(300, &["--min-free-disk-mb=64", "--shards=1"]).await
    else {
        return;
    };
    let web = cluster.http(1);
    let submit = async |user: &str| {
        web.post(&format!("/v1/jobs?user.name={user}"), json!({ "command": ["true"] }))
            .await
            .application_id()
    };
    let write = async |user: &str, id, seed| {
        let metric = json!({ "id": "rows", "aggregationOp": "SUM", "type": "TIME_SERIES", "values": { "1": 1, "2": 2 } });
        let entity = json!({ "type": "BLOB", "id": format!("{seed}"), "metrics": [metric], "configs": { "data": Base64(random_bytes(seed, 600_000)) } });
        web.send(
            "PUT",
            &format!("/ws/v2/timeline/entities?appid={id}&user.name={user}"),
            json!({ "entities": [entity] }),
        )
        .await
    };
    let (anas, bos) = (submit("ana").await, submit("bo").await);
    let mut seed = 0;
    let refusal = loop {
        seed += 1;
        match write("ana", anas, seed).await {
            reply if reply.text.contains("quota") => break reply,
            // A write may be refused with 507 for a moment, because the Raft log is trimmed only
            // after the disk has become short of space.
            reply => assert!([200, 507].contains(&reply.status), "{}", reply.text),
        }
    };
    assert_eq!(refusal.status, 507);
    until("another user can write", async || write("bo", bos, 0).await.status == 200).await;
    submit("bo").await;

    let erase = async |user| {
        web.send("DELETE", &format!("/v1/applications/{anas}/timeline?user.name={user}"), "")
            .await
            .status
    };
    assert_eq!(erase("bo").await, 403);
    assert_contains(
        cluster.cli_stdout(&["timeline", "delete", "--user=ana", &anas.to_string()]).await,
        "Deleted",
    );
    let data = cluster.path("server-1/timeline/data-0-0");
    let megabytes = || {
        fs::read_dir(&data)
            .unwrap()
            .filter_map(|entry| entry.ok()?.metadata().ok())
            .map(|metadata| metadata.len())
            .sum::<u64>()
            >> 20
    };
    until("the disk space is freed", async || megabytes() < 8 && disk.free_mb() > 128).await;
    assert_eq!(
        web.get(&format!("/ws/v2/timeline/apps/{anas}/entities/BLOB")).await.json,
        json!([])
    );
    assert!(
        !web.get(&format!("/ws/v2/timeline/apps/{anas}?fields=METRICS"))
            .await
            .text
            .contains("rows")
    );
    assert_eq!(web.get(&format!("/ws/v1/applicationhistory/apps/{anas}")).await.status, 200);
    // The server measures its disk twice a second.
    until("the owner can write again", async || write("ana", anas, 1).await.status == 200).await;
    assert_eq!(
        web.get(&format!("/ws/v2/timeline/apps/{bos}/entities/BLOB")).await.json[0]["id"],
        "0"
    );
}

#[tokio::test]
async fn a_maximum_that_rises_and_falls_thousands_of_times_in_a_write_stops_no_shard() {
    let cluster = Cluster::start_with(1, 1, &["--shards=1"]).await;
    let web = cluster.http(1);
    let id =
        web.post("/v1/jobs?user.name=ana", json!({ "command": ["true"] })).await.application_id();
    let target = format!("/ws/v2/timeline/entities?appid={id}&user.name=ana");
    let update = |at: u64, value: u64| json!({ "type": "T", "id": "e", "metrics": [{ "id": "m", "aggregationOp": "MAX", "values": { at.to_string(): value } }] });
    for write in 0..5 {
        let updates = (write * 9000..(write + 1) * 9000)
            .map(|at| update(at + 1, if at % 2 == 0 { 100_000 + at } else { 1 }));
        let reply = web
            .send(
                "PUT",
                &format!("{target}&async=true"),
                json!({ "entities": Vec::from_iter(updates) }),
            )
            .await;
        assert_eq!(reply.status, 200, "{}", reply.text);
    }
    until("a later write is committed", async || {
        web.send("PUT", &target, json!({ "entities": [update(50_000, 7)] })).await.status == 200
    })
    .await;
    let application = web.get(&format!("/ws/v2/timeline/apps/{id}?metricstoretrieve=m")).await.json;
    assert_eq!(application["metrics"][0]["values"]["50000"], 7, "{application}");
}

fn flip_byte(file: &Path, at: impl Fn(usize) -> usize) {
    let mut bytes = fs::read(file).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 0x55;
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_damaged_last_record_is_dropped_and_fetched_again_and_other_damage_is_refused() {
    let mut cluster = Cluster::start(3, 1).await;
    let first = cluster.run_to_success(&cluster.job(1, "true")).await.id;
    let follower = cluster.follower().await;
    cluster.kill_server(follower);
    flip_byte(&cluster.write_ahead_log(follower), |length| length - 3);
    cluster.start_server(follower);
    cluster.servers[&follower].until_output_contains("dropping the damaged last record").await;
    cluster.run_to_success(&cluster.job(1, "true")).await;
    cluster.cli_stdout(&["admin", "status", "--wait-for=60s"]).await;

    (1..=3).for_each(|id| cluster.kill_server(id));
    for id in 1..=3 {
        flip_byte(&cluster.write_ahead_log(id), |length| length - 3);
        cluster.start_server(id);
    }
    cluster.wait_for_success(first).await;
    cluster.run_to_success(&cluster.job(1, "true")).await;

    cluster.kill_server(1);
    // Byte 5 is part of the first record's length, so damaging it also hides where the second
    // record starts.
    flip_byte(&cluster.write_ahead_log(1), |_| 5);
    let refused = Daemon::start(&mut cluster.server_command(1)).wait_for_exit().await;
    assert_contains(refused.stderr, "valid records follow a damaged one");
}

#[tokio::test]
async fn every_server_takes_a_write_right_after_a_deletion_has_freed_the_quota() {
    let flags = ["--timeline-quota-mb=1", "--shards=1"];
    let cluster = Cluster::unstarted(3, &flags).start_daemons(0).await;
    let job = json!({ "command": ["true"] });
    let id = cluster.http(1).post("/v1/jobs?user.name=ana", job).await.application_id();
    let write = async |server, seed| {
        let configs = json!({ "data": Base64(random_bytes(seed, 600_000)) });
        let entity = json!({ "type": "BLOB", "id": format!("{seed}"), "configs": configs });
        let path = format!("/ws/v2/timeline/entities?appid={id}&user.name=ana");
        cluster.http(server).send("PUT", &path, json!({ "entities": [entity] })).await.status
    };
    for server in 1..=3 {
        until("the quota is used up", async || {
            write(server, 1).await.max(write(server, 2).await) == 507
        })
        .await;
        let path = format!("/v1/applications/{id}/timeline?user.name=ana");
        assert!(cluster.http(server).send("DELETE", &path, "").await.status < 300);
        assert_eq!(write(server, 1).await, 200);
    }
}
