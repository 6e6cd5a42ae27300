//! Group commit: all that arrives during one sync is written, in order, by the next.

use heddle_host::SharedHost;
use tokio::sync::{mpsc, oneshot};

use crate::{Batch, Durability, Error, SharedStore};

const WRITES_PER_SYNC_MAX: usize = 1024;

type Write = (Batch, Box<dyn FnOnce(Result<(), Error>) + Send>);

/// The queue has no bound of its own: a leader limits the proposals that it has in flight, and a
/// follower is sent more only when it has acknowledged the last.
#[derive(Clone)]
pub struct Writer(mpsc::UnboundedSender<Write>);

impl Writer {
    pub fn start(host: SharedHost, store: SharedStore) -> Self {
        let (queue, writes) = mpsc::unbounded_channel();
        tokio::spawn(run(host, store, writes));
        Self(queue)
    }

    /// Calls `done` when `batch` is synced.
    pub fn submit(&self, batch: Batch, done: impl FnOnce(Result<(), Error>) + Send + 'static) {
        if let Err(mpsc::error::SendError((_, done))) = self.0.send((batch, Box::new(done))) {
            done(Err(stopped()));
        }
    }

    pub async fn write(&self, batch: Batch) -> Result<(), Error> {
        let (done, result) = oneshot::channel();
        self.submit(batch, |outcome| drop(done.send(outcome)));
        result.await.unwrap_or_else(|_| Err(stopped()))
    }
}

async fn run(host: SharedHost, store: SharedStore, mut queue: mpsc::UnboundedReceiver<Write>) {
    let mut group = Vec::new();
    let mut result = Ok(());
    while queue.recv_many(&mut group, WRITES_PER_SYNC_MAX).await > 0 {
        let mut all = Batch::default();
        group.iter_mut().for_each(|(batch, _)| all.append(std::mem::take(batch)));
        // A write that followed a failed one could leave a hole in the log, so a failure sticks.
        if result.is_ok() {
            let store = store.clone();
            result = host.unblock(move || store.write(all, Durability::Synced)).await;
        }
        group.drain(..).for_each(|(_, done)| done(result.clone()));
    }
}

fn stopped() -> Error {
    Error::disk("write to the Raft log", "its writer has stopped")
}
