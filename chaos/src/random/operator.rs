//! An admin who changes queues, drains nodes and removes servers.

use std::time::Duration;

use fastrand::Rng;
use heddle_api::{DrainRequest, ReplicaId};

use super::caller::Caller;
use super::pick;

pub const QUEUES: &[&str] = &["default", "etl", "adhoc"];

pub async fn change_queues(mut caller: Caller) {
    let first = any_configuration(&mut caller.rng);
    let configured =
        caller.persist(async |client| client.configure_queues(first.clone(), false).await);
    configured.await.expect("it is valid");
    while caller.pause(500..4000).await {
        let (file, queue) =
            (any_configuration(&mut caller.rng), "adhoc".parse().expect("it is a name"));
        match caller.rng.u8(..4) {
            0 => drop(Caller::attempt(caller.client.set_queue_stopped(&queue, true)).await),
            _ => drop(Caller::attempt(caller.client.configure_queues(file, false)).await),
        }
    }
}

/// Every maximum has room for the largest task and the largest gang.
fn any_configuration(rng: &mut Rng) -> String {
    let scheduler = pick(rng, &["capacity", "capacity", "fair", "fifo"]);
    let (etl, adhoc, preempt) = (rng.u8(6..20), rng.u8(3..8), rng.u8(..4) > 0);
    format!(
        r#"
        scheduler = "{scheduler}"
        reserve_after = "200ms"
        preemption_grace = "500ms"
        [queues]
        root = {{ preempt = {preempt} }}
        SYSTEM = {{ guarantee = "10%" }}
        default = {{ guarantee = "40%" }}
        etl = {{ guarantee = "30%", maximum = {{ vcores = {etl} }} }}
        adhoc = {{ guarantee = "20%", maximum = {{ vcores = {adhoc} }} }}
        "#
    )
}

pub async fn drain_nodes(mut caller: Caller, nodes: Vec<String>) {
    while caller.pause(1000..5000).await {
        let node = pick(&mut caller.rng, &nodes).parse().expect("it is a name");
        let drain = DrainRequest {
            deadline_seconds: pick(&mut caller.rng, &[None, Some(1)]),
            decommission: false,
        };
        Caller::attempt(caller.client.drain(&node, Some(&drain))).await;
        caller.pause(0..2500).await;
        Caller::attempt(caller.client.drain(&node, None)).await;
    }
}

/// It is refused while that would risk a quorum, or the server has yet to join.
pub async fn remove_server(caller: Caller, id: ReplicaId) {
    while caller.persist(async |client| client.remove_replica(id).await).await.is_err() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
