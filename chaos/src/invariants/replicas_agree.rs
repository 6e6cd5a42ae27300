//! Whether a replica got to an index by the log, by a snapshot or by both, its state there is the
//! one that the first to get there had. And that state's indexes and counts add up.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Moment;
use crate::World;
use crate::world::index_of;

pub fn checker() -> impl FnMut(&World, &Moment<'_>) -> Result<()> {
    let mut first = BTreeMap::new();
    move |world, moment| {
        match moment {
            Moment::Commit { .. } => {
                drop(first.insert(index_of(world.latest()), world.latest().clone()))
            }
            Moment::Round => {
                world.latest().audit();
                for (id, replica) in world.replicas() {
                    let state = replica.read_stale();
                    let index = index_of(&state);
                    let expected = first.entry(index).or_insert_with(|| state.clone());
                    ensure!(state == *expected, "replica {id} differs at index {index}");
                }
            }
            _ => {}
        }
        Ok(())
    }
}
