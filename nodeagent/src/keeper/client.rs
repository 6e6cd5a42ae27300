//! The agent's client of the keeper. The client connects to a running keeper or starts one, and
//! does so again if the keeper dies or is outdated.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io;

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use heddle_api::{Abilities, Ability, ContainerId};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};

use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::protocol::{GREETING, KeeperEvent, KeeperRequest, SessionRequest, to_json_line};
use super::{LOG_FILE, SOCKET_FILE, connect_socket, keeper_folder, own_program, running_pid};

/// Long enough for an earlier keeper to finish stopping its containers.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_INTERVAL: Duration = Duration::from_millis(10);

pub struct KeeperOptions {
    pub data_directory: PathBuf,
    /// If true, the keeper stops its containers when this agent exits, instead of keeping them for
    /// the next agent.
    pub stops_with_agent: bool,
    /// The abilities that this machine lacks with any agent and keeper.
    pub unsupported: Abilities,
}

pub struct KeeperHandle {
    pub requests: UnboundedSender<KeeperRequest>,
    pub events: UnboundedReceiver<KeeperEvent>,
}

/// Returns a handle to the keeper, and the future that serves it. The future ends only if no keeper
/// can be started. `abilities` is kept equal to those that the agent and the current keeper share.
pub async fn connect(
    options: KeeperOptions,
    abilities: watch::Sender<Abilities>,
) -> io::Result<(KeeperHandle, impl Future<Output = io::Error>)> {
    DirBuilder::new().recursive(true).mode(0o700).create(keeper_folder(&options.data_directory))?;
    let mut connection = KeeperConnection::open(&options).await?;
    abilities.send_replace(connection.abilities.clone());
    let ((orders, unsent), (received, notices)) = (unbounded_channel(), unbounded_channel());
    let mut relay = Relay { requests: unsent, events: received, awaiting_exit: BTreeSet::new() };
    let serve = async move {
        loop {
            match relay.serve(connection).await {
                Ok(()) => tracing::info!("replacing the keeper, which is of an earlier release"),
                Err(error) => {
                    tracing::error!("lost the keeper, and its containers with it: {error}")
                }
            }
            connection = match KeeperConnection::open(&options).await {
                Ok(connection) => connection,
                Err(error) => return error,
            };
            abilities.send_replace(connection.abilities.clone());
        }
    };
    Ok((KeeperHandle { requests: orders, events: notices }, serve))
}

struct Relay {
    requests: UnboundedReceiver<KeeperRequest>,
    events: UnboundedSender<KeeperEvent>,
    /// The containers whose exit is still to come.
    awaiting_exit: BTreeSet<ContainerId>,
}

impl Relay {
    /// Relays messages until the connection fails. Returns `Ok` when an outdated keeper has no
    /// container left: that keeper exits once the connection closes, and can then be replaced.
    async fn serve(&mut self, mut keeper: KeeperConnection) -> io::Result<()> {
        for &id in &self.awaiting_exit {
            keeper.writer.write_all(&to_json_line(&KeeperRequest::Adopt(id))).await?;
        }
        loop {
            tokio::select! {
                Some(request) = self.requests.recv() => {
                    let request = keeper.adapt_to_abilities(request);
                    self.track_request(&request);
                    keeper.writer.write_all(&to_json_line(&request)).await?;
                }
                line = keeper.lines.next_line() => {
                    self.forward_event(&line?.ok_or(io::ErrorKind::UnexpectedEof)?, &mut keeper);
                    if keeper.is_outdated && keeper.has_only_known_containers && self.awaiting_exit.is_empty() {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn track_request(&mut self, request: &KeeperRequest) {
        self.awaiting_exit.extend(match request {
            KeeperRequest::Start(spawn) => Some(spawn.id),
            KeeperRequest::Adopt(id) => Some(*id),
            _ => None,
        });
    }

    fn forward_event(&mut self, line: &str, keeper: &mut KeeperConnection) {
        let event = serde_json::from_str(line);
        if let Ok(KeeperEvent::Measured(running)) = &event {
            keeper.has_only_known_containers =
                running.keys().all(|id| self.awaiting_exit.contains(id));
        }
        match event {
            // A container that ends just as it is adopted is reported twice.
            Ok(KeeperEvent::Exited(exit)) if !self.awaiting_exit.remove(&exit.id) => {}
            Ok(event) => drop(self.events.send(event)),
            Err(error) => tracing::warn!("skipping a line from the keeper: {error}"),
        }
    }
}

struct KeeperConnection {
    lines: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
    /// The abilities that both the keeper and this agent have.
    abilities: Abilities,
    /// True if the keeper lacks an ability and this agent did not start it. A keeper that this
    /// agent started came from the executable on disk, so replacing it would change nothing.
    is_outdated: bool,
    /// False until the keeper has listed its containers, and the agent has adopted them all.
    has_only_known_containers: bool,
}

impl KeeperConnection {
    async fn open(options: &KeeperOptions) -> io::Result<Self> {
        let attempts = async {
            let mut started: Option<Child> = None;
            loop {
                match Self::handshake(options).await {
                    Ok(keeper) => {
                        return Ok(Self {
                            is_outdated: keeper.is_outdated && started.is_none(),
                            ..keeper
                        });
                    }
                    Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
                    Err(_) => {}
                }
                let starting = started.as_mut().is_some_and(|it| matches!(it.try_wait(), Ok(None)));
                if !starting && running_pid(&options.data_directory).is_none() {
                    started = Some(spawn_keeper(options)?);
                }
                sleep(CONNECT_INTERVAL).await;
            }
        };
        timeout(START_TIMEOUT, attempts).await.unwrap_or_else(|_| {
            let log = keeper_folder(&options.data_directory).join(LOG_FILE);
            Err(io::Error::other(format!("it does not answer; see {}", log.display())))
        })
    }

    async fn handshake(options: &KeeperOptions) -> io::Result<Self> {
        let (reader, mut writer) =
            connect_socket(&options.data_directory, SOCKET_FILE).await?.into_split();
        let mut lines = BufReader::new(reader).lines();
        match lines.next_line().await? {
            Some(line) if line == GREETING => {
                if options.stops_with_agent {
                    writer.write_all(&to_json_line(&SessionRequest::StopAllWithAgent)).await?;
                }
                // A keeper without abilities sends measurements, or an exit, within a second.
                // Either can be dropped: measurements repeat, and adopting a container finds its
                // exit.
                let second = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
                let abilities = match serde_json::from_str(&second) {
                    Ok(KeeperEvent::Abilities(abilities)) => &abilities & &Ability::of_keeper(),
                    _ => Abilities::new(),
                };
                let is_outdated = abilities != Ability::of_keeper();
                let abilities = &(&abilities | &Ability::of_agent()) - &options.unsupported;
                Ok(Self { lines, writer, abilities, is_outdated, has_only_known_containers: false })
            }
            Some(line) => {
                let why = format!("the one that runs is a {line:?}, and must be stopped first");
                Err(io::Error::new(io::ErrorKind::Unsupported, why))
            }
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Adapts a request to this keeper, which may be older than the one that ran when the container
    /// was placed. A start that the keeper cannot honour becomes an `Adopt`, which makes the keeper
    /// report the container as lost.
    fn adapt_to_abilities(&self, request: KeeperRequest) -> KeeperRequest {
        match request {
            KeeperRequest::Start(spawn)
                if !spawn.required_abilities().is_subset(&self.abilities) =>
            {
                KeeperRequest::Adopt(spawn.id)
            }
            KeeperRequest::Start(spawn) => {
                KeeperRequest::Start(spawn.without_unsupported_fields(&self.abilities))
            }
            request => request,
        }
    }
}

fn spawn_keeper(options: &KeeperOptions) -> io::Result<Child> {
    let log = keeper_folder(&options.data_directory).join(LOG_FILE);
    Command::new(own_program())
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
