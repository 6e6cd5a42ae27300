//! Random commands, some of them stale or senseless, with everything recounted after each.

use std::collections::BTreeMap;

use heddle_api::{ExitStatus, Incarnation, QueueName, Resources};
use heddle_statemachine::*;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::simulation::{Simulation, caller, registration};

#[derive(Debug, Clone)]
enum Action {
    Register {
        node: u8,
        incarnation: u64,
        size: u64,
    },
    Lose {
        node: u8,
        incarnation: u64,
    },
    Submit {
        tasks: u32,
        memory: u64,
        vcores: u64,
        retries: u32,
        pinned: Option<u8>,
        variety: u8,
    },
    Exit {
        container: Index,
        status: i32,
    },
    Kill {
        application: u64,
    },
    Wait {
        milliseconds: u64,
    },
    Publish {
        lag: u64,
    },
    Schedule,
    /// A plan that something else gets in front of.
    LatePlan(Box<Action>),
    Failover,
}

fn action() -> impl Strategy<Value = Action> {
    let statuses = prop_oneof![4 => Just(0), 2 => Just(1), 1 => Just(-100), 1 => Just(-106)];
    let submit =
        (1..6u32, 1..5u64, 1..3u64, 0..3u32, prop::option::weighted(0.2, 0..5u8), any::<u8>());
    let plain = prop_oneof![
        2 => (0..4u8, 1..3u64, 2..8u64)
            .prop_map(|(node, incarnation, size)| Action::Register { node, incarnation, size }),
        1 => (0..5u8, 1..3u64).prop_map(|(node, incarnation)| Action::Lose { node, incarnation }),
        4 => submit.prop_map(|(tasks, memory, vcores, retries, pinned, variety)| {
            Action::Submit { tasks, memory, vcores, retries, pinned, variety }
        }),
        10 => (any::<Index>(), statuses).prop_map(|(container, status)| Action::Exit { container, status }),
        1 => (0..30u64).prop_map(|application| Action::Kill { application }),
        1 => (0..4000u64).prop_map(|milliseconds| Action::Wait { milliseconds }),
        1 => (0..5u64).prop_map(|lag| Action::Publish { lag }),
    ]
    .boxed();
    prop_oneof![
        20 => plain.clone(),
        6 => Just(Action::Schedule),
        2 => plain.prop_map(|action| Action::LatePlan(Box::new(action))),
        1 => Just(Action::Failover),
    ]
}

fn perform(simulation: &mut Simulation, action: Action) {
    let name = |node: u8| format!("n{node}");
    let state = simulation.state.clone();
    let command = match action {
        Action::Register { node, incarnation, size } => Command::Register(registration(
            &name(node),
            incarnation,
            Resources::new(size * 1024, size),
        )),
        Action::Lose { node, incarnation } => {
            Command::Lose(vec![(name(node).parse().unwrap(), Incarnation(incarnation))])
        }
        Action::Submit { tasks, memory, vcores, retries, pinned, variety } => {
            let mut it = simulation.submission(["ana", "admin"][usize::from(variety % 2)]);
            (it.job.tasks, it.job.retries) = (tasks, retries);
            it.job.resources = Resources::new(memory * 512, vcores);
            it.job.nodes = pinned.iter().map(|&node| name(node).parse().unwrap()).collect();
            it.priority = (variety % 3).into();
            it.timeout_ms = (variety % 5 == 0).then_some(3000);
            it.idempotency =
                Idempotency { key: [variety; 16], request: [tasks as u8; 16], lifetime_ms: 5000 };
            if variety % 7 == 0 {
                it.queue = QueueName::system();
            }
            Command::Submit(Box::new(it))
        }
        Action::Exit { container, status } => {
            // Mostly one that runs, but a report may also come twice.
            let ended = state.containers(..).take(1);
            let all: Vec<_> = state.running_containers(..).chain(ended).collect();
            if all.is_empty() {
                return;
            }
            simulation.exit(container.get(&all).id, status)
        }
        Action::Kill { application } => {
            let application = simulation.application(application);
            Command::Kill { application, caller: caller("ana"), reason: None }
        }
        Action::Wait { milliseconds } => {
            // A new leader's clock may be behind.
            simulation.now = (simulation.now + milliseconds).saturating_sub(500);
            Command::Expire(state.applications(..).map(|application| application.id).collect())
        }
        Action::Publish { lag } => {
            Command::Publish { before: (state.unpublished().end + 1).saturating_sub(lag) }
        }
        Action::Schedule => {
            simulation.schedule();
            return check_nothing_waits_that_could_run(&simulation.state);
        }
        Action::LatePlan(first) => {
            let placements = simulation.plan();
            perform(simulation, *first);
            Command::Place(placements)
        }
        Action::Failover => return simulation.fail_over(),
    };
    let before = simulation.state.clone();
    if simulation.apply(command).is_err() {
        let records = |state: &State| state.clone().into_parts().skip(1).collect::<Vec<_>>();
        assert_eq!(records(&simulation.state), records(&before), "a rejection changes nothing");
    }
    check_step(&before, &simulation.state);
}

fn check_step(before: &State, after: &State) {
    assert!(after.now() >= before.now());
    // A node may shrink below its use, but nothing is added to one that lacks the room.
    for container in after.running_containers(..).filter(|it| before.container(it.id).is_none()) {
        let capacity = &after.node(&container.node).unwrap().agent.capacity;
        assert!(after.used_on(&container.node).fits_in(capacity));
    }
}

fn check_nothing_waits_that_could_run(state: &State) {
    for application in state.applications(..).filter(|it| it.job.waiting() > 0) {
        let spec = &application.job.spec;
        for node in state.nodes(..).filter(|node| spec.allows(&node.agent.name)) {
            assert!(!spec.resources.fits_in(&state.room_on(node)), "{} could run", application.id);
        }
        assert!(state.obstacle(application).is_some(), "{} has no reason", application.id);
    }
}

/// Counts from the containers, which the job's own counters never look at.
fn check_tasks(state: &State) {
    for application in state.applications(..) {
        let mut runs: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for container in state.containers(application.id.containers()) {
            runs.entry(container.task.index)
                .or_default()
                .push(container.end.as_ref().map(|end| end.status));
        }
        let is_failure = |status: &&Option<ExitStatus>| status.is_some_and(|it| it.0 > 0);
        let (mut succeeded, mut failed) = (0, 0);
        for statuses in runs.values() {
            let failures = statuses.iter().filter(is_failure).count() as u32;
            let successes = statuses.iter().filter(|it| **it == Some(ExitStatus::SUCCESS)).count();
            assert!(successes <= 1 && failures <= application.job.spec.retries + 1);
            succeeded += successes as u32;
            failed += u32::from(failures > application.job.spec.retries);
        }
        let counts = application.job.counts();
        assert_eq!((counts.succeeded, counts.failed), (succeeded, failed));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn indexes_and_totals_match_a_recount(
        actions in prop::collection::vec(action(), 1..150),
        containers in prop_oneof![Just(usize::MAX), 0..8usize],
    ) {
        let mut simulation = Simulation::new(Retention { applications: 3, containers });
        for action in actions {
            perform(&mut simulation, action);
            simulation.state.audit();
            if containers == usize::MAX {
                check_tasks(&simulation.state);
            }
        }
    }
}
