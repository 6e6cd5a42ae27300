//! Processes that only take time. Like the keeper's, they go on when their agent has crashed, and
//! end with their leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::agent::Exit;
use heddle_api::{ContainerId, ExitStatus, JobRequest};
use heddle_nodeagent::{Backend, Event, Instruction, Launch, Launcher};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::trace::Trace;

/// An instance of a service fails after as many milliseconds as this variable says, if it has it.
pub const LIFE_VARIABLE: &str = "LIFE_MS";
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A job whose tasks succeed after `duration`.
pub fn task_lasting(duration: Duration) -> JobRequest {
    JobRequest::new(["sleep".to_owned(), duration.as_millis().to_string()])
}

/// One process, as its machine saw it.
#[derive(Debug, Clone)]
pub struct Run {
    pub task_index: u32,
    pub env: BTreeMap<String, String>,
    pub started_at: Duration,
    pub ends_at: Duration,
    pub status: ExitStatus,
}

impl Run {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.started_at < other.ends_at && other.started_at < self.ends_at
    }

    /// Does nothing if it has ended.
    pub(crate) fn end(&mut self, now: Duration, at: Duration, status: ExitStatus) {
        if self.ends_at > now {
            (self.ends_at, self.status) = (at.max(now), status);
        }
    }
}

/// Every process that any simulated machine has started.
#[derive(Clone, Default)]
pub struct Processes(pub Arc<Mutex<BTreeMap<ContainerId, Run>>>);

/// One agent's view of its machine.
struct Machine {
    processes: Processes,
    trace: Trace,
    events: UnboundedSender<Event>,
    /// Those that wait for their first lease.
    unleased: BTreeMap<ContainerId, Box<Launch>>,
}

impl Processes {
    pub fn launcher(&self, trace: Trace) -> Launcher {
        let (launcher, Backend { mut instructions, events, .. }) = Launcher::channel();
        let mut machine =
            Machine { processes: self.clone(), trace, events, unleased: BTreeMap::new() };
        tokio::spawn(async move {
            while let Some(instruction) = instructions.recv().await {
                machine.obey(instruction);
            }
        });
        launcher
    }

    fn end(&self, id: ContainerId, at: Duration, status: ExitStatus) {
        self.0.lock().entry(id).and_modify(|run| run.end(now(), at, status));
    }
}

impl Machine {
    fn obey(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Resume(inventory) => {
                inventory.containers.into_iter().for_each(|id| self.follow(id))
            }
            Instruction::Start(launch) if launch.is_exclusive() => {
                drop(self.unleased.insert(launch.id, launch))
            }
            Instruction::Start(launch) => self.start(*launch),
            Instruction::Renew(id, until) => {
                self.unleased.remove(&id).into_iter().for_each(|launch| self.start(*launch));
                self.processes.end(
                    id,
                    now() + until.duration_since(Instant::now()),
                    ExitStatus::LOST,
                );
            }
            Instruction::Stop(id, _) => {
                self.trace.note_now(format_args!("{id} is stopped"));
                self.unleased.remove(&id);
                self.processes.end(id, now(), ExitStatus::KILLED);
                self.follow(id);
            }
            Instruction::Signal(..) | Instruction::Release(_) | Instruction::EndApplication(_) => {}
        }
    }

    fn start(&mut self, Launch { id, program, env, .. }: Launch) {
        self.trace.note_now(format_args!("{} starts {id}", env["HEDDLE_NODE"]));
        let (life_ms, status) = match program.templating {
            Some(_) => (env.get(LIFE_VARIABLE), ExitStatus(1)),
            None => (program.launch.command.get(1), ExitStatus::SUCCESS),
        };
        let life = life_ms
            .map_or(FOR_EVER, |ms| Duration::from_millis(ms.parse().expect("it is a number")));
        let task_index = env["HEDDLE_TASK_INDEX"].parse().expect("it is a number");
        let run = Run { task_index, env, started_at: now(), ends_at: now() + life, status };
        assert!(self.processes.0.lock().insert(id, run).is_none(), "{id} was started twice");
        self.follow(id);
    }

    /// Tells of the process's start and, in time, of its exit.
    fn follow(&self, id: ContainerId) {
        let (processes, events) = (self.processes.clone(), self.events.clone());
        tokio::spawn(async move {
            drop(events.send(Event::Started(id, BTreeMap::new())));
            let end = || processes.0.lock().get(&id).map(|run| (run.ends_at, run.status));
            // A lease that is renewed puts the end off.
            while let Some((ends_at, _)) = end().filter(|&(ends_at, _)| ends_at > now()) {
                tokio::time::sleep(ends_at - now()).await;
            }
            let (status, why) =
                end().map_or((ExitStatus::LOST, "it never started"), |it| (it.1, ""));
            drop(events.send(Event::Exited(Exit::new(id, status, why))));
        });
    }
}

fn now() -> Duration {
    turmoil::sim_elapsed().expect("it runs in a simulation")
}
