//! Tests of the pure core, through its public interface.

mod arguments;
mod guarantees;
mod master_commands;
mod properties;
mod simulation;
mod transcripts;
