//! Bugs that random seeds have found, each cut down to its cause.

use std::time::Duration;

use heddle_api::{JobRequest, ServerRole, UpdateRequest};
use heddle_chaos::{Cut, World, task_lasting};

use crate::seeds;

fn founded(seed: u64) -> World {
    let mut world = World::new(seed, 3, 1);
    world.run_until("there is a cluster", |world| world.latest().node_totals().running() == 1);
    world
}

#[test]
fn a_write_that_is_sent_again_does_not_undo_a_later_one() {
    for seed in seeds(1) {
        let mut world = founded(seed);
        let job = JobRequest { priority: Some(0), ..task_lasting(Duration::from_secs(600)) };
        let id = world.call(async move |client| client.submit(&job).await).unwrap();
        let priority = move |world: &World| world.latest().application(id).unwrap().priority;
        let update = |priority| UpdateRequest { priority: Some(priority), ..Default::default() };

        // The first write is carried out, and its reply is lost. Its client takes seconds to notice.
        world.add_script(async move |client| Ok(client.update(id, &update(1)).await.map(drop)?));
        world.run_until("the first write is committed", |world| priority(world) == 1);
        world.cut(&["server-1"], &[World::CLIENTS], Cut::Drop);
        world.run_for(Duration::from_millis(200));
        world.heal();
        world.call(async move |client| client.update(id, &update(2)).await).unwrap();
        assert_eq!(world.records().borrow().programs, 1, "the first was answered too soon");

        world.crash("server-1");
        world.run_until("the first is answered", |world| world.records().borrow().programs == 0);
        assert_eq!(priority(&world), 2);
    }
}

#[test]
fn a_server_that_is_removed_before_it_hears_that_it_has_joined_is_told_so() {
    for seed in seeds(1) {
        let mut world = founded(seed);
        world.join(4, 1, ServerRole::Timeline, None);
        world.run_until("it is admitted", |world| world.is_member("server-4"));
        world.crash("server-4");
        world.call(async |client| client.remove_replica(4).await).unwrap();
        world.run_until("it is removed", |world| world.latest().topology().removed.contains(&4));

        // It used to blame another data directory.
        world.restart("server-4");
        world.run_until("it exits", |world| !world.is_up("server-4"));
        let last_words =
            world.trace().lines().into_iter().rfind(|it| it.contains("server-4 exits"));
        let last_words = last_words.unwrap();
        assert!(
            last_words.contains("has taken part") && last_words.contains("removed"),
            "{last_words}"
        );
    }
}
