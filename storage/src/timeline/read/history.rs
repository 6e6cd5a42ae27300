//! Queries about the history that the servers have published.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use heddle_api::{ApplicationId, ContainerId, ContainerState, QueueName, Secret, UserName};
use heddle_codec::{Record, stored};
use heddle_statemachine::{ApplicationAcls, JobRecord, Time};

use super::history_indexes::{choose_indexes, split_by_end};
use super::reader::{KeyRange, QueryReader};
use super::{PageRequest, ScanPage};
use crate::Error;
use crate::timeline::domains::DomainAcls;
use crate::timeline::keys::{Table, key};
use crate::timeline::rows::{ApplicationHead, PublishedRecord, UserBytes};
use crate::timeline::{
    ApplicationCriteria, ApplicationRecord, AttemptRecord, ContainerRecord, DomainAcl,
    EntitySubject,
};

/// The same number of attempts as the control state keeps. Older attempts can still be read as
/// entities.
const ATTEMPTS_SHOWN_MAX: u32 = 100;

/// Fetches what is needed to decide whether a caller may read or write an application's data.
#[stored]
#[derive(Debug, Clone)]
pub struct GetAccessInfo {
    pub application: ApplicationId,
    /// The container whose token the caller presented, if any.
    pub container: Option<ContainerId>,
}

#[stored]
#[derive(Debug, Clone)]
pub struct AccessInfo {
    pub owner: UserName,
    pub queue: QueueName,
    pub acls: Option<Arc<ApplicationAcls>>,
    pub secret: Secret,
    /// When the container ended, or failing that, when the application ended. `None` while both
    /// run.
    pub ended_at: Option<Time>,
    /// The bytes that the owner's applications have stored in this shard.
    #[since(2, ignorable)]
    pub owners_bytes: u64,
    /// The readers and writers of all of the application's domains, if it has any.
    #[since(2)]
    pub domains: Option<DomainAcl>,
}

#[stored]
#[derive(Debug, Clone)]
pub struct GetHistory(pub ApplicationId);

#[stored]
#[derive(Debug, Clone)]
pub struct GetJob(pub ApplicationId);

#[stored]
#[derive(Debug, Clone)]
pub struct ListHistories {
    pub criteria: ApplicationCriteria,
    pub page: PageRequest<HistoryPosition>,
}

pub type HistoryPosition = Reverse<ApplicationId>;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ApplicationHistory {
    pub record: ApplicationRecord,
    /// The most recent attempts, oldest first.
    pub attempts: Vec<AttemptRecord>,
}

#[stored]
#[derive(Debug, Clone)]
pub struct ListContainers {
    pub ids: RangeInclusive<ContainerId>,
    pub state: Option<ContainerState>,
    pub task_index: Option<u32>,
    pub page: PageRequest<EntitySubject>,
    /// If true, only containers that failed by their own fault are listed.
    #[since(2)]
    pub failed: bool,
}

impl GetAccessInfo {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Option<AccessInfo>, Error> {
        let Some(head) = reader.read::<ApplicationHead>(&ApplicationHead::key(self.application))?
        else {
            return Ok(None);
        };
        let ended_at = match self.container {
            // An unmanaged master's token has the number 0, which no real container has.
            None | Some(ContainerId { number: 0, .. }) => None,
            Some(id) => {
                match reader.read(&PublishedRecord::key(self.application, &id.into()))? {
                    Some(PublishedRecord::Container(record)) => record.finished_at,
                    // A missing record has expired, unless the container is newer than the last one
                    // published.
                    _ => (Some(id) <= head.last_container).then_some(0),
                }
            }
        };
        let ApplicationRecord { user: owner, queue, acls, finished_at, .. } = head.record;
        let UserBytes(owners_bytes) = reader.read(&UserBytes::key(&owner))?.unwrap_or_default();
        Ok(Some(AccessInfo {
            owners_bytes,
            domains: reader.read(&DomainAcls::key(self.application))?.map(DomainAcls::union),
            owner,
            queue,
            acls,
            secret: head.secret,
            ended_at: ended_at.or(finished_at),
        }))
    }
}

impl GetHistory {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Option<ApplicationHistory>, Error> {
        let head = reader.read::<ApplicationHead>(&ApplicationHead::key(self.0))?;
        head.map(|head| with_attempts(reader, head.record)).transpose()
    }
}

impl GetJob {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Option<JobRecord>, Error> {
        reader.read(&key((Table::Jobs, self.0)))
    }
}

impl ListHistories {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<ScanPage<HistoryPosition, ApplicationHistory>, Error> {
        let (window, criteria) = (self.page.for_viewer(&self.criteria.viewer), self.criteria);
        let visit = |&Reverse(id): &HistoryPosition, bytes: &[u8]| {
            let head = match bytes {
                [] => reader.read(&ApplicationHead::key(id))?,
                head => Some(ApplicationHead::decode(head)?),
            };
            let record = head.map(|head| head.record).filter(|record| criteria.matches(record));
            record.map(|record| with_attempts(reader, record)).transpose()
        };
        let read = |part| {
            let (list, others) = choose_indexes(reader, &part)?;
            reader.read_page_by_cheapest_index(list, others, &window, visit)
        };
        let parts = split_by_end(&criteria).into_iter().map(read);
        Ok(ScanPage::merge(parts.collect::<Result<_, _>>()?, window.limit, |_, _| {}))
    }
}

fn with_attempts(
    reader: &QueryReader<'_>,
    record: ApplicationRecord,
) -> Result<ApplicationHistory, Error> {
    let (latest, mut attempts) = (record.attempt.id.number, Vec::new());
    if latest > 1 {
        let first = EntitySubject::Attempt(latest.saturating_sub(ATTEMPTS_SHOWN_MAX - 1));
        let range = KeyRange::with_prefix((Table::Published, record.id))
            .between(first, EntitySubject::Attempt(latest - 1));
        let earlier = reader.read_parts(range, usize::MAX, |_: &EntitySubject, bytes| {
            Ok(match PublishedRecord::decode(bytes)? {
                PublishedRecord::Attempt(attempt) => Some(attempt),
                _ => None,
            })
        })?;
        attempts.extend(earlier.into_iter().map(|(_, attempt)| attempt));
    }
    attempts.push(record.attempt.clone());
    Ok(ApplicationHistory { record, attempts })
}

impl ListContainers {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<ScanPage<EntitySubject, ContainerRecord>, Error> {
        let (first, last) = self.ids.into_inner();
        let range = KeyRange::with_prefix((Table::Published, first.application()))
            .between(EntitySubject::from(first), EntitySubject::from(last));
        let is_wanted = |container: &ContainerRecord| {
            self.state.is_none_or(|state| state == container.state())
                && self.task_index.is_none_or(|index| index == container.task_index)
                && (!self.failed || container.has_failed())
        };
        reader.read_page(range, &self.page, |_, bytes| {
            Ok(match PublishedRecord::decode(bytes)? {
                PublishedRecord::Container(container) => Some(container).filter(is_wanted),
                _ => None,
            })
        })
    }
}
