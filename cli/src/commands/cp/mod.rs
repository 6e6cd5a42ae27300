//! `heddle cp`: copies each task's outputs from the file store, or its files from its node.

mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use heddle_api::client::Client;
use heddle_api::{
    ApplicationId, Code, Container, ContainerFilter, ContainerId, OutputsFilter, TaskFilesQuery,
    TaskOutputs, quoted, readable_size,
};
use heddle_files::packing::PathPattern;
use indicatif::ProgressBar;

use self::unpack::{Copied, Unpacking};
use crate::cli::application_name::ApplicationName;
use crate::cli::connection::Connection;
use crate::cli::output;

const TASKS_AT_ONCE_MAX: usize = 8;
const TRIES_MAX: usize = 3;
const PAGE_ITEMS: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// An application's id or its last digits, or a container's id. A PATH selects a file, folder or glob
    /// among the outputs, or anywhere in the folder of a task that still runs
    #[arg(value_name = "ID[:PATH]")]
    source: Source,

    /// The folder to copy into. Each task's files land in DEST/<task index>/, and those of a
    /// container that a master asked for, or of a service, in DEST/<container id>/
    dest: PathBuf,

    /// Copy only the task with this index
    #[arg(long, value_name = "N")]
    task: Option<u32>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone)]
struct Source {
    work: Work,
    path: Option<String>,
}

#[derive(Clone)]
enum Work {
    Application(ApplicationName),
    Container(ContainerId),
}

/// The name of a task's folder in the destination. The containers of a master's asks and of a service's
/// components have no index that tells them all apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TaskName {
    Index(u32),
    Container(ContainerId),
}

/// The last run of a task, and the last of its runs whose outputs are in the store.
#[derive(Default)]
struct Task {
    last_run: Option<Container>,
    stored: Option<TaskOutputs>,
}

struct Copier {
    client: Client,
    dest: PathBuf,
    path: Option<String>,
    bar: ProgressBar,
}

impl std::fmt::Display for TaskName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Container(id) => id.fmt(f),
        }
    }
}

impl FromStr for Source {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (id, path) = text.split_once(':').map_or((text, None), |(id, path)| (id, Some(path)));
        path.map(PathPattern::new).transpose()?;
        let work = match id.starts_with("container_") {
            true => Work::Container(id.parse()?),
            false => Work::Application(id.parse()?),
        };
        Ok(Self { work, path: path.map(String::from) })
    }
}

impl Arguments {
    pub async fn execute(self) -> Result<ExitCode> {
        let client = self.connection.client()?;
        let (id, runs) = match &self.source.work {
            Work::Container(id) => (id.application(), vec![client.container(*id).await?]),
            Work::Application(name) => {
                let id = name.resolve(&client).await?;
                (id, list_runs(&client, id, self.task).await?)
            }
        };
        let workers =
            BTreeSet::from_iter(runs.iter().filter(|it| it.ask.is_some()).map(|it| it.id));
        let name_of = |container, index| match workers.contains(&container) {
            true => TaskName::Container(container),
            false => TaskName::Index(index),
        };
        let mut tasks = BTreeMap::<TaskName, Task>::new();
        for run in runs {
            let task = tasks.entry(name_of(run.id, run.task_index)).or_default();
            task.last_run = task.last_run.take().into_iter().chain([run]).max_by_key(|it| it.id);
        }
        // The outputs are listed second, so a run that has been seen to end has its outputs in the list.
        for stored in list_outputs(&client, id).await?.into_iter().filter(|it| self.selects(it)) {
            let name = name_of(stored.container, stored.task_index);
            tasks.entry(name).or_default().stored = Some(stored);
        }
        ensure!(!tasks.is_empty(), "{id} has no such task that has started");

        let bar = output::transfer_bar(
            "copying",
            tasks.values().flat_map(|it| &it.stored).map(|it| it.size).sum(),
        );
        let copier = Copier { client, dest: self.dest, path: self.source.path, bar };
        let copy = async |(name, task)| (name, copier.copy_task(name, task).await);
        let mut copies = stream::iter(tasks).map(copy).buffered(TASKS_AT_ONCE_MAX);
        let (mut total, mut has_failed) = (Copied::default(), false);
        while let Some((name, outcome)) = copies.next().await {
            match outcome {
                Ok(copied) => total += copied,
                Err(error) => {
                    copier.bar.suspend(|| output::note(format!("task {name}: {error:#}")));
                    has_failed = true;
                }
            }
        }
        copier.bar.finish_and_clear();
        match (total.entries, has_failed, &copier.path) {
            (0, true, _) => {}
            (0, false, Some(path)) => bail!("no file of {id} matches {}", quoted(path)),
            (0, false, None) => bail!(
                "{id} has no outputs: it had no --output, or that matched nothing, or its files were deleted"
            ),
            _ => {
                let (files, size) =
                    (output::count(total.files, "file", "files"), readable_size(total.bytes));
                output::note(format!("copied {files} ({size}) to {}", copier.dest.display()));
            }
        }
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn selects(&self, outputs: &TaskOutputs) -> bool {
        let is_other_run =
            matches!(self.source.work, Work::Container(id) if id != outputs.container);
        !is_other_run && self.task.is_none_or(|index| index == outputs.task_index)
    }
}

impl Copier {
    async fn copy_task(&self, name: TaskName, Task { last_run, stored }: Task) -> Result<Copied> {
        let unpacking =
            Unpacking { into: self.dest.join(name.to_string()), selection: None, digest: None };
        let Some(run) =
            last_run.filter(|run| stored.as_ref().is_none_or(|it| it.container < run.id))
        else {
            return self
                .copy_stored(&stored.expect("a task has a run or outputs"), unpacking)
                .await;
        };
        let has_refused_outputs = run.diagnostics.contains(heddle_api::OUTPUTS_ON_NODE);
        if run.finished_at.is_none() || has_refused_outputs {
            match self.copy_from_node(&run, unpacking.clone()).await? {
                Some(copied) => return Ok(copied),
                None if has_refused_outputs => {
                    bail!("the outputs of {} are no longer on its node", run.id)
                }
                None => {}
            }
        }
        match stored {
            Some(stored) => {
                let note = format!(
                    "task {name}: its last run has no outputs, so these are of {}",
                    stored.container
                );
                self.bar.suspend(|| output::note(note));
                self.copy_stored(&stored, unpacking).await
            }
            None if run.exit_status == Some(heddle_api::ExitStatus::LOST) => {
                bail!("{} was lost with its node, and so was what it had written", run.id)
            }
            None => Ok(Copied::default()),
        }
    }

    async fn copy_stored(&self, outputs: &TaskOutputs, unpacking: Unpacking) -> Result<Copied> {
        let selection = self.path.as_deref().map(PathPattern::new).transpose()?.map(Arc::new);
        let unpacking = Unpacking { selection, digest: Some(outputs.sha256), ..unpacking };
        let mut tries = 1..TRIES_MAX;
        loop {
            let chunks = self.client.download_outputs(outputs.container).await?;
            match unpacking.clone().run(chunks, &self.bar).await? {
                Ok(copied) => return Ok(copied),
                Err(broken) if tries.next().is_none() => {
                    return Err(broken).context("its download keeps failing");
                }
                Err(_) => self.client.use_next_server(),
            }
        }
    }

    /// Returns `None` if the node has no folder of the run.
    async fn copy_from_node(
        &self,
        run: &Container,
        unpacking: Unpacking,
    ) -> Result<Option<Copied>> {
        let download =
            async |path| self.client.download_task_files(run.id, &TaskFilesQuery { path }).await;
        let mut chunks = download(self.path.clone()).await;
        let code = |chunks: &Result<_, heddle_api::client::Error>| {
            chunks.as_ref().err().and_then(|it| it.code())
        };
        if matches!(code(&chunks), Some(Code::InvalidRequest | Code::OutputsGone)) {
            // The run may have ended since it was listed.
            if let Some(stored) = list_outputs(&self.client, run.id.application())
                .await?
                .iter()
                .find(|it| it.container == run.id)
            {
                return self.copy_stored(stored, unpacking).await.map(Some);
            }
        }
        if code(&chunks) == Some(Code::InvalidRequest) && self.path.is_none() {
            // A task without outputs is copied whole.
            chunks = download(Some(".".into())).await;
        }
        if code(&chunks) == Some(Code::OutputsGone) {
            return Ok(None);
        }
        let copied = unpacking.run(chunks?, &ProgressBar::hidden()).await?;
        copied
            .map(Some)
            .context("the copy broke off, perhaps because the task changed its files meanwhile")
    }
}

async fn list_runs(
    client: &Client,
    id: ApplicationId,
    task_index: Option<u32>,
) -> Result<Vec<Container>> {
    let (mut filter, mut runs) =
        (ContainerFilter { task_index, limit: Some(PAGE_ITEMS), ..Default::default() }, Vec::new());
    loop {
        let page = client.containers(id, &filter).await?;
        runs.extend(page.items);
        filter.cursor = page.next.map(|next| next.parse()).transpose()?;
        if filter.cursor.is_none() {
            return Ok(runs);
        }
    }
}

async fn list_outputs(client: &Client, id: ApplicationId) -> Result<Vec<TaskOutputs>> {
    let (mut filter, mut outputs) =
        (OutputsFilter { limit: Some(PAGE_ITEMS), cursor: None }, Vec::new());
    loop {
        let page = client.outputs(id, &filter).await?;
        outputs.extend(page.items);
        filter.cursor = page.next;
        if filter.cursor.is_none() {
            return Ok(outputs);
        }
    }
}
