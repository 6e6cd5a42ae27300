//! Processes that only take time. Like the keeper's, they go on when their agent has crashed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::agent::Exit;
use heddle_api::{ContainerId, ExitStatus, JobRequest};
use heddle_nodeagent::{Instruction, Launch, Launcher};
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
        let (launcher, mut instructions, exits) = Launcher::channel();
        let processes = self.clone();
        tokio::spawn(async move {
            while let Some(instruction) = instructions.recv().await {
                let id = processes.obey(instruction, &trace);
                tokio::spawn(processes.clone().tell_of_exit(id, exits.clone()));
            }
        });
        launcher
    }

    fn obey(&self, instruction: Instruction, trace: &Trace) -> ContainerId {
        let mut runs = self.0.lock();
        match instruction {
            Instruction::Start(Launch { id, command, env, .. }) => {
                trace.note_now(format_args!("{} starts {id}", env["HEDDLE_NODE"]));
                let run = Run {
                    task_index: env["HEDDLE_TASK_INDEX"].parse().expect("it is a number"),
                    ends_at: now() + Duration::from_millis(command[1].parse().expect("it sleeps")),
                    status: ExitStatus::SUCCESS,
                };
                assert!(runs.insert(id, run).is_none(), "{id} was started twice");
                id
            }
            Instruction::Stop { id, .. } => {
                if let Some(run) = runs.get_mut(&id).filter(|run| run.ends_at > now()) {
                    trace.note_now(format_args!("{id} is stopped"));
                    (run.ends_at, run.status) = (now(), ExitStatus::KILLED);
                }
                id
            }
            Instruction::Adopt(id) => id,
        }
    }

    async fn tell_of_exit(self, id: ContainerId, exits: UnboundedSender<Exit>) {
        let Some(run) = self.0.lock().get(&id).cloned() else {
            return drop(exits.send(Exit::new(id, ExitStatus::LOST, "it never started")));
        };
        tokio::time::sleep(run.ends_at.saturating_sub(now())).await;
        // If it was stopped meanwhile, that has been told already.
        if self.0.lock()[&id].ends_at == run.ends_at {
            let _ = exits.send(Exit::new(id, run.status, ""));
        }
    }
}

fn now() -> Duration {
    turmoil::sim_elapsed().expect("it runs in a simulation")
}
