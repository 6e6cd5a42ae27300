//! A cluster that runs jobs loses its leader, in several ways.

use std::collections::BTreeSet;
use std::time::Duration;

use heddle_api::{ExitStatus, FinalStatus, JobRequest};
use heddle_chaos::invariants::{HISTORY_IS_COMPLETE, JOBS_END, RAFT_GROUPS_CONVERGE};
use heddle_chaos::{LinkFault, RarePath, World, task_lasting};

use crate::seeds;

const JOBS: usize = 60;
const TASKS: u32 = 3;

fn crash_then_partition(seed: u64) -> World {
    let mut world = World::new(seed, if seed.is_multiple_of(2) { 5 } else { 3 }, 2);
    let long = JobRequest { tasks: TASKS, ..task_lasting(Duration::from_secs(12)) };
    let short = JobRequest { tasks: TASKS, ..task_lasting(Duration::from_millis(300)) };
    let jobs = [long].into_iter().chain(std::iter::repeat_n(short, JOBS - 1)).collect();
    world.run_until("there is a leader", |world| world.leader().is_some());
    world.add_submitter(jobs, Duration::from_millis(100));

    // The leader loses power at some point in the handling of a submission.
    world.run_until("jobs flow", |world| world.acknowledged_jobs().len() == 10);
    world.run_for(Duration::from_millis(100 + seed * 7 % 50));
    let crashed = World::server_host(world.leader().unwrap());
    world.crash(&crashed);
    world.run_until("jobs flow again", |world| world.acknowledged_jobs().len() == 30);
    world.restart(&crashed);

    // The next leader is cut off together with an agent, for longer than the node timeout.
    world.run_until("the stream goes on", |world| world.acknowledged_jobs().len() == 40);
    let deposed = world.leader().unwrap();
    world.partition(&[&World::server_host(deposed), "agent-1"]);
    world.run_until("another leads", |world| world.leader().is_some_and(|id| id != deposed));
    world.run_for(World::NODE_TIMEOUT + Duration::from_secs(1));
    world.heal();

    world.run_until("all is done and agreed", |world| {
        let states = world.states();
        let state = &states[0];
        state.counters().submitted >= JOBS as u64
            && state.load().applications() == 0
            && state.node_totals().running() == 2
            && states.iter().all(|other| other.stamp() == state.stamp())
    });
    world
}

#[test]
fn nothing_is_lost_or_repeated_through_a_leader_crash_and_a_partition() {
    for seed in seeds(4) {
        let world = crash_then_partition(seed);
        let (states, processes) = (world.states(), world.processes());
        let state = &states[0];
        state.audit();
        assert!(states.iter().all(|other| other == state), "replicas differ at one index");

        let submitted: Vec<_> = state.applications(..).map(|application| application.id).collect();
        assert_eq!(
            submitted,
            world.acknowledged_jobs(),
            "one application for each acknowledgement"
        );
        assert!(state.applications(..).all(|it| it.final_status() == FinalStatus::Succeeded));

        // A task succeeded in exactly one container, and that one really ran to its end.
        let mut succeeded = BTreeSet::new();
        let mut lost = 0;
        for container in state.containers(..) {
            if container.end.as_ref().unwrap().status == ExitStatus::SUCCESS {
                let process = &processes[&container.id];
                assert!(process.status == ExitStatus::SUCCESS && process.ends_at <= world.now());
                assert!(succeeded.insert((container.id.application(), process.task_index)));
            } else {
                assert_eq!(container.node.as_str(), "agent-1", "a healthy container was disturbed");
                lost += 1;
            }
        }
        assert_eq!(succeeded.len(), JOBS * TASKS as usize);
        assert!(lost > 0, "the partition cost no container, so it tested too little");
        for (id, process) in processes {
            assert!(state.container(*id).is_some(), "{id} ran without being committed");
            assert!(process.ends_at <= world.now(), "{id} was left running");
        }
    }
}

#[test]
fn acknowledged_jobs_and_their_containers_outlast_a_blackout_of_every_server() {
    for seed in seeds(1) {
        let mut world = World::new(seed, 3, 2);
        world.add_submitter(
            vec![task_lasting(Duration::from_secs(3)); 8],
            Duration::from_millis(50),
        );
        world.run_until("containers run", |world| world.running_processes().count() >= 4);
        world.server_hosts().iter().for_each(|server| world.crash(server));
        world.run_for(Duration::from_secs(1));
        world.server_hosts().iter().for_each(|server| world.restart(server));

        let goals = [JOBS_END, RAFT_GROUPS_CONVERGE, HISTORY_IS_COMPLETE];
        world.run_until_goals(&goals, Duration::from_secs(30), |_| {});
        assert_eq!(world.processes().len(), 8);
        assert!(world.processes().values().all(|process| process.status == ExitStatus::SUCCESS));
    }
}

#[test]
fn a_deposed_leader_cannot_stop_what_its_successor_started() {
    for seed in seeds(1) {
        let mut world = World::new(seed, 3, 1);
        let job = JobRequest { tasks: 1000, vcores: 4, ..task_lasting(Duration::from_millis(150)) };
        world.add_submitter(vec![job], Duration::ZERO);
        world.run_until("tasks run", |world| !world.processes().is_empty());

        // After each restart the agent polls any server, so it eventually reaches the old leader
        // after the new one.
        while !world.trace().coverage().was_reached(RarePath::StaleOrders) {
            assert!(world.now() < Duration::from_secs(60), "the old leader never gave orders");
            world.run_until("there is a leader", |world| world.leader().is_some());
            world.depose_leader(world.leader().unwrap());
            for _ in 0..12 {
                world.run_for(Duration::from_millis(70));
                world.kill_and_restart("agent-1");
            }
            world.heal();
            world.run_for(Duration::from_secs(1));
        }
        assert!(world.processes().values().all(|process| !process.is_stopping));
    }
}

/// The invariants allow a disturbed node to be lost, so a node must not stay disturbed for good.
#[test]
fn a_node_that_has_recovered_from_a_partition_must_survive_a_failover() {
    for seed in seeds(1) {
        let mut world = World::new(seed, 3, 1);
        world.add_submitter(vec![task_lasting(Duration::from_secs(600))], Duration::ZERO);
        world.run_until("the task runs", |world| world.running_processes().count() == 1);
        let servers = world.server_hosts();
        world.impair_links(&["agent-1"], &servers, LinkFault::Drop);
        world.run_for(World::NODE_TIMEOUT * 3);
        assert!(world.is_disturbed("agent-1"));

        world.repair_links(&servers, &["agent-1"]);
        world.run_until("the node has recovered", |world| !world.is_disturbed("agent-1"));
        world.crash(&World::server_host(world.leader().unwrap()));
        world.run_for(World::NODE_TIMEOUT * 2);
        assert!(!world.is_disturbed("agent-1"));
        assert_eq!(world.running_processes().count(), 1);
    }
}

#[test]
fn with_syncs_of_200_ms_a_new_leader_serves_within_five_seconds() {
    for seed in seeds(6) {
        let mut world = World::new(seed, if seed.is_multiple_of(3) { 5 } else { 3 }, 1);
        world.run_until_goals(&[RAFT_GROUPS_CONVERGE], Duration::from_secs(30), |_| {});
        world.server_hosts().iter().for_each(|server| world.set_sync_time(server, 200));
        let killed_at = world.now();
        world.kill(&World::server_host(world.leader().unwrap()));
        world.add_submitter(vec![task_lasting(Duration::ZERO)], Duration::ZERO);
        world.run_until("a job is acknowledged", |world| !world.acknowledged_jobs().is_empty());
        assert!(world.now() - killed_at < Duration::from_secs(5), "{:?}", world.now() - killed_at);
    }
}

#[test]
fn with_syncs_of_a_second_a_cluster_is_founded_fails_over_and_does_its_work() {
    for seed in seeds(2) {
        let mut world = World::new(seed, 3, 1);
        world.server_hosts().iter().for_each(|server| world.set_sync_time(server, 1000));
        for _ in 0..2 {
            world.add_submitter(vec![task_lasting(Duration::ZERO); 3], Duration::ZERO);
            let all = world.acknowledged_jobs().len() + 3;
            world.run_until("the jobs are acknowledged", |world| {
                world.acknowledged_jobs().len() == all
            });
            world.run_until_goals(
                &[JOBS_END, HISTORY_IS_COMPLETE],
                Duration::from_secs(90),
                |_| {},
            );
            world.kill(&World::server_host(world.leader().unwrap()));
        }
    }
}

/// Without evidence, a follower waits for at least 450 ms of silence, and a shard's for 1.5 s.
#[test]
fn a_killed_leader_is_replaced_in_every_group_before_any_timeout() {
    for seed in seeds(6) {
        let mut world = World::new(seed, if seed.is_multiple_of(2) { 5 } else { 3 }, 1);
        world.add_submitter(vec![task_lasting(Duration::ZERO); 200], Duration::from_millis(10));
        world.run_for(Duration::from_secs(3));
        let shards = Vec::from_iter(world.latest_state().topology().shard_ids());
        let leaders = |world: &World| {
            Vec::from_iter(shards.iter().map(|&it| world.shard_leader(it)).chain([world.leader()]))
        };
        world.run_until("all groups have leaders", |world| !leaders(world).contains(&None));
        let (killed, killed_at) = (world.leader(), world.now());
        world.kill(&World::server_host(killed.unwrap()));
        world.run_until("others lead", |world| {
            leaders(world).iter().all(|leader| leader.is_some() && *leader != killed)
        });
        let took = world.now() - killed_at;
        assert!(took < Duration::from_millis(300), "{took:?}");
    }
}

#[test]
fn a_leader_that_refuses_only_one_follower_stays() {
    for seed in seeds(2) {
        let mut world = World::new(seed, 3, 0);
        world.run_for(Duration::from_secs(3));
        let leader = world.leader().unwrap();
        let term = |world: &World| world.running_replicas()[&leader].watch_leader().borrow().term;
        let (before, hosts) = (term(&world), [leader, leader % 3 + 1].map(World::server_host));
        // The follower closes the connections that have gone silent, and its new one is refused.
        world.impair_links(&hosts[..1], &hosts[1..], LinkFault::Drop);
        world.run_until("the follower takes the leader for gone", |world| {
            world.trace().coverage().was_reached(RarePath::LeaderRefused)
        });
        world.run_for(Duration::from_secs(2));
        world.heal();
        world.run_for(Duration::from_secs(2));
        assert_eq!((world.leader(), term(&world)), (Some(leader), before));
    }
}
