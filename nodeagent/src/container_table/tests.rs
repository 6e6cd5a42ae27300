use heddle_api::{ClusterId, Signal};

use super::*;

const APPLICATION: ApplicationId = ApplicationId { cluster: ClusterId(1), sequence: 1 };

/// Container `n` is the one that was placed at index `n`.
fn id(placed_index: u64) -> ContainerId {
    APPLICATION.attempt(1).container(placed_index)
}

fn complete_assignments(index: u64, containers: &[u64]) -> NodeAssignments {
    let assign = |&placed_index| Assignment {
        watch: None,
        id: id(placed_index),
        placed_index,
        task_index: 0,
        task_attempt: 1,
        program: Some(0),
        signals: vec![],
        stop: None,
    };
    let program = Program {
        image: None,
        secret_files: Default::default(),
        templating: None,
        gang: None,
        user: UserName::anonymous(),
        secret: Default::default(),
        seal: None,
        launch: heddle_api::LaunchSpec::new(["true"]).into(),
        facts: [].into(),
        resources: Default::default(),
    };
    NodeAssignments {
        stamp: LogPosition { cluster: ClusterId(1), epoch: 0, index },
        complete: true,
        containers: containers.iter().map(assign).collect(),
        programs: vec![program],
        ended: vec![],
        hold_ms: 0,
        usage_ms: 0,
        notice: None,
        shard_count: None,
        volumes_to_delete: Default::default(),
    }
}

fn apply_and_describe(table: &mut ContainerTable, assignments: NodeAssignments) -> Option<String> {
    let launch = |assignment: &Assignment, program: &Program| ContainerLaunch {
        watch: None,
        id: assignment.id,
        program: program.clone(),
        task_index: 0,
        task_attempt: 0,
        node_environment: Default::default(),
    };
    let words = table.apply_assignments(&assignments, launch)?.into_iter().map(|each| match each {
        Instruction::Start(launch) => format!("start {}", launch.id.number),
        Instruction::Stop(id, _) => format!("stop {}", id.number),
        Instruction::Signal(id, signal) => format!("{signal} {}", id.number),
        Instruction::EndApplication(id) => format!("end {}", id.sequence),
        other => panic!("orders never lead to {other:?}"),
    });
    Some(words.collect::<Vec<_>>().join(", "))
}

#[test]
fn a_whole_list_starts_what_is_new_and_stops_what_is_gone() {
    let mut table = ContainerTable::default();
    assert_eq!(
        apply_and_describe(&mut table, complete_assignments(5, &[4, 5])).unwrap(),
        "start 4, start 5"
    );
    assert_eq!(
        apply_and_describe(&mut table, complete_assignments(9, &[5, 8])).unwrap(),
        "stop 4, start 8"
    );
}

#[test]
fn a_list_of_changes_leaves_the_rest_alone() {
    let mut table = ContainerTable::default();
    apply_and_describe(&mut table, complete_assignments(5, &[4]));
    let changes = NodeAssignments { complete: false, ..complete_assignments(9, &[8]) };
    assert_eq!(apply_and_describe(&mut table, changes).unwrap(), "start 8");
}

#[test]
fn a_deposed_leader_and_another_cluster_are_ignored() {
    let mut table = ContainerTable::default();
    apply_and_describe(&mut table, complete_assignments(9, &[8]));
    assert_eq!(apply_and_describe(&mut table, complete_assignments(7, &[6])), None);
    let mut foreign = complete_assignments(20, &[]);
    foreign.stamp.cluster = ClusterId(2);
    assert_eq!(apply_and_describe(&mut table, foreign), None);
    assert_eq!(table.inventory().containers, [id(8)]);
}

#[test]
fn a_container_that_is_listed_after_it_was_forgotten_is_not_started_again() {
    let mut table = ContainerTable::default();
    apply_and_describe(&mut table, complete_assignments(5, &[5]));
    table.on_exit(ExitReport::new(id(5), ExitStatus::SUCCESS, ""));
    table.on_exits_reported(&table.next_exits());
    assert_eq!(apply_and_describe(&mut table, complete_assignments(6, &[5])).unwrap(), "");
    assert_eq!(table.next_exits()[0].status, ExitStatus::LOST);
}

#[test]
fn a_container_that_is_killed_before_it_is_seen_never_starts() {
    let (mut table, mut assignments) = (ContainerTable::default(), complete_assignments(6, &[5]));
    assignments.containers[0].stop = Some(Default::default());
    assert_eq!(apply_and_describe(&mut table, assignments).unwrap(), "");
    assert_eq!(table.next_exits()[0].status, ExitStatus::KILLED);
}

#[test]
fn a_signal_is_sent_once_however_often_it_is_listed() {
    let (mut table, mut assignments) = (ContainerTable::default(), complete_assignments(6, &[5]));
    assignments.containers[0].signals = vec![(6, Signal::Hangup)];
    assert_eq!(apply_and_describe(&mut table, assignments.clone()).unwrap(), "start 5, HUP 5");
    assert_eq!(apply_and_describe(&mut table, assignments.clone()).unwrap(), "");
    assignments.stamp.index = 8;
    assignments.containers[0].signals.push((8, Signal::User1));
    assert_eq!(apply_and_describe(&mut table, assignments).unwrap(), "USR1 5");
}

#[test]
fn an_application_is_idle_from_its_last_committed_exit_until_its_end() {
    let idle = |table: &ContainerTable| Vec::from_iter(table.idle_applications(ApplicationId::MIN));
    let end =
        |index| NodeAssignments { ended: vec![APPLICATION], ..complete_assignments(index, &[]) };
    let mut table = ContainerTable::default();
    apply_and_describe(&mut table, complete_assignments(5, &[5]));
    table.on_exit(ExitReport::new(id(5), ExitStatus::SUCCESS, ""));
    assert_eq!(
        (idle(&table), apply_and_describe(&mut table, end(6)).unwrap()),
        (vec![], "".into())
    );
    table.on_exits_reported(&table.next_exits());
    assert_eq!(idle(&table), [APPLICATION]);
    assert_eq!(apply_and_describe(&mut table, end(7)).unwrap(), "end 1");
    assert_eq!(idle(&table), []);
}

#[test]
fn idle_applications_are_listed_round_robin() {
    let application = |sequence| ApplicationId { sequence, ..APPLICATION };
    let applications = (1..=3).map(|it| (application(it), UserName::anonymous())).collect();
    let table = ContainerTable { applications, ..ContainerTable::default() };
    assert_eq!(Vec::from_iter(table.idle_applications(application(2))), [3, 1, 2].map(application));
}
