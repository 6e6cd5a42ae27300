//! The agent's side: finds the keeper or starts one, and does so again if it dies.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use heddle_api::ContainerId;
use heddle_api::agent::Exit;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

use super::{GREETING, LOG_FILE, SOCKET_FILE, home, line_of, running_in};
use crate::{Instruction, Launcher};

/// Long enough for an earlier keeper to finish stopping its containers.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_INTERVAL: Duration = Duration::from_millis(10);

pub struct Options {
    pub data_directory: PathBuf,
    /// Has a new keeper stop its containers when this agent goes, rather than keep them for the
    /// next.
    pub ephemeral: bool,
}

/// A launcher of real processes, and the future that serves it. That ends only if no keeper can be
/// started.
pub async fn connect(options: Options) -> io::Result<(Launcher, impl Future<Output = io::Error>)> {
    DirBuilder::new().recursive(true).mode(0o700).create(home(&options.data_directory))?;
    let mut connection = Connection::open(&options).await?;
    let (launcher, instructions, exits) = Launcher::channel();
    let mut relay = Relay { instructions, exits, open: BTreeMap::new() };
    let serve = async move {
        loop {
            let Err(error) = relay.serve(connection).await;
            tracing::error!("lost the keeper, and its containers with it: {error}");
            connection = match Connection::open(&options).await {
                Ok(connection) => connection,
                Err(error) => return error,
            };
        }
    };
    Ok((launcher, serve))
}

struct Relay {
    instructions: UnboundedReceiver<Instruction>,
    exits: UnboundedSender<Exit>,
    /// The containers whose exit is still to come, with the order to stop if they have had one.
    open: BTreeMap<ContainerId, Option<Instruction>>,
}

impl Relay {
    async fn serve(&mut self, mut keeper: Connection) -> io::Result<std::convert::Infallible> {
        for (&id, stop) in &self.open {
            for instruction in [&Instruction::Adopt(id)].into_iter().chain(stop) {
                keeper.writer.write_all(&line_of(instruction)).await?;
            }
        }
        loop {
            tokio::select! {
                Some(instruction) = self.instructions.recv() => {
                    self.note(&instruction);
                    keeper.writer.write_all(&line_of(&instruction)).await?;
                }
                line = keeper.lines.next_line() => {
                    let exit: Exit = serde_json::from_str(&line?.ok_or(io::ErrorKind::UnexpectedEof)?)?;
                    // A container that ends just as it is adopted is told of twice.
                    if self.open.remove(&exit.id).is_some() {
                        let _ = self.exits.send(exit);
                    }
                }
            }
        }
    }

    fn note(&mut self, instruction: &Instruction) {
        match instruction {
            Instruction::Start(launch) => drop(self.open.insert(launch.id, None)),
            Instruction::Adopt(id) => drop(self.open.insert(*id, None)),
            Instruction::Stop { id, .. } => {
                self.open.entry(*id).and_modify(|stop| *stop = Some(instruction.clone()));
            }
        }
    }
}

struct Connection {
    lines: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
}

impl Connection {
    async fn open(options: &Options) -> io::Result<Self> {
        let attempts = async {
            let mut started: Option<Child> = None;
            loop {
                if let Ok(connection) = Self::greet(options).await {
                    return Ok(connection);
                }
                let starting = started.as_mut().is_some_and(|it| matches!(it.try_wait(), Ok(None)));
                if !starting && running_in(&options.data_directory).is_none() {
                    started = Some(start(options)?);
                }
                sleep(CONNECT_INTERVAL).await;
            }
        };
        timeout(START_TIMEOUT, attempts).await.unwrap_or_else(|_| {
            let log = home(&options.data_directory).join(LOG_FILE);
            Err(io::Error::other(format!("it does not answer; see {}", log.display())))
        })
    }

    async fn greet(options: &Options) -> io::Result<Self> {
        // A socket's path may have only 107 bytes, and a data directory's can be longer.
        let home = File::open(home(&options.data_directory))?;
        let path = format!("/proc/self/fd/{}/{SOCKET_FILE}", home.as_raw_fd());
        let (reader, writer) = UnixStream::connect(path).await?.into_split();
        let mut lines = BufReader::new(reader).lines();
        match lines.next_line().await? {
            Some(line) if line == GREETING => Ok(Self { lines, writer }),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn start(options: &Options) -> io::Result<Child> {
    let log = home(&options.data_directory).join(LOG_FILE);
    // After an upgrade has replaced the file, only /proc still has this very program.
    let program = std::env::current_exe().ok().filter(|path| path.exists());
    Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()))
        .arg("keeper")
        .args(options.ephemeral.then_some("--ephemeral"))
        .arg("--data-dir")
        .arg(&options.data_directory)
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::options().create(true).append(true).open(log)?)
        .spawn()
}
