//! What the machine has to offer, if the operator does not say.

use heddle_api::Resources;

use crate::cgroup;

/// As much as this process's own cgroup and CPU affinity leave of the machine.
pub fn capacity() -> Resources {
    let machine = rustix::system::sysinfo();
    let memory_mb = (machine.totalram * u64::from(machine.mem_unit)) >> 20;
    let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
    Resources::new(cgroup::own_memory_limit_mb().map_or(memory_mb, |it| it.min(memory_mb)), cpus)
}
