//! The `heddle` command. [`daemon`] puts the parts of a replica or an agent together, for the
//! commands here and for the simulator alike.

mod announce;
mod cli;
mod commands;
pub mod daemon;
mod system_services;

pub use cli::main;
