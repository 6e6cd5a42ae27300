//! An in-memory shard for tests, and builders for writes.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heddle_api::timeline::Entity;
use heddle_api::*;
use heddle_codec::{LATEST_FORMAT, Record};
use heddle_statemachine::{ApplicationAcls, Time};
use heddle_storage::timeline::*;
use heddle_storage::{Batch, Durability, Error, MemoryStore, Store};

pub struct TestShard(CountingStore);

/// Counts the bytes that are read, as a measure of cost that needs no clock.
#[derive(Default)]
struct CountingStore(MemoryStore, AtomicUsize);

impl Store for CountingStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let value = self.0.get(key)?;
        self.1.fetch_add(key.len() + value.as_ref().map_or(0, Vec::len), Relaxed);
        Ok(value)
    }

    fn scan(
        &self,
        keys: Range<&[u8]>,
        visit: &mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        self.0.scan(keys, &mut |key, value| {
            self.1.fetch_add(key.len() + value.len(), Relaxed);
            visit(key, value)
        })
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.0.last(keys)
    }

    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        self.0.write(batch, durability)
    }
}

impl Default for TestShard {
    fn default() -> Self {
        let shard = Self::in_first_format();
        shard.switch_format();
        shard
    }
}

impl TestShard {
    /// Returns a shard that applies writes as release 0.1.0 does.
    pub fn in_first_format() -> Self {
        Self(CountingStore::default())
    }

    /// Switches to the latest format. The migration is left to the caller.
    pub fn switch_format(&self) {
        let mut applier = Applier::new(&self.0).unwrap();
        applier.raise_format(LATEST_FORMAT).unwrap();
        applier.apply(0, TimelineWrite::Entities(Vec::new())).unwrap();
        self.0.write(applier.finish(), Durability::Buffered).unwrap();
    }

    /// Runs the migration to its end. Returns the number of steps.
    pub fn migrate(&self) -> usize {
        let due = (0..).take_while(|_| self.query(MigrationIsDue));
        due.map(|_| self.apply(&[(0, TimelineWrite::Migrate)])).fold(0, |steps, _| steps + 1)
    }

    /// Returns the result of `work`, and the bytes that it read from the store.
    pub fn bytes_read_by<T>(&self, work: impl FnOnce(&Self) -> T) -> (T, usize) {
        let before = self.0.1.load(Relaxed);
        (work(self), self.0.1.load(Relaxed) - before)
    }

    /// Applies `writes` as one batch, after a round trip through the stored encoding.
    pub fn apply(&self, writes: &[(Time, TimelineWrite)]) -> Vec<WriteRefusal> {
        let (mut applier, mut refusals) = (Applier::new(&self.0).unwrap(), Vec::new());
        for (at, write) in writes {
            refusals.extend(
                applier
                    .apply(
                        *at,
                        TimelineWrite::decode(&TimelineWrite::compress(
                            write.encode(),
                            LATEST_FORMAT,
                        ))
                        .unwrap(),
                    )
                    .unwrap()
                    .refusals,
            );
        }
        self.0.write(applier.finish(), Durability::Buffered).unwrap();
        refusals
    }

    /// Applies `write` as a server would, in as many log entries as it takes. Returns the number of
    /// entries.
    pub fn write_all(&self, at: Time, write: TimelineWrite) -> usize {
        let step = |write: &TimelineWrite| {
            let mut applier = Applier::new(&self.0).unwrap();
            let outcome = applier.apply(at, write.clone()).unwrap();
            self.0.write(applier.finish(), Durability::Buffered).unwrap();
            write.remainder(&outcome)
        };
        std::iter::successors(Some(write), step).count()
    }

    /// Runs a query as another server would, with the query and its result encoded and decoded.
    pub fn query<Q: TypedQuery>(&self, typed_query: Q) -> Q::Reply {
        let query = Query::decode(&typed_query.into().encode()).unwrap();
        Q::extract_reply(QueryResult::decode(&run_query(&self.0, query).unwrap().encode()).unwrap())
            .unwrap()
    }

    /// Runs expiry until nothing is due. Returns the number of steps.
    pub fn expire(&self, now: Time, retention_ms: u64) -> usize {
        let retention = std::time::Duration::from_millis(retention_ms);
        let due = (0..).take_while(|_| self.query(ExpiryIsDue { now, retention }));
        due.map(|_| self.apply(&[(now, TimelineWrite::expire(retention))]))
            .fold(0, |steps, _| steps + 1)
    }

    pub fn contents(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut all = Vec::new();
        let mut visit = |key: &[u8], value: &[u8]| {
            all.push((key.to_vec(), value.to_vec()));
            Ok(ControlFlow::Continue(()))
        };
        self.0.scan(&[0][..]..&[0xff][..], &mut visit).unwrap();
        all
    }
}

pub fn id(sequence: u64) -> ApplicationId {
    ApplicationId { cluster: ClusterId(7), sequence }
}

pub fn entity_of(projected: ProjectedEntity) -> Entity {
    serde_json::from_slice(&serde_json::to_vec(&projected.render().unwrap()).unwrap()).unwrap()
}

pub fn put(application: ApplicationId, entities: Vec<Entity>) -> TimelineWrite {
    TimelineWrite::Entities(vec![Put::new(application, entities, None).unwrap()])
}

pub fn publish(sequence: u64, record: &ApplicationRecord) -> TimelineWrite {
    let publication = Publication::of_application(record.clone(), Secret::default());
    TimelineWrite::History(vec![(sequence, publication)])
}

pub fn running_record(id: ApplicationId, submitted_at: Time) -> ApplicationRecord {
    let attempt = AttemptRecord {
        id: id.attempt(1),
        state: AttemptState::Running,
        container: None,
        node_url: None,
        contact: None,
        blacklist: Vec::new(),
        started_at: submitted_at,
        finished_at: None,
        diagnostics: String::new(),
    };
    ApplicationRecord {
        time_limit_seconds: None,
        images: Vec::new(),
        id,
        acls: ApplicationAcls::parse(&["bo".into()], &["@g".into()]).unwrap().map(Into::into),
        user: "ana".parse().unwrap(),
        name: "etl".into(),
        kind: "JOB".into(),
        queue: QueueName::default_queue(),
        priority: 0,
        tags: Vec::new(),
        labels: Default::default(),
        state: ApplicationState::Running,
        final_status: FinalStatus::Undefined,
        diagnostics: String::new(),
        progress: 0.0,
        submitted_at,
        started_at: Some(submitted_at),
        finished_at: None,
        expires_at: None,
        tasks: TaskCounts::default(),
        task_resources: Resources::new(128, 1),
        master: None,
        attempt,
        containers: 0,
        used: Resources::default(),
        meter: Default::default(),
        losses: Default::default(),
        revision: 1,
        peaks: Vec::new(),
        is_on_hold: false,
    }
}

pub fn ended_record(
    record: &ApplicationRecord,
    state: ApplicationState,
    at: Time,
) -> ApplicationRecord {
    let attempt = AttemptRecord { finished_at: Some(at), ..record.attempt.clone() };
    let revision = record.revision + 1;
    ApplicationRecord { state, finished_at: Some(at), attempt, revision, ..record.clone() }
}
