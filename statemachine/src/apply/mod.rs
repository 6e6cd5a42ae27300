//! Applies one command. Each kind of command has its file; the steps that they share are here.
//!
//! A command that panicked would take down every replica, and again at every restart. So anything
//! that a command says is checked and then rejected or skipped, and only our own mistakes assert.

mod admission;
mod configure;
mod containers;
mod finish;
mod nodes;
mod plan;
mod publish;
mod submit;

use std::sync::Arc;

use heddle_api::{ApplicationId, ClusterId, ContainerId, NodeState};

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
        let mut step =
            Step { index, now: self.ledger.now, state: self, changes, tell: Change::Application };
        match command {
            Command::Open { retention, queues } => step.on_open(retention, queues)?,
            _ if step.state.cluster().is_none() => return Err(Rejection::NotFounded),
            Command::Submit(submission) => return step.on_submit(*submission),
            Command::Kill { application, caller, reason } => {
                step.on_kill(application, &caller, reason)?;
            }
            Command::Expire(applications) => step.on_expire(applications),
            Command::Plan(plan) => return Ok(step.on_plan(plan)),
            Command::Register(agent) => step.on_register(agent)?,
            Command::Report { node, incarnation, exits } => {
                step.on_report(&node, incarnation, exits);
            }
            Command::Lose(nodes) => {
                for (node, incarnation) in nodes {
                    step.on_gone(&node, incarnation, NodeState::Lost);
                }
            }
            Command::Leave { node, incarnation } => {
                step.on_gone(&node, incarnation, NodeState::Shutdown)
            }
            Command::Update { application, caller, update } => {
                step.on_update(application, &caller, update)?
            }
            Command::Configure { caller, config, based_on } => {
                step.on_configure(&caller, config, based_on)?
            }
            Command::SetStopped { caller, queue, stopped } => {
                step.on_set_stopped(&caller, queue, stopped)?
            }
            Command::Label { caller, change } => step.on_label(&caller, change)?,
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
    /// How to tell of a change to an application.
    tell: fn(ApplicationId) -> Change,
}

impl Step<'_> {
    fn on_open(&mut self, retention: Retention, queues: Option<Config>) -> Result<(), Rejection> {
        if self.state.cluster().is_none() {
            let tree = self.state.check_configuration(queues.unwrap_or_else(Config::standard))?;
            self.put_queues(Arc::new(tree));
            self.state.ledger.cluster = Some(ClusterId(self.now));
        }
        self.state.ledger.retention = retention;
        Ok(())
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
        if application.ready_tasks() == 0 {
            application.hold = None;
        }
        indexes.application(Sign::Enter, application);
        self.changes.insert((self.tell)(id));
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
}
