//! Duties that go by the clock.

use std::convert::Infallible;
use std::time::Duration;

use heddle_statemachine::Command;
use tokio::time::timeout;

use super::Reign;
use crate::Replica;

const EXPIRIES_PER_COMMAND_MAX: usize = 1024;
/// Deadlines are in wall time, which may jump while we sleep.
const SLEEP_MAX_MS: u64 = 1000;

pub(super) async fn meet_deadlines(replica: &Replica, reign: &Reign) -> Infallible {
    let applied = &replica.0.applied;
    let mut commands = applied.watch_any();
    loop {
        let now = reign.now(replica);
        match applied.peek(|state| state.deadlines().next().map(|&(due, _)| due)) {
            None => drop(commands.changed().await),
            Some(due) if due > now => {
                let pause = Duration::from_millis((due - now).min(SLEEP_MAX_MS));
                drop(timeout(pause, commands.changed()).await);
            }
            Some(_) => {
                let overdue = applied.peek(|state| {
                    let overdue = state.deadlines().take_while(|(due, _)| *due <= now);
                    overdue.map(|(_, what)| what.clone()).take(EXPIRIES_PER_COMMAND_MAX).collect()
                });
                reign.commit(replica, Command::Expire(overdue)).await;
            }
        }
    }
}
