//! `heddle admin held`: lists, resumes and kills the applications that a restore has paused.

use anyhow::Result;
use heddle_api::{HeldFilter, HeldSelection};

use crate::cli::application_name::ApplicationName;
use crate::cli::connection::{Connection, QueryFlags};
use crate::cli::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the held applications, with the number of tasks that each would start
    List(QueryFlags),
    /// Let held applications start tasks again
    Resume(Selection),
    /// Kill held applications
    Drop(Selection),
}

#[derive(clap::Args)]
pub struct Selection {
    /// The ids of the applications, or their last digits
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<ApplicationName>,

    /// Select all held applications
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::List(flags) => list(flags).await,
            Self::Resume(selection) => selection.release(false).await,
            Self::Drop(selection) => selection.release(true).await,
        }
    }
}

impl Selection {
    async fn release(self, drops: bool) -> Result<()> {
        let client = self.connection.client()?;
        let ids = ApplicationName::resolve_all(&self.ids, &client).await?;
        let selection = HeldSelection { ids: (!self.all).then(|| ids.iter().copied().collect()) };
        let released = client.release_held(&selection, drops).await?.ids.unwrap_or_default();
        for id in ids.iter().filter(|id| !released.contains(id)) {
            output::note(format!("{id} was not held"));
        }
        let verb = if drops { "Dropped" } else { "Resumed" };
        Ok(released.iter().try_for_each(|id| output::line(&format!("{verb} {id}")))?)
    }
}

async fn list(QueryFlags { format, connection }: QueryFlags) -> Result<()> {
    let (client, mut filter, mut held) = (connection.client()?, HeldFilter::default(), Vec::new());
    loop {
        let page = client.held_applications(&filter).await?;
        held.extend(page.items);
        let Some(cursor) = page.next else { break };
        filter.cursor = Some(cursor.parse()?);
    }
    Ok(format.list(
        &held,
        ["ID", "USER", "QUEUE", "TASKS RUNNING", "TASKS TO START", "NAME"],
        |application| {
            let [running, waiting] = [application.tasks.running, application.tasks.waiting]
                .map(|count| count.to_string());
            [
                application.id.to_string(),
                application.user.to_string(),
                application.queue.to_string(),
                running,
                waiting,
                application.name.clone(),
            ]
        },
    )?)
}
