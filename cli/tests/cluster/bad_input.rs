//! Tests that bad input is refused with an error that names the mistake, and changes nothing.

use std::fs;

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_bad_job_is_refused_with_its_cause() {
    let cluster = Cluster::start(3, 0).await;
    let web = cluster.http(cluster.follower().await);
    let with = |field: &str, value: serde_json::Value| {
        json!({ "command": ["true"], field: value }).to_string()
    };
    for (body, status, cause) in [
        (String::new(), 400, "command must start with the program to run"),
        (r#"{"command": ["true"]"#.into(), 400, "not JSON: EOF"),
        (r#"{"command": ["true"]} {}"#.into(), 400, "trailing characters"),
        (r#"[["true"]]"#.into(), 400, "not a JSON object"),
        (r#"{"command": ["a"], "command": ["b"]}"#.into(), 400, "duplicate field `command`"),
        (with("taks", json!(2)), 400, "unknown field `taks`"),
        (with("command", json!("ls -l")), 400, "command: invalid type: string"),
        (with("command", json!([])), 400, "command must start with the program"),
        (with("command", json!(["a", "b\0"])), 400, "command[1] has a NUL"),
        (with("command", json!(["x".repeat(200_000)])), 400, "command[0] is 200000 bytes long"),
        (with("tasks", json!(0)), 400, "tasks must be from 1 to"),
        (with("tasks", json!(-1)), 400, "tasks: invalid value"),
        (with("memory_mb", json!(0)), 400, "memory_mb must be from 1 to"),
        (with("memory_mb", json!(u64::MAX)), 400, "memory_mb must be from 1 to"),
        (with("vcores", json!(1_000_000)), 400, "vcores must be from 1 to 4096"),
        (with("vcores", json!(0.5)), 400, "vcores: invalid type"),
        (with("timeout_seconds", json!(u64::MAX)), 400, "timeout_seconds must be"),
        (with("env", json!({ "A=B": "c" })), 400, "is not a variable's name"),
        (with("tags", json!(["a,b"])), 400, "has a comma"),
        (with("nodes", json!(["../x"])), 400, "is not a node name"),
        (with("queue", json!("nightly")), 400, "there is no queue nightly"),
        (with("name", json!("x".repeat(3_000_000))), 413, "over the limit of 1048576 bytes"),
    ] {
        let reply = web.post("/v1/jobs", body).await;
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (status, "application/problem+json"),
            "{cause}"
        );
        assert_contains(reply.json["detail"].as_str().unwrap(), cause);
    }
    let from_a_web_page = web.with_header("origin", "http://example.test");
    assert_eq!(from_a_web_page.post("/v1/jobs", with("tasks", json!(1))).await.status, 403);
    assert_eq!(cluster.submit(&shell_job("true")).await.sequence, 1);
}

#[tokio::test]
async fn a_bad_path_or_parameter_is_refused_with_its_cause() {
    let cluster = Cluster::start(3, 0).await;
    let web = cluster.http(cluster.follower().await);
    for (target, status, cause) in [
        ("/v1/applications/7", 400, "is not an application id"),
        ("/v1/applications/%ff", 400, "UTF-8"),
        ("/v1/applications/application_1_1", 404, "there is no application"),
        ("/v1/applications/application_1_1?wait=60s", 404, "there is no application"),
        ("/v1/applications/application_1_1?wait=soon", 400, "is not a duration"),
        ("/v1/applications/application_1_1?wait=1h", 400, "the longest wait"),
        ("/v1/applications?state=ASLEEP", 400, "is not an application state"),
        ("/v1/applications?sate=RUNNING", 400, "unknown field `sate`"),
        ("/v1/applications?limit=0", 400, "limit must be from 1"),
        ("/v1/applications?queue=nightly", 400, "there is no queue"),
        ("/v1/applications?stale=maybe", 400, "stale must be true or false"),
        ("/v1/applications?user.name=a%0d%0ab", 400, "is not a user name"),
        ("/v1/containers/container_1_1_1_1/logs/stdout", 404, "there is no container"),
        ("/v1/containers/container_1_1_1_1/logs/..%2fstatus", 400, "is not a log"),
        ("/v1/nodes/n9", 404, "there is no node n9"),
        ("/v2", 404, "there is no route"),
        ("/v1/applications/application_1_1/kill", 405, "does not take GET"),
    ] {
        let reply = web.get(target).await;
        assert_eq!(reply.status, status, "{target}");
        assert_contains(reply.json["detail"].as_str().unwrap(), cause);
    }
    for route in ["message", "snapshot"] {
        assert_contains(
            web.post(&format!("/internal/raft/{route}"), "\x08\0\0\0nonsense").await.text,
            "damaged",
        );
    }
    assert_eq!(web.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_bad_flag_is_refused_before_anything_is_created() {
    let cluster = Cluster::unstarted(1, &[]);
    let taken = std::net::TcpListener::bind((cluster.ip.as_str(), 0)).unwrap();
    let (taken, free) = (taken.local_addr().unwrap(), cluster.url(1).authority());
    let server = |listen: &str, rest: &str| {
        format!("server --data-dir=data --id=1 --listen={listen} {rest}")
    };
    let agent =
        |rest: &str| format!("agent --data-dir=data --listen={free} --server={free} {rest}");
    let alone = format!("--peers=1={free}");
    for (arguments, cause) in [
        (server(&taken.to_string(), &alone), "Address already in use"),
        (server("0.0.0.0:0", &alone), "not a loopback address"),
        (server("8088", &alone), "is not an address"),
        (server(&free, ""), "--peers"),
        (server(&free, &format!("--peers={free}")), "is not a peer"),
        (server(&free, &format!("--peers=2={free}")), "--id 1 is not among --peers"),
        (server(&free, &format!("{alone},2={free}")), "twice"),
        (server(&free, &format!("{alone},2={taken}")), "1, 3 or 5 servers, not 2"),
        (server(&free, &format!("{alone} --node-timeout=0")), "from 1s to 24h"),
        (agent("--name=a/b"), "is not a node name"),
        (agent("--name=a --vcores=0"), "vcores must be from 1"),
        ("dev --replicas=2".into(), "possible values: 1, 3, 5"),
        ("run -n 0 true".into(), "tasks must be from 1"),
        ("run --env=NO_SUCH_VARIABLE true".into(), "has no value here"),
        (format!("run --server={free} true"), "Connection refused"),
        ("app status app_12".into(), "is not an application id"),
    ] {
        let mut command = heddle(arguments.split_whitespace());
        let finished = Daemon::start(command.current_dir(cluster.path(""))).wait_for_exit().await;
        assert!(matches!(finished.code, Some(1 | 2)), "{arguments}: {finished:?}");
        assert_contains(finished.stderr, cause);
        assert!(!cluster.path("data").exists(), "{arguments}");
    }
}

#[tokio::test]
async fn a_bad_configuration_file_is_refused_with_the_key_at_fault() {
    let cluster = Cluster::unstarted(1, &[]);
    let path = cluster.path("heddle.toml");
    for (text, cause) in [
        (None, "No such file"),
        (Some("id = 1\nlisten = "), "line 2"),
        (Some("node_timout = '3s'"), "\"node_timout\" is not a key of `server`"),
        (Some("node-timeout = 'soon'"), "node-timeout: cannot use \"soon\""),
        (Some("id = [1, 2]"), "id: it takes one value, not 2"),
        (Some("data-dir = 'a'\ndata_dir = 'b'"), "is set twice"),
    ] {
        text.iter().for_each(|text| fs::write(&path, text).unwrap());
        let finished =
            Daemon::start(heddle(["server", "--config"]).arg(&path)).wait_for_exit().await;
        assert_eq!(finished.code, Some(2));
        assert_contains(&finished.stderr, "heddle.toml");
        assert_contains(&finished.stderr, cause);
    }
}
