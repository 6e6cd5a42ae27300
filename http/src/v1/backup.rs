//! `/v1/backup`: streams the control state and each shard, in the format used to catch replicas up,
//! and each shard's files.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{Request, State};
use futures_util::StreamExt;
use heddle_api::{ShardId, within};
use heddle_server::{Error, Server};

use crate::error::ApiResult;
use crate::extract::{Nothing, PathParameters, QueryParameters};
use crate::middleware::forward::{FORWARDED, ForwardOutcome, forward_to};
use crate::relay;
use crate::reply::Binary;

pub async fn control(
    State(server): State<Server>,
    _: QueryParameters<Nothing>,
) -> ApiResult<Binary> {
    let chunks = server.host.stream_blocking(server.replica.read_snapshot().await?.into_chunks());
    Ok(Binary::new(Body::from_stream(chunks.map(Ok::<_, Infallible>))))
}

pub async fn shard(
    State(server): State<Server>,
    PathParameters(shard): PathParameters<ShardId>,
    _: QueryParameters<Nothing>,
    request: Request,
) -> ApiResult<Binary> {
    within("the shard", shard, 0..=server.shards.shard_count()? - 1)?;
    if let Some(checkpoint) = server.replica.local_shards().current_checkpoint(shard).await {
        return Ok(Binary::new(Body::from_stream(
            server.host.stream_blocking(checkpoint.into_chunks()),
        )));
    }
    let request = relay::buffer_request(&server.host, request).await?;
    if !request.headers().contains_key(FORWARDED)
        && let Some(leader) = server.replica.cluster_health().await.shards()[shard as usize].leader
        && let ForwardOutcome::Answered(response) = forward_to(&server, leader, &request).await
    {
        return Ok(Binary(response));
    }
    Err(Error::shard_unavailable(shard).into())
}

pub async fn files(
    State(server): State<Server>,
    PathParameters(shard): PathParameters<ShardId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<Binary> {
    within("the shard", shard, 0..=server.shards.shard_count()? - 1)?;
    Ok(Binary::new(Body::from_stream(heddle_server::files::backup::stream(&server, shard))))
}
