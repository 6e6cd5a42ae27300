//! `heddle schedule`: creates, shows and changes schedules.

use anyhow::Result;
use heddle_api::client::Client;
use heddle_api::{
    FinalStatus, MissedPolicy, OverlapPolicy, Schedule, ScheduleId, ScheduleName, ScheduleRequest,
    ScheduledTime, Submitted,
};

use super::run::JobFlags;
use crate::cli::connection::QueryFlags;
use crate::cli::exit::UsageError;
use crate::cli::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a job at the times of a cron expression. The job has the flags of `heddle run`
    Create(Box<Create>),
    /// List schedules, with their next times and last results
    List(QueryFlags),
    /// Show a schedule, and what became of its latest times
    Show(Target),
    /// Start no more runs until the schedule is resumed
    Pause(Target),
    /// Go on from the next time. The times during the pause get no run
    Resume(Target),
    /// Start a run now, even during a pause, and print its id
    RunNow(Target),
    /// Delete a schedule. A run that has begun goes on
    Delete(Target),
}

#[derive(clap::Args)]
pub struct Create {
    /// The schedule's name, which also names its jobs and their flow
    #[arg(id = "schedule", value_name = "NAME")]
    name: ScheduleName,

    /// Minute, hour, day of the month, month and day of the week, or a word such as @daily
    #[arg(long, value_name = "EXPR")]
    cron: String,

    /// The zone of the cron expression, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,

    /// If the last run is still going: skip, wait, replace or allow [default: skip]
    #[arg(long, value_name = "POLICY")]
    overlap: Option<OverlapPolicy>,

    /// Which times get a run after an outage: once, skip or all [default: once]
    #[arg(long, value_name = "POLICY")]
    missed: Option<MissedPolicy>,

    /// Replace the schedule of this name, if there is one
    #[arg(long)]
    overwrite: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    job: JobFlags,
}

#[derive(clap::Args)]
pub struct Target {
    /// The schedule's NAME, or USER/NAME for another user's schedule
    schedule: String,
    #[command(flatten)]
    flags: QueryFlags,
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Create(create) => {
                let Create { name, cron, timezone, overlap, missed, overwrite, format, job } =
                    *create;
                let (client, job) = job.upload().await?;
                let request =
                    ScheduleRequest { name, cron, timezone, overlap, missed, overwrite, job };
                print_next_time(&format, &client.create_schedule(&request).await?)?
            }
            Self::List(flags) => {
                let header = ["SCHEDULE", "CRON", "ZONE", "NEXT", "LAST RUN", "RESULT"];
                flags.format.list(&flags.connection.client()?.schedules().await?, header, row)?
            }
            Self::Show(target) => {
                let (client, id) = target.resolve()?;
                show(&target.flags.format, &client.schedule(&id).await?)?
            }
            Self::Pause(ref target) | Self::Resume(ref target) => {
                let (client, id) = target.resolve()?;
                let schedule =
                    client.set_schedule_paused(&id, matches!(self, Self::Pause(_))).await?;
                print_next_time(&target.flags.format, &schedule)?
            }
            Self::RunNow(target) => {
                let (client, id) = target.resolve()?;
                let id = client.run_schedule_now(&id).await?;
                match target.flags.format.json {
                    true => output::json(&Submitted { id })?,
                    false => output::line(&id.to_string())?,
                }
            }
            Self::Delete(target) => {
                let (client, id) = target.resolve()?;
                client.delete_schedule(&id).await?;
                output::note(format!("{id} is deleted"))
            }
        }
        Ok(())
    }
}

impl Target {
    fn resolve(&self) -> Result<(Client, ScheduleId)> {
        let connection = &self.flags.connection;
        let id = match self.schedule.contains('/') {
            true => self.schedule.parse(),
            false => self.schedule.parse().map(|name| ScheduleId { user: connection.user(), name }),
        };
        Ok((connection.client()?, id.map_err(UsageError::new)?))
    }
}

fn print_next_time(format: &Format, schedule: &Schedule) -> std::io::Result<()> {
    let Schedule { user, name, next_at, .. } = schedule;
    match next_at {
        _ if format.json => output::json(schedule),
        Some(at) => output::line(&format!("{user}/{name} runs next at {}", output::time(*at))),
        None => output::line(&format!("{user}/{name} is paused")),
    }
}

fn show(format: &Format, schedule: &Schedule) -> std::io::Result<()> {
    if format.json {
        return output::json(schedule);
    }
    let [id, cron, zone, next, ..] = row(schedule);
    let (overlap, missed) = (schedule.overlap.to_string(), schedule.missed.to_string());
    let command = schedule.job.iter().map(|job| ("Command", job.command.join(" ")));
    let facts = [
        ("Schedule", id),
        ("Cron", cron),
        ("Zone", zone),
        ("Overlap", overlap),
        ("Missed", missed),
        ("Next", next),
    ];
    output::table(facts.into_iter().chain(command).map(|(label, value)| [label.into(), value]))?;
    if schedule.recent.is_empty() {
        return Ok(());
    }
    output::line("")?;
    format.list(&schedule.recent, ["TIME", "RUN", "RESULT"], |time| {
        [output::time(time.time), run_of(time), result(time)]
    })
}

fn row(schedule: &Schedule) -> [String; 6] {
    let last = schedule
        .recent
        .iter()
        .find(|it| it.application.is_some() || it.final_status == FinalStatus::Failed);
    [
        format!("{}/{}", schedule.user, schedule.name),
        schedule.cron.clone(),
        schedule.timezone.clone(),
        schedule.next_at.map_or("paused".into(), output::time),
        last.map_or("-".into(), run_of),
        last.map_or("-".into(), result),
    ]
}

fn run_of(time: &ScheduledTime) -> String {
    time.application.map_or("-".into(), |id| id.to_string())
}

fn result(ScheduledTime { final_status, reason, .. }: &ScheduledTime) -> String {
    match (final_status, reason) {
        (FinalStatus::Undefined, None) => "not ended".into(),
        (FinalStatus::Undefined, Some(reason)) => format!("skipped: {reason}"),
        (_, Some(reason)) => format!("refused: {reason}"),
        (status, None) => status.to_string(),
    }
}
