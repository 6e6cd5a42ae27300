//! The agent's side: finds the keeper or starts one, and does so again if it dies.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use heddle_api::ContainerId;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::protocol::{GREETING, Notice, Order, line_of};
use super::{LOG_FILE, SOCKET_FILE, home, running_in};

/// Long enough for an earlier keeper to finish stopping its containers.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_INTERVAL: Duration = Duration::from_millis(10);

pub struct Options {
    pub data_directory: PathBuf,
    /// Has the keeper stop its containers when this agent goes, rather than keep them for the next.
    pub ephemeral: bool,
}

pub struct Keeper {
    pub orders: UnboundedSender<Order>,
    pub notices: UnboundedReceiver<Notice>,
}

/// The line to the keeper, and the future that serves it. That ends only if no keeper can be
/// started.
pub async fn connect(options: Options) -> io::Result<(Keeper, impl Future<Output = io::Error>)> {
    DirBuilder::new().recursive(true).mode(0o700).create(home(&options.data_directory))?;
    let mut connection = Connection::open(&options).await?;
    let ((orders, unsent), (received, notices)) = (unbounded_channel(), unbounded_channel());
    let mut relay = Relay { unsent, received, open: BTreeSet::new() };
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
    Ok((Keeper { orders, notices }, serve))
}

struct Relay {
    unsent: UnboundedReceiver<Order>,
    received: UnboundedSender<Notice>,
    /// The containers whose exit is still to come.
    open: BTreeSet<ContainerId>,
}

impl Relay {
    async fn serve(&mut self, mut keeper: Connection) -> io::Result<std::convert::Infallible> {
        for &id in &self.open {
            keeper.writer.write_all(&line_of(&Order::Adopt(id))).await?;
        }
        loop {
            tokio::select! {
                Some(order) = self.unsent.recv() => {
                    self.note(&order);
                    keeper.writer.write_all(&line_of(&order)).await?;
                }
                line = keeper.lines.next_line() => {
                    self.pass_on(&line?.ok_or(io::ErrorKind::UnexpectedEof)?);
                }
            }
        }
    }

    fn note(&mut self, order: &Order) {
        self.open.extend(match order {
            Order::Start(spawn) => Some(spawn.id),
            Order::Adopt(id) => Some(*id),
            _ => None,
        });
    }

    fn pass_on(&mut self, line: &str) {
        match serde_json::from_str(line) {
            // A container that ends just as it is adopted is told of twice.
            Ok(Notice::Exited(exit)) if !self.open.remove(&exit.id) => {}
            Ok(notice) => drop(self.received.send(notice)),
            Err(error) => tracing::warn!("skipping a line from the keeper: {error}"),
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
                match Self::greet(options).await {
                    Err(error) if error.kind() != io::ErrorKind::Unsupported => {}
                    settled => return settled,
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
        let (reader, mut writer) = UnixStream::connect(path).await?.into_split();
        let mut lines = BufReader::new(reader).lines();
        match lines.next_line().await? {
            Some(line) if line == GREETING => {
                if options.ephemeral {
                    writer.write_all(&line_of(&Order::StopAllWithAgent)).await?;
                }
                Ok(Self { lines, writer })
            }
            Some(line) => {
                let why = format!("the one that runs is a {line:?}, and must be stopped first");
                Err(io::Error::new(io::ErrorKind::Unsupported, why))
            }
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

fn start(options: &Options) -> io::Result<Child> {
    let log = home(&options.data_directory).join(LOG_FILE);
    // After an upgrade has replaced the file, only /proc still has this very program.
    let program = std::env::current_exe().ok().filter(|path| path.exists());
    Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()))
        .arg("keeper")
        .arg("--data-dir")
        .arg(&options.data_directory)
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::options().create(true).append(true).open(log)?)
        .spawn()
}
