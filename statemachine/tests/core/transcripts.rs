//! Runs the scripts in `tests/transcripts`. After each command it prints every event, so a script
//! also shows that nothing else happened. `UPDATE_GOLDENFILES=1` rewrites their output.
//!
//! Applications are `a1`, `a2`, and their containers `a1.1`, `a1.2`.

use std::error::Error;
use std::fmt::Write;
use std::str::FromStr;

use goldenscript::{ArgumentConsumer, Context};
use heddle_api::agent::{Poll, Stamp};
use heddle_api::{ApplicationId, ContainerId, Resources, parse_duration};
use heddle_statemachine::*;

use crate::simulation::{Simulation, caller, registration};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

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

transcripts!(idempotency, jobs, kill, nodes, order, orders, retention);

struct Runner {
    simulation: Simulation,
    events_shown: u64,
    output: String,
}

impl goldenscript::Runner for Runner {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &Self::Command, _: &Context) -> Outcome<String> {
        let mut arguments = Arguments(command.consume_args());
        if let Some(command) = self.interpret(&command.name, &mut arguments)? {
            match self.simulation.apply(command) {
                Ok(Reply::Submitted(id)) => writeln!(self.output, "→ {}", short(id))?,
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
        Self { simulation, events_shown: 0, output: String::new() }
    }

    /// Does what `name` says, or returns the command that will.
    fn interpret(&mut self, name: &str, arguments: &mut Arguments) -> Outcome<Option<Command>> {
        let state = &self.simulation.state;
        Ok(Some(match name {
            "node" => {
                let (name, incarnation) = (arguments.next()?, arguments.or("incarnation", 1)?);
                let mut agent = registration(name, incarnation, arguments.resources(4096, 4)?);
                agent.url = arguments.or("url", agent.url)?;
                Command::Register(agent)
            }
            "lose" => {
                let agent = &state.node(&arguments.next()?.parse()?).ok_or("no such node")?.agent;
                Command::Lose(vec![(agent.name.clone(), agent.incarnation)])
            }
            "submit" => Command::Submit(Box::new(self.submission(arguments)?)),
            "exit" => {
                let id = self.container(arguments.next()?)?;
                self.simulation.exit(id, arguments.or("status", 0)?)
            }
            "kill" => Command::Kill {
                application: self.application(arguments.next()?)?,
                caller: caller(arguments.0.take_key("user").unwrap_or("ana")),
                reason: arguments.optional("reason")?,
            },
            "wait" => {
                let due = state.deadlines().map(|(_, id)| id).collect();
                self.simulation.now += parse_duration(arguments.next()?)?.as_millis() as u64;
                Command::Expire(due)
            }
            "keep" => {
                let applications = arguments.or("applications", usize::MAX)?;
                let containers = arguments.or("containers", usize::MAX)?;
                Command::Open { retention: Retention { applications, containers } }
            }
            "publish" => Command::Publish { before: state.unpublished().end },
            _ => return self.look(name, arguments).map(|()| None),
        }))
    }

    fn look(&mut self, name: &str, arguments: &mut Arguments) -> Outcome {
        match name {
            "schedule" => self.simulation.schedule(),
            "failover" => self.simulation.fail_over(),
            "status" => self.show_status(self.application(arguments.next()?)?)?,
            "orders" => self.show_orders(arguments)?,
            "records" => {
                let state = &self.simulation.state;
                let applications = state.applications(..).map(|it| short(it.id));
                let all = applications.chain(state.containers(..).map(|it| short_container(it.id)));
                writeln!(self.output, "{}", all.collect::<Vec<_>>().join(" "))?;
            }
            _ => return Err(format!("unknown command {name}").into()),
        }
        Ok(())
    }

    fn submission(&self, arguments: &mut Arguments) -> Outcome<Submission> {
        let mut it = self.simulation.submission(arguments.0.take_key("user").unwrap_or("ana"));
        it.queue = arguments.or("queue", it.queue)?;
        it.priority = arguments.or("priority", 0)?;
        it.timeout_ms = arguments.milliseconds("timeout")?;
        it.job.tasks = arguments.or("tasks", 1)?;
        it.job.retries = arguments.or("retries", 0)?;
        it.job.resources = arguments.resources(1024, 1)?;
        it.job.nodes = arguments.list("nodes")?.into_iter().collect();
        if let Some(key) = arguments.optional("key")? {
            it.idempotency.key = [key; 16];
            it.idempotency.request = [it.job.tasks as u8; 16];
        }
        Ok(it)
    }

    fn application(&self, name: &str) -> Outcome<ApplicationId> {
        Ok(self.simulation.application(name.trim_start_matches('a').parse()?))
    }

    fn container(&self, name: &str) -> Outcome<ContainerId> {
        let (application, number) = name.split_once('.').ok_or("a container is like a1.2")?;
        Ok(self.application(application)?.attempt(1).container(number.parse()?))
    }

    fn show_status(&mut self, id: ApplicationId) -> Outcome {
        let state = &self.simulation.state;
        let application = state.application(id).ok_or("no such application")?;
        let tasks = application.job.counts();
        write!(self.output, "{} {}", short(id), application.state())?;
        let counts = [tasks.waiting, tasks.running, tasks.succeeded, tasks.failed, tasks.cancelled];
        let names = ["waiting", "running", "succeeded", "failed", "cancelled"];
        for (name, count) in names.iter().zip(counts).filter(|(_, count)| *count > 0) {
            write!(self.output, " {name}={count}")?;
        }
        Ok(writeln!(
            self.output,
            "{}",
            format!("\n  {}", state.diagnostics(application)).trim_end()
        )?)
    }

    fn show_orders(&mut self, arguments: &mut Arguments) -> Outcome {
        let state = &self.simulation.state;
        let agent = state.node(&arguments.next()?.parse()?).ok_or("no such node")?.agent.clone();
        let Registration { name, incarnation, url, capacity, version } = agent;
        let stamp =
            arguments.optional("seen")?.map(|index| Stamp { index, ..state.stamp().unwrap() });
        let in_doubt = arguments.or("doubt", false)?;
        let poll = Poll { name, incarnation, url, capacity, version, stamp, in_doubt };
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
            let stop = if assignment.stop { "(stop)" } else { "" };
            write!(self.output, " {}{stop}", short_container(assignment.id))?;
        }
        Ok(writeln!(self.output)?)
    }

    fn show_events(&mut self) -> Outcome {
        let state = &self.simulation.state;
        let numbered = state.unpublished().zip(state.events());
        for (_, event) in numbered.filter(|(number, _)| *number >= self.events_shown) {
            match event.kind {
                EventKind::ApplicationSubmitted(_) | EventKind::ApplicationStarted(_) => {}
                EventKind::ApplicationFinished(id) => {
                    let status = state.application(id).unwrap().final_status();
                    writeln!(self.output, "{} {status}", short(id))?;
                }
                EventKind::ContainerStarted(id) => {
                    let Container { node, task, .. } = state.container(id).unwrap();
                    let run = if task.attempt > 1 {
                        format!(" (run {})", task.attempt)
                    } else {
                        "".into()
                    };
                    writeln!(
                        self.output,
                        "{} on {node}: task {}{run}",
                        short_container(id),
                        task.index
                    )?;
                }
                EventKind::ContainerEnded(id) => {
                    let End { status, diagnostics, .. } =
                        state.container(id).unwrap().end.as_ref().unwrap();
                    let line = format!("{} ended with {status} {diagnostics}", short_container(id));
                    writeln!(self.output, "{}", line.trim_end())?;
                }
            }
        }
        self.events_shown = state.unpublished().end;
        Ok(())
    }
}

fn short(id: ApplicationId) -> String {
    format!("a{}", id.sequence)
}

fn short_container(id: ContainerId) -> String {
    format!("{}.{}", short(id.application()), id.number)
}

struct Arguments<'a>(ArgumentConsumer<'a>);

impl<'a> Arguments<'a> {
    fn next(&mut self) -> Outcome<&'a str> {
        Ok(self.0.next_pos().ok_or("an argument is missing")?)
    }

    fn optional<T: FromStr<Err: Error + 'static>>(&mut self, key: &str) -> Outcome<Option<T>> {
        Ok(self.0.take_key(key).map(str::parse).transpose()?)
    }

    fn or<T: FromStr<Err: Error + 'static>>(&mut self, key: &str, default: T) -> Outcome<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    fn list<T: FromStr<Err: Error + 'static>>(&mut self, key: &str) -> Outcome<Vec<T>> {
        let items = self.0.take_key(key).into_iter().flat_map(|list| list.split(','));
        Ok(items.map(str::parse).collect::<Result<_, _>>()?)
    }

    fn milliseconds(&mut self, key: &str) -> Outcome<Option<u64>> {
        let duration = self.0.take_key(key).map(parse_duration).transpose()?;
        Ok(duration.map(|duration| duration.as_millis() as u64))
    }

    fn resources(&mut self, memory_mb: u64, vcores: u64) -> Outcome<Resources> {
        Ok(Resources::new(self.or("memory", memory_mb)?, self.or("vcores", vcores)?))
    }
}
