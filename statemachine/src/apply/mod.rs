//! Applies one command to the state. Each kind of command has its own file, and the helpers that
//! they share are here.
//!
//! A command that panicked would take down every replica, and do so again at every restart. So
//! everything in a command is validated, and bad input is rejected or skipped. Assertions are only
//! for bugs in this crate.

mod admission;
mod attempts;
mod configure;
mod containers;
mod drains;
mod finish;
mod flex;
mod gangs;
mod holds;
mod images;
mod instances;
mod kept_specs;
mod losses;
mod masters;
mod nodes;
mod notices;
mod orphans;
mod peaks;
mod plan;
mod publish;
mod rebuild;
mod removal;
mod restore;
mod schedules;
mod service_admission;
mod service_plan;
mod services;
mod set_asks;
mod submit;
mod successors;
mod upgrades;
mod versions;
mod volumes;

use std::sync::Arc;

use heddle_api::{ApplicationId, ClusterId, ContainerId, NodeState, Secret};

use self::peaks::PEAKS_FORMAT;
use crate::load::IndexUpdate;
use crate::node::REMOVAL_FORMAT;
use crate::partition::LabelledDemand;
use crate::{Idempotency, *};

impl State {
    /// Applies the proposal at log `index`, and adds what it touched to `changes`.
    pub fn apply(
        &mut self,
        index: u64,
        mut proposal: Proposal,
        changes: &mut Changes,
    ) -> Result<CommandReply, Rejection> {
        let plan = self.take_attached_plan(&mut proposal);
        let reply = self.apply_command(index, proposal, changes)?;
        plan.into_iter().for_each(|plan| self.apply_attached_plan(plan, changes));
        Ok(reply)
    }

    /// Takes the plan out of `proposal`, and returns it if it was made for this state. A caller that
    /// must see the state before the plan calls this, then [`Self::apply`], and if that succeeds,
    /// [`Self::apply_attached_plan`].
    pub fn take_attached_plan(&self, proposal: &mut Proposal) -> Option<SchedulerPlan> {
        Some(proposal.plan.take().filter(|it| it.based_on == self.metadata.index)?.plan)
    }

    pub fn apply_attached_plan(&mut self, plan: SchedulerPlan, changes: &mut Changes) {
        let mut context = ApplyContext::new(self, changes);
        context.on_attached_plan(plan);
        context.finish_command();
    }

    fn apply_command(
        &mut self,
        index: u64,
        Proposal { at, command, idempotency, plan: _ }: Proposal,
        changes: &mut Changes,
    ) -> Result<CommandReply, Rejection> {
        self.metadata.index = index;
        self.metadata.now = self.metadata.now.max(at);
        if let Some(key) = &idempotency
            && self.receipts.find(key, self.metadata.now)?.is_some()
        {
            return Ok(CommandReply::Done);
        }
        let mut context = ApplyContext::new(self, changes);
        let mut reply = CommandReply::Done;
        match command {
            Command::BeginLeadership { retention, queues, secret, topology } => {
                context.on_begin_leadership(retention, queues, secret, topology)?
            }
            _ if context.state.cluster().is_none() => return Err(Rejection::NotFounded),
            Command::Submit(submission) => reply = context.on_submit(*submission)?,
            Command::Kill { application, caller, reason } => {
                context.on_kill(application, &caller, reason)?;
            }
            Command::FireTimers(timers) => timers.into_iter().for_each(|it| context.on_timer(it)),
            Command::Plan(plan) => reply = context.on_plan(plan),
            Command::RegisterNode(agent) => context.on_register(agent)?,
            Command::ReportExits { node, incarnation, exits } => {
                context.on_report(&node, incarnation, exits);
            }
            Command::MarkNodesLost(nodes) => {
                for (node, incarnation) in nodes {
                    context.on_node_absent(&node, incarnation, NodeState::Lost);
                }
            }
            Command::MarkNodeShutDown { node, incarnation } => {
                context.on_node_absent(&node, incarnation, NodeState::Shutdown)
            }
            Command::UpdateApplication { application, caller, update } => {
                context.on_update(application, &caller, update)?
            }
            Command::ConfigureQueues { caller, config, based_on } => {
                context.on_configure(&caller, config, based_on)?
            }
            Command::SetQueueStopped { caller, queue, stopped } => {
                context.on_set_stopped(&caller, queue, stopped)?
            }
            Command::ChangeLabels { caller, change } => context.on_label(&caller, change)?,
            Command::MarkPublished { cursors } => context.on_publish(&cursors),
            Command::SetTopology(topology) => context.on_set_topology(topology)?,
            Command::ReserveId => reply = CommandReply::IdReserved(context.reserve_id()),
            Command::Master { attempt, command } => context.on_master_command(attempt, *command)?,
            Command::ExpireMasters(attempts) => {
                attempts.into_iter().for_each(|it| context.on_master_timeout(it))
            }
            Command::Signal { container, caller, signal, key } => {
                context.on_signal(container, &caller, signal, key)?
            }
            Command::Drain { node, caller, deadline_ms, decommission } => {
                let deadline = deadline_ms.map(|ms| context.now.saturating_add(ms));
                context.on_drain(
                    node,
                    &caller,
                    Some(Drain { deadline, decommission, ..Drain::default() }),
                )?
            }
            Command::Cordon { node, caller } => context.on_drain(
                node,
                &caller,
                Some(Drain { is_cordon: true, ..Drain::default() }),
            )?,
            Command::DrainSelf { node, deadline_ms, decommission } => {
                context.on_drain_self(node, deadline_ms, decommission)?
            }
            Command::ReportVolumesDeleted { node, volumes } => {
                context.drop_deleted_volumes(&node, |id| volumes.contains(&id))
            }
            Command::Undrain { node, caller } => context.on_drain(node, &caller, None)?,
            Command::Service { service, caller, command: order } => {
                context.on_service_command(&service, caller, *order)?
            }
            Command::Reconcile(plan) => {
                plan.into_iter().for_each(|service_plan| context.on_service_plan(service_plan))
            }
            Command::ReportConditions { node, incarnation, conditions } => {
                context.on_conditions(&node, incarnation, conditions)
            }
            Command::ReportSystemServiceScan { bad_files } => {
                context.state.bad_service_files = Arc::new(bad_files)
            }
            Command::RecordToken(grant) => context.state.tokens.record(grant, context.now)?,
            Command::RevokeTokens(revocation) => {
                context.state.tokens.revoke(revocation, context.now)?
            }
            Command::RemoveNode { node, caller } => context.on_remove_node(node, &caller)?,
            Command::Schedule { schedule, caller, command } => {
                reply = context.on_schedule_command(schedule, &caller, *command)?
            }
            Command::FireSchedules(firings) => {
                firings.into_iter().for_each(|it| context.on_firing(it))
            }
            Command::SetSecret { secret, caller, value } => {
                context.state.secrets.set(caller, secret, value, context.now)?
            }
            Command::SetDataKey(key) => drop(context.state.data_keys.insert(key.id, key)),
            Command::MarkNoticesSent(numbers) => {
                numbers.into_iter().for_each(|it| drop(context.remove_notice(it)))
            }
            Command::PinImage { container, pin } => context.on_pin_image(container, pin),
            Command::RejoinNode(agent) => context.register_node(agent)?,
            Command::ReleaseHeld { caller, applications, kill } => {
                context.on_release_held(&caller, applications, kill)?
            }
        }
        if let Some(key) = idempotency {
            context.record_receipt(key, None);
        }
        context.finish_command();
        Ok(reply)
    }
}

/// The state and bookkeeping of a command while it is being applied.
struct ApplyContext<'a> {
    state: &'a mut State,
    changes: &'a mut Changes,
    index: u64,
    now: Time,
    /// True while the scheduler's own plan is being applied. The scheduler already knows about
    /// those changes, so no `Change::Ask` is emitted.
    is_applying_plan: bool,
    /// The applications whose masters reached the limit of unread events during this command.
    over_event_limit: Vec<ApplicationId>,
}

impl<'a> ApplyContext<'a> {
    /// Creates a context at the log index and time in the state's metadata.
    fn new(state: &'a mut State, changes: &'a mut Changes) -> Self {
        let (index, now) = (state.metadata.index, state.metadata.now);
        Self { state, changes, index, now, is_applying_plan: false, over_event_limit: Vec::new() }
    }

    fn finish_command(mut self) {
        self.fail_masters_over_event_limit();
        self.pause_or_resume();
    }

    fn on_begin_leadership(
        &mut self,
        retention: Retention,
        queues: Option<QueueConfig>,
        secret: Secret,
        topology: Topology,
    ) -> Result<(), Rejection> {
        if self.state.cluster().is_none() {
            let tree =
                self.state.check_configuration(queues.unwrap_or_else(QueueConfig::standard))?;
            self.set_queues(tree);
            self.state.metadata.cluster = Some(ClusterId(self.now));
            self.state.metadata.secret = secret;
            self.state.metadata.shard_cursors = vec![0; topology.shards.len().max(1)].into();
            self.set_topology(topology);
        }
        self.state.metadata.retention = retention;
        Ok(())
    }

    fn on_set_topology(&mut self, topology: Topology) -> Result<(), Rejection> {
        let current = self.state.topology();
        if (topology.revision, topology.shards.len()) != (current.revision, current.shards.len()) {
            return Err(Rejection::TopologyChanged);
        }
        let begins_expiry = current.format < REMOVAL_FORMAT && topology.format >= REMOVAL_FORMAT;
        let begins_peaks = current.format < PEAKS_FORMAT && topology.format >= PEAKS_FORMAT;
        self.set_topology(topology);
        if begins_expiry {
            self.start_retention_of_absent_nodes();
        }
        if begins_peaks {
            self.record_earlier_peaks();
        }
        Ok(())
    }

    fn set_topology(&mut self, topology: Topology) {
        self.state.metadata.topology = Arc::new(Topology { revision: self.index, ..topology });
        self.changes.insert(Change::Topology);
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Timeout(application) => self.on_timeout(application),
            Timer::DrainDeadline(node) => self.on_drain_deadline(&node),
            Timer::NodeExpiry(node, departed_at) => self.on_node_expired(&node, departed_at),
            Timer::RefusalEnd(node) => self.on_refusal_end(&node),
            Timer::Requeue(application) => self.on_requeue_due(application),
            Timer::Notice(number) => self.on_notice_due(number),
            Timer::Schedule(_) => {}
        }
    }

    fn record_receipt(&mut self, request: Idempotency, application: Option<ApplicationId>) {
        let format = self.state.format();
        self.state.receipts.record(request, application, self.now, format);
    }

    fn emit(&mut self, kind: OutboxEventKind) -> u64 {
        self.state.outbox.push(self.now, kind)
    }

    /// Changes an application, updates the indexes and notifies the scheduler.
    fn change_application<T>(
        &mut self,
        id: ApplicationId,
        change: impl FnOnce(&mut Application) -> T,
    ) -> T {
        let State { applications, indexes, .. } = &mut *self.state;
        let application = application_for_update(applications, id, self.index, self.now);
        indexes.update_application(IndexUpdate::Remove, application);
        let result = change(application);
        indexes.update_application(IndexUpdate::Add, application);
        self.notify_ask_changed(AskId::first_of(id));
        result
    }

    /// Borrows an application for a change that affects neither the indexes nor the scheduler, such
    /// as a change to its counts or its master.
    fn application_mut(&mut self, id: ApplicationId) -> &mut Application {
        self.changes.insert(Change::Application(id));
        application_for_update(&mut self.state.applications, id, self.index, self.now)
    }

    fn master_mut(&mut self, id: ApplicationId) -> &mut Master {
        self.application_mut(id).master.as_mut().expect("it has a master")
    }

    fn change_ask<T>(&mut self, id: AskId, change: impl FnOnce(&mut Ask) -> T) -> T {
        self.notify_ask_changed(id);
        self.change_ask_without_notifying(id, change)
    }

    /// Changes an ask and updates every load that the ask counts in. All changes to asks must go
    /// through here. The caller is responsible for notifying the scheduler.
    fn change_ask_without_notifying<T>(
        &mut self,
        id: AskId,
        change: impl FnOnce(&mut Ask) -> T,
    ) -> T {
        let State { applications, asks, indexes, .. } = &mut *self.state;
        let application =
            application_for_update(applications, id.application, self.index, self.now);
        let ask = match id.is_first() {
            true => &mut application.ask,
            false => Arc::make_mut(asks.get_mut(&id).expect("the ask exists")),
        };
        let (before, had_reservation) = (Load::of_ask(ask), ask.reservation.is_some());
        let demand = LabelledDemand::of(ask);
        let result = change(ask);
        let demand = [demand, LabelledDemand::of(ask)];
        let (after, is_spent) = (Load::of_ask(ask), ask.waiting() + ask.running() == 0);
        if ask.ready() == 0 {
            ask.reservation = None;
        }
        if ask.reservation.is_some() != had_reservation {
            if had_reservation { IndexUpdate::Remove } else { IndexUpdate::Add }
                .apply_to_set(&mut indexes.asks_with_reservations, id);
        }
        indexes.partitions.replace_demand(application, demand);
        if before != after {
            application.load.replace_part(&before, &after);
            indexes.change_loads(application, |total| total.replace_part(&before, &after));
        }
        if is_spent && !id.is_first() {
            let spent = asks.remove(&id).expect("it has just been changed");
            if let Some(master) = &mut application.master {
                master.asks_open -= 1;
                indexes.update_pending_bytes(IndexUpdate::Remove, &application.user, &spent);
            }
        }
        self.changes.insert(Change::Application(id.application));
        result
    }

    /// Emits the changes for a modified ask. The scheduler is notified unless the change is part of
    /// its own plan.
    fn notify_ask_changed(&mut self, id: AskId) {
        self.changes.insert(Change::Application(id.application));
        self.changes.extend((!self.is_applying_plan).then_some(Change::Ask(id)));
    }

    /// Changes a container and updates the indexes. All changes to containers must go through here.
    fn change_container(
        &mut self,
        id: ContainerId,
        change: impl FnOnce(&mut Container),
    ) -> Arc<Container> {
        self.state.update_partition_of_container(IndexUpdate::Remove, id);
        let State { containers, indexes, .. } = &mut *self.state;
        let container = containers.get_mut(&id).expect("the container exists");
        indexes.update_container(IndexUpdate::Remove, container);
        change(Arc::make_mut(container));
        indexes.update_container(IndexUpdate::Add, container);
        let container = container.clone();
        self.state.update_partition_of_container(IndexUpdate::Add, id);
        self.changes.insert(Change::Application(id.application()));
        container
    }
}

/// Borrows an application for a change and sets its revision. The cumulative usage is brought up to
/// date first, since the application's resources may be about to change.
fn application_for_update(
    applications: &mut imbl::OrdMap<ApplicationId, Arc<Application>>,
    id: ApplicationId,
    index: u64,
    now: Time,
) -> &mut Application {
    let application = Arc::make_mut(applications.get_mut(&id).expect("the application exists"));
    (application.usage, application.usage_updated_at) = (application.usage_at(now), now);
    application.revision = index;
    application
}
