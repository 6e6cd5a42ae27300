//! A success is recorded only for a process that succeeded, and at most once for each task of a
//! job. A job succeeds only when all of its tasks have. A gang starts anew with each run.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use heddle_api::{ExitStatus, FinalStatus, TaskIndexes};

use super::CheckTrigger;
use crate::World;

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let CheckTrigger::Periodic = trigger else { return Ok(()) };
    for application in world.applications().values() {
        let mut done = BTreeSet::new();
        for (id, container) in world.containers().range(application.id.containers()) {
            if application.ask.gang.is_some() && container.task.index == 0 {
                done.clear();
            }
            if container.end.as_ref().is_some_and(|end| end.status == ExitStatus::SUCCESS) {
                let process =
                    world.processes().get(id).filter(|process| process.ends_at <= world.now());
                ensure!(
                    process.is_some_and(|process| process.status == ExitStatus::SUCCESS),
                    "{id} did not succeed"
                );
                ensure!(
                    done.insert(container.task.index) || !application.is_job(),
                    "{id} repeats a task"
                );
            }
        }
        if application.is_job() && application.final_status() == FinalStatus::Succeeded {
            let (id, count) = (application.id, application.ask.spec.tasks);
            let history = world.client_history().borrow();
            let array = history.jobs.get(&application.name).and_then(|job| job.array.clone());
            let tasks = array.unwrap_or_else(|| TaskIndexes::from_zero(count));
            ensure!(done.iter().copied().eq(tasks.iter()), "{id} ran {done:?}, not {tasks}");
        }
    }
    Ok(())
}
