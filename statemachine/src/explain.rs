//! Says why an application waits, or how it ended.

use std::fmt;

use heddle_api::{NodeName, Resources};

use crate::{Application, Node, State};

/// What keeps an application's waiting tasks from starting.
#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    NoNodes { lost: u64 },
    NamedNodesAbsent { first: NodeName, others: usize },
    TooLarge { task: Resources, largest: Resources },
    NoRoom { task: Resources, nodes: usize, most_free: Resources },
}

impl State {
    /// The reason for a kill, the first failure and the reason for a wait, as far as they apply.
    pub fn diagnostics(&self, application: &Application) -> String {
        let waiting = self.obstacle(application).map(|obstacle| {
            let (waiting, total) = (application.job.waiting(), application.job.spec.tasks);
            format!("{waiting} of {total} tasks waiting: {obstacle}.")
        });
        let sentences = [application.kill_reason.clone(), application.job.failure(), waiting];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn obstacle(&self, application: &Application) -> Option<Obstacle> {
        if application.job.waiting() == 0 {
            return None;
        }
        let spec = &application.job.spec;
        let task = spec.resources.clone();
        let running = self.nodes(..).filter(|node| node.is_running());
        let allowed: Vec<&Node> = running.filter(|node| spec.allows(&node.agent.name)).collect();
        let Some(largest) = closest(&task, allowed.iter().map(|node| node.agent.capacity.clone()))
        else {
            return Some(match spec.nodes.first() {
                Some(first) => Obstacle::NamedNodesAbsent {
                    first: first.clone(),
                    others: spec.nodes.len() - 1,
                },
                None => Obstacle::NoNodes { lost: self.node_totals().lost },
            });
        };
        if !task.fits_in(&largest) {
            return Some(Obstacle::TooLarge { task, largest });
        }
        let most_free = closest(&task, allowed.iter().map(|node| self.room_on(node)))?;
        let nodes = allowed.len();
        (!task.fits_in(&most_free)).then_some(Obstacle::NoRoom { task, nodes, most_free })
    }
}

/// One of `rooms` that `task` fits in, or else the one with the most memory.
fn closest(task: &Resources, rooms: impl Iterator<Item = Resources>) -> Option<Resources> {
    rooms.max_by_key(|room| (task.fits_in(room), room.clone()))
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes { lost } => write!(formatter, "no node is running ({lost} lost)"),
            Self::NamedNodesAbsent { first, others: 0 } => {
                write!(formatter, "node {first}, which it names, is not running")
            }
            Self::NamedNodesAbsent { first, others } => {
                write!(
                    formatter,
                    "none of the nodes that it names ({first} and {others} more) runs"
                )
            }
            Self::TooLarge { task, largest } => write!(
                formatter,
                "a task needs {task}, and the largest node that it may use has {largest}"
            ),
            Self::NoRoom { task, nodes, most_free } => write!(
                formatter,
                "a task needs {task}, and the emptiest of {nodes} nodes has {most_free} free"
            ),
        }
    }
}
