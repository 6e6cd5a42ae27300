//! `heddle node`

use heddle_api::agent::Offer;
use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{Node, NodeFilter, NodeState};

use crate::cli::connection::Connection;
use crate::cli::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List nodes, with what is in use on each
    List {
        /// Only those in this state: RUNNING, UNHEALTHY, LOST or SHUTDOWN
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
        let header =
            ["NAME", "STATE", "CONTAINERS", "MEMORY MB", "VCORES", "URL", "SINCE", "NOTES"];
        Ok(format.list(&nodes, header, |node| {
            [
                node.name.to_string(),
                node.state.to_string(),
                node.containers.to_string(),
                format!("{}/{}", node.used.memory_mb, node.capacity.memory_mb),
                format!("{}/{}", node.used.vcores, node.capacity.vcores),
                node.url.to_string(),
                output::time(node.since),
                notes(node),
            ]
        })?)
    }
}

/// What sets a node apart.
fn notes(node: &Node) -> String {
    let named = node
        .capacity
        .named
        .iter()
        .map(|(name, all)| format!("{name} {}/{all}", node.used.amount(name.as_str())));
    let rack = (node.rack.as_str() != Offer::RACK_DEFAULT).then(|| format!("rack {}", node.rack));
    let labels = node.labels.iter().map(ToString::to_string);
    let attributes = node.attributes.iter().map(|(name, value)| format!("{name}={value}"));
    named
        .chain(rack)
        .chain(labels)
        .chain(attributes)
        .chain(node.trouble.clone())
        .collect::<Vec<_>>()
        .join(", ")
}
