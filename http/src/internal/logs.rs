//! The routes by which agents upload logs.

use axum::Json;
use axum::extract::{Request, State};
use heddle_api::upload::{
    BUNDLES_MAX, LOG_BUNDLES_PATH, LOG_INTENTS_PATH, LOG_OBJECTS_PATH, LOG_PARTIAL_BUNDLES_PATH,
    LOG_PARTS_PATH, LogDestination, LogIntentQuery, LogPartQuery,
};
use heddle_api::{ContainerId, within};
use heddle_server::Server;
use heddle_server::logs::upload;
use serde::de::DeserializeOwned;

use crate::auth::CallingAgent;
use crate::error::ApiResult;
use crate::extract::{PathParameters, QueryParameters, parse_json_array, read_body};
use crate::route::{RequiredRole, Route, post, put, served_locally};
use crate::transfer::StreamedBody;

/// Larger than the largest batch, which has full log tails and thousands of file names of the
/// maximum length with every byte escaped.
const BODY_BYTES_MAX: usize = 24 << 20;

pub fn routes() -> Vec<Route<Server>> {
    served_locally([
        post(LOG_INTENTS_PATH, RequiredRole::Agent, announce_uploads).refused_when_disk_full(),
        put(&format!("{LOG_OBJECTS_PATH}/{{container}}/{{name}}"), RequiredRole::Agent, put_object),
        put(&format!("{LOG_PARTS_PATH}/{{container}}/{{name}}"), RequiredRole::Agent, put_part),
        post(LOG_BUNDLES_PATH, RequiredRole::Agent, record_bundles::<false>)
            .refused_when_disk_full(),
        post(LOG_PARTIAL_BUNDLES_PATH, RequiredRole::Agent, record_bundles::<true>)
            .refused_when_disk_full(),
    ])
}

async fn announce_uploads(
    State(server): State<Server>,
    CallingAgent(reporter): CallingAgent,
    QueryParameters(query): QueryParameters<LogIntentQuery>,
    request: Request,
) -> ApiResult<Json<LogDestination>> {
    let containers = read_json_array(&server, request).await?;
    Ok(Json(upload::begin_upload(&server, &reporter, containers, query).await?))
}

async fn put_object(
    State(server): State<Server>,
    PathParameters(log): PathParameters<(ContainerId, String)>,
    CallingAgent(reporter): CallingAgent,
    StreamedBody { length, chunks }: StreamedBody,
) -> ApiResult<Json<()>> {
    Ok(Json(upload::put_object(&server, &reporter, log, length, chunks).await?))
}

async fn put_part(
    State(server): State<Server>,
    PathParameters(log): PathParameters<(ContainerId, String)>,
    QueryParameters(query): QueryParameters<LogPartQuery>,
    CallingAgent(reporter): CallingAgent,
    StreamedBody { length, chunks }: StreamedBody,
) -> ApiResult<Json<()>> {
    Ok(Json(upload::put_part(&server, &reporter, log, query, length, chunks).await?))
}

async fn record_bundles<const ARE_PARTIAL: bool>(
    State(server): State<Server>,
    CallingAgent(reporter): CallingAgent,
    request: Request,
) -> ApiResult<Json<()>> {
    let bundles = read_json_array(&server, request).await?;
    Ok(Json(upload::record_bundles(&server, &reporter, bundles, ARE_PARTIAL).await?))
}

async fn read_json_array<T: DeserializeOwned + Send + 'static>(
    server: &Server,
    request: Request,
) -> ApiResult<Vec<T>> {
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, BODY_BYTES_MAX).await?;
    let list = server.unblock(move || parse_json_array(&body)).await?;
    within("the number of containers", list.len(), 0..=BUNDLES_MAX)?;
    Ok(list)
}
