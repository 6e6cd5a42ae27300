//! Runs thousands of production agents in one process. Only their disks and containers are fake.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};
use heddle_api::agent::{ExitReport, NodeOffer, UsageReport};
use heddle_api::{BaseUrl, ContainerMeasurement, ExitStatus, Resources, Usage};
use heddle_host::{RealHost, SharedHost};
use heddle_nodeagent::{
    Agent, AgentSettings, Instruction, Launcher, LauncherBackend, LauncherEvent,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Duration, Instant, interval, timeout_at};

use crate::no_disk::{HostWithoutThreads, NullStore};

/// How long after a container's start its usage is reported. The real keeper measures this often.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
const USAGE: Usage =
    Usage { memory_mb: 100, memory_mb_peak: 120, millicores: 900, cpu_ms: 60_000, processes: 2 };

/// Runs agents, and prints their status for each line of input. A line with a number also sets how
/// many containers end in each second, which at first is none
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_delimiter = ',', required = true)]
    server: Vec<BaseUrl>,
    #[arg(long)]
    agents: u32,
    /// The number in the first agent's name
    #[arg(long, default_value_t = 0)]
    first: u32,
    /// The vcores of each agent, which also offers 128 MB of memory per vcore
    #[arg(long)]
    vcores: u64,
}

#[derive(Default, Serialize)]
struct ContainerCounts {
    started: AtomicU64,
    /// The number of containers that were stopped, or started a second time.
    disturbed: AtomicU64,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let (host, counts) = (RealHost::shared(), Arc::new(ContainerCounts::default()));
        let (mut agents, mut main_tasks, mut keepers) = (Vec::new(), JoinSet::new(), Vec::new());
        let agents_host: SharedHost = Arc::new(HostWithoutThreads(host.clone()));
        for number in self.first..self.first + self.agents {
            let (launcher, backend) = Launcher::channel();
            let settings = self.settings(number)?;
            let (agent, main_task) =
                Agent::open(agents_host.clone(), settings, Arc::new(NullStore), launcher).await?;
            agents.push(agent);
            main_tasks.spawn(main_task);
            let end_one = Arc::new(Notify::new());
            tokio::spawn(run_fake_keeper(backend, end_one.clone(), counts.clone()));
            keepers.push(end_one);
        }
        let ends_per_second = Arc::new(AtomicU64::new(0));
        tokio::spawn(end_containers(keepers, ends_per_second.clone()));
        let print_statuses = move || {
            for line in std::io::stdin().lock().lines().map_while(Result::ok) {
                line.parse().into_iter().for_each(|rate| ends_per_second.store(rate, Relaxed));
                let disconnected = agents.iter().filter_map(Agent::poll_error).count();
                let mut status = json!(*counts);
                status["disconnected"] = disconnected.into();
                println!("{status}");
            }
        };
        tokio::select! {
            () = host.unblock(print_statuses) => Ok(()),
            Some(fault) = main_tasks.join_next() => bail!("an agent has stopped: {}", fault?),
        }
    }

    fn settings(&self, number: u32) -> Result<AgentSettings> {
        Ok(AgentSettings {
            name: format!("node-{number}").parse()?,
            url: "http://127.0.0.1:1".parse()?,
            servers: self.server.clone(),
            offer: NodeOffer::new(Resources::new(128 * self.vcores, self.vcores)),
            data_directory: "/nonexistent".into(),
            credential: Default::default(),
            ca_file: None,
            inherited_env: Vec::new(),
        })
    }
}

/// Has keepers that are picked at random end a container each, whether or not the servers keep up.
async fn end_containers(keepers: Vec<Arc<Notify>>, per_second: Arc<AtomicU64>) {
    let (mut ticks, mut due_thousandths) = (interval(Duration::from_millis(1)), 0);
    loop {
        ticks.tick().await;
        due_thousandths += per_second.load(Relaxed);
        for _ in 0..due_thousandths / 1000 {
            keepers[fastrand::usize(..keepers.len())].notify_one();
        }
        due_thousandths %= 1000;
    }
}

/// Stands in for one agent's keeper. Usage is reported only after containers have started, because
/// the agent repeats the last measurement in its polls.
async fn run_fake_keeper(
    mut backend: LauncherBackend,
    end_one: Arc<Notify>,
    counts: Arc<ContainerCounts>,
) {
    let (mut containers, mut measure_at) = (BTreeMap::new(), None);
    loop {
        let instruction = async {
            match measure_at {
                Some(at) => timeout_at(at, backend.instructions.recv()).await,
                None => Ok(backend.instructions.recv().await),
            }
        };
        let next = tokio::select! {
            next = instruction => next,
            () = end_one.notified() => {
                if let Some((oldest, _)) = containers.pop_first() {
                    let exit = ExitReport::new(oldest, ExitStatus::SUCCESS, "");
                    let exit = ExitReport { usage: Some(USAGE), ..exit };
                    let _ = backend.events.send(LauncherEvent::Exited(exit));
                }
                continue;
            }
        };
        match next {
            Ok(Some(Instruction::Start(launch))) => {
                let observed =
                    ContainerMeasurement { usage: USAGE, ..ContainerMeasurement::default() };
                let is_new = containers.insert(launch.id, observed).is_none();
                (if is_new { &counts.started } else { &counts.disturbed }).fetch_add(1, Relaxed);
                measure_at.get_or_insert_with(|| Instant::now() + MEASURE_INTERVAL);
            }
            Ok(Some(Instruction::Stop(id, _))) => {
                counts.disturbed.fetch_add(1, Relaxed);
                containers.remove(&id);
                let _ = backend.events.send(LauncherEvent::Exited(ExitReport::new(
                    id,
                    ExitStatus::KILLED,
                    "",
                )));
            }
            Ok(Some(_)) => {}
            Ok(None) => return,
            Err(_) => {
                let measured =
                    UsageReport { containers: containers.clone(), ..UsageReport::default() };
                let _ = backend.events.send(LauncherEvent::Usage(measured));
                measure_at = None;
            }
        }
    }
}
