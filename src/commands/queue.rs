//! `heddle queue`

use crate::cli::connection::Connection;
use crate::cli::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List queues, with what each is using
    List {
        #[command(flatten)]
        format: Format,

        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Self::List { format, connection } = self;
        let queues = connection.client()?.queues().await?.items;
        Ok(format.list(&queues, ["NAME", "APPLICATIONS", "MEMORY MB", "VCORES"], |queue| {
            [
                queue.name.to_string(),
                queue.applications.to_string(),
                queue.used.memory_mb.to_string(),
                queue.used.vcores.to_string(),
            ]
        })?)
    }
}
