//! `heddle node`

use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{NodeFilter, NodeState};

use crate::cli::connection::Connection;
use crate::cli::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List nodes, with what is in use on each
    List {
        /// Only those in this state: RUNNING or LOST
        #[arg(long)]
        state: Option<NodeState>,

        #[command(flatten)]
        format: Format,

        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Self::List { state, format, connection } = self;
        let client = connection.client()?;
        let mut filter = NodeFilter { state, cursor: None, limit: Some(PAGE_ITEMS_MAX) };
        let mut nodes = Vec::new();
        loop {
            let page = client.nodes(&filter).await?;
            nodes.extend(page.items);
            let Some(next) = page.next else { break };
            filter.cursor = Some(next.parse()?);
        }
        let header = ["NAME", "STATE", "CONTAINERS", "MEMORY MB", "VCORES", "URL", "SINCE"];
        Ok(format.list(&nodes, header, |node| {
            [
                node.name.to_string(),
                node.state.to_string(),
                node.containers.to_string(),
                format!("{}/{}", node.used.memory_mb, node.capacity.memory_mb),
                format!("{}/{}", node.used.vcores, node.capacity.vcores),
                node.url.to_string(),
                output::time(node.since),
            ]
        })?)
    }
}
