//! The tables of containers that `heddle app status` prints.

use std::collections::BTreeMap;

use anyhow::Result;
use heddle_api::client::Client;
use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{
    Application, ApplicationId, Container, ContainerFilter, ContainerState, TaskIndexes,
};

use crate::cli::output::{self, Format};

const CONTAINERS_SHOWN_MAX: usize = 50;

/// The indexes of a job's failed tasks. `None` if there are none, or if they are not all known.
pub async fn failed_tasks(client: &Client, application: &Application) -> Option<TaskIndexes> {
    if application.tasks.failed == 0 {
        return None;
    }
    let tasks = client.tasks(application.id).await.ok()?;
    (!tasks.is_truncated && !tasks.failed.is_empty()).then_some(tasks.failed)
}

pub async fn list_failed(
    client: &Client,
    application: &Application,
    failed_tasks: Option<&TaskIndexes>,
    format: &Format,
) -> Result<()> {
    print(
        application,
        &failed_containers(client, application, failed_tasks, usize::MAX).await?,
        format,
    )
}

pub async fn list_failed_first(
    client: &Client,
    application: &Application,
    failed_tasks: Option<&TaskIndexes>,
    format: &Format,
) -> Result<()> {
    let id = application.id;
    // The other containers are still worth showing if the search fails, as on a server of 0.1.0.
    let failed = failed_containers(client, application, failed_tasks, CONTAINERS_SHOWN_MAX).await;
    let mut shown = failed.unwrap_or_default();
    let filter =
        ContainerFilter { limit: Some(CONTAINERS_SHOWN_MAX), ..ContainerFilter::default() };
    let mut page = client.containers(id, &filter).await?;
    page.items.retain(|container| shown.iter().all(|failed| failed.id != container.id));
    shown.extend(page.items);
    let has_more = page.next.is_some() || shown.len() > CONTAINERS_SHOWN_MAX;
    shown.truncate(CONTAINERS_SHOWN_MAX);
    print(application, &shown, format)?;
    if has_more {
        output::note(format!("more containers are at /v1/applications/{id}/containers"));
    }
    if application.tasks.failed > CONTAINERS_SHOWN_MAX as u64 {
        output::note(format!("`heddle app status {id} --failed` lists all the failed tasks"));
    }
    Ok(())
}

/// Returns the last container of each of `failed_tasks` or, if those are not known, each container that
/// has failed. Stops looking once it has `wanted` of them.
async fn failed_containers(
    client: &Client,
    application: &Application,
    failed_tasks: Option<&TaskIndexes>,
    wanted: usize,
) -> Result<Vec<Container>> {
    if application.tasks.failed == 0 {
        return Ok(Vec::new());
    }
    let (id, filter) =
        (application.id, ContainerFilter { failed: true, ..ContainerFilter::default() });
    let Some(failed_tasks) = failed_tasks else {
        return find(client, id, filter, |_| true, wanted).await;
    };
    let is_of_failed_task = |container: &Container| failed_tasks.contains(container.task_index);
    let runs = find(client, id, filter, is_of_failed_task, wanted).await?;
    let is_complete = runs.len() < wanted;
    let mut last_runs = BTreeMap::from_iter(runs.into_iter().map(|run| (run.task_index, run)));
    if is_complete && (last_runs.len() as u64) < failed_tasks.len() {
        // A task also fails by being lost, and the filter `failed` leaves out such containers.
        let runs = find(client, id, ContainerFilter::default(), is_of_failed_task, wanted).await?;
        last_runs.extend(runs.into_iter().map(|run| (run.task_index, run)));
    }
    Ok(last_runs.into_values().collect())
}

/// Reads pages of containers until at least `wanted` have passed both filters, or none are left.
async fn find(
    client: &Client,
    id: ApplicationId,
    filter: ContainerFilter,
    is_match: impl Fn(&Container) -> bool,
    wanted: usize,
) -> Result<Vec<Container>> {
    let (mut filter, mut found) =
        (ContainerFilter { limit: Some(PAGE_ITEMS_MAX), ..filter }, Vec::new());
    loop {
        let page = client.containers(id, &filter).await?;
        found.extend(page.items.into_iter().filter(&is_match));
        match page.next {
            Some(cursor) if found.len() < wanted => filter.cursor = Some(cursor.parse()?),
            _ => return Ok(found),
        }
    }
}

fn print(application: &Application, containers: &[Container], format: &Format) -> Result<()> {
    let attempts = application.master.iter().flat_map(|master| &master.attempts);
    let masters = Vec::from_iter(attempts.filter_map(|attempt| attempt.container));
    let header = ["CONTAINER", "TASK", "RUN", "NODE", "STATE", "PEAK MB", "EXIT", "DIAGNOSTICS"];
    Ok(format.list(containers, header, |container| {
        [
            container.id.to_string(),
            if masters.contains(&container.id) { "master".into() } else { output::task(container) },
            container.task_attempt.to_string(),
            container.node.to_string(),
            match container.state {
                ContainerState::Running if !container.launched => "NOT LAUNCHED".into(),
                state => state.to_string(),
            },
            container.usage.map_or("-".into(), |usage| usage.memory_mb_peak.to_string()),
            container.exit_status.map_or("-".into(), |status| status.to_string()),
            container.diagnostics.clone(),
        ]
    })?)
}
