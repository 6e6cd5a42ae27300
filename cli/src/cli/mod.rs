//! Parses the command line and runs the command. The submodules have the flags and the output code
//! that several commands share.

pub mod application_name;
pub mod auxiliary;
mod config_sources;
pub mod connection;
mod examples;
pub mod exit;
pub mod file_store;
pub mod groups;
pub mod hadoop;
pub mod java;
pub mod listen;
pub mod output;
pub mod pages;
pub mod process;
pub mod streams;
pub mod terminal;
#[cfg(test)]
mod tests;
pub mod values;
pub mod work_name;
pub mod yarn_services;

use std::io;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use self::exit::UsageError;
use crate::commands::*;

/// Containers that start together get a blocking thread each, and each thread keeps a heap. Later
/// work rotates through all the threads, so with tokio's default of 10 seconds none would exit, and
/// their heaps would grow.
const AGENT_THREAD_KEEP_ALIVE: Duration = Duration::from_millis(20);

/// Runs batch jobs and services on shared machines
#[derive(Parser)]
#[command(name = "heddle", version, max_term_width = 100)]
#[command(
    after_help = "A command exits with 0 if it succeeds, 1 if it fails, and 2 if its flags are wrong."
)]
struct Cli {
    /// A TOML file with a key for any of the command's flags
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, until Ctrl-C
    Dev(dev::Arguments),
    /// Run one server
    Server(Box<server::Arguments>),
    /// Run the agent of one node
    Agent(Box<agent::Arguments>),
    /// Run a job and show its output
    Run(Box<run::Arguments>),
    /// List, inspect, wait for, change, rerun and kill applications
    #[command(subcommand)]
    App(app::Command),
    /// Run jobs at set times
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Store passwords and keys for jobs and services
    #[command(subcommand)]
    Secret(secret::Command),
    /// List the notices of --notify that have yet to arrive, and why
    Notices(connection::QueryFlags),
    /// Create, inspect, find and change long-running services
    #[command(subcommand)]
    Service(service::Command),
    /// List, abandon and delete the volumes of services' instances
    #[command(subcommand)]
    Volume(volume::Command),
    /// Show the output of an application, a service or a container
    Logs(logs::Arguments),
    /// Run a command, or with -it a shell, in a running task
    Exec(exec::Arguments),
    /// Copy a job's outputs, or files from a running task, to this machine
    Cp(cp::Arguments),
    /// Show what the file store holds, and delete an application's files
    #[command(subcommand)]
    Files(files::Command),
    /// Show who holds the cluster now, by user, queue and application
    Top(top::Arguments),
    /// Show the vcore, memory and GPU hours that each user or queue reserved and used
    Usage(usage::Arguments),
    /// List, check, cordon, drain and decommission nodes
    #[command(subcommand)]
    Node(node::Command),
    /// List and declare labels, and give them to nodes
    #[command(subcommand)]
    Label(label::Command),
    /// Show, configure, stop and start queues
    #[command(subcommand)]
    Queue(queue::Command),
    /// Administer the cluster: servers, secrets, tokens, backups and system services
    #[command(subcommand)]
    Admin(admin::Command),
    /// Show flows, runs, applications and the entities that applications have recorded
    #[command(subcommand)]
    Timeline(timeline::Command),
    /// Write a configuration folder for Spark, MapReduce, Flink and Tez, and print what to export
    HadoopConfig(hadoop_config::Arguments),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Arguments),
    /// Supervise a node's containers. The agent starts this command
    #[command(hide = true)]
    Keeper(keeper::Arguments),
    /// Read from HDFS for one user. An agent or a server starts this command
    #[command(hide = true)]
    HdfsHelper,
}

pub fn command() -> clap::Command {
    examples::with_examples(Cli::command())
}

pub fn main() -> ExitCode {
    heddle_runtime::run_if_helper();
    let command = match config_sources::with_environment_and_file(command()) {
        Ok(command) => command,
        Err(error) => return exit::report(UsageError::new(error).into()),
    };
    match command.try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => execute(cli.command).unwrap_or_else(exit::report),
        // clap prints errors, and help for a terminal, in colour. Other help goes through `output`,
        // which can wait for a non-blocking pipe.
        Err(error) if error.use_stderr() || io::stdout().is_terminal() => error.exit(),
        Err(help) => output::unescaped(&help.to_string())
            .map_or_else(|error| exit::report(error.into()), |()| ExitCode::SUCCESS),
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let mut builder = match command {
        Command::Server(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    if matches!(command, Command::Agent(_)) {
        builder.thread_keep_alive(AGENT_THREAD_KEEP_ALIVE);
    }
    // A client exits at once: it has no database to close, and a write may be stuck in a pipe that
    // nobody reads.
    let has_databases = matches!(command, Command::Server(_) | Command::Agent(_));
    let shutdown_timeout = Duration::from_secs(if has_databases { 5 } else { 0 });
    let runtime = builder.enable_all().build()?;
    let succeed = |()| ExitCode::SUCCESS;
    let outcome = runtime.block_on(async {
        // An ignored SIGCHLD is inherited from the caller, and makes the kernel discard children's
        // exit statuses. Installing a handler undoes that.
        drop(signal(SignalKind::child())?);
        match command {
            Command::Dev(arguments) => arguments.execute().await.map(succeed),
            Command::Server(arguments) => arguments.execute().await.map(succeed),
            Command::Agent(arguments) => arguments.execute().await.map(succeed),
            Command::Run(arguments) => arguments.execute().await,
            Command::App(command) => command.execute().await,
            Command::Service(command) => command.execute().await.map(succeed),
            Command::Schedule(command) => command.execute().await.map(succeed),
            Command::Secret(command) => command.execute().await.map(succeed),
            Command::Notices(flags) => notices::list(flags).await.map(succeed),
            Command::Logs(arguments) => arguments.execute().await,
            Command::Exec(arguments) => arguments.execute().await,
            Command::Cp(arguments) => arguments.execute().await,
            Command::Files(command) => command.execute().await.map(succeed),
            Command::Top(arguments) => arguments.execute().await.map(succeed),
            Command::Usage(arguments) => arguments.execute().await.map(succeed),
            Command::Node(command) => command.execute().await.map(succeed),
            Command::Label(command) => command.execute().await.map(succeed),
            Command::Volume(command) => command.execute().await.map(succeed),
            Command::Queue(command) => command.execute().await.map(succeed),
            Command::Admin(command) => command.execute().await.map(succeed),
            Command::Timeline(command) => command.execute().await.map(succeed),
            Command::HadoopConfig(arguments) => arguments.execute().await.map(succeed),
            Command::Completions(arguments) => arguments.execute().map(succeed),
            Command::HdfsHelper => Ok(heddle_files::run_hdfs_helper().await.map(succeed)?),
            Command::Keeper(arguments) => arguments.execute().await.map(succeed),
        }
    });
    // This closes the databases, which must not be left to race with C++'s exit handlers. The
    // timeout is for a disk that is stuck.
    runtime.shutdown_timeout(shutdown_timeout);
    outcome
}
