//! A rolling upgrade to a release with a newer format.

use std::time::Duration;

use heddle_api::{Code, JobRequest};
use heddle_chaos::invariants::DAEMONS_STAY_UP;
use heddle_chaos::{ClusterConfig, World, task_lasting};
use heddle_codec::{FIRST_FORMAT, Format, LATEST_FORMAT};

use crate::seeds;

fn old_cluster(seed: u64) -> World {
    let mut world = World::with_config(
        seed,
        ClusterConfig { format: FIRST_FORMAT, ..ClusterConfig::default() },
    );
    world.run_until("the cluster has a node", |world| {
        world.latest_state().node_totals().running() == 1
    });
    world
}

fn restart_with(world: &mut World, id: u64, format: Format) {
    world.kill(&World::server_host(id));
    world.install_release(id, format);
    world.restart(&World::server_host(id));
}

fn have_all_switched(world: &World) -> bool {
    world.states().iter().filter(|it| it.format() == LATEST_FORMAT).count() == 3
}

fn job_with_time_limit() -> JobRequest {
    JobRequest { time_limit_seconds: Some(1), ..task_lasting(Duration::from_secs(60)) }
}

#[test]
fn the_format_changes_when_the_last_server_knows_it_and_then_the_old_release_is_refused() {
    for seed in seeds(1) {
        let mut world = old_cluster(seed);
        for id in 1..=2 {
            restart_with(&mut world, id, LATEST_FORMAT);
            world.run_for(Duration::from_secs(7));
        }
        assert_eq!(world.latest_state().format(), FIRST_FORMAT);

        restart_with(&mut world, 3, LATEST_FORMAT);
        world.poll_until("all have switched", have_all_switched);

        world.disable_invariant(DAEMONS_STAY_UP);
        restart_with(&mut world, 1, FIRST_FORMAT);
        world.run_until("server-1 exits", |world| !world.is_up("server-1"));
        let refusal = format!("the cluster has format version {LATEST_FORMAT}");
        assert!(world.trace().lines().iter().any(|line| line.contains(&refusal)));
    }
}

#[test]
fn a_request_for_the_new_format_names_the_servers_that_lag_and_works_once_none_does() {
    for seed in seeds(1) {
        let mut world = old_cluster(seed);
        restart_with(&mut world, 1, LATEST_FORMAT);
        restart_with(&mut world, 2, LATEST_FORMAT);
        world.kill(&World::server_host(2));
        let refusal =
            world.call(async |client| client.submit(&job_with_time_limit()).await).unwrap_err();
        assert_eq!(refusal.code(), Some(Code::UpgradePending));
        let lagging =
            "server 2 (http://server-2:8088) is down, server 3 (http://server-3:8088) runs";
        assert!(refusal.to_string().contains(lagging), "{refusal}");
        let plain = task_lasting(Duration::ZERO);
        let array = JobRequest { array: "5-8".parse().ok(), ..plain.clone() };
        for job in [array, JobRequest { gang: true, mpi: true, ..plain }] {
            let refusal = world.call(async move |client| client.submit(&job).await).unwrap_err();
            assert!(refusal.to_string().contains(lagging), "{refusal}");
        }
        let refusal =
            world.call(async |client| client.usage(&Default::default()).await).unwrap_err();
        assert!(refusal.to_string().contains(lagging), "{refusal}");

        world.restart(&World::server_host(2));
        restart_with(&mut world, 3, LATEST_FORMAT);
        world.poll_until("all have switched", have_all_switched);
        let id = world.call(async |client| client.submit(&job_with_time_limit()).await).unwrap();
        world.run_for(Duration::from_secs(3));
        assert!(world.processes().is_empty());

        world.upgrade_node("agent-1");
        let ended = world.call(async move |client| client.wait(id).await).unwrap();
        assert!(ended.diagnostics.contains("status -110"), "{ended:?}");
    }
}

/// The power fails on the leader, or on every server, at each moment around the switch.
#[test]
fn the_switch_survives_a_power_cut_at_any_moment() {
    for (seed, ticks) in seeds(1).flat_map(|seed| (0..6).map(move |ticks| (seed, ticks))) {
        let mut world = old_cluster(seed);
        (1..=3).for_each(|id| restart_with(&mut world, id, LATEST_FORMAT));
        world.run_until("the leader proposes the switch", |world| {
            world.trace().lines().iter().any(|line| line.contains("every server knows format"))
        });
        world.run_for(Duration::from_millis(5 * ticks));
        let leader = world.leader().map(World::server_host).filter(|_| ticks % 2 == 0);
        let victims = leader.map_or_else(|| world.server_hosts(), |leader| vec![leader]);
        victims.iter().for_each(|host| world.crash(host));
        victims.iter().for_each(|host| world.restart(host));
        world.poll_until("all have switched", have_all_switched);
    }
}

#[test]
fn a_job_from_before_the_switch_runs_as_ever_and_says_that_it_has_no_spec() {
    for seed in seeds(1) {
        let mut world = old_cluster(seed);
        let gang = JobRequest { gang: true, tasks: 2, ..task_lasting(Duration::ZERO) };
        let id = world.call(async move |client| client.submit(&gang).await).unwrap();
        assert_eq!(
            world.call(async move |client| client.wait(id).await).unwrap().tasks.succeeded,
            2
        );

        (1..=3).for_each(|id| restart_with(&mut world, id, LATEST_FORMAT));
        world.poll_until("all have switched", have_all_switched);
        let refusal = world.call(async move |client| client.rerun(id, &Default::default()).await);
        assert_eq!(refusal.unwrap_err().code(), Some(Code::SpecNotKept));
    }
}
