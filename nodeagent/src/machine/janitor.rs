//! Clears away what ended containers leave, on a thread of its own.
//!
//! The files that a container was given go when it has ended, its work folder when its application
//! has, and its logs when they are too old or too many. The disk is the only record, so a new agent
//! takes stock and carries on.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, SystemTime};

use heddle_api::{ApplicationId, ContainerId};

use super::{Retention, holdings, removal};
use crate::folders::Folder;
use crate::logs::LogFolder;

/// How soon logs go once they are too old.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);

pub struct Janitor(Sender<Chore>);

pub enum Chore {
    /// The folders that earlier agents have left, and the applications that may still need theirs.
    TakeStock {
        ended: Vec<ContainerId>,
        live: BTreeSet<ApplicationId>,
    },
    Container(ContainerId),
    Application(ApplicationId),
}

struct Rounds {
    data_directory: PathBuf,
    retention: Retention,
    /// The oldest first.
    logs: VecDeque<Logs>,
    log_bytes: u64,
    /// The applications of which a work folder is left.
    with_work: BTreeSet<ApplicationId>,
    /// Those of them that have ended since the last round.
    ended: BTreeSet<ApplicationId>,
}

struct Logs {
    id: ContainerId,
    ended_at: SystemTime,
    bytes: u64,
}

impl Janitor {
    pub fn hire(data_directory: PathBuf, retention: Retention) -> io::Result<Self> {
        let (logs, log_bytes, with_work, ended) = Default::default();
        let rounds = Rounds { data_directory, retention, logs, log_bytes, with_work, ended };
        let (sender, chores) = channel();
        std::thread::Builder::new().name("janitor".into()).spawn(move || rounds.go(&chores))?;
        Ok(Self(sender))
    }

    pub fn ask(&self, chore: Chore) {
        self.0.send(chore).expect("the janitor works until it is dropped");
    }
}

pub fn folders_in(data_directory: &Path) -> Vec<ContainerId> {
    let entries = fs::read_dir(Folder::parent(data_directory)).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

impl Rounds {
    fn go(mut self, chores: &Receiver<Chore>) {
        loop {
            let first = match chores.recv_timeout(ROUND_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let waiting: Vec<_> = first.into_iter().chain(chores.try_iter()).collect();
            waiting.into_iter().for_each(|chore| self.take_on(chore));
            self.remove_ended_work();
            self.remove_old_logs();
        }
    }

    fn take_on(&mut self, chore: Chore) {
        match chore {
            Chore::TakeStock { ended, live } => {
                ended.into_iter().for_each(|id| self.tidy(id));
                self.logs.make_contiguous().sort_by_key(|logs| logs.ended_at);
                self.ended.extend(self.with_work.extract_if(.., |id| !live.contains(id)));
            }
            Chore::Container(id) => self.tidy(id),
            Chore::Application(id) => self.ended.extend(self.with_work.take(&id)),
        }
    }

    fn tidy(&mut self, id: ContainerId) {
        let folder = self.folder(id);
        for name in holdings::localized_in(&folder) {
            // The container may have moved or replaced it. Then it waits for the rest.
            let _ = removal::remove_with_empty_parents(&folder.work(), Path::new(&name));
        }
        let _ = fs::remove_file(folder.holdings());
        if fs::remove_dir(folder.work()).is_err_and(|it| it.kind() != io::ErrorKind::NotFound) {
            self.with_work.insert(id.application());
        }
        let Ok(logs) = LogFolder::open(&folder) else { return self.remove_logs(id) };
        let noted_at = fs::metadata(folder.status()).and_then(|about| about.modified());
        let (ended_at, bytes) =
            (noted_at.unwrap_or_else(|_| SystemTime::now()), logs.bytes_on_disk());
        self.logs.push_back(Logs { id, ended_at, bytes });
        self.log_bytes += bytes;
    }

    /// It lists the folders, so that an application's million containers take no memory meanwhile.
    fn remove_ended_work(&mut self) {
        let ended = std::mem::take(&mut self.ended);
        if !ended.is_empty() {
            let all = folders_in(&self.data_directory).into_iter();
            let theirs = all.filter(|id| ended.contains(&id.application()));
            theirs.map(|id| self.folder(id)).for_each(|folder| remove(&folder, [folder.work()]));
        }
    }

    fn remove_old_logs(&mut self) {
        let Retention { time, bytes, containers } = self.retention;
        while let Some(oldest) = self.logs.front()
            && (self.logs.len() > containers
                || self.log_bytes > bytes
                || oldest.ended_at.elapsed().is_ok_and(|age| age > time))
        {
            self.log_bytes -= oldest.bytes;
            self.remove_logs(oldest.id);
            self.logs.pop_front();
        }
    }

    fn remove_logs(&self, id: ContainerId) {
        let folder = self.folder(id);
        remove(&folder, [folder.logs(), folder.status()]);
    }

    fn folder(&self, id: ContainerId) -> Folder {
        Folder::of(&self.data_directory, id)
    }
}

/// The folder itself goes with the last of its parts.
fn remove<const N: usize>(folder: &Folder, parts: [PathBuf; N]) {
    for path in parts {
        if let Err(error) = removal::remove(&path) {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
    let _ = fs::remove_dir(folder.path());
}
