//! Fixes the digest of an image for an application, so that a tag that moves cannot split its tasks.

use heddle_api::image::{Digest, PinnedImage};
use heddle_api::limits::PINNED_IMAGES_MAX;
use heddle_api::{ContainerId, FileDigest};

use super::ApplyContext;
use crate::Application;

impl ApplyContext<'_> {
    pub(super) fn on_pin_image(&mut self, id: ContainerId, pin: PinnedImage) {
        let live = self.state.application(id.application()).filter(|it| it.outcome.is_none());
        let unpinned = live.filter(|it| it.pinned_digest(&pin.key).is_none());
        if let Some((application, container)) = unpinned.zip(self.state.container(id)) {
            let component = container.ask_name.clone().filter(|_| application.service.is_some());
            add_pin(&mut self.application_mut(id.application()).images, component, pin);
        }
    }
}

/// The upgrades of one component must not push out the digest that another still runs.
fn add_pin<C: PartialEq, P>(pins: &mut Vec<(C, P)>, component: C, pin: P) {
    let own = Vec::from_iter((0..pins.len()).filter(|&index| pins[index].0 == component));
    if own.len() == PINNED_IMAGES_MAX {
        pins.remove(own[0]);
    }
    pins.push((component, pin));
}

impl Application {
    pub fn pinned_digest(&self, key: &FileDigest) -> Option<&Digest> {
        self.images.iter().find(|(_, pin)| pin.key == *key)?.1.image.digest()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_digest_replaces_only_one_of_its_own_component() {
        let mut pins = vec![("db", 0)];
        (0..=PINNED_IMAGES_MAX).for_each(|version| add_pin(&mut pins, "web", version));
        assert_eq!((pins.len(), &pins[..2]), (1 + PINNED_IMAGES_MAX, &[("db", 0), ("web", 1)][..]));
    }
}
