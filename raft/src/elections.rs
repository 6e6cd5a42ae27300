//! Decides when a replica becomes a candidate: at once if its leader's process has ended, and later than
//! openraft would while votes are slow to reach the disk.
//!
//! An election takes four syncs in a row: the candidate's vote, a voter's, and then both again as
//! the winner becomes leader. openraft's timer is fixed, and with slow syncs it would start the
//! next election before any could finish. So a replica that has just voted starts no election until
//! the current one has had time to finish. With fast syncs, this wait ends before the timer does.

use std::convert::Infallible;
use std::time::Duration;

use heddle_host::Backoff;
use heddle_storage::SyncStatus;
use heddle_storage::consensus::Types;
use openraft::Raft;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::storage::RaftStateMachine;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::peers::PeerNetwork;

/// The slow disk may be another replica's, and then the only symptom here is failed elections.
const FAILURES_BEFORE_BACKOFF: u32 = 2;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));

/// The time for a pre-vote, and for the winner's request for votes to arrive, without its sync.
const TURN: Duration = Duration::from_millis(4);
/// A first turn can come before the other voters have noticed that the leader has gone.
const TURNS_FOR_EACH_VOTER: usize = 8;

/// The replica starts no election until `may_campaign` is true.
pub(crate) async fn run<M: RaftStateMachine<Types>>(
    raft: &Raft<Types, M>,
    network: &PeerNetwork,
    syncs: watch::Receiver<SyncStatus>,
    may_campaign: watch::Receiver<bool>,
) -> Infallible {
    tokio::select! {
        biased;
        never = delay_after_votes(raft, network, syncs.clone(), may_campaign.clone()) => never,
        never = replace_ended_leaders(raft, network, syncs, may_campaign) => never,
    }
}

/// Gives up the leader's lease when its process seems to have ended, and asks for pre-votes.
///
/// The evidence may be false, as with a firewall that rejects. No read or write relies on that lease,
/// which only keeps a follower from voting. A voter that still hears the leader denies the pre-vote, so
/// the leader stays unless a majority has lost it.
async fn replace_ended_leaders<M: RaftStateMachine<Types>>(
    raft: &Raft<Types, M>,
    network: &PeerNetwork,
    syncs: watch::Receiver<SyncStatus>,
    may_campaign: watch::Receiver<bool>,
) -> Infallible {
    let mut disconnected = network.leader_connections.subscribe();
    loop {
        let Ok(peer) = disconnected.recv().await else { continue };
        let metrics = raft.server_metrics().borrow_watched().clone();
        if metrics.current_leader != Some(peer) || !network.refuses_connections(peer).await {
            continue;
        }
        tracing::info!(group = raft.config().cluster_name, "server {peer} refuses connections");
        // A transfer to another server than this one only ends the lease.
        let _ =
            raft.handle_transfer_leader(TransferLeaderRequest::new(metrics.vote, peer, None)).await;

        // The voters take turns, so that no two split the vote. One whose log is short loses its turn.
        let voters = Vec::from_iter(metrics.membership_config.voter_ids().filter(|&id| id != peer));
        for id in voters.repeat(TURNS_FOR_EACH_VOTER) {
            if raft.server_metrics().borrow_watched().vote != metrics.vote {
                break;
            }
            if id == metrics.id && *may_campaign.borrow() {
                let _ = raft.trigger().elect(true).await;
            }
            let sync_time = syncs.borrow().last_duration;
            sleep(TURN + sync_time).await;
        }
    }
}

/// Turns this replica's election timer off while a vote is being saved, and for a while afterwards.
async fn delay_after_votes<M: RaftStateMachine<Types>>(
    raft: &Raft<Types, M>,
    network: &PeerNetwork,
    mut syncs: watch::Receiver<SyncStatus>,
    mut may_campaign: watch::Receiver<bool>,
) -> Infallible {
    let _ = may_campaign.wait_for(|&allowed| allowed).await.map(drop);
    loop {
        raft.runtime_config().elect(true);
        let Ok(mut latest) = syncs.wait_for(|syncs| syncs.is_saving_vote).await.map(|syncs| *syncs)
        else {
            return std::future::pending().await;
        };
        raft.runtime_config().elect(false);
        loop {
            latest =
                syncs.wait_for(|syncs| !syncs.is_saving_vote).await.map_or(latest, |syncs| *syncs);
            let jitter = 1.0 + (network.host.random() % 512) as f64 / 1024.0;
            tokio::select! {
                biased;
                true = async { syncs.wait_for(|syncs| syncs.is_saving_vote).await.is_ok() } => {}
                () = sleep(pause_after_vote(latest).mul_f64(jitter)) => break,
            }
        }
    }
}

fn pause_after_vote(
    SyncStatus { last_duration: took, undecided_votes, .. }: SyncStatus,
) -> Duration {
    match undecided_votes.saturating_sub(FAILURES_BEFORE_BACKOFF) {
        0 => 4 * took,
        failures => (4 * took).max(BACKOFF.pause_after(failures)),
    }
}
