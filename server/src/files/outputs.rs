//! The files that tasks leave behind. The outputs of each run of a task are one tar.

use std::time::Duration;

use heddle_api::upload::TASK_FILES_PATH;
use heddle_api::{
    ApplicationId, Code, ContainerId, OutputsFilter, Page, TaskFilesQuery, TaskOutputs, quoted,
    validate_output,
};
use heddle_host::Chunks;
use heddle_host::transport::StreamingResponse;
use heddle_statemachine::{Caller, State, Viewer};
use heddle_storage::timeline::{
    FileChange, FileLocation, FilePurpose, ListApplicationFiles, ListOutputs,
};

use super::{FileDownload, PendingFile};
use crate::logs::ContainerLocation;
use crate::page::checked_limit;
use crate::timeline::ShardReader;
use crate::{Error, ReportingAgent, Result, Server, history};

/// The time that an agent gets to list a task's files.
const LISTING_TIME: Duration = Duration::from_secs(60);

/// Returns once the outputs are safe. An agent that has restarted may send them again.
pub async fn upload(
    server: &Server,
    agent: &ReportingAgent,
    container: ContainerId,
    length: u64,
    chunks: Chunks,
) -> Result<()> {
    let (owner, task_index) = agent.own_container(server, container).await?;
    if find(server, container, task_index, false).await?.is_some() {
        return Ok(());
    }
    let shard = server.shards.shard_of(container.application())?;
    let purpose = FilePurpose::Outputs { container, task_index };
    PendingFile::begin(server, shard, owner, purpose, length).await?.finish(chunks, None).await
}

/// Lists the outputs by task, and each task's runs from the first to the last.
pub async fn list(
    server: &Server,
    state: &State,
    id: ApplicationId,
    filter: OutputsFilter,
) -> Result<Page<TaskOutputs>> {
    let limit = checked_limit(filter.limit)?;
    let from = filter.cursor.as_deref().map(parse_cursor).transpose()?.unwrap_or_default();
    history::application(server, state, id).await?;
    if !server.has_file_store() {
        return Ok(Page { items: Vec::new(), next: None });
    }
    let query = ListOutputs { application: id, from, limit: limit + 1 };
    let mut found = ShardReader::new(server, false).query(id, query).await?;
    let next = found.split_off(limit.min(found.len())).pop();
    let items = found.into_iter().map(|((task_index, container), outputs)| TaskOutputs {
        task_index,
        container,
        size: outputs.location.bytes,
        sha256: outputs.digest,
    });
    Ok(Page { items: items.collect(), next: next.map(|((index, id), _)| format!("{index}-{id}")) })
}

pub async fn download(server: &Server, state: &State, id: ContainerId) -> Result<FileDownload> {
    let task_index = history::container(server, state, id).await?.task_index;
    let gone = Error::new(Code::OutputsGone, format!("the file store has no outputs of {id}"));
    for allow_stale in [true, false] {
        if let Some(file) = find(server, id, task_index, allow_stale).await? {
            return FileDownload::open(
                server,
                server.shards.shard_of(id.application())?,
                file,
                gone,
            )
            .await;
        }
    }
    Err(gone)
}

/// Requests a tar of files from a container's folder on its node. Whoever may view the application may
/// copy what the job has named as its outputs. Other files may hold secrets, and are only for the owner.
pub async fn copy_from_node(
    server: &Server,
    state: &State,
    viewer: &Viewer,
    id: ContainerId,
    query: TaskFilesQuery,
) -> Result<StreamingResponse> {
    let record = history::container(server, state, id).await?;
    if let Some(path) = &query.path {
        validate_output(path)?;
        let owner = history::application(server, state, id.application()).await?.record.user;
        if !viewer.has_rights_of(&owner) {
            let detail = format!("only {owner} and the admin may copy {} from {id}", quoted(path));
            return Err(Error::new(Code::Forbidden, detail));
        }
    }
    let query = serde_urlencoded::to_string(query).map_err(Error::invalid)?;
    let location = ContainerLocation::new(state, record);
    let target = format!("{TASK_FILES_PATH}/{id}?{query}");
    location.request(server, &target, LISTING_TIME, "the task's folder").await?.ok_or_else(|| {
        Error::new(
            Code::OutputsGone,
            format!("the folder of {id} is no longer on its node, or not yet"),
        )
    })
}

/// Deletes the outputs and the logs that the file store has of an ended application.
pub async fn delete_all(
    server: &Server,
    state: &State,
    caller: &Caller,
    id: ApplicationId,
) -> Result<()> {
    let record = history::application(server, state, id).await?.record;
    if !caller.admin && caller.user != record.user {
        let detail = format!("only {} and the admin may delete the files of {id}", record.user);
        return Err(Error::new(Code::Forbidden, detail));
    }
    if !record.state.has_ended() {
        return Err(Error::new(Code::Conflict, format!("{id} has not ended")));
    }
    server.require_file_store().await?;
    loop {
        let numbers = ShardReader::new(server, false).query(id, ListApplicationFiles(id)).await?;
        if numbers.is_empty() {
            return Ok(());
        }
        server.change_files(server.shards.shard_of(id)?, vec![FileChange::Delete(numbers)]).await?;
    }
}

async fn find(
    server: &Server,
    id: ContainerId,
    task_index: u32,
    allow_stale: bool,
) -> Result<Option<FileLocation>> {
    if !server.has_file_store() {
        return Ok(None);
    }
    let query =
        ListOutputs { application: id.application(), from: (task_index, Some(id)), limit: 1 };
    let found = ShardReader::new(server, allow_stale).query(id.application(), query).await?.pop();
    Ok(found.filter(|((_, container), _)| *container == id).map(|(_, outputs)| outputs.location))
}

fn parse_cursor(text: &str) -> Result<(u32, Option<ContainerId>)> {
    let parts = text
        .split_once('-')
        .and_then(|(index, id)| Some((index.parse().ok()?, Some(id.parse().ok()?))));
    parts.ok_or_else(|| Error::invalid(format!("{} is not a cursor of this list", quoted(text))))
}
