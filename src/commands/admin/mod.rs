//! `heddle admin`

mod replica;
mod service;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List and remove servers. `heddle server --join` adds and replaces them
    #[command(subcommand)]
    Replica(replica::Command),
    /// List the timeline's shards, with their leaders, replicas and lag
    Shards(replica::List),
    /// Show or change how long the timeline keeps entities, history and logs
    Retention(replica::Retention),
    /// Create, list and change system services
    #[command(subcommand)]
    Service(service::Command),
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Replica(command) => command.execute().await,
            Self::Shards(list) => list.shards().await,
            Self::Retention(retention) => retention.execute().await,
            Self::Service(command) => command.execute().await,
        }
    }
}
