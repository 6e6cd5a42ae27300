//! Tests of the Raft log and snapshots: crash safety, detection of damage, and the stored format.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use heddle_api::{Incarnation, QueueName, Resources, Revocation, TokenId};
use heddle_codec::{FIRST_FORMAT, Record};
use heddle_host::RealHost;
use heddle_statemachine::*;
use heddle_storage::consensus::{Entry, LogId, Payload, Types, Vote};
use heddle_storage::*;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, RaftLogReader};

/// A store that counts writes, and fails every write from number `fail_from` on, unless that is 0.
#[derive(Default)]
struct FailingStore {
    memory: MemoryStore,
    writes: AtomicUsize,
    fail_from: AtomicUsize,
}

type ScanVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>;

impl Store for FailingStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.memory.get(key)
    }

    fn scan(&self, keys: Range<&[u8]>, visit: ScanVisitor<'_>) -> Result<(), Error> {
        self.memory.scan(keys, visit)
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.memory.last(keys)
    }

    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        if (1..=self.writes.fetch_add(1, SeqCst) + 1).contains(&self.fail_from.load(SeqCst)) {
            return Err(Error::Disk { action: "write".into(), cause: "it is a test".into() });
        }
        self.memory.write(batch, durability)
    }
}

fn id(index: u64) -> LogId {
    LogId::new(LeaderId { term: 1, node_id: 1 }, index)
}

fn entry(index: u64, bytes: usize) -> Entry {
    Entry { log_id: id(index), payload: EntryPayload::Normal(Payload(vec![7; bytes].into())) }
}

async fn open_log(store: &Arc<FailingStore>) -> RaftLog {
    RaftLog::open(RealHost::shared(), store.clone()).await.unwrap()
}

async fn indexes(log: &mut RaftLog) -> Vec<u64> {
    log.try_get_log_entries(..).await.unwrap().iter().map(|entry| entry.log_id.index).collect()
}

#[tokio::test]
async fn acknowledged_log_writes_survive_a_power_cut() {
    let store = Arc::<FailingStore>::default();
    let mut log = open_log(&store).await;
    log.blocking_append((0..10).map(|index| entry(index, 1))).await.unwrap();
    store.memory.crash();
    log.save_vote(&Vote::new(4, 2)).await.unwrap();
    store.memory.crash();
    log.purge(id(2)).await.unwrap();
    store.memory.crash();
    log.truncate_after(Some(id(6))).await.unwrap();
    store.memory.crash();

    let mut log = open_log(&store).await;
    assert_eq!(indexes(&mut log).await, [3, 4, 5, 6]);
    assert_eq!(log.read_vote().await.unwrap(), Some(Vote::new(4, 2)));
    assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id, Some(id(2)));
}

#[tokio::test]
async fn appends_that_arrive_together_share_one_sync() {
    let store = Arc::<FailingStore>::default();
    let mut log = open_log(&store).await;
    let mut flushes = Vec::new();
    for index in 0..100 {
        let (sender, flushed) = Types::oneshot();
        log.append([entry(index, 1)], IOFlushed::signal(sender)).await.unwrap();
        flushes.push(flushed);
    }
    assert_eq!(indexes(&mut log).await.len(), 100, "entries are readable before they are synced");
    for flushed in flushes {
        flushed.await.unwrap().unwrap();
    }
    assert_eq!(store.writes.load(SeqCst), 1);
}

#[tokio::test]
async fn nothing_is_written_after_a_write_has_failed() {
    let store = Arc::<FailingStore>::default();
    let mut log = open_log(&store).await;
    store.fail_from.store(1, SeqCst);
    log.blocking_append([entry(0, 1)]).await.unwrap_err();
    store.fail_from.store(0, SeqCst);
    log.blocking_append([entry(1, 1)]).await.unwrap_err();
    assert_eq!(indexes(&mut open_log(&store).await).await, [0u64; 0]);
}

#[tokio::test]
async fn large_entries_come_from_disk_and_memory_alike_in_bounded_messages() {
    let mut log = open_log(&Arc::default()).await;
    log.blocking_append((0..30).map(|index| entry(index, 400_000))).await.unwrap();
    assert_eq!(indexes(&mut log).await, Vec::from_iter(0..30));
    for start in 0..27 {
        let message = log.limited_get_log_entries(start, 30).await.unwrap();
        let message: Vec<_> = message.iter().map(|entry| entry.log_id.index).collect();
        assert_eq!(message, [start, start + 1, start + 2]);
    }
}

#[tokio::test]
async fn a_missing_entry_is_an_error() {
    for missing in [0u64, 2] {
        let store = Arc::<FailingStore>::default();
        open_log(&store).await.blocking_append((0..5).map(|index| entry(index, 1))).await.unwrap();
        let mut batch = Batch::default();
        batch.delete([&b"e"[..], &missing.to_be_bytes()].concat());
        store.write(batch, Durability::Synced).unwrap();
        let error = open_log(&store).await.try_get_log_entries(0..3).await.unwrap_err();
        assert!(error.to_string().contains(&format!("entry {missing} is missing")), "{error}");
    }
}

/// Returns every kind of command. Applying the commands creates every kind of record in the state.
fn sample_proposals(jobs: u8, argument_bytes: usize) -> Vec<Proposal> {
    let (node, incarnation) = ("n1".parse::<heddle_api::NodeName>().unwrap(), Incarnation(5));
    let caller = Caller {
        user: "ana".parse().unwrap(),
        groups: vec!["g".into()],
        admin: true,
        master_of: None,
    };
    let application = "application_1000_1".parse().unwrap();
    let ask = AskId::first_of(application);
    let launch = Arc::new(heddle_api::LaunchSpec {
        env: [("A".into(), "b".into())].into(),
        files: vec![Default::default()],
        ..heddle_api::LaunchSpec::new(["x".repeat(argument_bytes)])
    });
    let submission = |key| Submission {
        caller: caller.clone(),
        idempotency: Idempotency {
            raw_request: None,
            key: [key; 16],
            request: [2; 16],
            lifetime_ms: 9,
        },
        name: "name".into(),
        queue: Some(QueueName::default_queue()),
        priority: Some(-3),
        prerequisites: [].into(),
        tags: vec!["tag".into()],
        acls: ApplicationAcls::parse(&["bo".into()], &["@g".into()]).unwrap().map(Arc::new),
        timeout_ms: Some(5000),
        id: None,
        master: None,
        ask: AskSpec {
            role: ContainerRole::Task,
            name: None,
            launch: Some(launch.clone()),
            tasks: 3,
            resources: Resources::new(128, 1).with_named([("gpu".parse().unwrap(), 1)]),
            retries: 1,
            selector: Selector { nodes: [node.clone()].into(), ..Selector::default() },
            preference: Preference::default(),
            affinities: vec![Affinity {
                together: true,
                count: 1,
                company: AffinityTarget::Own,
                scope: heddle_api::Scope::Rack,
            }],
            strategy: Some(heddle_api::Strategy::Pack),
            gang: false,
            max_parallel: Some(9),
            no_requeue: false,
            locality: Default::default(),
            priority: 0,
            is_first_on_node: false,
            replaces: None,
            array: None,
            total_tasks: None,
        },
        delegate: false,
        notify: None,
        kept_spec: None,
    };
    let agent = NodeRegistration {
        abilities: [].into(),
        name: node.clone(),
        incarnation,
        url: "n1:8042".parse().unwrap(),
        capacity: Resources::new(4096, 4).with_named([("gpu".parse().unwrap(), 2)]),
        rack: "r".parse().unwrap(),
        labels: [].into(),
        attributes: [].into(),
        isolation: heddle_api::Isolation::None,
        health_problem: None,
        version: "1".into(),
    };
    let container = "container_1000_1_1_1".parse().unwrap();
    let ended = ContainerExit::new(container, heddle_api::ExitStatus(1), "why");
    let topology = Topology {
        format: 1,
        ..Topology::for_new_cluster(&[(1, "a:1".parse().unwrap())].into(), 2)
    };
    let mut commands = vec![
        Command::BeginLeadership {
            secret: Default::default(),
            retention: Retention::default(),
            queues: Some(QueueConfig::standard()),
            topology: topology.clone(),
        },
        Command::RegisterNode(agent),
    ];
    commands.extend((0..jobs).map(|key| Command::Submit(Box::new(submission(key)))));
    commands.extend(master_commands(submission(u8::MAX), u64::from(jobs) + 1, &node, incarnation));
    commands.extend([
        Command::Plan(SchedulerPlan {
            placements: vec![Placement { ask, node: node.clone(), incarnation }; 2],
            reservations: vec![ReservationUpdate {
                ask,
                queue: QueueName::default_queue(),
                reservation: Some(Reservation {
                    nodes: [(node.clone(), 1)].into(),
                    preempts: true,
                    until: 7,
                }),
            }],
            preemptions: vec![Preemption {
                container: "container_1000_1_1_2".parse().unwrap(),
                claimant: ask,
            }],
        }),
        Command::UpdateApplication {
            application,
            caller: caller.clone(),
            update: ApplicationUpdate::default(),
        },
        Command::ConfigureQueues {
            caller: caller.clone(),
            config: QueueConfig::standard(),
            based_on: Some(1),
        },
        Command::SetQueueStopped {
            caller: caller.clone(),
            queue: QueueName::system(),
            stopped: true,
        },
        Command::ChangeLabels {
            caller: caller.clone(),
            change: LabelChange::Declare(vec![("l".parse().unwrap(), true)]),
        },
        Command::MarkNodeShutDown { node: node.clone(), incarnation: Incarnation(6) },
        Command::ReportExits { node: node.clone(), incarnation, exits: vec![ended] },
        Command::Kill {
            application: "application_1000_2".parse().unwrap(),
            caller,
            reason: Some("no".into()),
        },
        Command::FireTimers(vec![Timer::Timeout(application), Timer::DrainDeadline(node.clone())]),
        Command::MarkNodesLost(vec![(node, Incarnation(6))]),
        Command::MarkPublished { cursors: vec![1, 2] },
        Command::RecordToken(TokenGrant {
            id: TokenId(1),
            holder: "ana".parse().unwrap(),
            groups: vec!["g".into()],
            issued_at: 1000,
            expires_at: 9000,
            key_fingerprint: None,
        }),
        Command::RevokeTokens(Revocation::Id(TokenId(1))),
        Command::RevokeTokens(Revocation::Holder("agent:n1".parse().unwrap())),
        Command::SetTopology(Topology { revision: 1, removed: [2].into(), ..topology }),
    ]);
    (1000..).zip(commands).map(|(at, command)| Proposal::new(at, command)).collect()
}

/// Returns commands that follow `history(2, 1)`, and leave a service with an upgrade under way and
/// an orphaned container.
fn service_proposals() -> Vec<Proposal> {
    let spec = |version: &str| {
        let text = r#"{"name": "shop", "version": "V", "quicklinks": {"a": "b"}, "components": [{
            "name": "web", "number_of_containers": 1, "launch_command": "V ${WEB-0_HOST}",
            "resource": {"memory": 1}, "ports": {"a": 0, "b": 1}, "exclusive": true,
            "readiness_check": {"type": "HTTP", "properties": {"url": "http://a/"}},
            "configuration": {
                "files": [{"type": "TEMPLATE", "dest_file": "a", "src_file": "/a"}],
                "properties": {"yarn.service.container-health-threshold.percent": 1}}}]}"#;
        let document =
            heddle_specs::yarnfile::json(&text.replace("\"V", &format!("\"{version}"))).unwrap();
        heddle_specs::yarnfile::parse(document, &|_| None).unwrap().spec
    };
    let mut history = sample_proposals(2, 1);
    let (mut state, known) = (snapshot_after(history.clone()).state, history.len());
    let agent = state.nodes(..).next().unwrap().agent.clone();
    let (node, incarnation) = (agent.name.clone(), agent.incarnation);
    let order = |order| Command::Service {
        service: "admin/shop".parse().unwrap(),
        caller: Caller {
            user: "admin".parse().unwrap(),
            groups: vec![],
            admin: true,
            master_of: None,
        },
        command: Box::new(order),
    };
    let mut apply = |state: &mut State, command| {
        history.push(Proposal::new(2000, command));
        state
            .apply(history.len() as u64, history.last().unwrap().clone(), &mut Changes::new())
            .unwrap();
    };
    let leases = LeaseInputs { default_ms: 3000, silence_ms: &|_| 0 };
    apply(
        &mut state,
        order(ServiceCommand::Create { spec: spec("1"), origin: ServiceOrigin::User, start: true }),
    );
    for _ in 0..4 {
        let service_plan = ServicePlanner::new(&state).plan(&state, &Changes::new(), 2000, &leases);
        apply(&mut state, Command::Reconcile(service_plan));
        let plan = Scheduler::new(&state).plan(&state, Changes::new(), 2000);
        apply(&mut state, Command::Plan(plan));
    }
    let container = state
        .services(..)
        .flat_map(|it| it.instances.values())
        .find_map(|it| it.container)
        .unwrap();
    let ports = [("a".parse().unwrap(), 2)].into();
    let conditions = vec![heddle_api::agent::InstanceCondition {
        container,
        sequence: (1, 2),
        ports,
        trouble: None,
        is_hung: false,
    }];
    apply(&mut state, Command::ReportConditions { node: node.clone(), incarnation, conditions });
    apply(
        &mut state,
        order(ServiceCommand::Upgrade {
            spec: spec("2"),
            mode: UpgradeMode::Express,
            force: false,
            canaries: 0,
        }),
    );
    apply(&mut state, Command::MarkNodesLost(vec![(node, incarnation)]));
    apply(
        &mut state,
        Command::ReportSystemServiceScan { bad_files: [("a".into(), "b".into())].into() },
    );
    history.split_off(known)
}

fn master_commands(
    job: Submission,
    sequence: u64,
    node: &heddle_api::NodeName,
    incarnation: Incarnation,
) -> Vec<Command> {
    let application: heddle_api::ApplicationId =
        format!("application_1000_{sequence}").parse().unwrap();
    let (attempt, caller) = (application.attempt(1), job.caller.clone());
    let master = MasterSpec {
        kind: "K".into(),
        max_attempts: 2,
        failure_window_ms: Some(3),
        keep_containers: true,
        unmanaged: true,
    };
    let ask = AskSpec { role: ContainerRole::Master, ..job.ask.clone() };
    let worker = AskSpec::new(ContainerRole::Worker, Default::default());
    let (container, spec) = (attempt.container(1), Arc::new(heddle_api::LaunchSpec::new(["y"])));
    let update = AllocateUpdate {
        call: AllocateCallId { sequence: 1, digest: [3; 16] },
        asks: vec![worker],
        ..AllocateUpdate::default()
    };
    let master_command = |command| Command::Master { attempt, command: Box::new(command) };
    let placement =
        Placement { ask: AskId { application, number: 1 }, node: node.clone(), incarnation };
    vec![
        Command::ReserveId,
        Command::Submit(Box::new(Submission {
            id: Some(application),
            ask,
            master: Some(master),
            ..job
        })),
        master_command(MasterCommand::Register(MasterRegistration {
            host: Some("h".into()),
            port: Some(1),
            tracking_url: None,
            timeout_ms: 9,
            final_tracking_url: None,
        })),
        master_command(MasterCommand::Allocate {
            cursor: 0,
            progress: Some(0.5),
            update: Some(update),
        }),
        Command::Plan(SchedulerPlan { placements: vec![placement], ..SchedulerPlan::default() }),
        master_command(MasterCommand::Launch { container, spec }),
        Command::Signal {
            container,
            caller: caller.clone(),
            signal: heddle_api::Signal::Hangup,
            key: [4; 16],
        },
        master_command(MasterCommand::Stop(container)),
        Command::ExpireMasters(vec![application.attempt(2)]),
        Command::Drain {
            node: node.clone(),
            caller: caller.clone(),
            deadline_ms: Some(1),
            decommission: true,
        },
        Command::Undrain { node: node.clone(), caller },
    ]
}

fn snapshot_after(history: Vec<Proposal>) -> ControlSnapshot {
    let mut snapshot = ControlSnapshot::default();
    for (index, proposal) in (1..).zip(history) {
        snapshot.state.apply(index, proposal, &mut Changes::new()).unwrap();
        snapshot.applied = Some(id(index));
    }
    snapshot
}

#[tokio::test]
async fn a_crash_at_any_write_of_a_snapshot_leaves_the_old_one_or_the_new_one() {
    let (old, new) = (
        snapshot_after(sample_proposals(40, 100_000)),
        snapshot_after(sample_proposals(50, 50_000)),
    );
    for failing_write in 1.. {
        let store = Arc::<FailingStore>::default();
        let open = async || SnapshotStore::open(RealHost::shared(), store.clone()).await.unwrap();
        open().await.save(old.clone()).await.unwrap();
        store.fail_from.store(store.writes.load(SeqCst) + failing_write, SeqCst);
        let saved = open().await.save(new.clone()).await.is_ok();
        store.memory.crash();
        store.fail_from.store(0, SeqCst);
        let expected = if saved { &new } else { &old };
        assert!(open().await.latest().unwrap().state == expected.state);
        if saved {
            return assert!(failing_write > 3, "it took only {failing_write} writes");
        }
        // Chunks that the crash left behind must not end up in the next snapshot.
        let small = snapshot_after(sample_proposals(60, 1));
        open().await.save(small.clone()).await.unwrap();
        assert!(open().await.latest().unwrap().state == small.state);
    }
}

#[tokio::test]
async fn a_slow_snapshot_does_not_replace_a_later_one() {
    let snapshots =
        SnapshotStore::open(RealHost::shared(), Arc::<FailingStore>::default()).await.unwrap();
    snapshots.save(snapshot_after(sample_proposals(3, 1))).await.unwrap();
    snapshots.save(snapshot_after(sample_proposals(2, 1))).await.unwrap();
    assert_eq!(
        snapshots.latest().unwrap().state.applications(..).filter(|it| it.master.is_none()).count(),
        3
    );
}

#[test]
fn a_snapshot_may_be_split_anywhere_but_not_truncated() {
    let snapshot = snapshot_after(sample_proposals(2, 1));
    let stream: Vec<u8> = snapshot.clone().into_chunks().flatten().collect();
    let read = |bytes: &[u8], piece| {
        let mut reader = SnapshotDecoder::default();
        bytes.chunks(piece).try_for_each(|piece| reader.push(piece))?;
        reader.finish()
    };
    for piece in [1, 7, stream.len()] {
        assert_eq!(read(&stream, piece).unwrap().state, snapshot.state);
    }
    for length in 0..stream.len() {
        assert!(read(&stream[..length], 64).is_err(), "{length} bytes passed for the whole");
    }
}

/// The expected lengths and checksums are those of release 0.1.0, and also pin the state that
/// `apply` produces from the commands.
#[test]
fn the_stored_format_is_unchanged() {
    let history = [sample_proposals(2, 1), service_proposals()].concat();
    let entries = Vec::from_iter(history.iter().map(|it| it.encode_up_to(FIRST_FORMAT).unwrap()));
    let decoded = entries.iter().map(|it| Proposal::decode(it).unwrap()).collect();
    let commands = entries.concat();
    let snapshot: Vec<u8> = snapshot_after(decoded).into_chunks().flatten().collect();
    let fingerprint = |bytes: &[u8]| (bytes.len(), crc32c::crc32c(bytes));
    assert_eq!(
        [fingerprint(&commands), fingerprint(&snapshot)],
        [(3690, 1131338722), (4399, 3916108783)]
    );
}
