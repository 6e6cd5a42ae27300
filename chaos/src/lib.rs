//! Whole clusters in one thread, on [turmoil]'s network and clock.
//!
//! The routers, Raft, the leader's duties, the log, the snapshots and the agents are the shipped
//! ones. Only the seams differ: sockets, time and randomness ([`host`]), the disk (memory that a
//! crash rolls back to its last sync), and processes ([`launcher`]). One seed decides everything.

#[cfg(not(tokio_unstable))]
compile_error!(
    "without `--cfg tokio_unstable`, `select!` is not seeded and a task's panic goes unseen. \
     RUSTFLAGS replaces the flags in .cargo/config.toml, so add it there too"
);

pub mod drills;
mod host;
mod launcher;
pub mod real;
mod trace;
mod world;

pub use launcher::{LIFE_VARIABLE, Run, task_lasting};
pub use world::World;
