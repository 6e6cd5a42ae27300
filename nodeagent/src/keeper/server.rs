//! The keeper's main loop: one task, and one agent at a time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use heddle_api::agent::ExitReport;
use heddle_api::{Ability, ContainerId, Usage};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep_until};

use super::containers::ContainerSupervisor;
use super::protocol::{GREETING, KeeperEvent, KeeperRequest, SessionRequest, to_json_line};
use super::{LOCK_FILE, SOCKET_FILE, disk, exec, keeper_folder};

/// The keeper exits after this long if the agent that started it dies before connecting.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often to check a container that floods its log folder, or seems to be over a limit.
const FAST_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The pause after measuring folders, as a multiple of the time that it took. Measuring thus uses
/// at most a fifth of one processor.
const MEASURING_PAUSE_FACTOR: u32 = 4;

/// Runs the keeper until no container is left and no agent is connected. SIGTERM stops all
/// containers.
pub async fn run(data_directory: &Path) -> io::Result<()> {
    let lock = detach_and_lock(data_directory)?;
    let mut execs = exec::listen()?;
    let listener = UnixListener::bind(SOCKET_FILE)?;
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut containers = ContainerSupervisor::new(data_directory.to_owned());
    let first = tokio::time::timeout(FIRST_AGENT_TIMEOUT, listener.accept()).await??;
    let mut agent = Some(AgentSession::new(first.0));
    let mut leaving = false;
    let (mut measuring, mut next_measurement) = (JoinSet::new(), Instant::now());
    let [mut checks, mut fast_checks] = [CHECK_INTERVAL, FAST_CHECK_INTERVAL].map(delayed_interval);

    while agent.is_some() || !containers.is_empty() {
        let due = containers.next_signal_at();
        tokio::select! {
            // One agent's last requests are read before the next agent's first.
            accepted = listener.accept(), if agent.is_none() && !leaving => {
                agent = accepted.ok().map(|(socket, _)| AgentSession::new(socket));
            }
            request = async { agent.as_mut()?.next_request().await }, if agent.is_some() => {
                match request {
                    Some(request) => containers.handle_request(request),
                    None => leaving = agent.take().is_some_and(|agent| agent.stops_all_on_disconnect),
                }
            }
            Some(event) = execs.recv() => containers.handle_exec(event),
            _ = terminated.recv() => (agent, leaving) = (None, true),
            _ = child_ended.recv() => containers.reap(),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                containers.send_due_signals(Instant::now());
            }
            _ = checks.tick() => {
                let usage = containers.check_all();
                agent.iter().for_each(|agent| agent.send_usage(usage.clone()));
                fast_checks.reset();
                let users = containers.disk_users_to_measure();
                if !users.is_empty() && measuring.is_empty() && Instant::now() >= next_measurement {
                    let began = Instant::now();
                    measuring.spawn_blocking(move || (disk::find_containers_to_stop(&users), began.elapsed()));
                }
                leaving |= agent.is_none() && is_data_directory_gone(&lock, data_directory);
            }
            Some(Ok((offenders, took))) = measuring.join_next() => {
                offenders.into_iter().for_each(|(id, why)| containers.on_too_much_disk(id, why));
                next_measurement = Instant::now() + took * MEASURING_PAUSE_FACTOR;
            }
            _ = fast_checks.tick(), if containers.needs_fast_checks() => containers.run_fast_checks(),
        }
        if leaving {
            containers.stop_all_as_lost();
        }
        for exit in containers.take_exits() {
            agent.iter().for_each(|agent| agent.send_exit(exit.clone()));
        }
    }
    Ok(())
}

fn delayed_interval(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Makes this process the only keeper of `data_directory`, while the returned file stays open.
fn detach_and_lock(data_directory: &Path) -> io::Result<File> {
    // A new session escapes the Ctrl-C that stops the agent. Only a group leader cannot start one.
    let _ = rustix::process::setsid();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    std::env::set_current_dir(keeper_folder(data_directory))?;
    let mut lock = File::options().create(true).append(true).open(LOCK_FILE)?;
    lock.try_lock()?;
    lock.set_len(0)?;
    writeln!(lock, "{}", std::process::id())?;
    let _ = fs::remove_file(SOCKET_FILE);
    Ok(lock)
}

/// True if the data directory has been removed or replaced, so that no agent can ever connect.
fn is_data_directory_gone(lock: &File, data_directory: &Path) -> bool {
    match fs::metadata(keeper_folder(data_directory).join(LOCK_FILE)) {
        Ok(there) => lock.metadata().is_ok_and(|ours| ours.ino() != there.ino()),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// The connection to one agent. A separate task does the writing, so that a frozen agent cannot
/// block the reaping of children.
struct AgentSession {
    lines: Split<BufReader<OwnedReadHalf>>,
    /// True if the containers must stop when this agent disconnects.
    stops_all_on_disconnect: bool,
    exits: UnboundedSender<ExitReport>,
    /// The latest usage. A newer measurement replaces one that has not been sent yet.
    usage: watch::Sender<BTreeMap<ContainerId, Usage>>,
}

impl AgentSession {
    fn new(socket: UnixStream) -> Self {
        let (reader, mut writer) = socket.into_split();
        let (exits, mut unsent_exits) = unbounded_channel();
        let (usage, mut unsent_usage) = watch::channel(BTreeMap::new());
        tokio::spawn(async move {
            let mut line = format!("{GREETING}\n").into_bytes();
            line.extend(to_json_line(&KeeperEvent::Abilities(Ability::of_keeper())));
            while writer.write_all(&line).await.is_ok() {
                line = to_json_line(&tokio::select! {
                    Some(exit) = unsent_exits.recv() => KeeperEvent::Exited(exit),
                    Ok(()) = unsent_usage.changed() => {
                        KeeperEvent::Measured(unsent_usage.borrow_and_update().clone())
                    }
                    else => break,
                });
            }
        });
        Self {
            lines: BufReader::new(reader).split(b'\n'),
            stops_all_on_disconnect: false,
            exits,
            usage,
        }
    }

    /// Returns `None` when the agent has disconnected, perhaps in the middle of a line.
    async fn next_request(&mut self) -> Option<KeeperRequest> {
        loop {
            let line = self.lines.next_segment().await.ok()??;
            if let Ok(SessionRequest::StopAllWithAgent) = serde_json::from_slice(&line) {
                self.stops_all_on_disconnect = true;
                continue;
            }
            match KeeperRequest::parse(&line) {
                Ok(request) => return Some(request),
                Err(error) => tracing::warn!("skipping an order ({:?})", error.classify()),
            }
        }
    }

    fn send_exit(&self, exit: ExitReport) {
        let _ = self.exits.send(exit);
    }

    fn send_usage(&self, usage: BTreeMap<ContainerId, Usage>) {
        self.usage.send_replace(usage);
    }
}
