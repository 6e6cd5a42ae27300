//! Joins this process's streams to a command on the cluster, for `heddle exec` and `heddle run -it`.

use std::convert::Infallible;
use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use heddle_api::client::{ExecSocket, Message};
use heddle_api::exec::{ClientMessage, NodeMessage, PING_INTERVAL, SILENCE_MAX, STDERR};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};

use crate::cli::streams;
use crate::cli::terminal::{self, RawMode};

const CHUNK_BYTES: usize = 64 << 10;
const BROKEN: &str = "the connection to the container has broken";

#[derive(Clone, Copy, Default, clap::Args)]
pub struct SessionFlags {
    /// Pass your stdin on to the command
    #[arg(short, long)]
    pub interactive: bool,

    /// Give the command a terminal, which follows the size of yours. With -i, Ctrl-C goes to the command
    #[arg(short, long)]
    pub tty: bool,
}

pub struct Ending {
    pub code: u8,
    /// Why the command has not run to its own end.
    pub reason: Option<String>,
}

impl SessionFlags {
    /// Returns how the command has ended. Dropping the future hangs up on the command.
    pub async fn run(self, socket: ExecSocket) -> Result<Ending> {
        let ((sink, mut source), (sender, input)) = (socket.split(), mpsc::channel(1));
        let receiving = async {
            let mut _raw_mode = None;
            loop {
                match print_output(&mut source).await? {
                    // Until now, Ctrl-C has been for this process, since nothing on the node could take it.
                    NodeMessage::Started if self.interactive => {
                        _raw_mode = self.tty.then(RawMode::enter);
                        let sender = sender.clone();
                        std::thread::spawn(move || read_stdin(&sender));
                    }
                    NodeMessage::Started => {}
                    NodeMessage::Exited(code) => return Ok(Ending { code, reason: None }),
                    NodeMessage::Failed { code, reason } => {
                        return Ok(Ending { code, reason: Some(reason) });
                    }
                }
            }
        };
        let sending = async {
            // The node's last messages may still be on their way, and say more than this error.
            let Err(_) = self.send_input(sink, input).await;
            std::future::pending().await
        };
        tokio::select! {
            ended = receiving => ended,
            never = sending => never,
        }
    }

    async fn send_input(
        self,
        mut sink: SplitSink<ExecSocket, Message>,
        mut input: mpsc::Receiver<Message>,
    ) -> Result<Infallible> {
        let (mut resizes, mut pings) =
            (signal(SignalKind::window_change())?, interval(PING_INTERVAL));
        sink.send(control(ClientMessage::Start { terminal: self.tty.then(terminal::describe) }))
            .await?;
        if !self.interactive && !self.tty {
            sink.send(control(ClientMessage::EndOfInput)).await?;
        }
        loop {
            let message = tokio::select! {
                Some(message) = input.recv() => message,
                _ = resizes.recv(), if self.tty => control(ClientMessage::Resize(terminal::size())),
                _ = pings.tick() => Message::Ping(Default::default()),
            };
            sink.send(message).await?;
        }
    }
}

fn control(message: ClientMessage) -> Message {
    Message::text(serde_json::json!(message).to_string())
}

fn read_stdin(sender: &mpsc::Sender<Message>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(count @ 1..) = streams::read_stdin(&mut buffer) {
        if sender.blocking_send(Message::binary(buffer[..count].to_vec())).is_err() {
            return;
        }
    }
    let _ = sender.blocking_send(control(ClientMessage::EndOfInput));
}

/// Returns the next message that is not output.
async fn print_output(source: &mut SplitStream<ExecSocket>) -> Result<NodeMessage> {
    loop {
        match timeout(SILENCE_MAX, source.next())
            .await
            .ok()
            .flatten()
            .context(BROKEN)?
            .context(BROKEN)?
        {
            // A full pipe must not stop the pings, so another thread writes.
            Message::Binary(bytes) => tokio::task::spawn_blocking(move || print(&bytes)).await??,
            Message::Text(json) => return Ok(serde_json::from_str(&json)?),
            Message::Close(_) => bail!(BROKEN),
            _ => {}
        }
    }
}

fn print(message: &[u8]) -> io::Result<()> {
    match message {
        [STDERR, bytes @ ..] => streams::stderr().write_all(bytes),
        [_, bytes @ ..] => streams::stdout().write_all(bytes),
        [] => Ok(()),
    }
}
