//! Copies containers' output to this process's stdout and stderr.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use heddle_api::client::{Client, LogChunk};
use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{
    Application, ApplicationId, ApplicationQuery, Code, Container, ContainerFilter, ContainerId,
    ExitStatus, LogQuery, LogStream, Wait, quoted,
};
use indicatif::ProgressBar;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::log_wakeups::LogWakeups;
use crate::cli::{output, streams};

/// Long polls are short, so that idle logs share the connections when there are more logs than
/// connections.
const LONG_POLL: Wait = Wait(Duration::from_secs(2));
/// Events soon replace most long polls, so few connections are opened at first. Each long poll that
/// ends idle allows one more.
const LONG_POLLS_MIN: usize = 16;
const LONG_POLLS_MAX: usize = 128;
/// Reads that do not wait have connections of their own, so that no long poll delays them. A read from a
/// dead node takes seconds, so each of these has this many: the reads of watched containers, those of
/// other containers, and those that have found their node unreachable.
const READS_MAX: usize = 16;
/// A file other than stdout and stderr can change without an event.
const FILE_POLL_INTERVAL: Duration = Duration::from_secs(10);
const CONTAINERS_AT_ONCE_MAX: usize = 10_000;
const PIECE_BYTES_MAX: u64 = 1 << 20;
/// A longer line is broken up, so that a task without newlines cannot use up memory.
const LINE_BYTES_MAX: usize = 1 << 20;
/// The first read of a log's last lines takes this much. Each further read takes eight times more.
const TAIL_BYTES_MIN: u64 = 16 << 10;
const TAIL_BYTES_MAX: u64 = 64 << 20;
const NODE_RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long an unreachable node is retried for the log of an ended container. For a running
/// container there is no limit.
const NODE_RETRY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args, Clone)]
pub struct LineStyle {
    /// Start each line with its task's index, and with its ask's name if a master asked for the
    /// container
    #[arg(long)]
    prefix: bool,
}

#[derive(Clone)]
pub struct LogPrinter {
    pub client: Client,
    pub streams: &'static [LogStream],
    /// If set, this file of each container's log folder is printed to stdout, and no stream is.
    pub file: Option<String>,
    /// If true, printing continues until each container has ended.
    pub follow: bool,
    /// If set, only this many of the lines that each log already has are printed.
    pub tail_lines: Option<usize>,
    /// True if several tasks share the output, so that only whole lines may be written.
    pub shared: bool,
    pub bar: ProgressBar,
    style: LineStyle,
    long_polls: Arc<Semaphore>,
    long_polls_allowed: Arc<AtomicUsize>,
    watched_reads: Arc<Semaphore>,
    unwatched_reads: Arc<Semaphore>,
    retries: Arc<Semaphore>,
    wakeups: Arc<LogWakeups>,
    terminal: Arc<Mutex<()>>,
    missed_output: Arc<AtomicBool>,
}

impl LogPrinter {
    pub fn new(client: Client, style: LineStyle) -> Self {
        Self {
            client,
            streams: LogStream::ALL,
            file: None,
            follow: true,
            tail_lines: None,
            shared: false,
            bar: ProgressBar::hidden(),
            style,
            long_polls: Arc::new(Semaphore::new(LONG_POLLS_MIN)),
            long_polls_allowed: Arc::new(LONG_POLLS_MIN.into()),
            watched_reads: Arc::new(Semaphore::new(READS_MAX)),
            unwatched_reads: Arc::new(Semaphore::new(READS_MAX)),
            retries: Arc::new(Semaphore::new(READS_MAX)),
            wakeups: Arc::default(),
            terminal: Arc::default(),
            missed_output: Arc::default(),
        }
    }

    /// True if some output could not be fetched, and the command should therefore fail.
    pub fn has_missed_output(&self) -> bool {
        self.missed_output.load(Ordering::Relaxed)
    }

    /// Runs `show` with exclusive use of the terminal. It runs on another thread, so that a slow
    /// reader of the output does not delay the handling of Ctrl-C.
    async fn with_terminal<T: Send + 'static>(
        &self,
        show: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let _lock = self.terminal.lock().await;
        Ok(tokio::task::spawn_blocking(show).await?)
    }

    /// Prints the logs of an application's containers, or of one task's containers, and returns the
    /// application's last state. `on_update` is called with each state, and returns a function that
    /// displays it.
    pub async fn application<Show: FnOnce() + Send + 'static>(
        &self,
        id: ApplicationId,
        task_index: Option<u32>,
        mut on_update: impl FnMut(&Application) -> Show,
    ) -> Result<Application> {
        let mut filter = ContainerFilter {
            task_index,
            limit: Some(PAGE_ITEMS_MAX),
            ..ContainerFilter::default()
        };
        let mut query = ApplicationQuery::default();
        let (mut printing, mut listed, mut seen) = (JoinSet::new(), 0, 0);
        let mut tail_lines = self.tail_lines;
        let concurrency_max = if self.follow { CONTAINERS_AT_ONCE_MAX } else { 1 };
        loop {
            let application = tokio::select! {
                application = self.client.application(id, &query) => application?,
                Err(error) = until_one_fails(&mut printing) => return Err(error),
            };
            self.with_terminal(on_update(&application)).await?;
            while listed < application.containers {
                let page = self.client.containers(id, &filter).await?;
                filter.cursor = page.items.last().map(|last| last.id).or(filter.cursor);
                match page.next {
                    Some(next) => filter.cursor = Some(next.parse::<ContainerId>()?),
                    None => listed = application.containers,
                }
                for container in page.items {
                    while printing.len() >= concurrency_max {
                        printing.join_next().await.transpose()?.transpose()?;
                    }
                    seen += 1;
                    let printer = Self { tail_lines, ..self.clone() };
                    printing.spawn(async move { printer.container(&container).await });
                }
            }
            // All the lines of a container that starts later are new.
            tail_lines = None;
            if application.state.has_ended() || !self.follow {
                until_one_fails(&mut printing).await?;
                if task_index.is_none() && seen < application.containers {
                    let missed = application.containers - seen;
                    let gap = format!("{missed} containers ended too long ago to be shown");
                    // A service is expected to outlive the history of its earlier containers.
                    self.report_missing_output(gap, application.service.is_none()).await?;
                }
                return Ok(application);
            }
            query =
                ApplicationQuery { wait: Some(LONG_POLL), revision: Some(application.revision) };
        }
    }

    pub async fn container(&self, container: &Container) -> Result<()> {
        if let Some(name) = &self.file {
            return self.file(container, name).await;
        }
        let streams = self.streams.iter().map(|&stream| self.stream(container, stream));
        futures_util::future::try_join_all(streams).await.map(drop)
    }

    async fn stream(&self, container: &Container, stream: LogStream) -> Result<()> {
        let mut wakeup = self.wakeups.subscribe(container.id, self.name_of(stream));
        let Some(offset) = self.first_offset(container.id, stream).await? else { return Ok(()) };
        let mut query = LogQuery { offset, limit: Some(PIECE_BYTES_MAX), ..LogQuery::default() };
        let (mut unwritten, mut seems_caught_up) = (Vec::new(), false);
        let mut may_have_ended = container.finished_at.is_some();
        loop {
            let is_watched = wakeup.before_read();
            query.wait = (self.follow && !is_watched && !may_have_ended).then_some(LONG_POLL);
            // A container that ceases to be watched has usually ended, so the next read need not wait.
            may_have_ended = is_watched;
            if self.long_polls.available_permits() == 0 {
                self.listen_for_events(container);
            }
            let piece = tokio::select! {
                piece = self.fetch(container.id, stream, &query, is_watched) => piece?,
                () = wakeup.until_watched(), if !is_watched => continue,
            };
            let Some(piece) = piece else { break };
            if piece.dropped > 0 {
                self.write(container, stream, &mut unwritten, true).await?;
                let (count, id, name) = (piece.dropped, container.id, self.name_of(stream));
                let gap = format!(
                    "{count} bytes of the {name} of {id} are gone: the file store was short of room, or the \
                     node dropped them before it could send them"
                );
                self.report_missing_output(gap, true).await?;
            }
            unwritten.extend_from_slice(&piece.bytes);
            self.write(container, stream, &mut unwritten, false).await?;
            query.offset = piece.next_offset;
            let is_caught_up = (piece.bytes.len() as u64) < PIECE_BYTES_MAX;
            // A short piece may also end at a gap, which only the next read shows.
            let was_caught_up = std::mem::replace(&mut seems_caught_up, is_caught_up);
            let has_no_more =
                piece.dropped == 0 && is_caught_up && (was_caught_up || piece.bytes.is_empty());
            if piece.complete || (!self.follow && has_no_more) {
                break;
            }
            if is_watched && is_caught_up {
                let patience = if self.file.is_some() { FILE_POLL_INTERVAL } else { Duration::MAX };
                let _ = timeout(patience, wakeup.until_changed()).await;
            } else if piece.bytes.is_empty() && query.wait.is_some() {
                self.listen_for_events(container);
                if self.long_polls_allowed.fetch_add(1, Ordering::Relaxed) < LONG_POLLS_MAX {
                    self.long_polls.add_permits(1);
                }
            }
        }
        self.write(container, stream, &mut unwritten, true).await
    }

    /// Finds the offset from which a log is printed. Returns `None` if the log is unavailable.
    async fn first_offset(&self, id: ContainerId, stream: LogStream) -> Result<Option<u64>> {
        let Some(lines) = self.tail_lines else { return Ok(Some(0)) };
        let mut tail = TAIL_BYTES_MIN;
        loop {
            let query = LogQuery { tail: Some(tail), ..LogQuery::default() };
            let Some(piece) = self.fetch(id, stream, &query, false).await? else { return Ok(None) };
            let length = piece.bytes.len() as u64;
            match length_of_last_lines(&piece.bytes, lines) {
                Some(wanted) => return Ok(Some(piece.next_offset - wanted as u64)),
                None if length < tail => return Ok(Some(0)),
                None if tail >= TAIL_BYTES_MAX => return Ok(Some(piece.next_offset - length)),
                None => tail *= 8,
            }
        }
    }

    /// Events take the place of long polls once a log is idle, or the logs outnumber the connections.
    /// A short job so needs no stream of events.
    fn listen_for_events(&self, container: &Container) {
        let task_index = (!self.shared).then_some(container.task_index);
        self.wakeups.listen(&self.client, container.id.application(), task_index);
    }

    fn name_of(&self, stream: LogStream) -> &str {
        self.file.as_deref().unwrap_or(stream.as_str())
    }

    /// Prints the file to stdout. Often only some of an application's containers write a file, so
    /// one that lacks it is skipped with a note.
    async fn file(&self, container: &Container, name: &str) -> Result<()> {
        let will_not_appear = container.finished_at.is_some() || !self.follow;
        if will_not_appear && let Ok(files) = self.client.log_files(container.id).await {
            let names = Vec::from_iter(files.items.iter().map(|file| file.name.as_str()));
            if !names.contains(&name) {
                let (id, names) = (container.id, names.join(", "));
                let note = format!("{id} has no log {}, but has: {names}", quoted(name));
                return self.report_missing_output(note, !self.shared).await;
            }
        }
        self.stream(container, LogStream::Stdout).await
    }

    /// Fetches the next piece of a log. Returns `None` if the rest of the log is unavailable.
    async fn fetch(
        &self,
        id: ContainerId,
        stream: LogStream,
        query: &LogQuery,
        is_watched: bool,
    ) -> Result<Option<LogChunk>> {
        let mut ended_seen_at = None;
        let mut connections = match query.wait {
            Some(_) => &self.long_polls,
            None if is_watched => &self.watched_reads,
            None => &self.unwatched_reads,
        };
        let without_wait = LogQuery { wait: None, ..*query };
        let mut query = query;
        loop {
            let connection = connections.acquire().await?;
            let piece = match &self.file {
                Some(name) => self.client.log_file(id, name, query).await,
                None => self.client.log(id, stream, query).await,
            };
            let error = match piece {
                Ok(piece) => return Ok(Some(piece)),
                Err(error) => error,
            };
            use Code::{
                Internal, LogStoreFailed, LogsGone, NodeUnreachable, Overloaded, UnknownContainer,
            };
            let code = error.code().filter(|code| {
                matches!(
                    code,
                    NodeUnreachable
                        | LogsGone
                        | UnknownContainer
                        | LogStoreFailed
                        | Overloaded
                        | Internal
                )
            });
            let Some(code) = code else { return Err(error.into()) };
            let status = self
                .client
                .container(id)
                .await
                .map_or(Some(ExitStatus::SUCCESS), |container| container.exit_status);
            drop(connection);
            // A negative status means that the cluster ended this run. The task may have run again,
            // so missing output from this run does not fail the command.
            let is_failure = status.is_none_or(|status| status.0 >= 0);
            let node_may_return = status.is_none()
                || ended_seen_at.get_or_insert_with(Instant::now).elapsed() < NODE_RETRY_TIMEOUT;
            match code {
                NodeUnreachable if self.follow && is_failure && node_may_return => {
                    (connections, query) = (&self.retries, &without_wait);
                    sleep(NODE_RETRY_PAUSE).await
                }
                LogsGone if !is_failure => return Ok(None),
                _ => {
                    let gap = format!("the {} of {id} is cut short: {error}", self.name_of(stream));
                    return self.report_missing_output(gap, is_failure).await.map(|()| None);
                }
            }
        }
    }

    /// Tells the user about missing output. With `is_failure`, the command will fail.
    async fn report_missing_output(&self, text: String, is_failure: bool) -> Result<()> {
        self.missed_output.fetch_or(is_failure, Ordering::Relaxed);
        let bar = self.bar.clone();
        self.with_terminal(move || bar.suspend(|| output::note(text))).await
    }

    /// Writes `unwritten` and removes it from the buffer. If only whole lines may be written, an
    /// unfinished line stays in the buffer, unless `last` is set or the line is too long.
    async fn write(
        &self,
        container: &Container,
        stream: LogStream,
        unwritten: &mut Vec<u8>,
        last: bool,
    ) -> Result<()> {
        let mut text = Vec::new();
        if self.shared || self.style.prefix {
            let whole = match unwritten.iter().rposition(|&byte| byte == b'\n') {
                _ if last => unwritten.len(),
                Some(newline) => newline + 1,
                None if unwritten.len() > LINE_BYTES_MAX => unwritten.len(),
                None => 0,
            };
            for line in unwritten.drain(..whole).as_slice().split_inclusive(|&byte| byte == b'\n') {
                if self.style.prefix {
                    write!(text, "[{}] ", output::task(container))?;
                }
                text.extend(line.strip_suffix(b"\n").unwrap_or(line).iter().chain(b"\n"));
            }
        } else {
            text.append(unwritten);
        }
        if text.is_empty() {
            return Ok(());
        }
        let write = move || match stream {
            LogStream::Stdout => streams::stdout().write_all(&text),
            LogStream::Stderr => streams::stderr().write_all(&text),
        };
        let bar = self.bar.clone();
        Ok(self.with_terminal(move || bar.suspend(write)).await??)
    }
}

/// The length of the last `lines` lines of `text`. `None` unless a newline comes before the first of
/// them, since only that shows where the line begins.
fn length_of_last_lines(text: &[u8], lines: usize) -> Option<usize> {
    let pieces = text.split_inclusive(|&byte| byte == b'\n').rev();
    let length = pieces.take(lines).map(<[u8]>::len).sum();
    (length < text.len()).then_some(length)
}

/// Returns the first error of the tasks in `printing`, or `Ok` when all have finished.
async fn until_one_fails(printing: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(printed) = printing.join_next().await {
        printed??;
    }
    Ok(())
}
