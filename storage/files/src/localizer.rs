//! The localizer, which puts a container's files in its work folder, by way of the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::limits::STORED_FILE_BYTES_MAX;
use heddle_api::{ApplicationId, LocalFile, UserName, Visibility, quoted};
use heddle_host::SharedHost;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use crate::account::Account;
use crate::archive::{self, Selection, UnpackLimits};
use crate::blocking::{self, Cancellation};
use crate::cache::{Cache, CacheLease, DraftEntry, EntryMetadata, FetchQueues, PinnedEntry};
use crate::disk_space::SpaceChecker;
use crate::error::{DiskErrorExt, Error, Result};
use crate::hadoop::{Credentials, Identity, Session};
use crate::limits::*;
use crate::permits::{FairPermit, FairPermits};
use crate::source::{
    FetchOutcome, FetchRequest, FileSource, SourceVersion, UploadSource, file_name,
};
use crate::web::Client;
use crate::work_folder::{PreparedFile, WorkFolder};
use crate::writer::{FileRequirements, hex};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The cache's own folder. Files are linked from it only within one file system.
    pub directory: PathBuf,
    /// The cache's size limit. Leased files stay even when they take the cache over the limit.
    pub cache_bytes_max: u64,
    /// The largest size of a fetched file, and also of what an archive unpacks to.
    pub file_bytes_max: u64,
    pub archive_entries_max: u64,
    /// The space to leave free on the disk. Keep it above the threshold that makes the node
    /// unhealthy.
    pub reserve_bytes: u64,
    pub stall_timeout: Duration,
    /// The folder of `core-site.xml` and `hdfs-site.xml`, which are read for each container that
    /// needs them.
    pub hadoop_conf: Option<PathBuf>,
}

/// The user, application and account that a container belongs to.
#[derive(Debug, Clone)]
pub struct Owner {
    pub user: UserName,
    pub application: ApplicationId,
    /// `None` if containers run as the agent's own user.
    pub account: Option<Account>,
    pub credentials: Credentials,
    /// `None` where there is no file store to fetch from.
    pub uploads: Option<Arc<dyn UploadSource>>,
}

/// Fetches and caches containers' files. Each agent has one localizer, and clones share its cache.
#[derive(Clone)]
pub struct Localizer(Arc<Shared>);

struct Shared {
    settings: Settings,
    client: Client,
    cache: Arc<OnceCell<Arc<Cache>>>,
    fetch_queues: FetchQueues,
    permits: FairPermits,
}

impl Settings {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            cache_bytes_max: CACHE_BYTES_DEFAULT,
            file_bytes_max: FILE_BYTES_MAX,
            archive_entries_max: ARCHIVE_ENTRIES_MAX,
            reserve_bytes: RESERVE_BYTES_DEFAULT,
            stall_timeout: STALL_TIMEOUT,
            hadoop_conf: None,
        }
    }
}

impl Localizer {
    /// Removes the drafts of an earlier run in the background. No cache is created until a
    /// container needs one.
    pub fn new(host: SharedHost, settings: Settings) -> Self {
        let localizer = Self(Arc::new(Shared {
            client: Client::new(host).with_stall_timeout(settings.stall_timeout),
            settings,
            cache: Arc::default(),
            fetch_queues: FetchQueues::default(),
            permits: FairPermits::new(FETCHES_MAX, FETCHES_PER_USER_MAX),
        }));
        localizer.with_existing_cache(|_| ());
        localizer
    }

    /// Puts `files` in the folder `work`. Keep the lease until the container has ended. If `files`
    /// is empty, the call returns immediately without any I/O.
    ///
    /// `work` must exist and still belong to the agent. If the owner has an account, chown `work`
    /// to it afterwards, but nothing inside `work`: some of those files are the cache's. After a
    /// failure or a cancellation `work` may hold some of the files, so another call needs a new
    /// folder.
    pub async fn localize(
        &self,
        owner: &Owner,
        files: &[LocalFile],
        work: &Path,
    ) -> Result<CacheLease> {
        if files.is_empty() {
            return Ok(CacheLease::default());
        }
        let room = SpaceChecker::new(self.0.settings.reserve_bytes, self.0.cache.clone());
        let session = Arc::new(self.0.session_for(owner));
        let fetches: Vec<_> = files
            .iter()
            .map(|file| self.0.prepare_with_name(owner, file, &room, &session))
            .collect();
        let fetches = stream::iter(fetches).buffer_unordered(FETCHES_PER_CONTAINER_MAX);
        let files = fetches.try_collect().await?;
        let account = owner.account.clone().filter(Account::is_isolated_from_agent);
        let work = WorkFolder { path: work.to_owned(), account, space: room };
        blocking::run(&self.0.client.host, move |cancellation| work.fill(files, cancellation)).await
    }

    /// Restores a lease after a restart, from its [`CacheLease::names`]. Entries that have left the
    /// cache are skipped, since the container keeps its files regardless.
    pub async fn restore_lease(&self, names: &[String]) -> CacheLease {
        if names.is_empty() {
            return CacheLease::default();
        }
        let Ok(cache) = self.0.cache().await else { return CacheLease::default() };
        CacheLease(names.iter().filter_map(|name| cache.pin_by_name(name)).collect())
    }

    /// Evicts the entries that only this application could use. Without this call they stay until
    /// the cache is full.
    pub fn evict_application(&self, application: ApplicationId) {
        self.with_existing_cache(move |cache| cache.evict_application(application));
    }

    /// Runs `work` now if the cache is open, or in the background if an earlier run has left a
    /// cache on disk. Otherwise does nothing.
    fn with_existing_cache(&self, work: impl FnOnce(&Cache) + Send + 'static) {
        if let Some(cache) = self.0.cache.get() {
            return work(cache);
        }
        let (shared, directory) = (self.0.clone(), self.0.settings.directory.clone());
        tokio::spawn(async move {
            if shared.client.host.unblock(move || directory.is_dir()).await
                && let Ok(cache) = shared.cache().await
            {
                work(cache);
            }
        });
    }
}

impl Shared {
    async fn cache(&self) -> Result<&Arc<Cache>> {
        let Settings { directory, cache_bytes_max, .. } = &self.settings;
        let open = || Cache::open(self.client.host.clone(), directory.clone(), *cache_bytes_max);
        self.cache.get_or_try_init(open).await
    }

    fn session_for(&self, owner: &Owner) -> Session {
        let Owner { user, account, credentials, .. } = owner.clone();
        let identity = Identity::Owner { user, account, credentials };
        Session::new(self.client.clone(), self.settings.hadoop_conf.clone(), identity)
    }

    async fn prepare_with_name(
        &self,
        owner: &Owner,
        file: &LocalFile,
        room: &SpaceChecker,
        session: &Arc<Session>,
    ) -> Result<(String, PreparedFile)> {
        // The future is boxed, so that a container uses its memory only while it is fetching.
        match Box::pin(self.prepare(owner, file, room, session)).await {
            Ok(ready) => Ok((file.name.clone(), ready)),
            Err(error) => Err(error.with_context(format!("file {}", quoted(&file.name)))),
        }
    }

    async fn prepare(
        &self,
        owner: &Owner,
        file: &LocalFile,
        room: &SpaceChecker,
        session: &Arc<Session>,
    ) -> Result<PreparedFile> {
        file.validate().map_err(Error::task)?;
        // An upload has been within the file store's limits already.
        let (source, bytes_max) = match (&file.parts[..], &owner.uploads) {
            ([], _) => (
                FileSource::resolve(file, &self.client.host, session).await?,
                self.settings.file_bytes_max,
            ),
            (parts, Some(uploads)) => {
                (FileSource::Uploaded(parts, &**uploads), STORED_FILE_BYTES_MAX)
            }
            (_, None) => return Err(Error::task("this node cannot fetch from the file store")),
        };
        let expected = FileRequirements::of(file, bytes_max, room.clone());
        match source {
            FileSource::Shipped(content) if !file.archive => {
                Ok(PreparedFile::Shipped(content.into(), expected))
            }
            source => {
                let limits = UnpackLimits {
                    bytes_max,
                    entries_max: self.settings.archive_entries_max,
                    space: room.clone(),
                };
                let selection = selection_of(file)?;
                let key = cache_key(owner, file, selection.as_ref());
                let request = FileRequest { owner, file, source, expected, limits, selection, key };
                let pinned = self.get_or_fetch(&request).await?;
                Ok(PreparedFile::Cached { pinned, is_uploaded: !file.parts.is_empty() })
            }
        }
    }

    /// Returns the file's cache entry, and fetches it if necessary. The wait for a permit is
    /// outside the file's queue, so that it does not delay other users who need the same file.
    async fn get_or_fetch(&self, request: &FileRequest<'_>) -> Result<PinnedEntry> {
        let mut permit = None;
        loop {
            let work = self.try_get_or_fetch(request, permit);
            if let Some(pinned) =
                self.fetch_queues.run(&request.key, request.owner.application, work).await?
            {
                return Ok(pinned);
            }
            permit = Some(self.permits.acquire(&request.owner.user).await);
        }
    }

    /// Returns `None` if the file must be transferred and no permit is free.
    async fn try_get_or_fetch(
        &self,
        request: &FileRequest<'_>,
        permit: Option<FairPermit>,
    ) -> Result<Option<PinnedEntry>> {
        let FileRequest { owner, source, limits, .. } = request;
        let cache = self.cache().await?;
        let version =
            source.local_version(&self.client.host, owner.account.as_ref(), limits).await?;
        let maybe_stale = match cache.find(&request.key).await {
            Some(pinned) if request.can_reuse(&pinned, version) => return Ok(Some(pinned)),
            maybe_stale => maybe_stale,
        };
        let is_transfer = !matches!(source, FileSource::Shipped(_));
        let permit =
            permit.or_else(|| is_transfer.then(|| self.permits.try_acquire(&owner.user))?);
        if is_transfer && permit.is_none() {
            return Ok(None);
        }
        let pinned = self.refresh(request, cache, maybe_stale).await?;
        pinned.with_entry(|entry| entry.confirm(owner.application));
        Ok(Some(pinned))
    }

    /// Fetches the file, unless its source confirms that the `old` entry is still current.
    async fn refresh(
        &self,
        request: &FileRequest<'_>,
        cache: &Arc<Cache>,
        old: Option<PinnedEntry>,
    ) -> Result<PinnedEntry> {
        let FileRequest { owner, file, .. } = request;
        let draft = cache.draft().await?;
        let fetch = FetchRequest {
            client: &self.client,
            account: owner.account.as_ref(),
            expected: request.expected.clone(),
            cached_version: old
                .as_ref()
                .and_then(|pinned| pinned.with_entry(|entry| entry.metadata.version.clone())),
            path: &if file.archive { draft.archive_path() } else { draft.data_path() },
            folder: Some((draft.data_path(), request.limits.clone())),
        };
        let (version, folder_bytes) = match request.source.fetch(fetch).await? {
            FetchOutcome::Unchanged => {
                return Ok(old.expect("only a known version can be unchanged"));
            }
            FetchOutcome::Written(version) => (version, None),
            FetchOutcome::WrittenFolder { version, bytes } => (version, Some(bytes)),
        };
        let (limits, selection) =
            (file.archive.then(|| request.limits.clone()), request.selection.clone());
        let application =
            (file.visibility() == Visibility::Application).then_some(owner.application);
        let key = request.key.clone();
        blocking::run(&self.client.host, move |cancellation| {
            let bytes = match folder_bytes {
                Some(bytes) => bytes,
                None => unpack_and_measure(&draft, limits, selection.as_ref(), cancellation)?,
            };
            draft.commit(key, EntryMetadata { bytes, version, application })
        })
        .await
    }
}

/// One file that one container needs from the cache.
struct FileRequest<'a> {
    owner: &'a Owner,
    file: &'a LocalFile,
    source: FileSource<'a>,
    expected: FileRequirements,
    limits: UnpackLimits,
    selection: Option<Selection>,
    key: String,
}

impl FileRequest<'_> {
    /// True if `pinned` can be used without a fetch. `version` is the current version of a local
    /// source.
    fn can_reuse(&self, pinned: &PinnedEntry, version: Option<SourceVersion>) -> bool {
        match self.source {
            FileSource::Shipped(_) | FileSource::Uploaded(..) => true,
            // Knowing a checksum gives no right to a file, so the entry must be a copy of the file
            // that the owner could open.
            FileSource::Local(_) => {
                version.is_some() && pinned.with_entry(|it| it.metadata.version == version)
            }
            FileSource::Web(_) if self.expected.sha256.is_some() => true,
            // Hadoop's file systems are asked even about a file with a checksum, since the
            // confirmation is also the check of the owner's access.
            FileSource::Web(_) | FileSource::Hadoop(..) => {
                pinned.with_entry(|entry| entry.is_confirmed(self.owner.application))
            }
        }
    }
}

/// The archive is kept under its own name: the one in its URL, or else the one that it is shipped as.
fn selection_of(file: &LocalFile) -> Result<Option<Selection>> {
    let shipped_name = || file.name.rsplit('/').next().unwrap_or_default().to_owned();
    let archive_name = || file.url.as_deref().map_or_else(shipped_name, file_name);
    file.pattern.as_ref().map(|pattern| Selection::new(pattern, archive_name())).transpose()
}

/// Returns the cache key, which is the same for all containers that may share a copy. The key is a
/// digest, which keeps a URL's secrets off the disk.
fn cache_key(owner: &Owner, file: &LocalFile, selection: Option<&Selection>) -> String {
    let sharers = match file.visibility() {
        // Knowing an upload's digest must give no access to another user's copy.
        Visibility::Public if file.parts.is_empty() => String::new(),
        Visibility::Public | Visibility::Private => owner.user.to_string(),
        Visibility::Application => format!("{} {}", owner.user, owner.application),
    };
    let LocalFile { url, content, sha256, size, archive, executable, .. } = file;
    let identity = serde_json::to_vec(&(sharers, url, content, sha256, size, archive, executable));
    let mut digest = Sha256::new_with_prefix(identity.expect("it is plain data"));
    // A pattern and parts are added only if there are any, so that the entries of release 0.1.0 keep
    // their keys.
    if let Some(selection) = selection {
        digest.update(format!("{:?}", (&file.pattern, &selection.archive_name)));
    }
    file.parts.iter().for_each(|part| digest.update(part.to_string()));
    hex(&digest.finalize())
}

/// Unpacks the fetched file if it is an archive (`limits` is set), and returns the entry's size on
/// disk.
fn unpack_and_measure(
    draft: &DraftEntry,
    limits: Option<UnpackLimits>,
    selection: Option<&Selection>,
    cancellation: &Cancellation,
) -> Result<u64> {
    let (packed, data) = (draft.archive_path(), draft.data_path());
    let Some(limits) = limits else {
        return Ok(fs::metadata(&data).map_disk_error(&data)?.len().next_multiple_of(BLOCK_BYTES));
    };
    let bytes = archive::unpack(&packed, &data, selection, limits, cancellation)?;
    fs::remove_file(&packed).map_disk_error(&packed)?;
    Ok(bytes)
}
