//! `heddle admin replica`, `shards` and `retention`

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use heddle_api::{ReplicaId, ShardReplica, TimelineRetention};

use crate::cli::connection::Connection;
use crate::cli::output::{self, Format};
use crate::commands::server::timeline_retention;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the servers, with their part in each group. It works without a leader
    List(List),
    /// Take a server out of the cluster for good, and wait until its shards have moved
    Remove(Remove),
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Remove {
    /// The server's --id
    replica: ReplicaId,

    /// Return as soon as it is marked as leaving
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Retention {
    /// Such as 90d. Whatever is older goes within a minute, and for good
    #[arg(value_parser = timeline_retention)]
    duration: Option<Duration>,

    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::List(list) => list.replicas().await,
            Self::Remove(remove) => remove.execute().await,
        }
    }
}

impl List {
    async fn replicas(self) -> Result<()> {
        let members = self.connection.client()?.replicas().await?.items;
        let header = ["ID", "ROLE", "STATE", "CONTROL GROUP", "LAG", "SHARDS", "URL"];
        Ok(self.format.list(&members, header, |member| {
            let voter = if member.voter { "voter" } else { "learner" };
            [
                member.id.to_string(),
                member.role.to_string(),
                format!("{}{}", member.state, if member.up { "" } else { ", DOWN" }),
                if member.leader { "leader" } else { voter }.into(),
                or_dash(member.lag),
                joined(&member.shards),
                member.url.to_string(),
            ]
        })?)
    }

    pub(super) async fn shards(self) -> Result<()> {
        let shards = self.connection.client()?.shards().await?.items;
        let header = ["SHARD", "LEADER", "TERM", "PLACEMENT", "OUTBOX LAG", "REPLICAS"];
        Ok(self.format.list(&shards, header, |shard| {
            [
                shard.id.to_string(),
                or_dash(shard.leader),
                shard.term.to_string(),
                joined(&shard.placement),
                shard.outbox_lag.to_string(),
                joined(shard.replicas.iter().map(describe)),
            ]
        })?)
    }
}

impl Remove {
    async fn execute(self) -> Result<()> {
        let (client, id) = (self.connection.client()?, self.replica);
        client.remove_replica(id).await?;
        if self.no_wait {
            return Ok(output::line(&format!("Server {id} is leaving"))?);
        }
        output::note(format!("waiting until no group needs server {id}"));
        let mut named = BTreeSet::new();
        while client.replicas().await?.items.iter().any(|member| member.id == id) {
            for shard in client.shards().await?.items {
                if shard.leader.is_none() && named.insert(shard.id) {
                    output::note(format!("waiting for shard {} to have a leader", shard.id));
                }
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(output::line(&format!("Server {id} has been removed"))?)
    }
}

impl Retention {
    pub(super) async fn execute(self) -> Result<()> {
        let client = self.connection.client()?;
        let TimelineRetention { seconds } = match self.duration {
            Some(it) => {
                client.set_timeline_retention(TimelineRetention { seconds: it.as_secs() }).await?
            }
            None => client.timeline_retention().await?,
        };
        let mut units = [(86_400, "d"), (3600, "h"), (60, "m")].into_iter();
        let (size, unit) = units.find(|(size, _)| seconds % size == 0).unwrap_or((1, "s"));
        Ok(output::line(&format!("{}{unit}", seconds / size))?)
    }
}

fn describe(ShardReplica { id, voter, lag }: &ShardReplica) -> String {
    let learner = if *voter { "" } else { "learner, " };
    match lag {
        Some(0) if *voter => id.to_string(),
        Some(lag) => format!("{id} ({learner}{lag} behind)"),
        None => format!("{id} ({learner}down)"),
    }
}

fn or_dash(value: Option<u64>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

fn joined(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}
