//! Runs random writes, repeats, expiry, filters and paging on three shards, and compares the
//! results with the model.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use heddle_api::timeline::*;
use heddle_api::{ApplicationId, ApplicationState, QueueName, UserName};
use heddle_codec::FIRST_FORMAT;
use heddle_statemachine::{Time, Viewer};
use heddle_storage::timeline::*;

use crate::filters::{KEYS, info_values, pick, random_filters};
use crate::model::{Model, ModelApplication, project, to_f64};
use crate::shard::{TestShard, ended_record, entity_of, id, publish, running_record};

const SEEDS_DEFAULT: u64 = 12;
const ROUNDS: usize = 25;
const SHARDS: usize = 3;
const RETENTION_MS: u64 = 2 * DAY_MS;

const USERS: [&str; 2] = ["ana", "bo"];
const FLOWS: [&str; 2] = ["etl", "e!*\u{e9}"];
const QUEUES: [&str; 4] = ["q", "q.x", "q.y", "r"];
const TYPES: [&str; 3] = ["T", "T\0", "U"];
const IDS: [&str; 4] = ["a", "a\0", "ab", "\u{e9}"];
const PREFIXES: [i64; 3] = [0, 5, -1];
const FINAL_STATES: [ApplicationState; 2] = [ApplicationState::Finished, ApplicationState::Killed];

#[test]
fn shards_agree_with_a_plain_model_and_with_each_other() {
    let seeds = std::env::var("PROPTEST_CASES").map_or(SEEDS_DEFAULT, |it| it.parse().unwrap());
    let mut compared = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world =
            RandomTest { random: Rng::with_seed(seed), now: 9 * DAY_MS, ..RandomTest::default() };
        world.shards = [(); SHARDS].map(|()| [(); 2].map(|()| TestShard::in_first_format()));
        let switch = world.random.usize(..ROUNDS / 2);
        let migration = switch + world.random.usize(..4);
        for round in 0..ROUNDS {
            if round == switch {
                world.shards.iter().flatten().for_each(TestShard::switch_format);
                world.has_switched = true;
            }
            if round == migration {
                world.shards.iter().flatten().for_each(|shard| _ = shard.migrate());
                world.unmigrated.clear();
            }
            (0..world.random.u8(1..16)).for_each(|_| world.write());
            world.commit();
            if world.random.u8(..3) == 0 {
                world.expire();
            }
            (0..4).for_each(|_| world.compare_entities());
            world.compare_filed();
            world.compare_flows();
            world.compare_days();
            world.compare_histories();
        }
        world.finish_and_expire_all();
        compared += world.compared;
    }
    assert!(compared > 500 * seeds as usize, "only {compared} items matched anything");
}

type SentPut = (ApplicationId, Vec<Entity>, Option<UserName>);

#[derive(Default)]
struct RandomTest {
    random: Rng,
    now: Time,
    model: Model,
    /// Two replicas of each shard. One applies writes in batches, and the other one at a time.
    shards: [[TestShard; 2]; SHARDS],
    uncommitted: [Vec<(Time, TimelineWrite)>; SHARDS],
    sent: Vec<SentPut>,
    published: Vec<(ApplicationId, TimelineWrite)>,
    compared: usize,
    has_switched: bool,
    /// The applications that were submitted in the first format, until the migration.
    unmigrated: BTreeSet<ApplicationId>,
}

impl RandomTest {
    fn write(&mut self) {
        self.now += self.random.u64(..DAY_MS / 16);
        let Some(application) = self.random_application() else { return self.submit() };
        let record = self.model.0[&application].record.clone();
        match self.random.u8(..16) {
            0..2 => self.submit(),
            2 if record.finished_at.is_none() => {
                let end = pick(&mut self.random, &FINAL_STATES);
                self.publish(ended_record(&record, end, self.now));
            }
            3 if record.finished_at.is_none() => {
                let queue = pick(&mut self.random, &QUEUES).parse().unwrap();
                self.publish(ApplicationRecord { queue, revision: record.revision + 1, ..record });
            }
            4 => {
                let (application, write) = pick(&mut self.random, &self.published);
                self.send(application, write);
            }
            5..7 if !self.sent.is_empty() => {
                let again = pick(&mut self.random, &self.sent);
                self.put(again);
            }
            _ => {
                let entities =
                    (0..self.random.u8(1..8)).map(|_| random_entity(&mut self.random)).collect();
                let filed_under = self.random.bool().then(|| self.random_user());
                self.put((application, entities, filed_under));
            }
        }
    }

    fn random_application(&mut self) -> Option<ApplicationId> {
        self.random.choice(self.model.0.keys()).copied()
    }

    fn random_user(&mut self) -> UserName {
        pick(&mut self.random, &USERS).parse().unwrap()
    }

    /// Submits an application. Ids are not in submission order, like the ids that YARN's clients
    /// reserve in advance.
    fn submit(&mut self) {
        let id = id(self.random.u64(..8) * 1000 + self.published.len() as u64);
        let (flow, run) = (pick(&mut self.random, &FLOWS).to_owned(), self.random.i64(-1..3));
        let record = ApplicationRecord {
            user: self.random_user(),
            queue: pick(&mut self.random, &QUEUES).parse().unwrap(),
            kind: pick(&mut self.random, &["JOB", "Spark"]).into(),
            tags: vec![
                format!("{}:{flow}", Flow::NAME_TAG),
                format!("timeline_flow_run_id_tag:{run}"),
            ],
            ..running_record(id, self.now)
        };
        let (published_at, entities, expired, stubs) = Default::default();
        let application = ModelApplication {
            record: record.clone(),
            flow,
            run,
            published_at,
            entities,
            expired,
            stubs,
        };
        self.model.0.insert(id, application);
        self.unmigrated.extend((!self.has_switched).then_some(id));
        self.publish(record);
    }

    fn publish(&mut self, record: ApplicationRecord) {
        let (id, write) = (record.id, publish(self.published.len() as u64, &record));
        let application = self.model.0.get_mut(&id).unwrap();
        (application.record, application.published_at) = (record, self.now);
        self.published.push((id, write.clone()));
        self.send(id, write);
    }

    fn put(&mut self, sent: SentPut) {
        let (id, mut entities, filed_under) = sent.clone();
        let mut put = Put::new(id, entities.clone(), filed_under.clone()).unwrap();
        if !self.has_switched {
            // The first format cannot tell `NOP` from no aggregation.
            put = put.up_to(FIRST_FORMAT).unwrap();
            for metric in entities.iter_mut().flat_map(|entity| &mut entity.metrics) {
                metric.aggregation.take_if(|it| *it == Aggregation::None);
            }
        }
        if let Some(application) = self.model.0.get_mut(&id) {
            entities
                .iter()
                .for_each(|it| application.put(self.now, it.clone(), filed_under.clone()));
        }
        self.send(id, TimelineWrite::Entities(vec![put]));
        self.sent.push(sent);
    }

    fn send(&mut self, id: ApplicationId, write: TimelineWrite) {
        self.uncommitted[id.sequence as usize % SHARDS].push((self.now, write));
    }

    fn commit(&mut self) {
        for ([one, other], writes) in self.shards.iter().zip(std::mem::take(&mut self.uncommitted))
        {
            let refusals = one.apply(&writes);
            assert_eq!(refusals, Vec::from_iter(writes.chunks(1).flat_map(|it| other.apply(it))));
            assert!(one.contents() == other.contents(), "the replicas differ");
        }
    }

    fn expire(&mut self) {
        self.shards.iter().flatten().for_each(|shard| _ = shard.expire(self.now, RETENTION_MS));
        self.model.expire(self.now, self.now - RETENTION_MS);
    }

    fn finish_and_expire_all(&mut self) {
        for record in Vec::from_iter(self.model.0.values().map(|it| it.record.clone())) {
            self.publish(ended_record(&record, ApplicationState::Finished, self.now));
        }
        self.commit();
        self.now += RETENTION_MS + 1;
        self.expire();
        for shard in self.shards.iter().flatten() {
            let left = Vec::from_iter(shard.contents().into_iter().map(|(key, _)| key));
            assert!(
                left.iter().all(|key| key.len() == 1),
                "more than the metadata is left: {left:?}"
            );
        }
    }

    /// Reads a whole list, with a small random page size and scan budget for each page.
    fn read_all_pages<P: Ord + Clone, T>(
        &mut self,
        join: impl Fn(&mut T, T),
        ask: impl Fn(&TestShard, PageRequest<P>) -> ScanPage<P, T>,
    ) -> Vec<(P, T)> {
        let (mut all, mut from) = (Vec::new(), None);
        loop {
            let (limit, examined_max) = (self.random.usize(1..6), self.random.usize(1..9));
            let window = PageRequest { from: from.clone(), limit, examined_max };
            let parts = self.shards.iter().map(|[shard, _]| ask(shard, window.clone())).collect();
            let ScanPage { items, next } = ScanPage::merge(parts, limit, &join);
            assert!(items.len() <= limit && (next.is_none() || next > from));
            self.compared += items.len();
            all.extend(items);
            from = next;
            if from.is_none() {
                return all;
            }
        }
    }

    fn compare_entities(&mut self) {
        let Some(application) = self.random_application() else { return };
        let (kind, view) =
            (pick(&mut self.random, &TYPES).to_owned(), random_projection(&mut self.random));
        let (filters, test) = random_filters(&mut self.random);
        let listed = self.read_all_pages(panic_on_duplicate, |shard, window| {
            let list =
                ListOptions { filters: filters.clone(), projection: view.clone(), page: window };
            let reply = shard.query(ListEntities {
                application,
                kind: kind.clone(),
                attempt: None,
                options: list,
            });
            reply.map(|(_, found)| found).unwrap_or_default()
        });
        let kept = &self.model.0[&application].entities;
        let of_kind = kept.values().map(|it| &it.entity).filter(|it| it.kind == kind);
        let expected = of_kind.clone().filter(|it| test(it)).map(|it| project(&view, it));
        assert_eq!(entities(listed), Vec::from_iter(expected), "{filters:?} {view:?}");

        let [shard, _] = &self.shards[application.sequence as usize % SHARDS];
        let id = pick(&mut self.random, &IDS);
        let prefix = self.random.bool().then(|| pick(&mut self.random, &PREFIXES));
        let expected =
            of_kind.clone().find(|it| it.id == id && prefix.is_none_or(|p| p == it.prefix));
        let expected = expected.map(|it| project(&view, it));
        let subject =
            EntitySubject::new(application, kind.clone(), prefix.unwrap_or(0), id.into()).unwrap();
        let (_, one) = shard
            .query(GetEntity {
                application,
                subject,
                any_prefix: prefix.is_none(),
                projection: view,
            })
            .unwrap();
        assert_eq!(one.map(entity_of), expected);

        let mut types = shard.query(ListEntityTypes(application)).unwrap().1;
        types.retain(|it| it != kind::ATTEMPT);
        assert_eq!(
            types,
            Vec::from_iter(BTreeSet::from_iter(kept.keys().map(|key| key.0.clone())))
        );
    }

    fn compare_filed(&mut self) {
        let (user, kind) = (self.random_user(), pick(&mut self.random, &TYPES).to_owned());
        let id = self.random.bool().then(|| pick(&mut self.random, &IDS).to_owned());
        let ((filters, test), view) =
            (random_filters(&mut self.random), EntityProjection::of([Field::All]));
        let listed = self.read_all_pages(panic_on_duplicate, |shard, window| {
            let list =
                ListOptions { filters: filters.clone(), projection: view.clone(), page: window };
            shard.query(ListFiledEntities {
                viewer: Viewer::All,
                user: user.clone(),
                kind: kind.clone(),
                id: id.clone(),
                options: list,
            })
        });
        let mut expected = BTreeMap::new();
        for ModelApplication { record, entities, .. } in self.model.0.values() {
            for ((its_kind, prefix, its_id), it) in entities {
                let is_named = *its_kind == kind && id.as_ref().is_none_or(|id| id == its_id);
                if is_named && it.filed_under.contains(&user) && test(&it.entity) {
                    expected.insert(
                        (prefix, its_id, &record.user, record.id),
                        project(&view, &it.entity),
                    );
                }
            }
        }
        assert_eq!(entities(listed), Vec::from_iter(expected.into_values()));
    }

    fn compare_flows(&mut self) {
        let (user, flow) = (self.random_user(), pick(&mut self.random, &FLOWS));
        let run = self.random.bool().then(|| self.random.i64(-1..3));
        let applications = self.read_all_pages(panic_on_duplicate, |shard, window| {
            let list = ListOptions {
                filters: EntityFilters::default(),
                projection: EntityProjection::of([Field::Metrics]),
                page: window,
            };
            shard.query(ListFlowApplications {
                viewer: Viewer::All,
                user: user.clone(),
                flow: flow.to_uppercase(),
                run,
                options: list,
            })
        });
        let runs = self.read_all_pages(GroupSummary::merge, |shard, window| {
            let (user, flow, metrics) = (user.clone(), flow.into(), Some(PrefixFilter::ANY));
            shard.query(ListFlowRuns {
                viewer: Viewer::All,
                user,
                flow,
                runs: i64::MIN..=i64::MAX,
                only: None,
                metrics,
                with_applications: false,
                page: window,
            })
        });
        let activities = self.read_all_pages(GroupSummary::merge, |shard, window| {
            shard.query(ListFlowActivities {
                viewer: Viewer::All,
                days: DayRange::default(),
                page: window,
            })
        });

        let of_flow = self.model.0.values().filter(|it| it.record.user == user && it.flow == flow);
        assert_eq!(
            actual_sums(runs),
            expected_sums(of_flow.clone().map(|it| (Reverse(it.run), it)))
        );

        let of_run = of_flow.filter(|it| run.is_none_or(|run| run == it.run));
        let expected = of_run.map(|it| ((Reverse(it.run), Reverse(it.record.id)), it.totals()));
        let applications = applications.into_iter().map(|(position, projected)| {
            let entity = entity_of(projected);
            let value = |it: &Metric| (it.id.clone(), to_f64(entity.metric(&it.id).unwrap()));
            (position, entity.metrics.iter().map(value).collect())
        });
        assert_eq!(Vec::from_iter(applications), Vec::from_iter(BTreeMap::from_iter(expected)));

        let mut expected = BTreeMap::<_, BTreeSet<_>>::new();
        for it in self.model.0.values() {
            let end = it.record.finished_at.filter(|_| !self.unmigrated.contains(&it.record.id));
            for day in end.map(|at| Reverse(at / DAY_MS * DAY_MS)).into_iter().chain([day_of(it)]) {
                let position = (day, it.record.user.clone(), it.flow.clone());
                expected.entry(position).or_default().insert(Reverse(it.run));
            }
        }
        let activities =
            activities.into_iter().map(|(position, it)| (position, it.runs.into_keys().collect()));
        assert_eq!(Vec::from_iter(activities), Vec::from_iter(expected));
    }

    fn compare_days(&mut self) {
        let queue = SummaryScope::Queue(pick(&mut self.random, &QUEUES).into());
        for scope in [SummaryScope::Cluster, SummaryScope::User(self.random_user()), queue] {
            let first = self.now / DAY_MS * DAY_MS - self.random.u64(..6) * DAY_MS;
            let days = DayRange(first..=first + 3 * DAY_MS);
            let listed = self.read_all_pages(GroupSummary::merge, |shard, window| {
                shard.query(ListDailySummaries {
                    scope: scope.clone(),
                    days: days.clone(),
                    metrics: PrefixFilter::ANY,
                    page: window,
                })
            });
            let in_scope = self.model.0.values().filter(|it| match &scope {
                SummaryScope::Cluster => true,
                SummaryScope::User(user) => it.record.user == *user,
                SummaryScope::Queue(queue) => it.record.queue.as_str().starts_with(queue),
            });
            let on_days = in_scope.map(|it| (day_of(it), it)).filter(|it| days.0.contains(&it.0.0));
            assert_eq!(actual_sums(listed), expected_sums(on_days));
        }
    }

    fn compare_histories(&mut self) {
        let (random, now) = (&mut self.random, self.now);
        let [submitted, finished] = [(); 2].map(|()| {
            let first = now - random.u64(..3 * DAY_MS);
            let last = first + random.u64(..2 * DAY_MS);
            (random.u8(..3) == 0).then(|| pick(random, &[0, first, first])..=last)
        });
        let mut maybe =
            |among: &[&str]| (random.u8(..3) == 0).then(|| pick(random, among).to_owned());
        let (user, queue, kind, state) = (
            maybe(&USERS),
            maybe(&QUEUES),
            maybe(&["job", "SPARK"]),
            maybe(&["RUNNING", "KILLED"]),
        );
        let criteria = ApplicationCriteria {
            user: user.clone(),
            queue: queue.as_ref().map(|it| it.parse::<QueueName>().unwrap()),
            types: kind.iter().cloned().collect(),
            states: state.iter().map(|it| it.parse().unwrap()).collect(),
            submitted: submitted.clone(),
            finished: finished.clone(),
            ..ApplicationCriteria::default()
        };
        let listed = self.read_all_pages(panic_on_duplicate, |shard, window| {
            shard.query(ListHistories { criteria: criteria.clone(), page: window })
        });
        let expected = self.model.0.values().rev().map(|it| &it.record).filter(|it| {
            user.iter().all(|user| user == it.user.as_str())
                && queue.iter().all(|queue| it.queue.as_str().starts_with(queue))
                && kind.iter().all(|kind| kind.eq_ignore_ascii_case(&it.kind))
                && state.iter().all(|state| state == it.state.as_str())
                && submitted.iter().all(|span| span.contains(&it.submitted_at))
                && finished.iter().all(|span| span.contains(&it.finished_at.unwrap_or(0)))
        });
        let listed = Vec::from_iter(listed.iter().map(|(_, it)| &it.record));
        assert_eq!(listed, Vec::from_iter(expected), "{criteria:?}");
    }
}

fn panic_on_duplicate<T>(_: &mut T, _: T) {
    panic!("two shards have the same item");
}

fn entities<P>(listed: Vec<(P, ProjectedEntity)>) -> Vec<Entity> {
    listed.into_iter().map(|(_, projected)| entity_of(projected)).collect()
}

fn day_of(application: &ModelApplication) -> Reverse<Time> {
    Reverse(application.record.submitted_at / DAY_MS * DAY_MS)
}

/// For each group, the number of applications and the sums of their metrics.
type Sums<P> = Vec<(P, (u64, BTreeMap<String, f64>))>;

fn actual_sums<P>(listed: Vec<(P, GroupSummary)>) -> Sums<P> {
    let sums =
        listed.into_iter().map(|(position, GroupSummary { group, metric_sums: figures, .. })| {
            let figures = figures.into_iter().map(|(name, it)| (name, to_f64(it.sum.into())));
            (position, (group.applications, figures.collect()))
        });
    sums.collect()
}

fn expected_sums<'a, P: Ord>(members: impl Iterator<Item = (P, &'a ModelApplication)>) -> Sums<P> {
    let mut groups = BTreeMap::<P, (u64, BTreeMap<String, f64>)>::new();
    for (position, application) in members {
        let (count, sums) = groups.entry(position).or_default();
        *count += 1;
        application
            .totals()
            .into_iter()
            .for_each(|(name, it)| *sums.entry(name).or_default() += it);
    }
    groups.into_iter().collect()
}

fn random_subset<T, C: FromIterator<T>>(
    random: &mut Rng,
    make: impl Fn(&mut Rng, String) -> T,
) -> C {
    let keys = Vec::from_iter(KEYS.into_iter().filter(|_| random.bool()));
    keys.into_iter().map(|key| make(random, key.into())).collect()
}

fn random_entity(random: &mut Rng) -> Entity {
    let info = |random: &mut Rng| {
        random_subset(random, |random, key| (key, pick(random, &info_values()).1))
    };
    let relations = |random: &mut Rng| {
        Relations::from([(pick(random, &["T", "U"]).into(), random_subset(random, |_, id| id))])
    };
    let point = |random: &mut Rng| {
        let quarters = Number::Real(f64::from(random.i8(-12..12)) / 4.0);
        let value = if random.bool() { quarters } else { random.i64(-3..4).into() };
        (Reverse(random.u64(..8)), value)
    };
    let mut entity = Entity {
        prefix: pick(random, &PREFIXES),
        created_at: random.bool().then(|| random.u64(..6)),
        info: info(random),
        configs: random_subset(random, |random, key| (key, pick(random, &KEYS).into())),
        events: random_subset(random, |random, id| Event {
            id,
            timestamp: random.u64(..3),
            info: info(random),
        }),
        metrics: random_subset(random, |random, id| Metric {
            // Metric "b" always uses `MAX`, since a single `SUM` entity would hide the maximum.
            aggregation: if id == "b" {
                Some(Aggregation::Max)
            } else {
                random
                    .choice([Aggregation::None, Aggregation::Sum, Aggregation::Max])
                    .filter(|_| random.u8(..4) > 0)
            },
            kind: pick(random, MetricKind::ALL),
            values: (0..pick(random, &[1, 1, 1, 3])).map(|_| point(random)).collect(),
            id,
        }),
        relates_to: relations(random),
        is_related_to: relations(random),
        ..Entity::new(pick(random, &TYPES), pick(random, &IDS))
    };
    // Large values move their fields to segments.
    let mut large = || (random.u8(..5) == 0).then(|| random.u8(..3).to_string().repeat(2500));
    entity.info.extend(large().map(|text| ("large".into(), text.into())));
    entity.configs.extend(large().map(|text| ("a.large".into(), text)));
    entity.events.extend(large().map(|id| Event { id, ..Event::default() }));
    entity.relates_to.extend(large().map(|id| ("V".into(), [id].into())));
    entity.is_related_to.extend(large().map(|id| ("V".into(), [id].into())));
    entity
}

/// A second, empty write of an entity in the same put makes the shard decode and merge the first.
#[test]
fn a_row_that_is_copied_from_its_first_write_equals_one_that_is_merged() {
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let mut entity = random_entity(&mut random);
        if seed % 2 == 0 {
            // Around the size at which a field moves to a segment.
            let configs = [("k".into(), "x".repeat(random.usize(1950..2060)))].into();
            entity = Entity { configs, metrics: entity.metrics, ..Entity::new("T", "a") };
        }
        let empty = Entity { prefix: entity.prefix, ..Entity::new(&entity.kind, &entity.id) };
        let filed_under = random.bool().then(|| "bo".parse::<UserName>().unwrap());
        let [copied, merged] = [vec![entity.clone()], vec![entity, empty]].map(|entities| {
            let (shard, put) =
                (TestShard::default(), Put::new(id(1), entities, filed_under.clone()));
            shard.apply(&[
                (1, publish(0, &running_record(id(1), 1))),
                (2, TimelineWrite::Entities(vec![put.unwrap()])),
            ]);
            shard.contents()
        });
        assert!(copied == merged, "seed {seed}");
    }
}

fn random_projection(random: &mut Rng) -> EntityProjection {
    let prefixes =
        |random: &mut Rng| random.bool().then(|| pick(random, &["a", "!(ab,b)"]).parse().unwrap());
    EntityProjection {
        configs: prefixes(random),
        metrics: prefixes(random),
        points: random.usize(1..6),
        period: pick(random, &[0..=u64::MAX, 2..=5]),
        ..EntityProjection::of(Field::ALL.iter().copied().filter(|_| random.u8(..3) == 0))
    }
}
