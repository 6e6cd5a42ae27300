//! The data of one timeline shard: the entities that applications write, and the history that the
//! servers publish.
//!
//! The storage layout is private to this module. To change a shard, give a [`TimelineWrite`] to an
//! [`Applier`], which reads no clock, so every replica ends up with the same bytes. To read a
//! shard, give a [`Query`] to [`run_query`]. All data of one application is in one shard. For data
//! that spans applications, each shard keeps its own part, and [`ScanPage::merge`] combines the
//! parts.
//!
//! `keys.rs` lists the tables, and `rows.rs` and `aggregates.rs` define their values.

mod aggregates;
mod criteria;
mod domains;
mod fields;
mod files;
mod keys;
mod logs;
mod publication;
mod read;
mod records;
mod rows;
mod segments;
mod subject;
mod usage;
mod write;

pub use aggregates::{ApplicationGroup, MetricSum, SummaryScope};
pub use criteria::{ApplicationAttributes, ApplicationCriteria};
pub use domains::{DomainAcl, may_read_entities};
pub use files::{
    FILES_FORMAT, FileChange, FileCounters, FileLocation, FileNumber, FileOutcome, FilePurpose,
    FileRecord, LogCounts, LogPart, LogPartKind, LogPartsRecord, NewFile, NewLogPart,
    OutputsRecord, Reclaimable, ReclaimableSubject, ShardLimits, UPLOAD_LEASE_MS, UploadId,
};
pub use logs::LogChange;
pub use publication::Publication;
pub use read::*;
pub use records::{
    ApplicationRecord, AttemptRecord, ContainerRecord, ResultCounts, application_type,
};
pub use rows::FlowContext;
pub use subject::EntitySubject;
pub use usage::UsageAmounts;
pub(crate) use write::reconcile_with_state;
pub use write::{Applier, PreparedEntity, Put, TimelineWrite, WriteOutcome, WriteRefusal};
