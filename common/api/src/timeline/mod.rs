//! The timeline's entities in YARN's JSON form, and parsers for the parameters of timeline queries.
//!
//! Every parser takes only a string, and limits how much input it accepts.

mod days;
mod entity;
mod filter;
mod flow;
mod number;
mod selection;
pub mod uid;
mod written;

pub use days::{DAY_MS, DayRange};
pub use entity::{Aggregation, Entities, Entity, Event, Metric, MetricKind, Relations, kind};
pub use filter::{Comparison, Filter, MembershipTest, Operator, Relation};
pub use flow::Flow;
pub use number::{Billionths, Number};
pub use selection::{Field, PrefixFilter};
