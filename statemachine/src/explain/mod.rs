//! Explains why an application waits, or how it ended.
//!
//! The explanations read only the replicated state, so any server can answer, and tests can use
//! them as an independent check on the scheduler.

mod headroom;
mod labels;
mod limits;
mod nodes;
mod services;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::{ApplicationState, NodeName, Obstacle, Reason, Resources, quoted};

use self::nodes::FitSummary;
use crate::{Application, Ask, ContainerRole, Partition, Quota, Selector, Shares, State, Time};

/// Explains waits in one version of the state. It caches intermediate results, so that explaining a
/// long list costs little more than explaining one application.
pub struct Explainer<'a> {
    state: &'a State,
    now: Time,
    total_shares: OnceCell<Shares>,
    shares: RefCell<BTreeMap<Partition, Arc<Shares>>>,
    fair_shares: RefCell<BTreeMap<Partition, Option<Vec<Quota>>>>,
    /// The reservations on each node: the ask, and the number of tasks reserved for.
    reservations: OnceCell<BTreeMap<&'a NodeName, Vec<(&'a Ask, u32)>>>,
    fit_summaries: RefCell<BTreeMap<(&'a Selector, &'a Resources), FitSummary<'a>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self {
            state,
            now,
            total_shares: OnceCell::new(),
            shares: RefCell::default(),
            fair_shares: RefCell::default(),
            reservations: OnceCell::new(),
            fit_summaries: RefCell::default(),
        }
    }

    pub fn state(&self) -> &'a State {
        self.state
    }

    /// Each queue's guarantee and maximum in all the partitions together.
    pub fn shares(&self) -> &Shares {
        self.total_shares.get_or_init(|| self.state.total_shares())
    }

    fn shares_in(&self, partition: &Partition) -> Arc<Shares> {
        let mut shares = self.shares.borrow_mut();
        shares
            .entry(partition.clone())
            .or_insert_with(|| Arc::new(self.state.shares_in(partition)))
            .clone()
    }

    /// Words that say which partition a queue's use or share is in. Empty if there is only one.
    fn describe_partition(&self, partition: &Partition) -> String {
        match partition.is_default() {
            true if self.state.has_partitions() => " on nodes without an exclusive label".into(),
            true => String::new(),
            false => format!(" on nodes with the label {partition}"),
        }
    }

    /// The diagnostics text of an application. It joins whichever of these apply: the reason for an
    /// early end, the first failure, and the reason for a wait.
    pub fn diagnostics(&self, application: &'a Application) -> String {
        if let Some(id) = application.service.as_ref().filter(|_| application.is_active()) {
            return self.service_diagnostics(&self.state.services[id]);
        }
        let waiting =
            self.first_obstacle(application).map(|(ask, Obstacle { detail, remedy, .. })| {
                let (waiting, total) = (ask.waiting(), ask.spec.tasks);
                let who = match (ask.spec.role, ask.spec.name.as_deref().unwrap_or_default()) {
                    (ContainerRole::Master, _) => "Its master is".into(),
                    (_, "") => format!("{waiting} of {total} tasks"),
                    (_, name) => format!("{waiting} of {total} tasks of ask {}", quoted(name)),
                };
                format!("{who} waiting: {detail}. {remedy}")
            });
        let ending = application.ending.as_ref().map(|ending| ending.reason.clone());
        let failure = match &application.master {
            None if application.is_job() => {
                application.results.failure_message(application.ask.spec.tasks)
            }
            Some(master) if ending.is_none() => master
                .attempts
                .iter()
                .rev()
                .find_map(|it| Some(it.end.as_ref()?.diagnostics.clone())),
            _ => None,
        };
        let is_awaited = application.state() == ApplicationState::Accepted
            && application.master.as_ref().is_some_and(|it| it.spec.unmanaged);
        let awaited = is_awaited.then(|| "Its master is unmanaged, and has not registered.".into());
        [ending, failure, waiting, awaited].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// What keeps the application's next task from starting.
    pub fn obstacle(&self, application: &'a Application) -> Option<Obstacle> {
        self.first_obstacle(application).map(|(_, obstacle)| obstacle)
    }

    fn first_obstacle(&self, application: &'a Application) -> Option<(&'a Ask, Obstacle)> {
        let ask = self.state.asks_of(application).find(|ask| ask.waiting() > 0)?;
        Some((ask, self.obstacle_to(ask)?))
    }

    /// What keeps the waiting tasks of `ask` from starting. If there are several obstacles, this
    /// returns the one that is likely to last longest.
    pub fn obstacle_to(&self, ask: &'a Ask) -> Option<Obstacle> {
        application_obstacle(self.state.application_of(ask), ask)
            .or_else(|| self.pause_obstacle(ask))
            .or_else(|| self.node_match_obstacle(ask))
            .or_else(|| self.preemption_obstacle(ask))
            .or_else(|| self.limit_obstacle(ask))
            .or_else(|| self.placement_obstacle(ask))
            .or_else(|| self.limit_obstacles(ask).flatten().next())
    }
}

fn application_obstacle(application: &Application, ask: &Ask) -> Option<Obstacle> {
    if application.is_held {
        let detail = "it comes from a backup, and may have run since".into();
        return obstacle(
            Reason::Held,
            detail,
            "The admin can resume or drop it with `heddle admin held`.",
        );
    }
    if application.is_on_hold {
        let remedy = format!("`heddle app release {}` lets it start.", application.id);
        return obstacle(Reason::Held, "it is on hold".into(), remedy);
    }
    if let Some(first) = application.prerequisites.first() {
        let detail =
            format!("it runs after {}", first_and_count(first, application.prerequisites.len()));
        return obstacle(Reason::After, detail, "It starts when they have all succeeded.");
    }
    if let Some(failure) = ask.gang.as_ref().and_then(|gang| gang.failure.as_ref()) {
        let detail =
            format!("the gang is stopping, because task {} {}", failure.task.index, failure.exit);
        return obstacle(
            Reason::GangStopping,
            detail,
            "Once all its tasks have ended, it starts again or fails.",
        );
    }
    if ask.is_backing_off() {
        let detail = "it has been lost more than once, and may be what brings its node down".into();
        return obstacle(Reason::BackingOff, detail, "It runs again after a short wait.");
    }
    let most = ask.spec.max_parallel.filter(|_| ask.ready() == 0)?;
    let detail = format!("it is running its max_parallel of {most}");
    obstacle(Reason::MaxParallel, detail, "The next task starts when one of those ends.")
}

fn obstacle(reason: Reason, detail: String, remedy: impl Into<String>) -> Option<Obstacle> {
    Some(Obstacle { reason, detail, remedy: remedy.into() })
}

fn first_and_count(first: impl std::fmt::Display, count: usize) -> String {
    if count == 1 { first.to_string() } else { format!("{first} and {} more", count - 1) }
}

/// Describes the resources that must be free at once for `ask` to start its next batch.
fn describe_need(ask: &Ask) -> String {
    let task = &ask.spec.resources;
    match ask.batch_size() {
        _ if matches!(ask.spec.role, ContainerRole::Master | ContainerRole::Instance) => {
            format!("it needs {task}")
        }
        1 => format!("a task needs {task}"),
        count => format!("the gang needs {count} times {task} at once"),
    }
}
