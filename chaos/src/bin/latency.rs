//! Measures a real cluster of three replicas on this machine: `latency path/to/heddle`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use heddle_api::client::Client;
use heddle_api::{BaseUrl, ContainerFilter, JobRequest, LogQuery, LogStream};
use heddle_host::RealHost;
use rustix::process::{Pid, Signal, kill_process};

const STARTS: usize = 200;
const FAILOVERS: usize = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let heddle = std::env::args().nth(1).context("give the path of the heddle binary")?;

    let cluster = Cluster::start(&heddle)?;
    let (_, follower) = cluster.leader_and_follower().await?;
    let mut starts = Vec::new();
    for _ in 0..STARTS {
        starts.push(time_to_start(&follower).await?);
    }
    report("submit to process start", starts);
    drop(cluster);

    let mut failovers = Vec::new();
    for _ in 0..FAILOVERS {
        let cluster = Cluster::start(&heddle)?;
        let (leader, follower) = cluster.leader_and_follower().await?;
        follower.submit(&JobRequest::new(["true"])).await?;
        let killed_at = Instant::now();
        kill_process(leader, Signal::KILL)?;
        follower.submit(&JobRequest::new(["true"])).await?;
        failovers.push(killed_at.elapsed());
    }
    report("kill -9 of the leader to the next write", failovers);
    Ok(())
}

/// The task prints the time, by the same clock.
async fn time_to_start(client: &Client) -> Result<Duration> {
    let sent = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let id = client.submit(&JobRequest::new(["date", "+%s%N"])).await?;
    client.wait(id).await?;
    let container = client.containers(id, &ContainerFilter::default()).await?.items[0].id;
    let output = client.log(container, LogStream::Stdout, &LogQuery::default()).await?;
    Ok(Duration::from_nanos(str::from_utf8(&output.bytes)?.trim().parse()?) - sent)
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|rank| times[rank]);
    println!("{what}: median {median:.1?}, from {least:.1?} to {most:.1?}, {} runs", times.len());
}

struct Cluster {
    dev: Child,
    replicas: Vec<(Pid, BaseUrl)>,
}

impl Cluster {
    fn start(heddle: &str) -> Result<Self> {
        let mut command = Command::new(heddle);
        command
            .args(["dev", "--port=0", "--agents=1"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut cluster = Self { dev: command.spawn()?, replicas: Vec::new() };
        let output = BufReader::new(cluster.dev.stdout.as_mut().context("it has no stdout")?);
        for line in output.lines() {
            match line?.split_whitespace().collect::<Vec<_>>()[..] {
                [_, "pid", pid, url] => {
                    let pid = Pid::from_raw(pid.parse()?).context("pid 0")?;
                    cluster.replicas.push((pid, url.parse()?));
                }
                ["Heddle", "is", "ready", ..] => return Ok(cluster),
                _ => {}
            }
        }
        anyhow::bail!("`heddle dev` did not start")
    }

    /// Requests go through a follower, which is the slower way.
    async fn leader_and_follower(&self) -> Result<(Pid, Client)> {
        let client =
            |index: usize| Client::new(RealHost::shared(), vec![self.replicas[index].1.clone()]);
        client(0).queues().await?;
        let leader = client(0).raft().await?.leader.context("there is no leader")? as usize - 1;
        Ok((self.replicas[leader].0, client((leader + 1) % self.replicas.len())))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.dev), Signal::TERM);
        let _ = self.dev.wait();
    }
}
