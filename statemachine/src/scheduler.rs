//! Decides where waiting tasks go: by queue priority, then application priority, then age, each on
//! the node with the most free memory. A task that fits nowhere holds up nothing behind it.
//!
//! The scheduler lives on the leader and keeps its own view of the state, which it refreshes only
//! where something changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use heddle_api::{ApplicationId, NodeName, Resources};

use crate::{Application, Change, Changes, Placement, State};

/// Keeps one log entry, and the time that it takes to apply, small.
const PLACEMENTS_PER_PLAN_MAX: usize = 1024;

/// Smaller goes first.
type Rank = (Reverse<i32>, Reverse<i32>, ApplicationId);

/// Tasks of one shape fit in the same places, so when one does not fit, none need be tried.
type Shape = (Resources, BTreeSet<NodeName>);

#[derive(Default)]
pub struct Scheduler {
    room: BTreeMap<NodeName, Resources>,
    by_room: BTreeSet<(Resources, Reverse<NodeName>)>,
    waiting: BTreeMap<Shape, BTreeSet<Rank>>,
    listed: BTreeMap<ApplicationId, (Shape, Rank)>,
    /// To be read from the state again before the next plan.
    stale: Changes,
}

impl Scheduler {
    pub fn new(state: &State) -> Self {
        let nodes = state.nodes(..).map(|node| Change::Node(node.agent.name.clone()));
        let applications = state.applications(..).map(|each| Change::Application(each.id));
        Self { stale: nodes.chain(applications).collect(), ..Self::default() }
    }

    /// Plans for `state`, given all `changes` since the last plan's state. That plan must have
    /// been applied or dropped by now.
    pub fn plan(&mut self, state: &State, changes: Changes) -> Vec<Placement> {
        for change in std::mem::take(&mut self.stale).into_iter().chain(changes) {
            match change {
                Change::Application(id) => self.relist(id, state.application(id), state),
                Change::Node(name) => {
                    let room = state.node(&name).map(|node| state.room_on(node));
                    self.set_room(name, room.unwrap_or_default());
                }
                Change::Orders(_) => {}
            }
        }

        let mut placements = Vec::new();
        let heads = self.waiting.values().filter_map(|ranks| ranks.first().copied());
        let mut heads: BinaryHeap<_> = heads.map(Reverse).collect();
        while let Some(Reverse((_, _, id))) = heads.pop() {
            let application = state.application(id).expect("it is listed");
            if self.place_all(application, state, &mut placements) {
                let (shape, _) = self.listed[&id].clone();
                self.relist(id, None, state);
                heads.extend(
                    self.waiting.get(&shape).and_then(|it| it.first()).map(|&r| Reverse(r)),
                );
            }
        }
        placements
    }

    /// Says whether every waiting task of `application` found a place.
    fn place_all(
        &mut self,
        application: &Application,
        state: &State,
        placements: &mut Vec<Placement>,
    ) -> bool {
        let spec = &application.job.spec;
        for _ in 0..application.job.waiting() {
            let emptiest = self.by_room.iter().rev();
            let found = emptiest
                .take_while(|(room, _)| room.memory_mb >= spec.resources.memory_mb)
                .find(|(room, name)| spec.resources.fits_in(room) && spec.allows(&name.0))
                .filter(|_| placements.len() < PLACEMENTS_PER_PLAN_MAX);
            let Some((room, Reverse(node))) = found.cloned() else { return false };
            self.set_room(node.clone(), room.saturating_sub(&spec.resources));
            self.stale.extend([Change::Node(node.clone()), Change::Application(application.id)]);
            let incarnation = state.node(&node).expect("it has room").agent.incarnation;
            placements.push(Placement { application: application.id, node, incarnation });
        }
        true
    }

    fn set_room(&mut self, node: NodeName, room: Resources) {
        if let Some(old) = self.room.remove(&node) {
            self.by_room.remove(&(old, Reverse(node.clone())));
        }
        if room.memory_mb > 0 && room.vcores > 0 {
            self.room.insert(node.clone(), room.clone());
            self.by_room.insert((room, Reverse(node)));
        }
    }

    fn relist(&mut self, id: ApplicationId, application: Option<&Application>, state: &State) {
        if let Some((shape, rank)) = self.listed.remove(&id) {
            let ranks = self.waiting.get_mut(&shape).expect("it is listed");
            ranks.remove(&rank);
            if ranks.is_empty() {
                self.waiting.remove(&shape);
            }
        }
        if let Some(application) = application.filter(|each| each.job.waiting() > 0) {
            let queue = state.queue(&application.queue).map_or(0, |queue| queue.priority);
            let rank = (Reverse(queue), Reverse(application.priority), id);
            let spec = &application.job.spec;
            let shape = (spec.resources.clone(), spec.nodes.clone());
            self.waiting.entry(shape.clone()).or_default().insert(rank);
            self.listed.insert(id, (shape, rank));
        }
    }
}
