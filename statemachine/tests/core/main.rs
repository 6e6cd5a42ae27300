//! Tests of the pure core, through its public interface.

mod arguments;
mod attached_plans;
mod guarantees;
mod history_events;
mod instance_asks;
mod master_commands;
mod node_limit;
mod properties;
mod service_alarms;
mod service_commands;
mod service_limits;
mod service_properties;
mod service_simulation;
mod simulation;
mod starvation;
mod transcripts;
mod wakeups;
