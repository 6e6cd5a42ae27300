//! The routes by which agents fetch inputs and send outputs, and by which servers exchange copies of files.

use axum::Json;
use axum::extract::{Request, State};
use heddle_api::upload::{INPUTS_PATH, OUTPUTS_PATH};
use heddle_api::{Code, ContainerId, FileDigest, ShardId};
use heddle_server::Server;
use heddle_server::files::copies::{self, COPIES_PATH, CopyQuery};
use heddle_server::files::{FileDownload, inputs, outputs};
use heddle_storage::FileId;

use crate::auth::CallingAgent;
use crate::error::{ApiError, ApiResult};
use crate::extract::{PathParameters, QueryParameters, parse_json_array, read_body};
use crate::reply::Binary;
use crate::route::RequiredRole::{Agent, PeerServer};
use crate::route::{Route, get, post, put, served_locally};
use crate::transfer::StreamedBody;

pub fn routes() -> Vec<Route<Server>> {
    let copy = format!("{COPIES_PATH}/{{shard}}/{{number}}");
    served_locally([
        get(&format!("{INPUTS_PATH}/{{container}}/{{sha256}}"), Agent, get_input),
        put(&format!("{OUTPUTS_PATH}/{{container}}"), Agent, put_outputs),
        put(&copy, PeerServer, put_copy),
        get(&copy, PeerServer, get_copy),
        post(&format!("{COPIES_PATH}/{{shard}}"), PeerServer, list_copies),
    ])
}

async fn get_input(
    State(server): State<Server>,
    PathParameters((container, digest)): PathParameters<(ContainerId, FileDigest)>,
    CallingAgent(agent): CallingAgent,
) -> ApiResult<Binary> {
    Ok(inputs::download(&server, &agent, container, digest).await?.into())
}

async fn put_outputs(
    State(server): State<Server>,
    PathParameters(container): PathParameters<ContainerId>,
    CallingAgent(agent): CallingAgent,
    StreamedBody { length, chunks }: StreamedBody,
) -> ApiResult<Json<()>> {
    Ok(Json(outputs::upload(&server, &agent, container, length, chunks).await?))
}

async fn put_copy(
    State(server): State<Server>,
    PathParameters((shard, number)): PathParameters<(ShardId, u64)>,
    QueryParameters(query): QueryParameters<CopyQuery>,
    StreamedBody { length, chunks }: StreamedBody,
) -> ApiResult<Json<()>> {
    query.check(&server, shard)?;
    Ok(Json(copies::write_here(&server, FileId { shard, number }, length, chunks, None).await?))
}

async fn get_copy(
    State(server): State<Server>,
    PathParameters((shard, number)): PathParameters<(ShardId, u64)>,
    QueryParameters(query): QueryParameters<CopyQuery>,
) -> ApiResult<Binary> {
    let range = query.check(&server, shard)?;
    let length = range.end.saturating_sub(range.start);
    let chunks = copies::read_here(&server, FileId { shard, number }, range).await?;
    let chunks =
        chunks.ok_or_else(|| ApiError::new(Code::UnknownFile, "this server has no copy"))?;
    Ok(FileDownload { length, chunks }.into())
}

async fn list_copies(
    State(server): State<Server>,
    PathParameters(shard): PathParameters<ShardId>,
    QueryParameters(query): QueryParameters<CopyQuery>,
    request: Request,
) -> ApiResult<Json<Vec<Option<u64>>>> {
    query.check(&server, shard)?;
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, heddle_api::limits::BODY_BYTES_MAX).await?;
    Ok(Json(copies::lengths_here(&server, shard, parse_json_array(&body)?).await?))
}
