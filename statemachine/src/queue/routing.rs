//! Chooses an application's queue.

use heddle_api::{Invalid, QueueName, quoted};

use super::values::SettingsReader;
use super::{QueueId, QueueTree, ROOT, Settings};
use crate::{Caller, Rejection};

const VARIABLES: [&str; 5] = ["%user", "%primary_group", "%secondary_group", "%name", "%specified"];
/// A submission may create a leaf queue and its parent, but no more.
const LEVELS_CREATED_MAX: usize = 2;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct PlacementRule {
    number: usize,
    user: Option<String>,
    group: Option<String>,
    name: Option<String>,
    /// `None` refuses the application.
    queue: Option<String>,
    /// How many levels of queues the rule may create: none, the leaf, or its parent too.
    levels_created_max: usize,
}

pub(crate) enum QueueChoice {
    Existing(QueueId),
    /// A leaf that is yet to be created.
    Create(QueueName),
}

impl PlacementRule {
    pub fn parse(number: usize, settings: Settings) -> Result<Self, Invalid> {
        let mut reader = SettingsReader::new(format!("rule {number}"), settings);
        let mut text = |key| reader.parse_with(key, |text| Ok(text.to_owned()));
        let (user, group, name, queue) =
            (text("user")?, text("group")?, text("name")?, text("queue")?);
        let reject = reader.flag("reject")? == Some(true);
        let levels = [("false", 0), ("leaf", 1), ("true", LEVELS_CREATED_MAX)];
        let create = reader.choice("create", &levels)?.unwrap_or(LEVELS_CREATED_MAX);
        if reject == queue.is_some() {
            return Err(reader.error("give it either a queue or reject = true"));
        }
        reader.finish().map(|()| Self {
            number,
            user,
            group,
            name,
            queue,
            levels_created_max: create,
        })
    }

    /// Rejects a rule that could never work, since that must be a typing mistake.
    pub fn check(&self, tree: &QueueTree) -> Result<(), Invalid> {
        let Some(queue) = &self.queue else { return Ok(()) };
        let refuse = |why: String| {
            Err(Invalid(format!("rule {}: queue {} {why}", self.number, quoted(queue))))
        };
        if VARIABLES.iter().fold(queue.clone(), |text, it| text.replace(it, "x")).contains('%') {
            return refuse(format!("has a variable other than {}", VARIABLES.join(", ")));
        }
        if !queue.contains('%') && tree.find_or_allow_leaf(queue, LEVELS_CREATED_MAX).is_none() {
            return refuse("is not a leaf, and cannot be created".into());
        }
        Ok(())
    }

    pub fn uses_groups(&self) -> bool {
        self.group.is_some() || self.queue.as_ref().is_some_and(|queue| queue.contains("_group"))
    }

    fn applies_to(&self, caller: &Caller, name: &str) -> bool {
        self.user.as_ref().is_none_or(|user| user == "*" || user == caller.user.as_str())
            && self.group.as_ref().is_none_or(|group| caller.groups.contains(group))
            && self.name.as_ref().is_none_or(|wanted| wanted == "*" || wanted == name)
    }
}

impl QueueTree {
    pub(crate) fn route(
        &self,
        caller: &Caller,
        name: &str,
        asked: Option<&QueueName>,
    ) -> Result<QueueChoice, Rejection> {
        // YARN's clients send `default` when their user has named nothing.
        let specified = asked.filter(|asked| **asked != QueueName::default_queue());
        let rules = self.rules.iter().filter(|_| specified.is_none() || self.policy.rules_override);
        for rule in rules.filter(|rule| rule.applies_to(caller, name)) {
            let Some(pattern) = &rule.queue else {
                return Err(Rejection::RefusedByRule {
                    rule: rule.number,
                    user: caller.user.clone(),
                });
            };
            let candidates = expand_queue_pattern(pattern, caller, name, specified);
            // Of several groups, one whose queue exists is better than a new queue.
            let reach =
                |create| candidates.iter().find_map(|queue| self.find_or_allow_leaf(queue, create));
            if let Some(route) = reach(0).or_else(|| reach(rule.levels_created_max)) {
                return Ok(route);
            }
        }
        let queue = asked.cloned().unwrap_or_else(QueueName::default_queue);
        self.find_or_allow_leaf(queue.as_str(), LEVELS_CREATED_MAX)
            .ok_or_else(|| self.leaf_lookup_rejection(queue))
    }

    pub fn leaf_lookup_rejection(&self, queue: QueueName) -> Rejection {
        let mut same_short_name = self
            .depth_first()
            .filter(|(_, it)| it.is_leaf() && it.name.last_segment() == queue.as_str());
        match (self.find(queue.as_str()), same_short_name.next()) {
            (Some(_), _) => Rejection::NotALeaf { queue },
            (None, Some((_, one))) => {
                Rejection::AmbiguousQueue { example: one.name.clone(), queue: queue.clone() }
            }
            (None, None) => Rejection::UnknownQueue { queue: queue.clone() },
        }
    }

    /// Finds the leaf queue `name`, or allows it to be created if that adds at most `create`
    /// levels.
    fn find_or_allow_leaf(&self, name: &str, create: usize) -> Option<QueueChoice> {
        if let Some(id) = self.find(name) {
            return self[id].is_leaf().then_some(QueueChoice::Existing(id));
        }
        let name: QueueName = name.strip_prefix("root.").unwrap_or(name).parse().ok()?;
        let missing = name.self_and_ancestors().take_while(|name| self.get(name).is_none()).count();
        let nearest = name.self_and_ancestors().find_map(|name| self.get(name)).unwrap_or(ROOT);
        // A parent that was created on demand uses `create_children` of its nearest declared
        // ancestor.
        let declared =
            self.path(nearest).find(|&id| self.config.queues.contains_key(self[id].name.as_str()));
        let allowed =
            !self[nearest].is_leaf() && self[declared.unwrap_or(ROOT)].settings.create_children;
        (allowed && missing <= create).then_some(QueueChoice::Create(name))
    }
}

/// The names that `pattern` may stand for: none if a variable has no value, and several for a
/// caller with several secondary groups.
fn expand_queue_pattern(
    pattern: &str,
    caller: &Caller,
    name: &str,
    specified: Option<&QueueName>,
) -> Vec<String> {
    // A dot would add a level, and a percent sign another variable.
    let part = |text: &str| text.replace('.', "_dot_").replace('%', "_");
    let mut groups = caller.groups.iter().map(|group| part(group));
    let values: [Vec<String>; 5] = [
        vec![part(&caller.user.for_queue_name())],
        groups.next().into_iter().collect(),
        groups.collect(),
        vec![part(name)],
        specified.iter().map(ToString::to_string).collect(),
    ];
    let used = VARIABLES.iter().zip(values).filter(|(variable, _)| pattern.contains(**variable));
    used.fold(vec![pattern.to_owned()], |names, (variable, values)| {
        names
            .iter()
            .flat_map(|name| values.iter().map(|value| name.replace(variable, value)))
            .collect()
    })
}
