//! Applies one command. Each kind of command has its file; the steps that they share are here.
//!
//! A command that panicked would take down every replica, and again at every restart. So anything
//! that a command says is checked and then rejected or skipped, and only our own mistakes assert.

mod containers;
mod kill;
mod nodes;
mod publish;
mod submit;

use std::sync::Arc;

use heddle_api::{ApplicationId, ClusterId, ContainerId, FinalStatus};

use crate::indexes::Sign;
use crate::*;

impl State {
    /// Applies the proposal at log `index`, and adds what it touched to `changes`.
    pub fn apply(
        &mut self,
        index: u64,
        Proposal { at, command }: Proposal,
        changes: &mut Changes,
    ) -> Result<Reply, Rejection> {
        self.ledger.index = index;
        self.ledger.now = self.ledger.now.max(at);
        let mut step = Step { index, now: self.ledger.now, state: self, changes };
        match command {
            Command::Open { retention } => step.on_open(retention),
            _ if step.state.cluster().is_none() => return Err(Rejection::NotFounded),
            Command::Submit(submission) => return step.on_submit(*submission),
            Command::Kill { application, caller, reason } => {
                step.on_kill(application, &caller, reason)?;
            }
            Command::Expire(applications) => step.on_expire(applications),
            Command::Place(placements) => return Ok(step.on_place(placements)),
            Command::Register(agent) => step.on_register(agent)?,
            Command::Report { node, incarnation, exits } => {
                step.on_report(&node, incarnation, exits);
            }
            Command::Lose(nodes) => step.on_lose(nodes),
            Command::Publish { before } => step.on_publish(before),
        }
        Ok(Reply::Done)
    }
}

/// One command at work.
struct Step<'a> {
    state: &'a mut State,
    changes: &'a mut Changes,
    index: u64,
    now: Time,
}

impl Step<'_> {
    fn on_open(&mut self, retention: Retention) {
        self.state.ledger.retention = retention;
        if self.state.cluster().is_none() {
            self.state.ledger.cluster = Some(ClusterId(self.now));
            self.state.queues.extend(Queue::founding().map(|queue| (queue.name.clone(), queue)));
        }
    }

    fn emit(&mut self, kind: EventKind) -> u64 {
        self.state.outbox.push(self.now, kind)
    }

    /// The only way in which an application changes, so that its indexes and its meter follow.
    fn change_application<T>(
        &mut self,
        id: ApplicationId,
        change: impl FnOnce(&mut Application) -> T,
    ) -> T {
        let State { applications, indexes, .. } = &mut *self.state;
        let application = Arc::make_mut(applications.get_mut(&id).expect("the application exists"));
        indexes.application(Sign::Withdraw, application);
        application.meter = application.meter_at(self.now);
        application.revision = self.index;
        let result = change(application);
        indexes.application(Sign::Enter, application);
        self.changes.insert(Change::Application(id));
        result
    }

    /// The only way in which a container changes.
    fn change_container(
        &mut self,
        id: ContainerId,
        change: impl FnOnce(&mut Container),
    ) -> &Container {
        let State { containers, indexes, .. } = &mut *self.state;
        let container = Arc::make_mut(containers.get_mut(&id).expect("the container exists"));
        indexes.container(Sign::Withdraw, container);
        change(container);
        indexes.container(Sign::Enter, container);
        container
    }

    /// Ends an application if nothing of it runs or waits.
    fn finish_if_done(&mut self, id: ApplicationId) {
        let application = &self.state.applications[&id];
        let counts = application.job.counts();
        if counts.running + counts.waiting > 0 {
            return;
        }
        let tally = &mut self.state.ledger.tally;
        let (status, count) = if application.kill_reason.is_some() {
            (FinalStatus::Killed, &mut tally.killed)
        } else if counts.failed > 0 {
            (FinalStatus::Failed, &mut tally.failed)
        } else {
            (FinalStatus::Succeeded, &mut tally.succeeded)
        };
        *count += 1;
        let event = self.emit(EventKind::ApplicationFinished(id));
        let outcome = Outcome { at: self.now, status, event };
        self.change_application(id, |application| application.outcome = Some(outcome));
    }
}
