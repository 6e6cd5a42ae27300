//! From a container's list of files to its folder, by way of the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::{ApplicationId, LocalFile, UserName, Visibility, quoted};
use heddle_host::SharedHost;
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};

use crate::account::Account;
use crate::archive::{self, Bounds};
use crate::blocking::{self, Wanted};
use crate::cache::{Cache, Draft, Held, Lease, Note, Turns};
use crate::error::{Error, OnDisk, Result};
use crate::limits::*;
use crate::place::{Ready, Work};
use crate::sink::{Expected, hex};
use crate::source::{Fetch, Fetched, Source};
use crate::web::Client;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The cache's own folder. Files are linked from it only within one file system.
    pub directory: PathBuf,
    /// Leased files stay even when that takes the cache over this.
    pub cache_bytes_max: u64,
    /// Of a file as it is fetched, and again of what an archive unpacks to.
    pub file_bytes_max: u64,
    pub archive_entries_max: u64,
    pub stall_timeout: Duration,
}

/// Whose container it is.
#[derive(Debug, Clone)]
pub struct Owner {
    pub user: UserName,
    pub application: ApplicationId,
    /// `None` if containers run as the agent's own user.
    pub account: Option<Account>,
}

/// One for each agent. Clones share its cache.
#[derive(Clone)]
pub struct Localizer(Arc<Shared>);

struct Shared {
    settings: Settings,
    client: Client,
    cache: OnceCell<Arc<Cache>>,
    turns: Turns,
    fetches: Semaphore,
}

impl Settings {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            cache_bytes_max: CACHE_BYTES_DEFAULT,
            file_bytes_max: FILE_BYTES_MAX,
            archive_entries_max: ARCHIVE_ENTRIES_MAX,
            stall_timeout: STALL_TIMEOUT,
        }
    }
}

impl Localizer {
    /// It leaves the disk alone until a container needs the cache.
    pub fn new(host: SharedHost, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            client: Client::new(host).with_stall_timeout(settings.stall_timeout),
            settings,
            cache: OnceCell::new(),
            turns: Turns::default(),
            fetches: Semaphore::new(FETCHES_MAX),
        }))
    }

    /// Puts `files` in the folder `work`. Keep the lease until the container has ended. With no
    /// files it is ready at once, and touches nothing.
    ///
    /// `work` must exist and still belong to the agent. With an account, give it to the owner
    /// afterwards, but nothing inside it: some of that is the cache's. After a failure or a drop it
    /// may hold some of the files, so another call needs a fresh one.
    pub async fn localize(&self, owner: &Owner, files: &[LocalFile], work: &Path) -> Result<Lease> {
        if files.is_empty() {
            return Ok(Lease::default());
        }
        let fetches: Vec<_> = files.iter().map(|file| self.0.named(owner, file)).collect();
        let fetches = stream::iter(fetches).buffer_unordered(FETCHES_PER_CONTAINER_MAX);
        let files = fetches.try_collect().await?;
        let account = owner.account.clone().filter(Account::is_apart);
        let work = Work { folder: work.to_owned(), account };
        blocking::run(&self.0.client.host, move |wanted| work.fill(files, wanted)).await
    }

    /// Takes a lease again after a restart, by its [`Lease::names`]. What has left the cache is
    /// passed over: the container keeps its files regardless.
    pub async fn retake(&self, names: &[String]) -> Lease {
        if names.is_empty() {
            return Lease::default();
        }
        let Ok(cache) = self.0.cache().await else { return Lease::default() };
        Lease(names.iter().filter_map(|name| cache.retake(name)).collect())
    }

    /// Drops what only this application could use. Without the call, that waits to be evicted.
    pub fn forget(&self, application: ApplicationId) {
        self.0.cache.get().inspect(|cache| cache.forget(application));
    }
}

impl Shared {
    async fn cache(&self) -> Result<&Arc<Cache>> {
        let Settings { directory, cache_bytes_max, .. } = &self.settings;
        let open = || Cache::open(self.client.host.clone(), directory.clone(), *cache_bytes_max);
        self.cache.get_or_try_init(open).await
    }

    async fn named(&self, owner: &Owner, file: &LocalFile) -> Result<(String, Ready)> {
        // On the heap, so that a container pays for it only while it is fetching.
        match Box::pin(self.prepare(owner, file)).await {
            Ok(ready) => Ok((file.name.clone(), ready)),
            Err(error) => Err(error.about(format!("file {}", quoted(&file.name)))),
        }
    }

    async fn prepare(&self, owner: &Owner, file: &LocalFile) -> Result<Ready> {
        file.validate().map_err(Error::task)?;
        let expected = Expected::of(file, self.settings.file_bytes_max);
        match Source::of(file)? {
            Source::Shipped(content) if !file.archive => {
                Ok(Ready::Shipped(content.into(), expected))
            }
            source => {
                let want = Want { owner, file, source, expected, key: key(owner, file) };
                let turn = self.turns.take(&want.key, owner.application, self.obtain(&want));
                turn.await.map(Ready::Cached)
            }
        }
    }

    async fn obtain(&self, want: &Want<'_>) -> Result<Held> {
        let cache = self.cache().await?;
        let held = match cache.find(&want.key).await {
            Some(held) if want.is_met_by(&held) => return Ok(held),
            doubtful => self.refresh(want, cache, doubtful).await?,
        };
        held.with(|entry| entry.confirm(want.owner.application));
        Ok(held)
    }

    /// Fetches the file, unless its source says that the `old` one is still good.
    async fn refresh(
        &self,
        want: &Want<'_>,
        cache: &Arc<Cache>,
        old: Option<Held>,
    ) -> Result<Held> {
        let Want { owner, file, .. } = want;
        let _permit = self.fetches.acquire().await;
        let draft = cache.draft().await?;
        let fetch = Fetch {
            client: &self.client,
            account: owner.account.as_ref(),
            expected: want.expected.clone(),
            known: old.as_ref().and_then(|held| held.with(|entry| entry.note.version.clone())),
            path: &if file.archive { draft.packed() } else { draft.data() },
        };
        let Fetched::Written(version) = want.source.fetch(fetch).await? else {
            return Ok(old.expect("only a known version can be unchanged"));
        };
        let Settings { file_bytes_max: bytes_max, archive_entries_max: entries_max, .. } =
            self.settings;
        let bounds = file.archive.then_some(Bounds { bytes_max, entries_max });
        let application =
            (file.visibility() == Visibility::Application).then_some(owner.application);
        let key = want.key.clone();
        blocking::run(&self.client.host, move |wanted| {
            let bytes = complete(&draft, bounds, wanted)?;
            draft.commit(key, Note { bytes, version, application })
        })
        .await
    }
}

/// One file that one container wants from the cache.
struct Want<'a> {
    owner: &'a Owner,
    file: &'a LocalFile,
    source: Source<'a>,
    expected: Expected,
    key: String,
}

impl Want<'_> {
    /// Whether there is no need to ask the source.
    fn is_met_by(&self, held: &Held) -> bool {
        match self.source {
            _ if self.expected.sha256.is_some() => true,
            Source::Shipped(_) => true,
            Source::Local(_) => false,
            Source::Web(_) => held.with(|entry| entry.is_confirmed(self.owner.application)),
        }
    }
}

/// The same for all who may share a copy. As a digest, it keeps a URL's secrets off the disk.
fn key(owner: &Owner, file: &LocalFile) -> String {
    let sharers = match file.visibility() {
        Visibility::Public => String::new(),
        Visibility::Private => owner.user.to_string(),
        Visibility::Application => format!("{} {}", owner.user, owner.application),
    };
    let LocalFile { url, content, sha256, size, archive, executable, .. } = file;
    let identity = serde_json::to_vec(&(sharers, url, content, sha256, size, archive, executable));
    hex(&Sha256::digest(identity.expect("it is plain data")))
}

/// Unpacks what was fetched, if it has the `bounds` of an archive, and gives the entry's size.
fn complete(draft: &Draft, bounds: Option<Bounds>, wanted: &Wanted) -> Result<u64> {
    let (packed, data) = (draft.packed(), draft.data());
    let Some(bounds) = bounds else { return Ok(fs::metadata(&data).on_disk(&data)?.len()) };
    let bytes = archive::unpack(&packed, &data, bounds, wanted)?;
    fs::remove_file(&packed).on_disk(&packed)?;
    Ok(bytes)
}
