//! A cluster under a stream of jobs loses its leader, twice, in two different ways.

use std::collections::BTreeSet;
use std::time::Duration;

use heddle_api::{ExitStatus, FinalStatus, JobRequest};
use heddle_chaos::{World, task_lasting};

use crate::seeds;

const JOBS: usize = 60;
const TASKS: u32 = 3;

fn crash_then_partition(seed: u64) -> World {
    let mut world = World::new(seed, if seed.is_multiple_of(2) { 5 } else { 3 }, 2);
    let long = JobRequest { tasks: TASKS, ..task_lasting(Duration::from_secs(12)) };
    let short = JobRequest { tasks: TASKS, ..task_lasting(Duration::from_millis(300)) };
    let jobs = [long].into_iter().chain(std::iter::repeat_n(short, JOBS - 1)).collect();
    world.run_until("there is a leader", |world| world.leader().is_some());
    world.add_client("client", jobs, Duration::from_millis(100));

    // The leader loses power at some point in the handling of a submission.
    world.run_until("jobs flow", |world| world.acknowledged().len() == 10);
    world.run_for(Duration::from_millis(100 + seed * 7 % 50));
    let crashed = World::server(world.leader().unwrap());
    world.crash(&crashed);
    world.run_until("jobs flow again", |world| world.acknowledged().len() == 30);
    world.restart(&crashed);

    // The next leader is cut off together with an agent, for longer than the node timeout.
    world.run_until("the stream goes on", |world| world.acknowledged().len() == 40);
    let deposed = world.leader().unwrap();
    world.partition(&[&World::server(deposed), "agent-1"]);
    world.run_until("another leads", |world| world.leader().is_some_and(|id| id != deposed));
    world.run_for(World::NODE_TIMEOUT + Duration::from_secs(1));
    world.heal();

    world.run_until("all is done and agreed", |world| {
        let states = world.states();
        let state = &states[0];
        state.tally().submitted >= JOBS as u64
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
        let (states, runs) = (world.states(), world.runs());
        let state = &states[0];
        state.audit();
        assert!(states.iter().all(|other| other == state), "replicas differ at one index");

        let submitted: Vec<_> = state.applications(..).map(|application| application.id).collect();
        assert_eq!(submitted, world.acknowledged(), "one application for each acknowledgement");
        assert!(state.applications(..).all(|it| it.final_status() == FinalStatus::Succeeded));

        // A task succeeded in exactly one container, and that one really ran to its end.
        let mut succeeded = BTreeSet::new();
        let mut lost = 0;
        for container in state.containers(..) {
            if container.end.as_ref().unwrap().status == ExitStatus::SUCCESS {
                let run = &runs[&container.id];
                assert!(run.status == ExitStatus::SUCCESS && run.ends_at <= world.now());
                assert!(succeeded.insert((container.id.application(), run.task_index)));
            } else {
                assert_eq!(container.node.as_str(), "agent-1", "a healthy container was disturbed");
                lost += 1;
            }
        }
        assert_eq!(succeeded.len(), JOBS * TASKS as usize);
        assert!(lost > 0, "the partition cost no container, so it tested too little");
        for (id, run) in &runs {
            assert!(state.container(*id).is_some(), "{id} ran without being committed");
            assert!(run.ends_at <= world.now(), "{id} was left running");
        }
    }
}

#[test]
fn two_runs_of_one_seed_give_the_same_trace() {
    let trace = |seed| crash_then_partition(seed).trace();
    let seed = *seeds(4).start();
    let (first, second) = (trace(seed), trace(seed));
    assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None);
    assert_eq!(first.len(), second.len());
    assert!(first != trace(seed + 2), "the seed makes no difference");
}
