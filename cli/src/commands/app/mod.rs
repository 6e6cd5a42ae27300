//! `heddle app`: lists, shows, explains, waits for, updates, holds, reruns and kills
//! applications.

mod containers;
mod list;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use heddle_api::client::Client;
use heddle_api::{
    Application, ApplicationId, ApplicationQuery, ApplicationState, KillRequest, Peak, QueueName,
    RerunRequest, TaskCounts, TaskIndexes, UpdateRequest, Wait,
};

use self::list::List;
use super::foreground::{self, Foreground, Submission};
use crate::cli::application_name::ApplicationName;
use crate::cli::connection::Connection;
use crate::cli::exit::UsageError;
use crate::cli::output::{self, Format};
use crate::cli::values::whole_seconds;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List applications, newest first, including those in history
    List(List),
    /// Show one application and its containers, those of failed tasks first
    Status(Status),
    /// Say why an application waits, and what would let it start
    Explain(Target),
    /// Print the request that an application was submitted with, as JSON
    Spec(Target),
    /// Wait until an application has ended
    #[command(
        after_help = "Exits with 0 if the application succeeded, and 1 if not. Ctrl-C leaves it running."
    )]
    Wait(Target),
    /// Run an application that has ended again, and show its output
    #[command(after_help = foreground::EXIT_CODES)]
    Rerun(Rerun),
    /// Keep an application's waiting tasks from starting. Its running tasks go on
    Hold(Target),
    /// Let an application that is on hold start
    Release(Target),
    /// Move an application to another queue, or change its priority or timeout
    Update(Update),
    /// Kill an application, and wait until its containers have stopped
    Kill(Kill),
}

#[derive(clap::Args)]
pub struct Target {
    /// The application's id, or its last digits
    id: ApplicationName,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Status {
    /// List only the containers of the tasks that have failed, and list all of them
    #[arg(long)]
    failed: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Rerun {
    /// The application's id, or its last digits
    id: ApplicationName,

    /// Run only the tasks that failed or were cancelled. A gang runs again whole
    #[arg(long)]
    failed: bool,

    #[command(flatten)]
    foreground: Foreground,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Kill {
    /// The application's id, or its last digits
    id: ApplicationName,

    /// A reason to show in the application's diagnostics
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Update {
    /// The application's id, or its last digits
    id: ApplicationName,

    /// The queue to move the application to
    #[arg(long)]
    queue: Option<QueueName>,

    /// The new priority. Within a queue, a higher priority is scheduled first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,

    /// Kill the application this long after its submission. 0 removes the timeout
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    timeout: Option<u64>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn execute(self) -> Result<ExitCode> {
        let outcome = match self {
            Self::List(list) => list.execute().await,
            Self::Status(status) => status.execute().await,
            Self::Explain(target) => target.explain().await,
            Self::Spec(target) => target.spec().await,
            Self::Wait(target) => return target.wait().await,
            Self::Rerun(rerun) => return rerun.execute().await,
            Self::Hold(target) => target.set_on_hold(true).await,
            Self::Release(target) => target.set_on_hold(false).await,
            Self::Update(update) => update.execute().await,
            Self::Kill(kill) => kill.execute().await,
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

impl Update {
    async fn execute(self) -> Result<()> {
        ensure!(
            self.queue.is_some() || self.priority.is_some() || self.timeout.is_some(),
            UsageError::new("say what to change, with any of --queue, --priority and --timeout")
        );
        let update = UpdateRequest {
            queue: self.queue,
            priority: self.priority,
            timeout_seconds: self.timeout,
            on_hold: None,
        };
        let client = self.connection.client()?;
        let application = client.update(self.id.resolve(&client).await?, &update).await?;
        Ok(if self.format.json {
            output::json(&application)
        } else {
            describe(&application, None)
        }?)
    }
}

impl Target {
    async fn connect(&self) -> Result<(Client, ApplicationId)> {
        let client = self.connection.client()?;
        let id = self.id.resolve(&client).await?;
        Ok((client, id))
    }

    async fn explain(self) -> Result<()> {
        let (client, id) = self.connect().await?;
        let explanation = client.explain(id).await?;
        if self.format.json {
            return Ok(output::json(&explanation)?);
        }
        let (state, TaskCounts { waiting, total, .. }) = (explanation.state, explanation.tasks);
        output::line(&format!("{id} is {state}, with {waiting} of {total} tasks waiting."))?;
        match explanation.obstacle {
            Some(obstacle) => {
                output::table([["Why".into(), obstacle.detail], ["Then".into(), obstacle.remedy]])?
            }
            None if waiting > 0 => output::line("Nothing is in the way of the next.")?,
            None => {
                let why = client.application(id, &ApplicationQuery::default()).await?.diagnostics;
                return Ok(if why.is_empty() { Ok(()) } else { output::line(&why) }?);
            }
        }
        output::line("")?;
        super::queue::list(explanation.queue.as_slice(), &self.format)
    }

    async fn set_on_hold(self, is_on_hold: bool) -> Result<()> {
        let (client, id) = self.connect().await?;
        let update = UpdateRequest { on_hold: Some(is_on_hold), ..UpdateRequest::default() };
        let application = client.update(id, &update).await?;
        let TaskCounts { waiting, running, .. } = application.tasks;
        Ok(match (is_on_hold, running) {
            _ if self.format.json => output::json(&application),
            (true, 0) => output::line(&format!("{id} is on hold")),
            (true, _) => output::line(&format!(
                "{id} is on hold, with {waiting} waiting and {running} still running"
            )),
            (false, _) => output::line(&format!("{id} is released")),
        }?)
    }

    async fn spec(self) -> Result<()> {
        let (client, id) = self.connect().await?;
        Ok(output::json(&client.spec(id).await?)?)
    }

    async fn wait(self) -> Result<ExitCode> {
        let (client, id) = self.connect().await?;
        // The first request is not retried for long, so that a wrong address is reported quickly.
        let mut application = client.application(id, &ApplicationQuery::default()).await?;
        if !application.state.has_ended() {
            application =
                client.clone().with_retry_timeout(foreground::RETRY_TIMEOUT).wait(id).await?;
        }
        foreground::note_outcome(&client, &application).await;
        if self.format.json {
            output::json(&application)?;
        }
        Ok(foreground::exit_code(&application))
    }
}

impl Status {
    async fn execute(self) -> Result<()> {
        let ((client, id), format) = (self.target.connect().await?, &self.target.format);
        let application = client.application(id, &ApplicationQuery::default()).await?;
        if format.json && !self.failed {
            return Ok(output::json(&application)?);
        }
        let failed_tasks = containers::failed_tasks(&client, &application).await;
        if self.failed {
            return containers::list_failed(&client, &application, failed_tasks.as_ref(), format)
                .await;
        }
        describe(&application, failed_tasks.as_ref())?;
        if application.containers > 0 {
            output::line("")?;
            containers::list_failed_first(&client, &application, failed_tasks.as_ref(), format)
                .await?;
        }
        Ok(())
    }
}

impl Rerun {
    async fn execute(self) -> Result<ExitCode> {
        let client = self.connection.client()?;
        let id = self.id.resolve(&client).await?;
        let earlier = client.application(id, &ApplicationQuery::default()).await?;
        let (has_master, request) =
            (earlier.master.is_some(), RerunRequest { failed: self.failed });
        let has_many_tasks = earlier.tasks.total > 1 && !has_master;
        let submission = Submission {
            has_many_tasks,
            has_master,
            session: None,
            call: client.rerun(id, &request),
        };
        self.foreground.follow(&client, submission).await
    }
}

fn describe(application: &Application, failed_tasks: Option<&TaskIndexes>) -> std::io::Result<()> {
    let TaskCounts { total, waiting, running, succeeded, failed, cancelled } = application.tasks;
    let counts = [
        (waiting, "waiting"),
        (running, "running"),
        (succeeded, "succeeded"),
        (failed, "failed"),
        (cancelled, "cancelled"),
    ];
    let counts =
        counts.iter().filter(|(count, _)| *count > 0).map(|(n, what)| format!("{n} {what}"));
    let tasks = format!("{total}: {}", counts.collect::<Vec<_>>().join(", "));
    let time = |at: Option<u64>| at.map(output::time).unwrap_or_default();
    let master = application.master.as_ref();
    let attempt = master.and_then(|master| master.attempts.last());
    let rows = [
        ("Id", application.id.to_string()),
        ("Name", application.name.clone()),
        ("User", application.user.to_string()),
        ("Queue", application.queue.to_string()),
        ("Priority", application.priority.to_string()),
        ("Tags", application.tags.join(", ")),
        ("Visible to", application.view_acl.join(", ")),
        ("Changeable by", application.modify_acl.join(", ")),
        (
            "State",
            format!("{}{}", application.state, if application.on_hold { ", on hold" } else { "" }),
        ),
        ("Result", application.final_status.to_string()),
        match application.service.as_ref().filter(|_| !application.state.has_ended()) {
            Some(service) => {
                ("Instances", format!("{} of {} ready", service.ready, service.wanted))
            }
            None => ("Tasks", tasks),
        },
        ("Failed tasks", failed_tasks.map(output::indexes).unwrap_or_default()),
        (
            "Attempt",
            attempt
                .map(|attempt| format!("{}, {}", attempt.id.number, attempt.state))
                .unwrap_or_default(),
        ),
        ("Page", attempt.and_then(|attempt| attempt.page_url.clone()).unwrap_or_default()),
        (
            "Tracking URL",
            attempt.and_then(|attempt| attempt.tracking_url.clone()).unwrap_or_default(),
        ),
        (
            if master.is_some() { "Master needs" } else { "Each needs" },
            Some(&application.task_resources)
                .filter(|resources| !resources.is_zero())
                .map(ToString::to_string)
                .unwrap_or_default(),
        ),
    ];
    let peaks = application.peaks.iter().flat_map(peak_rows);
    let later_rows = [
        ("Submitted", time(Some(application.submitted_at))),
        ("Started", time(application.started_at)),
        ("Finished", time(application.finished_at)),
        ("Times out", time(application.expires_at)),
        (
            "Time limit",
            application
                .time_limit_seconds
                .map(|seconds| Wait(Duration::from_secs(seconds)).to_string())
                .unwrap_or_default(),
        ),
        ("Image", Vec::from_iter(application.images.iter().map(ToString::to_string)).join(", ")),
        ("Waiting", application.image_pull.clone().unwrap_or_default()),
        ("Diagnostics", application.diagnostics.clone()),
    ];
    let rows = rows.into_iter().chain(peaks).chain(later_rows);
    let known = rows.filter(|(_, value)| !value.is_empty());
    output::table(known.map(|(label, value)| [label.to_owned(), value]))
}

/// Sets what containers of one size have used beside what they asked for.
fn peak_rows(Peak { requested, memory_mb, millicores }: &Peak) -> [(&'static str, String); 2] {
    let part = |used: u64, of: u64| match of {
        0 => String::new(),
        _ => format!(" ({})", output::percent(used as f64 / of as f64)),
    };
    let (memory_part, cpu_part) =
        (part(*memory_mb, requested.memory_mb), part(*millicores, requested.vcores * 1000));
    let (used_vcores, vcores) =
        (output::vcores(*millicores), output::count(requested.vcores, "vcore", "vcores"));
    [
        (
            "Peak memory",
            format!("{memory_mb} MB of {} MB requested{memory_part}", requested.memory_mb),
        ),
        (
            "Peak CPU",
            format!(
                "{used_vcores} vcores of {vcores} requested{cpu_part}, as the \
                 average of the busiest container"
            ),
        ),
    ]
}

impl Kill {
    async fn execute(self) -> Result<()> {
        let client = self.connection.client()?;
        let id = self.id.resolve(&client).await?;
        let mut application = client.kill(id, &KillRequest { reason: self.reason }).await?;
        if !application.state.has_ended() {
            output::note("waiting for its containers to stop");
            application = client.wait(id).await?;
        }
        Ok(match application.state {
            _ if self.format.json => output::json(&application),
            ApplicationState::Killed => output::line(&format!("{id} is KILLED")),
            _ => output::line(&format!("{id} had already ended: {}", application.final_status)),
        }?)
    }
}
