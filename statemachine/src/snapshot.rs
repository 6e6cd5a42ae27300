//! Converts the state to a sequence of small records and back. Indexes are rebuilt, not stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::{ApplicationId, Holder, Invalid, LabelName, QueueName, TokenId};
use heddle_codec::stored;

use crate::idempotency::Receipt;
use crate::load::IndexUpdate;
use crate::state::ClusterMetadata;
use crate::tokens::Tokens;
use crate::{
    Application, Ask, Container, MasterEvent, Node, OutboxEvent, QueueConfig, QueueTree,
    RemovedNode, Schedule, Service, State, StoredDataKey, StoredSecret, Time, TokenGrant,
    UnsentNotice,
};

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum SnapshotRecord {
    Metadata {
        metadata: ClusterMetadata,
        published: u64,
    },
    Queues {
        config: QueueConfig,
        created: BTreeSet<QueueName>,
    },
    Label {
        name: LabelName,
        exclusive: bool,
    },
    Node(Arc<Node>),
    Application(Arc<Application>),
    Container(Arc<Container>),
    Receipt(Receipt),
    OutboxEvent(OutboxEvent),
    Ask(Arc<Ask>),
    MasterEvent((ApplicationId, u64), MasterEvent),
    ReservedId(ApplicationId),
    Service(Arc<Service>),
    BadServiceFiles(Arc<BTreeMap<String, String>>),
    TokenGrant(TokenGrant),
    RevokedToken(TokenId, Time),
    RevocationCutoff(Holder, Time),
    #[since(2)]
    RemovedNode(RemovedNode),
    #[since(2)]
    Schedule(Arc<Schedule>),
    #[since(2)]
    Notice(Arc<UnsentNotice>),
    #[since(2)]
    Secret(Arc<StoredSecret>),
    #[since(2)]
    DataKey(StoredDataKey),
}

impl State {
    pub fn into_snapshot_records(self) -> impl Iterator<Item = SnapshotRecord> + Send {
        // The pattern has no `..`, so that a new field cannot be left out of snapshots unnoticed.
        let Self {
            metadata: ledger,
            queues,
            labels,
            nodes,
            removed_nodes,
            applications,
            asks,
            master_events: news,
            containers,
            services,
            bad_service_files: bad_files,
            reserved_ids,
            schedules,
            notices,
            secrets,
            data_keys,
            receipts,
            tokens: Tokens { grants, revoked, cutoffs },
            outbox,
            indexes: _,
        } = self;
        std::iter::once(SnapshotRecord::Metadata { metadata: ledger, published: outbox.published })
            .chain([SnapshotRecord::Queues {
                config: QueueConfig::clone(&queues.config),
                created: queues.created.iter().cloned().collect(),
            }])
            .chain(
                labels
                    .into_iter()
                    .map(|(name, exclusive)| SnapshotRecord::Label { name, exclusive }),
            )
            .chain(nodes.into_iter().map(|(_, node)| SnapshotRecord::Node(node)))
            .chain(
                removed_nodes.into_iter().map(|(_, removed)| SnapshotRecord::RemovedNode(removed)),
            )
            .chain(applications.into_iter().map(|(_, each)| SnapshotRecord::Application(each)))
            .chain(asks.into_iter().map(|(_, ask)| SnapshotRecord::Ask(ask)))
            .chain(news.into_iter().map(|(key, news)| SnapshotRecord::MasterEvent(key, news)))
            .chain(containers.into_iter().map(|(_, each)| SnapshotRecord::Container(each)))
            .chain(services.into_iter().map(|(_, service)| SnapshotRecord::Service(service)))
            .chain([SnapshotRecord::BadServiceFiles(bad_files)])
            .chain(reserved_ids.into_iter().map(SnapshotRecord::ReservedId))
            .chain(schedules.into_iter().map(|(_, schedule)| SnapshotRecord::Schedule(schedule)))
            .chain(notices.into_iter().map(|(_, notice)| SnapshotRecord::Notice(notice)))
            .chain(secrets.by_id.into_iter().map(|(_, secret)| SnapshotRecord::Secret(secret)))
            .chain(data_keys.into_iter().map(|(_, key)| SnapshotRecord::DataKey(key)))
            .chain(receipts.into_receipts().map(SnapshotRecord::Receipt))
            .chain(grants.into_iter().map(|(_, grant)| SnapshotRecord::TokenGrant(grant)))
            .chain(revoked.into_iter().map(|(id, until)| SnapshotRecord::RevokedToken(id, until)))
            .chain(
                cutoffs
                    .into_iter()
                    .map(|(holder, at)| SnapshotRecord::RevocationCutoff(holder, at)),
            )
            .chain(outbox.events.into_iter().map(SnapshotRecord::OutboxEvent))
    }

    /// Adds one snapshot record to this state. Start with an empty state, and add the records in
    /// the order in which they were produced.
    pub fn restore(&mut self, record: SnapshotRecord) -> Result<(), Invalid> {
        match record {
            SnapshotRecord::Metadata { metadata: ledger, published } => {
                self.metadata = ledger;
                self.outbox.published = published;
            }
            SnapshotRecord::Queues { config, created } => {
                self.queues = Arc::new(QueueTree::new(config, created)?)
            }
            SnapshotRecord::Label { name, exclusive } => drop(self.labels.insert(name, exclusive)),
            SnapshotRecord::Node(node) => {
                self.indexes.update_node(IndexUpdate::Add, &node);
                let name = node.agent.name.clone();
                self.nodes.insert(name.clone(), node);
                self.update_partition_of_node(IndexUpdate::Add, &name);
            }
            SnapshotRecord::RemovedNode(removed) => {
                self.indexes.update_removed_node(IndexUpdate::Add, &removed);
                self.removed_nodes.insert(removed.name.clone(), removed);
            }
            SnapshotRecord::Application(application) => {
                self.indexes.update_application(IndexUpdate::Add, &application);
                if application.has_whole_spec() {
                    self.indexes.update_pending_bytes(
                        IndexUpdate::Add,
                        &application.user,
                        &application.ask,
                    );
                }
                self.indexes
                    .asks_with_reservations
                    .extend(application.ask.reservation.as_ref().map(|_| application.ask.id));
                self.indexes.partitions.add_ask(&application, &application.ask);
                self.applications.insert(application.id, application);
            }
            SnapshotRecord::Ask(ask) => {
                self.indexes
                    .asks_with_reservations
                    .extend(ask.reservation.as_ref().map(|_| ask.id));
                let owner = self.applications.get(&ask.id.application);
                if let Some(owner) = owner.filter(|it| it.master.is_some()) {
                    self.indexes.update_pending_bytes(IndexUpdate::Add, &owner.user, &ask);
                }
                owner.inspect(|owner| self.indexes.partitions.add_ask(owner, &ask));
                self.asks.insert(ask.id, ask);
            }
            SnapshotRecord::MasterEvent(key, news) => drop(self.master_events.insert(key, news)),
            SnapshotRecord::Container(container) => {
                self.indexes.update_container(IndexUpdate::Add, &container);
                let id = container.id;
                self.containers.insert(id, container);
                self.update_partition_of_container(IndexUpdate::Add, id);
            }
            SnapshotRecord::Service(service) => {
                self.indexes.services.add(&service);
                self.services.insert(service.id.clone(), service);
            }
            SnapshotRecord::Schedule(schedule) => {
                self.indexes.update_schedule(IndexUpdate::Add, &schedule);
                self.schedules.insert(schedule.id.clone(), schedule);
            }
            SnapshotRecord::Notice(notice) => {
                self.indexes.update_notice(IndexUpdate::Add, &notice);
                self.notices.insert(notice.number, notice);
            }
            SnapshotRecord::Secret(secret) => self.secrets.update(IndexUpdate::Add, secret),
            SnapshotRecord::DataKey(key) => drop(self.data_keys.insert(key.id, key)),
            SnapshotRecord::BadServiceFiles(files) => self.bad_service_files = files,
            SnapshotRecord::ReservedId(id) => drop(self.reserved_ids.insert(id)),
            SnapshotRecord::Receipt(receipt) => self.receipts.insert(receipt),
            SnapshotRecord::TokenGrant(grant) => drop(self.tokens.grants.insert(grant.id, grant)),
            SnapshotRecord::RevokedToken(id, until) => drop(self.tokens.revoked.insert(id, until)),
            SnapshotRecord::RevocationCutoff(holder, at) => {
                self.tokens.cutoffs.insert(holder, at);
            }
            SnapshotRecord::OutboxEvent(event) => self.outbox.events.push_back(event),
        }
        Ok(())
    }
}
