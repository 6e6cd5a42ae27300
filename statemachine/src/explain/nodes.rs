//! Obstacles among the nodes: none of the right kind, or none with room.

use std::collections::BTreeMap;

use heddle_api::{ApplicationId, NodeName, Obstacle, Reason, Resources};

use super::{Explainer, first_of, need, obstacle};
use crate::{Affinity, Application, Neighbourhood, Node, QueueId, Selector};

/// Some nodes, measured in one size of task.
#[derive(Clone, Default)]
pub(super) struct Survey<'a> {
    nodes: usize,
    /// How many tasks they could run if they were empty, in what is free, and in what is free and
    /// not being kept for someone.
    fit_if_empty: u64,
    fit_in_free: u64,
    fit_in_offered: u64,
    largest: Resources,
    most_free: Resources,
    /// One that free room is being kept for.
    holder: Option<(&'a NodeName, &'a Application)>,
}

impl<'a> Explainer<'a> {
    pub(super) fn no_fitting_node(&self, application: &'a Application) -> Option<Obstacle> {
        let (totals, survey) = (self.state.node_totals(), self.common_survey(application));
        if totals.running == 0 {
            let detail = format!(
                "no node is running ({} unhealthy, {} lost, {} shut down)",
                totals.unhealthy, totals.lost, totals.shut_down
            );
            return obstacle(Reason::NoNodes, detail, "Start an agent, or see `heddle node list`.");
        }
        if survey.nodes == 0 {
            let mut wanted = describe(&application.job.spec.selector);
            if self.state.declared_labels().any(|label| self.state.is_exclusive(label)) {
                wanted.push("is without an exclusive label that it does not ask for".into());
            }
            let wanted = wanted.join(" and ");
            let detail = format!("none of the {} running nodes {wanted}", totals.running);
            return obstacle(Reason::NoMatchingNode, detail, "It starts when such a node joins.");
        }
        let shortfall = match survey.fit_if_empty {
            0 => format!("the largest node that it may use has {}", survey.largest),
            fit if fit < application.job.batch().into() => {
                format!(
                    "the {} nodes that it may use could run {fit} if they were empty",
                    survey.nodes
                )
            }
            _ => return None,
        };
        let detail = format!("{}, and {shortfall}", need(application));
        obstacle(Reason::TooLarge, detail, "Ask for less, or add nodes that are large enough.")
    }

    pub(super) fn no_free_node(&self, application: &'a Application) -> Option<Obstacle> {
        let (spec, batch) = (&application.job.spec, u64::from(application.job.batch()));
        let survey = self.common_survey(application);
        if survey.fit_in_free < batch {
            return self.no_room(application, &survey);
        }
        if let Some((node, holder)) = survey.holder.filter(|_| survey.fit_in_offered < batch) {
            let detail = format!("the free room on {node} is being kept for {}", holder.id);
            return obstacle(
                Reason::Reserved,
                detail,
                "That one is ahead in line, and this one can use what it leaves.",
            );
        }
        let until = application.ready_at + self.state.queues().policy.locality_delay_ms;
        let is_choosy = until > self.now && !spec.preference.is_empty();
        if is_choosy
            && self.survey(application, |it| spec.preference.includes(it)).fit_in_offered < batch
        {
            let detail =
                format!("{}, which is not free on the nodes that it prefers", need(application));
            let left = (until - self.now) as f64 / 1000.0;
            return obstacle(
                Reason::PreferredNodes,
                detail,
                format!("In {left:.1} s it will take any node."),
            );
        }
        self.affinity(application, |node| !is_choosy || spec.preference.includes(node))
    }

    fn no_room(&self, application: &Application, survey: &Survey<'_>) -> Option<Obstacle> {
        let Survey { nodes, most_free, fit_in_free, .. } = survey;
        let room = match application.job.batch() {
            1 => format!("the emptiest of the {nodes} nodes that it may use has {most_free} free"),
            _ => format!("the {nodes} nodes that it may use have room for {fit_in_free}"),
        };
        let leaf = self.state.leaf_of(application);
        let used = self.state.queue_load(&application.queue).used;
        let standing = format!("queue {} uses {used} and {}", application.queue, self.due_to(leaf));
        let held = application
            .hold
            .as_ref()
            .and_then(|hold| Some(first_of(hold.nodes.keys().next()?, hold.nodes.len())));
        let remedy = match held {
            Some(nodes) => format!("Room is being kept for it on {nodes} as containers end."),
            None => "It starts when containers end and its turn comes, or nodes are added.".into(),
        };
        obstacle(Reason::NoRoom, format!("{}, and {room}; {standing}", need(application)), remedy)
    }

    fn due_to(&self, leaf: QueueId) -> String {
        let Some(shares) = self.fair_shares.get_or_init(|| self.state.fair_shares(self.shares()))
        else {
            return format!("is guaranteed {}", self.shares().guarantee[leaf].rounded_down());
        };
        let (share, settings) = (shares[leaf].rounded_down(), &self.state.queues()[leaf].settings);
        match settings.preempt_threshold * 100.0 {
            percent if settings.preempt && percent < 100.0 => {
                format!("has a fair share of {share}, of which it preempts for {percent:.0}%")
            }
            _ => format!("has a fair share of {share}"),
        }
    }

    fn affinity(
        &self,
        application: &'a Application,
        consider: impl Fn(&Node) -> bool,
    ) -> Option<Obstacle> {
        let spec = &application.job.spec;
        let mut culprit = spec.affinities.first()?;
        let (mut neighbourhood, mut placed) = (Neighbourhood::of(application, self.state), 0);
        let nodes = self
            .state
            .nodes(..)
            .filter(|node| consider(node) && spec.selector.admits(node, self.state));
        let mut nodes: Vec<_> = nodes.map(|node| (self.offered(node, application), node)).collect();
        // In the scheduler's order, since where a gang's first task goes decides the rest.
        nodes.sort_by(|one, other| other.0.cmp(&one.0));
        for (offered, node) in nodes {
            for _ in 0..spec.resources.count_in(&offered) {
                if let Some(affinity) = neighbourhood.objection(node) {
                    culprit = affinity;
                    break;
                }
                neighbourhood.add_own(node);
                placed += 1;
                if placed == application.job.batch() {
                    return None;
                }
            }
        }
        let Affinity { together, tag, scope } = culprit;
        let others =
            tag.as_ref().map_or("its own tasks".into(), |tag| format!("tasks tagged {tag:?}"));
        let rule =
            format!("must {}share a {scope} with {others}", if *together { "" } else { "not " });
        let detail = format!("{}, and {rule}, which leaves room for {placed}", need(application));
        let is_running =
            |id: ApplicationId| self.state.running_containers(id.containers()).next().is_some();
        let remedy = match tag.as_ref().filter(|_| *together) {
            Some(tag)
                if !self.state.tagged(tag).any(|id| id == application.id || is_running(id)) =>
            {
                "Nothing with that tag is running. It starts when something is.".into()
            }
            _ => format!(
                "It starts when such a {scope} has room. If none ever can, ask for less or add nodes."
            ),
        };
        obstacle(Reason::Affinity, detail, remedy)
    }

    /// An application that holds nothing sees what others like it see.
    fn common_survey(&self, application: &'a Application) -> Survey<'a> {
        let spec = &application.job.spec;
        if application.hold.is_some() {
            return self.survey(application, |_| true);
        }
        let mut surveys = self.surveys.borrow_mut();
        surveys
            .entry((&spec.selector, &spec.resources))
            .or_insert_with(|| self.survey(application, |_| true))
            .clone()
    }

    fn survey(&self, application: &'a Application, consider: impl Fn(&Node) -> bool) -> Survey<'a> {
        let spec = &application.job.spec;
        let (task, mut survey) = (&spec.resources, Survey::default());
        // One that the task fits in, or else the one that lacks the fewest kinds of resource.
        let closer = |best: Resources, other: Resources| {
            let enough = |room: &Resources| {
                task.amounts().filter(|&(name, n)| room.amount(name) >= n).count()
            };
            std::cmp::max_by_key(best, other, |room| (enough(room), room.clone()))
        };
        for node in self
            .state
            .nodes(..)
            .filter(|node| consider(node) && spec.selector.admits(node, self.state))
        {
            let free = self.state.room_on(node);
            let (in_free, in_offered) =
                (task.count_in(&free), task.count_in(&self.offered(node, application)));
            survey.nodes += 1;
            survey.fit_if_empty += task.count_in(&node.agent.capacity);
            survey.fit_in_free += in_free;
            survey.fit_in_offered += in_offered;
            if in_offered < in_free {
                survey.holder = self
                    .others_holding(node, application)
                    .next()
                    .map(|(it, _)| (&node.agent.name, it));
            }
            survey.largest = closer(survey.largest, node.agent.capacity.clone());
            survey.most_free = closer(survey.most_free, free);
        }
        survey
    }

    fn offered(&self, node: &Node, to: &Application) -> Resources {
        let held = self
            .others_holding(node, to)
            .map(|(it, tasks)| it.job.spec.resources.times(tasks.into()));
        held.fold(self.state.room_on(node), |room, held| room.saturating_sub(&held))
    }

    fn others_holding(
        &self,
        node: &Node,
        than: &Application,
    ) -> impl Iterator<Item = (&'a Application, u32)> {
        let held = self.held.get_or_init(|| {
            let mut held = BTreeMap::<_, Vec<_>>::new();
            for holder in self.state.holders() {
                for (node, &tasks) in holder.hold.iter().flat_map(|hold| &hold.nodes) {
                    held.entry(node).or_default().push((holder, tasks));
                }
            }
            held
        });
        held.get(&node.agent.name)
            .into_iter()
            .flatten()
            .copied()
            .filter(|(holder, _)| holder.id != than.id)
    }
}

fn describe(Selector { nodes, racks, labels, attributes }: &Selector) -> Vec<String> {
    let wishes = [
        nodes.first().map(|first| {
            format!("is named {}", first_of(first, nodes.len()).replace(" and ", " or "))
        }),
        racks.first().map(|first| {
            format!("is in rack {}", first_of(first, racks.len()).replace(" and ", " or "))
        }),
    ];
    let labels = labels.iter().map(|label| format!("has the label {label}"));
    let attributes = attributes.iter().map(|(name, value)| format!("has {name}={value:?}"));
    wishes.into_iter().flatten().chain(labels).chain(attributes).collect()
}
