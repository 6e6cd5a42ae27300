//! Tests `heddle secret`, and how tasks get secrets. `secure/sealing.rs` tests how they are stored.

use heddle_api::*;
use serde_json::json;

use crate::file_store::{copy, run, run_to_success};
use crate::support::*;

/// Returns the command's exit code and its standard error.
pub fn set_secret(
    mut command: std::process::Command,
    cluster: &Cluster,
    value: &[u8],
) -> (Option<i32>, String) {
    std::fs::write(cluster.path("value"), value).unwrap();
    let output =
        command.stdin(std::fs::File::open(cluster.path("value")).unwrap()).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

fn set(cluster: &Cluster, name: &str, value: &[u8]) -> (Option<i32>, String) {
    set_secret(cluster.cli_command(&["secret", "set", name]), cluster, value)
}

#[tokio::test]
async fn a_task_gets_secrets_as_variables_and_files_and_no_output_has_them() {
    let cluster = Cluster::start(1, 1).await;
    for (name, value) in [("PW", &b"\xef\xbb\xbfa b$c\r\n"[..]), ("key.bin", b"\0\xff\n")] {
        assert_eq!(set(&cluster, name, value).0, Some(0));
    }
    cluster.write_file("project/.ssh/config", "");
    let flags = [
        "--secret=PW",
        "--secret=OTHER=PW",
        "--secret-file=.ssh/id=key.bin",
        "--secret-file=key.bin",
        "--output=.",
        "--file=.",
    ];
    let script = "echo \"$PW|$OTHER|\"; od -An -tx1 .ssh/id; cmp key.bin .ssh/id && stat -Lc %a key.bin && ls .ssh/config";
    let mut command =
        cluster.cli_command(&[&["run"][..], &flags, &["--", "sh", "-c", script]].concat());
    assert_eq!(
        stdout_of(command.current_dir(cluster.path("project"))).await,
        "a b$c|a b$c|\n 00 ff 0a\n400\n.ssh/config\n"
    );
    let home = copy(&cluster, "1", "home").await;
    until("the node has removed the values", async || !home.join("0/key.bin").exists()).await;
    assert!(home.join("0/key.bin").is_symlink());

    assert_contains(
        run(&cluster, &["--secret=key.bin"], "true").await.1.stderr,
        "is not text, so it can only be a file",
    );
    assert_contains(
        run(&cluster, &["--user=mo", "--secret=PW"], "true").await.1.stderr,
        "there is no secret mo/PW",
    );
    assert_contains(
        run(&cluster, &["--secret=PW", "--env=PW=x"], "true").await.1.stderr,
        "is given twice",
    );
    assert_contains(
        run(&cluster, &["--secret-file=../up=PW"], "true").await.1.stderr,
        "must be a relative path",
    );
    assert_contains(set(&cluster, "EMPTY", b"").1, "stdin is empty");
    assert_contains(set(&cluster, "LARGE", &[b'x'; 65537]).1, "may have 64 KiB");
}

#[tokio::test]
async fn a_task_gets_the_value_of_its_start_and_fails_if_the_secret_is_gone() {
    let cluster = Cluster::start(1, 1).await;
    for name in ["CHANGED", "DELETED"] {
        set(&cluster, name, b"old");
    }
    let after = format!("--after={}", cluster.submit(&cluster.waiting_job(1)).await);
    let flags = |secret| ["--detach", &after, secret];
    let changed = run_to_success(&cluster, &flags("--secret=CHANGED"), "test $CHANGED = new").await;
    let deleted = run_to_success(&cluster, &flags("--secret=DELETED"), "true").await;
    set(&cluster, "CHANGED", b"new");
    cluster.cli_stdout(&["secret", "delete", "DELETED"]).await;
    cluster.release_waiting_jobs();
    cluster.wait_for_success(changed.parse().unwrap()).await;
    let failed = cluster.wait_for_end(deleted.parse().unwrap()).await;
    assert_eq!(failed.final_status, FinalStatus::Failed);
    assert_contains(failed.diagnostics, &format!("there is no secret {}/DELETED", admin_name()));

    let spec = json!({ "name": "db", "version": "1", "components": [{
        "name": "main", "number_of_containers": 1, "resource": { "cpus": 1, "memory": "64" },
        "launch_command": format!("echo $PW $(cat pw) >{}; exec sleep 600", cluster.path("seen").display()),
        "secrets": [{ "secret": "CHANGED", "env": "PW" }, { "secret": "CHANGED", "file": "pw" }],
    }]});
    let mistyped = cluster.client.create_service(spec.to_string().replace("CHANGED", "TYPO")).await;
    assert_eq!(mistyped.unwrap_err().code(), Some(Code::UnknownSecret));
    cluster.client.create_service(spec.to_string()).await.unwrap();
    until("the instance has its secret", async || cluster.read_lines("seen") == ["new new"]).await;
}
