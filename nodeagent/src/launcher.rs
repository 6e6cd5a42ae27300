//! The interface between the agent and whatever runs its processes: the machine, or a simulator.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::agent::{
    ExitReport, InstanceMonitoring, Program, StopOrder, UsageReport, VolumeFolder, VolumeOrder,
};
use heddle_api::image::{Digest, PinnedImage};
use heddle_api::{Abilities, ApplicationId, ContainerId, PortName, Signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use crate::environment::NodeEnvironment;

/// The agent's ends of the channels to its backend.
///
/// Every container that is started or resumed is eventually answered by an [`ExitReport`]. So the
/// channels never hold more than a few messages for each container on the node.
pub struct Launcher {
    pub(crate) instructions: UnboundedSender<Instruction>,
    pub(crate) events: UnboundedReceiver<LauncherEvent>,
    pub(crate) health: watch::Receiver<LocalHealth>,
    pub(crate) abilities: watch::Receiver<Abilities>,
}

/// The other ends of a [`Launcher`]'s channels, held by whatever runs the processes.
pub struct LauncherBackend {
    pub instructions: UnboundedReceiver<Instruction>,
    pub events: UnboundedSender<LauncherEvent>,
    pub health: watch::Sender<LocalHealth>,
    /// The backend's current abilities, which change when the keeper is replaced.
    pub abilities: watch::Sender<Abilities>,
}

#[derive(Debug, Clone)]
pub enum Instruction {
    /// Takes over what an earlier agent left. Sent once, before any other instruction.
    Resume(Inventory),
    Start(Box<ContainerLaunch>),
    /// Ends the container's whole process tree.
    Stop(ContainerId, StopOrder),
    Signal(ContainerId, Signal),
    /// The client of an interactive container has given the keeper its streams.
    Attached(ContainerId),
    /// Lets an exclusive instance run until the given time.
    Renew(ContainerId, Instant),
    /// The leader has committed the container's exit, so its files may be cleaned up.
    Release(ContainerId),
    /// The application has ended. Sent after the `Release` of all its containers.
    EndApplication(ApplicationId),
    /// Deletes a folder of volumes, and answers with [`LauncherEvent::VolumesDeleted`].
    DeleteVolumes(VolumeFolder),
}

/// The containers and applications that an earlier agent may have left on the node.
#[derive(Debug, Clone)]
pub struct Inventory {
    /// The containers whose exits are not committed. Any that was never started is reported as
    /// lost.
    pub containers: Vec<ContainerId>,
    /// The applications that are not known to have ended.
    pub applications: Vec<ApplicationId>,
}

#[derive(Debug, Clone)]
pub struct ContainerLaunch {
    pub id: ContainerId,
    pub program: Program,
    pub task_index: u32,
    pub task_attempt: u32,
    pub(crate) node_environment: Arc<NodeEnvironment>,
    /// Present for an instance of a service.
    pub watch: Option<InstanceMonitoring>,
}

impl ContainerLaunch {
    pub fn volumes(&self) -> Option<&VolumeOrder> {
        self.watch.as_ref()?.volumes.as_ref()
    }

    /// True if the container may neither start without a lease nor outlast its lease.
    pub fn is_exclusive(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.lease_ms.is_some())
    }
}

#[derive(Debug)]
pub enum LauncherEvent {
    /// A container has started, with these ports. The event is skipped for a new task that had nothing
    /// to wait for, which counts as started at once.
    Started(ContainerId, BTreeMap<PortName, u16>),
    Exited(ExitReport),
    /// Says how far the pull of a container's image has come, or that it is over.
    ImagePull(ContainerId, Option<String>),
    /// Asks which digest the container must run, and proposes one. The sender is dropped if the
    /// leader has given the container up.
    ImageResolved(ContainerId, PinnedImage, oneshot::Sender<Digest>),
    Usage(UsageReport),
    /// An attempt to delete the folder is over. The flag is true if the folder is gone.
    VolumesDeleted(VolumeFolder, bool),
}

#[derive(Debug, Clone, Default)]
pub struct LocalHealth {
    /// The health problem that keeps new containers off the node, if there is one.
    pub problem: Option<String>,
    pub checked_at_ms: u64,
}

impl Launcher {
    pub fn channel() -> (Self, LauncherBackend) {
        let (instructions_sender, instructions) = unbounded_channel();
        let (events_sender, events) = unbounded_channel();
        let (health_sender, health) = watch::channel(LocalHealth::default());
        let (abilities_sender, abilities) = watch::channel(Abilities::new());
        let backend = LauncherBackend {
            instructions,
            events: events_sender,
            health: health_sender,
            abilities: abilities_sender,
        };
        (Self { instructions: instructions_sender, events, health, abilities }, backend)
    }
}
