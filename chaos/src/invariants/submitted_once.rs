//! However often a submission is sent, by its client or by a replica, it makes one application.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::Moment;
use crate::World;
use crate::world::Records;

pub fn check(world: &World, moment: &Moment<'_>) -> Result<()> {
    let Moment::Round = moment else { return Ok(()) };
    let mut ids = BTreeMap::new();
    for job in world.applications().values().filter(|it| it.name.starts_with(Records::ONCE)) {
        if let Some(twin) = ids.insert(&job.name, job.id) {
            bail!("{} is both {twin} and {}", job.name, job.id);
        }
    }
    Ok(())
}
