//! A submission makes one application, however often its client or a server resends it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::CheckTrigger;
use crate::World;
use crate::world::ClientHistory;

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let CheckTrigger::Periodic = trigger else { return Ok(()) };
    let mut ids = BTreeMap::new();
    for job in world
        .applications()
        .values()
        .filter(|it| it.name.starts_with(ClientHistory::UNIQUE_NAME_PREFIX))
    {
        // A rerun has the name of the job that it repeats, and each job is run again at most once.
        let is_rerun = job.ask.spec.total_tasks.is_some();
        if let Some(duplicate) = ids.insert((&job.name, is_rerun), job.id) {
            bail!("{} is both {duplicate} and {}", job.name, job.id);
        }
    }
    Ok(())
}
