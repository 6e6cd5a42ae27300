//! Tests of the agent and its keeper, and the helpers that they share.

mod application_folder;
mod cleanup;
mod health;
mod limits;
mod logs;
mod node_manager;
mod owners;
mod ports_and_gpus;
mod preparation;
mod recovery;
mod signals;
mod time_limit;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use heddle_api::*;
use serde_json::Value;

use crate::support::*;

/// This shell command waits until the file `go` exists in the test's folder.
const WAIT_FOR_GO: &str = "until [ -e $HERE/go ]; do sleep 0.05; done";

/// Starts one server, and the agent n1 with `flags`.
async fn start_with_agent(flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::start(1, 0).await;
    restart_agent(&mut cluster, flags).await;
    cluster
}

/// Kills the agent with SIGKILL, and starts a new one with `flags` in the same data directory.
async fn restart_agent(cluster: &mut Cluster, flags: &[&str]) {
    let mut command = cluster.agent_command(1);
    replace_agent(cluster, command.args(flags)).await;
}

async fn replace_agent(cluster: &mut Cluster, command: &mut Command) {
    cluster.agents.remove(&1);
    cluster.agents.insert(1, Daemon::start(command));
    until("the agent is ready", async || cluster.agent_http(1).get("/readyz").await.status == 200)
        .await;
}

/// Wraps `command` in a shell that runs `preamble` with the command appended to it.
pub fn wrap_in_shell(preamble: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{preamble} \"$@\""), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    shell
}

async fn start_with_cgroups(flags: &[&str]) -> Option<Cluster> {
    let cluster = start_with_agent(flags).await;
    let isolation = node_json(&cluster).await["isolation"].clone();
    has_prerequisite("cgroups", isolation.as_str().unwrap().starts_with("cgroup"))
        .then_some(cluster)
}

/// Starts one cluster with `--isolation=watch` and, if cgroups are available, one that uses them.
async fn start_with_each_isolation(flags: &[&str]) -> Vec<Cluster> {
    let watching = start_with_agent(&[flags, &["--isolation=watch"]].concat()).await;
    assert_eq!(node_json(&watching).await["isolation"], "watch");
    [watching].into_iter().chain(start_with_cgroups(flags).await).collect()
}

async fn node_json(cluster: &Cluster) -> Value {
    cluster.http(1).get("/v1/nodes/n1").await.json
}

fn python_job(cluster: &Cluster, memory_mb: u64, program: &str) -> JobRequest {
    let command = ["python3", "-c", program].map(Into::into).into();
    JobRequest { command, memory_mb, ..cluster.job(1, "") }
}

/// Submits the job, and waits for its first container.
async fn launch_container(cluster: &Cluster, job: &JobRequest) -> ContainerId {
    let id = cluster.submit(job).await;
    eventually("the job has a container", async || Some(cluster.containers(id).await.first()?.id))
        .await
}

/// Waits until the container's application has ended, and returns the container.
async fn wait_for_container_end(cluster: &Cluster, id: ContainerId) -> Container {
    cluster.wait_for_end(id.application()).await;
    cluster.client.container(id).await.unwrap()
}

async fn run_container(cluster: &Cluster, job: &JobRequest) -> Container {
    wait_for_container_end(cluster, launch_container(cluster, job).await).await
}

/// Runs a job that must succeed, and returns its first container's stdout.
async fn output_of(cluster: &Cluster, job: &JobRequest) -> String {
    let container = run_container(cluster, job).await;
    let stderr = read_log(cluster, container.id, "stderr").await.text;
    assert_eq!(container.exit_status, Some(ExitStatus::SUCCESS), "{container:?}\n{stderr}");
    read_log(cluster, container.id, "stdout").await.text
}

struct LogChunk {
    status: u16,
    text: String,
    dropped: u64,
    next_offset: u64,
    complete: bool,
}

/// Reads a container's log through the server. `what` is a stream's name and an optional query.
async fn read_log(cluster: &Cluster, id: ContainerId, what: &str) -> LogChunk {
    let reply = cluster.http(1).get(&format!("/v1/containers/{id}/logs/{what}")).await;
    let [dropped, next_offset] = [header::LOG_DROPPED, header::LOG_OFFSET]
        .map(|name| reply.header(name).parse().unwrap_or_default());
    let complete = reply.header(header::LOG_COMPLETE) == "true";
    LogChunk { status: reply.status, text: reply.text, dropped, next_offset, complete }
}

/// Waits for the first line of the container's stdout, and returns it.
async fn wait_for_first_line(cluster: &Cluster, id: ContainerId) -> String {
    let line =
        async || Some(read_log(cluster, id, "stdout").await.text.split_once('\n')?.0.to_owned());
    eventually("the container has printed a line", line).await
}

#[track_caller]
fn assert_ended(container: &Container, status: ExitStatus, diagnostics: &str) {
    assert_eq!(container.exit_status, Some(status), "{container:?}");
    assert_contains(&container.diagnostics, diagnostics);
}
