//! Builds the answer to an agent's poll: the containers that its node should be running.

use std::collections::BTreeMap;

use heddle_api::agent::{Assignment, NodeAssignments, Poll, Program, StopOrder};
use heddle_api::limits::VOLUME_DELETIONS_MAX;
use heddle_api::{ApplicationId, ComponentName, ContainerId, Resources};

use crate::{AskId, Container, ContainerRole, Node, SpecVersion, State};

/// The shortest interval at which agents are asked to report containers' usage.
const USAGE_MS_MIN: u64 = 900;
/// The most container usage samples that the leader receives per millisecond. In a larger cluster
/// the reporting interval grows instead.
const USAGES_PER_MS_MAX: u64 = 10;

/// Containers with the same key share one `Program` in the answer to a poll.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ProgramKey<'a> {
    Ask(AskId, Option<ContainerId>),
    Instances(ApplicationId, ComponentName, SpecVersion, &'a Resources),
}

impl State {
    /// True if `poll` should be answered now, rather than held open.
    pub fn has_orders(&self, poll: &Poll) -> bool {
        self.polling_node(poll).is_none_or(|node| {
            let newest = self.containers_on(&poll.name).next_back();
            poll.hurried
                || self.needs_full_sync(poll, node)
                || newest
                    .is_some_and(|container| container.order_index() > self.index_seen_by(poll))
        })
    }

    /// The answer to `poll`. `None` if the node is not registered with this agent's incarnation.
    pub fn orders(&self, poll: &Poll, hold_ms: u64) -> Option<NodeAssignments> {
        let complete = self.needs_full_sync(poll, self.polling_node(poll)?);
        let seen = self.index_seen_by(poll);
        let newest_first = self.containers_on(&poll.name).rev();
        let (mut programs, mut program_indexes) = (Vec::new(), BTreeMap::new());
        let mut containers = Vec::new();
        for container in newest_first.take_while(|each| complete || each.order_index() > seen) {
            let Some(placed_index) = container.launched_index else { continue };
            // An ask's containers share a program, unless each was launched with its own.
            // So do the instances that are launched from one version of a component.
            let key = match self.instance_in(container) {
                Some((service, name)) => {
                    let version = service.instances[&name].spec_version;
                    ProgramKey::Instances(
                        container.id.application(),
                        name.component,
                        version,
                        &container.resources,
                    )
                }
                None => ProgramKey::Ask(
                    container.ask(),
                    container.launch.as_ref().map(|_| container.id),
                ),
            };
            let is_to_start = placed_index > seen
                && container.stop.is_none()
                && self.agent_can_run(poll, container);
            let program = is_to_start.then(|| {
                *program_indexes.entry(key).or_insert_with(|| {
                    programs.push(self.program(container));
                    programs.len() - 1
                })
            });
            containers.push(Assignment {
                id: container.id,
                placed_index,
                program,
                task_index: container.task.index,
                task_attempt: container.task.attempt,
                signals: container.signals.iter().map(|it| (it.index, it.signal)).collect(),
                stop: container.stop_order(),
                watch: self.instance_watch(container),
            });
        }
        containers.reverse();
        containers.extend(self.orders_for_orphans(poll).take_while(|_| complete));
        let has_ended = |&id: &_| self.application(id).is_none_or(|it| it.outcome.is_some());
        let ended = poll.lingering.iter().copied().filter(has_ended).collect();
        let usage_ms =
            USAGE_MS_MIN.max(self.indexes.running_containers.len() as u64 / USAGES_PER_MS_MAX);
        let stamp = self.stamp()?;
        let volumes_to_delete =
            self.volumes_to_delete(&poll.name).take(VOLUME_DELETIONS_MAX).collect();
        let notice = self.node(&poll.name)?.out_of_service_notice();
        Some(NodeAssignments {
            stamp,
            complete,
            containers,
            programs,
            ended,
            hold_ms,
            usage_ms,
            volumes_to_delete,
            notice,
            shard_count: Some(self.topology().shard_ids().end),
        })
    }

    /// Lists the node's orphaned containers with an order to stop, so that the agent reports on
    /// each one even if it never started it.
    fn orders_for_orphans(&self, poll: &Poll) -> impl Iterator<Item = Assignment> {
        let orphans =
            self.orphans_on(&poll.name).filter(|(.., it)| it.incarnation == poll.incarnation);
        orphans.map(|(_, id, orphan)| Assignment {
            id,
            placed_index: orphan.launched_index,
            program: None,
            task_index: orphan.instance.number,
            task_attempt: 0,
            signals: Vec::new(),
            stop: Some(StopOrder::ORPHANED),
            watch: None,
        })
    }

    /// True if the polling agent has the abilities that `container` needs. A node may have been
    /// downgraded since the container was placed. Its agent then gets no program that it would
    /// misread, and reports the container as lost.
    fn agent_can_run(&self, poll: &Poll, container: &Container) -> bool {
        match &container.launch {
            Some(launch) => launch.required_abilities().is_subset(&poll.abilities),
            None => self
                .ask(container.ask())
                .is_none_or(|ask| ask.spec.selector.abilities.is_subset(&poll.abilities)),
        }
    }

    fn polling_node(&self, poll: &Poll) -> Option<&Node> {
        self.node(&poll.name).filter(|node| node.agent.incarnation == poll.incarnation)
    }

    /// The log index up to which the agent has acted. After a rebuild this covers every earlier
    /// epoch, since a container from before the rebuild may have run already and must not be
    /// started.
    fn index_seen_by(&self, poll: &Poll) -> u64 {
        let past = self.metadata.rebuilt.map_or(0, |(_, index)| index - 1);
        poll.stamp.map_or(0, |stamp| stamp.index).max(past)
    }

    fn needs_full_sync(&self, poll: &Poll, node: &Node) -> bool {
        poll.in_doubt || self.index_seen_by(poll) < node.full_sync_index
    }

    fn program(&self, container: &Container) -> Program {
        if let Some(program) = self.instance_program(container) {
            return program;
        }
        let ask = self.ask(container.ask()).expect("it stays while its containers run");
        let (application, spec) = (self.application_of(ask), &ask.spec);
        let mut variables =
            vec![("HEDDLE_TASK_COUNT", spec.total_tasks.unwrap_or(spec.tasks).to_string())];
        variables.extend(spec.name.as_ref().map(|name| ("HEDDLE_ASK", name.to_string())));
        if let Some(master) =
            application.master.as_ref().filter(|_| spec.role == ContainerRole::Master)
        {
            variables.extend([
                ("APP_SUBMIT_TIME_ENV", application.submitted_at.to_string()),
                ("MAX_APP_ATTEMPTS", master.spec.max_attempts.to_string()),
                ("APPLICATION_WEB_PROXY_BASE", format!("/proxy/{}", application.id)),
            ]);
        }
        let mut launch =
            container.launch.clone().or(spec.launch.clone()).expect("it has been launched");
        if !launch.master_files.is_empty() {
            launch = launch.with_master_files(application.ask.spec.launch.as_deref()).into();
        }
        Program {
            user: application.user.clone(),
            secret: self.application_secret(application.id),
            seal: (spec.role == ContainerRole::Master)
                .then(|| self.metadata.secret.seal(container.id)),
            launch,
            facts: variables.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            resources: spec.resources.with_at_least_one_vcore(),
            secret_files: BTreeMap::new(),
            templating: None,
            image: None,
            gang: ask.gang_layout().cloned(),
        }
    }
}
