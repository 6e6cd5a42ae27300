//! Collects a container's outputs after its process has ended, and before its exit is reported. So a task
//! has not succeeded until its outputs are safe.
//!
//! The list of outputs is a file in the container's folder until they have been stored. An agent that
//! restarts therefore collects them again, and the janitor keeps a folder whose outputs were refused.

use std::time::Duration;
use std::{fs, io};

use futures_util::StreamExt;
use heddle_api::agent::ExitReport;
use heddle_api::limits::EXIT_DIAGNOSTICS_BYTES_MAX;
use heddle_api::upload::OUTPUTS_PATH;
use heddle_api::{ExitStatus, OUTPUTS_ON_NODE, client, quoted};
use heddle_files::packing::TaskFiles;
use heddle_host::error_chain;
use tokio::sync::watch;
use tokio::time::Instant;

use super::file_store::{BACKOFF, RETRY_TIMEOUT, is_refusal};
use super::preparation::ContainerPreparer;
use crate::folders::ContainerFolder;
use crate::logs::LogFolder;

/// A container that was told to stop waits no longer than this for a store that is unavailable.
const STOPPED_WAIT_MAX: Duration = Duration::from_secs(20);

/// Records which outputs a container has. This blocks.
pub(super) fn declare(folder: &ContainerFolder, outputs: &[String]) -> io::Result<()> {
    fs::write(folder.outputs_file(), serde_json::to_vec(outputs)?)
}

/// Returns the outputs that have yet to be stored. This blocks.
pub(crate) fn declared(folder: &ContainerFolder) -> io::Result<Vec<String>> {
    Ok(serde_json::from_slice(&fs::read(folder.outputs_file())?)?)
}

impl ContainerPreparer {
    /// Returns the exit to report. `is_stopped` becomes true when the leader orders the container to stop.
    pub(super) async fn collect_outputs(
        &self,
        mut exit: ExitReport,
        is_stopped: &watch::Receiver<bool>,
    ) -> ExitReport {
        let Err(why) = self.store_outputs(&exit, is_stopped).await else { return exit };
        let text = format!("{OUTPUTS_ON_NODE}, where `heddle cp` finds them, because {why}");
        self.note(&exit, text.clone()).await;
        if exit.status == ExitStatus::SUCCESS {
            exit.status = ExitStatus::OUTPUTS_NOT_KEPT;
        }
        let separator = if exit.diagnostics.is_empty() { "" } else { "; " };
        exit.diagnostics
            .truncate(exit.diagnostics.floor_char_boundary(EXIT_DIAGNOSTICS_BYTES_MAX / 2));
        exit.diagnostics = format!("{}{separator}{text}", exit.diagnostics);
        exit.diagnostics.truncate(exit.diagnostics.floor_char_boundary(EXIT_DIAGNOSTICS_BYTES_MAX));
        exit
    }

    async fn store_outputs(
        &self,
        exit: &ExitReport,
        is_stopped: &watch::Receiver<bool>,
    ) -> Result<(), String> {
        let (folder, unreadable) =
            (self.folder(exit.id), |error| format!("they cannot be read: {error}"));
        let listed = folder.clone();
        let files =
            self.host.unblock(move || TaskFiles::list(&listed.work(), &declared(&listed)?)).await;
        let files = files.map_err(unreadable)?;
        for pattern in &files.unmatched {
            self.note(
                exit,
                format!("the output {} matches nothing in the task's folder", quoted(pattern)),
            )
            .await;
        }
        let (target, read) = (format!("{OUTPUTS_PATH}/{}", exit.id), || {
            self.host.stream_blocking(files.read()).boxed()
        });
        let (began, mut backoff) = (Instant::now(), BACKOFF);
        loop {
            let servers = self.file_store.servers().await;
            let sent = client::upload(&servers, &target, files.length, read, RETRY_TIMEOUT).await;
            let Err(error) = sent.map_err(unreadable)? else { break };
            let is_unwanted = *is_stopped.borrow() || exit.status.is_not_tasks_fault();
            if is_refusal(&error) || (is_unwanted && began.elapsed() > STOPPED_WAIT_MAX) {
                return Err(error_chain(&error));
            }
            if !backoff.is_failing() {
                self.note(
                    exit,
                    format!("the outputs wait for the file store: {}", error_chain(&error)),
                )
                .await;
            }
            servers.mark_failed(&servers.current());
            backoff.wait().await;
        }
        let _ = self.host.unblock(move || fs::remove_file(folder.outputs_file())).await;
        Ok(())
    }

    /// Adds a line to the container's stderr.
    async fn note(&self, exit: &ExitReport, text: String) {
        let folder = self.folder(exit.id);
        let _ = self.host.unblock(move || LogFolder::open(&folder)?.append_diagnostic(&text)).await;
    }
}
