//! The agent's entry point, which joins concurrent requests for an image into one pull.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use heddle_files::FairPermits;
use heddle_files::limits::{FILE_BYTES_MAX, RESERVE_BYTES_DEFAULT};
use heddle_host::{KeyedSemaphores, SharedHost};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};

use crate::error::Result;
use crate::limits::{CACHE_BYTES_DEFAULT, DOWNLOADS_MAX, DOWNLOADS_PER_USER_MAX};
use crate::progress::ProgressSender;
use crate::pull::{Pull, PullContext};
use crate::store::{LayerLease, RecordKey, Store};
use crate::{ImageConfig, Platform, Progress, Reference, RegistrySettings, Requester, Resolver};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The folder of the cache, which only one process may use. Its file system must have extended
    /// attributes, and be one that an overlay can be built on.
    pub directory: PathBuf,
    /// Unused layers are evicted while the cache is larger than this. Layers in use never are.
    pub cache_bytes_max: u64,
    /// The most bytes that one pull may download, and also the most that it may unpack to.
    pub image_bytes_max: u64,
    /// The space that pulling leaves free on the disk.
    pub reserve_bytes: u64,
    pub registries: RegistrySettings,
    pub platform: Platform,
}

impl Settings {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            cache_bytes_max: CACHE_BYTES_DEFAULT,
            image_bytes_max: FILE_BYTES_MAX,
            reserve_bytes: RESERVE_BYTES_DEFAULT,
            registries: RegistrySettings::default(),
            platform: Platform::of_this_machine(),
        }
    }
}

/// An image on this node. Its layers stay in the cache until every clone of it has been dropped.
///
/// A layer also stays while any process holds a shared `flock` on its folder. `heddle-runtime`
/// takes those locks, so an agent that restarts need not know which images its tasks use.
#[derive(Clone)]
pub struct Image {
    /// The reference that was asked for, with its digest.
    pub reference: Reference,
    pub config: ImageConfig,
    leases: Arc<[LayerLease]>,
}

pub struct Puller {
    context: Arc<PullContext>,
    /// The cache is opened on first use, so that a node that runs no image pays nothing for it.
    store: OnceCell<Arc<Store>>,
    in_progress: Mutex<BTreeMap<RecordKey, PullInProgress>>,
}

type PullFuture = BoxFuture<'static, Result<(ImageConfig, Arc<[LayerLease]>)>>;

struct PullInProgress {
    outcome: WeakShared<PullFuture>,
    progress: watch::Receiver<Progress>,
}

impl Puller {
    pub fn new(host: SharedHost, settings: Settings) -> Self {
        let context = PullContext {
            resolver: Resolver::new(host.clone(), settings.registries.clone()),
            host,
            settings,
            downloads: FairPermits::new(DOWNLOADS_MAX, DOWNLOADS_PER_USER_MAX),
            layer_turns: KeyedSemaphores::new(1),
        };
        Self { context: context.into(), store: OnceCell::new(), in_progress: Mutex::default() }
    }

    pub fn resolver(&self) -> &Resolver {
        &self.context.resolver
    }

    /// Returns the image, and pulls whatever the node lacks of it. A tag is resolved every time.
    /// With a digest, an image that the same login has pulled before needs no registry.
    ///
    /// `on_progress` is called only if there is something to wait for, and about once for each
    /// percent. A pull is cancelled when every future that waits for it has been dropped.
    pub async fn pull(
        &self,
        image: &Reference,
        requester: &Requester,
        on_progress: impl FnMut(Progress),
    ) -> Result<Image> {
        let reference = self.resolver().resolve(image, requester).await?;
        let pulled = self.pull_pinned(&reference, requester, on_progress).await;
        let (config, leases) = pulled.map_err(|it| it.with_context(format!("image {image}")))?;
        Ok(Image { reference, config, leases })
    }

    /// Evicts every layer that is not in use, and returns the bytes that this has freed.
    pub async fn evict_unused(&self) -> Result<u64> {
        let store = self.store().await?.clone();
        Ok(self.context.host.unblock(move || store.evict_while(|_| true)).await)
    }

    async fn pull_pinned(
        &self,
        image: &Reference,
        requester: &Requester,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<(ImageConfig, Arc<[LayerLease]>)> {
        let store = self.store().await?;
        let (mut outcome, mut progress) = self.join_or_start(store, image, requester);
        loop {
            tokio::select! {
                biased;
                Ok(()) = progress.changed() => {
                    let latest = *progress.borrow_and_update();
                    on_progress(latest);
                }
                outcome = &mut outcome => {
                    // The poll that ends the pull may also have made its last progress.
                    let last = Some(progress.borrow()).filter(|it| it.has_changed()).map(|it| *it);
                    last.into_iter().for_each(on_progress);
                    return outcome;
                }
            }
        }
    }

    async fn store(&self) -> Result<&Arc<Store>> {
        let PullContext { host, settings, .. } = &*self.context;
        let open = || {
            let (store_host, settings) = (host.clone(), settings.clone());
            host.unblock(move || Store::open(store_host, &settings))
        };
        self.store.get_or_try_init(open).await
    }

    fn join_or_start(
        &self,
        store: &Arc<Store>,
        image: &Reference,
        requester: &Requester,
    ) -> (Shared<PullFuture>, watch::Receiver<Progress>) {
        let key = RecordKey::new(image, requester, &self.context.settings.platform);
        let in_progress = &mut *self.in_progress.lock();
        // The sender is dropped when its pull ends or is cancelled.
        in_progress.retain(|_, pull| pull.progress.has_changed().is_ok());
        if let Some(pull) = in_progress.get(&key)
            && let Some(outcome) = pull.outcome.upgrade()
        {
            return (outcome, pull.progress.clone());
        }
        let (sender, progress) = watch::channel(Progress::default());
        let pull = Pull {
            context: self.context.clone(),
            store: store.clone(),
            image: image.clone(),
            requester: requester.clone(),
            key: key.clone(),
            progress: ProgressSender(sender),
        };
        let outcome = pull.run().boxed().shared();
        let weak = outcome.downgrade().expect("it has not been polled");
        in_progress.insert(key, PullInProgress { outcome: weak, progress: progress.clone() });
        (outcome, progress)
    }
}

impl Image {
    /// Returns the folders to overlay, the lowest first. Their whiteouts are in the format of an
    /// overlay that is mounted with `userxattr`.
    pub fn layers(&self) -> Vec<PathBuf> {
        // The kernel ignores the opaque mark on a layer's top folder.
        let lowest = self.leases.iter().rposition(LayerLease::hides_lower_layers).unwrap_or(0);
        self.leases[lowest..].iter().map(LayerLease::folder).collect()
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Image").field(&self.reference.to_string()).finish()
    }
}
