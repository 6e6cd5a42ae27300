//! A simulated keeper, whose processes do nothing but take time. As with the real keeper, processes
//! outlive their agent, and are killed when their leases expire.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use heddle_api::agent::{ExitReport, VolumeFolder};
use heddle_api::image::{Digest, PinnedImage};
use heddle_api::{Abilities, ContainerId, ExitStatus, JobRequest, Resources};
use heddle_nodeagent::{ContainerLaunch, Instruction, LauncherBackend, LauncherEvent};
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

/// If a service's instance has this environment variable, it fails after that many milliseconds.
pub const LIFETIME_VARIABLE: &str = "LIFE_MS";

/// A job whose tasks succeed after `duration`.
pub fn task_lasting(duration: Duration) -> JobRequest {
    JobRequest::new(["sleep".to_owned(), duration.as_millis().to_string()])
}

/// The record of one container's process, from its start to its actual or planned end.
#[derive(Debug, Clone)]
pub struct SimulatedProcess {
    pub node: String,
    pub task_index: u32,
    pub env: BTreeMap<String, String>,
    pub resources: Resources,
    pub required_abilities: Abilities,
    pub is_exclusive: bool,
    pub volumes: Option<VolumeFolder>,
    /// The digest of the image that the process runs in.
    pub image_digest: Option<Digest>,
    /// True if the agent has asked the process to stop.
    pub is_stopping: bool,
    pub started_at: Duration,
    pub ends_at: Duration,
    pub status: ExitStatus,
    /// When and with what status the process would end if it needed no lease.
    end_without_lease: (Duration, ExitStatus),
}

/// Every process that any machine has started.
pub type ProcessTable = BTreeMap<ContainerId, SimulatedProcess>;

impl SimulatedProcess {
    /// The exit status of a process that an injected fault has killed.
    pub const KILLED_BY_FAULT: ExitStatus = ExitStatus(137);

    pub(crate) fn new(launch: &ContainerLaunch, is_exclusive: bool, now: Duration) -> Self {
        let (program, env) = (&launch.program, launch.environment());
        let (lifetime_ms, status) = match &program.launch.command[..] {
            _ if program.templating.is_some() => (env.get(LIFETIME_VARIABLE), ExitStatus(1)),
            [name, ms] if name == "sleep" => (Some(ms), ExitStatus::SUCCESS),
            [name, ms] if name == "fail" => (Some(ms), ExitStatus(1)),
            _ => (None, ExitStatus(1)),
        };
        let lifetime =
            lifetime_ms.map(|ms| Duration::from_millis(ms.parse().expect("it is a number")));
        let ends_at = lifetime.map_or(Duration::MAX, |lifetime| now + lifetime);
        let mut process = Self {
            node: env["HEDDLE_NODE"].clone(),
            task_index: env["HEDDLE_TASK_INDEX"].parse().expect("it is a number"),
            env: env.clone(),
            resources: program.resources.clone(),
            required_abilities: program.launch.required_abilities(),
            is_exclusive,
            volumes: launch.volumes().map(|order| order.folder.clone()),
            image_digest: program.image.as_ref().and_then(|order| order.digest.clone()),
            is_stopping: false,
            started_at: now,
            ends_at,
            status,
            end_without_lease: (ends_at, status),
        };
        if let Some(seconds) = program.launch.time_limit_seconds {
            process.end(now + Duration::from_secs(seconds), ExitStatus::OVER_TIME_LIMIT);
        }
        process
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.started_at < other.ends_at && other.started_at < self.ends_at
    }

    /// Ends the process at time `at`, unless it already ends sooner.
    pub(crate) fn end(&mut self, at: Duration, status: ExitStatus) {
        if at < self.end_without_lease.0 {
            self.end_without_lease = (at, status);
        }
        if at < self.ends_at {
            (self.ends_at, self.status) = (at, status);
        }
    }

    pub(crate) fn renew_lease(&mut self, now: Duration, until: Duration) {
        if self.ends_at > now {
            let lease_expiry = (until.max(now), ExitStatus::LOST);
            (self.ends_at, self.status) = if until < self.end_without_lease.0 {
                lease_expiry
            } else {
                self.end_without_lease
            };
        }
    }

    pub(crate) fn has_lease_expired(&self) -> bool {
        self.ends_at < self.end_without_lease.0
    }
}

/// The link between an agent and its machine's processes. Each start of the agent gets a new one.
pub struct SimulatedKeeper {
    pub backend: LauncherBackend,
    /// The exclusive containers that cannot start until they get their first lease.
    pub awaiting_lease: BTreeMap<ContainerId, Box<ContainerLaunch>>,
    /// The containers that cannot start until the leader has said which digest they run.
    pub awaiting_digest: BTreeMap<ContainerId, (Box<ContainerLaunch>, oneshot::Receiver<Digest>)>,
    /// The containers whose exits have not yet been reported to the agent.
    pub watched: BTreeSet<ContainerId>,
}

impl SimulatedKeeper {
    pub fn new(backend: LauncherBackend) -> Self {
        Self {
            backend,
            awaiting_lease: BTreeMap::new(),
            awaiting_digest: BTreeMap::new(),
            watched: BTreeSet::new(),
        }
    }

    /// Proposes a digest for the container's image. The simulated tag moves at every instant.
    pub fn resolve_image(&mut self, launch: Box<ContainerLaunch>, now: Duration) {
        let (named, order) = (&launch.program.launch.image, &launch.program.image);
        let (named, order) = named.as_ref().zip(order.as_ref()).expect("it has an image");
        let digest = Digest::sha256_of(format!("{} {now:?}", launch.id).as_bytes());
        let (pin, (reply, pinned)) =
            (PinnedImage { key: order.key, image: named.with_digest(digest) }, oneshot::channel());
        drop(self.backend.events.send(LauncherEvent::ImageResolved(launch.id, pin, reply)));
        self.awaiting_digest.insert(launch.id, (launch, pinned));
    }

    /// Returns the orders to start the containers whose digests have arrived. One that the leader has given up never starts.
    pub fn take_pinned(&mut self) -> Vec<Instruction> {
        let mut launches = Vec::new();
        for (id, (mut launch, mut pinned)) in std::mem::take(&mut self.awaiting_digest) {
            match pinned.try_recv() {
                Ok(digest) => {
                    launch.program.image.as_mut().expect("it has an image").digest = Some(digest);
                    launches.push(Instruction::Start(launch));
                }
                Err(TryRecvError::Empty) => _ = self.awaiting_digest.insert(id, (launch, pinned)),
                Err(TryRecvError::Closed) => _ = self.watched.insert(id),
            }
        }
        launches
    }

    pub fn watch(&mut self, id: ContainerId) {
        self.watched.insert(id);
        drop(self.backend.events.send(LauncherEvent::Started(id, BTreeMap::new())));
    }

    /// Reports each watched container that has ended to the agent, and returns their ids.
    pub fn report_exits(&mut self, processes: &ProcessTable, now: Duration) -> Vec<ContainerId> {
        let has_ended =
            |id: &ContainerId| processes.get(id).is_none_or(|process| process.ends_at <= now);
        let ended = Vec::from_iter(self.watched.extract_if(.., has_ended));
        for &id in &ended {
            let exit = match processes.get(&id) {
                Some(process) => ExitReport::new(id, process.status, ""),
                None => ExitReport::new(id, ExitStatus::LOST, "it never started"),
            };
            drop(self.backend.events.send(LauncherEvent::Exited(exit)));
        }
        ended
    }
}
