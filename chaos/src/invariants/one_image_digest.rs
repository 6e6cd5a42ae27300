//! All the tasks of a job run one digest of its image, though the tag moves between any two of them.

use anyhow::{Result, ensure};

use super::CheckTrigger;
use crate::{RarePath, World};

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let &CheckTrigger::ProcessStart(id, process) = trigger else { return Ok(()) };
    let Some(digest) = &process.image_digest else { return Ok(()) };
    for (other, earlier) in world.processes().range(id.application().containers()) {
        ensure!(
            earlier.image_digest.as_ref() == Some(digest),
            "{id} and {other} run different digests"
        );
        if earlier.node != process.node {
            world.trace().mark_reached(RarePath::ImageOnTwoNodes);
        }
    }
    Ok(())
}
