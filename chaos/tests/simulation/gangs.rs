//! A gang that loses a node and the leader at once.

use std::time::Duration;

use heddle_api::{FinalStatus, JobRequest};
use heddle_chaos::{World, task_lasting};

use crate::seeds;

#[test]
fn a_gang_starts_again_whole_after_a_node_and_the_leader_crash() {
    for seed in seeds(1) {
        let mut world = World::new(seed, 3, 3);
        world.run_until("the nodes have joined", |it| {
            it.latest_state().node_totals().running() == 3
        });
        let vcores = world.config().vcores;
        let gang =
            JobRequest { gang: true, tasks: 2, vcores, ..task_lasting(Duration::from_secs(3)) };
        let id = world.call(async move |client| client.submit(&gang).await).unwrap();
        world.run_until("both ranks run", |it| it.running_processes().count() == 2);

        let node = world.running_processes().next().unwrap().1.node.clone();
        world.crash(&node);
        world.kill_and_restart(&World::server_host(world.leader().unwrap()));
        world.run_until("the gang has ended", |it| {
            it.latest_state().application(id).unwrap().outcome.is_some()
        });
        let gang = world.latest_state().application(id).unwrap();
        assert_eq!((gang.final_status(), gang.containers_allocated), (FinalStatus::Succeeded, 4));
    }
}
