//! Notices nodes that have fallen silent.
//!
//! Heartbeats are kept here, in the leader's memory; only a loss goes into the log. Silence counts
//! against a node only while the leader could have heard it: not before the reign, not while the
//! leader is cut off from its quorum, and not while it is itself frozen.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use heddle_api::NodeName;
use heddle_statemachine::Command;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Reign;
use crate::Replica;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const LOSSES_PER_COMMAND_MAX: usize = 64;

#[derive(Default)]
pub(super) struct Liveness(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    by_node: BTreeMap<NodeName, Instant>,
    by_time: BTreeSet<(Instant, NodeName)>,
}

impl Liveness {
    pub fn on_heard_from(&self, node: &NodeName) {
        let (heard, now) = (&mut *self.0.lock(), Instant::now());
        if let Some(before) = heard.by_node.insert(node.clone(), now) {
            heard.by_time.remove(&(before, node.clone()));
        }
        heard.by_time.insert((now, node.clone()));
    }

    /// Stops watching the nodes that have been silent for `timeout`, and returns them.
    fn take_silent(&self, timeout: Duration) -> Vec<NodeName> {
        let heard = &mut *self.0.lock();
        let mut silent = Vec::new();
        while silent.len() < LOSSES_PER_COMMAND_MAX
            && heard.by_time.first().is_some_and(|(at, _)| at.elapsed() >= timeout)
            && let Some((_, node)) = heard.by_time.pop_first()
        {
            heard.by_node.remove(&node);
            silent.push(node);
        }
        silent
    }

    /// Starts the clock of every node that is present and has none.
    fn watch_all(&self, replica: &Replica) {
        let present = replica
            .0
            .applied
            .peek(|state| state.node_totals().running + state.node_totals().unhealthy);
        if (self.0.lock().by_node.len() as u64) < present {
            for node in replica.read_stale().nodes(..).filter(|node| node.is_present()) {
                if !self.0.lock().by_node.contains_key(&node.agent.name) {
                    self.on_heard_from(&node.agent.name);
                }
            }
        }
    }
}

pub(super) async fn expire_nodes(replica: &Replica, reign: &Reign) -> Infallible {
    let timeout = replica.0.settings.node_timeout;
    let mut listening_since = Instant::now();
    loop {
        reign.liveness.watch_all(replica);
        let asleep = Instant::now();
        sleep(CHECK_INTERVAL).await;
        let was_frozen = asleep.elapsed() > CHECK_INTERVAL + timeout / 4;
        if was_frozen || replica.0.leadership.current() != Some(replica.id()) {
            listening_since = Instant::now();
        }
        while listening_since.elapsed() >= timeout {
            let silent = reign.liveness.take_silent(timeout);
            if silent.is_empty() {
                break;
            }
            let started = Instant::now();
            lose(replica, reign, silent).await;
            // The quorum may have gone and come back while that waited.
            if started.elapsed() > timeout / 4 {
                listening_since = Instant::now();
            }
        }
    }
}

async fn lose(replica: &Replica, reign: &Reign, silent: Vec<NodeName>) {
    let nodes: Vec<_> = replica.0.applied.peek(|state| {
        let running = silent.iter().filter_map(|name| state.node(name)).filter(|n| n.is_present());
        running.map(|node| (node.agent.name.clone(), node.agent.incarnation)).collect()
    });
    if !nodes.is_empty() && reign.commit(replica, Command::Lose(nodes.clone())).await.is_some() {
        nodes.iter().for_each(|(node, _)| tracing::warn!(%node, "node lost"));
    }
}
