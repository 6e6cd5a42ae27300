//! Checks the state's indexes and counters by recomputing them, slowly, from the records alone.
//!
//! This module shares no code with `indexes.rs`, so that one mistake cannot hide in both.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{ApplicationState, NodeState, Resources};

use crate::indexes::Indexes;
use crate::{Application, ContainerRole, Load, OutboxEventKind, ROOT, State, Timer};

impl State {
    /// Checks every index, counter and invariant of the state. This is slow, and is meant for tests
    /// and simulations.
    ///
    /// # Panics
    /// At the first inconsistency.
    pub fn audit(&self) {
        let mut expected = Indexes::default();
        self.recount_nodes(&mut expected);
        self.recount_containers(&mut expected);
        self.recount_applications(&mut expected);
        self.recount_schedules_and_notices(&mut expected);
        expected.services = self.audit_services();
        // The partitions' totals are checked through the queries that read them.
        expected.partitions = self.indexes.partitions.clone();
        assert_eq!(self.indexes, expected);
        self.audit_partitions();
        self.receipts.audit();

        let tally = self.counters();
        let ended = tally.succeeded + tally.failed + tally.killed;
        assert_eq!(tally.submitted, ended + self.load().applications(), "the cluster's counters");
        for event in self.outbox_events() {
            let kept = match event.kind {
                OutboxEventKind::ApplicationSubmitted(id)
                | OutboxEventKind::ApplicationStarted(id)
                | OutboxEventKind::ApplicationUpdated(id, ..)
                | OutboxEventKind::MasterRegistered(id)
                | OutboxEventKind::ApplicationFinished(id) => self.application(id).is_some(),
                OutboxEventKind::ContainerStarted(id)
                | OutboxEventKind::ContainerMoved(id)
                | OutboxEventKind::ContainerEnded(id) => self.container(id).is_some(),
            };
            assert!(kept, "{event:?} is unpublished, and its subject is forgotten");
        }
    }

    fn recount_schedules_and_notices(&self, expected: &mut Indexes) {
        let active = self.applications(..).filter(|it| it.outcome.is_none());
        let mut holders =
            Vec::from_iter(active.filter_map(|it| it.scheduled.as_ref()?.inputs_holder));
        for schedule in self.schedules(..) {
            let (id, submission) = (&schedule.id, &schedule.spec.submission);
            let is_going = |&run| self.application(run).is_some_and(|it| it.outcome.is_none());
            assert!(schedule.running.iter().all(is_going), "{id} counts an ended run");
            expected
                .deadlines
                .extend(schedule.due_at().map(|at| (at, Timer::Schedule(id.clone()))));
            *expected.schedules_by_user.entry(id.user.clone()).or_default() += 1;
            *expected.pending_bytes_by_user.entry(id.user.clone()).or_default() +=
                submission.ask.bytes();
            holders.extend(submission.id);
        }
        holders.into_iter().for_each(|id| *expected.inputs_holders.entry(id).or_default() += 1);
        for unsent in self.notices(..) {
            expected.deadlines.insert((unsent.next_try_at, Timer::Notice(unsent.number)));
            *expected.notices_by_user.entry(unsent.notice.user.clone()).or_default() += 1;
        }
    }

    fn recount_nodes(&self, expected: &mut Indexes) {
        for node in self.nodes(..) {
            let name = &node.agent.name;
            assert_eq!(
                node.state,
                node.derived_state(self.containers_on(name).next().is_none()),
                "{name}"
            );
            expected.nodes.present += u64::from(node.is_present());
            if node.is_running() {
                expected.nodes.capacity += &node.agent.capacity;
                *expected
                    .node_sizes
                    .entry(crate::capacity::without_disk(&node.agent.capacity))
                    .or_default() += 1;
            } else if node.is_present() {
                expected.unschedulable_nodes.insert(name.clone());
            }
            let deadline = node.drain.and_then(|drain| drain.deadline);
            expected.deadlines.extend(deadline.map(|at| (at, Timer::DrainDeadline(name.clone()))));
            expected.nodes_by_state_change.insert((node.state_index, name.clone()));
            expected.departed_nodes.extend(node.departed_at().map(|at| (at, name.clone())));
        }
        for (name, removed) in &self.removed_nodes {
            let is_needed =
                removed.refused.is_some() || self.indexes.ended_count_by_node.contains_key(name);
            assert!(is_needed && self.node(name).is_none(), "{name} is kept as removed");
            let until = removed.refused.map(|refused| refused.until);
            expected.deadlines.extend(until.map(|at| (at, Timer::RefusalEnd(name.clone()))));
        }
        for name in self
            .asks_with_reservations()
            .flat_map(|ask| &ask.reservation)
            .flat_map(|reservation| reservation.nodes.keys())
        {
            assert!(
                self.node(name).is_some(),
                "capacity is reserved on {name}, which has been removed"
            );
        }
        let count =
            |index| self.nodes(..).filter(|it| it.state == NodeState::ALL[index]).count() as u64;
        expected.nodes.by_state = std::array::from_fn(count);
    }

    fn audit_partitions(&self) {
        let mut rebuilt = self.clone();
        rebuilt.indexes.partitions.waiting.clear();
        rebuilt.rebuild_partitions();
        let mut loads = BTreeMap::<_, (Resources, u64, u64)>::new();
        for application in self.applications(..).filter(|it| it.outcome.is_none()) {
            let key = |partition| (&application.queue, &application.user, partition);
            for ask in self.asks_of(application) {
                rebuilt.indexes.partitions.add_ask(application, ask);
                let partition = self.partitions_for(&ask.spec).swap_remove(0);
                loads.entry(key(partition)).or_default().2 += u64::from(ask.ready());
            }
            for container in self.running_containers(application.id.containers()) {
                let partition = self.partition_of(&self.nodes[&container.node]);
                let (used, running, _) = loads.entry(key(partition)).or_default();
                (*used, *running) = (used.plus(&container.resources), *running + 1);
            }
        }
        assert_eq!(self.indexes.partitions, rebuilt.indexes.partitions);
        for ((queue, user, partition), expected) in &loads {
            let Load { used, containers_running, containers_waiting, .. } =
                self.user_load_in(queue, user, partition);
            assert_eq!(
                (used, containers_running, containers_waiting),
                *expected,
                "{user} in {queue}"
            );
        }
        for partition in self.partitions() {
            let nodes =
                self.nodes(..).filter(|it| it.is_running() && self.partition_of(it) == partition);
            let capacity = nodes.fold(Resources::default(), |sum, it| sum.plus(&it.agent.capacity));
            assert_eq!(self.capacity_in(&partition), capacity, "partition {partition}");
            let inside = loads.iter().filter(|(key, _)| key.2 == partition);
            let used = inside.fold(Resources::default(), |sum, (_, it)| sum.plus(&it.0));
            assert_eq!(self.used_in(ROOT, &partition), used, "partition {partition}");
        }
    }

    fn recount_containers(&self, expected: &mut Indexes) {
        for container in self.containers(..) {
            let id = container.id;
            let application = self.application(id.application()).expect("a container's owner");
            if let Some(end) = &container.end {
                assert!(self.node_url(&container.node).is_some(), "{id} has lost its node's URL");
                expected.ended_containers.insert((end.event_sequence, id));
                *expected.ended_count_by_node.entry(container.node.clone()).or_default() += 1;
                continue;
            }
            let node = self.node(&container.node).expect("a container's node");
            assert!(node.is_present(), "{id} runs on a node that is gone");
            assert_eq!(node.agent.incarnation, container.incarnation, "{id}");
            assert!(container.stop.is_some() || application.is_active(), "{id} is left running");
            assert!(
                container.stop.is_none() || container.launched_index.is_some(),
                "{id} has nobody to stop it"
            );
            assert!(self.ask(container.ask()).is_some(), "{id} has lost its ask");
            expected.running_containers.insert(id);
            if container.role == ContainerRole::Instance && container.launched_index.is_none() {
                expected.unlaunched_instances.insert(id);
            }
            let on_node = expected.containers_by_node.entry(container.node.clone()).or_default();
            on_node.used += &container.resources;
            on_node.containers.insert((container.order_index(), id));
        }
    }

    fn recount_applications(&self, expected: &mut Indexes) {
        for application in self.applications(..) {
            let (id, counts) = (application.id, application.task_counts());
            self.recount_asks(expected, application);
            let is_job = application.is_job();
            assert!(
                !is_job || counts.cancelled == 0 || application.ending.is_some(),
                "{id} lost a task"
            );
            let is_done =
                counts.running + counts.waiting == 0 && (is_job || application.ending.is_some());
            assert_eq!(application.outcome.is_some(), is_done, "{id}");
            self.audit_master(application);
            self.audit_kept_spec(expected, application);
            self.audit_gang(application);
            if let Some(outcome) = &application.outcome {
                expected.ended_applications.insert((outcome.event_sequence, id));
                continue;
            }
            if let (Some(at), None) = (application.expires_at, &application.ending) {
                expected.deadlines.insert((at, Timer::Timeout(id)));
            }
            expected.deadlines.extend(application.requeue_at.map(|at| (at, Timer::Requeue(id))));
            expected
                .held_applications
                .extend((application.is_held && application.is_active()).then_some(id));
            expected.applications_on_hold += u64::from(application.is_on_hold);
            assert!(!application.is_on_hold || application.ask.ready() == 0, "{id} is on hold");
            assert!(
                application.ask.next_requeue().is_none_or(|at| application.requeue_at == Some(at)),
                "{id} would back off for ever"
            );
            self.recount_load(&mut expected.cluster_load, application);
            self.recount_queue_and_user_totals(expected, application);
        }
    }

    fn recount_asks(&self, expected: &mut Indexes, application: &Application) {
        let running = || self.containers(application.id.containers()).filter(|it| it.end.is_none());
        for ask in self.asks_of(application) {
            let (id, own) = (ask.id, || running().filter(|it| it.ask() == ask.id));
            let tasks: BTreeSet<_> = own().map(|container| container.task.index).collect();
            assert_eq!(
                [own().count(), tasks.len()],
                [ask.running() as usize; 2],
                "tasks of {id:?}"
            );
            assert_eq!(
                own().filter(|it| it.stop.is_some()).count(),
                ask.stopping as usize,
                "{id:?}"
            );
            assert!(id.is_first() || ask.running() + ask.waiting() > 0, "{id:?} is spent");
            expected.asks_with_reservations.extend(ask.reservation.as_ref().map(|_| id));
        }
        let mut load = Load::default();
        self.recount_load(&mut load, application);
        let load = Load { applications_accepted: 0, applications_running: 0, ..load };
        assert_eq!(application.load, load, "the load of {}", application.id);
    }

    fn audit_kept_spec(&self, expected: &mut Indexes, application: &Application) {
        let (id, Some(tasks)) = (application.id, application.job_tasks()) else { return };
        if let Some(outcome) = &application.outcome {
            assert!(
                self.unpublished_range().contains(&outcome.event_sequence),
                "{id} keeps its spec"
            );
            if let bytes @ 1.. = application.ask.spec.bytes() {
                *expected.pending_bytes_by_user.entry(application.user.clone()).or_default() +=
                    bytes;
            }
        }
        if application.is_job() && !tasks.is_truncated {
            let counts = application.task_counts();
            assert_eq!(
                [tasks.all.len(), tasks.failed.len(), tasks.unsuccessful.len()],
                [counts.total, counts.failed, counts.failed + counts.cancelled],
                "the kept indexes of {id}"
            );
        }
    }

    fn audit_gang(&self, application: &Application) {
        let (id, ask) = (application.id, &application.ask);
        let Some(gang) = &ask.gang else { return };
        let running = Vec::from_iter(self.running_containers(id.containers()));
        assert_eq!(gang.layout.is_some(), !running.is_empty(), "the layout of {id}");
        assert!([0, ask.spec.tasks].contains(&ask.ready()), "a part of {id} is ready");
        assert!(
            running.iter().all(|it| it.placed_index == running[0].placed_index),
            "{id} has two runs"
        );
        assert!(
            ask.waiting() == 0 || running.iter().all(|it| it.stop.is_some()),
            "a part of {id} goes on without the rest"
        );
    }

    fn audit_master(&self, application: &Application) {
        let (id, Some(master)) = (application.id, &application.master) else { return };
        assert_eq!(master.asks_open, self.asks_of(application).count() - 1, "asks of {id}");
        let is_unread =
            |(next, _)| application.is_active() && master.unread_events.contains(&(next - 1));
        assert!(self.master_events(id, 0).all(is_unread), "{id} keeps acknowledged events");
        assert!(
            master.attempts.iter().rev().skip(1).all(|it| it.end.is_some()),
            "{id} has two attempts"
        );
        let masters = application.ask.running() + application.ask.waiting();
        let is_due = application.is_active() && !master.spec.unmanaged;
        assert!(masters <= 1 && (masters == 1 || !is_due), "{id} has {masters} masters");
    }

    fn recount_queue_and_user_totals(&self, expected: &mut Indexes, application: &Application) {
        let (id, user, leaf) = (application.id, &application.user, self.leaf_of(application));
        assert!(self.queues[leaf].is_leaf(), "{id} is in a parent queue");
        for queue in self.queues.path(leaf).filter(|&queue| queue != ROOT) {
            self.recount_load(
                expected.queue_loads.entry(self.queues[queue].name.clone()).or_default(),
                application,
            );
        }
        let users = expected.user_loads.entry(application.queue.clone()).or_default();
        self.recount_load(users.entry(user.clone()).or_default(), application);
        self.recount_load(expected.user_totals.entry(user.clone()).or_default(), application);
        let counted =
            self.asks_of(application).filter(|it| it.id.is_first() || application.master.is_some());
        if let bytes @ 1.. = counted.map(|ask| ask.spec.bytes()).sum::<u64>() {
            *expected.pending_bytes_by_user.entry(user.clone()).or_default() += bytes;
        }
        expected.applications_by_tag.extend(application.tags.iter().map(|tag| (tag.clone(), id)));

        for &prerequisite in &application.prerequisites {
            assert!(self.applications[&prerequisite].outcome.is_none(), "{id} waits in vain");
            expected.dependents.insert((prerequisite, id));
        }
    }

    fn recount_load(&self, load: &mut Load, application: &Application) {
        match application.state() {
            ApplicationState::Accepted => load.applications_accepted += 1,
            _ => load.applications_running += 1,
        }
        for container in self.containers(application.id.containers()) {
            if container.end.is_none() {
                load.containers_running += 1;
                load.used += &container.resources;
                if container.role == ContainerRole::Master {
                    load.masters += &container.resources;
                }
            }
        }
        for ask in self.asks_of(application) {
            let wanted = ask.spec.resources.times(ask.ready().into());
            load.containers_waiting += u64::from(ask.ready());
            load.waiting_memory_mb += u128::from(wanted.memory_mb);
            load.waiting_vcores += u128::from(wanted.vcores);
            for (name, amount) in wanted.named {
                *load.waiting_named.entry(name).or_default() += u128::from(amount);
            }
        }
    }
}
