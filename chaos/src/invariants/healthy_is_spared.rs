//! What happens to the servers costs no container.
//!
//! An agent stops only what the log has told it to or has given up. A node that no fault has touched
//! is never lost. And a container is not taken for ended while it runs on a node that is there.

use anyhow::{Result, ensure};

use super::Moment;
use crate::World;

pub fn check(world: &World, moment: &Moment<'_>) -> Result<()> {
    let state = world.latest();
    match moment {
        Moment::Stop(id) => {
            let is_wanted =
                state.container(*id).is_some_and(|it| it.end.is_none() && it.stop.is_none());
            ensure!(!is_wanted, "{id} is stopped, and no command says so");
        }
        Moment::Commit { before } => {
            for node in state.nodes(..) {
                let name = node.agent.name.as_str();
                ensure!(
                    node.is_present() || world.is_disturbed(name),
                    "{name} was lost for no reason"
                );
            }
            for container in before.running_containers(..) {
                let (id, node) = (container.id, container.node.as_str());
                let is_running = world.runs().get(&id).is_some_and(|run| run.ends_at > world.now());
                let has_ended = world.containers()[&id].end.is_some();
                ensure!(
                    !(is_running && has_ended) || world.is_disturbed(node),
                    "{id} was given up"
                );
            }
        }
        _ => {}
    }
    Ok(())
}
