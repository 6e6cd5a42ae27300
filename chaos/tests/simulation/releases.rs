//! A rolling upgrade to a release with a newer format.

use std::time::Duration;

use heddle_chaos::World;
use heddle_chaos::invariants::DAEMONS_STAY_UP;

use crate::seeds;

fn restart_with(world: &mut World, id: u64, format: u16) {
    world.kill(&World::server(id));
    world.install_release(id, format);
    world.restart(&World::server(id));
}

#[test]
fn the_format_changes_when_the_last_server_knows_it_and_then_the_old_release_is_refused() {
    for seed in seeds(1) {
        let mut world = World::new(seed, 3, 0);
        world.run_until("there is a cluster", |world| world.latest().cluster().is_some());
        let old = world.latest().topology().format;
        for id in 1..=2 {
            restart_with(&mut world, id, old + 1);
            world.run_for(Duration::from_secs(7));
        }
        assert_eq!(world.latest().topology().format, old);

        restart_with(&mut world, 3, old + 1);
        world.look_until("all have switched", |world| {
            world.states().iter().filter(|it| it.topology().format == old + 1).count() == 3
        });

        world.waive(DAEMONS_STAY_UP);
        restart_with(&mut world, 1, old);
        world.run_until("it exits", |world| !world.is_up("server-1"));
        let refusal = format!("the cluster has format version {}", old + 1);
        assert!(world.trace().lines().iter().any(|line| line.contains(&refusal)));
    }
}
