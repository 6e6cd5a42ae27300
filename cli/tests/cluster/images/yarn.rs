//! Masters and their containers, which ask for an image by YARN's variables or by `/v1`'s fields.

use heddle_api::{ApplicationId, JobRequest};

use super::*;

const PREFIX: &str = "YARN_CONTAINER_RUNTIME_DOCKER_";

fn variables(image: &str, more: &[(&str, &str)]) -> Value {
    let own = [("IMAGE", image)].into_iter().chain(more.iter().copied());
    let own = own.map(|(name, value)| (format!("{PREFIX}{name}"), value));
    Value::from_iter(own.chain([("YARN_CONTAINER_RUNTIME_TYPE".into(), "docker")]))
}

#[tokio::test]
async fn yarns_variables_ask_for_an_image_and_what_cannot_be_had_is_refused_by_name() {
    let Some(Setup { cluster, image, registry: _registry, .. }) = Setup::start(&[]).await else {
        return;
    };
    let (web, shared) = (cluster.http(1), cluster.write_file("shared", "mounted\n"));
    let submit = async |command: &[&str], more: &[(&str, &str)]| {
        web.post(
            "/v1/jobs?shell=yarn",
            json!({ "command": command, "env": variables(&image, more) }),
        )
        .await
    };
    let logs_of = async |id: ApplicationId| {
        cluster.wait_for_success(id).await;
        cluster.cli(&["logs", &id.to_string()]).await
    };
    let mounts = format!("{shared}:/a:ro,{shared}:/b");
    let more = [("MOUNTS", &*mounts), ("TMPFS_MOUNTS", "/run"), ("CONTAINER_NETWORK", "bridge")];
    let command = ["[ {{PWD}} = $HEDDLE_TASK_DIR ] && cat /version /a /b", "1><LOG_DIR>/stdout"];
    let logs = logs_of(submit(&command, &more).await.application_id()).await;
    assert_eq!(logs.stdout, "one\nmounted\nmounted\n");
    assert_contains(logs.stderr, "CONTAINER_NETWORK is \"bridge\", but the host's network is used");

    let entry_point = [("RUN_OVERRIDE_DISABLE", "true")];
    assert_eq!(
        logs_of(submit(&["echo,a b,$HOME"], &entry_point).await.application_id()).await.stdout,
        "a b $HOME\n"
    );
    assert_eq!(logs_of(submit(&[], &entry_point).await.application_id()).await.stdout, "one\n");
    for (name, value, why) in [
        ("RUN_PRIVILEGED_CONTAINER", "TRUE", "no privileged containers"),
        ("CONTAINER_PID_NAMESPACE", "host", "process ids of its own"),
        ("MOUNTS", "/a:/b:rx", "is not a mount"),
        ("IMAGE", " ", "it is missing"),
    ] {
        let refused = submit(&["true"], &[(name, value)]).await;
        assert_eq!(refused.status, 400);
        assert_contains(&refused.text, &format!("{PREFIX}{name}: "));
        assert_contains(&refused.text, why);
    }
}

#[tokio::test]
async fn a_masters_containers_run_its_digest_and_its_login_goes_to_no_other_registry() {
    let (Some(images), Some(registry)) = (Images::new(), Registry::with_password()) else { return };
    let (cluster, user) = (Cluster::start(1, 1).await, admin_name());
    let image = registry.push("app:v1", &images.version("old")).await;
    cluster
        .http(1)
        .send(
            "PUT",
            &format!("/v1/secrets/{user}/login?user.name={user}"),
            json!({ "value": "YWxpY2U6c2VzYW1l" }),
        )
        .await;
    let master = JobRequest {
        master: Some(Default::default()),
        image: Some(image.clone()),
        image_login: "login".parse().ok(),
        mounts: vec![format!("{}:/here", cluster.path("").display()).parse().unwrap()],
        ..shell_job("echo $HEDDLE_TOKEN >/here/token; sleep 1000")
    };
    let id = cluster.submit(&master).await;
    let token = eventually("the master runs", async || cluster.read_lines("token").pop()).await;
    registry.push("app:v1", &images.version("new")).await;

    let web = cluster.http(1).with_token(&token);
    web.post("/v1/master/register", json!({})).await;
    let ask = async |image: String| {
        let launch = json!({ "image": image, "image_login": "login" });
        let ask = json!({ "name": "work", "count": 1, "memory_mb": 64, "launch": launch });
        web.post("/v1/master/allocate", json!({ "sequence": 1, "cursor": 0, "asks": [ask] })).await
    };
    assert_contains(
        ask(format!("{}:1/app:v1", cluster.ip)).await.text,
        "with the login login for that registry",
    );
    assert_eq!(ask(image.to_string()).await.status, 200);
    let worker = id.attempt(1).container(2).to_string();
    until("the worker has run", async || cluster.cli(&["logs", &worker]).await.stdout == "old\n")
        .await;
}
