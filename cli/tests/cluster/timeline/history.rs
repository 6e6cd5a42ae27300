//! Tests of the history that the leader publishes, and of the routes that fall back on history for
//! applications that have left the control state.

use heddle_api::{
    Application, ApplicationFilter, ContainerFilter, KillRequest, MasterOptions, QueueName,
};

use super::*;

const HISTORY_APPS: &str = "/ws/v1/applicationhistory/apps";

/// Returns an application whose master fails on its first attempt and succeeds on its second.
fn job_with_two_attempts(cluster: &Cluster) -> JobRequest {
    let master = Some(MasterOptions { kind: "Spark".into(), ..MasterOptions::default() });
    JobRequest { master, ..cluster.job(1, "[ -e $HERE/again ] || { touch $HERE/again; exit 3; }") }
}

async fn until_end_is_published(web: &HttpClient, id: ApplicationId) {
    until("the application's end is published", async || {
        web.get(&format!("{HISTORY_APPS}/{id}")).await.json["finishedTime"].as_u64() > Some(0)
    })
    .await;
}

async fn until_control_state_has(web: &HttpClient, count: usize) {
    until("the other applications have left the control state", async || {
        web.get("/ws/v1/cluster/apps").await.json["apps"]["app"].as_array().map_or(0, Vec::len)
            == count
    })
    .await;
}

async fn all_applications(cluster: &Cluster, limit: usize) -> Vec<Application> {
    let (mut all, mut filter) =
        (Vec::new(), ApplicationFilter { limit: Some(limit), ..Default::default() });
    loop {
        let page = cluster.client.applications(&filter).await.unwrap();
        all.extend(page.items);
        let Some(next) = page.next else { return all };
        filter.cursor = Some(next.parse().unwrap());
    }
}

#[tokio::test]
async fn a_filter_on_one_attempt_gives_only_its_containers() {
    let cluster = Cluster::start(1, 1).await;
    let (id, web) =
        (cluster.run_to_success(&job_with_two_attempts(&cluster)).await.id, cluster.http(1));
    until_end_is_published(&web, id).await;

    let attempts = web.get(&format!("{HISTORY_APPS}/{id}/appattempts")).await.json;
    assert_eq!(field_of_each(&attempts["appAttempt"], "appAttemptState"), ["FAILED", "FINISHED"]);
    assert_eq!(
        get_timeline(&web, &format!("/apps/{id}/containers")).await.as_array().unwrap().len(),
        2
    );
    for (attempt, status) in [(id.attempt(1), 3), (id.attempt(2), 0)] {
        let (container_ids, path) =
            ([attempt.container(1).to_string()], format!("{id}/appattempts/{attempt}"));
        let parent = json!({ "id": attempt, "type": "YARN_APPLICATION_ATTEMPT" }).to_string();
        let parent = parent.replace('{', "%7B").replace('}', "%7D");
        for list in [
            format!("/apps/{path}/containers"),
            format!(
                "/apps/{id}/entities/YARN_CONTAINER?infofilters=SYSTEM_INFO_PARENT_ENTITY eq {parent}"
            ),
        ] {
            assert_eq!(
                field_of_each(&get_timeline(&web, &list).await, "id"),
                container_ids,
                "{list}"
            );
        }
        let listed = web.get(&format!("{HISTORY_APPS}/{path}/containers")).await.json;
        assert_eq!(field_of_each(&listed["container"], "containerId"), container_ids);
        let one =
            web.get(&format!("{HISTORY_APPS}/{path}/containers/{}", container_ids[0])).await.json;
        assert_has_fields(
            &one,
            json!({ "containerExitStatus": status, "containerState": "COMPLETE" }),
        );
        let entity = get_timeline(
            &web,
            &format!("/apps/{id}/containers/{}?fields=EVENTS", container_ids[0]),
        )
        .await;
        assert_eq!(
            field_of_each(&entity["events"], "id"),
            ["YARN_CONTAINER_FINISHED", "YARN_CONTAINER_CREATED"]
        );
        assert_eq!(get_timeline(&web, &format!("/apps/{path}")).await["id"], attempt.to_string());
    }
    assert_eq!(
        web.get(&format!("{HISTORY_APPS}/{id}/appattempts/{}", id.attempt(3))).await.status,
        404
    );
}

#[tokio::test]
async fn history_is_filtered_by_user_queue_state_type_and_time() {
    let cluster = Cluster::start_with(1, 1, &["--keep-applications=1"]).await;
    let (web, mut all) = (cluster.http(1), Vec::new());
    let in_system = JobRequest {
        queue: Some(QueueName::system()),
        name: Some("Große Ölpumpe".into()),
        ..shell_job("false")
    };
    all.push(cluster.wait_for_success(submit_as(&cluster, "ana", &shell_job("true")).await).await);
    all.push(cluster.run_to_end(&in_system).await);
    all.push(
        cluster
            .wait_for_success(submit_as(&cluster, "bo", &job_with_two_attempts(&cluster)).await)
            .await,
    );
    let killed = submit_as(&cluster, "ana", &cluster.waiting_job(1)).await;
    cluster.client.kill(killed, &KillRequest::default()).await.unwrap();
    all.push(cluster.wait_for_end(killed).await);
    for application in &all {
        until_end_is_published(&web, application.id).await;
    }
    until_control_state_has(&web, 1).await;

    let ids =
        |indexes: &[usize]| Vec::from_iter(indexes.iter().map(|&index| all[index].id.to_string()));
    let (second, third) = (all[1].submitted_at, all[2].submitted_at);
    for (query, expected) in [
        (String::new(), ids(&[3, 2, 1, 0])),
        ("user=ana".into(), ids(&[3, 0])),
        ("queue=root.SYSTEM".into(), ids(&[1])),
        ("states=KILLED,FAILED".into(), ids(&[3])),
        ("finalStatus=FAILED".into(), ids(&[1])),
        ("applicationTypes=spark".into(), ids(&[2])),
        (format!("startedTimeBegin={second}&startedTimeEnd={third}"), ids(&[2, 1])),
        (format!("finishedTimeEnd={second}"), ids(&[0])),
        (format!("limit=2&fromid={}", all[2].id), ids(&[2, 1])),
    ] {
        let listed = web.get(&format!("{HISTORY_APPS}?{query}")).await.json;
        assert_eq!(field_of_each(&listed["app"], "appId"), expected, "{query}");
    }
    for query in ["states=RUNNING", "startedTimeBegin=x", "owner=ana"] {
        assert_eq!(web.get(&format!("{HISTORY_APPS}?{query}")).await.status, 400, "{query}");
    }

    assert!(all_applications(&cluster, 1).await.iter().rev().eq(&all));
    let span = web.get(&format!("/v1/applications?since={second}&until={third}")).await.json;
    assert_eq!(field_of_each(&span["items"], "id"), ids(&[2, 1]));
    for (flags, expected) in [
        ("--owner=ana", ids(&[3, 0])),
        ("--queue=SYSTEM", ids(&[1])),
        ("--search=E öL", ids(&[1])),
        ("--since=1h", ids(&[3, 2, 1, 0])),
        ("--until=2001-02-03", ids(&[])),
    ] {
        let listed = cluster.cli(&["app", "list", "--json", flags]).await.stdout;
        assert_eq!(field_of_each(&listed.parse().unwrap(), "id"), expected, "{flags}");
    }
}

#[tokio::test]
async fn an_application_that_is_only_in_history_gives_the_same_replies() {
    let cluster = Cluster::start_with(3, 1, &["--keep-applications=1"]).await;
    let web = cluster.http(2);
    for job in [job_with_two_attempts(&cluster), cluster.job(3, "exit $HEDDLE_TASK_INDEX")] {
        let id = cluster.run_to_end(&job).await.id;
        let attempt = id.attempt(1);
        let mut targets = vec![format!("/v1/containers/{}", attempt.container(1))];
        targets.extend(
            ["", "?wait=60s", "/containers"].map(|suffix| format!("/v1/applications/{id}{suffix}")),
        );
        let attempt_suffixes =
            ["", "/containers", &format!("/containers/{}", attempt.container(1))];
        let below =
            ["", "/state", "/queue", "/priority", "/timeouts", "/appattempts"].map(String::from);
        let below = below
            .into_iter()
            .chain(attempt_suffixes.map(|suffix| format!("/appattempts/{attempt}{suffix}")));
        targets.extend(below.map(|suffix| format!("/ws/v1/cluster/apps/{id}{suffix}")));
        let read_all = async || {
            let mut replies = vec![cluster.cli(&["app", "status", &id.to_string()]).await.stdout];
            for target in &targets {
                let reply = web.with_header("host", "localhost").get(target).await;
                assert_eq!(reply.status, 200, "{target}: {}", reply.text);
                replies.push(reply.text);
            }
            replies
        };
        until("the application's logs are aggregated", async || {
            let reply = web.get(&format!("/ws/v1/cluster/apps/{id}")).await;
            reply.json["app"]["logAggregationStatus"] == "SUCCEEDED"
        })
        .await;
        let before = read_all().await;
        cluster.run_to_success(&shell_job("true")).await;
        until_control_state_has(&web, 1).await;
        assert_eq!(read_all().await, before);

        assert_eq!(cluster.client.explain(id).await.unwrap().obstacle, None);
        assert!(cluster.client.kill(id, &KillRequest::default()).await.unwrap().state.has_ended());
        assert_eq!(web.send("PATCH", &format!("/v1/applications/{id}"), "{}").await.status, 409);
        let unknown = ApplicationId { sequence: 99, ..id };
        assert_eq!(web.get(&format!("/v1/applications/{unknown}")).await.status, 404);
    }
}

#[tokio::test]
async fn applications_in_history_are_listed_with_those_in_the_control_state() {
    let cluster = Cluster::start_with(1, 0, &["--keep-applications=1"]).await;
    let mut ids = Vec::new();
    for _ in 0..8 {
        ids.insert(0, cluster.submit(&shell_job("true")).await);
    }
    for index in [0, 4, 7, 2] {
        cluster.client.kill(ids[index], &KillRequest::default()).await.unwrap();
    }
    until_control_state_has(&cluster.http(1), 5).await;
    for limit in [1, 2, 3, 100] {
        let listed = all_applications(&cluster, limit).await;
        assert_eq!(Vec::from_iter(listed.iter().map(|application| application.id)), ids);
    }
}

#[tokio::test]
async fn containers_in_history_are_listed_with_those_in_the_control_state() {
    let cluster = Cluster::start_with(1, 1, &["--keep-containers=2"]).await;
    let script = "[ $HEDDLE_TASK_INDEX != 1 ] || until [ -e $HERE/go ]; do sleep 0.1; done";
    let id = cluster.submit(&cluster.job(7, script)).await;
    until("all tasks but one have ended", async || {
        cluster.application(id).await.tasks.succeeded == 6
    })
    .await;
    cluster.until_outbox_is_empty().await;

    for limit in [1, 3, 100] {
        let (mut numbers, mut filter) =
            (Vec::new(), ContainerFilter { limit: Some(limit), ..Default::default() });
        loop {
            let page = cluster.client.containers(id, &filter).await.unwrap();
            numbers.extend(page.items.iter().map(|container| container.id.number));
            let Some(next) = page.next else { break };
            filter.cursor = next.parse().ok();
        }
        assert_eq!(numbers, [1, 2, 3, 4, 5, 6, 7]);
    }
    for task in 0..7 {
        let filter = ContainerFilter { task_index: Some(task), ..Default::default() };
        assert_eq!(cluster.client.containers(id, &filter).await.unwrap().items.len(), 1);
    }
}

#[tokio::test]
async fn ended_applications_expire_on_every_replica_and_running_ones_do_not() {
    let cluster = Cluster::start_with(3, 1, &["--timeline-retention=2s"]).await;
    let runs = submit_as(&cluster, "ana", &cluster.waiting_job(1)).await;
    put_as_ana(&cluster.http(1), runs, json!([entity_with_rows("old", 4)])).await;
    let ended = cluster.wait_for_success(submit_to_flow(&cluster, "etl", 1).await).await.id;
    cluster.until_outbox_is_empty().await;
    for web in (1..=3).map(|server| cluster.http(server)) {
        for gone in [
            format!("/apps/{runs}/entities/SHARD/old"),
            format!("/apps/{ended}"),
            "/users/ana/flows/etl/runs/1".into(),
        ] {
            let target = timeline_url(&format!("{gone}?stale=true"));
            until("the entity has expired", async || web.get(&target).await.status == 404).await;
        }
        assert_eq!(
            *rows_metric(&get_timeline(&web, &format!("/apps/{runs}?fields=METRICS")).await),
            4
        );
        assert_eq!(
            get_timeline(&web, &format!("/apps/{runs}/containers")).await.as_array().unwrap().len(),
            1
        );
    }
}
