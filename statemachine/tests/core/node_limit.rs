//! Tests of departed nodes, which in an autoscaled cluster add up to the limit on nodes.

use heddle_api::{Incarnation, Resources};
use heddle_statemachine::*;

use crate::simulation::{Simulation, registration};

#[test]
fn at_the_limit_a_new_node_takes_the_place_of_the_one_that_has_been_gone_longest() {
    let mut state = Simulation::new(Retention::default()).state;
    let mut index = 1;
    let mut apply = |command| {
        index += 1;
        let proposal = Proposal::new(1000 + index, command);
        state.apply(index, proposal, &mut Changes::new()).map(|_| state.clone())
    };
    let register =
        |name: &str| Command::RegisterNode(registration(name, 1, Resources::new(1024, 1)));
    let lose = |name: &str| Command::MarkNodesLost(vec![(name.parse().unwrap(), Incarnation(1))]);
    for number in 0..100_000 {
        apply(register(&format!("n{number}"))).unwrap();
    }
    assert_eq!(apply(register("new")).err(), Some(Rejection::TooManyNodes { limit: 100_000 }));

    apply(lose("n7")).and_then(|_| apply(lose("n3"))).unwrap();
    let state = apply(register("new")).unwrap();
    let has = |name: &str| state.node(&name.parse().unwrap()).is_some();
    assert_eq!([has("new"), has("n7"), has("n3")], [true, false, true]);
}

#[test]
fn nodes_that_left_under_format_1_are_kept_for_the_whole_retention_after_the_switch() {
    let mut simulation = Simulation::new(Retention::default());
    let switch = |simulation: &mut Simulation, format| {
        let topology = Topology { format, ..Topology::clone(simulation.state.topology()) };
        simulation.apply(Command::SetTopology(topology)).unwrap();
    };
    switch(&mut simulation, 1);
    simulation
        .apply(Command::RegisterNode(registration("n1", 1, Resources::new(1024, 1))))
        .unwrap();
    simulation
        .apply(Command::MarkNodesLost(vec![("n1".parse().unwrap(), Incarnation(1))]))
        .unwrap();
    simulation.now += 1_000_000;
    switch(&mut simulation, 2);
    let departed = Vec::from_iter(simulation.state.departed_nodes().cloned());
    assert_eq!(departed, [(simulation.now, "n1".parse().unwrap())]);
}
