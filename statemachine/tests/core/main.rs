//! Tests of the pure core, through its public interface.

mod arguments;
mod guarantees;
mod properties;
mod simulation;
mod transcripts;
