//! Tests of YARN's services API, `/app/v1/services`.

use super::*;

struct ServicesClient(HttpClient);

impl ServicesClient {
    async fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let separator = if path.contains('?') { '&' } else { '?' };
        let reply = self
            .0
            .send(method, &format!("/app/v1/services{path}{separator}user.name=ana"), body)
            .await;
        (reply.status, reply.json)
    }

    async fn get(&self, path: &str) -> Value {
        self.call("GET", path, &json!({})).await.1
    }

    async fn put(&self, path: &str, body: Value) -> u16 {
        self.call("PUT", path, &body).await.0
    }

    /// Waits until the service's state, followed by its containers' states, spells `expected`.
    async fn until_states_are(&self, expected: &str) -> Value {
        eventually(expected, async || {
            let service = self.get("/shop").await;
            let containers = service["components"][0]["containers"].as_array()?.iter();
            let states = Vec::from_iter(
                [&service].into_iter().chain(containers).filter_map(|item| item["state"].as_str()),
            );
            (states.join(" ") == expected).then_some(service.clone())
        })
        .await
    }
}

#[tokio::test]
async fn yarns_routes_create_flex_upgrade_stop_and_delete_a_service() {
    let cluster = Cluster::start(3, 1).await;
    let (api, spec) =
        (ServicesClient(cluster.http(cluster.follower().await)), sleeper_spec(&cluster, "shop"));
    let (status, created) = api.call("POST", "", &spec).await;
    let service = api.until_states_are("STABLE READY").await;
    let id = service["id"].as_str().unwrap();
    let expected = json!({ "state": "ACCEPTED", "uri": "/v1/services/shop", "diagnostics": format!("Application ID: {id}") });
    assert_eq!((status, created), (202, expected));
    assert_has_fields(
        &service,
        json!({ "name": "shop", "version": "1", "lifetime": -1, "queue": "default", "number_of_running_containers": 1 }),
    );
    assert_has_fields(
        &service["components"][0]["containers"][0],
        json!({ "component_instance_name": "main-0", "ip": cluster.ip }),
    );
    let app = api.0.get(&format!("/ws/v1/cluster/apps/{id}")).await.json;
    assert_has_fields(
        &app["app"],
        json!({ "applicationType": "yarn-service", "state": "RUNNING", "name": "shop", "user": "ana" }),
    );
    assert_eq!(api.get("/").await[0]["id"], id);
    assert_eq!(api.0.get("/app/v1/services/shop?user.name=bo").await.json["code"], 404_004);

    let flex =
        json!({ "state": "flex", "components": [{ "name": "main", "number_of_containers": "2" }] });
    assert_eq!(api.put("/shop", flex).await, 202);
    assert_eq!(api.put("/shop/components/main", json!({ "number_of_containers": 3 })).await, 200);
    assert_eq!(
        api.put(
            "/shop",
            json!({ "components": [{ "name": "main", "decommissioned_instances": ["main-1"] }] })
        )
        .await,
        202
    );

    // The body of a GET response is accepted as the body of a PUT.
    let mut next = api.until_states_are("STABLE READY READY").await;
    (next["version"], next["state"]) = (json!("2"), json!("UPGRADING"));
    next["components"][0]["configuration"]["env"]["NEW"] = json!("yes");
    assert_eq!(api.put("/shop", next.clone()).await, 202);
    api.until_states_are("UPGRADING NEEDS_UPGRADE NEEDS_UPGRADE").await;
    let upgrading = json!({ "state": "UPGRADING" });
    assert_eq!(
        api.put("/shop/components/main/component-instances/main-2", upgrading.clone()).await,
        202
    );
    api.until_states_are("UPGRADING NEEDS_UPGRADE READY").await;
    let behind = api
        .get("/shop/component-instances?componentName=main&version=1&containerState=NEEDS_UPGRADE")
        .await;
    assert_eq!(behind[0]["containers"].as_array().unwrap().len(), 1);
    assert_eq!(api.put("/shop", json!({ "state": "STARTED" })).await, 400);
    assert_eq!(
        api.put("/shop/component-instances", json!([{ "component_instance_name": "main-0" }]))
            .await,
        204
    );
    assert_eq!(
        api.put("/shop/components", json!([{ "name": "main", "state": "UPGRADING" }])).await,
        202
    );
    api.until_states_are("UPGRADING READY READY").await;
    assert_eq!(api.put("/shop", json!({ "state": "STARTED" })).await, 200);
    assert_eq!(api.until_states_are("STABLE READY READY").await["version"], "2");

    (next["version"], next["state"]) = (json!("3"), json!("UPGRADING_AUTO_FINALIZE"));
    next["components"][0]["launch_command"] = json!("sleep 999");
    assert_eq!(api.put("/shop", next).await, 202);
    assert_eq!(
        api.put(
            "/shop/component-instances",
            json!([{ "component_instance_name": "main-0", "state": "UPGRADING" }])
        )
        .await,
        202
    );
    api.until_states_are("UPGRADING_AUTO_FINALIZE READY NEEDS_UPGRADE").await;
    assert_eq!(api.put("/shop", json!({ "state": "CANCEL_UPGRADING" })).await, 202);
    assert_eq!(api.until_states_are("STABLE READY READY").await["version"], "2");

    assert_eq!(api.put("/shop", json!({ "state": "STOPPED" })).await, 200);
    assert_eq!(api.put("/shop", json!({ "state": "STOPPED" })).await, 400);
    assert_eq!(api.put("/shop", json!({ "state": "STARTED" })).await, 200);
    assert_ne!(api.until_states_are("STABLE READY READY").await["id"], id);
    assert_eq!(api.put("/shop", json!({ "lifetime": "1" })).await, 200);
    assert_contains(api.until_states_are("STOPPED").await["diagnostics"].to_string(), "timeout");
    assert_eq!(api.call("DELETE", "/shop", &json!({})).await.0, 200);
    until("the service's processes are gone", async || {
        !cluster.wait_for_pids(1).await.into_iter().any(is_alive)
    })
    .await;
}

#[tokio::test]
async fn a_clients_mistake_gets_a_4xx_that_says_what_it_is() {
    let cluster = Cluster::start(1, 0).await;
    let (api, mut saved, mut docker, mut unknown_queue) = (
        ServicesClient(cluster.http(1)),
        sleeper_spec(&cluster, "shop"),
        sleeper_spec(&cluster, "a"),
        sleeper_spec(&cluster, "b"),
    );
    (saved["state"], docker["artifact"], unknown_queue["queue"]) =
        (json!("STOPPED"), json!({ "id": "a b", "type": "DOCKER" }), json!("none"));
    // Repeating the request with the same idempotency key does not count as a second creation.
    let keyed = ServicesClient(api.0.with_header("idempotency-key", "k"));
    for _ in 0..2 {
        assert_eq!(
            keyed.call("POST", "", &saved).await.1["diagnostics"],
            "Service shop version 1 saved."
        );
    }
    for (method, path, body, status, part) in [
        ("POST", "", saved, 409, "Service name shop is already taken."),
        ("POST", "", docker, 400, "is not the name of an image"),
        ("POST", "", unknown_queue, 400, "there is no queue none"),
        ("POST", "", json!("shop"), 400, "expected an object"),
        ("GET", "/gone", json!({}), 404, "there is no service ana/gone"),
        ("PUT", "/gone", json!({ "state": "STARTED" }), 404, "there is no service"),
        ("DELETE", "/gone", json!({}), 400, "Service gone doesn't exist"),
        ("PUT", "/shop", json!({ "state": "FLEX" }), 400, "components: it is missing"),
        ("PUT", "/shop", json!({ "state": "ASLEEP" }), 400, "state: \"ASLEEP\" is not"),
        ("PUT", "/shop", json!({ "state": "CANCEL_UPGRADING" }), 400, "is not being upgraded"),
        ("PUT", "/shop", json!({ "lifetime": 5 }), 400, "is not running"),
        ("PUT", "/shop/components/main", json!({}), 400, "number_of_containers: it is missing"),
        ("PUT", "/shop/components/main", json!({ "number_of_containers": -1 }), 400, "from 0 to"),
        (
            "PUT",
            "/shop/components/main",
            json!({ "name": "db", "number_of_containers": 1 }),
            400,
            "the body is about db",
        ),
        (
            "PUT",
            "/shop/components/db",
            json!({ "number_of_containers": 1 }),
            400,
            "has no component db",
        ),
        (
            "PUT",
            "/shop/components/main",
            json!({ "state": "UPGRADING" }),
            400,
            "is not being upgraded",
        ),
        (
            "GET",
            "/shop/component-instances?containerState=BUSY",
            json!({}),
            400,
            "is not a container state",
        ),
    ] {
        let (actual, reply) = api.call(method, path, &body).await;
        assert_eq!(actual, status, "{method} {path}: {reply}");
        assert_contains(reply["diagnostics"].as_str().unwrap(), part);
    }
    assert_eq!(api.put("/shop", json!({ "description": "nothing to do" })).await, 204);
    assert_eq!(api.get("/").await.as_array().unwrap().len(), 1);
    assert!(api.get("/version").await["hadoop_version"].is_string());
}
