//! The timeline's shards lose their leaders, fall behind and move, under jobs and writes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use heddle_api::timeline::{Aggregation, Entity, Field, Metric, Number};
use heddle_api::{ApplicationId, FinalStatus, JobRequest, ReplicaId, ServerRole, ShardId};
use heddle_chaos::{World, task_lasting};
use heddle_statemachine::Topology;
use heddle_storage::Store;
use heddle_storage::timeline::{
    self, ContainersOf, EntityOf, HistoryOf, Subject, View, Window, ask,
};

use crate::seeds;

const TASKS: u32 = 2;
const WRITES_PER_JOB: i64 = 4;

/// A client that submits jobs, and writes entities to each, until it is told to stop.
#[derive(Default)]
struct Stream {
    /// The entities of each job. An entity's id is also the value of its metric.
    acknowledged: RefCell<BTreeMap<ApplicationId, Vec<i64>>>,
    is_stopping: Cell<bool>,
    has_stopped: Cell<bool>,
}

impl Stream {
    fn start(world: &mut World) -> Rc<Self> {
        let stream = Rc::<Self>::default();
        let own = stream.clone();
        world.add_script("writer", async move |client| {
            let job = JobRequest { tasks: TASKS, ..task_lasting(Duration::from_millis(200)) };
            while !own.is_stopping.get() {
                let id = client.submit(&job).await?;
                for value in (1..=WRITES_PER_JOB).map(|it| it + 10 * id.sequence as i64) {
                    let metrics =
                        vec![Metric::single("rows", 1, value).aggregated(Aggregation::Sum)];
                    let entity = Entity { metrics, ..Entity::new("STEP", value) };
                    client.timeline_writer(id).put(&[entity]).await?;
                    own.acknowledged.borrow_mut().entry(id).or_default().push(value);
                }
            }
            own.has_stopped.set(true);
            Ok(())
        });
        stream
    }

    fn flow(&self, world: &mut World, jobs: usize) {
        let enough = self.acknowledged.borrow().len() + jobs;
        world.run_until("jobs and writes flow", |_| self.acknowledged.borrow().len() >= enough);
    }

    fn stop_and_check(&self, world: &mut World) {
        self.is_stopping.set(true);
        look_until(world, "all is done, published and in place", |world| {
            let is_idle = |it: &heddle_statemachine::State| {
                it.load().applications() == 0 && it.unpublished().is_empty()
            };
            self.has_stopped.get() && world.states().iter().all(is_idle) && is_settled(world)
        });
        let (topology, replicas) = (topology(world), world.replicas());
        let copies = |shard: ShardId| {
            let holders = topology.shards[shard as usize].iter();
            Vec::from_iter(holders.map(|id| replicas[id].timeline().checkpoint(shard).unwrap()))
        };
        for shard in topology.shard_ids() {
            let contents = BTreeSet::from_iter(copies(shard).iter().map(|it| dump(it.store())));
            assert_eq!(contents.len(), 1, "the replicas of shard {shard} differ at one index");
        }
        let acknowledged = self.acknowledged.borrow();
        assert_eq!(world.states()[0].tally().submitted, acknowledged.len() as u64);
        for (&id, values) in acknowledged.iter() {
            check_application(copies(topology.shard_of(id))[0].store(), id, values);
        }
    }
}

fn check_application(store: &dyn Store, id: ApplicationId, values: &[i64]) {
    let rows_of = |subject| {
        let question =
            EntityOf { application: id, subject, any_prefix: false, view: View::of([Field::All]) };
        Entity::from(ask(store, question).unwrap()?.1?).metric("rows")
    };
    for &value in values {
        let subject = Subject::Custom { kind: "STEP".into(), prefix: 0, id: value.to_string() };
        assert_eq!(rows_of(subject), Some(value.into()), "an acknowledged entity of {id}");
    }
    assert_eq!(rows_of(Subject::Application), Some(Number::from(values.iter().sum::<i64>())));

    let timeline::History { record, .. } = ask(store, HistoryOf(id)).unwrap().unwrap();
    assert_eq!(record.final_status, FinalStatus::Succeeded);
    let window = Window::new(None, 100);
    let question = ContainersOf { ids: id.containers(), state: None, task_index: None, window };
    let ended =
        ask(store, question).unwrap().into_items().map(|it| it.finished_at.map(|_| it.task_index));
    assert_eq!(
        Vec::from_iter(ended),
        Vec::from_iter((0..TASKS).map(Some)),
        "the containers of {id}"
    );
}

fn dump(store: &dyn Store) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut pairs = Vec::new();
    let mut keep = |key: &[u8], value: &[u8]| {
        pairs.push((key.to_vec(), value.to_vec()));
        Ok(ControlFlow::Continue(()))
    };
    store.scan(&[0][..]..&[0xff][..], &mut keep).unwrap();
    pairs
}

/// For a condition that is too dear to check at every step.
fn look_until(world: &mut World, what: &str, reached: impl Fn(&World) -> bool) {
    world.run_until(what, |world| world.now().as_millis() % 20 == 0 && reached(world));
}

fn topology(world: &World) -> Topology {
    let states = world.states();
    Topology::clone(states.iter().map(|it| it.topology()).max_by_key(|it| it.revision).unwrap())
}

fn views(world: &World, shard: ShardId) -> BTreeMap<ReplicaId, heddle_raft::View> {
    let replicas = world.replicas().into_iter();
    replicas.filter_map(|(id, it)| Some((id, it.timeline().views().remove(&shard)?))).collect()
}

/// `View::leads` goes by a clock that is right only inside the simulated machine.
fn leader_of(world: &World, shard: ShardId) -> Option<ReplicaId> {
    let claims = views(world, shard).into_iter().filter(|(id, view)| view.leader == Some(*id));
    claims.max_by_key(|(_, view)| view.term).map(|(id, _)| id)
}

/// Every shard is on its own servers and no others, led by the right one, and applied everywhere.
fn is_settled(world: &World) -> bool {
    let topology = topology(world);
    let is_in_place = |(shard, placement): (ShardId, &BTreeSet<ReplicaId>)| {
        let views = views(world, shard);
        let applied = BTreeSet::from_iter(views.values().map(|view| view.applied));
        views.keys().eq(placement)
            && views.values().all(|view| view.voters == *placement && view.learners.is_empty())
            && applied.len() == 1
            && leader_of(world, shard) == topology.preferred_leader(shard)
    };
    !topology.shards.is_empty()
        && topology.members.values().all(|member| !member.leaving)
        && (0..).zip(&topology.shards).all(is_in_place)
}

fn streaming_world(seed: u64) -> (World, Rc<Stream>) {
    let mut world = World::new(seed, 3, 1);
    world.run_until("there is a leader", |world| world.leader().is_some());
    let stream = Stream::start(&mut world);
    stream.flow(&mut world, 4);
    (world, stream)
}

fn kill_leaders(seed: u64) -> World {
    let (mut world, stream) = streaming_world(seed);
    for shard in [None, Some(seed as ShardId % 4), None] {
        let leader = |world: &World| shard.map_or(world.leader(), |shard| leader_of(world, shard));
        world.run_for(Duration::from_millis(seed * 37 % 200));
        world.run_until("there is a leader to kill", |world| leader(world).is_some());
        let victim = World::server(leader(&world).unwrap());
        world.crash(&victim);
        stream.flow(&mut world, 3);
        world.restart(&victim);
        stream.flow(&mut world, 2);
    }
    // A leader that is only cut off goes on taking writes for a while, which must come to nothing.
    world.run_until("shard 0 has a leader", |world| leader_of(world, 0).is_some());
    world.partition(&[&World::server(leader_of(&world, 0).unwrap())]);
    stream.flow(&mut world, 4);
    world.heal();
    stream.stop_and_check(&mut world);
    world
}

#[test]
fn history_and_entities_are_exact_through_the_loss_of_shard_and_control_leaders() {
    let traces = Vec::from_iter(seeds(1).map(|seed| kill_leaders(seed).trace()));
    assert!(traces[0] == kill_leaders(*seeds(1).start()).trace(), "the seed does not repeat");
}

#[test]
fn a_replica_that_is_past_the_log_gets_a_checkpoint_and_may_crash_while_it_does() {
    for seed in seeds(1) {
        let (mut world, stream) = streaming_world(seed);
        let (late, shard) = (1 + seed % 3, seed as ShardId % 4);
        let (host, left_at) = (World::server(late), views(&world, shard)[&late].applied);
        world.crash(&host);
        look_until(&mut world, "the log is trimmed past it", |world| {
            views(world, shard).values().all(|view| view.purged > left_at.map(|index| index + 5))
        });
        let trimmed = views(&world, shard).values().map(|view| view.purged).min().flatten();

        world.restart(&host);
        let generations = |world: &World| {
            let prefix = format!("data-{shard}-");
            world.databases(late).iter().filter(|name| name.starts_with(&prefix)).count()
        };
        world.run_until("a checkpoint is arriving", |world| generations(world) > 1);
        world.run_for(Duration::from_millis(seed * 7 % 20));
        world.crash(&host);
        world.restart(&host);
        look_until(&mut world, "it has caught up", |world| {
            views(world, shard).get(&late).is_some_and(|view| view.applied > trimmed)
        });
        stream.stop_and_check(&mut world);
        world.run_until("one copy is left", |world| generations(world) == 1);
    }
}

#[test]
fn shards_follow_a_replacement_and_move_to_timeline_servers_and_back() {
    for seed in seeds(1) {
        let (mut world, stream) = streaming_world(seed);
        let (lost, witness) = (1 + seed % 3, 1 + (seed + 1) % 3);
        world.crash(&World::server(lost));
        world.join(4, witness, ServerRole::Control, Some(lost));
        look_until(&mut world, "it is replaced", |world| topology(world).removed.contains(&lost));

        // The control leader loses power while the shards are on the move.
        (5..=7).for_each(|id| world.join(id, witness, ServerRole::Timeline, None));
        look_until(&mut world, "they have joined", |world| topology(world).members.len() == 6);
        world.run_for(Duration::from_millis(seed * 131 % 600));
        world.run_until("there is a leader", |world| world.leader().is_some());
        let leader = World::server(world.leader().unwrap());
        world.crash(&leader);
        stream.flow(&mut world, 1);
        world.restart(&leader);
        look_until(&mut world, "the voters have given up their shards", |world| {
            let voters = topology(world).staying(ServerRole::Control).into_iter();
            voters.flat_map(|id| world.databases(id)).all(|name| !name.starts_with("data"))
        });

        world.add_script("operator", async |client| Ok(client.remove_replica(5).await?));
        world.run_until("it has stopped", |world| !world.replicas().contains_key(&5));
        stream.flow(&mut world, 2);
        stream.stop_and_check(&mut world);
        assert!(
            topology(&world)
                .shards
                .iter()
                .all(|it| it.len() == 3 && it.is_superset(&[6, 7].into()))
        );
    }
}
