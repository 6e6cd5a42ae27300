//! Use cases of the timeline: queries, users' writes, and the batches that agents collect.

pub(crate) mod backlog;
pub mod collected;
mod deferred;
pub mod flows;
pub mod freshness;
mod reader;
pub mod writes;

pub use self::backlog::Backlog;
pub use self::reader::ShardReader;
pub use deferred::DeferredFetcher;
