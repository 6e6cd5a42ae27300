//! Tests who may write to the timeline, and how writes are validated, queued and committed.

use futures_util::future::join_all;
use heddle_api::Code;
use heddle_api::timeline::Entity;

use super::*;

#[tokio::test]
async fn any_server_takes_a_write_at_once_after_the_submission_and_after_the_end() {
    let cluster = Cluster::start(3, 1).await;
    for round in 0..12 {
        let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1 + round % 3));
        if round % 2 == 0 {
            get_timeline(&web, &format!("/apps/{id}")).await;
        }
        put_as_ana(&web, id, json!([entity_with_rows("early", 1)])).await;
        cluster.wait_for_success(id).await;
        put_as_ana(&web, id, json!([entity_with_rows("late", 10), entity_with_rows("early", 1)]))
            .await;
        let elsewhere = cluster.http(1 + (round + 1) % 3);
        assert_eq!(
            *rows_metric(&get_timeline(&elsewhere, &format!("/apps/{id}?fields=METRICS")).await),
            11
        );
    }
    assert_eq!(
        *rows_metric(&get_timeline(&cluster.http(1), "/users/ana/flows/etl/runs/1").await),
        12 * 11
    );
}

#[tokio::test]
async fn only_the_owner_and_the_containers_may_write() {
    let cluster = Cluster::start(1, 1).await;
    let job = cluster.job(1, "echo $HEDDLE_TOKEN >> $HERE/tokens");
    let (id, web) = (submit_as(&cluster, "ana", &job).await, cluster.http(1));
    cluster.wait_for_success(id).await;
    let (token, other) =
        (cluster.read_lines("tokens").remove(0), submit_to_flow(&cluster, "etl", 1).await);
    let forged = format!("{}.{:032x}", token.split_once('.').unwrap().0, 1);
    let unknown = ApplicationId { sequence: 99, ..id };
    for (web, id, query, status, why) in [
        (web.clone(), id, "", 403, "say who you are"),
        (web.clone(), id, "user.name=bo", 403, "only ana, its containers"),
        (web.clone(), id, "user.name=bo&async=true", 403, "only ana, its containers"),
        (web.clone(), unknown, "user.name=ana", 404, "there is no application"),
        (web.clone(), id, "user.name=ana&asink=true", 400, "there is no parameter"),
        (web.with_token(&forged), id, "user.name=ana", 401, "did not make that token"),
        (web.with_token(&token), other, "user.name=ana", 403, "speaks only for"),
    ] {
        let (found, text) =
            put_entities(&web, id, query, json!([entity_with_rows("refused", 1)])).await;
        assert_eq!(found, status, "{query}: {text}");
        assert_contains(text, why);
    }

    let writer = cluster.client.timeline_writer(id);
    let refusal = writer.put(&[Entity::new("SHARD", "refused")]).await.unwrap_err();
    assert_eq!(refusal.code(), Some(Code::Forbidden), "not even the admin may");
    writer.with_token(token.parse().unwrap()).put(&[Entity::new("SHARD", "mine")]).await.unwrap();
    assert_eq!(
        field_of_each(&get_timeline(&web, &format!("/apps/{id}/entities/SHARD")).await, "id"),
        ["mine"]
    );
}

#[tokio::test]
async fn a_bad_write_is_refused_whole_and_says_where() {
    let cluster = Cluster::start(1, 0).await;
    let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1));
    for (bad, why) in [
        (json!({ "type": "T" }), "entities[1]: missing field `id`"),
        (json!({ "type": "", "id": "x" }), "entities[1]: the length of type"),
        (json!({ "type": "T", "id": "x", "created": 1 }), "unknown field `created`"),
        (json!({ "type": "T", "id": "x", "name": "y" }), "only a flow run"),
        (json!({ "type": "YARN_DOMAIN", "id": "x" }), "write a domain with"),
        (json!({ "type": "T", "id": "x", "configs": { "k": 1 } }), "entities[1].configs.k"),
        (
            json!({ "type": "T", "id": "x", "metrics": [{ "id": "m", "values": { "1": 1e30 } }] }),
            "beyond",
        ),
        (
            json!({ "type": "YARN_APPLICATION", "id": id, "info": { "YARN_APPLICATION_STATE": "FINISHED" } }),
            "only the cluster writes",
        ),
    ] {
        let (status, text) =
            put_entities(&web, id, "user.name=ana", json!([entity_with_rows("good", 1), bad]))
                .await;
        assert_eq!(status, 400, "{text}");
        assert_contains(text, why);
    }
    assert_eq!(web.send("PUT", &timeline_url("/entities?user.name=ana"), "{}").await.status, 400);
    assert_eq!(get_timeline(&web, &format!("/apps/{id}/entities/SHARD")).await, json!([]));

    let large =
        |key: &str| json!([{ "type": "T", "id": "big", "configs": { key: "x".repeat(900_000) } }]);
    put_as_ana(&web, id, large("a")).await;
    put_as_ana(&web, id, large("b")).await;
    assert_eq!(put_entities(&web, id, "user.name=ana", large("c")).await.0, 413);

    let domain = json!({ "id": "d", "readers": "bo", "owner": "bo" });
    let target = timeline_url(&format!("/domain?appid={id}&user.name=ana"));
    assert_eq!(web.send("PUT", &target, domain).await.status, 200);
    let stored =
        get_timeline(&web, &format!("/apps/{id}/entities/YARN_DOMAIN/d?fields=INFO")).await;
    assert_has_fields(&stored["info"], json!({ "owner": "ana", "readers": "bo" }));
}

#[tokio::test]
async fn asynchronous_writes_wait_out_an_outage_and_get_429_when_the_buffer_is_full() {
    let mut cluster = Cluster::start(3, 0).await;
    let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1));
    put_as_ana(&web, id, json!([])).await;
    let is_here =
        async || web.get(&timeline_url(&format!("/apps/{id}?stale=true"))).await.status == 200;
    until("this server's replica has the application", is_here).await;
    (2..=3).for_each(|server| cluster.kill_server(server));

    let mut accepted = 0;
    let refusal = loop {
        let mut entity = entity_with_rows(accepted, 1);
        entity["configs"] = json!({ "padding": "x".repeat(900_000) });
        let last = json!({ "type": "T", "id": "last", "info": { "by": accepted } });
        match put_entities(&web, id, "user.name=ana&async=true", json!([entity, last])).await {
            (200, _) if accepted < 100 => accepted += 1,
            refusal => break refusal,
        }
    };
    assert_eq!((accepted, refusal.0), (9, 429), "{refusal:?}");

    (2..=3).for_each(|server| cluster.start_server(server));
    let last = json!([{ "type": "T", "id": "last", "info": { "by": "the synchronous one" } }]);
    until("the synchronous write succeeds", async || {
        put_entities(&web, id, "user.name=ana", last.clone()).await.0 == 200
    })
    .await;
    assert_eq!(
        *rows_metric(&get_timeline(&web, &format!("/apps/{id}?fields=METRICS")).await),
        accepted
    );
    let last = get_timeline(&web, &format!("/apps/{id}/entities/T/last?fields=INFO")).await;
    assert_eq!(last["info"]["by"], "the synchronous one");
}

#[tokio::test]
async fn a_server_that_is_asked_to_stop_commits_what_it_has_queued() {
    let mut cluster = Cluster::start(1, 0).await;
    let id = cluster.submit(&shell_job("true")).await;
    let writer = cluster.client.timeline_writer(id);
    let entities = Vec::from_iter((0..40).map(|number| [Entity::new("T", number)]));
    futures_util::future::try_join_all(entities.iter().map(|batch| writer.put_async(batch)))
        .await
        .unwrap();
    let server = cluster.servers.remove(&1).unwrap();
    server.signal(rustix::process::Signal::TERM);
    assert_eq!(server.wait_for_exit().await.code, Some(0));

    cluster.start_server(1);
    let listed =
        cluster.client.timeline_list(&["apps", &id.to_string(), "entities", "T"], &[]).await;
    assert_eq!(listed.unwrap().items.len(), entities.len());
}

#[tokio::test]
async fn uids_distinguish_two_applications_sub_app_entities_with_the_same_id() {
    let cluster = Cluster::start(1, 0).await;
    let web = cluster.http(1);
    for value in [1, 2] {
        let id = submit_to_flow(&cluster, "etl", 1).await;
        let entities = json!([entity_with_rows("s", value)]);
        assert_eq!(put_entities(&web, id, "user.name=ana&subappwrite=true", entities).await.0, 200);
    }
    let filed = get_timeline(&web, "/users/ana/entities/SHARD/s").await;
    for (index, value) in [1, 2].into_iter().enumerate() {
        let uid = filed[index]["info"]["UID"].as_str().unwrap();
        assert_eq!(
            *rows_metric(&get_timeline(&web, &format!("/entity-uid/{uid}?fields=METRICS")).await),
            value
        );
    }
}

#[tokio::test]
async fn each_change_of_queue_or_priority_is_an_event() {
    let cluster = Cluster::start(1, 0).await;
    let (id, web) = (cluster.submit(&shell_job("true")).await, cluster.http(1));
    let events =
        async || get_timeline(&web, &format!("/apps/{id}?fields=EVENTS")).await["events"].take();
    let is_update = |event: &&Value| event["id"] == "YARN_APPLICATION_UPDATED";
    let updates = async || {
        Vec::from_iter(events().await.as_array().unwrap().iter().filter(is_update).cloned())
    };
    for (count, queue, priority) in [(1, "default", -1), (2, "SYSTEM", -1)] {
        let update = heddle_api::UpdateRequest {
            on_hold: None,
            queue: queue.parse().ok(),
            priority: Some(priority),
            timeout_seconds: None,
        };
        for _ in 0..2 {
            cluster.client.update(id, &update).await.unwrap();
        }
        until("the update is published", async || updates().await.len() == count).await;
        let info =
            json!({ "YARN_APPLICATION_QUEUE": queue, "YARN_APPLICATION_PRIORITY": priority });
        assert_eq!(updates().await[0]["info"], info);
    }
}

#[tokio::test]
async fn floats_read_back_exactly() {
    let cluster = Cluster::start(1, 0).await;
    let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1));
    let mut random = fastrand::Rng::with_seed(1);
    let floats = (0..500).map(|_| random.f64() * 10f64.powi(random.i32(-12..12)));
    let floats = Vec::from_iter(floats.chain([0.12088995980580641]));
    let values = Value::from_iter((1..).zip(&floats).map(|(at, value)| (at.to_string(), *value)));
    let metrics = json!([{ "id": "m", "values": values }]);
    put_as_ana(
        &web,
        id,
        json!([{ "type": "T", "id": "x", "info": { "all": floats }, "metrics": metrics }]),
    )
    .await;

    // The comparison is of text, so that it does not depend on this test's own parser.
    let target = timeline_url(&format!("/apps/{id}/entities/T/x?fields=ALL&metricslimit=1000"));
    let text = web.get(&target).await.text;
    assert_contains(&text, &json!(floats).to_string());
    (1..)
        .zip(floats)
        .for_each(|(at, value)| assert_contains(&text, &format!("\"{at}\":{}", json!(value))));
}

#[tokio::test]
async fn an_event_without_a_time_gets_the_current_one_and_a_negative_time_filters_nothing() {
    let cluster = Cluster::start(1, 1).await;
    let ((container, collector), web) =
        (collector::start_container(&cluster, "a").await, cluster.http(1));
    let id = container.application();
    let submitted_at = cluster.application(id).await.submitted_at;
    for (name, writer) in [("direct", web.clone()), ("collected", collector)] {
        let events =
            json!([{ "id": "A" }, { "id": "B", "timestamp": 0 }, { "id": "C", "timestamp": null }]);
        let mut entity = entity_with_rows(name, 1);
        entity["events"] = events;
        let user = format!("user.name={}", cluster.application(id).await.user);
        assert_eq!(put_entities(&writer, id, &user, json!([entity])).await, (200, String::new()));
    }
    let none = "createdtimestart=-1&createdtimeend=-1&metricstimestart=-5&metricstimeend=-1";
    let found = get_timeline(&web, &format!("/apps/{id}/entities/SHARD?fields=ALL&{none}")).await;
    assert_eq!(field_of_each(&found, "id"), ["collected", "direct"]);
    for entity in found.as_array().unwrap() {
        assert_eq!(field_of_each(&entity["events"], "id"), ["A", "B", "C"]);
        assert!(entity["events"][2]["timestamp"].as_u64() >= Some(submitted_at), "{entity}");
        assert_eq!(*rows_metric(entity), 1);
    }
}

#[tokio::test]
async fn entities_of_the_predefined_types_stay_within_their_application() {
    let cluster = Cluster::start(1, 0).await;
    let (id, web) = (submit_to_flow(&cluster, "etl", 1).await, cluster.http(1));
    let other =
        submit_as(&cluster, "bo", &JobRequest { name: Some("x".into()), ..shell_job("true") })
            .await;
    get_timeline(&web, &format!("/apps/{other}")).await;
    let shared =
        ["/users/bo/days", "/users/bo/flows/x/runs?fields=ALL", "/users/ana/entities/YARN_USER"];
    let read_shared = async || join_all(shared.map(|target| get_timeline(&web, target))).await;
    let before = read_shared().await;

    let kinds = ["YARN_CLUSTER", "YARN_USER", "YARN_QUEUE", "YARN_FLOW_RUN", "YARN_FLOW_ACTIVITY"];
    let mut entities = kinds.map(|kind| {
        let mut entity = entity_with_rows("bo", 1);
        (entity["type"], entity["info"]) = (json!(kind), json!({ "SYSTEM_INFO_USER": "bo" }));
        entity
    });
    // Hadoop's shaded client also writes a run's getters.
    (entities[3]["user"], entities[3]["runId"]) = (json!("bo"), json!(1));
    let written = put_entities(&web, id, "user.name=ana&subappwrite=true", json!(entities)).await;
    assert_eq!(written, (200, String::new()));
    for kind in kinds {
        let entity = get_timeline(&web, &format!("/apps/{id}/entities/{kind}/bo?fields=ALL")).await;
        assert_eq!(
            (rows_metric(&entity), &entity["info"]["SYSTEM_INFO_USER"]),
            (&json!(1), &json!("bo"))
        );
    }
    assert_eq!(read_shared().await, before);
    let application = get_timeline(&web, &format!("/apps/{id}?fields=METRICS")).await;
    assert_eq!(*rows_metric(&application), 3, "a flow's metrics are not aggregated");
}
