//! Each time of a schedule gets at most one run, and none before the time has come. A schedule that is to
//! run for all its times leaves none out.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use heddle_api::{MissedPolicy, OverlapPolicy};

use super::CheckTrigger;
use crate::{RarePath, World};

/// The time between the times of the simulation's schedules.
pub const SCHEDULE_PERIOD_SECONDS: u64 = 2;

pub fn check(world: &World, trigger: &CheckTrigger<'_>) -> Result<()> {
    let CheckTrigger::Periodic = trigger else { return Ok(()) };
    let mut runs = BTreeMap::new();
    for job in world.applications().values() {
        let Some(run) = &job.scheduled else { continue };
        ensure!(job.submitted_at >= run.time.at, "{} was submitted before its time", job.id);
        if job.submitted_at > run.time.at + SCHEDULE_PERIOD_SECONDS * 1000 {
            world.trace().mark_reached(RarePath::LateScheduledRun);
        }
        if let Some(other) = runs.insert((&run.schedule, run.time.at), job) {
            bail!("{} has both {} and {} for {}", run.schedule, other.id, job.id, run.time.text);
        }
    }
    for schedule in world.latest_state().schedules(..) {
        let (name, spec) = (&schedule.id.name, &schedule.spec);
        let own = Vec::from_iter(runs.range((name, 0)..=(name, u64::MAX)));
        for pair in own.windows(2).filter(|_| spec.overlap != OverlapPolicy::Allow) {
            let (earlier, later) = (pair[0].1, pair[1].1);
            ensure!(
                earlier.finished_at().is_some_and(|end| end <= later.submitted_at),
                "{} overlaps {}",
                later.id,
                earlier.id
            );
        }
        let runs_for_all = spec.missed == MissedPolicy::All && spec.overlap != OverlapPolicy::Skip;
        if runs_for_all && world.latest_state().counters().scheduled_runs_refused == 0 {
            let times = Vec::from_iter(own.iter().map(|((_, at), _)| *at).chain(schedule.next_at));
            let has_all =
                times.windows(2).all(|pair| pair[1] - pair[0] == SCHEDULE_PERIOD_SECONDS * 1000);
            ensure!(has_all, "{name} has left out a time among {times:?}");
        }
    }
    Ok(())
}
