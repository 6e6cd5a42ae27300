//! Events leave the outbox, and the oldest ended records leave the state.

use heddle_api::{ApplicationId, ContainerId};
use imbl::OrdSet;

use super::Step;
use crate::load::Sign;

impl Step<'_> {
    pub(super) fn on_publish(&mut self, before: u64) {
        self.state.outbox.drop_before(before);
        let (keep, published) = (self.state.ledger.retention, self.state.outbox.published);
        while let Some(id) =
            surplus(&self.state.indexes.ended_applications, keep.applications, published)
        {
            self.forget_application(id);
        }
        while let Some(id) =
            surplus(&self.state.indexes.ended_containers, keep.containers, published)
        {
            self.forget_container(id);
        }
    }

    fn forget_application(&mut self, id: ApplicationId) {
        let containers: Vec<_> = self.state.containers(id.containers()).map(|c| c.id).collect();
        containers.into_iter().for_each(|container| self.forget_container(container));
        let application = self.state.applications.remove(&id).expect("it is indexed");
        self.state.indexes.application(Sign::Withdraw, &application);
    }

    fn forget_container(&mut self, id: ContainerId) {
        let container = self.state.containers.remove(&id).expect("it is indexed");
        self.state.indexes.container(Sign::Withdraw, &container);
    }
}

/// The oldest of `ended`, if there are too many and its end has been published.
fn surplus<T: Ord + Copy>(ended: &OrdSet<(u64, T)>, keep: usize, published: u64) -> Option<T> {
    let &(event, id) = ended.get_min()?;
    (ended.len() > keep && event < published).then_some(id)
}
