//! The node agent, which runs the containers that the leader assigns to its machine.
//!
//! Start reading at [`Agent`], which polls the leader and decides what to start and stop. The agent
//! starts no process itself, but sends instructions through its [`Launcher`]. Outside the simulator
//! the [`machine`] module receives them, prepares each container and hands it to the [`keeper`], a
//! separate process that outlives the agent.

mod agent;
mod application_folder;
mod cgroup;
mod container_table;
mod counters;
mod environment;
mod eventfd;
mod folders;
mod journal;
pub mod keeper;
mod launcher;
mod leader_client;
mod logs;
pub mod machine;
mod malloc;
mod owner;

pub use agent::{
    Agent, AgentError, AgentSettings, ExecEvents, ExecInput, ExecOutput, ExecSession, LogListing,
    LogReply, LogRequest, LogScope, LogUploadStatus, TaskFilesReply,
};
pub use container_table::{ContainerPhase, ContainerTable, RunningContainer};
pub use folders::work_folder;
pub use launcher::{
    ContainerLaunch, Instruction, Inventory, Launcher, LauncherBackend, LauncherEvent, LocalHealth,
};
pub use logs::{LogSlice, OpenLog};
pub use malloc::use_one_malloc_arena;
