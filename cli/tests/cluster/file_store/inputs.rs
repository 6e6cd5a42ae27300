//! Tests `--file` with folders and large files.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;

async fn run_in(cluster: &Cluster, folder: &str, flags: &[&str], script: &str) -> String {
    let mut command = cluster.cli_command(&[&["run"], flags, &["--", "sh", "-c", script]].concat());
    stdout_of(
        command.current_dir(cluster.path(folder)).env("XDG_CACHE_HOME", cluster.path("cache")),
    )
    .await
}

#[tokio::test]
async fn the_current_folder_is_shipped_without_what_git_ignores() {
    let cluster = Cluster::start(1, 1).await;
    let long_name = format!("{}/{}", "d".repeat(120), "f".repeat(120));
    for name in
        ["src/a b.py", "src/a.pyc", "build/out", ".git/HEAD", ".env", "empty/.keep", &long_name]
    {
        write_data(&cluster, &format!("project/{name}"), 3);
    }
    cluster.write_file("project/.gitignore", "\u{feff}*.pyc\r\n/build/\r\n.keep\r\n");
    cluster.write_file("project/go", "#!/bin/sh\necho ran");
    cluster.write_file("project/config", "old");
    cluster.write_file("config", "new\n");
    cluster.run_locally(&format!("chmod +x {}", cluster.path("project/go").display()));
    symlink("src/a b.py", cluster.path("project/link")).unwrap();

    let script = "find . -mindepth 1 ! -name 'dd*' | LC_ALL=C sort; ./go; readlink link; cat config; echo x >>.env";
    let printed = run_in(&cluster, "project", &["--file=.", "--file=../config"], script).await;
    let expected = format!(
        "./.env\n./.gitignore\n./config\n./{long_name}\n./empty\n./go\n./link\n./src\n./src/a b.py\nran\nsrc/a b.py\nnew\n"
    );
    assert_eq!(printed, expected);

    // A folder that is named is shipped whole.
    let named =
        run_in(&cluster, "", &["--file=project/", "--file=b=project/build"], "ls project/src b")
            .await;
    assert_eq!(named, "b:\nout\n\nproject/src:\na b.py\na.pyc\n");
}

#[tokio::test]
async fn only_the_changed_parts_of_a_folder_are_sent_again() {
    let cluster = Cluster::start(1, 1).await;
    (0..600)
        .for_each(|number| drop(write_data(&cluster, &format!("project/small/{number}"), 20_000)));
    let large = write_data(&cluster, "project/large", 5 * MB);
    let compare = format!("diff -r . {}", cluster.path("project").display());
    run_in(&cluster, "project", &["--file=."], &compare).await;
    let (first, copies) = (used(&cluster).await.input_bytes, copies_on(&cluster, 1));

    run_in(&cluster, "project", &["--file=."], &compare).await;
    run_to_success(&cluster, &[&format!("--file=other={large}")], &format!("cmp other {large}"))
        .await;
    assert_eq!(copies_on(&cluster, 1), copies);

    cluster.write_file("project/small/300", "changed");
    run_in(&cluster, "project", &["--file=."], &compare).await;
    let added = used(&cluster).await.input_bytes - first;
    assert!((1..first / 3).contains(&added), "{added} after {first}");
}

#[tokio::test]
async fn a_job_with_files_of_any_size_runs_again_from_history() {
    let cluster = Cluster::start_with(1, 1, &["--keep-applications=0"]).await;
    let [inline, uploaded] = [("inline", 200_000), ("uploaded", 3 * MB)]
        .map(|(name, bytes)| write_data(&cluster, name, bytes));
    let flags = [&*format!("--file={inline}"), &format!("--file={uploaded}")];
    let id =
        run_to_success(&cluster, &flags, "cmp inline $HERE/inline && cmp uploaded $HERE/uploaded")
            .await;
    cluster.until_outbox_is_empty().await;
    cluster.cli_stdout(&["app", "rerun", &id]).await;
    assert!(cluster.cli_stdout(&["app", "spec", &id]).await.len() < 5000);
}

#[tokio::test]
async fn an_upload_is_checked_and_serves_only_its_owner() {
    let cluster = Cluster::start(1, 1).await;
    let (web, secret) = (cluster.http(1), FileDigest::of(b"secret"));
    let wrong = web.send("PUT", &format!("/v1/files/{secret}?user.name=mo"), "guess").await;
    assert_eq!(wrong.status, 400, "{}", wrong.text);
    assert_eq!(used(&cluster).await.total(), 0);
    assert_eq!(
        web.send("PUT", &format!("/v1/files/{secret}?user.name=ana"), "secret").await.status,
        201
    );

    let files = json!({ "files": [{ "sha256": secret, "size": 6 }] });
    assert_eq!(
        web.post("/v1/files/missing?user.name=ana", &files).await.json,
        json!({ "files": [] })
    );
    assert_eq!(web.post("/v1/files/missing?user.name=mo", &files).await.json, files);
    let file = json!({ "name": "x", "parts": [secret, secret], "visibility": "public" });
    let job = json!({ "command": ["cat", "x"], "files": [file] });
    let id = web.post("/v1/jobs?user.name=ana", &job).await.application_id();
    cluster.wait_for_success(id).await;
    assert_eq!(cluster.cli_stdout(&["logs", &id.to_string()]).await, "secretsecret");
    assert_eq!(web.post("/v1/jobs?user.name=mo", &job).await.json["code"], "inputs_gone");

    // A master's launch names its files to the node directly, so the node's cache must not serve them.
    let master = JobRequest {
        master: Some(MasterOptions { unmanaged: true, ..Default::default() }),
        ..JobRequest::new([""; 0])
    };
    let id = web.post("/v1/jobs?user.name=mo", json!(master)).await.application_id();
    let token =
        web.post(&format!("/v1/applications/{id}/master-token?user.name=mo"), "").await.json;
    let as_master = web.with_token(token["token"].as_str().unwrap());
    assert_eq!(as_master.post("/v1/master/register", "").await.status, 200);
    let ask = json!({ "sequence": 1, "asks": [{ "name": "a", "count": 1, "launch": job }] });
    let allocated = as_master.post("/v1/master/allocate", ask).await;
    assert_eq!(allocated.status, 200, "{}", allocated.text);
    let ended = async || cluster.containers(id).await.pop().filter(|it| it.exit_status.is_some());
    let container = eventually("the container has ended", ended).await;
    assert_eq!(container.exit_status, Some(ExitStatus::NOT_PREPARED));
    assert_contains(container.diagnostics, "the file store has no upload");
}

#[tokio::test]
async fn a_task_starts_in_its_chdir_and_a_missing_folder_fails_only_the_task() {
    let cluster = Cluster::start(1, 1).await;
    let note = cluster.write_file("note", "shipped");
    let flags = ["--chdir=.", &format!("--file={note}"), "--output=kept"];
    let printed = run_in(&cluster, "", &flags, "pwd -P; cat $HEDDLE_TASK_DIR/note").await;
    assert_eq!(printed, format!("{}\nshipped", cluster.path("").canonicalize().unwrap().display()));

    let (_, missing) = run(&cluster, &["--chdir=/no/such/folder"], "true").await;
    assert_eq!(missing.code, Some(1));
    assert_contains(&missing.stderr, "status 125");
    assert_contains(&missing.stderr, "cannot start in \"/no/such/folder\"");
    run_to_success(&cluster, &[], "true").await;
}
