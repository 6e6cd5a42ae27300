//! The queue tree, which all three schedulers share.
//!
//! What is replicated is the [`Config`]: settings by name, as text. That form stays readable when
//! settings are added, and is what files are turned into and compared in. The [`QueueTree`] is
//! parsed from it, with inheritance resolved, and [`Shares`] turn the tree into amounts of the
//! cluster as it is now.

mod acl;
mod config;
mod limits;
mod routing;
mod settings;
mod shares;
mod tree;
mod values;

pub use acl::Acl;
pub use config::{Config, Settings};
pub(crate) use limits::UserStanding;
pub(crate) use routing::Route;
pub use settings::{Kind, Order, Policy, QueueSettings};
pub use shares::{Quota, Shares};
pub use tree::{Queue, QueueId, QueueTree, ROOT};
pub use values::{Portion, Share};
