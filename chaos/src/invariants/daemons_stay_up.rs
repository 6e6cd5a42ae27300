//! A daemon with a sound disk exits only because it has been removed, or may not join yet. A panic
//! ends the run by itself.

use anyhow::{Result, ensure};
use heddle_raft::Fault;

use super::Moment;
use crate::World;

pub fn check(world: &World, moment: &Moment<'_>) -> Result<()> {
    let Moment::Exit { host, fault } = moment else { return Ok(()) };
    let is_due = match fault.downcast_ref() {
        Some(Fault::Removed(_) | Fault::NotAdmitted { .. }) => true,
        Some(Fault::NotAMember(why)) => why.contains("removed"),
        _ => false,
    };
    ensure!(is_due && !world.is_member(host), "{host} has exited: {fault}");
    Ok(())
}
