//! Duties that go by the clock.

use std::convert::Infallible;
use std::time::Duration;

use heddle_statemachine::{Command, State};
use tokio::time::{sleep, timeout};

use super::Reign;
use crate::Replica;

const EXPIRIES_PER_COMMAND_MAX: usize = 1024;
/// Deadlines are in wall time, which may jump while we sleep.
const SLEEP_MAX_MS: u64 = 1000;
/// Nothing waits for the outbox, so events are left to gather.
const PUBLISH_DELAY: Duration = Duration::from_millis(500);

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

/// There is no history to write events to, so they are dropped unread.
pub(super) async fn empty_outbox(replica: &Replica, reign: &Reign) -> Infallible {
    let applied = &replica.0.applied;
    let mut commands = applied.watch_any();
    loop {
        while applied.peek(State::unpublished).is_empty() {
            let _ = commands.changed().await;
        }
        sleep(PUBLISH_DELAY).await;
        let before = applied.peek(State::unpublished).end;
        reign.commit(replica, Command::Publish { cursors: vec![before] }).await;
    }
}
