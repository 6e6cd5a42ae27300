//! Processes that only take time. Like the keeper's, they go on when their agent has crashed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::agent::Exit;
use heddle_api::{ContainerId, ExitStatus, JobRequest};
use heddle_nodeagent::{Backend, Event, Instruction, Launch, Launcher};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::trace::Trace;

/// A job whose tasks succeed after `duration`.
pub fn task_lasting(duration: Duration) -> JobRequest {
    JobRequest::new(["sleep".to_owned(), duration.as_millis().to_string()])
}

/// One process, as its machine saw it.
#[derive(Debug, Clone)]
pub struct Run {
    pub task_index: u32,
    pub ends_at: Duration,
    pub status: ExitStatus,
}

/// Every process that any simulated machine has started.
#[derive(Clone, Default)]
pub struct Processes(pub Arc<Mutex<BTreeMap<ContainerId, Run>>>);

impl Processes {
    pub fn launcher(&self, trace: Trace) -> Launcher {
        let (launcher, Backend { mut instructions, events, .. }) = Launcher::channel();
        let processes = self.clone();
        tokio::spawn(async move {
            while let Some(instruction) = instructions.recv().await {
                for id in processes.obey(instruction, &trace) {
                    tokio::spawn(processes.clone().tell_of_exit(id, events.clone()));
                }
            }
        });
        launcher
    }

    /// Returns the containers whose exit is now to be waited for.
    fn obey(&self, instruction: Instruction, trace: &Trace) -> Vec<ContainerId> {
        let mut runs = self.0.lock();
        match instruction {
            Instruction::Resume(inventory) => inventory.containers,
            Instruction::Start(launch) => {
                let Launch { id, program, env } = *launch;
                trace.note_now(format_args!("{} starts {id}", env["HEDDLE_NODE"]));
                let duration_ms = program.launch.command[1].parse().expect("it sleeps");
                let run = Run {
                    task_index: env["HEDDLE_TASK_INDEX"].parse().expect("it is a number"),
                    ends_at: now() + Duration::from_millis(duration_ms),
                    status: ExitStatus::SUCCESS,
                };
                assert!(runs.insert(id, run).is_none(), "{id} was started twice");
                vec![id]
            }
            Instruction::Stop(id, _) => {
                if let Some(run) = runs.get_mut(&id).filter(|run| run.ends_at > now()) {
                    trace.note_now(format_args!("{id} is stopped"));
                    (run.ends_at, run.status) = (now(), ExitStatus::KILLED);
                }
                vec![id]
            }
            Instruction::Signal(..) | Instruction::Release(_) | Instruction::EndApplication(_) => {
                Vec::new()
            }
        }
    }

    async fn tell_of_exit(self, id: ContainerId, events: UnboundedSender<Event>) {
        let tell = |status, why| drop(events.send(Event::Exited(Exit::new(id, status, why))));
        let Some(run) = self.0.lock().get(&id).cloned() else {
            return tell(ExitStatus::LOST, "it never started");
        };
        tokio::time::sleep(run.ends_at.saturating_sub(now())).await;
        // If it was stopped meanwhile, that has been told already.
        if self.0.lock()[&id].ends_at == run.ends_at {
            tell(run.status, "");
        }
    }
}

fn now() -> Duration {
    turmoil::sim_elapsed().expect("it runs in a simulation")
}
