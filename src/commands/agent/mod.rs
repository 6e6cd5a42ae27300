//! `heddle agent`

mod machine;
mod offer;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use heddle_api::agent::Offer;
use heddle_api::{BaseUrl, NodeName};
use heddle_auxiliary::{Daemon, Role, Services, collector};
use heddle_host::RealHost;
use heddle_nodeagent::machine::Machine;
use heddle_nodeagent::{Settings, keeper, work_folder};
use heddle_storage::DataDirectory;

use crate::cli::auxiliary::Auxiliary;
use crate::cli::listen::Listen;
use crate::cli::process::{self, Lifetime};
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

    #[command(flatten)]
    auxiliary: Auxiliary,

    /// Run no collector, and so publish nothing of what containers use
    #[arg(long)]
    no_collector: bool,

    #[command(flatten)]
    lifetime: Lifetime,

    #[command(flatten)]
    offer: Box<offer::OfferFlags>,

    #[command(flatten)]
    machine: Box<machine::MachineFlags>,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        heddle_nodeagent::share_one_heap();
        let mut stop = self.lifetime.stop_requests()?;
        let (offer, mut plan) = (self.offer.offer()?, self.auxiliary.plan(Role::Agent)?);
        match self.no_collector {
            true => plan.remove(collector::NAME),
            false => plan.add_builtin(collector::NAME.parse()?, Role::Agent)?,
        }
        ensure!(!self.servers.is_empty(), "--servers needs a URL");
        process::start_logging();

        let host = RealHost::shared();
        let (listener, url) = self.listen.bind(&host).await?;
        let directory = DataDirectory::claim(&self.data_dir, &format!("agent {}", self.name))?;
        let data_directory = directory.path().to_owned();
        let machine = Machine::survey(self.machine.settings(&data_directory, &offer))?;
        let offer = Offer { isolation: machine.isolation(), ..offer };
        // Only now, since containers get the limit that the agent came with.
        process::allow_many_connections();
        let store = directory.small_store("journal")?;

        let identity = Daemon {
            role: Role::Agent,
            name: self.name.to_string(),
            url: url.clone(),
            data_directory: data_directory.clone(),
            work_folder: Some(work_folder),
        };
        let services = tokio::select! {
            services = Services::set_up(plan, identity) => services?,
            () = stop.next() => return Ok(()),
        };
        let (launcher, aggregator, launching) =
            machine.start(host.clone(), services.clone()).await?;
        let (name, Offer { capacity, isolation, .. }) = (self.name, &offer);
        tracing::info!(%isolation, "agent {name} serves on {url} and offers {capacity}");

        let settings = Settings { name, url, servers: self.servers, offer, data_directory };
        let (agent, life) =
            daemon::agent(host, listener, store, settings, launcher, services.clone()).await?;
        tokio::spawn(aggregator.clone().run(agent.clone()));
        let outcome = tokio::select! {
            fault = life => Err(fault.into()),
            fault = services.live() => Err(fault.into()),
            error = launching => Err(anyhow!(error)).context("cannot start a new keeper"),
            () = stop.next() => Ok(()),
        };
        let leave = async {
            // The keeper has just lost its agent, which is its cue.
            if self.machine.stop_containers
                && keeper::until_gone(directory.path(), CONTAINERS_STOP_TIMEOUT).await
            {
                agent.take_leave().await;
            }
        };
        tokio::join!(services.stop(), leave, aggregator.finish());
        outcome
    }
}
