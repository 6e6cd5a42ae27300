//! Tests of the pure core, through its public interface.

mod properties;
mod simulation;
mod transcripts;
