//! The flags of `heddle run` that say where and when its tasks may start.

use std::collections::BTreeSet;

use anyhow::Result;
use heddle_api::client::Client;
use heddle_api::{ApplicationId, JobRequest, LabelName, Neighbours, NodeName, RackName, Strategy};

use crate::cli::application_name::ApplicationName;
use crate::cli::values::pair;

#[derive(clap::Args)]
#[command(next_help_heading = "Where and when")]
pub struct Placement {
    /// Run only on these nodes
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<NodeName>,

    /// Run only in these racks
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    racks: Vec<RackName>,

    /// Run only on nodes with all these labels
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<LabelName>,

    /// Run only on nodes with all these attributes
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = pair::<LabelName, String>)]
    attributes: Vec<(LabelName, String)>,

    /// Prefer these nodes, and use others only after the cluster's locality delay
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    prefer_nodes: Vec<NodeName>,

    /// Prefer these racks, and use others only after the cluster's locality delay
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    prefer_racks: Vec<RackName>,

    /// Share a node or rack with the job's other tasks, or with the tasks of jobs that have TAG
    #[arg(long, value_name = "node|rack[:TAG]", value_parser = affinity_rule)]
    affinity: Vec<Neighbours>,

    /// Never share a node or rack with the job's other tasks, or with the tasks of jobs that have
    /// TAG
    #[arg(long, value_name = "node|rack[:TAG]", value_parser = affinity_rule)]
    anti_affinity: Vec<Neighbours>,

    /// How to choose among nodes: spread or pack [default: the cluster's strategy]
    #[arg(long)]
    strategy: Option<Strategy>,

    /// Start all tasks together, and start all again if one fails or is lost. Tasks get $RANK,
    /// $WORLD_SIZE, $MASTER_ADDR and $MASTER_PORT
    #[arg(long)]
    gang: bool,

    /// Run an MPI program that was built with MPICH, with one rank for each task. Implies --gang
    #[arg(long)]
    mpi: bool,

    /// Run at most this many tasks at once
    #[arg(long, value_name = "N")]
    max_parallel: Option<u32>,

    /// Start only when these applications have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<ApplicationName>,
}

fn affinity_rule(text: &str) -> Result<Neighbours> {
    let (scope, tag) =
        text.split_once(':').map_or((text, None), |(scope, tag)| (scope, Some(tag.into())));
    Ok(Neighbours { scope: Some(scope.parse()?), tag })
}

impl Placement {
    pub async fn prerequisites(&self, client: &Client) -> Result<BTreeSet<ApplicationId>> {
        Ok(ApplicationName::resolve_all(&self.after, client).await?.into_iter().collect())
    }

    pub fn constrain(&self, job: JobRequest) -> JobRequest {
        JobRequest {
            nodes: self.nodes.iter().cloned().collect(),
            racks: self.racks.iter().cloned().collect(),
            labels: self.labels.iter().cloned().collect(),
            attributes: self.attributes.iter().cloned().collect(),
            prefer_nodes: self.prefer_nodes.iter().cloned().collect(),
            prefer_racks: self.prefer_racks.iter().cloned().collect(),
            affinity: self.affinity.clone(),
            anti_affinity: self.anti_affinity.clone(),
            strategy: self.strategy,
            gang: self.gang || self.mpi,
            mpi: self.mpi,
            max_parallel: self.max_parallel,
            ..job
        }
    }
}
