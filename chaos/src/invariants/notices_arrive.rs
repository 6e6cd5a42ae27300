//! The end of a job with a `notify` URL always has a notice, which either waits in the state or has
//! arrived. Every copy of a notice says the same, and says how the job has really ended.

use anyhow::{Result, ensure};

use super::CheckTrigger;
use crate::{RarePath, World};

/// The tag of every job that has a `notify` URL.
pub const NOTIFIES_TAG: &str = "notifies";

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let CheckTrigger::Periodic = trigger else { return Ok(()) };
    let history = world.client_history().borrow();
    let received = history.notices.lock();
    for job in
        world.applications().values().filter(|it| it.tags.iter().any(|tag| tag == NOTIFIES_TAG))
    {
        let (id, Some(outcome)) = (job.id, &job.outcome) else { continue };
        let copies = received.get(&id.to_string()).map_or(&[][..], Vec::as_slice);
        if copies.len() > 1 {
            world.trace().mark_reached(RarePath::NoticeRepeated);
        }
        let waits = || world.latest_state().notices(..).any(|it| it.notice.application == Some(id));
        ensure!(!copies.is_empty() || waits(), "the notice of {id} is lost");
        ensure!(
            copies.iter().all(|it| *it == copies[0] && it.final_status == outcome.status),
            "{id} has ended as {}, and its notices are {copies:?}",
            outcome.status
        );
    }
    Ok(())
}

pub fn check_all_sent(world: &World) -> Result<()> {
    let count = world.latest_state().notice_count();
    ensure!(count == 0, "{count} notices wait");
    Ok(())
}
