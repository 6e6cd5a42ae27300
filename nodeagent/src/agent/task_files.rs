//! Packs files from a container's folder, for a user who copies them from the node.

use std::io;

use futures_util::StreamExt;
use heddle_api::ContainerId;
use heddle_files::packing::TaskFiles;
use heddle_host::Chunks;

use super::Agent;
use crate::folders::ContainerFolder;
use crate::machine::outputs;

pub enum TaskFilesReply {
    /// A tar and its length.
    Tar(u64, Chunks),
    /// No path was given, and the container has no outputs that are yet to be stored.
    NoOutputs,
    NoMatch,
    NoFolder,
}

impl Agent {
    /// Without a `path`, this packs the container's outputs as they are now.
    pub async fn pack_task_files(
        &self,
        id: ContainerId,
        path: Option<String>,
    ) -> io::Result<TaskFilesReply> {
        let (host, folder) =
            (self.0.host.clone(), ContainerFolder::new(&self.0.settings.data_directory, id));
        let pack = move || {
            if !folder.work().try_exists()? {
                return Ok(TaskFilesReply::NoFolder);
            }
            let is_asked_for = path.is_some();
            let patterns =
                match path.map_or_else(|| outputs::declared(&folder), |path| Ok(vec![path])) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        return Ok(TaskFilesReply::NoOutputs);
                    }
                    patterns => patterns?,
                };
            Ok(match TaskFiles::list(&folder.work(), &patterns)? {
                files if is_asked_for && !files.unmatched.is_empty() => TaskFilesReply::NoMatch,
                files => {
                    TaskFilesReply::Tar(files.length, host.stream_blocking(files.read()).boxed())
                }
            })
        };
        self.0.host.unblock(pack).await
    }
}
