//! The clients of a random run.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fastrand::Rng;
use heddle_api::client::Servers;
use heddle_api::{KillRequest, ReplicaId, VolumeState};
use heddle_statemachine::{Application, UpgradeMode};

use super::workload_client::WorkloadClient;
use super::{NODE_RETENTION_SHORT, files, jobs, operator, registers, services};
use crate::World;
use crate::invariants::PARKED_JOB;

pub struct Workload {
    rng: RefCell<Rng>,
    is_stopped: Rc<Cell<bool>>,
    pub has_system_service: bool,
}

impl Workload {
    pub fn start(world: &mut World, rng: &mut Rng) -> Self {
        // Removing a lost node declares that it runs nothing, but a simulated lost node may still
        // run a system service, which could then run in two versions. So a run has either a system
        // service or the removal and expiry of nodes.
        let has_system_service =
            rng.bool() && world.config().node_retention != NODE_RETENTION_SHORT;
        let workload =
            Self { rng: rng.fork().into(), is_stopped: Rc::default(), has_system_service };
        let has_queues = rng.bool();
        for _ in 0..rng.u8(1..=2) {
            workload.add_program(world, |caller| jobs::submit_jobs(caller, has_queues));
        }
        if has_queues {
            workload.add_program(world, operator::change_queues);
        } else if rng.u8(..4) == 0 {
            let vcores = world.config().vcores - 1;
            workload.add_program(world, |caller| jobs::contend_for_a_node(caller, vcores));
        }
        if rng.u8(..3) == 0 {
            let nodes = world.agent_hosts();
            workload.add_program(world, |caller| operator::drain_nodes(caller, nodes));
        } else if rng.u8(..3) == 0 {
            workload.add_program(world, services::create_unchanged_service);
        }
        if rng.bool() {
            workload.add_program(world, |caller| services::change_service(caller, false));
        }
        if has_system_service {
            workload.add_program(world, |caller| services::change_service(caller, true));
        } else if rng.bool() {
            let nodes = world.agent_hosts();
            workload.add_program(world, |caller| operator::remove_nodes(caller, nodes));
        }
        if rng.bool() {
            let callers = std::array::from_fn(|_| workload.new_client(world));
            world.add_program(registers::run_clients(callers));
        }
        if rng.bool() {
            let servers =
                Servers::new(world.clients_host(), world.founders().into_values().collect());
            workload.add_program(world, |caller| files::run_jobs_with_files(caller, servers));
        }
        workload
    }

    fn new_client(&self, world: &World) -> WorkloadClient {
        WorkloadClient::new(world, self.rng.borrow_mut().fork(), self.is_stopped.clone())
    }

    fn add_program<F: Future<Output = ()> + 'static>(
        &self,
        world: &mut World,
        program: impl FnOnce(WorkloadClient) -> F,
    ) {
        world.add_program(program(self.new_client(world)));
    }

    pub fn remove_server(&self, world: &mut World, id: ReplicaId) {
        world.trace().log(format_args!("server {id} is to be removed"));
        self.add_program(world, |caller| operator::remove_server(caller, id));
    }

    /// Makes each workload program end once its current call has been answered.
    pub fn stop(&self) {
        self.is_stopped.set(true);
    }

    /// Cancels the drain of a node, once all workload programs have ended. The node is found in the
    /// state, because a drain request that timed out may take effect at any time.
    pub fn cancel_drains(&self, world: &mut World) {
        let drained = world.latest_state().nodes(..).find(|node| node.drain.is_some());
        let is_idle = world.client_history().borrow().running_programs == 0;
        if let Some(name) = drained.map(|node| node.agent.name.clone()).filter(|_| is_idle) {
            self.add_program(world, async move |caller| {
                // A refusal is ignored, because the node may have been removed meanwhile.
                drop(
                    caller.call_with_retries(async |client| client.drain(&name, None).await).await,
                );
            });
        }
    }

    /// Does what an owner has to do for a service to recover, once all workload programs have ended:
    /// promotes a canary, abandons volumes that a wiped disk has lost, and deletes those of deleted
    /// services.
    pub fn attend_to_services(&self, world: &mut World) {
        let state = world.latest_state().clone();
        if world.client_history().borrow().running_programs > 0 {
            return;
        }
        for service in state.service_records(..) {
            let id = service.id.clone();
            if service.forward_upgrade().is_some_and(|it| it.mode == UpgradeMode::Manual) {
                let id = id.clone();
                self.add_program(world, async move |caller| {
                    drop(caller.call_with_timeout(caller.client.promote_upgrade(&id)).await)
                });
            }
            for (key, volumes) in
                service.volumes.iter().filter(|(_, it)| it.state != VolumeState::Deleting)
            {
                let (id, instance, is_deleted) = (id.clone(), key.0.clone(), service.is_deleted);
                let is_abandoned = volumes.state == VolumeState::Abandoned;
                let is_lost = !world
                    .has_volumes(volumes.node.as_str(), &service.volume_folder(key))
                    && service.instances.get(&instance).is_some_and(|it| it.consecutive_exits > 0);
                if is_deleted || (is_lost && !is_abandoned) {
                    world.client_history().borrow_mut().on_volume_reset(&id, &instance);
                    self.add_program(world, async move |caller| match is_deleted {
                        true => drop(
                            caller
                                .call_with_timeout(caller.client.delete_volumes(
                                    &id,
                                    &instance,
                                    is_abandoned,
                                ))
                                .await,
                        ),
                        false => drop(
                            caller
                                .call_with_timeout(caller.client.abandon_volumes(&id, &instance))
                                .await,
                        ),
                    });
                }
            }
        }
    }

    /// Deletes all services and kills the parked job, which would otherwise never end.
    pub fn clean_up(&self, world: &mut World) {
        let state = world.latest_state().clone();
        world.client_history().borrow_mut().instances.clear();
        for id in state.services(..).map(|service| service.id.clone()) {
            self.add_program(world, async move |caller| {
                drop(
                    caller.call_with_retries(async |client| client.delete_service(&id).await).await,
                );
            });
        }
        self.kill_jobs(world, |job| job.name == PARKED_JOB);
    }

    pub fn end_contention(&self, world: &mut World) {
        self.kill_jobs(world, |job| job.tags.iter().any(|tag| tag == jobs::CONTENDING_TAG));
    }

    fn kill_jobs(&self, world: &mut World, is_chosen: impl Fn(&Application) -> bool) {
        let state = world.latest_state().clone();
        for id in state.applications(..).filter(|it| is_chosen(it)).map(|it| it.id) {
            self.add_program(world, async move |caller| {
                drop(
                    caller
                        .call_with_retries(async |client| {
                            client.kill(id, &KillRequest::default()).await
                        })
                        .await,
                );
            });
        }
    }
}
