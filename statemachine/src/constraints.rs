//! Which nodes a task may run on: by what a node is, and by what runs there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::{LabelName, NodeName, RackName, Scope};
use serde::{Deserialize, Serialize};

use crate::{Ask, Node, State};

/// What a node must be. An empty set asks for nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Selector {
    pub nodes: BTreeSet<NodeName>,
    pub racks: BTreeSet<RackName>,
    pub labels: BTreeSet<LabelName>,
    pub attributes: BTreeMap<LabelName, String>,
}

impl Selector {
    pub fn admits(&self, node: &Node, state: &State) -> bool {
        node.is_running() && self.describes(node, state)
    }

    pub(crate) fn describes(&self, node: &Node, state: &State) -> bool {
        let (agent, labels) = (&node.agent, node.labels());
        (self.nodes.is_empty() || self.nodes.contains(&agent.name))
            && (self.racks.is_empty() || self.racks.contains(&agent.rack))
            && self.labels.is_subset(labels)
            && self.attributes.iter().all(|(name, value)| agent.attributes.get(name) == Some(value))
            && labels.difference(&self.labels).all(|label| !state.is_exclusive(label))
    }
}

/// Nodes that a master wants no more containers on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Blacklist {
    /// The log index at which it was set, which tells two apart without reading them.
    pub(crate) index: u64,
    pub nodes: Arc<BTreeSet<NodeName>>,
}

impl State {
    /// The one that binds `ask`, if any does.
    pub fn blacklist_of(&self, ask: &Ask) -> Option<&Blacklist> {
        let master = (!ask.id.is_first()).then(|| self.owner_of(ask).master.as_ref())??;
        Some(&master.attempt().blacklist).filter(|it| !it.nodes.is_empty())
    }

    /// Whether `node` is of the kind that `ask` may use.
    pub fn admits(&self, ask: &Ask, node: &Node) -> bool {
        ask.spec.selector.admits(node, self)
            && self.blacklist_of(ask).is_none_or(|it| !it.nodes.contains(&node.agent.name))
    }
}

/// Nodes that are worth a short wait.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Preference {
    pub nodes: BTreeSet<NodeName>,
    pub racks: BTreeSet<RackName>,
}

impl Preference {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.racks.is_empty()
    }

    pub fn includes(&self, node: &Node) -> bool {
        self.is_empty()
            || self.nodes.contains(&node.agent.name)
            || self.racks.contains(&node.agent.rack)
    }
}

/// It holds when a task is placed, and moves nothing afterwards.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Affinity {
    /// With the others, or else apart from them.
    pub together: bool,
    /// The others are the tasks of applications with this tag. Without one, those of the same ask.
    pub tag: Option<String>,
    pub scope: Scope,
}

/// Where the tasks are that one ask's affinities are about.
#[derive(Debug, Clone, Default)]
pub struct Neighbourhood<'a> {
    rules: Vec<Rule<'a>>,
}

#[derive(Debug, Clone)]
struct Rule<'a> {
    affinity: &'a Affinity,
    /// The application's own tasks count among the others.
    own: bool,
    /// Names of nodes or of racks.
    places: BTreeSet<&'a str>,
}

/// How far an arrangement got.
pub struct Shortfall<'a> {
    pub placed: usize,
    pub culprit: Option<&'a Affinity>,
}

impl<'a> Neighbourhood<'a> {
    pub fn of(ask: &'a Ask, state: &'a State) -> Self {
        let application = ask.id.application;
        let rule = |affinity: &'a Affinity| {
            let others: Vec<_> = match &affinity.tag {
                Some(tag) => state.tagged(tag).collect(),
                None => vec![application],
            };
            let containers = others.iter().flat_map(|id| state.running_containers(id.containers()));
            let containers = containers.filter(|it| affinity.tag.is_some() || it.ask() == ask.id);
            let nodes = containers.filter_map(|container| state.node(&container.node));
            let places = nodes.map(|node| place(affinity.scope, node)).collect();
            Rule { affinity, own: others.contains(&application), places }
        };
        Self { rules: ask.spec.affinities.iter().map(rule).collect() }
    }

    /// The first affinity that rules `node` out.
    pub fn objection(&self, node: &Node) -> Option<&'a Affinity> {
        let broken = self.rules.iter().find(|Rule { affinity, own, places }| {
            // Tasks that are to be together have to start somewhere.
            let first = affinity.together && *own && places.is_empty();
            !first && places.contains(place(affinity.scope, node)) != affinity.together
        });
        broken.map(|rule| rule.affinity)
    }

    pub fn allows(&self, node: &Node) -> bool {
        self.objection(node).is_none()
    }

    /// The scope that a gang's first task would tie the rest to, if it would.
    pub fn binding_scope(&self) -> Option<Scope> {
        let binding =
            self.rules.iter().filter(|it| it.affinity.together && it.own && it.places.is_empty());
        binding.map(|rule| rule.affinity.scope).min()
    }

    /// A node for each of `count` tasks. `rooms` has the nodes, best first, with how many each takes.
    pub fn arrange(
        &self,
        rooms: impl Iterator<Item = (&'a Node, u64)>,
        count: u32,
    ) -> Result<Vec<&'a Node>, Shortfall<'a>> {
        let Some(scope) = self.binding_scope() else { return self.clone().fill(rooms, count) };
        // Where the first task goes decides the rest, so each place gets a try.
        let (mut places, mut positions) = (Vec::<Vec<_>>::new(), BTreeMap::new());
        for room in rooms.filter(|&(_, tasks)| tasks > 0) {
            let position = *positions.entry(place(scope, room.0)).or_insert_with(|| {
                places.push(Vec::new());
                places.len() - 1
            });
            places[position].push(room);
        }
        let binding =
            self.rules.iter().map(|rule| rule.affinity).find(|it| it.together && it.scope == scope);
        let mut best = Shortfall { placed: 0, culprit: binding };
        for rooms in places {
            match self.clone().fill(rooms.into_iter(), count) {
                Ok(nodes) => return Ok(nodes),
                Err(Shortfall { placed, culprit }) if placed > best.placed => {
                    best = Shortfall { placed, culprit: culprit.or(binding) }
                }
                Err(_) => {}
            }
        }
        Err(best)
    }

    fn fill(
        mut self,
        rooms: impl Iterator<Item = (&'a Node, u64)>,
        count: u32,
    ) -> Result<Vec<&'a Node>, Shortfall<'a>> {
        let (mut chosen, mut culprit) = (Vec::new(), None);
        for (node, tasks) in rooms {
            for _ in 0..tasks {
                if let Some(affinity) = self.objection(node) {
                    culprit = Some(affinity);
                    break;
                }
                self.add_own(node);
                chosen.push(node);
                if chosen.len() == count as usize {
                    return Ok(chosen);
                }
            }
        }
        Err(Shortfall { placed: chosen.len(), culprit })
    }

    /// Counts one more of the application's own tasks.
    pub fn add_own(&mut self, node: &'a Node) {
        self.add(node, |rule| rule.own);
    }

    /// Counts a task of another ask, whose application has these tags.
    pub(crate) fn add_other(&mut self, node: &'a Node, tags: &[String]) {
        self.add(node, |rule| rule.affinity.tag.as_ref().is_some_and(|tag| tags.contains(tag)));
    }

    fn add(&mut self, node: &'a Node, concerns: impl Fn(&Rule<'a>) -> bool) {
        for rule in self.rules.iter_mut().filter(|rule| concerns(rule)) {
            rule.places.insert(place(rule.affinity.scope, node));
        }
    }
}

fn place(scope: Scope, node: &Node) -> &str {
    match scope {
        Scope::Node => node.agent.name.as_str(),
        Scope::Rack => node.agent.rack.as_str(),
    }
}
