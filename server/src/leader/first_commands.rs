//! The commands that a new leader commits before it serves any request.

use std::time::Duration;

use heddle_api::{QueueName, Secret};
use heddle_host::Backoff;
use heddle_raft::{LeaderTerm, Replica};
use heddle_statemachine::{Caller, Command, QueueConfig, State, Topology};

use crate::{Server, ServerSettings};

/// Raft takes no write until a quorum has answered the new leader, which takes a round trip.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(20));

pub(super) async fn commit(server: &Server, term: &LeaderTerm) {
    let ServerSettings { retention, queues, shards, timeline_retention, .. } = &server.settings;
    let is_founding = server.replica.applied().peek(State::cluster).is_none();
    let (queues, secret, topology) = match is_founding {
        true => {
            let retention_seconds = timeline_retention.as_secs();
            let topology =
                Topology { retention_seconds, ..server.replica.founding_topology(*shards) };
            (queues.clone(), Secret(server.host.random_secret()), topology)
        }
        false => Default::default(),
    };
    let open = Command::BeginLeadership { retention: *retention, queues, secret, topology };
    let mut backoff = BACKOFF;
    while server.replica.propose_in_term(term, open.clone()).await.is_err() {
        backoff.wait().await;
    }
    add_missing_system_queue(&server.replica, term).await;
}

/// Release 0.1.0 let a queue file remove `SYSTEM`.
async fn add_missing_system_queue(replica: &Replica, term: &LeaderTerm) {
    let command = replica.applied().peek(|state| {
        state.queues().get(QueueName::system().as_str()).is_none().then(|| {
            let user = "admin".parse().expect("it is a valid name");
            Command::ConfigureQueues {
                caller: Caller { user, groups: Vec::new(), admin: true, master_of: None },
                config: QueueConfig::clone(&state.queues().config).with_system_queue(),
                based_on: Some(state.config_revision()),
            }
        })
    });
    if let Some(command) = command
        && let Err(error) = replica.propose_in_term(term, command).await
    {
        tracing::warn!("cannot add the queue SYSTEM: {error}");
    }
}
