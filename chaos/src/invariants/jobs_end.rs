//! Every client has had its answers, and every job and every master's application has ended.

use anyhow::{Result, ensure};

use crate::World;

/// The name of a job that waits for ever, on purpose.
pub const PARKED: &str = "parked";

pub fn check(world: &World) -> Result<()> {
    let programs = world.records().borrow().programs;
    ensure!(programs == 0, "{programs} clients still wait");
    for job in
        world.latest().applications(..).filter(|it| it.service.is_none() && it.name != PARKED)
    {
        ensure!(job.outcome.is_some(), "{} has {:?}", job.id, job.counts());
    }
    Ok(())
}
