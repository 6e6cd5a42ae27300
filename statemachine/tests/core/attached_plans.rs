//! Plans that share a log entry with the command that they were made for.

use heddle_api::Resources;
use heddle_statemachine::*;

use crate::simulation::{Simulation, registration};

fn cluster_of_one_slot(format: heddle_codec::Format) -> Simulation {
    let mut simulation = Simulation::in_format(Retention::default(), format);
    let node = registration("n1", 1, Resources::new(1024, 1));
    simulation.apply(Command::RegisterNode(node)).unwrap();
    simulation
}

fn submit(simulation: &Simulation, user: &str, tasks: u32) -> Command {
    let mut submission = simulation.submission(user);
    submission.ask.tasks = tasks;
    submission.idempotency.key[15] = user.as_bytes()[0];
    Command::Submit(Box::new(submission))
}

fn running_tasks(simulation: &Simulation) -> Vec<u32> {
    simulation.state.running_containers(..).map(|it| it.task.index).collect()
}

#[test]
fn a_submission_and_an_exit_each_start_a_task_in_their_own_entry() {
    let mut simulation = cluster_of_one_slot(2);
    let proposal = simulation.attach_plan(submit(&simulation, "ana", 2));
    simulation.apply_proposal(proposal).unwrap();
    assert_eq!(running_tasks(&simulation), [0]);

    let first = simulation.state.running_containers(..).next().unwrap().id;
    let proposal = simulation.attach_plan(simulation.exit(first, 0));
    simulation.apply_proposal(proposal).unwrap();
    assert_eq!(running_tasks(&simulation), [1]);
    assert_eq!(simulation.schedule(), []);
}

#[test]
fn a_plan_is_not_applied_to_another_job_that_took_the_planned_id() {
    let mut simulation = cluster_of_one_slot(2);
    let proposal = simulation.attach_plan(submit(&simulation, "ana", 1));
    assert!(proposal.plan.is_some());
    simulation.apply(submit(&simulation, "bo", 1)).unwrap();
    simulation.apply_proposal(proposal).unwrap();
    assert!(running_tasks(&simulation).is_empty());
    assert_eq!(simulation.schedule().len(), 1);
}

#[test]
fn no_plan_is_attached_while_a_server_of_the_last_release_may_read_the_log() {
    let mut simulation = cluster_of_one_slot(1);
    assert_eq!(simulation.attach_plan(submit(&simulation, "ana", 1)).plan, None);
}

#[test]
fn a_container_may_end_before_the_scheduler_has_heard_of_its_job() {
    let mut simulation = cluster_of_one_slot(2);
    let proposal = simulation.attach_plan(submit(&simulation, "ana", 2));
    simulation.apply_proposal(proposal).unwrap();
    let first = simulation.state.running_containers(..).next().unwrap().id;
    simulation.apply(simulation.exit(first, 0)).unwrap();
    simulation.schedule();
    assert_eq!(running_tasks(&simulation), [1]);
}

#[test]
fn a_reservation_in_a_dropped_plan_is_planned_again() {
    let mut simulation = cluster_of_one_slot(2);
    simulation
        .apply(Command::RegisterNode(registration("n1", 1, Resources::new(2048, 2))))
        .unwrap();
    simulation.apply(submit(&simulation, "ana", 2)).unwrap();
    simulation.schedule();
    let mut large = simulation.submission("bo");
    large.ask.resources = Resources::new(2048, 2);
    simulation.apply(Command::Submit(Box::new(large))).unwrap();
    simulation.apply(submit(&simulation, "cy", 5)).unwrap();
    simulation.now += 3_600_000;

    let first = simulation.state.running_containers(..).next().unwrap().id;
    let proposal = simulation.attach_plan(simulation.exit(first, 0));
    assert_eq!(proposal.plan.as_ref().unwrap().plan.reservations.len(), 1);
    simulation.apply(Command::ReserveId).unwrap();
    simulation.apply_proposal(proposal).unwrap();
    simulation.schedule();
    let large = simulation.state.application(simulation.application(2)).unwrap();
    assert!(large.ask.reservation.is_some());
    assert_eq!(running_tasks(&simulation), [1]);
}
