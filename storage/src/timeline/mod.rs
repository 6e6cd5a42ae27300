//! One shard of the timeline: what applications write of themselves, and what the replicas publish.
//!
//! Nothing outside knows how it is laid out. It is changed by giving a [`Write`] to an [`Applier`],
//! which reads no clock, so every replica ends up with the same bytes. It is read by giving a
//! [`Query`] to [`answer`]. All of an application is in one shard. What spans applications is
//! kept in parts, which [`Found::merge`] adds up.
//!
//! `keys` lists what is stored.

mod criteria;
mod fields;
mod keys;
mod logs;
mod publication;
mod read;
mod records;
mod rows;
mod subject;
mod write;

pub use criteria::{Criteria, Facts};
pub use logs::LogChange;
pub use publication::Publication;
pub use read::*;
pub use records::{ApplicationRecord, AttemptRecord, ContainerRecord, type_of};
pub use rows::{Context, Figure, Group, Scope};
pub use subject::Subject;
pub(crate) use write::rebase;
pub use write::{Applier, Outcome, Put, Refusal, Write};
