//! Serves a tar of files from a container's folder, to a server that has checked the user's rights.

use axum::extract::State;
use heddle_api::{Code, ContainerId, TaskFilesQuery, quoted};
use heddle_nodeagent::{Agent, TaskFilesReply};
use heddle_server::files::FileDownload;

use crate::error::{ApiError, ApiResult};
use crate::extract::{PathParameters, QueryParameters};
use crate::reply::Binary;

pub async fn pack(
    State(agent): State<Agent>,
    PathParameters(id): PathParameters<ContainerId>,
    QueryParameters(TaskFilesQuery { path }): QueryParameters<TaskFilesQuery>,
) -> ApiResult<Binary> {
    let unreadable =
        |error| ApiError::new(Code::Conflict, format!("cannot read the folder of {id}: {error}"));
    let (code, detail) = match agent.pack_task_files(id, path.clone()).await.map_err(unreadable)? {
        TaskFilesReply::Tar(length, chunks) => return Ok(FileDownload { length, chunks }.into()),
        TaskFilesReply::NoFolder => (Code::OutputsGone, format!("this node has no folder of {id}")),
        TaskFilesReply::NoOutputs => {
            (Code::InvalidRequest, format!("{id} has no outputs on its node: give a path"))
        }
        TaskFilesReply::NoMatch => (
            Code::Conflict,
            format!("nothing in the folder of {id} matches {}", quoted(&path.unwrap_or_default())),
        ),
    };
    Err(ApiError::new(code, detail))
}
