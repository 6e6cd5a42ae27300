//! The record of a job whose tasks start, fail and start again as one.

use std::sync::Arc;

use heddle_api::{ExitStatus, GangLayout};
use heddle_codec::stored;

use crate::ask::NextRun;
use crate::{ContainerExit, Task};

#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Gang {
    /// Where the current run is. `None` while no task runs.
    pub layout: Option<Arc<GangLayout>>,
    /// Set from the first task that ends without success, until the run's last task has ended.
    pub(crate) failure: Option<GangFailure>,
}

/// The end of a task that decides what becomes of its gang.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GangFailure {
    pub task: Task,
    pub exit: ContainerExit,
    /// How the task would run again if it were alone. `None` if it would have failed for good.
    pub next_run: Option<NextRun>,
}

impl GangFailure {
    /// True if this end explains the run's failure better than an `earlier` end does.
    ///
    /// A task fails as soon as a peer's connection breaks, and so long before the peer's node is known
    /// to be lost. A later loss or preemption therefore outranks an earlier failure. Of several losses,
    /// the one that counts most against its task decides.
    pub fn outranks(&self, earlier: &Self) -> bool {
        let rank = |failure: &Self| {
            let losses = failure.next_run.map(|next| next.task.losses);
            (failure.exit.status.is_not_tasks_fault(), losses.is_none(), losses)
        };
        self.exit.status != ExitStatus::ATTEMPT_ENDED && rank(self) > rank(earlier)
    }
}
