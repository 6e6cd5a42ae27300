//! Notices that a peer's process has ended, without waiting for a timeout.
//!
//! When a process ends, its kernel closes its connections and refuses new ones. A frozen process, a
//! dead machine and a cut cable give neither sign.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use heddle_api::ReplicaId;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::sync::broadcast;
use tokio::time::timeout;

use super::PeerNetwork;

/// After this long, an election timeout is as quick.
const PROBE_TIME_MAX: Duration = Duration::from_millis(200);
const WAITING_PEERS_MAX: usize = 16;

/// Counts the open connections on which each peer has acted as a leader.
pub(crate) struct LeaderConnections {
    counts: Mutex<BTreeMap<ReplicaId, usize>>,
    /// Carries a peer's id whenever the last of them has closed.
    all_closed: broadcast::Sender<ReplicaId>,
}

/// Stands for one accepted connection. The HTTP server must drop it when that connection closes.
#[derive(Default)]
pub struct InboundConnection(OnceLock<(ReplicaId, Arc<LeaderConnections>)>);

impl LeaderConnections {
    pub fn new() -> Arc<Self> {
        let all_closed = broadcast::Sender::new(WAITING_PEERS_MAX);
        Arc::new(Self { counts: Mutex::default(), all_closed })
    }

    /// Does nothing for a connection that is counted already.
    pub fn add(self: &Arc<Self>, leader: ReplicaId, connection: &InboundConnection) {
        connection.0.get_or_init(|| {
            *self.counts.lock().entry(leader).or_default() += 1;
            (leader, self.clone())
        });
    }

    pub fn subscribe(&self) -> broadcast::Receiver<ReplicaId> {
        self.all_closed.subscribe()
    }
}

impl Drop for InboundConnection {
    fn drop(&mut self) {
        let Some((leader, connections)) = self.0.get() else { return };
        let mut counts = connections.counts.lock();
        let count = counts.get_mut(leader).expect("the connection is counted");
        *count -= 1;
        if *count == 0 {
            let _ = connections.all_closed.send(*leader);
        }
    }
}

impl PeerNetwork {
    pub(crate) async fn refuses_connections(&self, peer: ReplicaId) -> bool {
        let Some(url) = self.registry.url_of(peer) else { return false };
        let probe = async {
            // A process that is ending may close its listener last, which resets the first try.
            for _ in 0..2 {
                match self.host.connect(url.authority()).await {
                    Ok(mut socket) => drop(socket.read_u8().await),
                    Err(error) if error.kind() == ErrorKind::ConnectionRefused => return true,
                    Err(_) => {}
                }
            }
            false
        };
        timeout(PROBE_TIME_MAX, probe).await.unwrap_or(false)
    }
}
