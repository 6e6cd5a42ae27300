//! The routes by which agents hand in logs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use axum::Json;
use axum::body::BodyDataStream;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_LENGTH;
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use heddle_api::upload::*;
use heddle_api::{Code, ContainerId, ShardId, within};
use heddle_storage::timeline::{LogChange, Write};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::LogStore;
use crate::access::Reporter;
use crate::extract::{Ids, parse_list, parsed_header, read_body};
use crate::failure::{Answer, Failure};
use crate::route::{Need, Route, here, post, put};
use crate::server::Server;

/// Above the largest batch: full tails, and thousands of the longest names with every byte escaped.
const BODY_BYTES_MAX: usize = 24 << 20;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub fn routes() -> Vec<Route<Server>> {
    here([
        post(LOG_INTENTS_PATH, Need::Agent, intents).adding_data(),
        put(&format!("{LOG_OBJECTS_PATH}/{{container}}/{{name}}"), Need::Agent, object),
        post(LOG_BUNDLES_PATH, Need::Agent, bundles).adding_data(),
    ])
}

async fn intents(
    State(server): State<Server>,
    reporter: Reporter,
    request: Request,
) -> Answer<Json<Destination>> {
    let containers = list_in(&server, request).await?;
    if let LogStore::Shards { tail_bytes } = server.logs {
        return Ok(Json(Destination::Shard { tail_bytes }));
    }
    commit(&server, &reporter, containers.into_iter().map(LogChange::Intent).collect()).await?;
    Ok(Json(Destination::Bucket))
}

async fn object(
    State(server): State<Server>,
    Ids((container, name)): Ids<(ContainerId, String)>,
    reporter: Reporter,
    request: Request,
) -> Answer<Json<()>> {
    if !reporter.has_run(&server, container).await? {
        let unwanted = request.into_body().into_data_stream().try_for_each(async |_| Ok(()));
        return unwanted.await.map(Json).map_err(Failure::invalid);
    }
    let none =
        || Failure::new(Code::Conflict, "this server has no --log-store, though another has");
    let bucket = server.logs.bucket().ok_or_else(none)?.clone();
    let length = parsed_header(request.headers(), CONTENT_LENGTH);
    let length = length.ok_or_else(|| Failure::invalid("the request has no Content-Length"))?;
    let next = |mut body: BodyDataStream| async move {
        let chunk =
            timeout(STALL_TIMEOUT, body.try_next()).await.context("the agent has stalled")??;
        anyhow::Ok(chunk.map(|chunk| (chunk, body)))
    };
    let chunks = stream::try_unfold(request.into_body().into_data_stream(), next);
    // In a task of its own, which tidies up even if the agent hangs up.
    let put = tokio::spawn(async move { bucket.put(container, &name, length, chunks).await });
    let outcome = put.await.map_err(anyhow::Error::from).flatten();
    outcome.map(Json).map_err(|error| {
        Failure::new(Code::Internal, format!("cannot write to the log store: {error}"))
    })
}

async fn bundles(
    State(server): State<Server>,
    reporter: Reporter,
    request: Request,
) -> Answer<Json<()>> {
    let bundles: Vec<Bundle> = list_in(&server, request).await?;
    if bundles.iter().flat_map(|it| &it.logs).any(|log| log.kept.start > log.kept.end) {
        return Err(Failure::invalid("a log ends before it starts"));
    }
    commit(&server, &reporter, bundles.into_iter().map(LogChange::Bundle).collect()).await.map(Json)
}

async fn list_in<T: DeserializeOwned + Send + 'static>(
    server: &Server,
    request: Request,
) -> Answer<Vec<T>> {
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, BODY_BYTES_MAX).await?;
    let list = server.unblock(move || parse_list(&body)).await?;
    within("the number of containers", list.len(), 0..=BUNDLES_MAX)?;
    Ok(list)
}

async fn commit(server: &Server, reporter: &Reporter, changes: Vec<LogChange>) -> Answer<()> {
    let (timeline, mut by_shard) = (server.replica.timeline(), BTreeMap::<ShardId, Vec<_>>::new());
    for change in changes {
        if !reporter.has_run(server, change.container()).await? {
            continue;
        }
        by_shard
            .entry(timeline.shard_of(change.container().application())?)
            .or_default()
            .push(change);
    }
    let write =
        |(shard, changes)| async move { timeline.write(shard, &Write::Logs(changes)).await };
    try_join_all(by_shard.into_iter().map(write)).await?;
    Ok(())
}
