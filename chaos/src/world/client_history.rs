//! The history of the clients' calls and their results, against which the invariants are checked.

use std::collections::BTreeMap;

use bytes::Bytes;
use heddle_api::{ApplicationId, ContainerId, InstanceName, JobRequest, ServiceId, ServiceName};

#[derive(Default)]
pub struct ClientHistory {
    /// A counter that advances at each start and end of a call, which puts them all in one order.
    event_count: u64,
    name_count: u64,
    /// The acknowledged submissions, in order of acknowledgement, each with its job's name.
    pub submissions: Vec<(Call<ApplicationId>, String)>,
    /// The jobs that have been sent, by their unique names.
    pub jobs: BTreeMap<String, JobRequest>,
    /// The acknowledged entities of each application. An entity's id is also its metric's value.
    pub entities: BTreeMap<ApplicationId, Vec<i64>>,
    /// The last acknowledged instance count of each service that only grows.
    pub instances: BTreeMap<ServiceId, u32>,
    /// The number of requests that clients have sent to abandon or delete each instance's volumes.
    pub volume_resets: BTreeMap<(ServiceName, InstanceName), usize>,
    /// The acknowledged outputs and whole logs of containers.
    pub outputs: BTreeMap<ContainerId, Bytes>,
    pub logs: BTreeMap<ContainerId, Bytes>,
    /// The writes to each register. A value is written only once, and each register starts at 0.
    pub writes: BTreeMap<&'static str, Vec<Call<i64>>>,
    pub reads: BTreeMap<&'static str, Vec<Call<i64>>>,
    /// The number of client programs that have not ended.
    pub running_programs: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Call<T> {
    pub value: T,
    pub start: u64,
    /// When the call ended, or [`Call::END_UNKNOWN`] for a write that may take effect at any time after
    /// its start, or never.
    pub end: u64,
}

impl Call<i64> {
    pub const END_UNKNOWN: u64 = u64::MAX;
}

impl ClientHistory {
    /// The prefix of unique job names. Each such name must belong to at most one application,
    /// however often its submission is sent.
    pub const UNIQUE_NAME_PREFIX: &str = "once-";

    pub fn next_event(&mut self) -> u64 {
        self.event_count += 1;
        self.event_count
    }

    pub fn new_name(&mut self) -> String {
        self.name_count += 1;
        format!("{}{}", Self::UNIQUE_NAME_PREFIX, self.name_count)
    }

    pub fn on_volume_reset(&mut self, service: &ServiceId, instance: &InstanceName) {
        *self.volume_resets.entry((service.name.clone(), instance.clone())).or_default() += 1;
    }

    pub fn on_submitted(&mut self, id: ApplicationId, name: String, start: u64) {
        let end = self.next_event();
        self.submissions.push((Call { value: id, start, end }, name));
    }
}
