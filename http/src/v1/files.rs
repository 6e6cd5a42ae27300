//! The file store: uploads of inputs, and downloads of outputs.
//!
//! The server that receives an upload or a download serves it, so that no large body passes through the
//! leader.

use axum::extract::State;
use axum::response::NoContent;
use axum::{Extension, Json};
use heddle_api::{
    ApplicationId, ContainerId, FileDigest, FileStoreStatus, OutputsFilter, Page, TaskFilesQuery,
    TaskOutputs, Upload, Uploads,
};
use heddle_server::Server;
use heddle_server::files::{self, inputs, outputs};

use crate::auth::ActingUser;
use crate::auth::view_acl::CallerViewer;
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::middleware::forward::LeaderRetry;
use crate::relay;
use crate::reply::{Binary, Created};
use crate::transfer::StreamedBody;

pub async fn missing(
    State(server): State<Server>,
    ActingUser(caller): ActingUser,
    _: QueryParameters<Nothing>,
    JsonBody(Uploads { files }): JsonBody<Uploads>,
) -> ApiResult<Json<Uploads>> {
    Ok(Json(Uploads { files: inputs::missing(&server, &caller.user, files).await? }))
}

pub async fn upload(
    State(server): State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(sha256): PathParameters<FileDigest>,
    _: QueryParameters<Nothing>,
    StreamedBody { length, chunks }: StreamedBody,
) -> ApiResult<Created<Upload>> {
    let file = Upload { sha256, size: length };
    inputs::upload(&server, caller.user, file, chunks).await?;
    Ok(Created(file))
}

pub async fn list_outputs(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    QueryParameters(filter): QueryParameters<OutputsFilter>,
    last_try: Option<Extension<LeaderRetry>>,
) -> ApiResult<Json<Page<TaskOutputs>>> {
    Ok(Json(outputs::list(&server, &state_for(&server, last_try).await?, id, filter).await?))
}

pub async fn download_outputs(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ContainerId>,
    _: QueryParameters<Nothing>,
    last_try: Option<Extension<LeaderRetry>>,
) -> ApiResult<Binary> {
    Ok(outputs::download(&server, &state_for(&server, last_try).await?, id).await?.into())
}

pub async fn copy_from_node(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ContainerId>,
    QueryParameters(query): QueryParameters<TaskFilesQuery>,
    CallerViewer(viewer): CallerViewer,
    last_try: Option<Extension<LeaderRetry>>,
) -> ApiResult<Binary> {
    let state = state_for(&server, last_try).await?;
    Ok(Binary(relay::relay_response(
        outputs::copy_from_node(&server, &state, &viewer, id, query).await?,
    )))
}

pub async fn delete_all(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    ActingUser(caller): ActingUser,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<NoContent> {
    outputs::delete_all(&server, &state, &caller, id).await?;
    Ok(NoContent)
}

pub async fn status(
    State(server): State<Server>,
    CallerViewer(viewer): CallerViewer,
    _: QueryParameters<Nothing>,
) -> ApiResult<Json<FileStoreStatus>> {
    Ok(Json(files::status(&server, &viewer).await?))
}

/// This server's own state serves for the first try.
async fn state_for(
    server: &Server,
    last_try: Option<Extension<LeaderRetry>>,
) -> ApiResult<heddle_statemachine::State> {
    match last_try.is_some() && !heddle_server::history::is_without_leader() {
        true => Ok(server.replica.read().await?),
        false => Ok(server.replica.read_stale()),
    }
}
