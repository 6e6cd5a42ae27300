//! `heddle agent`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use heddle_api::agent::Offer;
use heddle_api::{BaseUrl, LabelName, NodeName, RackName, ResourceName, Resources};
use heddle_host::RealHost;
use heddle_nodeagent::{Settings, keeper};
use heddle_storage::DataDirectory;

use crate::cli::listen::Listen;
use crate::cli::process::{self, Lifetime};
use crate::cli::values::{pair, rack};
use crate::daemon;

const CONTAINERS_STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's name, which no other agent of the cluster may have
    #[arg(long)]
    name: NodeName,

    #[command(flatten)]
    listen: Listen,

    /// Replicas, joined by commas. One that is up is enough to learn the others
    #[arg(long, required = true, value_name = "URL", value_delimiter = ',')]
    servers: Vec<BaseUrl>,

    /// Where to keep the containers' folders and logs
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// Memory to offer [default: all of the machine's]
    #[arg(long, value_name = "N")]
    memory_mb: Option<u64>,

    /// Vcores to offer [default: one for each CPU]
    #[arg(long, value_name = "N")]
    vcores: Option<u64>,

    /// Other things to offer that can be counted: gpu=4
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = pair::<ResourceName, u64>)]
    resources: Vec<(ResourceName, u64)>,

    /// The rack that the machine is in
    #[arg(long, value_name = "NAME", default_value = Offer::RACK_DEFAULT, value_parser = rack)]
    rack: RackName,

    /// Words that jobs can choose this node by
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<LabelName>,

    /// Facts that jobs can choose this node by: arch=arm64
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = pair::<LabelName, String>)]
    attributes: Vec<(LabelName, String)>,

    /// Stop the containers when the agent stops, rather than leave them for its next start
    #[arg(long)]
    stop_containers: bool,

    #[command(flatten)]
    lifetime: Lifetime,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let mut stop = self.lifetime.stop_requests()?;
        let offer = self.offer()?;
        ensure!(!self.servers.is_empty(), "--servers needs a URL");
        process::start_logging();
        process::allow_many_connections();

        let host = RealHost::shared();
        let (listener, url) = self.listen.bind(&host).await?;
        let directory = DataDirectory::claim(&self.data_dir, &format!("agent {}", self.name))?;
        let (store, data_directory) = (directory.store("journal")?, directory.path().to_owned());
        let options = keeper::Options {
            data_directory: data_directory.clone(),
            ephemeral: self.stop_containers,
        };
        let (launcher, keeping) =
            keeper::connect(options).await.context("cannot start the keeper")?;
        tracing::info!("agent {} serves on {url} and offers {}", self.name, offer.capacity);

        let settings =
            Settings { name: self.name, url, servers: self.servers, offer, data_directory };
        let (agent, life) = daemon::agent(host, listener, store, settings, launcher).await?;
        tokio::select! {
            fault = life => return Err(fault.into()),
            error = keeping => return Err(anyhow!(error).context("cannot start a new keeper")),
            () = stop.next() => {}
        }
        // The keeper has just lost its agent, which is its cue.
        if self.stop_containers
            && keeper::until_gone(directory.path(), CONTAINERS_STOP_TIMEOUT).await
        {
            agent.take_leave().await;
        }
        Ok(())
    }

    fn offer(&self) -> Result<Offer> {
        let machine = rustix::system::sysinfo();
        let memory_mb = (machine.totalram * u64::from(machine.mem_unit)) >> 20;
        let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        let capacity =
            Resources::new(self.memory_mb.unwrap_or(memory_mb), self.vcores.unwrap_or(cpus));
        let offer = Offer {
            capacity: capacity.with_named(self.resources.clone()),
            rack: self.rack.clone(),
            labels: self.labels.iter().cloned().collect(),
            attributes: self.attributes.iter().cloned().collect(),
            isolation: heddle_api::Isolation::None,
        };
        offer.validate()?;
        Ok(offer)
    }
}
