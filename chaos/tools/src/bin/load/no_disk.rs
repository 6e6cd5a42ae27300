//! What simulated agents have in place of a disk.

use std::io;
use std::ops::{ControlFlow, Range};

use futures_util::future::BoxFuture;
use heddle_host::{Host, Listener, SharedHost, Socket};
use heddle_storage::{Batch, Durability, Error, Store};

/// A store that discards all writes. The agents never restart, so they never read their journals.
pub struct NullStore;

impl Store for NullStore {
    fn get(&self, _: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(None)
    }

    fn scan(
        &self,
        _: Range<&[u8]>,
        _: &mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        Ok(())
    }

    fn last(&self, _: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        Ok(None)
    }

    fn write(&self, _: Batch, _: Durability) -> Result<(), Error> {
        Ok(())
    }
}

/// Runs blocking work at once, since nothing blocks without a disk.
pub struct HostWithoutThreads(pub SharedHost);

impl Host for HostWithoutThreads {
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.0.connect(address)
    }

    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Listener>>> {
        self.0.listen(address)
    }

    fn now_ms(&self) -> u64 {
        self.0.now_ms()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn random_secret(&self) -> [u8; 32] {
        self.0.random_secret()
    }
}
