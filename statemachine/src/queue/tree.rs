//! Builds the queue tree from a [`QueueConfig`], or reports what is wrong with the configuration.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use heddle_api::{Invalid, QueueName, Resources, within};
use imbl::{OrdMap, OrdSet};

use super::routing::PlacementRule;
use super::{Portion, QueueConfig, QueueSettings, SchedulerKind, SchedulerPolicy, Settings, Share};

const QUEUES_MAX: usize = 20_000;
const DEPTH_MAX: usize = 16;
const RULES_MAX: usize = 10_000;
/// Three thirds may be written as 33.33, 33.33 and 33.35.
const PERCENTAGE_TOLERANCE: f64 = 0.0005;

/// A queue's position in one [`QueueTree`]. An id is valid only there, and in the trees that
/// [`QueueTree::with_created`] makes of it. Replicas may give one queue different ids.
pub type QueueId = usize;
pub const ROOT: QueueId = 0;

/// A clone shares nearly all of its memory, so that creating a queue on demand is cheap.
#[derive(Debug, Clone)]
pub struct QueueTree {
    pub config: Arc<QueueConfig>,
    /// The leaves that were created on demand.
    pub created: OrdSet<QueueName>,
    pub policy: SchedulerPolicy,
    pub(super) rules: Arc<[PlacementRule]>,
    /// Each queue comes before its children.
    queues: Vec<Arc<Queue>>,
    by_name: OrdMap<QueueName, QueueId>,
    /// The leaves by the last part of their names. `None` where several leaves share that part.
    by_short_name: OrdMap<String, Option<QueueId>>,
    /// Whether any rule, or any list of who may submit or administer, depends on a caller's groups.
    pub uses_groups: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Queue {
    pub name: QueueName,
    pub parent: Option<QueueId>,
    /// Sorted by name.
    pub children: Vec<QueueId>,
    pub settings: QueueSettings,
}

impl Queue {
    pub fn is_leaf(&self) -> bool {
        let settings = &self.settings;
        self.parent.is_some()
            && self.children.is_empty()
            && !settings.parent
            && !settings.create_children
    }
}

/// The other fields follow from these two, apart from the queues' ids.
impl PartialEq for QueueTree {
    fn eq(&self, other: &Self) -> bool {
        self.config == other.config && self.created == other.created
    }
}

impl Default for QueueTree {
    fn default() -> Self {
        Self::new(QueueConfig::standard(), BTreeSet::new())
            .expect("the standard configuration is valid")
    }
}

impl Index<QueueId> for QueueTree {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }
}

impl QueueTree {
    pub fn new(config: QueueConfig, created: BTreeSet<QueueName>) -> Result<Self, Invalid> {
        within("the number of rules", config.rules.len(), 0..=RULES_MAX)?;
        let rules = (1..)
            .zip(&config.rules)
            .map(|(number, rule)| PlacementRule::parse(number, rule.clone()));
        let mut tree = Self {
            policy: SchedulerPolicy::parse(config.policy.clone())?,
            rules: rules.collect::<Result<_, _>>()?,
            queues: Vec::new(),
            by_name: OrdMap::new(),
            by_short_name: OrdMap::new(),
            uses_groups: false,
            config: Arc::new(config),
            created: created.into_iter().collect(),
        };
        tree.add(QueueName::root(), None)?;
        let created = tree.created.iter().flat_map(QueueName::self_and_ancestors);
        let names = sorted_names(tree.config.queue_names().into_iter().chain(created), 0)?;
        tree.add_all(names, ROOT)?;
        tree.uses_groups |= tree.rules.iter().any(PlacementRule::uses_groups);
        Ok(tree)
    }

    /// Returns the tree that [`Self::new`] would build with one more created leaf, apart from the ids.
    /// The nearest ancestor of `leaf` that exists must be a parent.
    pub fn with_created(&self, leaf: &QueueName) -> Result<Self, Invalid> {
        let missing = leaf.self_and_ancestors().take_while(|name| self.get(name).is_none());
        let names = sorted_names(missing, self.queues.len() - 1)?;
        let mut tree = self.clone();
        tree.created.insert(leaf.clone());
        tree.add_all(names, self.queues.len()).map(|()| tree)
    }

    /// Adds the queues, and checks those from `first_unchecked` on.
    fn add_all(&mut self, names: Vec<QueueName>, first_unchecked: QueueId) -> Result<(), Invalid> {
        for name in names {
            let parent =
                name.self_and_ancestors().nth(1).map_or(ROOT, |parent| self.by_name[parent]);
            self.add(name, Some(parent))?;
        }
        for id in first_unchecked..self.queues.len() {
            self.check_settings(id)
                .map_err(|cause| Invalid(format!("queue {}: {cause}", self[id].name)))?;
            if self[id].is_leaf() {
                let short =
                    self.by_short_name.entry(self.queues[id].name.last_segment().to_owned());
                short.and_modify(|other| *other = None).or_insert(Some(id));
            }
        }
        if self.queues.len() == 1 && !self[ROOT].settings.create_children {
            return Err(Invalid("there is no queue".into()));
        }
        self.rules.iter().try_for_each(|rule| rule.check(self))
    }

    fn add(&mut self, name: QueueName, parent: Option<QueueId>) -> Result<(), Invalid> {
        let above_root = QueueSettings::root_defaults(self.policy.kind);
        let above = parent.map_or(&above_root, |parent| &self[parent].settings);
        let own = match self.config.queues.get(name.as_str()) {
            Some(own) => own.clone(),
            None if self.created.contains(&name) => above.template.clone(),
            None => Settings::new(),
        };
        let settings = QueueSettings::parse(&name, own, above)?;
        // Parse the template now, so that a mistake in it is not first found on a submission.
        let child =
            format!("{}.template", name.last_segment()).parse().unwrap_or_else(|_| name.clone());
        let template = QueueSettings::parse(&child, settings.template.clone(), &settings)?;
        let acls = [&settings.submit, &settings.administer, &template.submit, &template.administer];
        self.uses_groups |= acls.into_iter().flatten().any(|acl| !acl.groups.is_empty());

        let id = self.queues.len();
        if let Some(parent) = parent {
            let place = self[parent].children.partition_point(|&it| self[it].name < name);
            Arc::make_mut(&mut self.queues[parent]).children.insert(place, id);
        }
        self.by_name.insert(name.clone(), id);
        self.queues.push(Arc::new(Queue { name, parent, children: Vec::new(), settings }));
        Ok(())
    }

    /// Rejects settings that contradict each other, and guarantees that no cluster could meet.
    fn check_settings(&self, id: QueueId) -> Result<(), String> {
        let settings = &self[id].settings;
        let is_fair = self.policy.kind == SchedulerKind::Fair;
        let is_set = |key| {
            self.config.queues.get(self[id].name.as_str()).is_some_and(|it| it.contains_key(key))
        };
        if !is_fair && is_set("guarantee") && is_set("weight") {
            return Err("give it a guarantee or a weight, not both".into());
        }
        if settings.max_lifetime_ms.is_some_and(|most| settings.default_lifetime_ms > Some(most))
            && is_set("default_lifetime")
        {
            return Err("its default_lifetime is longer than its max_lifetime".into());
        }
        self.check_shares(id, |it| [it.guarantee.as_ref(), it.maximum.as_ref()])?;
        let family = self[id].children.iter().chain([&id]);
        for label in BTreeSet::from_iter(family.flat_map(|&it| self[it].settings.partitions.keys()))
        {
            let own = settings.partitions.get(label);
            if !is_fair && own.is_some_and(|it| it.guarantee.is_some() && it.weight.is_some()) {
                return Err(format!(
                    "for label {label}, give it a guarantee or a weight, not both"
                ));
            }
            self.check_shares(id, |settings| {
                let own = settings.partitions.get(label);
                own.map_or([None; 2], |it| [it.guarantee.as_ref(), it.maximum.as_ref()])
            })
            .map_err(|cause| format!("for label {label}, {cause}"))?;
        }
        Ok(())
    }

    /// Checks a queue's shares of one partition. `shares` picks a guarantee and a maximum.
    fn check_shares(
        &self,
        id: QueueId,
        shares: impl Fn(&QueueSettings) -> [Option<&Share>; 2],
    ) -> Result<(), String> {
        let is_fair = self.policy.kind == SchedulerKind::Fair;
        let [guarantee, maximum] = shares(&self[id].settings);
        let declared =
            self[id].children.iter().filter(|&&child| !self.created.contains(&self[child].name));
        let guarantees: Vec<_> =
            declared.filter_map(|&child| shares(&self[child].settings)[0]).collect();
        for resource in [Resources::MEMORY, Resources::VCORES] {
            let own = |share: Option<&Share>| share?.portion(resource);
            match (own(guarantee), own(maximum)) {
                (Some(Portion::Fraction(least)), Some(Portion::Fraction(most)))
                | (Some(Portion::Amount(least)), Some(Portion::Amount(most)))
                    if least > most && !is_fair =>
                {
                    return Err("its guarantee is more than its maximum".into());
                }
                _ => {}
            }
            let (mut fractions, mut amounts) = (0.0, 0.0);
            for portion in guarantees.iter().filter_map(|share| share.portion(resource)) {
                match portion {
                    Portion::Fraction(fraction) => fractions += fraction,
                    Portion::Amount(amount) => amounts += amount,
                }
            }
            if fractions > 1.0 + PERCENTAGE_TOLERANCE {
                return Err(format!(
                    "its children's guarantees add up to {:.2}%",
                    fractions * 100.0
                ));
            }
            if let (Some(Portion::Amount(own)), false) = (own(guarantee), is_fair)
                && amounts > own
            {
                return Err(format!(
                    "its children are guaranteed {amounts} {resource}, and it only {own}"
                ));
            }
        }
        Ok(())
    }

    /// All the queues in the order of their ids, so each comes before its children. That order
    /// may differ between replicas, so `apply` must use [`Self::depth_first`].
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (QueueId, &Queue)> {
        self.queues.iter().map(Arc::as_ref).enumerate()
    }

    /// All the queues as people list them: each is followed by its children, sorted by name.
    pub fn depth_first(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        let mut stack = vec![ROOT];
        std::iter::from_fn(move || {
            let id = stack.pop()?;
            stack.extend(self[id].children.iter().rev());
            Some((id, &self[id]))
        })
    }

    /// Finds a queue by its exact name.
    pub fn get(&self, name: &str) -> Option<QueueId> {
        self.by_name.get(name).copied()
    }

    /// Finds a queue as users name it: with or without `root.`, or by the last part of a leaf's
    /// name if that is unique.
    pub fn find(&self, name: &str) -> Option<QueueId> {
        match name.strip_prefix("root.") {
            Some(path) => self.get(path),
            None => self.get(name).or_else(|| *self.by_short_name.get(name)?),
        }
    }

    /// The path from `id` up, without the queues that are on the path from `other` too.
    pub fn path_not_shared_with(
        &self,
        id: QueueId,
        other: Option<QueueId>,
    ) -> impl Iterator<Item = QueueId> {
        self.path(id)
            .take_while(move |&id| other.is_none_or(|other| self.path(other).all(|it| it != id)))
    }

    /// `id`, its parent, and so on up to the root.
    pub fn path(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }
}

/// Checks the names of queues that are to join `existing` others, and sorts parents before children.
fn sorted_names<'a>(
    names: impl Iterator<Item = &'a str>,
    existing: usize,
) -> Result<Vec<QueueName>, Invalid> {
    let paths: BTreeSet<Vec<_>> =
        names.filter(|&it| it != "root").map(|it| it.split('.').collect()).collect();
    within("the number of queues", existing + paths.len(), 0..=QUEUES_MAX)?;
    let checked = |path: Vec<&str>| {
        let name: QueueName = path.join(".").parse()?;
        within(&format!("the depth of queue {name}"), path.len(), 1..=DEPTH_MAX)?;
        match path[0] == "root" || path.contains(&"") {
            true => Err(Invalid(format!(
                "queue {name}: a name cannot start with root or have an empty part"
            ))),
            false => Ok(name),
        }
    };
    paths.into_iter().map(checked).collect()
}
