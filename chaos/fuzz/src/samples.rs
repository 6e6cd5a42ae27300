//! A small sample cluster's log, state and timeline, used to make seeds and as data to query.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use heddle_api::timeline::{DayRange, Entities, Field, PrefixFilter};
use heddle_api::{
    ApplicationId, ExitStatus, Incarnation, Isolation, Resources, ServiceId, UserName,
};
use heddle_codec::Record;
use heddle_statemachine::{
    AskSpec, Caller, Changes, Command, ContainerExit, Idempotency, LeaseInputs, NodeRegistration,
    Proposal, Retention, Scheduler, ServiceCommand, ServiceOrigin, ServicePlanner, State,
    Submission, Topology, Viewer,
};
use heddle_storage::consensus::{Entry, LogId, Membership, Payload};
use heddle_storage::timeline::*;
use heddle_storage::{Batch, Durability, MemoryStore, Store};
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;

pub const NOW: u64 = 1_790_000_000_000;
pub const SERVICE: &str = include_str!("../../../examples/service/shop.json");
pub const ENTITIES: &str = r#"{"entities": [{
    "type": "STEP", "id": "a!b", "idprefix": -3, "createdtime": 5,
    "info": {"k": [1, {"x": null}]}, "configs": {"map.size": "4"},
    "events": [{"id": "BEGUN", "timestamp": 7, "info": {"why": 2.5}}],
    "metrics": [{"id": "rows", "type": "TIME_SERIES", "aggregationOp": "SUM", "values": {"1": 2, "3": 0.5}}],
    "relatesto": {"STEP": ["c"]}, "isrelatedto": {"JOB": ["d", "e"]}
}]}"#;

pub static SAMPLES: LazyLock<Samples> = LazyLock::new(Samples::new);

#[derive(Default)]
pub struct Samples {
    pub log: Vec<Proposal>,
    pub state: State,
    pub writes: Vec<TimelineWrite>,
    /// The keys and values that `writes` leave in a shard.
    pub rows: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Samples {
    fn new() -> Self {
        let mut samples = Self::default();
        samples.commit_sample_commands();
        samples.write_sample_timeline();
        samples
    }

    pub fn job(&self) -> ApplicationId {
        ApplicationId { cluster: self.state.cluster().unwrap(), sequence: 1 }
    }

    pub fn shard(&self) -> MemoryStore {
        let (shard, mut batch) = (MemoryStore::default(), Batch::default());
        for (key, value) in self.rows.clone() {
            batch.put_bytes(key, value);
        }
        shard.write(batch, Durability::Buffered).unwrap();
        shard
    }

    /// Returns sample queries that have results in [`shard`](Self::shard).
    pub fn queries(&self) -> Vec<Query> {
        fn window<P>() -> PageRequest<P> {
            PageRequest::new(None, 10)
        }
        fn list<P>() -> ListOptions<P> {
            let filters = EntityFilters {
                metrics: "rows gt 0 OR (rows ne 9 AND x ne 1)".parse().ok(),
                events: "BEGUN OR !(ENDED)".parse().ok(),
                ..EntityFilters::default()
            };
            ListOptions {
                filters,
                projection: EntityProjection { points: 5, ..EntityProjection::of([Field::All]) },
                page: window(),
            }
        }
        let (application, user, flow, kind) =
            (self.job(), sample_user, || "etl".into(), || "STEP".into());
        let (subject, view) = (
            EntitySubject::new(application, kind(), -3, "a!b".into()).unwrap(),
            list::<()>().projection,
        );
        let (runs, metrics) = (0..=i64::MAX, Some(PrefixFilter::ANY));
        vec![
            GetHistory(application).into(),
            ListEntityTypes(application).into(),
            GetAccessInfo { application, container: Some(application.attempt(1).container(1)) }
                .into(),
            ListHistories { criteria: ApplicationCriteria::default(), page: window() }.into(),
            ListContainers {
                ids: application.containers(),
                state: None,
                task_index: None,
                failed: false,
                page: window(),
            }
            .into(),
            GetEntity { application, subject, any_prefix: true, projection: view }.into(),
            ListEntities { application, kind: kind(), attempt: None, options: list() }.into(),
            ListFiledEntities {
                viewer: Viewer::default(),
                user: user(),
                kind: kind(),
                id: None,
                options: list(),
            }
            .into(),
            ListFlowApplications {
                viewer: Viewer::default(),
                user: user(),
                flow: flow(),
                run: None,
                options: list(),
            }
            .into(),
            ListFlowRuns {
                viewer: Default::default(),
                user: user(),
                flow: flow(),
                runs,
                only: None,
                metrics,
                with_applications: true,
                page: window(),
            }
            .into(),
            ListFlowActivities {
                viewer: Viewer::default(),
                days: DayRange::default(),
                page: window(),
            }
            .into(),
            ListDailySummaries {
                scope: SummaryScope::Cluster,
                days: DayRange::default(),
                metrics: PrefixFilter::ANY,
                page: window(),
            }
            .into(),
        ]
    }

    fn commit(&mut self, command: Command) {
        let proposal = Proposal::new(NOW, command);
        self.log.push(proposal.clone());
        self.state.apply(self.log.len() as u64, proposal, &mut Changes::new()).unwrap();
    }

    fn commit_sample_commands(&mut self) {
        let caller = Caller {
            user: sample_user(),
            groups: vec!["ops".into()],
            admin: false,
            master_of: None,
        };
        self.commit(Command::BeginLeadership {
            retention: Retention::default(),
            queues: None,
            secret: Default::default(),
            topology: Topology::default(),
        });
        let node = NodeRegistration {
            abilities: heddle_api::Ability::all(),
            name: "n1".parse().unwrap(),
            incarnation: Incarnation(1),
            url: "n1:8042".parse().unwrap(),
            capacity: Resources::new(8192, 8),
            rack: "r1".parse().unwrap(),
            labels: ["ssd".parse().unwrap()].into(),
            attributes: [].into(),
            isolation: Isolation::None,
            version: "1".into(),
            health_problem: None,
        };
        self.commit(Command::RegisterNode(node.clone()));
        self.commit(Command::Submit(Box::new(Submission {
            caller: caller.clone(),
            idempotency: Idempotency {
                raw_request: Some([7; 16]),
                key: [1; 16],
                request: [2; 16],
                lifetime_ms: 60_000,
            },
            id: None,
            name: "etl".into(),
            queue: None,
            priority: Some(3),
            tags: vec!["night".into()],
            acls: None,
            timeout_ms: Some(60_000),
            prerequisites: [].into(),
            ask: AskSpec { tasks: 2, ..AskSpec::task(vec!["true".into()], Resources::new(128, 1)) },
            master: None,
            delegate: false,
            notify: None,
            kept_spec: None,
        })));

        let document = super::service_specs::with_embedded_files(SERVICE).unwrap();
        let spec = heddle_specs::yarnfile::parse(document, &|_| None).unwrap().spec;
        let service = ServiceId { user: sample_user(), name: spec.name.clone() };
        let order =
            Box::new(ServiceCommand::Create { spec, origin: ServiceOrigin::User, start: true });
        self.commit(Command::Service { service, caller, command: order });
        let leases = LeaseInputs { default_ms: 5000, silence_ms: &|_| 0 };
        self.commit(Command::Reconcile(ServicePlanner::new(&self.state).plan(
            &self.state,
            &Changes::new(),
            NOW,
            &leases,
        )));
        self.commit(Command::Plan(Scheduler::new(&self.state).plan(
            &self.state,
            Changes::new(),
            NOW,
        )));

        let container = self.state.running_containers(..).next().unwrap().id;
        let exits = vec![ContainerExit::new(container, ExitStatus::SUCCESS, "")];
        self.commit(Command::ReportExits { node: node.name, incarnation: node.incarnation, exits });
    }

    fn write_sample_timeline(&mut self) {
        let publications =
            self.state.outbox_events().map(|it| Publication::new(&self.state, it).unwrap());
        let Entities { entities } = serde_json::from_str(ENTITIES).unwrap();
        self.writes = vec![
            TimelineWrite::History((1..).zip(publications).collect()),
            TimelineWrite::Entities(vec![
                Put::new(self.job(), entities, Some(sample_user())).unwrap(),
            ]),
        ];
        let shard = MemoryStore::default();
        self.writes.iter().for_each(|each| {
            assert!(write(&shard, NOW, each.clone()).unwrap().refusals.is_empty())
        });
        let mut keep = |key: &[u8], value: &[u8]| {
            self.rows.push((key.into(), value.into()));
            Ok(ControlFlow::Continue(()))
        };
        shard.scan(&[0][..]..&[0xff][..], &mut keep).unwrap();
    }
}

pub fn write(
    shard: &MemoryStore,
    at: u64,
    write: TimelineWrite,
) -> Result<WriteOutcome, heddle_storage::Error> {
    let mut applier = Applier::new(shard)?;
    let outcome = applier.apply(at, write)?;
    shard.write(applier.finish(), Durability::Buffered).map(|()| outcome)
}

/// Returns one Raft log entry of each kind: blank, command and membership.
pub fn entries() -> [Entry; 3] {
    let joint = Membership::new_with_defaults(vec![[1].into(), [1, 2].into()], [3]);
    let command = Payload(SAMPLES.log[1].encode().into());
    let log_id = LogId::new(LeaderId { term: 2, node_id: 1 }, 300);
    [EntryPayload::Blank, EntryPayload::Normal(command), EntryPayload::Membership(joint)]
        .map(|payload| Entry { log_id, payload })
}

fn sample_user() -> UserName {
    "ana".parse().unwrap()
}
