//! Tests a one-server cluster, on in-memory disks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_host::RealHost;
use heddle_host::request_scope::run_for_account;
use heddle_statemachine::{Command, CommandReply};
use heddle_storage::consensus::Payload;
use heddle_storage::shard::MemoryVolume;
use heddle_storage::{DataDirectory, MemoryStore};

use super::proposals::PROPOSALS_PER_ACCOUNT_MAX;
use crate::group::PAYLOAD_BYTES_MAX;
use crate::{Disks, Raft, RaftSettings, Replica, ServerFault, ShardRequest};

async fn cluster_of_one() -> (Replica, impl Future<Output = ServerFault>) {
    let store = || Arc::new(MemoryStore::default());
    let settings = RaftSettings::new(1, [(1, "127.0.0.1:1".parse().unwrap())].into());
    let folder = tempfile::tempdir().unwrap();
    let files = DataDirectory::lock(folder.path()).unwrap().file_disk("files").unwrap();
    let disks = Disks {
        files,
        log: store(),
        snapshots: store(),
        shards: Arc::new(MemoryVolume::default()),
    };
    let (replica, running) = Replica::open(RealHost::shared(), settings, disks).await.unwrap();
    let leader = replica.clone();
    let lead = async move {
        let term = leader.until_elected().await;
        let (retention, queues, secret) = Default::default();
        let open = Command::BeginLeadership {
            retention,
            queues,
            secret,
            topology: leader.founding_topology(1),
        };
        while term.commit(&leader, open.clone()).await.is_none() {}
        leader.serve_as_leader(&term).await
    };
    let running = async {
        tokio::select! {
        fault = running => fault,
        never = lead => match never {},
        }
    };
    (replica, Box::pin(running))
}

/// Runs a cluster of one until `sabotage` has ended it.
async fn fault_after(sabotage: impl AsyncFnOnce(Raft)) -> String {
    let (replica, running) = cluster_of_one().await;
    let cause = async {
        drop(replica.0.leader_term.subscribe().wait_for(Option::is_some).await);
        sabotage(replica.0.raft.clone()).await;
    };
    let both = async { tokio::join!(running, cause).0.to_string() };
    tokio::time::timeout(Duration::from_secs(60), both)
        .await
        .expect("the replica should have stopped")
}

#[tokio::test]
async fn an_oversized_or_undecodable_payload_is_not_proposed() {
    let (replica, running) = cluster_of_one().await;
    let refusals = async {
        drop(replica.0.leader_term.subscribe().wait_for(Option::is_some).await);
        let huge = Command::MarkPublished { cursors: vec![u64::MAX; PAYLOAD_BYTES_MAX / 8] };
        let garbled = ShardRequest::write(vec![0; 9], heddle_codec::LATEST_FORMAT).map(drop);
        [replica.propose(huge).await.unwrap_err(), garbled.unwrap_err()]
    };
    let [huge, garbled] = tokio::select! {
        fault = running => panic!("{fault}"),
        refusals = refusals => refusals.map(|error| error.to_string()),
    };
    assert!(huge.contains("could not be replicated"), "{huge}");
    assert!(garbled.contains("could not be read back"), "{garbled}");
}

#[tokio::test]
async fn one_accounts_flood_does_not_come_before_anothers_proposal() {
    let (replica, running) = cluster_of_one().await;
    let propose = async |account: &str| {
        run_for_account(Some(account.into()), replica.propose(Command::ReserveId)).await
    };
    let proposals = async {
        drop(replica.0.leader_term.subscribe().wait_for(Option::is_some).await);
        let flood = join_all((0..500).map(|_| propose("flooder")));
        // Each proposal of the flood is polled before the other account's.
        tokio::task::unconstrained(async { tokio::join!(biased; flood, propose("other")) }).await
    };
    let (flood, other) = tokio::select! {
        fault = running => panic!("{fault}"),
        replies = proposals => replies,
    };
    assert!(flood.iter().all(Result::is_ok));
    let Ok(CommandReply::IdReserved(id)) = other else { panic!("{other:?}") };
    assert!(id.sequence <= 2 * PROPOSALS_PER_ACCOUNT_MAX as u64, "{id}");
}

#[tokio::test]
async fn a_panic_in_the_raft_core_ends_the_replica() {
    let fault = fault_after(async |raft| drop(raft.external_request(|_| panic!("forced")).await));
    assert_eq!(fault.await, "Raft has stopped: panicked");
}

#[tokio::test]
async fn a_panic_in_apply_ends_the_replica() {
    let fault = fault_after(async |raft| {
        drop(raft.external_state_machine_request(|_| panic!("forced")).await);
    });
    assert!(fault.await.starts_with("Raft has stopped"));
}

#[tokio::test]
async fn a_command_that_cannot_be_read_ends_the_replica() {
    let fault = fault_after(async |raft| drop(raft.write(Payload(vec![0; 9].into())).await));
    let fault = fault.await;
    assert!(fault.contains("a command is damaged: wrong checksum"), "{fault}");
}
