//! Tests of large pages, and of callers that send many queries at once.

use std::cell::Cell;

use futures_util::future::join_all;
use heddle_storage::timeline::REPLY_BYTES;

use super::*;

#[tokio::test]
async fn a_large_page_is_streamed_whole() {
    let cluster = Cluster::start(3, 0).await;
    let id = submit_to_flow(&cluster, "etl", 1).await;
    let events = |times: std::ops::Range<u64>| {
        Value::from_iter(
            times.rev().map(|at| json!({ "id": "E", "timestamp": at, "info": { "n": at } })),
        )
    };
    for times in [1..1000, 900..2000, 2000..2001] {
        let entity = |number: u8| json!({ "type": "T", "id": number.to_string(), "events": events(times.clone()) });
        put_as_ana(&cluster.http(1), id, (0..10).map(entity).collect()).await;
    }
    for server in 1..=3 {
        let target = timeline_url(&format!("/apps/{id}/entities/T?fields=ALL&limit=9"));
        let reply = cluster.http(server).get(&target).await;
        assert_eq!(reply.header("transfer-encoding"), "chunked");
        assert!(reply.header("heddle-next-fromid").ends_with('9'));
        assert_eq!(field_of_each(&reply.json, "id").concat(), "012345678");
        assert!(reply.json.as_array().unwrap().iter().all(|it| it["events"] == events(1..2001)));
    }
}

#[tokio::test]
async fn a_page_larger_than_the_shards_replies_is_fetched_in_parts() {
    let cluster = Cluster::start(3, 0).await;
    let (web, text) = (cluster.http(1), "x".repeat(REPLY_BYTES / 3));
    let mut ids = Vec::new();
    for _ in 0..3 {
        let id = submit_to_flow(&cluster, "etl", 1).await;
        let entity = |number| json!({ "type": "T", "id": format!("{number}"), "info": { "text": text, "of": id } });
        let target = timeline_url(&format!("/entities?appid={id}&user.name=ana&subappwrite=true"));
        for number in 0..8 {
            assert_eq!(
                web.send("PUT", &target, json!({ "entities": [entity(number)] })).await.status,
                200
            );
        }
        ids.push(id);
    }
    let listed = get_timeline(&web, "/users/ana/entities/T?fields=ALL").await;
    let shown = listed.as_array().unwrap().iter().map(|entity| {
        assert!(entity["info"]["text"] == text);
        json!([entity["id"], entity["info"]["of"]])
    });
    let written =
        (0..8).flat_map(|number| ids.iter().map(move |id| json!([number.to_string(), id])));
    assert_eq!(Vec::from_iter(shown), Vec::from_iter(written));
}

#[tokio::test]
async fn a_read_does_not_wait_behind_another_users_scans() {
    const SCANS: usize = 100;
    let cluster = Cluster::start(1, 0).await;
    let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1));
    put_as_ana(&web, id, (0..8000).map(|number| entity_with_rows(number, 1)).collect()).await;
    let list = format!("/apps/{id}/entities/SHARD");
    let finished = Cell::new(0);
    let scan = async |_| {
        get_timeline(&web, &format!("{list}?user.name=eve&infofilters=k eq 1")).await;
        finished.set(finished.get() + 1);
    };
    let read = async {
        until("the scans are under way", async || finished.get() > 0).await;
        let before = finished.get();
        get_timeline(&web, &format!("{list}?user.name=bo&limit=1")).await;
        (before, finished.get())
    };
    let (_, (before, after)) = tokio::join!(join_all((0..SCANS).map(scan)), read);
    assert!(after - before < (SCANS - before) / 2, "{before} and then {after} scans had finished");
}

#[tokio::test]
async fn reads_that_wait_for_their_turn_fail_with_the_first_if_the_shard_is_down() {
    let mut cluster = Cluster::start(3, 0).await;
    let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1));
    put_as_ana(&web, id, json!([])).await;
    (2..=3).for_each(|server| cluster.kill_server(server));
    let (target, failed) = (timeline_url(&format!("/apps/{id}/entities/T")), Cell::new(0));
    let read = async |_| {
        assert_eq!(web.get(&target).await.status, 503);
        failed.set(failed.get() + 1);
    };
    // If each read waited out its own timeout, four at a time, this would take minutes.
    let all_fail = until("all reads have failed", async || failed.get() == 200);
    tokio::join!(join_all((0..200).map(read)), all_fail);
}
