//! Measures what a container uses, and detects when it exceeds its limits.

use std::collections::BTreeSet;

use heddle_api::Usage;
use tokio::time::Instant;

use super::processes::{self, HostProcessTable, Pid, Process, ReapedChild};
use crate::cgroup::{Cgroup, Exhaustion, Limits, UsageSample};
use crate::eventfd::EventFd;

pub struct UsageMeter {
    pub usage: Usage,
    pub cgroup: Option<Cgroup>,
    oom_counter: Option<EventFd>,
    limits: Limits,
    /// True if this meter enforces the limits. Otherwise a cgroup enforces them, or nothing does.
    enforces_limits: bool,
    measured_at: Instant,
    /// The CPU time of reaped processes, which the process table no longer shows.
    reaped_cpu_ms: u64,
    /// An overrun that only the last sample showed. Two samples are required, because a process
    /// between `vfork` and `exec` shows all of its parent's memory as its own.
    unconfirmed_overrun: Option<Exhaustion>,
}

impl UsageMeter {
    /// Call this before any process joins the cgroup, so that no OOM event is missed.
    pub fn new(limits: Limits, cgroup: Option<Cgroup>, watches: bool) -> Self {
        let (usage, measured_at) = (Usage::default(), Instant::now());
        let ooms = cgroup.as_ref().and_then(Cgroup::register_oom_counter);
        Self {
            usage,
            cgroup,
            oom_counter: ooms,
            limits,
            enforces_limits: watches,
            measured_at,
            reaped_cpu_ms: 0,
            unconfirmed_overrun: None,
        }
    }

    pub fn has_unconfirmed_overrun(&self) -> bool {
        self.unconfirmed_overrun.is_some()
    }

    /// Takes a sample. `roots` are the container's processes whose parent is outside the container.
    pub fn measure(
        &mut self,
        roots: &BTreeSet<Pid>,
        table: &HostProcessTable,
    ) -> Option<Exhaustion> {
        let sample = match &self.cgroup {
            Some(cgroup) => cgroup.sample_usage(),
            None => self.sum_processes(&table.with_descendants(roots)),
        };
        self.record(&sample);
        if !self.enforces_limits {
            return self.cgroup_exhaustion();
        }
        let overrun = self.overrun(&sample);
        std::mem::replace(&mut self.unconfirmed_overrun, overrun).and(overrun)
    }

    pub fn cgroup_exhaustion(&self) -> Option<Exhaustion> {
        self.cgroup.as_ref()?.exhaustion(&self.limits, self.oom_counter.as_ref())
    }

    /// Adds a reaped process's usage. For a task too short to be sampled, this is the only data.
    pub fn on_reaped(&mut self, process: &ReapedChild) {
        self.reaped_cpu_ms += process.cpu_ms;
        self.usage.cpu_ms = self.usage.cpu_ms.max(self.reaped_cpu_ms);
        let (own, cgroup) = (process.resident_bytes_peak, self.cgroup.as_ref());
        let peak = match cgroup.and_then(Cgroup::memory_bytes_peak) {
            None => own,
            // The process's own peak includes shared libraries, so the cgroup's peak caps it.
            Some(peak) if own > processes::keeper_resident_bytes_peak() => own.min(peak),
            // The process's own peak may be the keeper's, from before `exec`. The cgroup's includes the
            // page cache, which is what the ended process has left charged.
            Some(peak) => {
                let left = cgroup.and_then(Cgroup::memory_bytes_charged).unwrap_or(0);
                own.min(peak.saturating_sub(left).max(1))
            }
        };
        self.record_memory_peak(peak);
    }

    /// Describes the exhaustion for the container's owner.
    pub fn explain(&mut self, exhaustion: Exhaustion) -> String {
        let Limits { memory_mb, processes, .. } = self.limits;
        match exhaustion {
            Exhaustion::Memory { used_bytes } => {
                self.record_memory_peak(used_bytes);
                let used_mb = megabytes(used_bytes);
                format!(
                    "it ran over its memory limit of {memory_mb} MB, with {used_mb} MB in use. \
                     Ask for more with --memory-mb, or as the memory in its spec"
                )
            }
            Exhaustion::Processes { count } => format!(
                "it ran over its limit of {processes} processes and threads, with {count} running"
            ),
            Exhaustion::MachineMemory => format!(
                "the kernel killed it as the node ran out of memory, though it was within its \
                 limit of {memory_mb} MB"
            ),
        }
    }

    fn sum_processes(&self, tree: &[Process]) -> UsageSample {
        let mut memory_bytes = tree.iter().map(Process::anonymous_bytes).sum();
        // The quick sum counts a shared page once for each process. The exact sum is slow to get.
        if memory_bytes > self.limits.memory_mb << 20 {
            memory_bytes = tree.iter().map(Process::proportional_anonymous_bytes).sum();
        }
        UsageSample {
            memory_bytes,
            cpu_ms: self.reaped_cpu_ms + tree.iter().map(Process::cpu_ms).sum::<u64>(),
            processes: tree.iter().map(|process| process.threads).sum(),
        }
    }

    fn record(&mut self, sample: &UsageSample) {
        let since = std::mem::replace(&mut self.measured_at, Instant::now());
        let cpu_ms = sample.cpu_ms.max(self.usage.cpu_ms);
        let millicores =
            (cpu_ms - self.usage.cpu_ms) * 1000 / (since.elapsed().as_millis() as u64 + 1);
        let (memory_mb, processes) = (megabytes(sample.memory_bytes), sample.processes);
        self.usage = Usage { memory_mb, millicores, cpu_ms, processes, ..self.usage };
        self.record_memory_peak(sample.memory_bytes);
    }

    fn overrun(&self, sample: &UsageSample) -> Option<Exhaustion> {
        let UsageSample { memory_bytes: used_bytes, processes: count, .. } = *sample;
        if used_bytes > self.limits.memory_mb << 20 {
            return Some(Exhaustion::Memory { used_bytes });
        }
        (count > self.limits.processes).then_some(Exhaustion::Processes { count })
    }

    fn record_memory_peak(&mut self, bytes: u64) {
        self.usage.memory_mb_peak = self.usage.memory_mb_peak.max(megabytes(bytes));
    }
}

fn megabytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}
