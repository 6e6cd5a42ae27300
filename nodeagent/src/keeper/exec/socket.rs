//! Both ends of the connection that carries one command's request and its outcome.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{ExecReply, ExecRequest, Streams};
use crate::keeper::connect_socket;
use crate::keeper::protocol::to_json_line;

const SOCKET_FILE: &str = "exec";
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(3));
/// The pause after a failure to accept, which is most likely a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The agent's end.
pub struct ExecConnection(Lines<BufReader<UnixStream>>);

/// What the keeper's main loop is told of the connection with this number.
pub enum ExecEvent {
    Requested(u64, ExecRequest, Streams, UnboundedSender<ExecReply>),
    Closed(u64),
}

impl ExecConnection {
    pub async fn open(
        data_directory: &Path,
        request: &ExecRequest,
        streams: &Streams,
    ) -> io::Result<Self> {
        let mut socket = connect_socket(data_directory, SOCKET_FILE).await?;
        let send_streams = || {
            let (mut space, streams) =
                ([MaybeUninit::uninit(); ANCILLARY_BYTES], streams.each_ref().map(AsFd::as_fd));
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            ancillary.push(SendAncillaryMessage::ScmRights(&streams));
            Ok(sendmsg(&socket, &[IoSlice::new(b" ")], &mut ancillary, SendFlags::NOSIGNAL)?)
        };
        socket.async_io(Interest::WRITABLE, send_streams).await?;
        socket.write_all(&to_json_line(request)).await?;
        Ok(Self(BufReader::new(socket).lines()))
    }

    /// This future may be dropped without losing a reply.
    pub async fn next_reply(&mut self) -> io::Result<ExecReply> {
        Ok(serde_json::from_str(&self.0.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?)?)
    }
}

/// Listens in the current folder, which is the keeper's.
pub fn listen() -> io::Result<UnboundedReceiver<ExecEvent>> {
    let _ = std::fs::remove_file(SOCKET_FILE);
    let (listener, (events, received)) = (UnixListener::bind(SOCKET_FILE)?, unbounded_channel());
    tokio::spawn(async move {
        for number in 0.. {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let events = events.clone();
            tokio::spawn(async move {
                // The agent notices a broken connection itself.
                let _ = serve(socket, number, &events).await;
                let _ = events.send(ExecEvent::Closed(number));
            });
        }
    });
    Ok(received)
}

async fn serve(
    mut socket: UnixStream,
    number: u64,
    events: &UnboundedSender<ExecEvent>,
) -> io::Result<()> {
    let streams = socket.async_io(Interest::READABLE, || receive_streams(&socket)).await?;
    let (reader, mut writer) = socket.split();
    let mut lines = BufReader::new(reader).lines();
    let request = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
    let (replies, mut unsent) = unbounded_channel();
    let _ = events.send(ExecEvent::Requested(number, request, streams, replies));
    loop {
        tokio::select! {
            reply = unsent.recv() => match reply {
                Some(reply) => writer.write_all(&to_json_line(&reply)).await?,
                None => return Ok(()),
            },
            _ = lines.next_line() => return Ok(()),
        }
    }
}

fn receive_streams(socket: &UnixStream) -> io::Result<Streams> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let streams = match ancillary.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => Vec::from_iter(streams),
        _ => Vec::new(),
    };
    streams.try_into().or(Err(io::ErrorKind::InvalidData.into()))
}
