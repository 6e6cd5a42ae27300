//! `heddle admin replica`, which changes the cluster's servers, and `heddle admin retention`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use heddle_api::client::Client;
use heddle_api::{
    AddReplica, BaseUrl, MemberState, RemoveReplicaQuery, ReplicaId, TimelineRetention,
};

use super::status::{POLL_INTERVAL, list_servers};
use crate::cli::connection::{Connection, QueryFlags};
use crate::cli::output;
use crate::commands::server::timeline_retention;

/// Busy servers can miss request deadlines while a new server catches up, although the join is
/// still making progress.
const JOIN_RETRY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the servers, with their role in each Raft group. This works without a leader
    List(QueryFlags),
    /// Add a server that was started with --standby, and wait until it has caught up
    Add {
        /// Where the new server listens
        url: BaseUrl,
        #[command(flatten)]
        change: MembershipFlags,
    },
    /// Add a server that was started with --standby, and then remove the server that it replaces
    Replace {
        /// The --id of the server to remove
        old: ReplicaId,
        /// Where the new server listens
        url: BaseUrl,
        #[command(flatten)]
        change: MembershipFlags,
    },
    /// Remove a server permanently, and wait until its shards have moved
    Remove {
        /// The server's --id
        replica: ReplicaId,
        /// Remove a server that is down even if it has the only copies of some files
        #[arg(long)]
        lose_files: bool,
        #[command(flatten)]
        change: MembershipFlags,
    },
    /// Make a server the leader of the control group
    Lead {
        /// The server's --id
        replica: ReplicaId,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct MembershipFlags {
    /// Return as soon as the change has begun
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct RetentionArguments {
    /// The new retention, such as 90d. Older data is permanently deleted within a minute
    #[arg(value_parser = timeline_retention)]
    duration: Option<Duration>,

    #[command(flatten)]
    flags: QueryFlags,
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::List(flags) => list_servers(flags).await,
            Self::Add { url, change } => change.add(AddReplica { url, replaces: None }).await,
            Self::Replace { old, url, change } => {
                change.add(AddReplica { url, replaces: Some(old) }).await
            }
            Self::Remove { replica, lose_files, change } => {
                change.remove(replica, RemoveReplicaQuery { lose_files }).await
            }
            Self::Lead { replica, connection } => {
                connection.client()?.transfer_leadership(replica).await?;
                Ok(output::line(&format!("Server {replica} leads"))?)
            }
        }
    }
}

impl MembershipFlags {
    async fn add(self, request: AddReplica) -> Result<()> {
        let client = self.connection.client()?.with_retry_timeout(JOIN_RETRY_TIMEOUT);
        let id = client.add_server(&request).await?;
        if self.no_wait {
            return Ok(output::line(&format!("Server {id} is joining"))?);
        }
        output::note(format!("waiting until server {id} has caught up"));
        loop {
            match client.list_servers().await?.items.iter().find(|member| member.id == id) {
                Some(member) if member.state == MemberState::Serving => break,
                Some(member) if member.state == MemberState::Leaving => {
                    bail!("server {id} is being removed")
                }
                _ => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
        output::line(&format!("Server {id} has joined"))?;
        match request.replaces {
            Some(old) => until_removed(&client, old).await,
            None => Ok(()),
        }
    }

    async fn remove(self, id: ReplicaId, query: RemoveReplicaQuery) -> Result<()> {
        let client = self.connection.client()?;
        client.remove_server_with(id, &query).await?;
        match self.no_wait {
            true => Ok(output::line(&format!("Server {id} is leaving"))?),
            false => until_removed(&client, id).await,
        }
    }
}

async fn until_removed(client: &Client, id: ReplicaId) -> Result<()> {
    output::note(format!(
        "waiting until no group needs server {id}, and the others have its files"
    ));
    let mut reported = BTreeSet::new();
    while client.list_servers().await?.items.iter().any(|member| member.id == id) {
        for shard in client.shards().await?.items {
            if shard.leader.is_none() && reported.insert(shard.id) {
                output::note(format!("waiting for shard {} to have a leader", shard.id));
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(output::line(&format!("Server {id} has been removed"))?)
}

impl RetentionArguments {
    pub(super) async fn execute(self) -> Result<()> {
        let client = self.flags.connection.client()?;
        let retention @ TimelineRetention { seconds } = match self.duration {
            Some(duration) => {
                let (old, seconds) =
                    (client.timeline_retention().await?.seconds, duration.as_secs());
                let retention =
                    client.set_timeline_retention(TimelineRetention { seconds }).await?;
                if seconds < old {
                    let [new, old] = [seconds, old].map(in_largest_unit);
                    output::note(format!(
                        "The history and timeline data last written between {old} and {new} ago \
                         is being removed, with its aggregated logs"
                    ));
                }
                retention
            }
            None => client.timeline_retention().await?,
        };
        if self.flags.format.json {
            return Ok(output::json(&retention)?);
        }
        Ok(output::line(&in_largest_unit(seconds))?)
    }
}

fn in_largest_unit(seconds: u64) -> String {
    let mut units = [(86_400, "d"), (3600, "h"), (60, "m")].into_iter();
    let (size, unit) = units.find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
