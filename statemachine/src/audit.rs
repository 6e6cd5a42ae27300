//! Recounts, slowly and from the records alone, all that the indexes and counters claim.
//!
//! It shares no code with `indexes.rs`, so that one mistake cannot hide in both.

use std::collections::BTreeSet;

use heddle_api::{ApplicationState, NodeState};

use crate::indexes::Indexes;
use crate::{Application, EventKind, Load, ROOT, State};

impl State {
    /// For tests and simulations.
    ///
    /// # Panics
    /// At the first thing that does not add up.
    pub fn audit(&self) {
        let mut expected = Indexes::default();
        self.recount_nodes(&mut expected);
        self.recount_containers(&mut expected);
        self.recount_applications(&mut expected);
        assert_eq!(self.indexes, expected);
        self.receipts.audit();

        let tally = self.tally();
        let ended = tally.succeeded + tally.failed + tally.killed;
        assert_eq!(tally.submitted, ended + self.load().applications(), "the tally");
        for event in self.events() {
            let kept = match event.kind {
                EventKind::ApplicationSubmitted(id)
                | EventKind::ApplicationStarted(id)
                | EventKind::ApplicationFinished(id) => self.application(id).is_some(),
                EventKind::ContainerStarted(id) | EventKind::ContainerEnded(id) => {
                    self.container(id).is_some()
                }
            };
            assert!(kept, "{event:?} is unpublished, and its subject is forgotten");
        }
    }

    fn recount_nodes(&self, expected: &mut Indexes) {
        for node in self.nodes(..).filter(|node| node.is_running()) {
            expected.nodes.running += 1;
            expected.nodes.capacity += &node.agent.capacity;
        }
        let count = |state| self.nodes(..).filter(|node| node.state == state).count() as u64;
        expected.nodes.unhealthy = count(NodeState::Unhealthy);
        expected.nodes.lost = count(NodeState::Lost);
        expected.nodes.shut_down = count(NodeState::Shutdown);
    }

    fn recount_containers(&self, expected: &mut Indexes) {
        for container in self.containers(..) {
            let id = container.id;
            let application = self.application(id.application()).expect("a container's owner");
            if let Some(end) = &container.end {
                expected.ended_containers.insert((end.event, id));
                continue;
            }
            let node = self.node(&container.node).expect("a container's node");
            assert!(node.is_present(), "{id} runs on a node that is gone");
            assert_eq!(node.agent.incarnation, container.incarnation, "{id}");
            let ending = container.stop.is_some() && container.preempted().is_none();
            assert_eq!(ending, application.abort.is_some(), "{id}");
            expected.running.insert(id);
            let tenants = expected.tenants.entry(container.node.clone()).or_default();
            tenants.used += &container.resources;
            tenants.containers.insert((container.order_index(), id));
        }
    }

    fn recount_applications(&self, expected: &mut Indexes) {
        for application in self.applications(..) {
            let (id, counts) = (application.id, application.job.counts());
            let running = self.containers(id.containers()).filter(|each| each.end.is_none());
            let warned = self.running_containers(id.containers()).filter_map(|it| it.preempted());
            assert_eq!(warned.count(), application.preempting as usize, "warnings of {id}");
            let tasks: Vec<_> = running.map(|container| container.task.index).collect();
            assert_eq!(tasks.len(), counts.running as usize, "running tasks of {id}");
            assert_eq!(tasks.len(), BTreeSet::from_iter(&tasks).len(), "a task of {id} runs twice");
            assert!(counts.cancelled == 0 || application.abort.is_some(), "{id} lost a task");
            assert_eq!(application.outcome.is_some(), counts.running + counts.waiting == 0, "{id}");

            if let Some(outcome) = &application.outcome {
                expected.ended_applications.insert((outcome.event, id));
                continue;
            }
            if let (Some(at), None) = (application.expires_at, &application.abort) {
                expected.deadlines.insert((at, id));
            }
            self.add_to(&mut expected.cluster_load, application);
            self.recount_membership(expected, application);
        }
    }

    fn recount_membership(&self, expected: &mut Indexes, application: &Application) {
        let (id, user, leaf) = (application.id, &application.user, self.leaf_of(application));
        assert!(self.queues[leaf].is_leaf(), "{id} is in a parent queue");
        for queue in self.queues.path(leaf).filter(|&queue| queue != ROOT) {
            self.add_to(
                expected.queue_loads.entry(self.queues[queue].name.clone()).or_default(),
                application,
            );
        }
        let users = expected.user_loads.entry(application.queue.clone()).or_default();
        self.add_to(users.entry(user.clone()).or_default(), application);
        self.add_to(expected.user_totals.entry(user.clone()).or_default(), application);
        expected.tagged.extend(application.tags.iter().map(|tag| (tag.clone(), id)));
        expected.holders.extend(application.hold.as_ref().map(|_| id));
        for &prerequisite in &application.after {
            assert!(self.applications[&prerequisite].outcome.is_none(), "{id} waits in vain");
            expected.dependents.insert((prerequisite, id));
        }
    }

    fn add_to(&self, load: &mut Load, application: &Application) {
        match application.state() {
            ApplicationState::Accepted => load.applications_accepted += 1,
            _ => load.applications_running += 1,
        }
        for container in self.containers(application.id.containers()) {
            if container.end.is_none() {
                load.containers_running += 1;
                load.used += &container.resources;
            }
        }
        let waiting = u64::from(application.ready_tasks());
        let wanted = application.job.spec.resources.times(waiting);
        load.containers_waiting += waiting;
        load.waiting_memory_mb += u128::from(wanted.memory_mb);
        load.waiting_vcores += u128::from(wanted.vcores);
    }
}
