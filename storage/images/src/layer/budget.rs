//! Limits on what the layers of one pull unpack to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, Result};
use crate::store::Store;

/// The disk's free space is checked once for this many bytes, rather than before every write.
const STEP_BYTES: u64 = 1 << 20;

/// Each layer of a pull has a clone, and all clones count against one limit.
#[derive(Clone)]
pub struct SpaceBudget {
    store: Arc<Store>,
    image_bytes: Arc<AtomicU64>,
    image_bytes_max: u64,
    layer_bytes: u64,
    /// The value of `layer_bytes` up to which the disk is known to have room.
    checked_until: u64,
}

impl SpaceBudget {
    pub fn new(store: Arc<Store>, image_bytes_max: u64) -> Self {
        Self {
            store,
            image_bytes: Arc::default(),
            image_bytes_max,
            layer_bytes: 0,
            checked_until: 0,
        }
    }

    /// Ensures room for `bytes` that are about to be written.
    pub fn charge(&mut self, bytes: u64) -> Result<()> {
        self.count(bytes)?;
        self.layer_bytes += bytes;
        if self.layer_bytes > self.checked_until {
            self.store.ensure_free(bytes + STEP_BYTES)?;
            self.checked_until = self.layer_bytes + STEP_BYTES;
        }
        Ok(())
    }

    /// Counts `bytes` that take no room, but would take time without end if they had no limit.
    pub fn count(&self, bytes: u64) -> Result<()> {
        let limit = self.image_bytes_max;
        match self.image_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > limit {
            true => Err(Error::unusable(format!("it unpacks to over the limit of {limit} bytes"))),
            false => Ok(()),
        }
    }

    pub fn layer_bytes(&self) -> u64 {
        self.layer_bytes
    }
}
