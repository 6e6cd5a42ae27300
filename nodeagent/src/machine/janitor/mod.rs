//! Removes the files of ended containers, on a thread of its own.
//!
//! A work folder with outputs that the file store has not taken stays for as long as the container's logs.
//! Otherwise a container's localized files are removed when it ends, its work folder and its application's
//! folder when the application ends, and its logs when they have been aggregated and exceed the retention. The disk is the only
//! record, so a new agent scans it and carries on. When the disk is low, logs are removed early,
//! and so are the work folders of an application that has filled it.

mod retained;
#[cfg(test)]
mod tests;
mod unaggregated;
mod work_folders;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use heddle_api::{ApplicationId, ContainerId, UserName};

use self::retained::RetainedLogs;
use self::unaggregated::UnaggregatedLogs;
use self::work_folders::WorkFolders;
use super::aggregation::SharedUploadQueue;
use super::disk_space::DiskSpace;
use super::{LogRetention, MachineSettings, allocation, removal};
use crate::application_folder::ApplicationFolder;
use crate::folders::{ContainerFolder, list_container_folders};
use crate::logs::{self, LogFolder};

/// The longest time between two rounds of clean-up, and so the delay in removing expired logs.
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// How long the disk must stay low before anything is removed early. The delay lets the keeper
/// first stop a running container that fills the disk, which frees the space.
const LOW_DISK_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Janitor(Sender<JanitorRequest>);

pub enum JanitorRequest {
    /// The folders that earlier agents have left, and the applications that may still need theirs.
    Resume {
        ended: Vec<ContainerId>,
        live: BTreeSet<ApplicationId>,
    },
    /// The user is unknown for a container that an earlier agent started.
    ContainerReleased(ContainerId, Option<UserName>),
    LogsAggregated(Vec<ContainerId>),
    ApplicationEnded(ApplicationId),
}

struct JanitorWorker {
    data_directory: PathBuf,
    retention: LogRetention,
    /// The logs that await aggregation, or `None` if logs are not aggregated.
    unaggregated: Option<UnaggregatedLogs>,
    retained: RetainedLogs,
    /// The logs that could not be measured for lack of descriptors or memory, with their users.
    unmeasured: BTreeMap<ContainerId, UserName>,
    work_folders: WorkFolders,
    /// The applications that have ended since the last round.
    ended_applications: BTreeSet<ApplicationId>,
    /// False after a search that evicted nothing, so that a disk which stays full is not searched
    /// in every round.
    has_work_to_evict: bool,
    /// The last ended container of each service instance, by application and instance name.
    last_runs: BTreeMap<(ApplicationId, String), ContainerId>,
}

struct EndedLogs {
    id: ContainerId,
    ended_at: SystemTime,
    bytes: u64,
}

impl Janitor {
    pub fn spawn(settings: &MachineSettings, queue: Option<SharedUploadQueue>) -> io::Result<Self> {
        let MachineSettings { ref data_directory, retention, log_bytes_max, .. } = *settings;
        let mut worker = JanitorWorker::new(data_directory.clone(), retention, log_bytes_max);
        worker.unaggregated = queue.map(UnaggregatedLogs::new);
        let (free_mb_min, (sender, requests)) =
            (settings.health_checks.disk_free_mb_min, channel());
        let thread = std::thread::Builder::new().name("janitor".into());
        thread.spawn(move || worker.run(&requests, free_mb_min))?;
        Ok(Self(sender))
    }

    pub fn send(&self, request: JanitorRequest) {
        self.0.send(request).expect("the janitor works until it is dropped");
    }
}

impl JanitorWorker {
    fn new(data_directory: PathBuf, retention: LogRetention, log_bytes_max: u64) -> Self {
        let folder_bytes_max = logs::folder_bytes_max(log_bytes_max).min(retention.bytes);
        Self {
            data_directory,
            retention,
            unaggregated: None,
            retained: RetainedLogs::new(folder_bytes_max),
            unmeasured: BTreeMap::new(),
            work_folders: WorkFolders::default(),
            ended_applications: BTreeSet::new(),
            has_work_to_evict: false,
            last_runs: BTreeMap::new(),
        }
    }

    fn run(mut self, requests: &Receiver<JanitorRequest>, free_mb_min: u64) {
        let (disk, mut low_since) = (ContainerFolder::root(&self.data_directory), None);
        loop {
            let first = match requests.recv_timeout(ROUND_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            self.measure_logs_again();
            let round: Vec<_> = first.into_iter().chain(requests.try_iter()).collect();
            round.into_iter().for_each(|request| self.handle_request(request));
            self.remove_ended_work();
            self.remove_ended_application_folders();
            self.remove_old_logs();
            let scarce = || DiskSpace::free_on_file_system(&disk)?.low_amount(free_mb_min);
            low_since = scarce().map(|_| low_since.unwrap_or_else(Instant::now));
            if low_since.is_some_and(|since| since.elapsed() >= LOW_DISK_GRACE) {
                if let Some((amount, used)) = scarce().zip(DiskSpace::used_on_file_system(&disk)) {
                    self.evict_largest_work(amount, used);
                }
                self.remove_logs_for_space(|| scarce().is_some());
            }
        }
    }

    fn handle_request(&mut self, request: JanitorRequest) {
        match request {
            JanitorRequest::Resume { ended, live } => {
                ended.into_iter().for_each(|id| self.on_container_ended(id, None));
                self.retained.sort();
                self.work_folders.end_applications_except(&live);
            }
            // An exit can be reported, and so released, more than once.
            JanitorRequest::ContainerReleased(id, _)
                if self.retained.contains(id) || self.unmeasured.contains_key(&id) => {}
            JanitorRequest::ContainerReleased(id, _)
                if self.unaggregated.as_ref().is_some_and(|it| it.contains(id)) => {}
            // The servers wait for a list of logs even from a container that was stopped before it had a folder.
            JanitorRequest::ContainerReleased(id, user)
                if self.unaggregated.is_some() && !self.folder(id).path().exists() =>
            {
                self.keep_logs(id, user.unwrap_or_else(UserName::anonymous), 0)
            }
            JanitorRequest::ContainerReleased(id, user) => self.on_container_ended(id, user),
            JanitorRequest::LogsAggregated(ids) => {
                ids.into_iter().for_each(|id| self.on_aggregated(id))
            }
            JanitorRequest::ApplicationEnded(id) => {
                self.last_runs.retain(|(application, _), _| *application != id);
                self.work_folders.end_application(id);
                self.ended_applications.insert(id);
            }
        }
    }

    fn on_container_ended(&mut self, id: ContainerId, user: Option<UserName>) {
        let folder = self.folder(id);
        let work = folder.work();
        let work = work.strip_prefix(folder.path()).expect("the work folder is in the container's");
        let has_outputs = folder.outputs_file().exists();
        for name in allocation::localized_files(&folder).into_iter().filter(|_| !has_outputs) {
            // If the container has moved or replaced the file, it is removed with the work folder.
            let _ = removal::remove_with_empty_parents(
                folder.path(),
                &PathBuf::from_iter(work.join(name).components()),
            );
        }
        let _ = fs::remove_file(folder.allocation_file());
        let _ = fs::remove_file(folder.token_file());
        let _ = fs::remove_dir_all(folder.secrets());
        let _ = fs::remove_file(folder.host_file());
        if let Err(error) = removal::remove(&folder.image_scratch()) {
            tracing::warn!("cannot remove what {id} wrote to its image: {error}");
        }
        folder.account_files().iter().for_each(|(_, copy)| drop(fs::remove_file(copy)));
        self.remove_earlier_run(id, &folder);
        if fs::remove_dir(folder.work()).is_err_and(|it| it.kind() != io::ErrorKind::NotFound)
            || folder.instance_file().exists()
        {
            self.work_folders.add(id);
        }
        // Even a container that leaves no work folder may have filled its application's folder.
        self.has_work_to_evict = true;
        self.on_measured(id, user.unwrap_or_else(UserName::anonymous), measure_logs(&folder));
    }

    fn measure_logs_again(&mut self) {
        for (id, user) in std::mem::take(&mut self.unmeasured) {
            self.on_measured(id, user, measure_logs(&self.folder(id)));
        }
    }

    fn on_measured(&mut self, id: ContainerId, user: UserName, bytes: io::Result<u64>) {
        let bytes = bytes.or_else(|error| {
            if logs::is_transient(&error) || error.kind() == io::ErrorKind::NotFound {
                return Err(error);
            }
            self.discard_unmeasurable_logs(id, &error)
        });
        match bytes {
            Ok(bytes) => self.keep_logs(id, user, bytes),
            Err(error) if logs::is_transient(&error) => drop(self.unmeasured.insert(id, user)),
            Err(_) => self.remove_logs(id),
        }
    }

    /// Logs that cannot be measured could be of any size, so all but stdout and stderr are removed
    /// at once. Returns the size of the rest.
    fn discard_unmeasurable_logs(&self, id: ContainerId, why: &io::Error) -> io::Result<u64> {
        let folder = self.folder(id);
        let bytes = remove_all_but_streams(&folder).and_then(|()| measure_logs(&folder));
        let kept = match &bytes {
            Err(error) if !logs::is_transient(error) => "",
            _ => ", except for stdout and stderr",
        };
        tracing::warn!("the logs of {id} cannot be measured, and are removed{kept}: {why}");
        if let Some(waiting) = &self.unaggregated
            && !folder.aggregated_marker().exists()
        {
            waiting.count_discarded();
        }
        bytes
    }

    fn keep_logs(&mut self, id: ContainerId, user: UserName, bytes: u64) {
        let folder = self.folder(id);
        let noted_at = fs::metadata(folder.status_file()).and_then(|metadata| metadata.modified());
        let ended_at = noted_at.unwrap_or_else(|_| SystemTime::now());
        match &mut self.unaggregated {
            Some(waiting) if !folder.aggregated_marker().exists() => {
                waiting.add(EndedLogs { id, ended_at, bytes }, user)
            }
            _ => self.retained.add(EndedLogs { id, ended_at, bytes }),
        }
    }

    /// Keeps the work folder of only the last ended run of each instance, as a service may never
    /// end.
    fn remove_earlier_run(&mut self, id: ContainerId, folder: &ContainerFolder) {
        let Ok(instance) = fs::read_to_string(folder.instance_file()) else { return };
        let last = self.last_runs.entry((id.application(), instance)).or_insert(id);
        if *last != id {
            let earlier = ContainerFolder::new(
                &self.data_directory,
                id.min(std::mem::replace(last, id.max(*last))),
            );
            remove_parts(&earlier, [earlier.work(), earlier.instance_file()]);
        }
    }

    fn on_aggregated(&mut self, id: ContainerId) {
        if let Some(logs) = self.unaggregated.as_mut().and_then(|waiting| waiting.take(id)) {
            // If the marker cannot be written, the next agent sends the logs again, which is
            // harmless.
            let _ = fs::File::create(self.folder(id).aggregated_marker());
            self.retained.add(logs);
        }
    }

    fn remove_ended_work(&mut self) {
        for id in self.work_folders.take_ended(|| list_container_folders(&self.data_directory)) {
            let folder = self.folder(id);
            if !folder.outputs_file().exists() {
                remove_parts(&folder, [folder.work(), folder.instance_file()]);
            }
        }
    }

    fn remove_ended_application_folders(&mut self) {
        let ended = std::mem::take(&mut self.ended_applications);
        if !ended.is_empty() {
            let folders = ApplicationFolder::list(&self.data_directory);
            folders.iter().filter(|it| ended.contains(&it.application)).for_each(|it| it.remove());
        }
    }

    fn remove_old_logs(&mut self) {
        self.remove_unaggregated_while("too many are waiting", |worker, it| {
            it.next_over_bounds(&worker.retention, Instant::now())
        });
        while let Some(id) = self.retained.take_excess(&self.retention) {
            self.remove_logs(id);
        }
    }

    fn remove_logs_for_space(&mut self, is_short: impl Fn() -> bool) {
        while !self.retained.is_empty()
            && is_short()
            && let Some(id) = self.retained.take_for_space()
        {
            self.remove_logs(id);
        }
        self.remove_unaggregated_while("the disk is short of room", |_, it| {
            is_short().then(|| it.next_past_grace())?
        });
    }

    /// Finds the application whose ended containers' work folders are largest, and removes those
    /// folders if they exceed a quarter of what is `used` on the disk. A full node gets no
    /// containers, so that application might otherwise never end. The application's own folder
    /// counts and is removed too, unless one of its containers still runs here.
    fn evict_largest_work(&mut self, amount: fn(DiskSpace) -> u64, used: DiskSpace) {
        if !std::mem::take(&mut self.has_work_to_evict) {
            return;
        }
        let mut by_application = BTreeMap::<ApplicationId, (u64, Vec<ContainerFolder>)>::new();
        let mut shared = ApplicationFolder::list(&self.data_directory);
        for id in list_container_folders(&self.data_directory) {
            let folder = self.folder(id);
            let is_waiting = self.unaggregated.as_ref().is_some_and(|it| it.contains(id));
            if is_waiting || self.retained.contains(id) || folder.has_only_work() {
                let (taken, folders) = by_application.entry(id.application()).or_default();
                *taken += amount(DiskSpace::used_by_folder(&folder.work()));
                folders.push(folder);
            } else {
                shared.retain(|it| it.application != id.application());
            }
        }
        for folder in &shared {
            by_application.entry(folder.application).or_default().0 +=
                amount(DiskSpace::used_by_folder(&folder.path));
        }
        let largest = by_application.into_iter().max_by_key(|(_, (taken, _))| *taken);
        if let Some((id, (_, folders))) =
            largest.filter(|(_, (taken, _))| *taken > amount(used) / 4)
        {
            tracing::warn!(
                "{id} has filled the disk, so the work of its ended containers is removed early"
            );
            folders.iter().for_each(|folder| remove_parts(folder, [folder.work()]));
            shared.iter().filter(|it| it.application == id).for_each(|it| it.remove());
            self.has_work_to_evict = true;
        }
    }

    /// Removes logs that have not been aggregated, for as long as `next` returns a container.
    fn remove_unaggregated_while(
        &mut self,
        why: &str,
        next: impl Fn(&Self, &UnaggregatedLogs) -> Option<ContainerId>,
    ) {
        while let Some(id) = self.unaggregated.as_ref().and_then(|waiting| next(self, waiting)) {
            tracing::warn!("the logs of {id} are removed before they were aggregated: {why}");
            self.unaggregated.as_mut().and_then(|waiting| waiting.take(id));
            self.remove_logs(id);
        }
    }

    fn remove_logs(&self, id: ContainerId) {
        let folder = self.folder(id);
        if folder.outputs_file().exists() {
            remove_parts(&folder, [folder.work(), folder.outputs_file()]);
        }
        remove_parts(&folder, [folder.logs(), folder.status_file(), folder.aggregated_marker()]);
    }

    fn folder(&self, id: ContainerId) -> ContainerFolder {
        ContainerFolder::new(&self.data_directory, id)
    }
}

fn measure_logs(folder: &ContainerFolder) -> io::Result<u64> {
    LogFolder::open(folder)?.bytes_on_disk()
}

fn remove_all_but_streams(folder: &ContainerFolder) -> io::Result<()> {
    // A link in the folder's place would lead to files that are not the container's logs.
    if !fs::symlink_metadata(folder.logs())?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    for entry in fs::read_dir(folder.logs())? {
        let entry = entry?;
        let is_stream = entry.file_name().to_str().is_some_and(logs::is_stream_segment);
        if !is_stream || !entry.file_type()?.is_file() {
            removal::remove(&entry.path())?;
        }
    }
    Ok(())
}

/// Removes `parts`, and then the container's folder if that is now empty.
fn remove_parts<const N: usize>(folder: &ContainerFolder, parts: [PathBuf; N]) {
    for path in parts {
        if let Err(error) = removal::remove(&path) {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
    let _ = fs::remove_dir(folder.path());
}
