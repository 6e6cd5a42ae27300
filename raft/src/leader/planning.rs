//! Runs the scheduler whenever something has changed, and commits what it decides.

use std::convert::Infallible;

use heddle_statemachine::{Command, Scheduler};

use super::Reign;
use crate::Replica;

/// One plan is in flight at a time. All that happens meanwhile goes into the next, so plans grow
/// with the load and never have to guess at each other's outcome.
pub(super) async fn place_work(replica: &Replica, reign: &Reign) -> Infallible {
    let applied = &replica.0.applied;
    let mut commands = applied.watch_any();
    let mut scheduler = Scheduler::new(&applied.start_gathering());
    while let Some((state, changes)) = applied.take_gathered() {
        let placements = scheduler.plan(&state, changes);
        drop(state);
        if placements.is_empty() {
            let _ = commands.changed().await;
        } else {
            reign.commit(replica, Command::Place(placements)).await;
        }
    }
    // A snapshot has replaced the state, so this reign is already over.
    std::future::pending().await
}
