//! Tests the file store in a secure cluster, where tasks run as their owners.

use super::*;
use crate::file_store::{assert_same_bytes, write_data};

#[tokio::test]
async fn files_travel_over_tls_and_reach_only_those_who_may_see_them() {
    let mut cluster = secure_cluster(3, 0).await;
    add_default_agent(&mut cluster, 1).await;
    let (ana, mo) = (issue_token(&cluster, &["ana"]).await, issue_token(&cluster, &["mo"]).await);
    let (bo, data) =
        (issue_token(&cluster, &["bo"]).await, write_data(&cluster, "project/data", 1 << 20));
    cluster.write_file("project/result", "old");
    let script = "echo new >result && cp data copy && ln -s / root && echo private >notes && echo ready && sleep 1000";
    let run = [
        "run",
        "--detach",
        "--view-acl=mo",
        "--file=.",
        "--output=result",
        "--output=copy",
        "--",
        "sh",
        "-c",
        script,
    ];
    let id = stdout_of(
        cluster.cli_command(&run).env("HEDDLE_TOKEN", &ana).current_dir(cluster.path("project")),
    )
    .await;
    let id = id.trim();
    until("the task is ready", async || cluster.cli(&["logs", id]).await.stdout == "ready\n").await;

    let copy = async |token: &str, source: &str, name: &str| {
        cli_with_token(&cluster, token, &["cp", source, cluster.path(name).to_str().unwrap()]).await
    };
    assert_eq!(copy(&mo, id, "viewer").await.code, Some(0));
    assert_same_bytes(cluster.path("viewer/0/copy"), &data);
    assert_contains(
        copy(&mo, &format!("{id}:notes"), "unused").await.stderr,
        "only ana and the admin",
    );
    assert_eq!(copy(&ana, &format!("{id}:notes"), "owner").await.code, Some(0));
    for path in ["root/etc/passwd", "root/etc/*", "root/"] {
        copy(&ana, &format!("{id}:{path}"), "escaped").await;
        let link = cluster.path("escaped/0/root");
        assert!(link.is_symlink() || !link.exists(), "{path}");
    }

    cluster.cli_stdout(&["app", "kill", id]).await;
    cluster.wait_for_end(id.parse().unwrap()).await;
    assert_eq!(copy(&mo, id, "ended").await.code, Some(0));
    assert_eq!(cluster.read_lines("ended/0/result"), ["new"]);
    assert_contains(copy(&bo, id, "unused").await.stderr, "may not see");
    let status = cluster.http(1).with_token(&bo).get("/v1/file-store").await.json;
    assert_eq!(status["users"], json!([]));
}
