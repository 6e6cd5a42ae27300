//! Joins a client's WebSocket to a command in a container, for a server that has checked the client's
//! rights. [`heddle_api::exec`] describes the messages.

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, Stream, StreamExt, stream};
use heddle_api::ContainerId;
use heddle_api::client::{ExecSocket, Message, accept_exec};
use heddle_api::exec::{ClientMessage, ExecQuery, NodeMessage, PING_INTERVAL, SILENCE_MAX, STDERR};
use heddle_nodeagent::{Agent, ExecEvents, ExecInput, ExecOutput, ExecSession};
use tokio::time::{Instant, interval, sleep, timeout};

use crate::error::ApiResult;
use crate::extract::{PathParameters, QueryParameters};
use crate::listener::Connection;
use crate::websocket::{WebSocketRequest, WebSocketResponse};

const PULL_NOTE_INTERVAL: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 64 << 10;
/// A process that the command has left behind may hold its output open. So after the command's end, the
/// output is over once it has been waited for this long in all, or more has come than two pipes can hold.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);
const LAST_OUTPUT_BYTES_MAX: usize = 3 << 20;

pub async fn open(
    State(agent): State<Agent>,
    PathParameters(id): PathParameters<ContainerId>,
    QueryParameters(query): QueryParameters<ExecQuery>,
    Extension(connection): Extension<Arc<Connection>>,
    request: WebSocketRequest,
) -> ApiResult<WebSocketResponse> {
    let (command, response) = (query.command()?, request.accept());
    tokio::spawn(async move {
        // The session counts against the limit on connections.
        let _connection = connection;
        if let Ok(upgraded) = request.client.await {
            serve(&agent, id, command, accept_exec(upgraded).await).await;
        }
    });
    Ok(response)
}

/// Returns early if the client has gone.
async fn serve(
    agent: &Agent,
    id: ContainerId,
    command: Option<Vec<String>>,
    socket: ExecSocket,
) -> Option<()> {
    let (mut sink, mut source) = socket.split();
    let session = match timeout(SILENCE_MAX, next_message(&mut source)).await.ok()?? {
        Received::Control(Ok(ClientMessage::Start { terminal })) => agent
            .exec(id, command, terminal)
            .await
            .unwrap_or_else(|error| Err(NodeMessage::failed(error))),
        _ => Err(NodeMessage::failed("the first message must be a valid start")),
    };
    let last = match session {
        Ok(ExecSession { input, outputs, events }) => tokio::select! {
            last = send_output(outputs, pull_notes(agent, id), events, &mut sink) => last?,
            last = receive_input(&mut source, input) => last?,
        },
        Err(last) => last,
    };
    sink.send(control(last)).await.ok()?;
    sink.close().await.ok()?;
    // Closing a socket that has unread input would discard the output that the client has yet to get.
    while next_message(&mut source).await.is_some() {}
    Some(())
}

fn control(message: NodeMessage) -> Message {
    Message::text(serde_json::json!(message).to_string())
}

enum Received {
    Input(bytes::Bytes),
    Control(serde_json::Result<ClientMessage>),
}

/// Returns `None` once the client has gone.
async fn next_message(source: &mut SplitStream<ExecSocket>) -> Option<Received> {
    loop {
        match timeout(SILENCE_MAX, source.next()).await.ok()??.ok()? {
            Message::Binary(bytes) => return Some(Received::Input(bytes)),
            Message::Text(json) => return Some(Received::Control(serde_json::from_str(&json))),
            Message::Close(_) => return None,
            _ => {}
        }
    }
}

/// Ends only if the client has gone, or has broken the protocol.
async fn receive_input(
    source: &mut SplitStream<ExecSocket>,
    mut input: ExecInput,
) -> Option<NodeMessage> {
    loop {
        match next_message(source).await? {
            Received::Input(bytes) => input.write(&bytes).await,
            Received::Control(Ok(ClientMessage::Resize(size))) => input.resize(size),
            Received::Control(Ok(ClientMessage::EndOfInput)) => input.close().await,
            Received::Control(_) => {
                return Some(NodeMessage::failed("a message is not resize or end_of_input"));
            }
        }
    }
}

/// Returns the command's outcome once all its output has been sent.
async fn send_output(
    outputs: Vec<ExecOutput>,
    notes: impl Stream<Item = Message>,
    events: ExecEvents,
    sink: &mut SplitSink<ExecSocket, Message>,
) -> Option<NodeMessage> {
    let mut chunks =
        stream::select_all(outputs.into_iter().map(|output| Box::pin(messages_of(output))));
    let events = stream::unfold(events, async |mut it| Some((it.next_message().await, it)));
    let (mut notes, mut events, mut pings) = (pin!(notes), pin!(events), interval(PING_INTERVAL));
    let mut has_started = false;
    let last = loop {
        let message = tokio::select! {
            Some(message) = chunks.next(), if has_started => message,
            Some(note) = notes.next(), if !has_started => note,
            _ = pings.tick() => Message::Ping(Default::default()),
            Some(event) = events.next() => match event {
                NodeMessage::Started => {
                    has_started = true;
                    control(event)
                }
                last => break last,
            },
        };
        sink.send(message).await.ok()?;
    };
    let (mut wait_left, mut bytes_sent) = (LAST_OUTPUT_WAIT, 0);
    while bytes_sent < LAST_OUTPUT_BYTES_MAX {
        let asked_at = Instant::now();
        let Ok(Some(message)) = timeout(wait_left, chunks.next()).await else { break };
        wait_left = wait_left.saturating_sub(asked_at.elapsed());
        bytes_sent += message.len();
        sink.send(message).await.ok()?;
    }
    Some(last)
}

/// Tells a client that has attached why its command has not started.
fn pull_notes(agent: &Agent, id: ContainerId) -> impl Stream<Item = Message> {
    let ticks = stream::repeat(()).then(|()| sleep(PULL_NOTE_INTERVAL));
    ticks.filter_map(move |()| {
        let note =
            agent.with_table(|table| Some(format!("heddle: {}\n", table.image_pulls.get(&id)?)));
        ready(note.map(|note| Message::binary([&[STDERR], note.as_bytes()].concat())))
    })
}

fn messages_of(output: ExecOutput) -> impl Stream<Item = Message> {
    let buffer = vec![output.stream; 1 + CHUNK_BYTES];
    stream::unfold((output, buffer), async |(mut output, mut buffer)| {
        let count = output.read(&mut buffer[1..]).await;
        (count > 0).then(|| (Message::binary(buffer[..=count].to_vec()), (output, buffer)))
    })
}
