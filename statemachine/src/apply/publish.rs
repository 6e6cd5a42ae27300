//! Drops published events from the outbox, and removes the oldest ended records from the state.
//! Work that would add events is paused while too many are unpublished or the servers' disks are
//! full.

use heddle_api::{ApplicationId, ContainerId};
use imbl::OrdSet;

use super::ApplyContext;
use crate::Change;
use crate::load::IndexUpdate;

impl ApplyContext<'_> {
    pub(super) fn on_publish(&mut self, cursors: &[u64]) {
        let (end, old) = (self.state.outbox.end(), &self.state.metadata.shard_cursors);
        let new = cursors.iter().chain(std::iter::repeat(&0));
        self.state.metadata.shard_cursors =
            old.iter().zip(new).map(|(&old, &new)| old.max(new.min(end))).collect();
        let published_before = self.state.outbox.published;
        self.state
            .outbox
            .drop_before(self.state.shard_cursors().iter().copied().min().unwrap_or(0));
        let (keep, published) = (self.state.metadata.retention, self.state.outbox.published);
        self.drop_published_specs(published_before..published);
        while let Some(id) =
            next_to_evict(&self.state.indexes.ended_applications, keep.applications, published)
        {
            self.evict_application(id);
        }
        while let Some(id) =
            next_to_evict(&self.state.indexes.ended_containers, keep.containers, published)
        {
            self.evict_container(id);
        }
    }

    /// Pauses or resumes work according to the outbox's length and the servers' disks. Work resumes
    /// only at half the outbox's limit, since each switch makes the scheduler rebuild its indexes.
    pub(super) fn pause_or_resume(&mut self) {
        let (metadata, waiting) = (&mut self.state.metadata, self.state.outbox.events.len());
        let limit = metadata.retention.events;
        let is_behind = if metadata.paused { waiting > limit / 2 } else { waiting >= limit };
        let paused = is_behind || metadata.topology.full_disks().is_some();
        if std::mem::replace(&mut metadata.paused, paused) == paused {
            return;
        }
        self.changes.insert(Change::Policy);
        let paused_asks = self
            .state
            .asks_with_reservations()
            .filter(|it| self.state.is_paused(self.state.application_of(it)));
        for ask in Vec::from_iter(paused_asks.map(|ask| ask.id)) {
            self.change_ask(ask, |ask| ask.reservation = None);
        }
    }

    fn evict_application(&mut self, id: ApplicationId) {
        let containers: Vec<_> = self.state.containers(id.containers()).map(|c| c.id).collect();
        containers.into_iter().for_each(|container| self.evict_container(container));
        let application = self.state.applications.remove(&id).expect("it is indexed");
        self.state.indexes.update_application(IndexUpdate::Remove, &application);
    }

    fn evict_container(&mut self, id: ContainerId) {
        let container = self.state.containers.remove(&id).expect("it is indexed");
        self.state.indexes.update_container(IndexUpdate::Remove, &container);
        self.on_container_evicted(&container.node);
    }
}

/// The oldest record in `ended`, if there are more than `keep` and its end has been published.
fn next_to_evict<T: Ord + Copy>(
    ended: &OrdSet<(u64, T)>,
    keep: usize,
    published: u64,
) -> Option<T> {
    let &(event, id) = ended.get_min()?;
    (ended.len() > keep && event < published).then_some(id)
}
