//! A cached layer, and the lease that keeps it from being evicted.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::disk::{FILES_NAME, LayerMetadata, write_metadata};
use crate::error::Result;
use crate::layer::Unpacked;
use crate::limits::LAYER_REGISTRIES_MAX;

/// The store's index holds one reference to this, and each lease holds another.
pub struct CachedLayer {
    pub entry: PathBuf,
    pub unpacked: Unpacked,
    pub registries: Mutex<VecDeque<String>>,
}

pub struct LayerLease {
    layer: Arc<CachedLayer>,
    /// Fields are dropped in order, so the layer is already unused when this trims the cache.
    store: TrimOnDrop,
}

struct TrimOnDrop(Arc<Store>);

impl LayerLease {
    pub(super) fn new(store: Arc<Store>, layer: Arc<CachedLayer>) -> Self {
        Self { layer, store: TrimOnDrop(store) }
    }

    pub fn folder(&self) -> PathBuf {
        self.layer.entry.join(FILES_NAME)
    }

    pub fn hides_lower_layers(&self) -> bool {
        self.layer.unpacked.hides_lower_layers
    }

    pub fn is_from(&self, registry: &str) -> bool {
        self.layer.registries.lock().iter().any(|it| it == registry)
    }

    /// Records that `registry` has served the layer's bytes. This call blocks.
    pub fn add_registry(&self, registry: Option<String>) -> Result<()> {
        let Some(registry) = registry.filter(|it| !self.is_from(it)) else { return Ok(()) };
        let _changing = self.store.0.changing.lock();
        let registries = {
            let mut registries = self.layer.registries.lock();
            registries.push_front(registry);
            registries.truncate(LAYER_REGISTRIES_MAX);
            registries.clone()
        };
        let metadata = LayerMetadata { unpacked: self.layer.unpacked, registries };
        write_metadata(&self.layer.entry, &metadata)
    }
}

impl Drop for TrimOnDrop {
    fn drop(&mut self) {
        // Without a runtime the process is exiting, and the next one trims.
        if self.0.is_over_limit() && tokio::runtime::Handle::try_current().is_ok() {
            let store = self.0.clone();
            self.0.host.offload(Box::new(move || store.trim()));
        }
    }
}
