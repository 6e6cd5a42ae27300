//! `heddle app list`.

use anyhow::Result;
use heddle_api::client::Client;
use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{
    Application, ApplicationFilter, ApplicationState, Code, FinalStatus, QueueName, TaskCounts,
    UserName,
};

use crate::cli::connection::Connection;
use crate::cli::output::{self, Format};
use crate::cli::values::timestamp;

const HEADER: [&str; 8] = ["ID", "NAME", "USER", "QUEUE", "STATE", "RESULT", "DONE", "SUBMITTED"];
/// The columns that follow [`HEADER`] in a list of ended applications.
const ENDED_HEADER: [&str; 2] = ["ENDED", "REASON"];
/// A master's diagnostics can be a whole stack trace, which `app status` shows.
const REASON_CHARACTERS_MAX: usize = 200;

#[derive(clap::Args)]
pub struct List {
    /// Only applications in these states: ACCEPTED, RUNNING, FINISHED, FAILED, KILLED. A job whose
    /// tasks failed is FINISHED: see --result
    #[arg(long, value_delimiter = ',')]
    state: Vec<ApplicationState>,

    /// Only applications with this result: SUCCEEDED, FAILED or KILLED. FAILED includes those that
    /// were killed at their timeout
    #[arg(long)]
    result: Option<FinalStatus>,

    /// Only this user's applications
    #[arg(long, value_name = "NAME")]
    owner: Option<UserName>,

    /// Only this queue's applications
    #[arg(long)]
    queue: Option<QueueName>,

    /// Only applications with this tag
    #[arg(long)]
    tag: Option<String>,

    /// Only applications whose name contains this text, ignoring case, or whose id ends with it
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,

    /// Only applications submitted since this time: 2h (ago), 2026-01-31 or 2026-01-31T08:00:00Z.
    /// If --result or --state selects only ended applications, this goes by the time of their end
    #[arg(long, value_name = "TIME", value_parser = timestamp)]
    since: Option<u64>,

    /// Only applications submitted, or ended, up to this time
    #[arg(long, value_name = "TIME", value_parser = timestamp)]
    until: Option<u64>,

    /// The maximum number of applications to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    limit: usize,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

impl List {
    pub(super) async fn execute(self) -> Result<()> {
        let client = self.connection.client()?;
        let (applications, more) = match self.fetch(&client, self.filter()).await {
            Err(error) if is_upgrade_pending(&error) => {
                output::note(
                    "until every server is upgraded, this list goes by the time of submission, \
                     and counts no timeout as a failure",
                );
                self.fetch(&client, self.filter_by_submission()).await?
            }
            fetched => fetched?,
        };
        if self.format.json {
            output::json(&applications)?;
        } else {
            let width = HEADER.len() + if self.is_of_ended() { ENDED_HEADER.len() } else { 0 };
            let header = Vec::from_iter(HEADER.into_iter().chain(ENDED_HEADER).map(String::from));
            let rows = std::iter::once(header).chain(applications.iter().map(row));
            output::table(rows.map(|row| row.into_iter().take(width)))?;
        }
        if more {
            output::note("there may be older ones; raise --limit to see them");
        }
        Ok(())
    }

    /// True if only applications that have ended can match.
    fn is_of_ended(&self) -> bool {
        self.result.is_some_and(|result| result != FinalStatus::Undefined)
            || (!self.state.is_empty() && self.state.iter().all(|state| state.has_ended()))
    }

    fn filter(&self) -> ApplicationFilter {
        let mut filter = self.filter_by_submission();
        filter.result = filter.final_status.take_if(|status| *status == FinalStatus::Failed);
        if self.is_of_ended() {
            filter.finished_since = filter.since.take();
            filter.finished_until = filter.until.take();
        }
        filter
    }

    /// A filter that a server of release 0.1.0 understands.
    fn filter_by_submission(&self) -> ApplicationFilter {
        let states: Vec<_> = self.state.iter().map(|state| state.as_str()).collect();
        ApplicationFilter {
            state: Some(states.join(",")).filter(|states| !states.is_empty()),
            final_status: self.result,
            user: self.owner.clone(),
            queue: self.queue.clone(),
            tag: self.tag.clone(),
            search: self.search.clone(),
            since: self.since,
            until: self.until,
            ..ApplicationFilter::default()
        }
    }

    /// Fetches up to `--limit` applications. Also returns true if there may be more.
    async fn fetch(
        &self,
        client: &Client,
        mut filter: ApplicationFilter,
    ) -> Result<(Vec<Application>, bool)> {
        let mut applications = Vec::new();
        loop {
            filter.limit = Some(PAGE_ITEMS_MAX.min(self.limit - applications.len()));
            let page = client.applications(&filter).await?;
            applications.extend(page.items);
            filter.cursor = page.next;
            if filter.cursor.is_none() || applications.len() >= self.limit {
                return Ok((applications, filter.cursor.is_some()));
            }
        }
    }
}

fn is_upgrade_pending(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(heddle_api::client::Error::code) == Some(Code::UpgradePending)
}

fn row(application: &Application) -> Vec<String> {
    let TaskCounts { succeeded, failed, total, .. } = application.tasks;
    let ended = application.state.has_ended();
    vec![
        application.id.to_string(),
        application.name.clone(),
        application.user.to_string(),
        application.queue.to_string(),
        application.state.to_string(),
        if ended { application.final_status.as_str() } else { "-" }.to_owned(),
        match (&application.master, &application.service) {
            (_, Some(_)) if ended => "-".into(),
            (_, Some(service)) => format!("{}/{} ready", service.ready, service.wanted),
            (Some(master), _) if !ended => output::percent(master.progress.into()),
            _ if failed > 0 => format!("{succeeded}/{total} tasks, {failed} failed"),
            _ => format!("{succeeded}/{total} tasks"),
        },
        output::time(application.submitted_at),
        application.finished_at.map(output::time).unwrap_or_default(),
        reason(&application.diagnostics),
    ]
}

/// The beginning of `diagnostics`, on one line.
fn reason(diagnostics: &str) -> String {
    let line = Vec::from_iter(diagnostics.split_whitespace()).join(" ");
    match line.char_indices().nth(REASON_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
