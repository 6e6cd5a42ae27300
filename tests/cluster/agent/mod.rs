//! The agent and its keeper.
