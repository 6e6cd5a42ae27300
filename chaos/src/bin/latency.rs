//! Measures a real cluster of three replicas on this machine: `latency path/to/heddle`.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use heddle_api::client::Client;
use heddle_api::{ContainerFilter, JobRequest, LogQuery, LogStream};
use heddle_chaos::real::Cluster;
use rustix::process::{Signal, kill_process};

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
