//! The keeper's main loop: one thread, and one agent at a time.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use heddle_api::agent::Exit;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::containers::Containers;
use super::{GREETING, LOCK_FILE, SOCKET_FILE, home, line_of};
use crate::Instruction;

/// In case the agent that started this keeper dies before it connects.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps containers until none is left and no agent is connected. SIGTERM stops them all.
pub async fn run(data_directory: &Path, ephemeral: bool) -> io::Result<()> {
    let _lock = move_in(data_directory)?;
    let listener = UnixListener::bind(SOCKET_FILE)?;
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut containers = Containers::new(data_directory.to_owned());
    let first = tokio::time::timeout(FIRST_AGENT_TIMEOUT, listener.accept()).await??;
    let mut agent = Some(Session::new(first.0));
    let mut leaving = false;

    while agent.is_some() || !containers.is_empty() {
        let due = containers.next_signal_at();
        tokio::select! {
            // An agent's last instructions are read before the next agent's first.
            accepted = listener.accept(), if agent.is_none() && !leaving => {
                agent = accepted.ok().map(|(socket, _)| Session::new(socket));
            }
            instruction = async { agent.as_mut()?.next().await }, if agent.is_some() => {
                match instruction {
                    Some(instruction) => containers.obey(instruction),
                    None => (agent, leaving) = (None, ephemeral),
                }
            }
            _ = terminated.recv() => (agent, leaving) = (None, true),
            _ = child_ended.recv() => containers.reap(),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                containers.send_due_signals();
            }
        }
        if leaving {
            containers.abandon_all();
        }
        for exit in containers.take_exits() {
            agent.iter().for_each(|agent| agent.tell(&exit));
        }
    }
    Ok(())
}

/// Makes this process the one keeper of `data_directory`, for as long as the file is open.
fn move_in(data_directory: &Path) -> io::Result<File> {
    // Out of reach of the Ctrl-C that stops the agent. This fails only in a group's leader.
    let _ = rustix::process::setsid();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    std::env::set_current_dir(home(data_directory))?;
    let mut lock = File::options().create(true).append(true).open(LOCK_FILE)?;
    lock.try_lock()?;
    lock.set_len(0)?;
    writeln!(lock, "{}", std::process::id())?;
    let _ = fs::remove_file(SOCKET_FILE);
    Ok(lock)
}

struct Session {
    lines: Lines<BufReader<OwnedReadHalf>>,
    /// Written by a task of its own, so that a frozen agent cannot stop the reaping.
    outgoing: UnboundedSender<Vec<u8>>,
}

impl Session {
    fn new(socket: UnixStream) -> Self {
        let (reader, mut writer) = socket.into_split();
        let (outgoing, mut queue) = unbounded_channel();
        tokio::spawn(async move {
            let mut next = Some(format!("{GREETING}\n").into_bytes());
            while let Some(line) = next
                && writer.write_all(&line).await.is_ok()
            {
                next = queue.recv().await;
            }
        });
        Self { lines: BufReader::new(reader).lines(), outgoing }
    }

    /// `None` when the agent has gone, perhaps in the middle of a line.
    async fn next(&mut self) -> Option<Instruction> {
        serde_json::from_str(&self.lines.next_line().await.ok()??).ok()
    }

    fn tell(&self, exit: &Exit) {
        let _ = self.outgoing.send(line_of(exit));
    }
}
