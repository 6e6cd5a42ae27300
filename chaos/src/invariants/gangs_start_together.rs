//! A single command places all the tasks of each run of a gang, after the last run has ended, and the
//! tasks of a run are told the same address for rank 0.
//!
//! Of a gang that was submitted before format 2, only the first run is placed whole.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use heddle_statemachine::Container;

use super::CheckTrigger;
use crate::World;

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let CheckTrigger::Periodic = trigger else { return Ok(()) };
    for gang in world.applications().values().filter(|it| it.ask.spec.gang) {
        let containers =
            Vec::from_iter(world.containers().range(gang.id.containers()).map(|(_, it)| it));
        let restarts_whole = gang.ask.gang.is_some();
        let runs = containers.chunk_by(|a, b| a.placed_index == b.placed_index);
        let mut earlier: &[&Container] = &[];
        for run in runs.take(if restarts_whole { usize::MAX } else { 1 }) {
            let Container { id, placed_at, .. } = run[0];
            let ranks = run.iter().map(|it| it.task.index);
            ensure!(ranks.eq(0..gang.ask.spec.tasks), "{id} was placed with a part of its gang");
            let has_ended =
                |it: &&Container| it.end.as_ref().is_some_and(|end| end.at <= *placed_at);
            ensure!(earlier.iter().all(has_ended), "{id} was placed before the last run had ended");
            if restarts_whole {
                check_variables(world, run)?;
            }
            earlier = run;
        }
    }
    Ok(())
}

fn check_variables(world: &World, run: &[&Container]) -> Result<()> {
    let mut addresses = BTreeSet::new();
    for Container { id, task, .. } in run {
        let Some(process) = world.processes().get(id) else { continue };
        let [rank, size, address, port] =
            ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"].map(|name| process.env.get(name));
        let expected = [task.index.to_string(), run.len().to_string()];
        ensure!([rank, size] == expected.each_ref().map(Some), "{id} is rank {rank:?} of {size:?}");
        addresses.insert((address, port));
    }
    ensure!(addresses.len() <= 1, "the gang of {} looks for rank 0 at {addresses:?}", run[0].id);
    Ok(())
}
