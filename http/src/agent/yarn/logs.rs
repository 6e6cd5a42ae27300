//! Every file in a container's log folder, between the lines that YARN puts around each.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use heddle_api::{Code, ContainerId, quoted};
use heddle_nodeagent::{Agent, Log, LogListing};
use serde_json::{Value, json};

use crate::agent::logs::{PLAIN_TEXT, chunks, unreadable};
use crate::extract::Ids;
use crate::failure::{Answer, Failure};
use crate::yarn::filter::Query;

/// What the page of a container's logs shows: the end of each of its first few.
const TAIL_BYTES: i64 = 4096;
const TAILS_MAX: usize = 32;

pub async fn list(State(agent): State<Agent>, Ids(id): Ids<ContainerId>) -> Answer<Json<Value>> {
    let show = |LogListing { name, bytes, modified }| {
        let modified = date(modified);
        json!({ "fileName": name, "fileSize": bytes.to_string(), "lastModifiedTime": modified })
    };
    Ok(Json(json!({ "containerLogsInfo": {
        "containerId": id,
        "nodeId": agent.settings().url.authority(),
        "logAggregationType": "LOCAL",
        "containerLogInfo": Vec::from_iter(listings(&agent, id).await?.into_iter().map(show)),
    }})))
}

pub async fn one(
    State(agent): State<Agent>,
    Ids((id, name)): Ids<(ContainerId, String)>,
    uri: Uri,
) -> Answer<Response> {
    let (size, format) = (Query(&uri).one("size")?, Query(&uri).one::<String>("format")?);
    let log = agent.log(id, name.clone()).await.map_err(|error| unreadable(id, &error))?;
    let missing = || format!("{id} has no log {} on this node", quoted(&name));
    let log = log.ok_or_else(|| Failure::new(Code::UnknownContainer, missing()))?;
    let body = Body::from_stream(framed(&agent, id, &name, log, size));
    let download =
        [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    match format.as_deref() {
        None | Some("text") => Ok((PLAIN_TEXT, body).into_response()),
        Some("octet-stream") => Ok((download, body).into_response()),
        Some(other) => {
            Err(Failure::invalid(format!("format={}: use text or octet-stream", quoted(other))))
        }
    }
}

/// Where a container's `containerLogsLink` leads.
pub async fn tails(
    State(agent): State<Agent>,
    Ids((id, _user)): Ids<(ContainerId, String)>,
) -> Answer<Response> {
    let mut tails = Vec::new();
    for LogListing { name, .. } in listings(&agent, id).await?.into_iter().take(TAILS_MAX) {
        let log = agent.log(id, name.clone()).await.map_err(|error| unreadable(id, &error))?;
        tails.extend(log.map(|log| framed(&agent, id, &name, log, Some(-TAIL_BYTES))));
    }
    Ok((PLAIN_TEXT, Body::from_stream(stream::iter(tails).flatten())).into_response())
}

async fn listings(agent: &Agent, id: ContainerId) -> Answer<Vec<LogListing>> {
    let listings = agent.list_logs(id).await.map_err(|error| unreadable(id, &error))?;
    let missing = || Failure::new(Code::UnknownContainer, format!("{id} has no logs on this node"));
    listings.ok_or_else(missing)
}

/// `size` asks for the first bytes, or for the last if it is negative.
fn framed(
    agent: &Agent,
    id: ContainerId,
    name: &str,
    log: Log,
    size: Option<i64>,
) -> impl Stream<Item = io::Result<Vec<u8>>> + use<> {
    let (modified, length) = (date(log.modified), log.kept.end - log.kept.start);
    let title = format!("Container: {id} on {}", agent.settings().url.authority());
    let head = format!(
        "{title}\nLogAggregationType: LOCAL\n{}\nLogType:{name}\nLogLastModifiedTime:{modified}\n\
         LogLength:{length}\nLogContents:\n",
        "=".repeat(title.len())
    );
    let mut end = format!("End of LogType:{name}.");
    let stars = "*".repeat(end.len() + 50);
    if agent.peek(|ledger| ledger.running.contains_key(&id)) {
        end += &format!("This log is of a running container ({id}), and may not be complete.");
    }
    let [head, foot] = [head, format!("{end}\n{stars}\n\n")]
        .map(|text| stream::iter((length > 0).then(|| Ok(text.into_bytes()))));

    let from_end = size.filter(|&size| size < 0).map(i64::unsigned_abs);
    let offset = from_end.map_or(0, |bytes| log.kept.end.saturating_sub(bytes));
    head.chain(chunks(log.piece(offset, size.map(i64::unsigned_abs)))).chain(foot)
}

/// A container can give its files any time, and not every one can be written out.
fn date(time: SystemTime) -> String {
    let latest = UNIX_EPOCH + Duration::from_secs(u32::MAX.into());
    humantime::format_rfc3339_seconds(time.clamp(UNIX_EPOCH, latest)).to_string()
}
