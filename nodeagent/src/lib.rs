//! The node agent: runs the containers that the leader lists for its machine.
//!
//! The [`Agent`] talks to the leader and decides what to start and stop. It starts nothing itself:
//! that is the job of whatever serves its [`Launcher`]. Outside the simulator that is the
//! [`machine`], which gets each container ready and hands it to the [`keeper`], a separate process
//! that outlives the agent.

mod agent;
mod cgroup;
mod counters;
mod environment;
mod eventfd;
mod folders;
mod journal;
pub mod keeper;
mod launcher;
mod ledger;
mod link;
mod logs;
pub mod machine;
mod owner;
mod resident;

pub use agent::{Agent, Fault, LogListing, LogReply, LogRequest, Settings};
pub use folders::work_folder;
pub use launcher::{Backend, Event, Health, Instruction, Inventory, Launch, Launcher};
pub use ledger::{Ledger, Phase, Running};
pub use logs::{Log, LogPiece};
pub use resident::{share_one_heap, shed_start_up_code};
