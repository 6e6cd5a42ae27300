//! Tests how an executable auxiliary service is set up, restarted and stopped. The lifecycle is the
//! same beside a server and beside an agent.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use super::*;

/// Creates the empty `files`, and starts one server that runs `probe.py` with the settings `keys`.
fn start_with_probe(keys: &str, files: &[&str]) -> Cluster {
    let mut cluster = Cluster::unstarted(1, &[]);
    files.iter().for_each(|file| touch(cluster.path(file)));
    let services = probe_config(&cluster, "common.probe", keys);
    start_server(&mut cluster, 1, &services);
    cluster
}

fn call_names(cluster: &Cluster) -> Vec<String> {
    recorded_calls(cluster, "1")
        .iter()
        .map(|call| call["call"].as_str().unwrap().to_owned())
        .collect()
}

fn shell_service(script: &str) -> String {
    format!("[server.plain]\npath = '/bin/sh'\nargs = ['-c', {script:?}]\nhttp = false")
}

#[tokio::test]
async fn a_required_service_is_set_up_before_its_daemon_serves_and_is_stopped_with_it() {
    let mut cluster = start_with_probe("required = true\nsettings.size = 7", &["hang-setup"]);
    until("the service is being set up", async || call_names(&cluster) == ["/setup"]).await;
    assert!(!cluster.path("server-1/log").exists(), "the server has opened its log");
    fs::remove_file(cluster.path("hang-setup")).unwrap();

    let status =
        wait_for_status(&cluster.http(1), "probe", |status| status["note"] == "all is well").await;
    assert_has_fields(&status, json!({"kind": "executable", "state": "running", "failures": 0}));
    assert!(cluster.path("server-1/log").exists());
    let setup = &recorded_calls(&cluster, "1")[0];
    assert_has_fields(setup, json!({"name": "probe", "settings": {"size": 7}}));
    assert_has_fields(&setup["daemon"], json!({"role": "server", "url": cluster.url(1)}));

    let server = cluster.servers.remove(&1).unwrap();
    server.signal(Signal::TERM);
    assert_eq!(server.wait_for_exit().await.code, Some(0));
    assert_eq!(call_names(&cluster), ["/setup", "/start", "SIGTERM"]);
    assert!(!is_alive(pid_of(&status)));
}

#[tokio::test]
async fn a_required_service_that_cannot_be_set_up_keeps_its_daemon_from_starting() {
    let mut cluster = start_with_probe("required = true", &["fail-setup"]);
    let server = cluster.servers.remove(&1).unwrap().wait_for_exit().await;
    assert_eq!(server.code, Some(1));
    assert_contains(&server.stderr, "the required service probe has failed: its set-up failed");
    assert_contains(&server.stderr, "told to fail");
}

#[tokio::test]
async fn a_required_service_that_keeps_failing_ends_its_daemon() {
    let mut cluster = start_with_probe("required = true\nhealth_interval = '20ms'", &[]);
    wait_until_running(&cluster.http(1), "probe").await;
    touch(cluster.path("fail-health"));
    let server = cluster.servers.remove(&1).unwrap().wait_for_exit().await;
    assert_eq!(server.code, Some(1));
    assert_contains(server.stderr, "the required service probe has failed: a health check failed");
    assert_eq!(call_names(&cluster), ["/setup", "/start"].repeat(3));
}

#[tokio::test]
async fn a_daemon_keeps_working_when_services_hang_crash_or_are_missing() {
    let mut cluster = Cluster::unstarted(1, &[]);
    touch(cluster.path("hang-setup"));
    let services = probe_config(&cluster, "server.probe", "setup_timeout = '1h'")
        + "[server.missing]\npath = 'nothing'\n"
        + &shell_service("echo out of cheese >&2; exit 3");
    start_server(&mut cluster, 1, &services);
    cluster.start_agent(1);
    cluster.until_ready(1).await;
    cluster.run_to_success(&shell_job("true")).await;

    let web = cluster.http(1);
    wait_for_status(&web, "probe", |status| status["state"] == "setting_up").await;
    for (name, cause) in [
        ("missing", "nothing: No such file or directory"),
        ("plain", "it ended (exit status: 3), and its log ends with \"out of cheese\""),
    ] {
        let is_failing = |status: &Value| {
            status["state"] == "backing_off" && status["failures"].as_u64() > Some(3)
        };
        let status = wait_for_status(&web, name, is_failing).await;
        assert_contains(status["last_failure"].as_str().unwrap(), cause);
    }
    for pause in ["250ms", "500ms", "1s", "2s"] {
        cluster.servers[&1]
            .until_output_contains(&format!("plain failed, and starts again in {pause}"))
            .await;
    }
}

#[tokio::test]
async fn a_service_that_stops_answering_is_killed_and_started_again() {
    let cluster = start_with_probe("health_interval = '20ms'\ncall_timeout = '1s'", &[]);
    let (web, before) =
        (cluster.http(1), pid_of(&wait_until_running(&cluster.http(1), "probe").await));
    signal(before, Signal::STOP);
    let after = wait_for_status(&web, "probe", |status| {
        status["state"] == "running" && status["pid"] != before
    });
    assert_contains(after.await["last_failure"].as_str().unwrap(), "took longer than 1s");
    assert!(!is_alive(before));
}

#[tokio::test]
async fn a_service_inherits_nothing_and_all_its_processes_die_with_a_killed_daemon() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let services = shell_service("sleep 600 & echo $! > child; wait");
    let server = with_services(&cluster, cluster.server_command(1), &services);
    let mut leaky = Command::new("/bin/sh");
    leaky.args(["-c", "exec \"$@\" 7</dev/null", "sh"]).env("DAEMON_SECRET", "1");
    leaky.arg(server.get_program()).args(server.get_args());
    cluster.servers.insert(1, Daemon::start(&mut leaky));

    let pid = pid_of(&wait_until_running(&cluster.http(1), "plain").await);
    let child = async || cluster.read_lines("server-1/auxiliary/plain/child").pop()?.parse().ok();
    let child = eventually("the service has a child", child).await;
    let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    let names = environment.split_terminator('\0').map(|entry| entry.split('=').next().unwrap());
    assert_eq!(Vec::from_iter(names), ["HOME", "PATH"]);
    let descriptors = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    until("the service has only the standard descriptors", async || descriptors() == 3).await;
    let folder = fs::metadata(cluster.path("server-1/auxiliary/plain")).unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);

    cluster.kill_server(1);
    until("the service and its child have ended", async || !is_alive(pid) && !is_alive(child))
        .await;
}

#[tokio::test]
async fn a_log_is_bounded_and_a_service_that_ignores_sigterm_is_killed() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let script = "trap '' TERM; yes | head -c 20000000; echo done; exec sleep 600";
    start_server(&mut cluster, 1, &shell_service(script));
    let pid = pid_of(&wait_until_running(&cluster.http(1), "plain").await);
    let log = |name: &str| fs::read(cluster.path("server-1/auxiliary/plain").join(name));
    until("the service has written its output", async || {
        log("log").is_ok_and(|bytes| bytes.ends_with(b"done\n"))
    })
    .await;
    assert!(log("log").unwrap().len() <= 4 << 20 && log("log.1").unwrap().len() <= 4 << 20);

    let server = cluster.servers.remove(&1).unwrap();
    server.signal(Signal::TERM);
    assert_contains(
        server.wait_for_exit().await.stderr,
        "the service plain did not stop within 3s",
    );
    until("the service has ended", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn a_program_is_fetched_from_a_url_once_and_runs_only_if_its_checksum_is_right() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let [right, wrong] =
        [(); 2].map(|()| MockServer::start(|_| (200, fs::read_to_string(PROBE_SCRIPT).unwrap())));
    let sum =
        String::from_utf8(Command::new("sha256sum").arg(PROBE_SCRIPT).output().unwrap().stdout)
            .unwrap();
    let table = |name: &str, source: &MockServer, sum: &str| {
        format!(
            "[server.{name}]\nurl = {:?}\nsha256 = {sum:?}\n{}",
            source.url,
            python_service_config(&cluster)
        )
    };
    let services = table("right", &right, &sum[..64]) + &table("wrong", &wrong, &"0".repeat(64));
    for _ in 0..2 {
        start_server(&mut cluster, 1, &services);
        wait_until_running(&cluster.http(1), "right").await;
        let refused =
            wait_for_status(&cluster.http(1), "wrong", |status| status["failures"] != 0).await;
        assert_contains(refused["last_failure"].as_str().unwrap(), &sum[..64]);
        cluster.kill_server(1);
    }
    assert_eq!(right.bodies().len(), 1);
    assert!(recorded_calls(&cluster, "1").iter().all(|call| call["name"] != "wrong"));
}

#[tokio::test]
async fn a_file_from_windows_and_a_data_directory_too_deep_for_a_socket_both_work() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let services =
        format!("\u{feff}{}", probe_config(&cluster, "server.probe", "").replace('\n', "\r\n"));
    let server = cluster.server_command_in(1, cluster.path(&"deep/".repeat(30)));
    let mut server = with_services(&cluster, server, &services);
    cluster.servers.insert(1, Daemon::start(&mut server));
    assert_eq!(wait_until_running(&cluster.http(1), "probe").await["address"], "probe:general");
}

#[tokio::test]
async fn a_mistake_in_the_services_is_named_before_anything_starts() {
    let cluster = Cluster::unstarted(1, &[]);
    let mut by_flag = cluster.server_command(1);
    by_flag.arg("--auxiliary=shuffle");
    let by_file = |daemon| with_services(&cluster, daemon, "[agent.shuffle]\nrequried = true");
    for (command, words) in [
        (by_flag, "--auxiliary shuffle: shuffle runs only on agents"),
        (by_file(cluster.server_command(1)), "agent.shuffle.requried: unknown field"),
        (by_file(heddle(["dev", "--port=0"])), "agent.shuffle.requried: unknown field"),
    ] {
        assert_contains(startup_error(command).await, words);
    }
    assert!(!cluster.path("server-1").exists());
}

#[tokio::test]
async fn a_service_that_runs_once_is_ready_when_its_script_succeeds() {
    let mut cluster = Cluster::unstarted(1, &[]);
    let script = "test -e ../../../disk || { echo no disk; exit 3; }; test ! -e ../../log";
    let services = shell_service(script) + "\nonce = true\nrequired = true";
    start_server(&mut cluster, 1, &services);
    let failed = cluster.servers.remove(&1).unwrap().wait_for_exit().await;
    assert_contains(failed.stderr, "(exit status: 3), and its log ends with \"no disk\"");

    touch(cluster.path("disk"));
    start_server(&mut cluster, 1, &services);
    let status =
        wait_for_status(&cluster.http(1), "plain", |status| status["state"] == "running").await;
    assert_has_fields(&status, json!({"failures": 0, "pid": null}));
}
