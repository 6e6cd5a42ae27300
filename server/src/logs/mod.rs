//! Log aggregation, on the servers: containers' logs come in from agents and go to the file store, and
//! are read from there when their node no longer has them.

mod events;
mod excerpt;
mod expiry;
mod health;
mod node;
mod read;
mod status;
mod stored;
pub mod upload;

pub(crate) use self::events::LogService;
pub use self::events::follow_events;
pub use self::excerpt::LogExcerpt;
pub(crate) use self::expiry::remove_expired_objects;
pub(crate) use self::health::report_log_health;
pub use self::node::{ContainerLocation, logs_gone};
pub use self::read::{LogSource, list_files, locate, open, open_dropped_head, read_listing};
pub use self::status::{AggregationStatus, aggregation_statuses};
pub use self::stored::{AggregatedLogs, StoredLog};
pub(crate) use self::upload::shrink_to_tail;
