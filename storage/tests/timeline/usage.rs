//! Compares the sums of usage with plain sums over the containers' history.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use heddle_api::timeline::DAY_MS;
use heddle_api::*;
use heddle_codec::Format;
use heddle_statemachine::Time;
use heddle_storage::timeline::*;
use heddle_storage::{Batch, Durability, Error, MemoryStore, Store};

use crate::shard::{ended_record, id, running_record};

const START: Time = 20_000 * DAY_MS;
const HOUR_MS: f64 = 3_600_000.0;

/// A shard that counts the rows that are read from it.
#[derive(Default)]
struct Shard {
    store: MemoryStore,
    rows_read: AtomicUsize,
    sequence: u64,
}

impl Store for Shard {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.rows_read.fetch_add(1, Relaxed);
        self.store.get(key)
    }

    fn scan(
        &self,
        keys: Range<&[u8]>,
        visit: &mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        self.store.scan(keys, &mut |key, value| {
            self.rows_read.fetch_add(1, Relaxed);
            visit(key, value)
        })
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.store.last(keys)
    }

    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        self.store.write(batch, durability)
    }
}

impl Shard {
    fn apply(&self, format: Format, at: Time, write: TimelineWrite) {
        let mut applier = Applier::new(self).unwrap();
        applier.raise_format(format).unwrap();
        applier.apply(at, write).unwrap();
        self.write(applier.finish(), Durability::Buffered).unwrap();
    }

    fn publish(&mut self, format: Format, at: Time, all: impl IntoIterator<Item = Publication>) {
        let numbered = Vec::from_iter((self.sequence..).zip(all));
        self.sequence += numbered.len() as u64;
        self.apply(format, at, TimelineWrite::History(numbered));
    }

    fn migrate(&self) -> usize {
        let due = (0..).take_while(|_| run_typed_query(self, MigrationIsDue).unwrap());
        due.map(|_| self.apply(2, START, TimelineWrite::Migrate)).count()
    }

    fn expire(&self, now: Time, retention: Duration) {
        while run_typed_query(self, ExpiryIsDue { now, retention }).unwrap() {
            self.apply(2, now, TimelineWrite::expire(retention));
        }
    }

    fn usage(&self, period: Range<Time>) -> Vec<(UsageAccount, UsageAmounts)> {
        let mut query = ListUsage { filter: UsageFilter::default(), period, from: None };
        let mut all = Vec::new();
        loop {
            let page = run_typed_query(self, query.clone()).unwrap().expect("it is migrated");
            all.extend(page.items);
            query.from = page.next;
            if query.from.is_none() {
                return all;
            }
        }
    }

    fn containers(&self, id: ApplicationId) -> Vec<ContainerRecord> {
        let page = PageRequest::new(None, 10_000);
        let query = ListContainers {
            ids: id.containers(),
            state: None,
            task_index: None,
            failed: false,
            page,
        };
        run_typed_query(self, query).unwrap().into_items().collect()
    }

    /// Checks each application's account against its containers. No two may share an account.
    fn assert_exact(&self, applications: &[ApplicationRecord], period: Range<Time>) {
        let usage = self.usage(period.clone());
        for record in applications {
            let found = usage.iter().find(|((user, _), _)| *user == record.user);
            let actual = found.map(|(_, usage)| usage.hours()).unwrap_or_default().figures();
            let parts = self.containers(record.id).into_iter().map(|it| hours_of(&it, &period));
            let expected =
                parts.fold([0.0; 5], |sum, part| std::array::from_fn(|it| sum[it] + part[it]));
            for (one, other) in actual.into_iter().zip(expected) {
                let is_close = (one - other).abs() <= 1e-9 * other.max(1e-3);
                assert!(is_close, "{period:?}: {actual:?}, not {expected:?}");
            }
        }
    }
}

fn hours_of(container: &ContainerRecord, period: &Range<Time>) -> [f64; 5] {
    let (start, end) = (container.started_at, container.finished_at.unwrap_or(Time::MAX));
    let hours = end.min(period.end).saturating_sub(start.max(period.start)) as f64 / HOUR_MS;
    let (reserved, used) = (&container.resources, container.usage.unwrap_or_default());
    let rates = [
        reserved.vcores as f64,
        used.cpu_ms as f64 / (end - start) as f64,
        reserved.memory_mb as f64 / 1024.0,
        used.memory_mb_peak as f64 / 1024.0,
        reserved.amount("gpu") as f64,
    ];
    rates.map(|rate| rate * hours)
}

fn application(number: u64) -> ApplicationRecord {
    let user = format!("user{number}").parse().unwrap();
    ApplicationRecord { user, ..running_record(id(number), START) }
}

fn of_application(record: &ApplicationRecord) -> Publication {
    Publication::of_application(record.clone(), Secret::default())
}

fn container(application: ApplicationId, number: u64, started_at: Time) -> ContainerRecord {
    ContainerRecord {
        id: application.attempt(1).container(number),
        node: "n1".parse().unwrap(),
        node_url: "127.0.0.1:1".parse().unwrap(),
        ask: None,
        launched: true,
        task_index: 0,
        task_attempt: 1,
        resources: Resources::new(512, 2).with_named([("gpu".parse().unwrap(), number % 3)]),
        started_at,
        finished_at: None,
        exit_status: None,
        diagnostics: String::new(),
        usage: None,
        counted_for: None,
    }
}

fn ended(container: ContainerRecord, ran_ms: u64, memory_mb_peak: u64) -> ContainerRecord {
    ContainerRecord {
        finished_at: Some(container.started_at + ran_ms),
        exit_status: Some(ExitStatus::SUCCESS),
        usage: Some(Usage { memory_mb_peak, cpu_ms: ran_ms / 3 + 1, ..Usage::default() }),
        ..container
    }
}

/// Returns a length from 1 ms to months, so that buckets of every width are used.
fn random_ms(random: &mut Rng) -> u64 {
    let bits = random.u32(..34);
    random.u64(1..=1 << bits)
}

#[test]
fn any_period_sums_to_its_containers_through_losses_migration_and_expiry() {
    for seed in 0..10 {
        let (mut random, mut shard) = (Rng::with_seed(seed), Shard::default());
        let applications = [1, 2, 3].map(application);
        shard.publish(1, START, applications.iter().map(of_application));
        let mut containers = Vec::<ContainerRecord>::new();
        for round in 0..60 {
            let (format, at) = (if round < 20 { 1 } else { 2 }, START + round * DAY_MS);
            let mut changed = Vec::new();
            for _ in 0..random.u8(1..8) {
                let index = random.usize(..containers.len() + 4);
                let Some(old) = containers.get_mut(index) else {
                    let (owner, number) = (id(random.u64(1..=3)), containers.len() as u64 + 1);
                    containers.push(container(owner, number, START + random_ms(&mut random)));
                    changed.extend(containers.last().cloned());
                    continue;
                };
                let running = container(old.id.application(), old.id.number, old.started_at);
                let end = ended(running.clone(), random_ms(&mut random), random.u64(..512));
                let lost = Some(ExitStatus::LOST);
                *old = match random.u8(..4) {
                    0 => running,
                    1 => ContainerRecord { exit_status: lost, usage: None, ..end },
                    _ => end,
                };
                changed.push(old.clone());
            }
            shard.publish(format, at, changed.into_iter().map(Publication::of_container));
            if round == 25 {
                shard.migrate();
            }
            if round >= 25 {
                shard.expire(at, Duration::from_millis(28 * DAY_MS));
                let since = START + random_ms(&mut random) - 1;
                shard.assert_exact(&applications, since..since + random_ms(&mut random));
                shard.assert_exact(&applications, 0..START + random_ms(&mut random));
            }
        }

        let end = START + 300 * DAY_MS;
        let ends = applications.map(|it| ended_record(&it, ApplicationState::Finished, end));
        assert_eq!(shard.usage(0..end).len(), 3);
        shard.publish(2, end, ends.iter().map(of_application));
        shard.expire(end + DAY_MS, Duration::from_secs(1));
        let mut left = |key: &[u8], _: &[u8]| {
            assert_eq!(key.len(), 1, "more than the metadata is left");
            Ok(ControlFlow::Continue(()))
        };
        shard.scan(&[0][..]..&[0xff][..], &mut left).unwrap();
    }
}

#[test]
fn a_large_job_of_format_1_is_migrated_in_steps_and_gets_its_peak_and_its_result() {
    let (mut shard, record) = (Shard::default(), application(1));
    let record = ApplicationRecord {
        final_status: FinalStatus::Failed,
        ..ended_record(&record, ApplicationState::Finished, START + 5000)
    };
    let tasks = (1..=1200).map(|number| ended(container(id(1), number * 3, START), 999, number));
    shard.publish(1, START, [of_application(&record)]);
    shard.publish(1, START, tasks.map(Publication::of_container));
    let query = ListUsage { filter: UsageFilter::default(), period: 0..START + 500, from: None };
    assert_eq!(run_typed_query(&shard, query).unwrap(), None);

    assert!(shard.migrate() > 2);
    shard.assert_exact(std::slice::from_ref(&record), 0..START + 500);
    let peaks = run_typed_query(&shard, GetHistory(id(1))).unwrap().unwrap().record.peaks;
    assert_eq!(
        peaks,
        [Peak { requested: Resources::new(512, 2), memory_mb: 1200, millicores: 334 }]
    );
    let query = ListFlowRuns {
        user: record.user,
        flow: record.name,
        runs: i64::MIN..=i64::MAX,
        only: None,
        metrics: None,
        with_applications: false,
        page: PageRequest::new(None, 1),
        viewer: Default::default(),
    };
    let run = run_typed_query(&shard, query).unwrap().into_items().next().unwrap().group;
    assert_eq!((run.result(), run.duration_ms()), (FinalStatus::Failed, Some(5000)));
}

#[test]
fn the_rows_read_do_not_grow_with_the_containers() {
    let rows_read = |containers: u64| {
        let (mut random, mut shard) = (Rng::with_seed(1), Shard::default());
        let task =
            |number| ended(container(id(1), number, START + random.u64(..DAY_MS)), 60_000, 9);
        shard.publish(2, START, [of_application(&application(1))]);
        shard.publish(2, START, (1..=containers).map(task).map(Publication::of_container));
        shard.rows_read.store(0, Relaxed);
        assert_eq!(shard.usage(START + DAY_MS / 3..START + DAY_MS / 2).len(), 1);
        shard.rows_read.into_inner()
    };
    let (few, many) = (rows_read(1000), rows_read(10_000));
    assert!(many <= 2 * few, "{few} rows, and then {many}");
}

#[test]
fn many_accounts_come_in_pages() {
    let mut shard = Shard::default();
    let applications = Vec::from_iter((1..=600).map(application));
    let tasks = applications.iter().map(|it| Publication::of_container(container(it.id, 1, START)));
    shard.publish(2, START, applications.iter().map(of_application).chain(tasks));
    assert_eq!(shard.usage(0..START + 1).len(), 600);
    shard.assert_exact(&applications, 0..START + 1);
}
