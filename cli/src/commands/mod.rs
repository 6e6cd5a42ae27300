//! One module for each command.

pub mod admin;
pub mod agent;
pub mod app;
pub mod completions;
pub mod cp;
pub mod dev;
pub mod exec;
pub mod files;
mod follow;
mod foreground;
pub mod hadoop_config;
pub mod keeper;
pub mod label;
mod log_wakeups;
pub mod logs;
pub mod node;
pub mod notices;
pub mod queue;
pub mod run;
pub mod schedule;
pub mod secret;
pub mod server;
pub mod service;
pub mod timeline;
pub mod top;
pub mod usage;
pub mod volume;
