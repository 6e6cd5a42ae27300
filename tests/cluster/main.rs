//! Tests of the real binary: real replicas, agents, keepers and tasks, on loopback.

mod agent;
mod aggregation;
mod api;
mod auxiliary;
mod bad_input;
mod cli;
mod drain;
mod failover;
mod files;
mod identity;
mod jobs;
mod masters;
mod members;
mod nodes;
mod queues;
mod services;
mod shards;
mod support;
mod timeline;
mod word_count;
mod yarn;
mod yarn_submit;
