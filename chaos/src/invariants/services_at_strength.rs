//! A service that has not been stopped is stable, and its processes are just those that it should
//! have: one for each number or each node, of its own version.

use anyhow::{Result, ensure};
use heddle_api::ServiceState;
use heddle_statemachine::Explainer;

use crate::World;

pub fn check(world: &World) -> Result<()> {
    let state = world.latest();
    for service in state.services(..) {
        let (id, progress) = (&service.id, state.service_state(service));
        ensure!(
            matches!(progress, ServiceState::Stable | ServiceState::Stopped),
            "{id} is {progress}. {}",
            Explainer::new(state, state.now()).service_diagnostics(service)
        );
        for (name, component) in &service.components {
            let runs = world.running().filter(|&(container, run)| {
                world.service_of(container) == Some(id)
                    && run.env["COMPONENT_NAME"] == name.as_str()
            });
            let mut places = Vec::new();
            for (container, run) in runs {
                ensure!(run.env["VERSION"] == service.spec.version, "{container} is out of date");
                places
                    .push(component.count.map_or(run.node.clone(), |_| run.task_index.to_string()));
            }
            let mut wanted = match component.count {
                _ if progress == ServiceState::Stopped => Vec::new(),
                Some(count) => (0..count).map(|number| number.to_string()).collect(),
                None => world.agent_hosts(),
            };
            places.sort();
            wanted.sort();
            ensure!(places == wanted, "{name} of {id} runs as {places:?}, not as {wanted:?}");
        }
    }
    Ok(())
}
