//! `heddle agent`: sets up the agent of one node, and runs it until it is stopped or fails.

mod images;
mod machine;
mod offer;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use heddle_api::agent::NodeOffer;
use heddle_api::limits::NAMED_AMOUNT_MAX;
use heddle_api::{BaseUrl, NodeName, ResourceName};
use heddle_auxiliary::{DaemonInfo, DaemonRole, Services, collector};
use heddle_nodeagent::machine::{Machine, disk_capacity_mb, free_reserve_if_full};
use heddle_nodeagent::{AgentSettings, keeper, work_folder};
use heddle_storage::DataDirectory;

use crate::cli::auxiliary::AuxiliaryFlags;
use crate::cli::exit::UsageError;
use crate::cli::hadoop::HadoopFlags;
use crate::cli::listen::{self, ListenFlags};
use crate::cli::process::{self, LoggingFlags, StopFlags};
use crate::cli::yarn_services;
use crate::daemon;

const CONTAINERS_STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// A copy of the CA certificates in the data directory, since containers cannot read `--secrets`.
const AUTHORITIES_FILE: &str = "ca.crt";

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's name, which no other agent of the cluster may have
    #[arg(long, value_name = "NAME")]
    name: NodeName,

    #[command(flatten)]
    listen: ListenFlags,

    /// The servers' URLs, joined by commas. The agent discovers the others from any server that is
    /// up
    #[arg(long, required = true, value_name = "URL", value_delimiter = ',')]
    server: Vec<BaseUrl>,

    /// Where to keep the containers' folders and logs
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    #[command(flatten)]
    auxiliary: AuxiliaryFlags,

    #[command(flatten)]
    hadoop: HadoopFlags,

    /// Do not run the timeline collector. Containers' resource usage is then not written to the
    /// timeline
    #[arg(long)]
    no_collector: bool,

    #[command(flatten)]
    stop_flags: StopFlags,

    #[command(flatten)]
    logging: LoggingFlags,

    #[command(flatten)]
    offer: Box<offer::OfferFlags>,

    #[command(flatten)]
    machine: Box<machine::MachineFlags>,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        heddle_nodeagent::use_one_malloc_arena();
        let mut stop = self.stop_flags.stop_signals()?;
        let (offer, mut plan) =
            (self.offer.offer().map_err(UsageError::new)?, self.auxiliary.plan(DaemonRole::Agent)?);
        match self.no_collector {
            true => plan.remove(collector::NAME),
            false => plan.add_builtin(collector::NAME.parse()?, DaemonRole::Agent)?,
        }
        ensure!(!self.server.is_empty(), UsageError::new("--server needs a URL"));
        self.logging.start();

        let mut bound = self.listen.bind(Some(&self.name), &self.server).await?;
        let (host, url, secrets) =
            (bound.host.clone(), bound.url.clone(), bound.rules.secrets.clone());
        bound.allow_url(&url)?;
        // A mistake in Hadoop's configuration shows now, rather than at the first fetch.
        self.hadoop.default_file_system()?;
        let owners = self.machine.owners(secrets.is_some())?;
        yarn_services::add(&mut plan, &self.hadoop, DaemonRole::Agent, owners.is_some())?;
        free_reserve_if_full(&self.data_dir);
        let directory = DataDirectory::claim(&self.data_dir, &format!("agent {}", self.name))?;
        let data_directory = directory.path().to_owned();
        let mut machine_settings =
            self.machine.settings(&data_directory, &offer, owners, secrets.is_some());
        machine_settings.cache.hadoop_conf = Some(self.hadoop.folder());
        let machine = Machine::detect(machine_settings)?;
        let mut offer = NodeOffer { isolation: machine.isolation(), ..offer };
        let disk_mb = self
            .offer
            .disk_mb
            .or_else(|| disk_capacity_mb(&data_directory, self.machine.min_free_disk_mb));
        if let Some(disk_mb) = disk_mb.filter(|&mb| mb > 0) {
            offer.capacity = offer
                .capacity
                .with_named([(ResourceName::disk_mb(), disk_mb.min(NAMED_AMOUNT_MAX))]);
        }
        // The limit is raised only now, because containers get the limit that the agent started
        // with.
        process::raise_open_files_limit();
        let (credential, port) = (bound.credential(), bound.into_port(&data_directory)?);
        let limiter = port.limiter.clone();
        let publish_authorities = || {
            secrets.iter().try_for_each(|secrets| {
                directory.write_public_file(AUTHORITIES_FILE, &secrets.authorities())
            })
        };
        publish_authorities()?;
        let mut inherited = self.machine.inherited_variables();
        let hadoop_conf = self.hadoop.hadoop_conf.iter().map(|folder| folder.display().to_string());
        inherited.extend(hadoop_conf.map(|folder| ("HADOOP_CONF_DIR".into(), folder)));
        let authorities = secrets.as_ref().map(|_| data_directory.join(AUTHORITIES_FILE));
        let store = directory.small_store("journal")?;

        let identity = DaemonInfo {
            role: DaemonRole::Agent,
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
        let (name, NodeOffer { capacity, isolation, .. }) = (self.name, &offer);
        tracing::info!(%isolation, "agent {name} serves on {url} and offers {capacity}");

        let settings = AgentSettings {
            name,
            url,
            servers: self.server,
            offer,
            data_directory,
            credential,
            ca_file: authorities,
            inherited_env: inherited,
        };
        let (agent, running) =
            daemon::agent(host.clone(), port, store, settings, launcher, services.clone()).await?;
        tokio::spawn(aggregator.clone().run(agent.clone()));
        let outcome = tokio::select! {
            fault = running => Err(fault.into()),
            fault = services.run() => Err(fault.into()),
            error = launching => Err(anyhow!(error)).context("cannot start a new keeper"),
            never = listen::reload_secrets_on_change(secrets.as_ref(), &host, || {
                publish_authorities().unwrap_or_else(|error| tracing::error!("{error}"));
            }) => match never {},
            () = stop.next() => Ok(()),
        };
        let deregister = async {
            // The connection to the keeper has just closed, which makes the keeper stop the
            // containers.
            if self.machine.stop_containers
                && keeper::wait_for_exit(directory.path(), CONTAINERS_STOP_TIMEOUT).await
            {
                agent.report_shutdown().await;
            }
        };
        tokio::join!(services.stop(), deregister, aggregator.finish(), limiter.close());
        outcome
    }
}
