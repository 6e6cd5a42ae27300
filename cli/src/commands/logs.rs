//! `heddle logs`: prints the output of an application, of a service or of one container.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use heddle_api::client::Client;
use heddle_api::{
    Application, ApplicationId, ApplicationQuery, Code, JobTasks, LogStream, ServiceQuery,
    TaskIndexes,
};

use super::follow::{LineStyle, LogPrinter};
use super::service::resolve_service;
use crate::cli::connection::Connection;
use crate::cli::exit::UsageError;
use crate::cli::output;
use crate::cli::work_name::WorkName;

#[derive(clap::Args)]
#[command(after_help = "The tasks' stdout goes to stdout, and their stderr to stderr.")]
pub struct Arguments {
    /// An application's id or its last digits, a container's id, or a service's NAME or USER/NAME
    id: WorkName,

    /// Keep printing until the application or container has ended
    #[arg(short, long)]
    follow: bool,

    /// Start with the last N lines of each log
    #[arg(long, value_name = "N")]
    tail: Option<usize>,

    /// Only the runs of the task with this index
    #[arg(long, value_name = "INDEX")]
    task: Option<u32>,

    /// Only stdout or only stderr
    #[arg(long)]
    stream: Option<LogStream>,

    /// Print this file of the containers' log folders instead, such as syslog
    #[arg(long, value_name = "NAME", conflicts_with = "stream",
          value_parser = clap::builder::NonEmptyStringValueParser::new())]
    file: Option<String>,

    #[command(flatten)]
    style: LineStyle,

    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    pub async fn execute(self) -> Result<ExitCode> {
        let mut printer = LogPrinter::new(self.connection.client()?, self.style);
        (printer.follow, printer.file, printer.tail_lines) = (self.follow, self.file, self.tail);
        match self.stream {
            Some(LogStream::Stdout) => printer.streams = &[LogStream::Stdout],
            Some(LogStream::Stderr) => printer.streams = &[LogStream::Stderr],
            None => {}
        }
        match self.id {
            WorkName::Container(id) => {
                ensure!(
                    self.task.is_none(),
                    UsageError::new("--task goes with an application's id")
                );
                printer.container(&printer.client.container(id).await?).await?;
            }
            WorkName::Application(name) => {
                let id = name.resolve(&printer.client).await?;
                print_application(&mut printer, id, self.task).await?;
            }
            WorkName::Service(name) => {
                let (client, id) = resolve_service(&self.connection, &name).await?;
                let service = client.service(&id, &ServiceQuery::default()).await?;
                let id = service
                    .application
                    .with_context(|| format!("the service {id} has never run"))?;
                print_application(&mut printer, id, self.task).await?;
            }
        }
        Ok(if printer.has_missed_output() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

async fn print_application(
    printer: &mut LogPrinter,
    id: ApplicationId,
    task: Option<u32>,
) -> Result<()> {
    let application = printer.client.application(id, &ApplicationQuery::default()).await?;
    if let Some(index) = task {
        check_has_task(&printer.client, &application, index).await?;
    }

    printer.shared = (application.tasks.total > 1 || !is_job(&application)) && task.is_none();
    printer.application(id, task, |_| || {}).await.map(drop)
}

fn is_job(application: &Application) -> bool {
    application.master.is_none() && application.service.is_none()
}

async fn check_has_task(client: &Client, application: &Application, index: u32) -> Result<()> {
    let (id, count) = (application.id, application.tasks.total);
    if !is_job(application) {
        return check_is_below(id, count, index);
    }
    match client.tasks(id).await {
        Ok(JobTasks { all, .. }) if all != TaskIndexes::from_zero(count as u32) => {
            ensure!(all.contains(index), "{id} has only the tasks {}", output::indexes(&all));
            Ok(())
        }
        Ok(_) => check_is_below(id, count, index),
        Err(error) if error.code() == Some(Code::SpecNotKept) => check_is_below(id, count, index),
        // The check only explains why there is no output, so it must not keep a log from being read.
        Err(_) => Ok(()),
    }
}

fn check_is_below(id: ApplicationId, count: u64, index: u32) -> Result<()> {
    ensure!(u64::from(index) < count, "{id} has {count} tasks, numbered from 0");
    Ok(())
}
