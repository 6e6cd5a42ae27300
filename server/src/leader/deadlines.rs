//! Commits a `FireTimers` or a `FireSchedules` command when a deadline in the state, or a departed
//! node's retention, has passed.

use std::convert::Infallible;
use std::time::Duration;

use heddle_statemachine::{Command, State, Time, Timer};
use tokio::time::timeout;

use super::LeaderState;
use crate::Server;
use crate::schedules::plan_firing;

const EXPIRIES_PER_COMMAND_MAX: usize = 1024;
const FIRINGS_PER_COMMAND_MAX: usize = 256;
/// Deadlines are in cluster time, which may jump during a sleep.
const SLEEP_MAX_MS: u64 = 1000;

pub(super) async fn expire_deadlines(server: &Server, leader: &LeaderState) -> Infallible {
    let applied = server.replica.applied();
    let retention_ms = server.settings.node_retention.as_millis() as u64;
    let mut commands = applied.watch_any_command();
    loop {
        let now = leader.term.now(&server.replica);
        match applied.peek(|state| next_deadline(state, retention_ms)) {
            None => drop(commands.changed().await),
            Some(due) if due > now => {
                let pause = Duration::from_millis((due - now).min(SLEEP_MAX_MS));
                drop(timeout(pause, commands.changed()).await);
            }
            Some(_) => {
                let overdue = applied.peek(|state| overdue(state, retention_ms, now));
                fire(server, leader, overdue, now).await;
            }
        }
    }
}

async fn fire(server: &Server, leader: &LeaderState, overdue: Vec<Timer>, now: Time) {
    let (mut timers, mut schedules, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    for timer in overdue {
        match timer {
            Timer::Schedule(id) => schedules.push(id),
            Timer::Notice(number) => {
                notices.push(number);
                timers.push(timer);
            }
            _ => timers.push(timer),
        }
    }
    if !timers.is_empty()
        && leader.term.commit(&server.replica, Command::FireTimers(timers)).await.is_some()
    {
        leader.notices.on_due(notices);
    }
    if !schedules.is_empty() {
        let state = server.replica.read_stale();
        let plan = move || {
            let due =
                schedules.iter().take(FIRINGS_PER_COMMAND_MAX).flat_map(|id| state.schedule(id));
            due.filter(|it| it.due_at().is_some_and(|at| at <= now))
                .map(|it| plan_firing(it, now))
                .collect()
        };
        leader
            .term
            .commit(&server.replica, Command::FireSchedules(server.host.unblock(plan).await))
            .await;
    }
}

/// Node retention is a setting of the leader, so the state has only the time when each node
/// departed.
fn next_deadline(state: &State, node_retention_ms: u64) -> Option<Time> {
    let node_expiry = state.departed_nodes().next().map(|(since, _)| since + node_retention_ms);
    state.deadlines().next().map(|&(at, _)| at).into_iter().chain(node_expiry).min()
}

fn overdue(state: &State, node_retention_ms: u64, now: Time) -> Vec<Timer> {
    let deadlines = state.deadlines().take_while(|(at, _)| *at <= now).map(|(_, due)| due.clone());
    let nodes = state.departed_nodes().take_while(|(since, _)| since + node_retention_ms <= now);
    let nodes = nodes.map(|(since, name)| Timer::NodeExpiry(name.clone(), *since));
    deadlines.chain(nodes).take(EXPIRIES_PER_COMMAND_MAX).collect()
}
