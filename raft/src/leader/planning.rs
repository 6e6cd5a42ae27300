//! Runs the scheduler whenever something has changed, and commits what it decides.

use std::convert::Infallible;
use std::time::Duration;

use heddle_statemachine::{Command, Plan, Scheduler};
use tokio::time::timeout;

use super::Reign;
use crate::Replica;

/// One plan is in flight at a time. All that happens meanwhile goes into the next, so plans grow
/// with the load and never have to guess at each other's outcome.
pub(super) async fn place_work(replica: &Replica, reign: &Reign) -> Infallible {
    let applied = &replica.0.applied;
    let mut commands = applied.watch_any();
    let mut scheduler = Scheduler::new(&applied.start_gathering());
    while let Some((state, changes)) = applied.take_gathered() {
        let now = reign.now(replica);
        let plan = scheduler.plan(&state, changes, now);
        drop(state);
        if !plan.is_empty() {
            if reign.commit(replica, Command::Plan(plan)).await.is_none() {
                // Whether it landed is known only once something after it has.
                while reign.commit(replica, Command::Plan(Plan::default())).await.is_none() {}
                scheduler = Scheduler::new(&applied.start_gathering());
            }
        } else if let Some(alarm) = scheduler.next_alarm() {
            let _ =
                timeout(Duration::from_millis(alarm.saturating_sub(now)), commands.changed()).await;
        } else {
            let _ = commands.changed().await;
        }
    }
    // A snapshot has replaced the state, so this reign is already over.
    std::future::pending().await
}
