//! Applies random commands, some of them stale or invalid, and audits the state after each.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::{
    ExitStatus, FinalStatus, Incarnation, LabelName, LaunchSpec, Reason, Resources, Scope,
};
use heddle_statemachine::*;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::simulation::{Simulation, caller, config, register_master, registration, with_master};

const QUEUES: [&str; 6] = ["default", "SYSTEM", "team.a", "team.b", "homes.z", "homes.x.a"];
const CONFIGS: [&str; 6] = [
"default \n SYSTEM \n team.a \n team.b \n homes create_children=true",
"policy scheduler=fifo strategy=pack \n default \n SYSTEM \n team maximum=60% \n team.a \n team.b",
"root preempt=true master_share=0.3 \n default guarantee=40% \n SYSTEM guarantee=10% maximum=50%
 team guarantee=50% maximum=70% \n team.a weight=3 \n team.b weight=1 maximum=vcores=3",
"policy user_max_running_applications=4 reserve_after=0s \n root preempt=true \n SYSTEM
 default user_limit_percent=30 user_limit_factor=2 \n team max_running_applications=3 \n team.a \n team.b",
"policy scheduler=fair \n root order=drf preempt=true \n default weight=2 \n SYSTEM
 team maximum=75% \n team.a guarantee=memory_mb=2048 \n team.b order=fair
 homes create_children=true template.maximum=30%",
"root preempt=true user_limit_percent=50 \n default maximum=60% partitions.big.guarantee=70% \n SYSTEM
 team partitions.big.maximum=50% \n team.a partitions.ssd.maximum=vcores=2 \n team.b
 homes create_children=true",
];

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
        kind: u8,
        queue: usize,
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
    Configure {
        which: usize,
    },
    Move {
        application: u64,
        queue: usize,
        priority: i32,
    },
    /// The latest attempt of an application makes one of the calls that a master can make.
    Master {
        application: Index,
        operation: u8,
        container: Index,
        tasks: u32,
        memory: u64,
        kind: u8,
    },
    Hold {
        application: u64,
        is_on_hold: bool,
    },
    Drain {
        node: u8,
        how: u8,
    },
    /// Declares a label, removes it, or changes a node's labels.
    Label {
        node: u8,
        how: u8,
    },
    Schedule,
    /// Makes a plan, performs the inner action, and only then applies the plan.
    LatePlan(Box<Action>),
    /// The action's command carries a plan. If there is a second action, that one overtakes it.
    AttachedPlan(Box<Action>, Option<Box<Action>>),
    Failover,
}

fn action() -> impl Strategy<Value = Action> {
    let statuses =
        prop_oneof![8 => Just(0), 2 => Just(1), 1 => Just(-100), 1 => Just(-106), 1 => Just(-101)];
    let submit = (
        1..6u32,
        1..5u64,
        1..3u64,
        0..3u32,
        prop::option::weighted(0.2, 0..5u8),
        any::<u8>(),
        0..20u8,
        0..QUEUES.len(),
    );
    let plain = prop_oneof![
        2 => (0..4u8, 1..3u64, 2..8u64)
            .prop_map(|(node, incarnation, size)| Action::Register { node, incarnation, size }),
        1 => (0..5u8, 1..3u64).prop_map(|(node, incarnation)| Action::Lose { node, incarnation }),
        4 => submit.prop_map(|(tasks, memory, vcores, retries, pinned, variety, kind, queue)| {
            Action::Submit { tasks, memory, vcores, retries, pinned, variety, kind, queue }
        }),
        10 => (any::<Index>(), statuses).prop_map(|(container, status)| Action::Exit { container, status }),
        8 => (any::<Index>(), 0..16u8, any::<Index>(), 1..4u32, 1..4u64, 0..16u8).prop_map(
            |(application, deed, container, tasks, memory, kind)| {
                Action::Master { application, operation: deed, container, tasks, memory, kind }
            }
        ),
        2 => (0..4u8, 0..12u8).prop_map(|(node, how)| Action::Drain { node, how }),
        1 => (0..4u8, 0..12u8).prop_map(|(node, how)| Action::Label { node, how }),
        1 => (0..30u64).prop_map(|application| Action::Kill { application }),
        1 => (0..12u64, any::<bool>()).prop_map(|(application, is_on_hold)| Action::Hold { application, is_on_hold }),
        1 => (0..4000u64).prop_map(|milliseconds| Action::Wait { milliseconds }),
        1 => (0..30u64, 0..QUEUES.len(), 0..3).prop_map(|(application, queue, priority)| Action::Move { application, queue, priority }),
1 => (0..5u64).prop_map(|lag| Action::Publish { lag }),
    ]
    .boxed();
    prop_oneof![
        20 => plain.clone(),
        6 => Just(Action::Schedule),
        6 => (plain.clone(), prop::option::weighted(0.3, plain.clone()))
            .prop_map(|(action, first)| Action::AttachedPlan(Box::new(action), first.map(Box::new))),
        2 => plain.prop_map(|action| Action::LatePlan(Box::new(action))),
        1 => prop_oneof![Just(Action::Failover), (0..CONFIGS.len()).prop_map(|which| Action::Configure { which })],
    ]
}

fn perform(simulation: &mut Simulation, action: Action) {
    if let Some(command) = command_for(simulation, action) {
        apply_and_check(simulation, Proposal::new(simulation.now, command));
    }
}

/// Returns `None` if the action has nothing to act on, or needs no command.
fn command_for(simulation: &mut Simulation, action: Action) -> Option<Command> {
    let name = |node: u8| format!("n{node}");
    let state = simulation.state.clone();
    let command = match action {
        Action::Register { node, incarnation, size } => {
            let capacity =
                Resources::new(size * 1024, size).with_named([("gpu".parse().unwrap(), size % 3)]);
            let mut agent = registration(&name(node), incarnation, capacity);
            agent.rack = format!("r{}", node % 2).parse().unwrap();
            agent.labels.extend((size > 4).then(|| "big".parse().unwrap()));
            agent.abilities.extend((size % 2 == 0).then(heddle_api::Ability::time_limit));
            Command::RegisterNode(agent)
        }
        Action::Lose { node, incarnation } => {
            Command::MarkNodesLost(vec![(name(node).parse().unwrap(), Incarnation(incarnation))])
        }
        Action::Submit { tasks, memory, vcores, retries, pinned, variety, kind, queue } => {
            let mut it = simulation.submission(["ana", "admin"][usize::from(variety % 2)]);
            (it.ask.tasks, it.ask.retries) = (tasks, retries);
            it.ask.resources = Resources::new(memory * 512, vcores);
            it.ask.selector.nodes =
                pinned.iter().map(|&node| name(node).parse().unwrap()).collect();
            it.ask
                .selector
                .abilities
                .extend((variety % 7 == 0).then(heddle_api::Ability::time_limit));
            it.priority = Some((variety % 3).into());
            it.timeout_ms = (variety % 5 == 0).then_some(3000);
            it.idempotency = Idempotency {
                key: [variety, kind].repeat(8).try_into().unwrap(),
                request: [tasks as u8; 16],
                raw_request: None,
                lifetime_ms: 5000,
            };
            it.queue = QUEUES[queue].parse().ok();
            add_constraint(&mut it, kind, simulation.application(state.counters().submitted));
            if variety % 4 == 0 && kind < 14 && !it.ask.gang {
                it.ask.array = Some(Arc::new(format!("7-{}:3", 4 + 3 * tasks).parse().unwrap()));
            }
            Command::Submit(Box::new(if kind >= 14 {
                with_master(it, 1 + retries, kind % 2 == 0)
            } else {
                it
            }))
        }
        Action::Exit { container, status } => {
            // Usually pick a running container, but sometimes an ended one, since a report may
            // repeat.
            let ended = state.containers(..).take(1);
            let all: Vec<_> = state.running_containers(..).chain(ended).collect();
            if all.is_empty() {
                return None;
            }
            simulation.exit(container.get(&all).id, status)
        }
        Action::Kill { application } => {
            let application = simulation.application(application);
            Command::Kill { application, caller: caller("ana"), reason: None }
        }
        Action::Wait { milliseconds } => {
            simulation.now += milliseconds;
            Command::FireTimers(
                state
                    .applications(..)
                    .map(|it| Timer::Timeout(it.id))
                    .chain(state.nodes(..).map(|it| Timer::DrainDeadline(it.agent.name.clone())))
                    .chain((0..4).map(|node| Timer::RefusalEnd(name(node).parse().unwrap())))
                    .collect(),
            )
        }
        Action::Publish { lag } => Command::MarkPublished {
            cursors: vec![(state.unpublished_range().end + 1).saturating_sub(lag)],
        },
        Action::Configure { which } => Command::ConfigureQueues {
            caller: caller("admin"),
            config: config(CONFIGS[which]),
            based_on: None,
        },
        Action::Move { application, queue, priority } => {
            let update = ApplicationUpdate {
                queue: QUEUES[queue].parse().ok(),
                priority: Some(priority),
                ..ApplicationUpdate::default()
            };
            Command::UpdateApplication {
                application: simulation.application(application),
                caller: caller("admin"),
                update,
            }
        }
        Action::Hold { application, is_on_hold } => Command::UpdateApplication {
            application: simulation.application(application),
            caller: caller("admin"),
            update: ApplicationUpdate { is_on_hold: Some(is_on_hold), ..Default::default() },
        },
        Action::Master { application, operation: deed, container, tasks, memory, kind } => {
            let live = Vec::from_iter(
                state.applications(..).filter(|it| it.master.is_some() && it.ask.running() > 0),
            );
            if live.is_empty() {
                return None;
            }
            let mut asked = simulation.submission("ana");
            (asked.ask.role, asked.ask.tasks, asked.ask.resources) =
                (ContainerRole::Worker, tasks, Resources::new(memory * 512, 1));
            asked.ask.name = Some(kind.to_string().into());
            asked.ask.launch.take_if(|_| kind % 3 == 0);
            add_constraint(
                &mut asked,
                if kind == 2 { 15 } else { kind },
                simulation.application(0),
            );
            master_command(&state, live[application.index(live.len())], deed, container, asked.ask)
        }
        Action::Drain { node, how } => {
            let (node, caller) = (name(node).parse().unwrap(), caller("admin"));
            match how {
                0..3 => Command::Drain {
                    node,
                    caller,
                    deadline_ms: (how > 0).then_some(500),
                    decommission: how == 2,
                },
                3..6 => Command::Undrain { node, caller },
                6..10 => Command::RemoveNode { node, caller },
                _ => {
                    let departed = state.departed_nodes().cloned();
                    Command::FireTimers(
                        departed.map(|(at, name)| Timer::NodeExpiry(name, at)).collect(),
                    )
                }
            }
        }
        Action::Label { node, how } => {
            let [big, ssd] = ["big", "ssd"].map(|it| it.parse::<LabelName>().unwrap());
            let assign = |labels: &[&LabelName]| {
                let labels = labels.iter().copied().cloned().collect();
                LabelChange::Assign(vec![(name(node).parse().unwrap(), labels)])
            };
            let change = match how {
                0..5 => LabelChange::Declare(vec![(big, true), (ssd, how < 3)]),
                5 => LabelChange::Remove([big].into()),
                6 | 7 => assign(&[&big]),
                8 | 9 => assign(&[&ssd]),
                10 => assign(&[&big, &ssd]),
                _ => assign(&[]),
            };
            Command::ChangeLabels { caller: caller("admin"), change }
        }
        Action::Schedule => {
            simulation.schedule();
            check_step(&state, &simulation.state);
            check_nothing_waits_that_could_run(&simulation.state, simulation.now);
            return None;
        }
        Action::LatePlan(first) => {
            let plan = simulation.plan();
            perform(simulation, *first);
            Command::Plan(plan)
        }
        Action::AttachedPlan(action, first) => {
            let command = command_for(simulation, *action)?;
            let proposal = simulation.attach_plan(command);
            first.into_iter().for_each(|first| perform(simulation, *first));
            apply_and_check(simulation, proposal);
            return None;
        }
        Action::Failover => {
            simulation.fail_over();
            return None;
        }
    };
    Some(command)
}

fn apply_and_check(simulation: &mut Simulation, proposal: Proposal) {
    let before = simulation.state.clone();
    if simulation.apply_proposal(proposal).is_err() {
        let records =
            |state: &State| state.clone().into_snapshot_records().skip(1).collect::<Vec<_>>();
        assert_eq!(records(&simulation.state), records(&before), "a rejection changes nothing");
    }
    check_step(&before, &simulation.state);
}

fn master_command(
    state: &State,
    application: &Application,
    operation: u8,
    which: Index,
    ask: AskSpec,
) -> Command {
    let master = application.master.as_ref().unwrap();
    let container = which.get(&Vec::from_iter(state.containers(application.id.containers()))).id;
    let call =
        AllocateCallId { sequence: master.attempt().last_call.sequence + 1, digest: [0; 16] };
    let allocate = |update| MasterCommand::Allocate {
        cursor: master.unread_events.end,
        progress: None,
        update: Some(AllocateUpdate { call, ..update }),
    };
    let command = match operation {
        _ if master.attempt().registration.is_none() => register_master(),
        0 => return Command::ExpireMasters(vec![application.attempt()]),
        1 => MasterCommand::Finish {
            status: FinalStatus::Succeeded,
            diagnostics: String::new(),
            tracking_url: None,
        },
        2 => MasterCommand::Stop(container),
        3 | 4 => MasterCommand::Launch { container, spec: LaunchSpec::new(["true"]).into() },
        5 => allocate(AllocateUpdate { releases: [container].into(), ..AllocateUpdate::default() }),
        6 => allocate(AllocateUpdate {
            cancel: ask.name.iter().map(ToString::to_string).collect(),
            ..AllocateUpdate::default()
        }),
        7 => allocate(AllocateUpdate {
            blacklist: Some([format!("n{}", ask.tasks).parse().unwrap()].into()),
            ..AllocateUpdate::default()
        }),
        8..=10 => {
            // Resizes an ask that exists, if there is one.
            let mut asks = state.asks_of(application).skip(1);
            let like = asks.next().map_or(ask.clone(), |open| AskSpec::clone(&open.spec));
            let mut wanted = AskSpec {
                tasks: ask.tasks - u32::from(!like.gang),
                preference: ask.preference,
                ..like
            };
            wanted.locality.nodes =
                wanted.preference.nodes.iter().map(|node| (node.clone(), 1_u32)).collect();
            allocate(AllocateUpdate { set: vec![wanted], ..AllocateUpdate::default() })
        }
        _ => allocate(AllocateUpdate { asks: vec![ask], ..AllocateUpdate::default() }),
    };
    Command::Master { attempt: application.attempt(), command: Box::new(command) }
}

fn add_constraint(submission: &mut Submission, kind: u8, latest: heddle_api::ApplicationId) {
    let affinity = |together, tag: Option<&str>, scope| {
        vec![Affinity {
            together,
            count: 1,
            company: tag.map_or(AffinityTarget::Own, |it| AffinityTarget::Tagged(it.into())),
            scope,
        }]
    };
    let job = &mut submission.ask;
    match kind {
        0 | 1 => job.gang = true,
        2 => job.max_parallel = Some(2),
        3 => job.resources.named.extend([("gpu".parse().unwrap(), 1)]),
        4 => job.selector.labels.extend(["big".parse().unwrap()]),
        5 => job.preference.nodes.extend(["n1".parse().unwrap()]),
        6 => job.affinities = affinity(false, None, Scope::Node),
        7 => job.affinities = affinity(true, Some("db"), Scope::Rack),
        8 => job.affinities = affinity(false, Some("db"), Scope::Node),
        9 | 10 => submission.tags = vec!["db".into()],
        11 => submission.prerequisites.extend([latest]),
        12 => job.selector.any_label = ["big", "ssd"].map(|it| it.parse().unwrap()).into(),
        13 => (job.gang, job.affinities) = (true, affinity(true, None, Scope::Rack)),
        _ => {}
    }
}

/// A node or a queue maximum may shrink below its use, but no container is placed beyond either.
fn check_step(before: &State, after: &State) {
    assert!(after.now() >= before.now());
    for container in after.running_containers(..).filter(|it| before.container(it.id).is_none()) {
        let node = after.node(&container.node).unwrap();
        let used = after.used_on(&container.node);
        assert!(
            container
                .resources
                .map(|resource, _| used.amount(resource))
                .fits_in(&node.agent.capacity)
        );
        let application = after.application(container.id.application()).unwrap();
        let ask = after.ask(container.ask()).unwrap();
        assert!(
            ask.spec.selector.labels.is_subset(node.labels())
                && application.prerequisites.is_empty()
        );
        assert!(
            node.is_running()
                && after.blacklist_of(ask).is_none_or(|it| !it.nodes.contains(&container.node))
        );
        assert!(ask.spec.max_parallel.is_none_or(|most| ask.running() <= most));
        let (tree, partition) = (after.queues(), after.partition_of(node));
        for queue in tree.path(after.leaf_of(application)) {
            let Some(maximum) = after.maximum_in(queue, &partition) else { continue };
            let used = after.used_in(queue, &partition);
            assert!(used.fits_in(&maximum.rounded_down()), "{} is over", tree[queue].name);
        }
    }
    for gang in after.applications(..).filter(|it| it.ask.spec.gang) {
        assert!(
            gang.containers_allocated == 0
                || gang.containers_allocated >= gang.ask.spec.tasks.into(),
            "half a gang"
        );
    }
}

/// Checks the scheduler against the explainer, which uses only the state and none of the
/// scheduler's indexes.
fn check_nothing_waits_that_could_run(state: &State, now: Time) {
    for ask in state.applications(..).flat_map(|it| state.asks_of(it)).filter(|it| it.waiting() > 0)
    {
        let obstacle = Explainer::new(state, now).obstacle_to(ask);
        let reason = obstacle.unwrap_or_else(|| panic!("it could run: {ask:?}")).reason;
        let spec = &ask.spec;
        let nodes = state.nodes(..).filter(|node| state.admits(ask, node));
        let free_slots: u64 = nodes.map(|node| spec.resources.count_in(&state.free_on(node))).sum();
        if matches!(
            reason,
            Reason::NoRoom | Reason::TooLarge | Reason::NoMatchingNode | Reason::NoNodes
        ) {
            assert!(free_slots < ask.batch_size().into(), "{:?} has room", ask.id);
        }
    }
}

/// A tree that has grown must be the one that a replica builds from a snapshot, apart from the ids.
fn check_created_queues(grown: &QueueTree) {
    let created = grown.created.iter().cloned().collect();
    let built = QueueTree::new(QueueConfig::clone(&grown.config), created).unwrap();
    let describe = |tree: &QueueTree| {
        Vec::from_iter(tree.depth_first().map(|(_, it)| {
            let by_short_name = tree.find(it.name.last_segment()).map(|id| tree[id].name.clone());
            (it.name.clone(), it.settings.clone(), it.is_leaf(), by_short_name)
        }))
    };
    assert_eq!(describe(grown), describe(&built));
}

/// Checks each job's task counts against its containers, from which those counts are not derived.
fn check_tasks(state: &State) {
    for application in state.applications(..).filter(|it| it.master.is_none()) {
        if application.ask.gang.is_some() {
            check_gang(state, application);
            continue;
        }
        let mut runs: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for container in state.containers(application.id.containers()) {
            runs.entry(container.task.index)
                .or_default()
                .push(container.end.as_ref().map(|end| end.status));
        }
        let is_failure = |status: &&Option<ExitStatus>| status.is_some_and(|it| it.0 > 0);
        let (mut succeeded, mut failed) = (0, Vec::new());
        for (&index, statuses) in &runs {
            let failures = statuses.iter().filter(is_failure).count() as u32;
            let successes = statuses.iter().filter(|it| **it == Some(ExitStatus::SUCCESS)).count();
            assert!(successes <= 1 && failures <= application.ask.spec.retries + 1);
            succeeded += successes as u64;
            failed.extend((failures > application.ask.spec.retries).then_some(index));
        }
        let counts = application.task_counts();
        assert_eq!((counts.succeeded, counts.failed), (succeeded, failed.len() as u64));
        if let Some(kept) = application.job_tasks() {
            assert!(kept.failed.iter().eq(failed));
            assert!(runs.keys().all(|&index| kept.all.contains(index)));
        }
    }
}

/// Every run of a gang has all its ranks, and the gang succeeds only if its last run does.
fn check_gang(state: &State, gang: &Application) {
    let containers = Vec::from_iter(state.containers(gang.id.containers()));
    let runs = Vec::from_iter(containers.chunk_by(|a, b| a.placed_index == b.placed_index));
    for (attempt, run) in (1..).zip(&runs) {
        let ranks = run.iter().map(|it| (it.task.index, it.task.attempt));
        assert!(ranks.eq((0..gang.ask.spec.tasks).map(|rank| (rank, attempt))), "{run:?}");
        assert!(run[0].task.failures <= gang.ask.spec.retries);
    }
    if gang.final_status() == FinalStatus::Succeeded {
        let statuses = runs[runs.len() - 1].iter().map(|it| it.end.as_ref().unwrap().status);
        assert!(statuses.into_iter().all(|status| status == ExitStatus::SUCCESS));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_limit_is_exceeded_nothing_waits_that_could_run_and_all_adds_up(
        which in 0..CONFIGS.len(),
        actions in prop::collection::vec(action(), 1..150),
        is_partitioned in any::<bool>(),
        containers in prop_oneof![Just(usize::MAX), 0..8usize],
        events in prop_oneof![3 => Just(usize::MAX), 1 => 4..40usize],
    ) {
        let mut simulation = Simulation::new(Retention { applications: 3, containers, events });
        simulation.configure(config(CONFIGS[which])).unwrap();
        if is_partitioned {
            perform(&mut simulation, Action::Label { node: 0, how: 0 });
        }
        for action in actions {
            perform(&mut simulation, action);
            simulation.state.audit();
            check_created_queues(simulation.state.queues());
            if containers == usize::MAX {
                check_tasks(&simulation.state);
            }
        }
    }
}
