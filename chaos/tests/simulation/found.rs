//! Bugs that random seeds have found, each cut down to its cause.

use std::time::Duration;

use heddle_api::{JobRequest, UpdateRequest};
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
