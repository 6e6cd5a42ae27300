//! A copy of the state becomes the start of a new epoch, in a cluster of one.
//!
//! The old cluster went on after the copy was made, and other copies may have been restored. Nothing
//! is known of what they issued, so ids and log indexes jump to where only the present time puts them.

use heddle_api::{ClusterId, ContainerId, ExitStatus, ReplicaId, ServerRole};

use super::Step;
use crate::*;

/// No log grows this fast.
const ENTRIES_PER_MS: u64 = 1000;
const EPOCH_MS: u64 = 60_000;

impl State {
    /// Makes server `id` the only one. Returns the log index at which the state then stands.
    ///
    /// # Panics
    /// If the cluster has not been founded.
    pub fn rebuild(&mut self, id: ReplicaId, now: Time) -> u64 {
        let (founded, ledger) = (self.ledger.cluster.expect("it is founded"), &mut self.ledger);
        ledger.now = now.max(ledger.now + 1);
        let age_ms = ledger.now - founded.0;
        let by_age = (age_ms / EPOCH_MS).try_into().unwrap_or(u32::MAX);
        ledger.epoch = (ledger.epoch.max(by_age) + 1).min(ContainerId::EPOCH_MAX);
        ledger.index = (ledger.index + 1).max(age_ms * ENTRIES_PER_MS);
        ledger.rebuilt = Some((ClusterId(ledger.now), ledger.index));
        // The old cluster may have given them to applications.
        self.reserved_ids.clear();

        let changes = &mut Changes::new();
        let mut step = Step::new(self, changes);
        step.keep_only_server(id);
        step.doubt_nodes();
        step.replace_masters();
        step.conclude();
        self.ledger.index
    }
}

impl Step<'_> {
    fn keep_only_server(&mut self, id: ReplicaId) {
        let old = self.state.topology();
        // The server puts this right as soon as it leads.
        let url = "127.0.0.1:8088".parse().expect("it is a URL");
        self.put_topology(Topology {
            members: [(id, Member::new(url, ServerRole::Control, None))].into(),
            removed: Default::default(),
            shards: vec![[id].into(); old.shards.len()],
            ..Topology::clone(old)
        });
    }

    /// Each agent gets its whole list: it stops what is not on it, and reports what it does not run.
    fn doubt_nodes(&mut self) {
        for node in Vec::from_iter(self.state.nodes(..).cloned()) {
            self.put_node(Node { reset_index: self.index, ..node });
        }
    }

    /// A master knows of asks and containers that the state does not.
    fn replace_masters(&mut self) {
        let masters = self.state.running_containers(..).filter(|it| it.role == Role::Master);
        for id in Vec::from_iter(masters.map(|it| it.id)) {
            self.end_container(Ended::new(id, ExitStatus::LOST, "the cluster was rebuilt"));
        }
    }
}
