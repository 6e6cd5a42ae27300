//! The control state as far as this replica has applied it, and subscriptions to its changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_statemachine::{Change, Changes, CommandReply, Proposal, Rejection, State};
use heddle_storage::ControlSnapshot;
use heddle_storage::consensus::{AppliedMembership, LogId};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::observer::StateObserver;

#[derive(Clone, Default)]
pub struct AppliedState(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    snapshot: ControlSnapshot,
    /// One channel for each change that has a subscriber, so that a change wakes only its own
    /// subscribers.
    watchers: BTreeMap<Change, watch::Sender<()>>,
    /// Wakes the leader's loops after every command.
    any_command: watch::Sender<()>,
    /// The changes that the scheduler has yet to see, or `None` while no scheduler runs. They share
    /// the state's lock, so that the state and its changes are always taken together.
    collected_changes: Option<Changes>,
    observer: Option<StateObserver>,
}

impl Inner {
    /// Runs `step` of the entry `id`, and tells all who watch what it has changed.
    fn change<T>(&mut self, id: LogId, step: impl FnOnce(&mut State, &mut Changes) -> T) -> T {
        let mut changes = Changes::new();
        let outcome = step(&mut self.snapshot.state, &mut changes);
        for watcher in changes.iter().filter_map(|change| self.watchers.get(change)) {
            watcher.send_replace(());
        }
        if let Some(observer) = &mut self.observer {
            observer.on_applied(id, &self.snapshot.state, &changes);
        }
        if let Some(collected) = &mut self.collected_changes {
            collected.extend(
                changes
                    .into_iter()
                    .filter(|change| change.affects_scheduler() || change.affects_planner()),
            );
        }
        outcome
    }
}

impl AppliedState {
    pub fn state(&self) -> State {
        self.0.lock().snapshot.state.clone()
    }

    pub(crate) fn snapshot(&self) -> ControlSnapshot {
        self.0.lock().snapshot.clone()
    }

    /// Reads the state without cloning it. `read` must be quick, since it blocks `apply`.
    pub fn peek<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.0.lock().snapshot.state)
    }

    pub(crate) fn apply(
        &self,
        id: LogId,
        mut proposal: Proposal,
    ) -> Result<CommandReply, Rejection> {
        let inner = &mut *self.0.lock();
        inner.snapshot.applied = Some(id);
        // An attached plan is a step of its own, so that the observer sees a job wait before it runs.
        let plan = inner.snapshot.state.take_attached_plan(&mut proposal);
        let reply = inner.change(id, |state, changes| state.apply(id.index, proposal, changes));
        if let Some(plan) = plan.filter(|_| reply.is_ok()) {
            inner.change(id, |state, changes| state.apply_attached_plan(plan, changes));
        }
        inner.any_command.send_replace(());
        reply
    }

    /// Records an entry that has no command: a blank entry or a membership change.
    pub(crate) fn advance(&self, id: LogId, membership: Option<AppliedMembership>) {
        let image = &mut self.0.lock().snapshot;
        image.applied = Some(id);
        if let Some(membership) = membership {
            image.membership = membership;
        }
    }

    pub(crate) fn replace(&self, image: ControlSnapshot) {
        let mut inner = self.0.lock();
        let old = std::mem::replace(&mut inner.snapshot, image);
        // Only a follower receives a snapshot. A scheduler left over from an earlier term must not
        // plan for a state whose changes it has not seen.
        inner.collected_changes = None;
        for watcher in inner.watchers.values().chain([&inner.any_command]) {
            watcher.send_replace(());
        }
        if let Inner { observer: Some(observer), snapshot: image, .. } = &mut *inner {
            observer.on_replaced(&image.state);
        }
        drop((inner, old));
    }

    pub(crate) fn set_observer(&self, observer: StateObserver) {
        self.0.lock().observer = Some(observer);
    }

    /// Runs `action` under the state's lock, so that no command is applied meanwhile.
    pub(crate) fn with_observer(&self, action: impl FnOnce(&mut StateObserver, &State)) {
        if let Inner { observer: Some(observer), snapshot: image, .. } = &mut *self.0.lock() {
            action(observer, &image.state);
        }
    }

    pub fn subscribe(&self, change: Change) -> Subscription {
        let receiver = self.0.lock().watchers.entry(change.clone()).or_default().subscribe();
        Subscription { applied: self.clone(), change, receiver: Some(receiver) }
    }

    pub fn watch_any_command(&self) -> watch::Receiver<()> {
        self.0.lock().any_command.subscribe()
    }

    /// Returns the current state, and starts to collect the changes that follow it.
    pub fn start_collecting_changes(&self) -> State {
        let mut inner = self.0.lock();
        inner.collected_changes = Some(Changes::new());
        inner.snapshot.state.clone()
    }

    /// Returns the current state and the changes since the last call, or `None` if collecting has
    /// stopped.
    pub fn take_collected_changes(&self) -> Option<(State, Changes)> {
        let mut inner = self.0.lock();
        let changes = std::mem::take(inner.collected_changes.as_mut()?);
        Some((inner.snapshot.state.clone(), changes))
    }

    pub(crate) fn stop_collecting_changes(&self) {
        self.0.lock().collected_changes = None;
    }
}

/// Waits for one kind of change. Subscribe before reading the state, so that no change is missed in
/// between.
pub struct Subscription {
    applied: AppliedState,
    change: Change,
    /// `None` only inside `drop`, which must drop the receiver under the lock.
    receiver: Option<watch::Receiver<()>>,
}

impl Subscription {
    /// Waits until `is_done` returns true or `wait` has passed, and returns the state.
    ///
    /// No clone of the state is held while waiting, since each would keep an old version in memory.
    pub async fn wait_until(
        mut self,
        wait: std::time::Duration,
        is_done: impl Fn(&State) -> bool,
    ) -> State {
        let receiver = self.receiver.as_mut().expect("it has not been dropped");
        let satisfied =
            async { while !self.applied.peek(&is_done) && receiver.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(wait, satisfied).await;
        self.applied.state()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let watchers = &mut self.applied.0.lock().watchers;
        self.receiver = None;
        if watchers.get(&self.change).is_some_and(watch::Sender::is_closed) {
            watchers.remove(&self.change);
        }
    }
}
