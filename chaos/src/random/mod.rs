//! A run in which the seed picks everything: the cluster, the workload and the faults.
//!
//! Each seed uses only some kinds of work and of fault, because a run with all of them at once
//! makes too little progress in any. Then the faults stop, and the cluster has to recover within a
//! time limit.

mod deposed_leader;
mod files;
mod jobs;
mod membership;
mod nemesis;
mod operator;
mod registers;
mod services;
mod upgrade;
mod workload;
mod workload_client;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use heddle_codec::{FIRST_FORMAT, LATEST_FORMAT};
use heddle_server::ServerSettings;
use heddle_statemachine::Retention;

use self::membership::MembershipSchedule;
use self::nemesis::Nemesis;
use self::upgrade::RollingUpgrade;
use self::workload::Workload;
use crate::invariants::{
    FILES_ARE_IN_PLACE, FITTING_JOBS_START, FORMAT_IS_SWITCHED, HISTORY_IS_COMPLETE, JOBS_END,
    NOTHING_LEAKS, RAFT_GROUPS_CONVERGE, SERVICES_CONVERGE,
};
use crate::{ClusterConfig, Trace, World, panics};

/// The time limit from the last fault until all work is done, and again from then until everything
/// is cleaned up.
const RECOVERY_MAX: Duration = Duration::from_secs(60);
/// How often faults are injected and undone. The interval is not a multiple of any daemon's timer
/// period, so that faults fall at every phase of those timers.
const FAULT_INTERVAL: Duration = Duration::from_millis(35);
/// A retention so short that a node which is lost to one fault expires before it returns.
const NODE_RETENTION_SHORT: Duration = Duration::from_millis(500);

pub struct SimulationOutcome {
    pub trace: Trace,
    pub failure: Option<String>,
}

pub fn run(seed: u64) -> SimulationOutcome {
    // `World` seeds its own generator with `seed`, so this one uses a different value.
    let mut rng = Rng::with_seed(!seed);
    let mut world = World::with_config(seed, random_config(&mut rng));
    let result = catch_unwind(AssertUnwindSafe(|| run_faults_and_recovery(&mut world, &mut rng)));
    let failure = panics::first().or(result.err().map(|_| "it has panicked".into()));
    SimulationOutcome { trace: world.trace().clone(), failure }
}

fn random_config(rng: &mut Rng) -> ClusterConfig {
    let (defaults, agents) = (Retention::default(), rng.u64(2..=4));
    ClusterConfig {
        servers: pick(rng, &[3, 3, 5]),
        shards: pick(rng, &[1, 1, 2, 2, 4]),
        agents,
        // Services use up to 10 vcores, and some node must still have 3 for the largest task.
        vcores: if agents == 2 { 8 } else { rng.u64(6..=8) },
        snapshot_entries: pick(rng, &[4, 10, 25, 100]),
        retention: Retention {
            applications: pick(rng, &[2, 8, defaults.applications]),
            containers: pick(rng, &[5, defaults.containers]),
            events: pick(rng, &[40, defaults.events, defaults.events]),
        },
        latency_max: Duration::from_millis(pick(rng, &[2, 10, 30])),
        node_retention: if rng.u8(..5) == 0 {
            NODE_RETENTION_SHORT
        } else {
            ServerSettings::NODE_RETENTION_DEFAULT
        },
        format: pick(rng, &[FIRST_FORMAT, LATEST_FORMAT, LATEST_FORMAT]),
    }
}

fn run_faults_and_recovery(world: &mut World, rng: &mut Rng) {
    let length = Duration::from_millis(rng.u64(5_000..11_000));
    let workload = Workload::start(world, rng);
    let mut membership = MembershipSchedule::new(world, rng, length);
    let mut upgrade = RollingUpgrade::new(world, rng, length, !membership.has_pending_changes());
    let mut nemesis = Nemesis::new(rng.fork(), !workload.has_system_service);
    while world.now() < length {
        nemesis.inject_due_fault(world);
        nemesis.undo_due_faults(world);
        membership.advance(world, &workload);
        upgrade.advance(world);
        world.run_for(FAULT_INTERVAL);
    }
    workload.stop();
    while nemesis.has_active_faults() && world.now() < length + RECOVERY_MAX {
        nemesis.undo_due_faults(world);
        world.run_for(FAULT_INTERVAL);
    }

    world.trace().log("* the faults stop");
    nemesis.stop(world);
    let mut meanwhile = |world: &mut World| {
        nemesis.undo_due_faults(world);
        membership.advance(world, &workload);
        upgrade.advance(world);
        workload.cancel_drains(world);
        workload.attend_to_services(world);
    };
    world.run_until_goals(&[FITTING_JOBS_START], RECOVERY_MAX, &mut meanwhile);
    workload.end_contention(world);
    let goals = [JOBS_END, SERVICES_CONVERGE, RAFT_GROUPS_CONVERGE, FORMAT_IS_SWITCHED];
    world.run_until_goals(&goals, RECOVERY_MAX, &mut meanwhile);
    workload.clean_up(world);
    world.run_until_goals(
        &[NOTHING_LEAKS, RAFT_GROUPS_CONVERGE, HISTORY_IS_COMPLETE, FILES_ARE_IN_PLACE],
        RECOVERY_MAX,
        meanwhile,
    );
    world.trace().log(format_args!("* all is well at {:?}", world.latest_state().stamp()));
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
