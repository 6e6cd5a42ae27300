//! The timeline's shards, without Raft: by example, and against a plain model.

mod examples;
mod filters;
mod logs;
mod model;
mod random;
mod shard;
