//! The node agent: runs the containers that the leader lists for its machine.
//!
//! The [`Agent`] talks to the leader and decides what to start and stop. It starts nothing itself:
//! that is the job of a [`Launcher`], which on a real machine is the [`keeper`], a separate process
//! that outlives it.

mod agent;
mod environment;
mod folders;
mod journal;
pub mod keeper;
mod launcher;
mod ledger;
mod link;
mod logs;

pub use agent::{Agent, Fault, Settings};
pub use launcher::{Instruction, Launch, Launcher};
pub use logs::{LogPiece, LogRequest};
