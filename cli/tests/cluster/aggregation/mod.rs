//! Tests of log aggregation, which keeps ended containers' logs after their node is gone.

mod faults;
mod log_store;
mod mock_s3;
mod own_disks;
mod running;
pub mod seaweed;

use std::fs;
use std::process::Command;

use heddle_api::*;

use self::seaweed::{KEY_ID, SECRET_KEY, Seaweed};
use crate::support::*;

const HISTORY_ROOT: &str = "/ws/v1/applicationhistory";
const READER_ROOT: &str = "/ws/v2/applicationlog";

/// Returns a command that prints consecutively numbered lines of 16 bytes, and its output.
fn numbered_lines(lines: usize) -> (String, String) {
    (
        format!("seq -f %015.0f 1 {lines}"),
        (1..=lines).map(|number| format!("{number:015}\n")).collect(),
    )
}

async fn run_script(cluster: &Cluster, script: &str) -> ContainerId {
    cluster.run_one_task(&cluster.job(1, script)).await
}

pub async fn until_aggregated(cluster: &Cluster, id: ContainerId) {
    until("the logs are aggregated", async || {
        cluster.container_folder(id).join("aggregated").exists()
    })
    .await;
}

/// Kills the agent with SIGKILL, and deletes its containers' folders.
pub fn lose_node(cluster: &mut Cluster) {
    cluster.agents.clear();
    fs::remove_dir_all(cluster.path("agent-1/containers")).unwrap();
}

/// Reads a container's log. Returns the text, and a summary of the three headers that give its
/// position in the log.
async fn read_log_with_position(web: &HttpClient, id: ContainerId, what: &str) -> (String, String) {
    let reply = web.get(&format!("/v1/containers/{id}/logs/{what}")).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    let [dropped, next, complete] = [header::LOG_DROPPED, header::LOG_OFFSET, header::LOG_COMPLETE]
        .map(|name| reply.header(name));
    let position = format!("dropped {dropped}, next {next}, complete {complete}");
    (reply.text, position)
}

/// Returns the command for a server that stores logs in S3. The command does not inherit the
/// `AWS_*` variables of whoever runs the tests.
fn s3_server_command(cluster: &Cluster, endpoint: &str) -> Command {
    let mut command = cluster.server_command(1);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.args(["--log-store=s3://logs/heddle", "--s3-endpoint", endpoint]);
    command
}

/// Starts a server that stores logs in SeaweedFS, and one agent. Returns `None` if SeaweedFS is
/// missing and the test must be skipped.
pub async fn start_with_s3() -> Option<(Cluster, Seaweed)> {
    let mut cluster = Cluster::unstarted(1, &[]);
    let seaweed = Seaweed::start(&cluster).await?;
    let mut server = s3_server_command(&cluster, &seaweed.endpoint);
    server.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    cluster.servers.insert(1, Daemon::start(&mut server));
    cluster.start_agent(1);
    cluster.until_ready(1).await;
    cluster.cli_stdout(&["admin", "status", "--wait-for=60s"]).await;
    Some((cluster, seaweed))
}
