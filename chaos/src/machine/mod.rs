//! A simulated machine: a turmoil host, a disk, a clock, and at most one daemon.

mod daemon;
mod disk;
mod files;
mod host;
mod keeper;
mod kernel;
mod logs;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use heddle_host::SharedHost;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use turmoil::Sim;

use self::daemon::SimulatedDaemon;
pub use self::disk::{DiskFault, SNAPSHOT_STORE, ScheduledDiskFault, SimulatedDisk};
use self::host::SimulatedHost;
pub use self::host::{EPOCH_MS, MachineConditions, SKEW_MS_MAX};
pub use self::keeper::{
    LIFETIME_VARIABLE, ProcessTable, SimulatedKeeper, SimulatedProcess, task_lasting,
};
use self::kernel::Kernel;
use self::logs::DaemonLogger;

type Program = LocalBoxFuture<'static, ()>;

pub struct Machine {
    name: String,
    pub conditions: Arc<MachineConditions>,
    pub disk: Arc<SimulatedDisk>,
    pub daemon: Option<SimulatedDaemon>,
    /// The machine's kernel and programs, or `None` while the power is off.
    system: Option<RunningSystem>,
    /// The program that the turmoil host runs when it next starts.
    boot: Rc<RefCell<Option<Program>>>,
}

struct RunningSystem {
    kernel: Arc<Kernel>,
    programs: UnboundedSender<Program>,
}

impl Machine {
    pub fn new(sim: &mut Sim<'_>, name: &str, conditions: Arc<MachineConditions>) -> Self {
        let (disk, boot) = (SimulatedDisk::new(conditions.clone()), Rc::default());
        let mut machine =
            Self { name: name.into(), conditions, disk, daemon: None, system: None, boot };
        let boot = machine.boot.clone();
        machine.prepare_boot();
        sim.host(name, move || {
            let system = boot.take().expect("it has been prepared");
            async {
                system.await;
                Ok(())
            }
        });
        machine
    }

    fn prepare_boot(&mut self) {
        let (kernel, (programs, queue)) =
            (Kernel::new(self.conditions.clone()), unbounded_channel());
        self.boot.replace(Some(Box::pin(run_system(kernel.clone(), queue))));
        self.system = Some(RunningSystem { kernel, programs });
    }

    pub fn power_on(&mut self, sim: &mut Sim<'_>) {
        if self.system.is_none() {
            self.prepare_boot();
            sim.bounce(&*self.name);
        }
    }

    /// Cuts the power. The machine's sockets are never closed, because its kernel stops running.
    pub fn power_off(&mut self, sim: &mut Sim<'_>) {
        self.daemon = None;
        if let Some(system) = self.system.take() {
            sim.crash(&*self.name);
            system.kernel.halt();
            self.disk.lose_power();
        }
    }

    pub fn host(&self) -> SharedHost {
        let kernel = self.system.as_ref().expect("it has power").kernel.clone();
        Arc::new(SimulatedHost { kernel, conditions: self.conditions.clone() })
    }

    pub fn start_daemon(&mut self, main_task: impl Future<Output = anyhow::Error> + 'static) {
        let (seed, trace) = (self.conditions.random(|rng| rng.u64(..)), &self.conditions.trace);
        let logger = DaemonLogger::new(&self.name, trace.clone());
        self.disk.on_daemon_started();
        self.daemon = Some(SimulatedDaemon::start(seed, trace.now(), logger, main_task));
    }

    /// Starts a program that runs until it ends or the power fails. Unlike a daemon, a program is
    /// never paused.
    pub fn start_program(&self, program: impl Future<Output = ()> + 'static) {
        drop(self.system.as_ref().expect("it has power").programs.send(Box::pin(program)));
    }

    pub fn close_dropped_sockets(&self) {
        self.system.iter().for_each(|system| system.kernel.close_dropped());
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.system.iter().for_each(|system| system.kernel.halt());
    }
}

async fn run_system(kernel: Arc<Kernel>, mut programs: UnboundedReceiver<Program>) {
    tokio::task::spawn_local(async move { kernel.run().await });
    while let Some(program) = programs.recv().await {
        tokio::task::spawn_local(program);
    }
}
