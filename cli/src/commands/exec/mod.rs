//! `heddle exec`: runs a command in a running container.

mod session;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use heddle_api::client::Client;

use heddle_api::{
    ApplicationId, ContainerFilter, ContainerId, ContainerState, InstanceName, ServiceQuery,
};
pub use session::SessionFlags;

use super::service::resolve_service;
use crate::cli::connection::Connection;
use crate::cli::exit::{self, UsageError};
use crate::cli::output;
use crate::cli::process::StopSignals;
use crate::cli::work_name::WorkName;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with the command's own code, or with 125, 126 or 127 if the node cannot run it."
)]
pub struct Arguments {
    #[command(flatten)]
    session: SessionFlags,

    /// The task with this index [default: the running container that started first]
    #[arg(long, value_name = "N")]
    task: Option<u32>,

    /// The instance of a service, such as web-0
    #[arg(long, value_name = "NAME", conflicts_with = "task")]
    instance: Option<InstanceName>,

    /// An application's id or its last digits, a container's id, or a service's NAME or USER/NAME
    id: WorkName,

    /// The program and its arguments. They are not passed through a shell
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,

    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    pub async fn execute(self) -> Result<ExitCode> {
        let client = self.connection.client()?;
        let socket = client.exec(self.find_container(&client).await?, Some(&self.command)).await?;
        let mut stop = StopSignals::catch()?;
        let code = tokio::select! {
            ended = self.session.run(socket) => {
                let ending = ended?;
                ending.reason.into_iter().for_each(output::note);
                ending.code
            }
            () = stop.next() => exit::INTERRUPTED,
        };
        Ok(code.into())
    }

    async fn find_container(&self, client: &Client) -> Result<ContainerId> {
        ensure!(
            self.instance.is_none() || matches!(self.id, WorkName::Service(_)),
            UsageError::new("--instance goes with a service's name")
        );
        let application = match &self.id {
            WorkName::Container(id) => {
                ensure!(
                    self.task.is_none(),
                    UsageError::new("--task goes with an application's id")
                );
                return Ok(*id);
            }
            WorkName::Application(name) => name.resolve(client).await?,
            WorkName::Service(name) => {
                let (client, id) = resolve_service(&self.connection, name).await?;
                let service = client.service(&id, &ServiceQuery::default()).await?;
                if let Some(name) = &self.instance {
                    let running =
                        service.instances.iter().find(|it| it.name == *name && it.node.is_some());
                    return running
                        .and_then(|it| it.container)
                        .with_context(|| format!("{id} has no running instance {name}"));
                }
                service.application.with_context(|| format!("the service {id} has never run"))?
            }
        };
        first_running(client, application, self.task).await
    }
}

async fn first_running(
    client: &Client,
    id: ApplicationId,
    task_index: Option<u32>,
) -> Result<ContainerId> {
    let state = Some(ContainerState::Running);
    let mut filter =
        ContainerFilter { state, task_index, limit: Some(1), ..ContainerFilter::default() };
    loop {
        let page = client.containers(id, &filter).await?;
        match (page.items.first(), page.next, task_index) {
            (Some(container), ..) => return Ok(container.id),
            (None, Some(cursor), _) => filter.cursor = Some(cursor.parse()?),
            (None, None, Some(index)) => bail!("task {index} of {id} is not running"),
            (None, None, None) => bail!("{id} has no running task"),
        }
    }
}
