//! Tests of `heddle exec` and `heddle run -it`, in tasks without an image.

use std::io::Write;
use std::process::Stdio;

use heddle_api::{ApplicationId, ExitStatus, FinalStatus, JobRequest};
use rustix::process::Signal;

use crate::runbooks::Site;
use crate::support::*;

/// Shows the terminal's name and each of its sizes, and exits with 9 at Ctrl-C.
pub const TERMINAL_SCRIPT: &str = "trap 'stty size' WINCH; trap 'echo stopped; exit 9' INT; \
    echo $TERM $(stty size); read word; echo got $word; while :; do sleep 0.05; done";

/// Drives a command that runs [`TERMINAL_SCRIPT`], and returns its exit code.
pub async fn use_terminal(command: &std::process::Command) -> Option<i32> {
    let mut terminal = UserTerminal::start(command);
    terminal.until_shown("vt220 30 100").await;
    assert!(terminal.is_raw());
    // No shell is there to continue the command, so Ctrl-Z must not stop it.
    terminal.type_keys("\x1ahello\r");
    terminal.until_shown("got hello").await;
    terminal.resize(50, 132);
    terminal.until_shown("50 132").await;
    terminal.type_keys("\x03");
    terminal.until_shown("stopped").await;
    let code = terminal.exit_code().await;
    assert!(!terminal.is_raw());
    code
}

async fn start_waiting(cluster: &Cluster, job: &JobRequest) -> ApplicationId {
    let id = cluster.submit(job).await;
    cluster.wait_for_pids(job.tasks as usize).await;
    id
}

#[tokio::test]
async fn a_command_gets_its_tasks_folder_and_variables_through_any_server() {
    let mut cluster = Cluster::start(3, 1).await;
    let id = start_waiting(&cluster, &cluster.waiting_job(2)).await.to_string();
    // The keeper knows how the task was started, so a new agent need not.
    cluster.agents.clear();
    cluster.add_agent(1, &[]).await;
    let script = r#"echo $HEDDLE_TASK_INDEX; [ "$PWD" = "$HEDDLE_TASK_DIR" ] && echo oops >/dev/stderr; exit 7"#;
    for server in 1..=3 {
        let server = format!("--server={}", cluster.url(server));
        let exec = async || {
            cluster.cli(&["exec", &server, "--task=1", &id, "--", "sh", "-c", script]).await
        };
        let run = eventually("the agent serves", async || {
            Some(exec().await).filter(|it| it.code != Some(1))
        })
        .await;
        assert_eq!((run.code, &*run.stdout, &*run.stderr), (Some(7), "1\n", "oops\n"));
    }
    for (arguments, code, error) in [
        (&["--", "no-such-program"][..], 127, "cannot run \"no-such-program\""),
        (&["--", "/"], 126, "cannot run \"/\""),
        (&["--task=2", "true"], 1, "task 2 of"),
        (&["--", ""], 1, "must start with the program"),
        (&["--", "sh", "-c", "kill -9 $$"], 137, ""),
    ] {
        let run = cluster.cli(&[&["exec", &id], arguments].concat()).await;
        assert_eq!(run.code, Some(code), "{run:?}");
        assert_contains(run.stderr, error);
    }
    cluster.release_waiting_jobs();
    let ended = cluster.wait_for_success(id.parse().unwrap()).await;
    assert_contains(cluster.cli_error(&["exec", &id, "true"]).await, "has no running task");
    let container = ended.attempt.container(1).to_string();
    assert_contains(cluster.cli_error(&["exec", &container, "true"]).await, "has ended");
    let plain = cluster.http(1).get(&format!("/v1/containers/{container}/exec")).await;
    assert_eq!(plain.status, 400);
    assert_contains(plain.text, "needs a WebSocket");
}

#[tokio::test]
async fn input_and_output_pass_unchanged_and_only_with_i() {
    let cluster = Cluster::start(1, 1).await;
    let id = start_waiting(&cluster, &cluster.waiting_job(1)).await.to_string();
    let mut random = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..5_000_000).map(|_| random.u8(..)));
    for (arguments, expected) in [
        (&["exec", "-i", &id, "cat"][..], &bytes[..]),
        (&["run", "-i", "cat"], &bytes),
        (&["exec", &id, "cat"], &[]),
        (&["exec", "-i", &id, "head", "-c", "3"], &bytes[..3]),
    ] {
        let mut command = cluster.cli_command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdin, bytes) = (child.stdin.take().unwrap(), bytes.clone());
        std::thread::spawn(move || stdin.write_all(&bytes));
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success() && output.stdout == expected,
            "{arguments:?}: {}",
            output.stdout.len()
        );
    }
}

#[tokio::test]
async fn a_command_is_under_its_tasks_limits_and_ends_with_the_task_or_the_client() {
    for flags in [&[][..], &["--isolation=watch"]] {
        let mut cluster = Cluster::start(1, 0).await;
        cluster.add_agent(1, flags).await;
        let id =
            start_waiting(&cluster, &JobRequest { memory_mb: 64, ..cluster.waiting_job(1) }).await;
        let name = id.to_string();
        let start =
            |script| Daemon::start(&mut cluster.cli_command(&["exec", &name, "sh", "-c", script]));
        let sleeper = "echo $$ >> $HERE/pids; exec sleep 1000";
        let leaving = start(sleeper);
        let pid = cluster.wait_for_pids(2).await[1];
        leaving.signal(Signal::KILL);
        until("the command has gone with its client", async || !is_alive(pid)).await;

        let staying = start(sleeper);
        let pid = cluster.wait_for_pids(3).await[2];
        let greedy = start("head -c 300M /dev/zero | tail -c 300M | sleep 1000");
        assert_eq!(cluster.wait_for_end(id).await.final_status, FinalStatus::Failed);
        assert_eq!(cluster.exit_statuses(id).await, [ExitStatus::OVER_LIMIT.0]);
        assert!(!is_alive(pid));
        for client in [staying, greedy] {
            assert_eq!(client.wait_for_exit().await.code, Some(137));
        }
    }
}

#[tokio::test]
async fn a_terminal_resizes_and_passes_ctrl_c() {
    let cluster = Cluster::start(1, 1).await;
    let id = start_waiting(&cluster, &cluster.waiting_job(1)).await.to_string();
    let exec = cluster.cli_command(&["exec", "-it", &id, "--", "sh", "-c", TERMINAL_SCRIPT]);
    assert_eq!(use_terminal(&exec).await, Some(9));
    let run =
        cluster.cli_command(&["run", "-it", "--name=shell", "--", "sh", "-c", TERMINAL_SCRIPT]);
    assert_eq!(use_terminal(&run).await, Some(1));
    assert_contains(cluster.cli_stdout(&["app", "status", "0002"]).await, "exited with status 9");
    assert_contains(cluster.cli_error(&["app", "rerun", "0002"]).await, "was interactive");
    for flag in ["-n2", "--detach", "--retries=1", "--master"] {
        assert_contains(cluster.cli_error(&["run", "-it", flag, "sh"]).await, "are for one task");
    }
}

#[tokio::test]
async fn a_shell_on_the_cluster_has_job_control_and_ends_with_its_client() {
    let cluster = Cluster::start(1, 1).await;
    let here = format!("--env=HERE={}", cluster.path("").display());
    let command = cluster.cli_command(&["run", "-it", &here, "--", "bash", "--norc"]);
    let mut terminal = UserTerminal::start(&command);
    until("the session has begun", async || terminal.is_raw()).await;
    terminal.type_keys("sh -c 'echo $$ >> $HERE/pids; exec sleep 1000'\r");
    let pid = cluster.wait_for_pids(1).await[0];
    terminal.type_keys("\x03");
    until("Ctrl-C has ended only the shell's command", async || !is_alive(pid)).await;
    terminal.type_keys("exit 0\r");
    assert_eq!(terminal.exit_code().await, Some(0));
    terminal.until_shown("SUCCEEDED").await;

    let mut terminal = UserTerminal::start(&command);
    until("the session has begun", async || terminal.is_raw()).await;
    terminal.type_keys("echo $$ >> $HERE/pids\r");
    let pid = cluster.wait_for_pids(2).await[1];
    terminal.process.kill().unwrap();
    assert_contains(cluster.cli_error(&["app", "wait", "0002"]).await, "its client has gone");
    assert!(!is_alive(pid));

    let failed = cluster.cli(&["run", "-i", "--file=file:/no/such/file", "cat"]).await;
    assert_eq!(failed.code, Some(1));
    assert_contains(failed.stderr, "/no/such/file");
}

#[tokio::test]
async fn a_session_passes_through_haproxy() {
    let Some(site) = Site::deploy(3).await else { return };
    let script = "id=$(heddle run --user nobody --detach -- sleep 1000)
        until heddle exec $id true 2>/dev/null; do sleep 0.1; done
        echo piped | heddle exec -i $id -- sh -c 'cat; id -un'
        echo own | heddle run --user nobody -i -- cat";
    assert_eq!(site.sh(script).await.trim(), "piped\nnobody\nown");
}

#[tokio::test]
async fn a_session_passes_through_the_one_address_of_a_dev_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let dev = Daemon::start(
        heddle(["dev", "--replicas=1", "--agents=1", "--port=0", "--data-dir"]).arg(folder.path()),
    );
    let server = format!("--server={}", dev.until_dev_is_ready().await);
    assert_eq!(stdout_of(&mut heddle(["run", &server, "-t", "echo", "hi"])).await, "hi\r\n");
    dev.signal(Signal::INT);
    dev.wait_for_exit().await;
}

#[tokio::test]
async fn a_session_counts_as_an_open_request_and_ends_with_its_command() {
    let cluster = Cluster::start_with(1, 1, &["--max-requests-per-user=3"]).await;
    let id = start_waiting(&cluster, &cluster.waiting_job(1)).await.to_string();
    let chatter = "(while echo more; do sleep 0.01; done) & echo first";
    assert_contains(cluster.cli_stdout(&["exec", &id, "sh", "-c", chatter]).await, "first");

    let command = ["exec", &id, "sh", "-c", "echo $$ >> $HERE/pids; exec sleep 1000"];
    let sessions = [(); 3].map(|()| Daemon::start(&mut cluster.cli_command(&command)));
    cluster.wait_for_pids(4).await;
    let route = format!("/v1/nodes?user.name={}", admin_name());
    assert_eq!(cluster.http(1).get(&route).await.status, 429);
    drop(sessions);
    until("the user is served", async || cluster.http(1).get(&route).await.status == 200).await;
}

#[tokio::test]
async fn another_unix_user_cannot_use_a_containers_token_at_the_agent() {
    if !has_prerequisite("root", is_root()) {
        return;
    }
    let cluster = Cluster::start(1, 1).await;
    let id = start_waiting(&cluster, &cluster.waiting_job(1)).await;
    let script = "curl -qs --noproxy '*' -o /dev/null -w '%{http_code}' \
        -H \"Authorization: Bearer $HEDDLE_TOKEN\" $0/internal/exec/$CONTAINER_ID";
    let (id, agent) = (id.to_string(), cluster.containers(id).await[0].node_url.to_string());
    let as_other = ["exec", &id, "setpriv", "--reuid=65534", "sh", "-c", script, &agent];
    assert_eq!(cluster.cli_stdout(&as_other).await, "403");
}
