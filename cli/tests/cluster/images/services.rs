//! Services whose components have `DOCKER` artifacts.

use heddle_api::{Service, ServiceId, ServiceQuery, ServiceState};

use super::*;

async fn until_stable(cluster: &Cluster, version: &str) -> Service {
    let id = ServiceId { user: admin_name().parse().unwrap(), name: "shop".parse().unwrap() };
    let is_done = |it: &Service| it.state == ServiceState::Stable && it.version == version;
    let poll =
        async || cluster.client.service(&id, &ServiceQuery::default()).await.ok().filter(is_done);
    eventually(&format!("version {version} is stable"), poll).await
}

async fn in_each_instance(cluster: &Cluster, script: &str) -> String {
    let mut outputs = String::new();
    for instance in ["web-0", "web-1"] {
        outputs += &cluster
            .cli_stdout(&["exec", "shop", "--instance", instance, "sh", "-c", script])
            .await;
    }
    outputs
}

fn service(version: &str, component: Value) -> Value {
    let mut web = json!({ "name": "web", "number_of_containers": 2, "resource": { "cpus": 1, "memory": "64" } });
    web.as_object_mut().unwrap().extend(component.as_object().unwrap().clone());
    let properties = json!({
        "heddle.rolling.drain-ms": 0, "heddle.rolling.settle-ms": 0, "yarn.service.readiness-check-interval.seconds": 1,
    });
    json!({ "name": "shop", "version": version, "configuration": { "properties": properties }, "components": [web] })
}

#[tokio::test]
async fn a_rolling_upgrade_moves_to_a_new_image_and_a_rollback_to_the_old_digest() {
    let Some(Setup { cluster, registry, images, image }) = Setup::start(&[]).await else { return };
    let spec = |version: &str| {
        let component = json!({
            "artifact": { "id": image },
            "launch_command": "cat /version >>/data/versions; exec httpd -f -p $NM_HOST:$HEDDLE_PORT_HTTP -h / 2><LOG_DIR>/httpd",
            "ports": ["http"],
            "volumes": [{ "name": "data", "mount_path": "/data" }],
            "readiness_check": { "type": "HTTP", "properties": { "url": "http://${THIS_HOST}:${HEDDLE_PORT_HTTP}/version" } },
            "configuration": { "env": { "RELEASE": version } },
        });
        cluster.write_file("shop.json", service(version, component))
    };
    cluster.cli_stdout(&["service", "create", &spec("1")]).await;
    until_stable(&cluster, "1").await;

    registry.push("app:v1", &images.version("two")).await;
    cluster.cli_stdout(&["service", "restart", "shop"]).await;
    let has_restarted =
        async || until_stable(&cluster, "1").await.instances.iter().all(|it| it.restarts == 1);
    until("both instances have restarted", has_restarted).await;
    cluster.cli_stdout(&["service", "upgrade", &spec("2")]).await;
    until_stable(&cluster, "2").await;
    cluster.cli_stdout(&["service", "rollback", "shop"]).await;
    until_stable(&cluster, "1").await;
    let versions = in_each_instance(&cluster, "echo $(cat $HEDDLE_VOLUME_DATA/versions)").await;
    assert_eq!(versions, "one one two one\n".repeat(2));
}

#[tokio::test]
async fn entry_point_mode_absolute_files_and_mounts_mean_what_they_do_in_yarn() {
    let Some(Setup { cluster, registry, images, .. }) = Setup::start(&[]).await else { return };
    let entry_point =
        ["sh", "-c", r#"for it; do echo "<$it>"; done >/tmp/arguments; exec sleep 1000"#, "entry"];
    let config = json!({ "Entrypoint": entry_point, "Cmd": ["own"] });
    let artifact = json!({ "id": registry.push("entry:v1", &images.with_config("one", config)).await, "type": "DOCKER" });
    let shared = cluster.write_file("shared", "mounted\n");
    let component = json!({
        "artifact": artifact,
        "launch_command": "--id,${COMPONENT_ID} \"two words\",$HOME",
        "configuration": {
            "properties": { "docker.network": "bridge" },
            "env": {
                "YARN_CONTAINER_RUNTIME_DOCKER_RUN_OVERRIDE_DISABLE": "true",
                "YARN_CONTAINER_RUNTIME_DOCKER_MOUNTS": format!("{shared}:/mnt/shared:ro+rslave"),
                "WHO": "${COMPONENT_INSTANCE_NAME}",
            },
            "files": [{ "type": "TEMPLATE", "dest_file": "/etc/app/app.conf", "properties": { "content": "conf of ${WHO}\n" } }],
        },
    });
    cluster
        .cli_stdout(&[
            "service",
            "create",
            &cluster.write_file("shop.json", service("1", component)),
        ])
        .await;
    assert_eq!(
        until_stable(&cluster, "1").await.warnings,
        ["docker.network is \"bridge\", but the host's network is used"]
    );
    let arguments =
        "until [ $(cat /proc/2/comm) = sleep ]; do sleep 0.01; done; echo $(cat /tmp/arguments)";
    let expected =
        |id| format!("<--id> <{id}> <two words> <$HOME>\nweb-{id}\nconf of web-{id}\nmounted\n");
    let script = format!("{arguments}; echo $WHO; cat /etc/app/app.conf /mnt/shared");
    assert_eq!(in_each_instance(&cluster, &script).await, expected(0) + &expected(1));

    let without_command = service("2", json!({ "artifact": artifact }));
    cluster
        .cli_stdout(&["service", "upgrade", &cluster.write_file("shop.json", without_command)])
        .await;
    until_stable(&cluster, "2").await;
    assert_eq!(in_each_instance(&cluster, arguments).await, "<own>\n<own>\n");
}
