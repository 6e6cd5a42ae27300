//! Placement constraints. Selectors, blacklists and preferences depend on a node's own properties,
//! and affinities depend on what already runs there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::{
    Abilities, ApplicationId, ComponentName, ContainerId, LabelName, NodeName, RackName, Scope,
};
use heddle_codec::stored;
use imbl::OrdMap;
use serde::Serialize;

use crate::{Ask, AskId, AskSpec, Container, ContainerRole, Node, State};

/// The properties that a node must have to run a task. An empty set imposes no constraint.
#[stored]
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Selector {
    pub nodes: BTreeSet<NodeName>,
    pub racks: BTreeSet<RackName>,
    /// The node must have all of these labels.
    pub labels: BTreeSet<LabelName>,
    /// The node must have at least one of these labels.
    pub any_label: BTreeSet<LabelName>,
    /// The attributes that the node must have, each with its acceptable values.
    pub attributes: BTreeMap<LabelName, BTreeSet<String>>,
    pub not_nodes: BTreeSet<NodeName>,
    #[since(2)]
    pub abilities: Abilities,
    /// If true, a node matches even if it has an exclusive label that is not asked for.
    #[since(2)]
    pub ignores_exclusive_labels: bool,
}

impl Selector {
    pub fn admits(&self, node: &Node, state: &State) -> bool {
        node.is_running() && self.matches(node, state)
    }

    /// True if `node` has the required properties, whether or not it is in service.
    pub(crate) fn matches(&self, node: &Node, state: &State) -> bool {
        let (agent, labels) = (&node.agent, node.labels());
        (self.nodes.is_empty() || self.nodes.contains(&agent.name))
            && (self.racks.is_empty() || self.racks.contains(&agent.rack))
            && self.labels.is_subset(labels)
            && (self.any_label.is_empty() || !self.any_label.is_disjoint(labels))
            && self.attributes.iter().all(|(name, values)| {
                agent.attributes.get(name).is_some_and(|it| values.contains(it))
            })
            && self.abilities.is_subset(&agent.abilities)
            && !self.not_nodes.contains(&agent.name)
            && !self.is_excluded_by_label(node, state)
    }

    /// True if the node has an exclusive label that this selector does not ask for.
    pub(crate) fn is_excluded_by_label(&self, node: &Node, state: &State) -> bool {
        let mut others = node.labels().difference(&self.labels);
        !self.ignores_exclusive_labels
            && others
                .any(|label| state.is_label_exclusive(label) && !self.any_label.contains(label))
    }

    pub(crate) fn named_labels(&self) -> impl Iterator<Item = &LabelName> {
        self.labels.union(&self.any_label)
    }
}

/// Nodes that a master wants no more containers on.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Blacklist {
    /// The log index at which the blacklist was set. It distinguishes two blacklists without
    /// comparing their nodes.
    pub(crate) index: u64,
    pub nodes: Arc<BTreeSet<NodeName>>,
}

impl State {
    /// The blacklist that applies to `ask`, unless it is empty. None applies to an application's
    /// first ask.
    pub fn blacklist_of(&self, ask: &Ask) -> Option<&Blacklist> {
        let master = (!ask.id.is_first()).then(|| self.application_of(ask).master.as_ref())??;
        Some(&master.attempt().blacklist).filter(|it| !it.nodes.is_empty())
    }

    /// True if `node` is running, matches the selector of `ask` and is not on its blacklist. Free
    /// capacity and affinities are not checked.
    pub fn admits(&self, ask: &Ask, node: &Node) -> bool {
        ask.spec.selector.admits(node, self)
            && self.blacklist_of(ask).is_none_or(|it| !it.nodes.contains(&node.agent.name))
    }
}

/// Nodes and racks that an ask prefers. The ask waits for them for the locality delay, and then
/// accepts any node.
#[stored]
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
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

/// How many containers an ask wants on each of its preferred nodes and racks. No count is 0.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LocalityCounts {
    pub nodes: OrdMap<NodeName, u32>,
    pub racks: OrdMap<RackName, u32>,
}

impl LocalityCounts {
    /// Takes one container off the counts of `node` and of its rack.
    pub(crate) fn on_placement(&mut self, node: &Node) {
        fn decrement<K: Ord + Clone>(counts: &mut OrdMap<K, u32>, key: &K) {
            if let Some(count @ 2..) = counts.remove(key) {
                counts.insert(key.clone(), count - 1);
            }
        }
        decrement(&mut self.nodes, &node.agent.name);
        decrement(&mut self.racks, &node.agent.rack);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.racks.is_empty()
    }
}

/// An affinity or anti-affinity rule. The rule is checked when a task is placed, and never moves a
/// task afterwards.
#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Affinity {
    /// If true, the task goes where at least `count` of the target's containers already run. If
    /// false, it goes where fewer than `count` run.
    pub together: bool,
    pub count: u32,
    pub company: AffinityTarget,
    pub scope: Scope,
}

/// The containers that an [`Affinity`] counts.
#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum AffinityTarget {
    /// The tasks of the same ask.
    Own,
    /// The tasks of applications with this tag.
    Tagged(String),
    /// The instances of this component of the same service.
    Component(ComponentName),
    /// The instances of any service that have this fixed port.
    #[since(2)]
    FixedPort(u16),
}

impl Affinity {
    pub(crate) fn tag(&self) -> Option<&String> {
        if let AffinityTarget::Tagged(tag) = &self.company { Some(tag) } else { None }
    }
}

impl AskSpec {
    /// The ports that no other instance on the node may have.
    pub(crate) fn fixed_ports(&self) -> impl Iterator<Item = u16> {
        self.affinities.iter().filter_map(|affinity| match affinity.company {
            AffinityTarget::FixedPort(port) => Some(port),
            _ => None,
        })
    }
}

impl State {
    /// The containers on `node` whose instances have the fixed port `port`.
    pub(crate) fn holders_of_port(
        &self,
        node: &NodeName,
        port: u16,
    ) -> impl Iterator<Item = &Container> {
        // The asks that release 0.1.0 made do not name their ports.
        let is_in_spec = move |container: &Container| {
            let (service, name) = self.instance_in(container)?;
            let spec = service.spec_of(service.instances.get(&name)?.spec_version);
            Some(spec.component(&name.component)?.recipe.fixed_ports.values().any(|&it| it == port))
        };
        self.containers_on(node).filter(|it| it.role == ContainerRole::Instance).filter(
            move |container| {
                self.ask(container.ask())
                    .is_some_and(|ask| ask.spec.fixed_ports().any(|it| it == port))
                    || is_in_spec(container) == Some(true)
            },
        )
    }
}

/// Checks nodes against one ask's affinities, using counts of where their target containers run.
#[derive(Debug, Clone, Default)]
pub struct AffinityChecker<'a> {
    rules: Vec<AffinityCounts<'a>>,
}

#[derive(Debug, Clone)]
struct AffinityCounts<'a> {
    affinity: &'a Affinity,
    /// A fixed port's holders are looked up here for each candidate node, and are not in `counts`.
    state: &'a State,
    /// The container that the ask replaces, which the rule does not count.
    replaced: Option<ContainerId>,
    /// True if the ask's own tasks are among the containers that the rule counts.
    counts_own_tasks: bool,
    /// The number of target containers on each node or in each rack, depending on the scope.
    counts: BTreeMap<&'a str, u32>,
    /// The largest value in `counts`.
    count_max: u32,
}

impl<'a> AffinityCounts<'a> {
    fn add(&mut self, node: &'a Node) {
        let count = self.counts.entry(scope_name(self.affinity.scope, node)).or_default();
        *count += 1;
        self.count_max = self.count_max.max(*count);
    }

    fn allows(&self, node: &Node) -> bool {
        let Affinity { together, count, scope, .. } = *self.affinity;
        let mut present = self.counts.get(scope_name(scope, node)).copied().unwrap_or(0);
        if let AffinityTarget::FixedPort(port) = self.affinity.company {
            let holders = self.state.holders_of_port(&node.agent.name, port);
            present += holders.filter(|it| Some(it.id) != self.replaced).count() as u32;
        }
        match together {
            // The first tasks of a group that must be together have none to join yet.
            true if self.counts_own_tasks => present >= count.min(self.count_max),
            true => present >= count,
            false => present < count,
        }
    }
}

/// How many tasks [`AffinityChecker::arrange`] could place, and the affinity that blocked the rest.
pub struct AffinityShortfall<'a> {
    pub placed: usize,
    pub blocked_by: Option<&'a Affinity>,
}

impl<'a> AffinityChecker<'a> {
    pub fn new(ask: &'a Ask, state: &'a State) -> Self {
        Self::without_claims(ask, state).with_claims(Some(ask.id), state)
    }

    /// A checker for an instance of the service that runs as `application`, before it has an ask.
    pub fn for_spec(application: ApplicationId, spec: &'a AskSpec, state: &'a State) -> Self {
        Self::of_containers(application, None, spec, state).with_claims(None, state)
    }

    /// A checker that leaves out the ports that are claimed by preemption. The scheduler adds those
    /// from its own view, which is ahead of the state during a round.
    pub(crate) fn without_claims(ask: &'a Ask, state: &'a State) -> Self {
        Self::of_containers(ask.id.application, Some(ask.id), &ask.spec, state)
    }

    fn of_containers(
        application: ApplicationId,
        ask: Option<AskId>,
        spec: &'a AskSpec,
        state: &'a State,
    ) -> Self {
        let replaced = spec.replaces.as_ref().map(|it| it.id);
        let rule = |affinity: &'a Affinity| {
            let is_named = |name: Option<&str>, it: &ComponentName| name == Some(it.as_str());
            let others = match &affinity.company {
                AffinityTarget::Own | AffinityTarget::Component(_) => vec![application],
                AffinityTarget::Tagged(tag) => state.applications_tagged(tag).collect(),
                AffinityTarget::FixedPort(_) => Vec::new(),
            };
            let (own, is_target): (_, &dyn Fn(&Container) -> bool) = match &affinity.company {
                AffinityTarget::Own => (true, &|it| Some(it.ask()) == ask),
                AffinityTarget::Tagged(_) => (others.contains(&application), &|_| true),
                AffinityTarget::FixedPort(_) => (true, &|_| false),
                AffinityTarget::Component(name) => {
                    (is_named(spec.name.as_deref(), name), &move |it| {
                        is_named(it.ask_name.as_deref(), name)
                    })
                }
            };
            let mut rule = AffinityCounts {
                affinity,
                state,
                replaced,
                counts_own_tasks: own,
                counts: BTreeMap::new(),
                count_max: 0,
            };
            let containers = others.iter().flat_map(|id| state.running_containers(id.containers()));
            containers
                .filter(|it| is_target(it) && Some(it.id) != replaced)
                .for_each(|it| rule.add(&state.nodes[&it.node]));
            rule
        };
        Self { rules: spec.affinities.iter().map(rule).collect() }
    }

    /// Counts the ports of the asks, other than `own`, that containers are being preempted for.
    fn with_claims(mut self, own: Option<AskId>, state: &'a State) -> Self {
        let has_port = self.has_fixed_port();
        for ask in state.asks_with_reservations().take_while(|_| has_port) {
            let claim = ask.reservation.iter().filter(|it| it.preempts && Some(ask.id) != own);
            for name in claim.flat_map(|it| it.nodes.keys()) {
                self.add_ports(&state.nodes[name], &ask.spec);
            }
        }
        self
    }

    pub(crate) fn has_fixed_port(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.affinity.company, AffinityTarget::FixedPort(_)))
    }

    /// The first affinity that rules `node` out.
    pub fn violated_affinity(&self, node: &Node) -> Option<&'a Affinity> {
        self.rules.iter().find(|rule| !rule.allows(node)).map(|rule| rule.affinity)
    }

    pub fn allows(&self, node: &Node) -> bool {
        self.violated_affinity(node).is_none()
    }

    /// True if an affinity needs more containers of other applications than any node or rack has.
    pub(crate) fn lacks_targets(&self) -> bool {
        self.rules.iter().any(|it| {
            it.affinity.together && !it.counts_own_tasks && it.count_max < it.affinity.count
        })
    }

    /// The scope to which placing a gang's first task would confine the remaining tasks, if any.
    pub fn colocation_scope(&self) -> Option<Scope> {
        let binding = self
            .rules
            .iter()
            .filter(|it| it.affinity.together && it.counts_own_tasks && it.counts.is_empty());
        binding.map(|rule| rule.affinity.scope).min()
    }

    /// Chooses a node for each of `count` tasks. `candidates` lists the nodes, best first, each
    /// with the number of tasks that fit on it.
    pub fn arrange(
        &self,
        candidates: impl Iterator<Item = (&'a Node, u64)>,
        count: u32,
    ) -> Result<Vec<&'a Node>, AffinityShortfall<'a>> {
        let Some(scope) = self.colocation_scope() else {
            return self.clone().place_greedily(candidates, count);
        };
        // The first task's node or rack decides where the rest go, so try each one in turn.
        let (mut places, mut positions) = (Vec::<Vec<_>>::new(), BTreeMap::new());
        for candidate in candidates.filter(|&(_, tasks)| tasks > 0) {
            let position = *positions.entry(scope_name(scope, candidate.0)).or_insert_with(|| {
                places.push(Vec::new());
                places.len() - 1
            });
            places[position].push(candidate);
        }
        let binding =
            self.rules.iter().map(|rule| rule.affinity).find(|it| it.together && it.scope == scope);
        let mut best = AffinityShortfall { placed: 0, blocked_by: binding };
        for candidates in places {
            match self.clone().place_greedily(candidates.into_iter(), count) {
                Ok(nodes) => return Ok(nodes),
                Err(AffinityShortfall { placed, blocked_by: culprit }) if placed > best.placed => {
                    best = AffinityShortfall { placed, blocked_by: culprit.or(binding) }
                }
                Err(_) => {}
            }
        }
        Err(best)
    }

    fn place_greedily(
        mut self,
        candidates: impl Iterator<Item = (&'a Node, u64)>,
        count: u32,
    ) -> Result<Vec<&'a Node>, AffinityShortfall<'a>> {
        let (mut chosen, mut culprit) = (Vec::new(), None);
        for (node, tasks) in candidates {
            for _ in 0..tasks {
                if let Some(affinity) = self.violated_affinity(node) {
                    culprit = Some(affinity);
                    break;
                }
                self.add_own_task(node);
                chosen.push(node);
                if chosen.len() == count as usize {
                    return Ok(chosen);
                }
            }
        }
        Err(AffinityShortfall { placed: chosen.len(), blocked_by: culprit })
    }

    /// Counts one more of the ask's own tasks on `node`.
    pub fn add_own_task(&mut self, node: &'a Node) {
        self.add(node, |rule| rule.counts_own_tasks);
    }

    /// Counts a task of another ask, whose application has these tags. `component` is given for an
    /// instance of the same service.
    pub(crate) fn add_other_task(
        &mut self,
        node: &'a Node,
        tags: &[String],
        component: Option<&str>,
    ) {
        self.add(node, |rule| match &rule.affinity.company {
            AffinityTarget::Own | AffinityTarget::FixedPort(_) => false,
            AffinityTarget::Tagged(tag) => tags.contains(tag),
            AffinityTarget::Component(name) => component == Some(name.as_str()),
        });
    }

    /// Counts the fixed ports of another ask's task.
    pub(crate) fn add_ports(&mut self, node: &'a Node, spec: &AskSpec) {
        for port in spec.fixed_ports() {
            self.add(node, |rule| rule.affinity.company == AffinityTarget::FixedPort(port));
        }
    }

    fn add(&mut self, node: &'a Node, concerns: impl Fn(&AffinityCounts<'a>) -> bool) {
        self.rules.iter_mut().filter(|rule| concerns(rule)).for_each(|rule| rule.add(node));
    }
}

fn scope_name(scope: Scope, node: &Node) -> &str {
    match scope {
        Scope::Node => node.agent.name.as_str(),
        Scope::Rack => node.agent.rack.as_str(),
    }
}
