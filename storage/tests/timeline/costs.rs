//! Checks that the cost of a query or a write follows its answer, and not what else is stored. The
//! cost is the number of bytes that are read from the store.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use fastrand::Rng;
use heddle_api::timeline::{Aggregation, Entity, Event, Field, Metric};
use heddle_api::{ApplicationId, ApplicationState, FinalStatus};
use heddle_codec::Record;
use heddle_statemachine::{Time, Viewer};
use heddle_storage::timeline::*;

use crate::filters::pick;
use crate::shard::{TestShard, ended_record, entity_of, id, publish, put, running_record};

const SIZES: [u64; 2] = [400, 4000];
/// The number of applications that each query of the first test should find.
const RARE: u64 = 10;

fn shard_with(records: &[ApplicationRecord], shard: TestShard) -> TestShard {
    shard.apply(&Vec::from_iter((0..).zip(records).map(|(number, it)| (1, publish(number, it)))));
    shard
}

fn histories(
    shard: &TestShard,
    criteria: &ApplicationCriteria,
    limit: usize,
) -> Vec<ApplicationId> {
    let query = ListHistories { criteria: criteria.clone(), page: PageRequest::new(None, limit) };
    shard.query(query).into_items().map(|it| it.record.id).collect()
}

fn flow_applications(
    created: RangeInclusive<Time>,
    run: Option<i64>,
    page: PageRequest<FlowApplicationPosition>,
) -> ListFlowApplications {
    let filters = EntityFilters { created: Some(created), ..EntityFilters::default() };
    let options = ListOptions { filters, projection: EntityProjection::of([]), page };
    ListFlowApplications {
        viewer: Viewer::All,
        user: "ana".parse().unwrap(),
        flow: "etl".into(),
        run,
        options,
    }
}

#[track_caller]
fn assert_flat([small, large]: [usize; 2], what: impl std::fmt::Debug) {
    assert!(large <= 2 * small, "{small} and then {large} bytes for {what:?}");
}

#[test]
fn a_query_of_history_costs_the_same_beside_ten_times_the_applications() {
    // All applications are in one hour. The oldest fail, and the very oldest runs until the end.
    let records = |size| {
        Vec::from_iter((0..size).map(|number| {
            let (state, final_status) = match number < RARE {
                true => (ApplicationState::Failed, FinalStatus::Failed),
                false => (ApplicationState::Finished, FinalStatus::Succeeded),
            };
            let at = if number == 0 { 9000 } else { number + 2 };
            ApplicationRecord {
                final_status,
                kind: if number < RARE { "JOB" } else { "OTHER" }.into(),
                ..ended_record(&running_record(id(number), number + 1), state, at)
            }
        }))
    };
    let new = SIZES.map(|size| shard_with(&records(size), TestShard::default()));
    let migrated = SIZES.map(|size| shard_with(&records(size), TestShard::in_first_format()));
    migrated.iter().for_each(TestShard::switch_format);
    assert_eq!(migrated.each_ref().map(TestShard::migrate), [2, 17]);

    let all = ApplicationCriteria::default;
    let failed = || ApplicationCriteria { states: vec![ApplicationState::Failed], ..all() };
    let ana = || Some("ana".to_owned());
    for shards in [new, migrated] {
        for (criteria, count) in [
            (ApplicationCriteria { user: ana(), ..failed() }, RARE),
            (ApplicationCriteria { queue: "default".parse().ok(), ..failed() }, RARE),
            (ApplicationCriteria { types: vec!["job".into()], ..failed() }, RARE),
            (
                ApplicationCriteria {
                    user: ana(),
                    final_status: Some(FinalStatus::Failed),
                    ..all()
                },
                RARE,
            ),
            (ApplicationCriteria { user: ana(), types: vec!["job".into()], ..all() }, RARE),
            (ApplicationCriteria { submitted: Some(101..=110), ..all() }, RARE),
            (ApplicationCriteria { submitted: Some(101..=110), user: ana(), ..all() }, RARE),
            (ApplicationCriteria { finished: Some(101..=110), ..all() }, RARE),
            (ApplicationCriteria { finished: Some(0..=12), ..all() }, RARE),
            (ApplicationCriteria { finished: Some(8000..=Time::MAX), ..all() }, 1),
            (ApplicationCriteria { finished: Some(100..=Time::MAX), ..failed() }, 1),
            (ApplicationCriteria { submitted: Some(1..=Time::MAX), ..all() }, 100),
        ] {
            let costs = shards.each_ref().map(|shard| {
                let (found, bytes) = shard.bytes_read_by(|it| histories(it, &criteria, 100));
                assert_eq!(found.len() as u64, count, "{criteria:?}");
                bytes
            });
            assert_flat(costs, criteria);
        }
        let costs = shards.each_ref().map(|shard| {
            let query = flow_applications(101..=110, None, PageRequest::new(None, 100));
            let (found, bytes) = shard.bytes_read_by(|it| it.query(query));
            assert_eq!(found.items.len() as u64, RARE);
            bytes
        });
        assert_flat(costs, "a flow's applications");
    }
}

fn all_pages<P, T>(random: &mut Rng, read: impl Fn(PageRequest<P>) -> ScanPage<P, T>) -> Vec<P> {
    let (mut all, mut from) = (Vec::new(), None);
    loop {
        let (limit, examined_max) = (random.usize(1..60), pick(random, &[40, 150, SCAN_ROWS_MAX]));
        let page = read(PageRequest { from, limit, examined_max });
        assert!(page.items.len() <= limit);
        all.extend(page.items.into_iter().map(|(position, _)| position));
        from = page.next;
        if from.is_none() {
            return all;
        }
    }
}

/// The lists here are long enough for a query to switch to an index by time.
#[test]
fn every_choice_of_index_gives_the_same_list() {
    let random = &mut Rng::with_seed(1);
    let records = Vec::from_iter((0..700).rev().map(|number| {
        let at = number * 10 + random.u64(1..2000);
        let running = ApplicationRecord {
            user: pick(random, &["ana", "ana", "bo"]).parse().unwrap(),
            final_status: pick(random, FinalStatus::ALL),
            kind: if random.u8(..8) == 0 { "RARE" } else { "JOB" }.into(),
            tags: vec![format!("timeline_flow_run_id_tag:{}", number % 3)],
            ..running_record(id(number), at)
        };
        match pick(random, ApplicationState::ALL) {
            state if state.has_ended() => ended_record(&running, state, at + random.u64(..3000)),
            state => ApplicationRecord { state, ..running },
        }
    }));
    let shard = shard_with(&records, TestShard::default());
    let period = |random: &mut Rng| {
        let first = random.u64(..12_000).saturating_sub(2000);
        first..=first + pick(random, &[50, 500, 8000])
    };
    for _ in 0..150 {
        let criteria = ApplicationCriteria {
            user: random.bool().then(|| "bo".into()),
            types: random.bool().then(|| "rare".into()).into_iter().collect(),
            states: ApplicationState::ALL.iter().copied().filter(|_| random.u8(..3) == 0).collect(),
            final_status: random.bool().then(|| pick(random, FinalStatus::ALL)),
            submitted: random.bool().then(|| period(random)),
            finished: random.bool().then(|| period(random)),
            ..ApplicationCriteria::default()
        };
        let listed = all_pages(random, |page| {
            shard.query(ListHistories { criteria: criteria.clone(), page })
        });
        let expected = records.iter().filter(|&it| criteria.matches(it)).map(|it| Reverse(it.id));
        assert_eq!(listed, Vec::from_iter(expected), "{criteria:?}");

        let (created, run) = (period(random), random.bool().then_some(1));
        let listed =
            all_pages(random, |page| shard.query(flow_applications(created.clone(), run, page)));
        let of_flow = records
            .iter()
            .filter(|it| it.user.as_str() == "ana" && created.contains(&it.submitted_at));
        let mut expected =
            Vec::from_iter(of_flow.map(|it| (Reverse(it.id.sequence as i64 % 3), Reverse(it.id))));
        expected.retain(|it| run.is_none_or(|run| run == it.0.0));
        expected.sort();
        assert_eq!(listed, expected, "{created:?} {run:?}");
    }
}

#[test]
fn a_page_of_history_does_not_read_the_applications_metrics() {
    let records = Vec::from_iter((0..10).map(|number| running_record(id(number), 1)));
    let costs = [1, 1000].map(|count| {
        let shard = shard_with(&records, TestShard::in_first_format());
        let metric = |it: u32| Metric::single(it.to_string(), 1, 1).aggregated(Aggregation::Sum);
        let entity = Entity { metrics: (0..count).map(metric).collect(), ..Entity::new("T", 1) };
        let write = |it: &ApplicationRecord| shard.apply(&[(1, put(it.id, vec![entity.clone()]))]);
        records[..5].iter().for_each(|it| assert!(write(it).is_empty()));
        shard.switch_format();
        shard.migrate();
        records[5..].iter().for_each(|it| assert!(write(it).is_empty()));
        shard.bytes_read_by(|it| histories(it, &ApplicationCriteria::default(), 10)).1
    });
    assert_flat(costs, "a page");
}

fn get(shard: &TestShard, field: Field) -> ProjectedEntity {
    let subject = EntitySubject::new(id(1), "T".into(), 0, "1".into()).unwrap();
    let projection = EntityProjection::of([field]);
    shard
        .query(GetEntity { application: id(1), subject, any_prefix: false, projection })
        .unwrap()
        .1
        .unwrap()
}

#[test]
fn adding_to_an_entity_costs_the_same_at_ten_times_its_size() {
    let with_items = |numbers: std::ops::Range<u64>| Entity {
        events: numbers
            .clone()
            .map(|timestamp| Event { id: "E".into(), timestamp, ..Event::default() })
            .collect(),
        relates_to: [("U".into(), numbers.clone().map(|it| it.to_string()).collect())].into(),
        configs: numbers.map(|it| (it.to_string(), String::new())).collect(),
        ..Entity::new("T", 1)
    };
    let costs = [5000, 50_000].map(|size| {
        // The entity starts as one large row, as release 0.1.0 stored it.
        let shard = shard_with(&[running_record(id(1), 1)], TestShard::in_first_format());
        let add = |numbers| {
            assert!(shard.apply(&[(1, put(id(1), vec![with_items(numbers)]))]).is_empty())
        };
        add(1..size);
        shard.switch_format();
        add(0..1);
        let ((), write_bytes) =
            shard.bytes_read_by(|_| (size..size + 500).for_each(|it| add(it..it + 1)));
        let mut expected = Entity { created_at: Some(1), ..with_items(0..size + 500) };
        expected.events.reverse();
        let projected = get(&shard, Field::All);
        assert!(projected.bytes() < 30 * size as usize, "the entity is returned encoded");
        assert!(entity_of(projected) == expected);
        (write_bytes, shard.bytes_read_by(|it| get(it, Field::Info)).1)
    });
    assert_flat(costs.map(|it| it.0), "writes");
    assert_flat(costs.map(|it| it.1), "a read of the info");
}

#[test]
fn repeated_writes_neither_fill_an_entity_nor_slow_its_reads() {
    let shard = shard_with(&[running_record(id(1), 1)], TestShard::default());
    let entity =
        Entity { configs: [("k".into(), "x".repeat(900_000))].into(), ..Entity::new("T", 1) };
    for _ in 0..10 {
        assert_eq!(shard.apply(&[(1, put(id(1), vec![entity.clone()]))]), []);
        assert!(shard.bytes_read_by(|it| get(it, Field::All)).1 < 2_000_000);
    }
}

#[test]
fn a_reply_has_only_the_first_entities_of_a_large_page() {
    let shard = shard_with(&[running_record(id(1), 0)], TestShard::default());
    let entities = Vec::from_iter((0..10).map(|number| Entity {
        configs: [("text".into(), number.to_string().repeat(REPLY_BYTES / 2))].into(),
        ..Entity::new("T", number)
    }));
    shard.apply(&[(1, put(id(1), entities.clone()))]);
    let (filters, projection) = (EntityFilters::default(), EntityProjection::of([Field::All]));
    let options =
        ListOptions { filters, projection: projection.clone(), page: PageRequest::new(None, 100) };
    let (_, page) = shard
        .query(ListEntities { application: id(1), kind: "T".into(), attempt: None, options })
        .unwrap();
    let (deferred, present): (Vec<_>, Vec<_>) =
        page.into_items().partition(|it| it.deferred_bytes.is_some());
    assert_eq!((present.len(), deferred.len()), (2, 8));

    let mut wanted = vec![(id(2), EntitySubject::Application)];
    wanted.extend(deferred.into_iter().map(|it| (id(1), it.subject)));
    let fetched = shard.query(GetEntities { entities: wanted, projection });
    let configs = fetched.into_iter().map(|it| it.map(|it| entity_of(it).configs));
    assert!(configs.eq([
        None,
        Some(entities[2].configs.clone()),
        Some(entities[3].configs.clone())
    ]));
}

#[test]
fn a_large_write_is_compressed_only_for_replicas_that_can_read_it() {
    let entities = (0..500).map(|number| Entity::new("TASK", format!("task-{number}"))).collect();
    let plain = put(id(1), entities).encode();
    assert!(TimelineWrite::compress(plain.clone(), 2).len() < plain.len() / 2);
    assert_eq!(TimelineWrite::compress(plain.clone(), 1), plain);
}
