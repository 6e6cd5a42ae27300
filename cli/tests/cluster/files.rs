//! Tests of the files and archives that are shipped with a job or fetched for it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use heddle_api::NodeState;

use crate::support::*;

/// Runs `script` as a job with `heddle run`, from the test's folder.
async fn heddle_run(cluster: &Cluster, flags: &[&str], script: &str) -> ProcessOutput {
    let mut command = cluster.cli_command(&["run"]);
    command.args(flags).args(["--", "sh", "-c", script]).current_dir(cluster.path(""));
    Daemon::start(&mut command).wait_for_exit().await
}

/// Serves the test's folder over HTTP. Returns the server, which logs each request to stderr, and
/// its URL.
async fn start_file_server(cluster: &Cluster) -> (Daemon, String) {
    let mut python = Command::new("python3");
    python.args(["-um", "http.server", "--bind", &cluster.ip, "7500"]);
    let server = Daemon::start(python.current_dir(cluster.path("")));
    server.until_output_contains("Serving").await;
    (server, format!("http://{}:7500", cluster.ip))
}

#[tokio::test]
async fn a_shipped_script_runs_by_its_name() {
    let cluster = Cluster::start(1, 1).await;
    let script = cluster.path("job.sh");
    fs::write(&script, "#!/bin/sh\ncat conf/a day=1; test -x conf/a || echo $HEDDLE_PORT_WEB")
        .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
    cluster.run_locally("echo one > a; echo two > day=1");
    let mut command = cluster.cli_command(&["run", "--file", "job.sh", "--file", "conf/a=a"]);
    command.args(["--file", "day=1", "--ports", "web", "--", "./job.sh"]);
    let run = Daemon::start(command.current_dir(cluster.path(""))).wait_for_exit().await;
    let port = run.stdout.strip_prefix("one\ntwo\n").unwrap_or_else(|| panic!("{run:?}"));
    assert!(port.trim().parse::<u16>().unwrap() >= 1024);
}

#[tokio::test]
async fn archives_from_real_tools_are_unpacked() {
    let cluster = Cluster::start(1, 1).await;
    cluster.run_locally(
        "mkdir -p bin; printf '#!/bin/sh\necho $0' > bin/tool; chmod +x bin/tool; ln -s bin/tool link
         tar czf a.tar.gz bin link; tar cf 'b b.tar' --format=pax bin; python3 -m zipfile -c c.zip bin",
    );
    let url = format!("file://{}", cluster.path("b%20b.tar").display());
    let flags = ["--archive", "a.tar.gz", "--archive", &url, "--archive", "opt/z=c.zip"];
    let run = heddle_run(&cluster, &flags, "a/link && 'b b/bin/tool' && opt/z/bin/tool").await;
    assert_eq!(run.stdout, "a/link\nb b/bin/tool\nopt/z/bin/tool\n", "{run:?}");
}

#[tokio::test]
async fn a_node_fetches_a_public_file_once_even_across_a_restart() {
    let mut cluster = Cluster::start(1, 1).await;
    let (server, url) = start_file_server(&cluster).await;
    let sum =
        cluster.run_locally("printf '#!/bin/sh\necho hi' > tool; sha256sum < tool | cut -c-64");
    let flags = ["-n12", "--file", &format!("{url}/tool?v=1#sha256={sum},executable,public")];
    for _ in 0..2 {
        let run = heddle_run(&cluster, &flags, "./tool && echo spoilt > tool").await;
        assert_eq!(run.stdout, "hi\n".repeat(12), "{run:?}");
        cluster.agents.clear();
        cluster.start_agent(1);
    }
    assert_eq!(server.stderr().matches("GET /tool?v=1").count(), 1);
}

#[tokio::test]
async fn a_later_job_gets_the_current_content_of_a_cached_url() {
    let cluster = Cluster::start(1, 1).await;
    let (server, url) = start_file_server(&cluster).await;
    let flags = ["--file", &format!("{url}/data#public")];
    for (change, content) in [
        ("echo old > data; touch -d yesterday data", "old\n"),
        ("", "old\n"),
        ("echo new > data", "new\n"),
    ] {
        cluster.run_locally(change);
        assert_eq!(heddle_run(&cluster, &flags, "cat data").await.stdout, content);
    }
    assert_eq!(server.stderr().matches("\" 304 ").count(), 1);
}

#[tokio::test]
async fn a_bad_file_fails_its_task_and_not_the_node() {
    let cluster = Cluster::start(1, 1).await;
    let (_server, url) = start_file_server(&cluster).await;
    cluster.run_locally("echo text > a");
    for (flag, file, why) in [
        ("--file", format!("{url}/absent?key=secret"), "404 Not Found"),
        ("--file", format!("{url}/a#sha256={}", "0".repeat(64)), "its sha256 is"),
        ("--archive", "a".into(), "nor a tar"),
    ] {
        let run = heddle_run(&cluster, &["-n4", flag, &file], "echo ran").await;
        assert_eq!((run.code, run.stdout.as_str()), (Some(1), ""));
        assert_contains(&run.stderr, why);
        assert!(!run.stderr.contains("secret"));
    }
    cluster.until_node_is(1, NodeState::Running).await;
    assert_eq!(heddle_run(&cluster, &["--file", "a"], "cat a").await.stdout, "text\n");
}

#[tokio::test]
async fn run_refuses_what_it_cannot_ship_before_it_asks_a_server() {
    let cluster = Cluster::unstarted(1, &[]);
    cluster.write_file("half", "text");
    for (files, code, why) in [
        (&["/dev/zero"][..], 1, "it is a device"),
        (&["absent"], 1, "cannot ship \"absent\": No such file"),
        (&["half#sha256=0"], 2, "only a URL takes options"),
        (&["../a=half"], 2, "must be a relative path"),
        (&["a=/dev/null", "a=/dev/null"], 2, "two files have this name"),
        (&["ftp://127.0.0.1/a"], 2, "is not a file:, http:, https:, hdfs:, viewfs: or s3a: URL"),
        (&["s3a://key:secret@bucket/a"], 2, "cannot have a user or a key"),
        (&["http://127.0.0.1"], 2, "NAME=URL"),
        (&["http://127.0.0.1/a#md5=0"], 2, "\"md5=0\" is not an option"),
        (&["http://127.0.0.1/a#sha256=0"], 2, "64 hexadecimal digits"),
    ] {
        let flags: Vec<_> = files.iter().flat_map(|file| ["--file", file]).collect();
        let run = heddle_run(&cluster, &flags, "true").await;
        assert_eq!(run.code, Some(code), "{why}");
        assert_contains(run.stderr, why);
    }
}

#[tokio::test]
async fn a_shipped_program_that_cannot_run_fails_with_a_hint() {
    let cluster = Cluster::start(1, 1).await;
    for (content, program, hint) in [
        ("#!/bin/sh\r\n", "./job.sh", "has CRLF line endings"),
        ("#!/bin/sh\n", "job.sh", "put ./ before it"),
        ("#!/bin/sh\n", "./job.sh", "is not executable"),
    ] {
        std::fs::write(cluster.path("job.sh"), content).unwrap();
        let path = cluster.path("job.sh").display().to_string();
        let run = cluster.cli(&["run", "--file", &path, "--", program]).await;
        assert_eq!(run.code, Some(1));
        assert_contains(run.stderr, hint);
    }
}
