//! `heddle admin`: the commands that administer the cluster.

mod backup;
mod held;
mod rebuild;
mod replica;
mod secrets;
mod service;
mod status;
mod stored_files;
mod token;

use anyhow::Result;

use crate::cli::connection::QueryFlags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show servers, shards, nodes and any problems. This works without a leader
    Status(status::Arguments),
    /// List, add, replace and remove servers, and choose the leader
    #[command(subcommand)]
    Replica(replica::Command),
    /// List the timeline's shards, with their leaders, replicas and lag
    Shards(QueryFlags),
    /// Show or change how long the timeline keeps entities, history and logs
    Retention(replica::RetentionArguments),
    /// Create, list and change system services
    #[command(subcommand)]
    Service(service::Command),
    /// Make and renew the certificates and keys of a secure cluster
    #[command(subcommand)]
    Secrets(secrets::Command),
    /// Issue, list and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Copy the control state and the timeline of a running cluster into a new folder
    Backup(backup::Arguments),
    /// Make the data directory of a new cluster's first server from a backup
    Restore(rebuild::Restore),
    /// Make the data directory of a new cluster's first server from servers that have lost their
    /// quorum
    Recover(rebuild::Recover),
    /// List, resume and drop the applications that a restore has held
    #[command(subcommand)]
    Held(held::Command),
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Status(arguments) => arguments.execute().await,
            Self::Replica(command) => command.execute().await,
            Self::Shards(flags) => status::list_shards(flags).await,
            Self::Retention(retention) => retention.execute().await,
            Self::Service(command) => command.execute().await,
            Self::Secrets(command) => command.execute().await,
            Self::Token(command) => command.execute().await,
            Self::Backup(arguments) => arguments.execute().await,
            Self::Restore(arguments) => arguments.execute(),
            Self::Recover(arguments) => arguments.execute(),
            Self::Held(command) => command.execute().await,
        }
    }
}
