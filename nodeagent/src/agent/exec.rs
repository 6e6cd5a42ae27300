//! Starts a command for a client, on pipes or on a terminal whose other ends the agent holds.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use std::time::Duration;

use heddle_api::ContainerId;
use heddle_api::exec::{NodeMessage, STDERR, STDOUT, Terminal, WindowSize};
use heddle_runtime::Join;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep, timeout_at};

use super::Agent;
use crate::Instruction;
use crate::folders::ContainerFolder;
use crate::keeper::exec::{ExecConnection, ExecReply, ExecRequest, Streams};
use crate::keeper::own_program;

/// A container that has just been placed gets this long to start.
const START_WAIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const LAST_REPLY_WAIT: Duration = Duration::from_secs(1);
const END_OF_FILE_CHARACTER: u8 = 4;

pub struct ExecSession {
    pub input: ExecInput,
    pub outputs: Vec<ExecOutput>,
    /// Dropping this hangs up on the command.
    pub events: ExecEvents,
}

pub struct ExecInput {
    pipe: Option<pipe::Sender>,
    is_terminal: bool,
}

pub struct ExecOutput {
    /// [`STDOUT`] or [`STDERR`]. A terminal has only the first.
    pub stream: u8,
    pipe: pipe::Receiver,
}

pub struct ExecEvents {
    agent: Agent,
    container: ContainerId,
    keeper: ExecConnection,
}

impl Agent {
    /// Without a `command`, this attaches to an interactive container, which then starts.
    pub async fn exec(
        &self,
        id: ContainerId,
        command: Option<Vec<String>>,
        terminal: Option<Terminal>,
    ) -> io::Result<Result<ExecSession, NodeMessage>> {
        let (streams, input, outputs) = match &terminal {
            Some(terminal) => open_terminal(terminal.size)?,
            None => open_pipes()?,
        };
        let deadline = Instant::now() + START_WAIT;
        let mut table = self.0.table.subscribe();
        drop(timeout_at(deadline, table.wait_for(|it| it.running.contains_key(&id))).await);
        let env = BTreeMap::from_iter(terminal.map(|it| ("TERM".to_owned(), it.name)));
        let request = ExecRequest { container: id, command, env, is_helper: false };
        let why = loop {
            if !self.with_table(|table| table.running.contains_key(&id)) {
                break "the container does not run on its node";
            }
            let folder = ContainerFolder::new(&self.0.settings.data_directory, id);
            let asked = request.clone();
            if let Some(request) =
                self.0.host.unblock(move || through_image(asked, &folder)).await?
            {
                let mut keeper = match ExecConnection::open(
                    &self.0.settings.data_directory,
                    &request,
                    &streams,
                )
                .await
                {
                    Err(error)
                        if matches!(
                            error.kind(),
                            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                        ) =>
                    {
                        break "the node's keeper is of an earlier release, until the node has been drained once";
                    }
                    opened => opened?,
                };
                match keeper.next_reply().await? {
                    ExecReply::Accepted => {
                        let attached =
                            request.command.is_none().then_some(Instruction::Attached(id));
                        self.send_instructions(attached).map_err(io::Error::other)?;
                        let events = ExecEvents { agent: self.clone(), container: id, keeper };
                        return Ok(Ok(ExecSession { input, outputs, events }));
                    }
                    ExecReply::Message(message) => return Ok(Err(message)),
                    ExecReply::NotRunning => {}
                }
            }
            if Instant::now() >= deadline {
                break "the container is still being prepared, or is stopping";
            }
            sleep(RETRY_PAUSE).await;
        };
        Ok(Err(NodeMessage::failed(why)))
    }
}

/// If the container has an image, turns the command into a start of the runtime's helper. Returns
/// `None` while it is too early for that. This call blocks.
///
/// The image's folder is made before the keeper hears of the container. So the status file is looked at
/// first, or a container that starts meanwhile could be taken for one without an image.
fn through_image(
    request: ExecRequest,
    folder: &ContainerFolder,
) -> io::Result<Option<ExecRequest>> {
    let Some(command) = request.command.clone() else { return Ok(Some(request)) };
    if !folder.status_file().try_exists()? {
        return Ok(None);
    }
    let scratch = folder.image_scratch();
    if !scratch.try_exists()? {
        return Ok(Some(request));
    } else if !heddle_runtime::can_join(&scratch) {
        return Ok(None);
    }
    let env = Join { scratch, command, env: request.env }
        .helper_environment()
        .map_err(io::Error::other)?;
    let command = Some(vec![own_program().display().to_string()]);
    Ok(Some(ExecRequest { container: request.container, command, env, is_helper: true }))
}

fn open_pipes() -> io::Result<(Streams, ExecInput, Vec<ExecOutput>)> {
    let ((stdin, input), (output, stdout), (errors, stderr)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    let input =
        ExecInput { pipe: Some(pipe::Sender::from_owned_fd(input.into())?), is_terminal: false };
    let mut outputs = Vec::new();
    for (stream, reader) in [(STDOUT, output), (STDERR, errors)] {
        outputs.push(ExecOutput { stream, pipe: pipe::Receiver::from_owned_fd(reader.into())? });
    }
    Ok(([stdin.into(), stdout.into(), stderr.into()], input, outputs))
}

fn open_terminal(size: WindowSize) -> io::Result<(Streams, ExecInput, Vec<ExecOutput>)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let outer = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&outer)?;
    rustix::io::ioctl_fionbio(&outer, true)?;
    let inner: OwnedFd = rustix::pty::ioctl_tiocgptpeer(&outer, flags)?;
    let pipe = pipe::Sender::from_owned_fd_unchecked(outer.try_clone()?)?;
    let input = ExecInput { pipe: Some(pipe), is_terminal: true };
    input.resize(size);
    let output =
        ExecOutput { stream: STDOUT, pipe: pipe::Receiver::from_owned_fd_unchecked(outer)? };
    Ok(([inner.try_clone()?, inner.try_clone()?, inner], input, vec![output]))
}

impl ExecInput {
    /// Input is dropped once the command has closed its stdin.
    pub async fn write(&mut self, bytes: &[u8]) {
        if let Some(pipe) = &mut self.pipe {
            let _ = pipe.write_all(bytes).await;
        }
    }

    /// A terminal cannot be closed in one direction, so it gets Ctrl-D.
    pub async fn close(&mut self) {
        match self.is_terminal {
            true => self.write(&[END_OF_FILE_CHARACTER]).await,
            false => self.pipe = None,
        }
    }

    /// Does nothing without a terminal.
    pub fn resize(&self, WindowSize { rows, columns }: WindowSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        self.pipe.iter().for_each(|pipe| _ = rustix::termios::tcsetwinsize(pipe, size));
    }
}

impl ExecOutput {
    /// Returns 0 at the end of the output.
    pub async fn read(&mut self, buffer: &mut [u8]) -> usize {
        match self.pipe.read(buffer).await {
            Ok(count) => count,
            // A terminal can report that its other end has closed while the last output is on its way.
            Err(_) => rustix::io::read(&self.pipe, buffer).unwrap_or(0),
        }
    }
}

impl ExecEvents {
    pub async fn next_message(&mut self) -> NodeMessage {
        // The keeper never hears of an interactive container whose preparation fails. Otherwise its
        // reply is at most a moment behind the container's exit.
        let never_started = async {
            let mut table = self.agent.0.table.subscribe();
            drop(table.wait_for(|it| !it.running.contains_key(&self.container)).await);
            sleep(LAST_REPLY_WAIT).await;
        };
        tokio::select! {
            biased;
            reply = self.keeper.next_reply() => match reply {
                Ok(ExecReply::Message(message)) => message,
                _ => NodeMessage::failed("the node's keeper has gone"),
            },
            () = never_started => NodeMessage::failed("the container has ended"),
        }
    }
}
