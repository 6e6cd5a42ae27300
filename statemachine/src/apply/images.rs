//! Fixes the digest of an image for an application, so that a tag that moves cannot split its tasks.

use heddle_api::image::{Digest, PinnedImage};
use heddle_api::limits::PINNED_IMAGES_MAX;
use heddle_api::{ApplicationId, FileDigest};

use super::ApplyContext;
use crate::Application;

impl ApplyContext<'_> {
    pub(super) fn on_pin_image(&mut self, id: ApplicationId, pin: PinnedImage) {
        let live = self.state.application(id).filter(|it| it.outcome.is_none());
        if live.is_some_and(|it| it.pinned_digest(&pin.key).is_none()) {
            let images = &mut self.application_mut(id).images;
            if images.len() == PINNED_IMAGES_MAX {
                images.remove(0);
            }
            images.push(pin);
        }
    }
}

impl Application {
    pub fn pinned_digest(&self, key: &FileDigest) -> Option<&Digest> {
        self.images.iter().find(|pin| pin.key == *key)?.image.digest()
    }
}
