//! Takes each container through preparation, then to the keeper, then through the collection of its
//! outputs, and finally to the janitor.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::agent::{ExitReport, StopOrder, VolumeFolder};
use heddle_api::{
    ApplicationId, ContainerId, ContainerMeasurement, ExitStatus, Signal, Usage, UserName,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use super::allocation::LocalAllocation;
use super::janitor::{Janitor, JanitorRequest};
use super::load::LoadMeter;
use super::preparation::{ContainerPreparer, PreparedContainer};
use super::{images, removal};
use crate::application_folder::ApplicationFolder;
use crate::folders::list_container_folders;
use crate::keeper::protocol::{KeeperEvent, KeeperRequest};
use crate::keeper::{self, KeeperHandle, LeaseDeadline};
use crate::{ContainerLaunch, Instruction, Inventory, LauncherEvent};

/// The codes with which the runtime's helper exits if it cannot start a container's command.
const HELPER_FAILURES: RangeInclusive<i32> = 125..=127;
const DELETION_RETRY_PAUSE: Duration = Duration::from_secs(30);

pub struct ContainerManager {
    preparer: Arc<ContainerPreparer>,
    keeper: KeeperHandle,
    janitor: Janitor,
    events: UnboundedSender<LauncherEvent>,
    load: LoadMeter,
    preparations: JoinSet<(ContainerId, Result<PreparedContainer, ExitReport>)>,
    preparing: BTreeMap<ContainerId, Preparing>,
    started: BTreeMap<ContainerId, LocalAllocation>,
    /// The containers that have outputs, each with a flag that is set when it is told to stop.
    with_outputs: BTreeMap<ContainerId, watch::Sender<bool>>,
    /// A collection holds on to its receiver of that flag until its exit has been handled.
    collections: JoinSet<(ExitReport, watch::Receiver<bool>)>,
    /// The owners of the applications for which this process has started a container.
    owners: BTreeMap<ApplicationId, UserName>,
}

struct Preparing {
    task: AbortHandle,
    /// True if the agent must be sent [`LauncherEvent::Started`] for this container.
    needs_started_event: bool,
    lease: watch::Sender<Option<LeaseDeadline>>,
    /// Signals that arrived during preparation, to be sent once there is a process.
    signals: Vec<Signal>,
}

impl ContainerManager {
    pub fn new(
        site: Arc<ContainerPreparer>,
        keeper: KeeperHandle,
        janitor: Janitor,
        events: UnboundedSender<LauncherEvent>,
    ) -> Self {
        let (preparations, preparing, started) = Default::default();
        Self {
            preparer: site,
            keeper,
            janitor,
            events,
            load: LoadMeter::new(),
            preparations,
            preparing,
            started,
            owners: BTreeMap::new(),
            with_outputs: BTreeMap::new(),
            collections: JoinSet::new(),
        }
    }

    pub async fn serve(mut self, mut instructions: UnboundedReceiver<Instruction>) -> Infallible {
        loop {
            tokio::select! {
                Some(instruction) = instructions.recv() => self.handle_instruction(instruction).await,
                Some(event) = self.keeper.events.recv() => match event {
                    KeeperEvent::Exited(exit) => self.on_process_exit(exit).await,
                    KeeperEvent::Measured(usage) => self.on_usage(usage),
                    // The keeper's client consumes this event while it connects.
                    KeeperEvent::Abilities(_) => {}
                },
                Some(joined) = self.preparations.join_next() => match joined {
                    Ok((id, outcome)) => self.on_prepared(id, outcome),
                    Err(error) if error.is_cancelled() => {}
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                Some(joined) = self.collections.join_next() => match joined {
                    Ok((exit, _is_stopped)) => self.on_exit(exit),
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                else => std::future::pending().await,
            }
        }
    }

    async fn handle_instruction(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Resume(inventory) => self.resume(inventory).await,
            Instruction::Start(launch) => self.prepare(*launch),
            Instruction::Stop(id, order) => self.stop(id, order),
            Instruction::Signal(id, signal) => match self.preparing.get_mut(&id) {
                Some(preparing) => preparing.signals.push(signal),
                None => self.send_to_keeper(KeeperRequest::Signal(id, signal)),
            },
            Instruction::Renew(id, until) => match self.preparing.get(&id) {
                Some(preparing) => {
                    preparing.lease.send_replace(Some(LeaseDeadline::at(until)));
                }
                None => self.send_to_keeper(KeeperRequest::Renew(id, LeaseDeadline::at(until))),
            },
            Instruction::Release(id) => {
                let owner = self.owners.get(&id.application()).cloned();
                self.janitor.send(JanitorRequest::ContainerReleased(id, owner));
            }

            Instruction::Attached(id) => {
                self.preparer.attached.send_modify(|ids| _ = ids.insert(id))
            }
            Instruction::DeleteVolumes(folder) => self.delete_volumes(folder),
            Instruction::EndApplication(id) => {
                self.owners.remove(&id);
                self.preparer.images.on_application_ended(id);
                self.preparer.attached.send_modify(|ids| ids.retain(|it| it.application() != id));
                self.preparer.services.on_application_stop(id);
                self.preparer.localizer.evict_application(id);
                self.janitor.send(JanitorRequest::ApplicationEnded(id));
            }
        }
    }

    /// Takes over an earlier agent's containers. Nothing starts meanwhile, so no port is allocated
    /// twice, and no new folder is mistaken for an ended container's.
    async fn resume(&mut self, Inventory { containers, applications }: Inventory) {
        let data_directory = self.preparer.settings.data_directory.clone();
        let list = move || {
            (list_container_folders(&data_directory), ApplicationFolder::list(&data_directory))
        };
        let (mut ended, shared) = self.preparer.host.unblock(list).await;
        for folder in shared.iter().filter(|it| !applications.contains(&it.application)) {
            self.janitor.send(JanitorRequest::ApplicationEnded(folder.application));
        }
        for id in containers {
            let allocation =
                LocalAllocation::restore(&self.preparer, &self.preparer.folder(id)).await;
            self.send_to_agent(LauncherEvent::Started(id, allocation.claim.ports.clone()));
            let outputs_file = self.preparer.folder(id).outputs_file();
            if self.preparer.host.unblock(move || outputs_file.exists()).await {
                self.with_outputs.insert(id, watch::Sender::default());
            }
            self.started.insert(id, allocation);
            self.send_to_keeper(KeeperRequest::Adopt(id));
        }
        ended.retain(|id| !self.started.contains_key(id));
        self.janitor
            .send(JanitorRequest::Resume { ended, live: applications.into_iter().collect() });
    }

    fn prepare(&mut self, launch: ContainerLaunch) {
        let (id, is_exclusive, program) = (launch.id, launch.is_exclusive(), &launch.program);
        self.owners.insert(id.application(), program.user.clone());
        if !program.launch.outputs.is_empty() {
            self.with_outputs.insert(id, watch::Sender::default());
        }
        let is_awaited = program.launch.has_slow_preparation() || program.templating.is_some();
        let (site, (lease, mut leased)) = (self.preparer.clone(), watch::channel(None));
        let task = self.preparations.spawn(async move {
            let prepared = site.prepare(launch).await;
            drop(leased.wait_for(|lease| lease.is_some() || !is_exclusive).await);
            (id, prepared)
        });
        self.preparing.insert(
            id,
            Preparing { task, needs_started_event: is_awaited, lease, signals: Vec::new() },
        );
    }

    fn on_prepared(&mut self, id: ContainerId, outcome: Result<PreparedContainer, ExitReport>) {
        // The container may have been stopped just as its preparation finished.
        let Some(Preparing { needs_started_event: is_awaited, lease, signals, .. }) =
            self.preparing.remove(&id)
        else {
            return;
        };
        match outcome {
            Ok((mut spawn, allocation)) => {
                spawn.lease = *lease.borrow();
                self.send_to_keeper(KeeperRequest::Start(spawn));
                signals
                    .into_iter()
                    .for_each(|signal| self.send_to_keeper(KeeperRequest::Signal(id, signal)));
                if is_awaited {
                    self.send_to_agent(LauncherEvent::Started(id, allocation.claim.ports.clone()));
                }
                self.started.insert(id, allocation);
            }
            Err(exit) => self.fail_start(exit),
        }
    }

    fn stop(&mut self, id: ContainerId, order: StopOrder) {
        if let Some(is_stopped) = self.with_outputs.get(&id) {
            is_stopped.send_replace(true);
            if is_collecting(is_stopped) {
                return;
            }
        }
        let Some(preparing) = self.preparing.remove(&id) else {
            return self.send_to_keeper(KeeperRequest::Stop(id, order));
        };
        preparing.task.abort();
        let why = "stopped on the leader's order, before it had started";
        self.fail_start(ExitReport::new(id, ExitStatus::KILLED, why));
    }

    fn delete_volumes(&self, folder: VolumeFolder) {
        let (host, events) = (self.preparer.host.clone(), self.events.clone());
        let path = self.preparer.settings.data_directory.join(folder.path());
        tokio::spawn(async move {
            let removed = host.unblock(move || removal::remove(&path)).await;
            if let Err(error) = &removed {
                tracing::warn!("cannot delete {}: {error}", folder.path());
                tokio::time::sleep(DELETION_RETRY_PAUSE).await;
            }
            let _ = events.send(LauncherEvent::VolumesDeleted(folder, removed.is_ok()));
        });
    }

    fn fail_start(&mut self, exit: ExitReport) {
        keeper::record_failed_start(&self.preparer.folder(exit.id), &exit);
        self.on_exit(exit);
    }

    async fn on_process_exit(&mut self, mut exit: ExitReport) {
        if HELPER_FAILURES.contains(&exit.status.0) {
            let folder = self.preparer.folder(exit.id);
            exit = self.preparer.host.unblock(move || images::explain_exit(&folder, exit)).await;
        }
        match self.with_outputs.get(&exit.id) {
            None => self.on_exit(exit),
            // A keeper can report an exit more than once.
            Some(is_stopped) if is_collecting(is_stopped) => {}
            Some(is_stopped) => {
                let (preparer, is_stopped) = (self.preparer.clone(), is_stopped.subscribe());
                self.collections.spawn(async move {
                    (preparer.collect_outputs(exit, &is_stopped).await, is_stopped)
                });
            }
        }
    }

    fn on_exit(&mut self, exit: ExitReport) {
        self.with_outputs.remove(&exit.id);
        self.started.remove(&exit.id);
        self.preparer.services.on_container_stop(exit.id, exit.status);
        self.send_to_agent(LauncherEvent::Exited(exit));
    }

    fn on_usage(&mut self, usage: BTreeMap<ContainerId, Usage>) {
        let observed = usage.into_iter().filter_map(|(id, usage)| {
            let claim = &self.started.get(&id)?.claim;
            Some((
                id,
                ContainerMeasurement {
                    usage,
                    ports: claim.ports.clone(),
                    gpus: claim.gpus.clone(),
                },
            ))
        });
        let measured = self.load.measure(observed.collect());
        self.send_to_agent(LauncherEvent::Usage(measured));
    }

    /// Send errors are ignored here and below, as the channels close only when the agent ends.
    fn send_to_keeper(&self, request: KeeperRequest) {
        let _ = self.keeper.requests.send(request);
    }

    fn send_to_agent(&self, event: LauncherEvent) {
        let _ = self.events.send(event);
    }
}

fn is_collecting(is_stopped: &watch::Sender<bool>) -> bool {
    is_stopped.receiver_count() > 0
}
