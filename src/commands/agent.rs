//! `heddle agent`

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use heddle_api::agent::validate_capacity;
use heddle_api::{BaseUrl, NodeName, Resources};
use heddle_host::RealHost;
use heddle_nodeagent::{Settings, keeper};
use heddle_storage::DataDirectory;

use crate::cli::listen::Listen;
use crate::cli::process::{self, Lifetime};
use crate::daemon;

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

    /// Stop the containers when the agent stops, rather than leave them for its next start
    #[arg(long)]
    stop_containers: bool,

    #[command(flatten)]
    lifetime: Lifetime,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let mut stop = self.lifetime.stop_requests()?;
        let capacity = self.capacity()?;
        ensure!(!self.servers.is_empty(), "--servers needs a URL");
        process::start_logging();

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
        tracing::info!("agent {} serves on {url} and offers {capacity}", self.name);

        let settings =
            Settings { name: self.name, url, servers: self.servers, capacity, data_directory };
        let (_, life) = daemon::agent(host, listener, store, settings, launcher).await?;
        tokio::select! {
            fault = life => Err(fault.into()),
            error = keeping => Err(anyhow!(error).context("cannot start a new keeper")),
            () = stop.next() => Ok(()),
        }
    }

    fn capacity(&self) -> Result<Resources> {
        let machine = rustix::system::sysinfo();
        let memory_mb = (machine.totalram * u64::from(machine.mem_unit)) >> 20;
        let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        let capacity =
            Resources::new(self.memory_mb.unwrap_or(memory_mb), self.vcores.unwrap_or(cpus));
        validate_capacity(&capacity)?;
        Ok(capacity)
    }
}
