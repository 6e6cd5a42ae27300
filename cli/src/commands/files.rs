//! `heddle files`: shows what the file store holds, and frees room in it.

use anyhow::Result;
use heddle_api::{FileStoreStatus, FileUsage, readable_size};

use crate::cli::application_name::ApplicationName;
use crate::cli::connection::{Connection, QueryFlags};
use crate::cli::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the file store's limits, and how much each user has in it
    Status(QueryFlags),
    /// Delete the outputs and the stored logs of ended applications, for good
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct Delete {
    /// The applications' ids, or their last digits
    #[arg(required = true, value_name = "ID")]
    applications: Vec<ApplicationName>,

    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Status(flags) => {
                match (flags.connection.client()?.file_store().await?, flags.format.json) {
                    (status, true) => Ok(output::json(&status)?),
                    (status, false) => show(status),
                }
            }
            Self::Delete(Delete { applications, connection }) => {
                let client = connection.client()?;
                for id in ApplicationName::resolve_all(&applications, &client).await? {
                    client.delete_files(id).await?;
                    output::line(&format!("Deleted the outputs and the stored logs of {id}"))?;
                }
                Ok(())
            }
        }
    }
}

fn show(
    FileStoreStatus { is_external, limit_bytes, quota_bytes, used, users }: FileStoreStatus,
) -> Result<()> {
    let row = |name: String, used: FileUsage, limit: Option<u64>| {
        let sizes =
            [used.input_bytes, used.output_bytes, used.log_bytes, used.total()].map(readable_size);
        Vec::from_iter(
            [name].into_iter().chain(sizes).chain([limit.map_or("none".into(), readable_size)]),
        )
    };
    output::line(if is_external {
        "New files go to the --log-store."
    } else {
        "New files go to the servers' disks."
    })?;
    let header = ["USER", "INPUTS", "OUTPUTS", "LOGS", "TOTAL", "LIMIT"].map(String::from).to_vec();
    let users = users.into_iter().map(|it| row(it.user.to_string(), it.used, quota_bytes));
    Ok(output::table([header].into_iter().chain(users).chain([row(
        "(all)".into(),
        used,
        limit_bytes,
    )]))?)
}
