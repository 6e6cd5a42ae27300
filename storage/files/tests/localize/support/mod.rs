mod archives;
mod server;
#[path = "../../../../../cli/tests/cluster/support/skipping.rs"]
mod skipping;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use archives::{ArchiveMember, gzip, tar, zip};
use heddle_api::{ApplicationId, Base64, ClusterId, LocalFile, Visibility};
use heddle_files::{CacheLease, Error, Fault, Localizer, Owner, Settings};
use heddle_host::RealHost;
pub use server::{Reply, Server, ok, status};
use sha2::{Digest, Sha256};
pub use skipping::has_prerequisite;
use tempfile::TempDir;

/// Only a failing test ever waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Node {
    pub localizer: Localizer,
    settings: Settings,
    root: TempDir,
}

#[derive(Debug)]
pub struct Container {
    pub work: PathBuf,
    pub lease: CacheLease,
}

impl Node {
    pub fn new() -> Self {
        Self::with_settings(|_| {})
    }

    pub fn with_settings(adjust: impl FnOnce(&mut Settings)) -> Self {
        Self::in_folder(&std::env::temp_dir(), adjust)
    }

    pub fn in_folder(folder: &Path, adjust: impl FnOnce(&mut Settings)) -> Self {
        let root = tempfile::tempdir_in(folder).unwrap();
        set_mode(root.path(), 0o755);
        let mut settings = Settings::new(root.path().join("cache"));
        adjust(&mut settings);
        Self { localizer: Localizer::new(RealHost::shared(), settings.clone()), settings, root }
    }

    pub fn restart(&mut self) {
        self.localizer = Localizer::new(RealHost::shared(), self.settings.clone());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes a file on the node, and returns a request for it under the name `f`.
    pub fn local_file(&self, name: &str, content: impl AsRef<[u8]>) -> LocalFile {
        fs::write(self.path(name), content).unwrap();
        file_at_url(format!("file://{}", self.path(name).display()))
    }

    pub async fn start(&self, owner: &Owner, files: &[LocalFile]) -> Result<Container, Error> {
        let work = tempfile::tempdir_in(self.root.path()).unwrap().keep();
        let lease = self.localizer.localize(owner, files, &work).await?;
        Ok(Container { work, lease })
    }

    /// Localizes `file` for a container, and returns its content. The container's lease is then
    /// dropped.
    pub async fn read(&self, owner: &Owner, file: &LocalFile) -> String {
        self.start(owner, std::slice::from_ref(file)).await.unwrap().read(&file.name)
    }

    /// Asserts that localizing `file` fails through the task's fault, and returns the message.
    pub async fn localize_error(&self, file: LocalFile) -> String {
        let error = self.start(&application_owner(1), &[file]).await.unwrap_err();
        assert_eq!(error.fault, Fault::Task, "{error}");
        error.to_string()
    }

    pub async fn wait_for_cache_entries(&self, entries: usize) {
        let count = |folder| fs::read_dir(self.path(folder)).map_or(0, Iterator::count);
        wait_until(|| (count("cache/entries"), count("cache/scratch")) == (entries, 0)).await;
    }
}

impl Container {
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.work.join(name)).unwrap()
    }

    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.work.join(name)).unwrap().permissions().mode() & 0o7777
    }
}

/// Returns the owner of one of Ann's applications.
pub fn application_owner(sequence: u64) -> Owner {
    let application = ApplicationId { cluster: ClusterId(1), sequence };
    Owner {
        uploads: None,
        user: "ann".parse().unwrap(),
        application,
        account: None,
        credentials: Default::default(),
    }
}

pub fn file_at_url(url: impl ToString) -> LocalFile {
    LocalFile { name: "f".into(), url: Some(url.to_string()), ..LocalFile::default() }
}

pub fn shipped(name: &str, content: impl Into<Vec<u8>>) -> LocalFile {
    LocalFile { name: name.into(), content: Some(Base64(content.into())), ..LocalFile::default() }
}

pub fn public(file: LocalFile) -> LocalFile {
    LocalFile { visibility: Some(Visibility::Public), ..file }
}

pub fn as_archive(file: LocalFile) -> LocalFile {
    LocalFile { archive: true, ..file }
}

pub fn sha256(content: &str) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub async fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}
