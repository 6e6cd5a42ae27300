//! Decides which waiting task starts next, and where. One engine serves all three schedulers.
//!
//! The scheduler runs on the leader and keeps its own view of the state, which it refreshes only
//! where the state has changed. Asks whose tasks fit in the same places share a *scheduling class*
//! (`classes`). Each queue keeps its classes, or its children, in the order in which they are to be
//! served (`order`), so the next task is found by walking down from the root. A class whose task
//! cannot start is *parked* on whatever blocked it, and costs nothing until that changes.
//!
//! Queues share each of the cluster's `partitions` separately, so there is one such order in each.
//!
//! A task that is passed over gets capacity reserved for it (`reservations`), and a queue that is
//! below its guarantee may preempt other queues' containers (`preemption`).

mod ahead;
mod asks;
mod capacity;
mod classes;
mod first_on_node;
mod limits;
mod nodes;
mod order;
mod partitions;
mod placing;
mod preemption;
mod priorities;
mod ranked_list;
mod refresh;
mod reservation_nodes;
mod reservations;
mod unordered_index;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::{ApplicationId, ContainerId, UserName};
use slab::Slab;

use self::asks::{ApplicationUsage, AskView, AskViewId};
use self::classes::SchedulingClasses;
use self::nodes::{NodeId, NodeViews};
use self::partitions::{PartitionId, PartitionView};
use self::unordered_index::UnorderedIndex;
use crate::{
    AffinityChecker, AskId, Change, Changes, QueueTree, Quota, ReservationUpdate, SchedulerPlan,
    State, Time,
};

/// Keeps one log entry, and the time that it takes to apply, small. A gang is never split.
const PLACEMENTS_PER_PLAN_MAX: usize = 2048;

#[derive(Default)]
pub struct Scheduler {
    tree: Arc<QueueTree>,
    /// The capacity of all the partitions together.
    cluster: Quota,
    partitions: Vec<PartitionView>,
    /// The partition that is served first. It changes with each plan, since a plan's size is limited.
    first_partition: PartitionId,
    /// For each queue, the number of applications that run in it or below it, in any partition.
    running_applications: Vec<u64>,
    nodes: NodeViews,
    classes: SchedulingClasses,
    asks: Slab<AskView>,
    ask_ids: UnorderedIndex<AskId>,
    application_usage: BTreeMap<ApplicationId, ApplicationUsage>,
    /// The number of running applications of each user who has a limit on them. A user who runs
    /// none has no entry.
    running_by_user: BTreeMap<UserName, u64>,

    now: Time,
    /// When to try an ask again even if nothing has changed.
    alarms: BTreeSet<(Time, AskId)>,
    /// Asks whose reserved capacity may have become free.
    reservations_to_check: BTreeSet<AskId>,
    /// The latest of the nodes' `open_until`.
    nodes_open_until: Time,
    /// Asks that have a reservation for which containers are being preempted.
    claimants: BTreeSet<AskId>,
    preemption: preemption::PreemptionThrottle,
    /// The asks and nodes that the last plan touched. They are read again from the state unless the
    /// whole plan was applied.
    planned_asks: Vec<AskViewId>,
    planned_nodes: Vec<NodeId>,
}

/// The working state of one call of [`Scheduler::plan`].
struct SchedulingRound<'a> {
    state: &'a State,
    plan: SchedulerPlan,
    /// The ask and node of each placement in `plan`.
    placed: Vec<(AskViewId, NodeId)>,
    /// The entries of `placed` that replace a running container.
    successors: Vec<(AskViewId, NodeId)>,
    /// Cached affinity checkers, each with the number of entries of `placed` that it includes.
    affinity_checkers: BTreeMap<asks::AffinityGroup, (AffinityChecker<'a>, usize)>,
    reservations_changed: BTreeSet<AskViewId>,
    victims: BTreeSet<ContainerId>,
}

impl Scheduler {
    pub fn new(state: &State) -> Self {
        let tree = state.queues.clone();
        let partitions =
            state.partitions().into_iter().map(|it| PartitionView::new(it, &tree)).collect();
        let running_applications = tree.iter().map(|_| 0).collect();
        let mut scheduler =
            Self { tree, partitions, running_applications, now: state.now(), ..Self::default() };
        scheduler.on_capacity_changed(state);
        for node in state.nodes(..) {
            scheduler.refresh_node(&node.agent.name, state);
        }
        let unfinished = state.applications(..).filter(|application| application.outcome.is_none());
        for ask in unfinished.flat_map(|application| state.asks_of(application)) {
            scheduler.refresh_ask(ask.id, state);
        }
        scheduler.preemption.on_change(scheduler.now);
        scheduler
    }

    /// Plans for `state`, given all `changes` since the last plan's state. That plan must have
    /// been applied or dropped by now.
    pub fn plan(&mut self, state: &State, changes: Changes, now: Time) -> SchedulerPlan {
        self.now = self.now.max(now);
        match changes.contains(&Change::Policy)
            || self.nodes.are_mostly_removed(state)
            || self.have_partitions_changed(state, &changes)
        {
            true => *self = Self { now: self.now, ..Self::new(state) },
            false => self.refresh(state, changes),
        }

        let mut round = SchedulingRound {
            state,
            plan: SchedulerPlan::default(),
            placed: Vec::new(),
            successors: Vec::new(),
            affinity_checkers: BTreeMap::new(),
            reservations_changed: BTreeSet::new(),
            victims: BTreeSet::new(),
        };
        self.first_partition = (self.first_partition + 1) % self.partitions.len();
        self.fire_alarms(&mut round);
        self.schedule_first_on_node(&mut round);
        let contested = self.place_reserved_asks(&mut round);
        while !round.is_full()
            && let Some(class) = self.next_class(!contested.is_empty())
        {
            self.schedule_class(class, &mut round);
        }
        self.place_contested_asks(contested, &mut round);
        if !round.is_full() {
            self.preempt(&mut round);
        }
        self.finish_round(round)
    }

    /// When to plan again even if nothing changes.
    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|&(at, _)| at).into_iter().chain(self.preemption.next_pass_at).min()
    }

    fn fire_alarms(&mut self, round: &mut SchedulingRound<'_>) {
        while let Some(&(_, id)) = self.alarms.first().filter(|&&(at, _)| at <= self.now) {
            self.alarms.pop_first();
            let Some(ask) = self.ask_ids.get(&id) else { continue };
            self.expire_reservation(ask, round);
            self.wake_class_of(ask);
            self.preemption.on_change(self.now);
        }
    }

    fn finish_round(
        &mut self,
        SchedulingRound {
            mut plan,
            placed,
            reservations_changed: holds_changed,
            victims,
            state,
            ..
        }: SchedulingRound<'_>,
    ) -> SchedulerPlan {
        for (ask, node) in placed {
            self.planned_asks.push(ask);
            self.planned_nodes.push(node);
        }
        for ask in holds_changed {
            let AskView { id, reservation, leaf, .. } = &self.asks[ask];
            self.planned_asks.push(ask);
            if state.ask(*id).is_some_and(|ask| ask.reservation != *reservation) {
                let queue = self.tree[*leaf].name.clone();
                plan.reservations.push(ReservationUpdate {
                    ask: *id,
                    queue,
                    reservation: reservation.clone(),
                });
            }
        }
        self.planned_asks
            .extend(victims.iter().map(|id| self.ask_ids[&state.containers[id].ask()]));
        plan
    }
}

impl SchedulingRound<'_> {
    fn is_full(&self) -> bool {
        self.placed.len() >= PLACEMENTS_PER_PLAN_MAX
    }
}

#[cfg(test)]
mod tests {
    use heddle_api::Resources;

    use super::*;
    use crate::{AskSpec, Caller, Command, Idempotency, Proposal, QueueConfig, Submission};

    fn state_with_one_job() -> State {
        let mut config = QueueConfig::standard();
        config.policy.insert("user_max_running_applications".into(), "1".into());
        let open = Command::BeginLeadership {
            retention: Default::default(),
            queues: Some(config),
            secret: Default::default(),
            topology: Default::default(),
        };
        let user = "ana".parse().unwrap();
        let (key, request) = Default::default();
        let submit = Command::Submit(Box::new(Submission {
            caller: Caller { user, groups: vec![], admin: false, master_of: None },
            idempotency: Idempotency { key, request, raw_request: None, lifetime_ms: 0 },
            id: None,
            name: "job".into(),
            queue: None,
            priority: None,
            tags: vec![],
            acls: None,
            timeout_ms: None,
            prerequisites: [].into(),
            ask: AskSpec::task(vec!["true".into()], Resources::new(1024, 1)),
            master: None,
            delegate: false,
            notify: None,
            kept_spec: None,
        }));
        let mut state = State::default();
        for (index, command) in [(1, open), (2, submit)] {
            let proposal = Proposal::new(1000, command);
            state.apply(index, proposal, &mut Changes::new()).unwrap();
        }
        state
    }

    #[test]
    fn a_user_who_runs_no_application_takes_no_memory() {
        let mut scheduler = Scheduler::new(&state_with_one_job());
        let (id, _) = scheduler.asks.iter().next().unwrap();
        for started in [true, false] {
            let tasks = asks::AskTaskCounts { started, ..scheduler.asks[id].tasks };
            scheduler.set_task_counts(id, tasks);
            assert_eq!(scheduler.running_by_user.len(), usize::from(started));
        }
    }
}
