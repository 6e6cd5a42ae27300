//! Says why an application waits, or how it ended.
//!
//! It reads only the replicated state, so any replica can answer, and tests can use it as a second
//! opinion on the scheduler.

mod limits;
mod nodes;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use heddle_api::{NodeName, Obstacle, Reason, Resources};

use self::nodes::Survey;
use crate::{Application, Quota, Selector, Shares, State, Time};

/// Remembers what it has worked out, so that a long list costs little more than one application.
pub struct Explainer<'a> {
    state: &'a State,
    now: Time,
    shares: OnceCell<Shares>,
    fair_shares: OnceCell<Option<Vec<Quota>>>,
    /// The room that is being kept on each node, and for whom.
    held: OnceCell<BTreeMap<&'a NodeName, Vec<(&'a Application, u32)>>>,
    surveys: RefCell<BTreeMap<(&'a Selector, &'a Resources), Survey<'a>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(state: &'a State, now: Time) -> Self {
        Self {
            state,
            now,
            shares: OnceCell::new(),
            fair_shares: OnceCell::new(),
            held: OnceCell::new(),
            surveys: RefCell::default(),
        }
    }

    pub fn state(&self) -> &'a State {
        self.state
    }

    pub fn shares(&self) -> &Shares {
        self.shares.get_or_init(|| self.state.queues().shares(&self.state.node_totals().capacity))
    }

    /// The reason for an early end, the first failure and the reason for a wait, as they apply.
    pub fn diagnostics(&self, application: &'a Application) -> String {
        let waiting = self.obstacle(application).map(|Obstacle { detail, remedy, .. }| {
            let (waiting, total) = (application.job.waiting(), application.job.spec.tasks);
            format!("{waiting} of {total} tasks waiting: {detail}. {remedy}")
        });
        let abort = application.abort.as_ref().map(|abort| abort.reason.clone());
        [abort, application.job.failure(), waiting]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// What keeps its next task from starting. Of several things, the one that will last longest.
    pub fn obstacle(&self, application: &'a Application) -> Option<Obstacle> {
        if application.job.waiting() == 0 {
            return None;
        }
        own_obstacle(application)
            .or_else(|| self.no_fitting_node(application))
            .or_else(|| self.preempting(application))
            .or_else(|| self.limit(application))
            .or_else(|| self.no_free_node(application))
    }
}

fn own_obstacle(application: &Application) -> Option<Obstacle> {
    if let Some(first) = application.after.first() {
        let detail = format!("it runs after {}", first_of(first, application.after.len()));
        return obstacle(Reason::After, detail, "It starts when they have all succeeded.");
    }
    let most = application.job.spec.max_parallel.filter(|_| application.ready_tasks() == 0)?;
    let detail = format!("it is running its max_parallel of {most}");
    obstacle(Reason::MaxParallel, detail, "The next task starts when one of those ends.")
}

fn obstacle(reason: Reason, detail: String, remedy: impl Into<String>) -> Option<Obstacle> {
    Some(Obstacle { reason, detail, remedy: remedy.into() })
}

fn first_of(first: impl std::fmt::Display, count: usize) -> String {
    if count == 1 { first.to_string() } else { format!("{first} and {} more", count - 1) }
}

/// What has to fit at once.
fn need(application: &Application) -> String {
    let task = &application.job.spec.resources;
    match application.job.batch() {
        1 => format!("a task needs {task}"),
        count => format!("the gang needs {count} times {task} at once"),
    }
}
