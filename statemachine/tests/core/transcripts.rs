//! Runs the scripts in `tests/transcripts`. The runner prints every event after each command, so a
//! script also shows that nothing else happened. `UPDATE_GOLDENFILES=1` rewrites their output.
//!
//! Applications are named `a1`, `a2`, and their containers `a1.1`, `a1.2`. The containers of a
//! second attempt are `a1.2.1`, `a1.2.2`.

use std::fmt::Write;

use goldenscript::Context;
use heddle_api::agent::{LogPosition, NodeOffer, Poll};
use heddle_api::{ApplicationId, ContainerId, JobTasks, parse_duration};
use heddle_statemachine::*;

use crate::arguments::{Arguments, TestResult};
use crate::simulation::{Simulation, caller, registration, with_master};

macro_rules! transcripts {
    ($($name:ident),+ $(,)?) => {$(
        #[test]
        fn $name() {
            let path = concat!("tests/transcripts/", stringify!($name));
            let mut runner = Runner::new();
            goldenscript::run(&mut runner, path).unwrap();
        }
    )+};
}

transcripts!(
    abilities,
    access,
    affinity,
    after,
    arrays,
    capacity,
    configuration,
    drain,
    fair,
    fifo,
    gang_failures,
    gang_limits,
    gang_old_format,
    gang_preemption,
    gang_together,
    gangs,
    holds,
    idempotency,
    jobs,
    keeper_crashes,
    kill,
    late_plans,
    late_results,
    limits,
    losses,
    master_attempts,
    master_calls,
    master_queues,
    master_set,
    moving,
    node_removal,
    nodes,
    on_demand,
    order,
    orders,
    outbox,
    partition_limits,
    partition_preemption,
    partition_shares,
    placement,
    preemption,
    preemption_affinity,
    preemption_fair,
    preemption_named,
    retention,
    routing,
    service_default_label,
    service_every_node,
    service_exclusive,
    service_failures,
    service_lifecycle,
    service_placement,
    service_room,
    service_system,
    service_upgrades,
    service_versions,
    service_volumes,
    starvation,
    starvation_endless,
    starvation_priority,
    starvation_rivals,
);

pub struct Runner {
    pub simulation: Simulation,
    /// The configuration that `queue`, `policy` and `rule` build, until `apply` proposes it.
    draft_config: QueueConfig,
    delayed_plan: Option<SchedulerPlan>,
    /// The node expiries that `look_for_expiry` has found, until `expire` proposes them.
    expiries: Vec<Timer>,
    /// The components that `component` has described, until `service` makes a spec of them.
    pub components: Vec<serde_json::Value>,
    events_shown: u64,
    pub output: String,
}

impl goldenscript::Runner for Runner {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &Self::Command, _: &Context) -> TestResult<String> {
        let mut arguments = Arguments(command.consume_args());
        if let Some(command) = self.interpret(&command.name, &mut arguments)? {
            match self.simulation.apply(command) {
                Ok(CommandReply::Submitted(id)) => {
                    let queue = self
                        .simulation
                        .state
                        .application(id)
                        .map(|it| it.queue.as_str())
                        .filter(|it| *it != "default");
                    writeln!(
                        self.output,
                        "→ {}{}",
                        short_application(id),
                        queue.map(|it| format!(" in {it}")).unwrap_or_default()
                    )?;
                }
                Ok(CommandReply::IdReserved(id)) => {
                    writeln!(self.output, "→ {}", short_application(id))?
                }
                Ok(_) => {}
                Err(rejection) => writeln!(self.output, "refused: {rejection}")?,
            }
        }
        arguments.0.reject_next()?;
        self.simulation.state.audit();
        self.show_events()?;
        Ok(std::mem::take(&mut self.output))
    }
}

impl Runner {
    fn new() -> Self {
        let simulation = Simulation::new(Retention::default());
        Self {
            simulation,
            draft_config: QueueConfig::default(),
            delayed_plan: None,
            expiries: Vec::new(),
            components: Vec::new(),
            events_shown: 0,
            output: String::new(),
        }
    }

    /// Runs the transcript command `name`, or returns the state machine command to apply for it.
    fn interpret(&mut self, name: &str, arguments: &mut Arguments) -> TestResult<Option<Command>> {
        let state = &self.simulation.state;
        Ok(Some(match name {
            "node" | "restarted_node" => {
                let command =
                    if name == "node" { Command::RegisterNode } else { Command::RejoinNode };
                let (name, incarnation) = (arguments.next()?, arguments.or("incarnation", 1)?);
                let mut agent = registration(name, incarnation, arguments.resources(4096, 4)?);
                agent.url = arguments.or("url", agent.url)?;
                agent.rack = arguments.or("rack", agent.rack)?;
                agent.labels = arguments.list("labels")?;
                agent
                    .attributes
                    .extend(arguments.optional("arch")?.map(|it| ("arch".parse().unwrap(), it)));
                if let Some(names) = arguments.0.take_key("abilities") {
                    agent.abilities = names.split(',').map(str::parse).collect::<Result<_, _>>()?;
                }
                agent.health_problem = arguments.optional("trouble")?;
                command(agent)
            }
            "lose" => {
                let agent = &state.node(&arguments.next()?.parse()?).ok_or("no such node")?.agent;
                Command::MarkNodesLost(vec![(agent.name.clone(), agent.incarnation)])
            }
            "submit" => Command::Submit(Box::new(self.submission(arguments)?)),
            "exit" => {
                let id = self.container(arguments.next()?)?;
                self.simulation.exit(id, arguments.or("status", 0)?)
            }
            "kill" => {
                let application = self.application(arguments.next()?)?;
                let master_of =
                    arguments.optional("master")?.map(|number| application.attempt(number));
                Command::Kill {
                    application,
                    caller: Caller { master_of, ..arguments.caller()? },
                    reason: arguments.optional("reason")?,
                }
            }
            "wait" => {
                let due = state.deadlines().map(|(_, due)| due.clone()).collect();
                self.simulation.now += parse_duration(arguments.next()?)?.as_millis() as u64;
                Command::FireTimers(due)
            }
            "keep" => {
                let applications = arguments.or("applications", usize::MAX)?;
                let containers = arguments.or("containers", usize::MAX)?;
                let events = arguments.or("events", usize::MAX)?;
                Command::BeginLeadership {
                    secret: Default::default(),
                    retention: Retention { applications, containers, events },
                    topology: Topology::default(),
                    queues: None,
                }
            }
            "apply" => Command::ConfigureQueues {
                caller: caller("admin"),
                config: std::mem::take(&mut self.draft_config),
                based_on: None,
            },
            "stop" | "start" => Command::SetQueueStopped {
                queue: arguments.next()?.parse()?,
                caller: arguments.caller()?,
                stopped: name == "stop",
            },
            "update" => Command::UpdateApplication {
                application: self.application(arguments.next()?)?,
                caller: arguments.caller()?,
                update: ApplicationUpdate {
                    queue: arguments.optional("queue")?,
                    priority: arguments.optional("priority")?,
                    timeout_ms: arguments.milliseconds("timeout")?.map(Some),
                    is_on_hold: arguments.optional("hold")?,
                },
            },
            "exclusive" | "not_exclusive" => Command::ChangeLabels {
                caller: caller("admin"),
                change: LabelChange::Declare(vec![(
                    arguments.next()?.parse()?,
                    name == "exclusive",
                )]),
            },
            "relabel" => Command::ChangeLabels {
                caller: caller("admin"),
                change: LabelChange::Assign(vec![(
                    arguments.next()?.parse()?,
                    arguments.list("labels")?,
                )]),
            },
            "drain" | "decommission" => Command::Drain {
                node: arguments.next()?.parse()?,
                caller: caller(arguments.or("user", "admin".to_owned())?.as_str()),
                deadline_ms: arguments.milliseconds("deadline")?,
                decommission: name == "decommission",
            },
            "cordon" => {
                Command::Cordon { node: arguments.next()?.parse()?, caller: caller("admin") }
            }
            "undrain" => {
                Command::Undrain { node: arguments.next()?.parse()?, caller: caller("admin") }
            }
            "remove" => Command::RemoveNode {
                node: arguments.next()?.parse()?,
                caller: caller(arguments.or("user", "admin".to_owned())?.as_str()),
            },
            "look_for_expiry" => {
                let departed = state.departed_nodes().cloned();
                self.expiries = departed.map(|(at, name)| Timer::NodeExpiry(name, at)).collect();
                return Ok(None);
            }
            "expire" => Command::FireTimers(std::mem::take(&mut self.expiries)),
            "switch_format" => Command::SetTopology(Topology {
                format: heddle_codec::LATEST_FORMAT,
                ..Topology::clone(state.topology())
            }),
            "issue" => Command::ReserveId,
            "master" => return self.master_command(arguments),
            "service" => return self.service_command(arguments),
            "signal" => Command::Signal {
                container: self.container(arguments.next()?)?,
                signal: arguments.next()?.parse()?,
                key: [arguments.or("key", 0)?; 16],
                caller: arguments.caller()?,
            },
            "make_plan" => {
                // Make a plan now. `apply_plan` applies it later, after other commands.
                self.delayed_plan = Some(self.simulation.plan());
                return Ok(None);
            }
            "apply_plan" => Command::Plan(self.delayed_plan.take().ok_or("no plan has been made")?),
            "publish" => Command::MarkPublished { cursors: vec![state.unpublished_range().end] },
            _ => return self.run_test_command(name, arguments).map(|()| None),
        }))
    }

    fn run_test_command(&mut self, name: &str, arguments: &mut Arguments) -> TestResult {
        match name {
            "schedule" => {
                for plan in self.simulation.schedule() {
                    self.show_plan(plan)?;
                }
            }
            "report_stops" => self.simulation.report_stopped_containers(),
            "component" => self.draft_component(arguments)?,
            "run_for" => self.run_for(arguments)?,
            "queue" => self
                .draft_config
                .queues
                .entry(arguments.next()?.into())
                .or_default()
                .extend(arguments.settings()),
            "policy" => self.draft_config.policy.extend(arguments.settings()),
            "rule" => self.draft_config.rules.push(arguments.settings()),
            "running" => self.expect_running(arguments)?,
            "queues" => self.show_queues()?,
            "nodes" => {
                for node in self.simulation.state.nodes(..) {
                    writeln!(
                        self.output,
                        "{}",
                        format!(
                            "{} {} {}",
                            node.agent.name,
                            node.state,
                            node.health_problem().unwrap_or_default()
                        )
                        .trim_end()
                    )?;
                }
            }
            "found_in_first_format" => {
                self.simulation =
                    Simulation::in_format(Retention::default(), heddle_codec::FIRST_FORMAT)
            }
            "tasks" => self.show_tasks(self.application(arguments.next()?)?)?,
            "ranks" => self.show_ranks(self.application(arguments.next()?)?)?,
            "failover" => self.simulation.fail_over(),
            "status" => self.show_status(self.application(arguments.next()?)?)?,
            "orders" => self.show_orders(arguments)?,
            "records" => {
                let state = &self.simulation.state;
                let applications = state.applications(..).map(|it| short_application(it.id));
                let all = applications.chain(state.containers(..).map(|it| short_container(it.id)));
                writeln!(self.output, "{}", all.collect::<Vec<_>>().join(" "))?;
            }
            _ => return Err(format!("unknown command {name}").into()),
        }
        Ok(())
    }

    fn submission(&self, arguments: &mut Arguments) -> TestResult<Submission> {
        let mut it = self.simulation.submission("ana");
        it.caller = arguments.caller()?;
        it.name = arguments.or("name", it.name)?;
        it.queue = arguments.optional("queue")?;
        it.priority = arguments.optional("priority")?;
        it.tags = arguments.list("tags")?;
        it.prerequisites = arguments
            .list::<String, Vec<_>>("after")?
            .iter()
            .map(|it| self.application(it))
            .collect::<TestResult<_>>()?;
        it.timeout_ms = arguments.milliseconds("timeout")?;
        it.id = arguments.0.take_key("id").map(|name| self.application(name)).transpose()?;
        arguments.read_ask(&mut it.ask)?;
        if let Some(attempts) = arguments.optional("attempts")? {
            it = with_master(it, attempts, arguments.or("keep", false)?);
            let master = it.master.as_mut().unwrap();
            (master.failure_window_ms, master.unmanaged) =
                (arguments.milliseconds("window")?, arguments.or("unmanaged", false)?);
        }
        if let Some(key) = arguments.optional("key")? {
            it.idempotency.key = [key; 16];
            it.idempotency.request = [it.ask.tasks as u8; 16];
            it.idempotency.raw_request = arguments.optional("bytes")?.map(|byte| [byte; 16]);
        }
        Ok(it)
    }

    pub fn application(&self, name: &str) -> TestResult<ApplicationId> {
        Ok(self.simulation.application(name.trim_start_matches('a').parse()?))
    }

    pub fn container(&self, name: &str) -> TestResult<ContainerId> {
        let (rest, number) = name.rsplit_once('.').ok_or("a container is like a1.2")?;
        let (application, attempt) = rest.split_once('.').unwrap_or((rest, "1"));
        Ok(self.application(application)?.attempt(attempt.parse()?).container(number.parse()?))
    }

    fn show_status(&mut self, id: ApplicationId) -> TestResult {
        let state = &self.simulation.state;
        let application = state.application(id).ok_or("no such application")?;
        let tasks = application.task_counts();
        write!(self.output, "{} {}", short_application(id), application.state())?;
        let counts = [tasks.waiting, tasks.running, tasks.succeeded, tasks.failed, tasks.cancelled];
        let names = ["waiting", "running", "succeeded", "failed", "cancelled"];
        for (name, count) in names.iter().zip(counts).filter(|(_, count)| *count > 0) {
            write!(self.output, " {name}={count}")?;
        }
        Ok(writeln!(
            self.output,
            "{}",
            format!("\n  {}", Explainer::new(state, self.simulation.now).diagnostics(application))
                .trim_end()
        )?)
    }

    fn show_tasks(&mut self, id: ApplicationId) -> TestResult {
        let application = self.simulation.state.application(id).ok_or("no such application")?;
        Ok(match application.job_tasks() {
            Some(JobTasks { all, failed, unsuccessful, .. }) => {
                writeln!(
                    self.output,
                    "all [{all}], failed [{failed}], unsuccessful [{unsuccessful}]"
                )
            }
            None => writeln!(self.output, "not kept"),
        }?)
    }

    fn show_ranks(&mut self, id: ApplicationId) -> TestResult {
        let ask = &self.simulation.state.application(id).ok_or("no such application")?.ask;
        let layout =
            ask.gang.as_ref().and_then(|gang| gang.layout.as_ref()).ok_or("no gang runs")?;
        for rank in 0..ask.spec.tasks {
            let variables =
                layout.variables(rank).into_iter().map(|(name, value)| format!("{name}={value}"));
            writeln!(self.output, "{}", Vec::from_iter(variables).join(" "))?;
        }
        Ok(())
    }

    fn show_orders(&mut self, arguments: &mut Arguments) -> TestResult {
        let state = &self.simulation.state;
        let agent = state.node(&arguments.next()?.parse()?).ok_or("no such node")?.agent.clone();
        let NodeRegistration { name, incarnation, url, capacity, version, abilities, .. } = agent;
        let stamp = arguments
            .optional("seen")?
            .map(|index| LogPosition { index, ..state.stamp().unwrap() });
        let in_doubt = arguments.or("doubt", false)?;
        let poll = Poll {
            image_pulls: Default::default(),
            session: 0,
            name,
            incarnation,
            url,
            offer: NodeOffer::new(capacity),
            version,
            abilities,
            stamp,
            in_doubt,
            hurried: arguments.or("hurried", false)?,
            trouble: None,
            lingering: vec![],
            measured: None,
            deleted_volumes: Default::default(),
            unsent_logs: None,
        };
        let orders = state.orders(&poll, 0).ok_or("no orders")?;
        let kind = match (state.has_orders(&poll), orders.complete) {
            (false, _) => "held",
            (_, true) => "whole list",
            (_, false) => "changes",
        };
        write!(
            self.output,
            "{kind} at {}, {} programs:",
            orders.stamp.index,
            orders.programs.len()
        )?;
        for assignment in orders.containers {
            let stop =
                assignment.stop.map_or("", |it| if it.quiet { "(kill later)" } else { "(stop)" });
            let signals = assignment.signals.iter().map(|(_, signal)| format!("({signal})"));
            let stop = signals.collect::<String>() + stop;
            write!(self.output, " {}{stop}", short_container(assignment.id))?;
        }
        Ok(writeln!(self.output)?)
    }

    /// Asserts how many tasks run. The counts are arguments in the script, so regenerating the
    /// script's output cannot make a wrong count pass.
    fn expect_running(&self, arguments: &mut Arguments) -> TestResult {
        for (name, count) in arguments.settings() {
            let application = self
                .simulation
                .state
                .application(self.application(&name)?)
                .ok_or("no such application")?;
            assert_eq!(
                application.task_counts().running.to_string(),
                count,
                "running tasks of {name}"
            );
        }
        Ok(())
    }

    fn show_queues(&mut self) -> TestResult {
        let state = &self.simulation.state;
        for partition in state.partitions() {
            if !partition.is_default() {
                writeln!(self.output, "with the label {partition}:")?;
            }
            let shares = state.shares_in(&partition);
            for (id, queue) in
                state.queues().depth_first().skip(1).filter(|&(id, _)| shares.may_use[id])
            {
                let [guarantee, maximum] =
                    [&shares.guarantee[id], &shares.maximum[id]].map(Quota::rounded_down);
                writeln!(self.output, "{}: {guarantee} up to {maximum}", queue.name)?;
            }
        }
        Ok(())
    }

    fn show_plan(&mut self, plan: SchedulerPlan) -> TestResult {
        for ReservationUpdate { ask: AskId { application: id, .. }, reservation, .. } in
            plan.reservations
        {
            let Some(Reservation { nodes, preempts, .. }) = reservation else { continue };
            let nodes: Vec<_> =
                nodes.iter().map(|(node, tasks)| format!("{tasks} on {node}")).collect();
            writeln!(
                self.output,
                "{} {} {}",
                short_application(id),
                if preempts { "claims" } else { "reserves" },
                nodes.join(", ")
            )?;
        }
        for Preemption { container, claimant } in plan.preemptions {
            writeln!(
                self.output,
                "{} is warned, for {}",
                short_container(container),
                short_application(claimant.application)
            )?;
        }
        Ok(())
    }

    pub fn show_events(&mut self) -> TestResult {
        let state = &self.simulation.state;
        let numbered = state.unpublished_range().zip(state.outbox_events());
        for (_, event) in numbered.filter(|(number, _)| *number >= self.events_shown) {
            match event.kind {
                OutboxEventKind::ApplicationSubmitted(_)
                | OutboxEventKind::ApplicationStarted(_)
                | OutboxEventKind::MasterRegistered(_)
                | OutboxEventKind::ContainerMoved(_)
                | OutboxEventKind::ApplicationUpdated(..) => {}
                OutboxEventKind::ApplicationFinished(id) => {
                    let status = state.application(id).unwrap().final_status();
                    writeln!(self.output, "{} {status}", short_application(id))?;
                }
                OutboxEventKind::ContainerStarted(id) => {
                    let Container { node, task, role, ask_name, .. } = state.container(id).unwrap();
                    let run = if task.attempt > 1 {
                        format!(" (run {})", task.attempt)
                    } else {
                        "".into()
                    };
                    let what = match role {
                        ContainerRole::Master => "master".into(),
                        _ => {
                            format!("{} {}{run}", ask_name.as_deref().unwrap_or("task"), task.index)
                        }
                    };
                    writeln!(self.output, "{} on {node}: {what}", short_container(id))?;
                }
                OutboxEventKind::ContainerEnded(id) => {
                    let ContainerEnd { status, diagnostics, .. } =
                        state.container(id).unwrap().end.as_deref().unwrap();
                    let line = format!("{} ended with {status} {diagnostics}", short_container(id));
                    writeln!(self.output, "{}", line.trim_end())?;
                }
            }
        }
        self.events_shown = state.unpublished_range().end;
        Ok(())
    }
}

fn short_application(id: ApplicationId) -> String {
    format!("a{}", id.sequence)
}

pub fn short_container(id: ContainerId) -> String {
    match id.attempt.number {
        1 => format!("{}.{}", short_application(id.application()), id.number),
        attempt => format!("{}.{attempt}.{}", short_application(id.application()), id.number),
    }
}
