//! Follows a new job to its end, for `heddle run` and `heddle app rerun`, and reports how a job ended.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use heddle_api::client::{self, Client};
use heddle_api::{
    Application, ApplicationId, ApplicationQuery, Code, FinalStatus, KillRequest, Submitted, Wait,
};
use indicatif::{ProgressBar, ProgressStyle};

use super::exec::SessionFlags;
use super::follow::{LineStyle, LogPrinter};
use crate::cli::exit;
use crate::cli::output::{self, Format};
use crate::cli::process::StopSignals;

pub const EXIT_CODES: &str =
    "Exits with 0 if every task succeeded, 1 if not, and 130 after Ctrl-C, which kills the job.";

/// How long requests are retried after the submission. The job keeps running while there is no
/// quorum, so it is worth waiting for one.
pub const RETRY_TIMEOUT: Duration = Duration::from_secs(600);
/// The reason why a job waits is printed only after it has waited this long.
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(1);
const PULL_NOTE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Foreground {
    /// Print the application's id and exit, leaving the job running
    #[arg(short, long)]
    detach: bool,

    #[command(flatten)]
    style: LineStyle,

    #[command(flatten)]
    format: Format,
}

/// A job that is about to be submitted.
pub struct Submission<F> {
    pub has_many_tasks: bool,
    pub has_master: bool,
    /// Present if the job's one task gets this process's streams.
    pub session: Option<SessionFlags>,
    /// The call that submits the job, and returns its id.
    pub call: F,
}

impl Foreground {
    pub fn prints_output(&self) -> bool {
        !self.detach && !self.format.json
    }

    pub async fn follow(
        self,
        client: &Client,
        submission: Submission<impl Future<Output = Result<ApplicationId, client::Error>>>,
    ) -> Result<ExitCode> {
        if self.detach {
            let id = submission.call.await?;
            match self.format.json {
                true => output::json(&Submitted { id })?,
                false => output::line(&id.to_string())?,
            }
            return Ok(ExitCode::SUCCESS);
        }

        let mut printer =
            LogPrinter::new(client.clone().with_retry_timeout(RETRY_TIMEOUT), self.style);
        printer.shared = submission.has_many_tasks || submission.has_master;
        if self.format.json {
            printer.streams = &[];
        }
        let job = ForegroundJob {
            client: client.clone(),
            printer: printer.clone(),
            stop: StopSignals::catch()?,
        };
        let Some(application) = job.run(submission).await? else {
            return Ok(ExitCode::from(exit::INTERRUPTED));
        };
        if self.format.json {
            output::json(&application)?;
        }
        Ok(if printer.has_missed_output() { ExitCode::FAILURE } else { exit_code(&application) })
    }
}

pub fn exit_code(ended: &Application) -> ExitCode {
    if ended.final_status == FinalStatus::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints how an application has ended. Its diagnostics name the first failed task's exit code.
pub async fn note_outcome(client: &Client, ended: &Application) {
    let id = ended.id;
    // The outcome must be shown even if the indexes cannot be read.
    if ended.tasks.failed > 1
        && let Ok(tasks) = client.tasks(id).await
        && !tasks.failed.is_empty()
    {
        output::note(format!("failed tasks: {}", output::indexes(&tasks.failed)));
    }
    output::note(summary(ended));
}

/// Submits a job, prints its output until it ends, and kills it on Ctrl-C.
struct ForegroundJob {
    client: Client,
    printer: LogPrinter,
    stop: StopSignals,
}

impl ForegroundJob {
    /// Returns the ended application, or `None` if the user interrupted the command.
    async fn run(
        mut self,
        submission: Submission<impl Future<Output = Result<ApplicationId, client::Error>>>,
    ) -> Result<Option<Application>> {
        // After Ctrl-C the submission may already have succeeded, and only its reply has the id to
        // kill.
        let mut submitting = Box::pin(submission.call);
        let (id, mut interrupted) = tokio::select! {
            id = &mut submitting => (id?, false),
            () = self.stop.next() => {
                output::note("waiting to learn whether there is a job to kill; Ctrl-C again to leave");
                tokio::select! {
                    id = &mut submitting => (id?, true),
                    () = self.stop.next() => return Ok(None),
                }
            }
        };
        output::note(format!("submitted {id}"));

        // A bar would overwrite the unfinished lines of a single task.
        if submission.has_many_tasks {
            self.printer.bar = progress_bar();
        }
        let (client, printer) = (&self.client, &self.printer);
        let interruptions = async {
            if !interrupted {
                self.stop.next().await;
                interrupted = true;
            }
            // This note bypasses the progress bar, whose lock may be held by a write to a full
            // pipe.
            output::note(format!("killing {id}; Ctrl-C again to leave without waiting"));
            let killing = async {
                kill(client, id, "interrupted").await?;
                std::future::pending().await
            };
            tokio::select! {
                failed = killing => failed,
                () = self.stop.next() => Ok(None),
            }
        };
        let following = async {
            match submission.session {
                Some(session) => attach(printer, id, session).await,
                None => watch(printer, id).await,
            }
        };
        let outcome = tokio::select! { ended = following => ended.map(Some),
            left = interruptions => left,
        };
        if !matches!(outcome, Ok(None)) {
            printer.bar.finish_and_clear();
        }
        match &outcome {
            Ok(Some(application)) => note_outcome(client, application).await,
            // A local program would have been ended by SIGPIPE.
            Err(error) if output::is_broken_pipe(error) => {
                kill(client, id, "nobody reads its output").await?
            }
            _ => output::note(format!("{id} may still be running")),
        }
        Ok(outcome?.filter(|_| !interrupted))
    }
}

async fn kill(client: &Client, id: ApplicationId, reason: &str) -> Result<()> {
    client.kill(id, &KillRequest { reason: Some(reason.into()) }).await?;
    Ok(())
}

async fn watch(printer: &LogPrinter, id: ApplicationId) -> Result<Application> {
    let mut wait_notes = WaitNotes::new();
    let on_update = |application: &Application| {
        let (tasks, bar, note) =
            (application.tasks, printer.bar.clone(), wait_notes.next(application));
        move || {
            bar.set_length(tasks.total);
            bar.set_position(tasks.succeeded + tasks.failed);
            bar.set_message(format!("{} running, {} failed", tasks.running, tasks.failed));
            note.into_iter().for_each(|note| bar.suspend(|| output::note(note)));
        }
    };
    printer.application(id, None, on_update).await
}

/// Gives an interactive job's task this process's streams, once it has a node.
async fn attach(
    printer: &LogPrinter,
    id: ApplicationId,
    session: SessionFlags,
) -> Result<Application> {
    let (client, mut wait_notes, mut query) =
        (&printer.client, WaitNotes::new(), ApplicationQuery::default());
    // A task that its node could not start gets a further container.
    let mut tried = 0;
    loop {
        let application = client.application(id, &query).await?;
        wait_notes.next(&application).into_iter().for_each(output::note);
        if application.state.has_ended() {
            return Ok(application);
        }
        query = ApplicationQuery {
            wait: Some(Wait(EXPLAIN_WAIT_AFTER)),
            revision: Some(application.revision),
        };
        if application.containers == tried {
            continue;
        }
        tried = application.containers;
        let ended = match client.exec(application.attempt.container(tried), None).await {
            Ok(socket) => session.run(socket).await.map(|ending| ending.reason),
            Err(error) if error.code() == Some(Code::Conflict) => Ok(None),
            Err(error) => Err(error.into()),
        };
        match ended {
            Ok(reason) => reason.into_iter().for_each(output::note),
            Err(error) => {
                output::note(format!("{error:#}"));
                kill(client, id, "its client has lost its connection").await?;
            }
        }
    }
}

/// Decides when to tell the user why a job's tasks have not started.
struct WaitNotes {
    busy_at: Instant,
    last_reason: String,
    pull_noted_at: Option<Instant>,
}

impl WaitNotes {
    fn new() -> Self {
        Self { busy_at: Instant::now(), last_reason: String::new(), pull_noted_at: None }
    }

    fn next(&mut self, application: &Application) -> Option<String> {
        let Application { tasks, diagnostics, image_pull, .. } = application;
        if image_pull.is_some()
            && self.pull_noted_at.is_none_or(|at| at.elapsed() > PULL_NOTE_INTERVAL)
        {
            self.pull_noted_at = Some(Instant::now());
            return image_pull.clone();
        }
        if tasks.running > 0 || tasks.waiting == 0 {
            self.busy_at = Instant::now();
        } else if self.busy_at.elapsed() > EXPLAIN_WAIT_AFTER && *diagnostics != self.last_reason {
            self.last_reason = diagnostics.clone();
            return Some(diagnostics.clone());
        }
        None
    }
}

/// The bar is drawn only if stderr is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} tasks, {msg} ({elapsed})");
    let bar = ProgressBar::new(0).with_style(style.expect("the template is fixed"));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

fn summary(application: &Application) -> String {
    let Application { id, final_status, diagnostics, submitted_at, finished_at, .. } = application;
    let took = output::duration(finished_at.unwrap_or(*submitted_at).saturating_sub(*submitted_at));
    format!("{id} {final_status} after {took}. {diagnostics}").trim_end().to_owned()
}
