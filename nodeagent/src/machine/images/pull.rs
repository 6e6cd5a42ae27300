//! Gets a container's image onto the node, with the digest that the leader has pinned.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use heddle_api::agent::ExitReport;
use heddle_api::image::{Digest, ImageOrder, PinnedImage};
use heddle_api::{ApplicationId, ContainerId, ExitStatus, FileDigest, ImageReference};
use heddle_files::Account;
use heddle_host::SharedHost;
use heddle_images::{Image, Login, Puller, Requester};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::machine::MachineSettings;
use crate::machine::disk_space::describe_low_space;
use crate::machine::preparation::exit_status_of;
use crate::{ContainerLaunch, LauncherEvent};

/// A registry that answers sooner is not worth a note that the container waits for it.
const SLOW_REGISTRY_TIME: Duration = Duration::from_millis(200);

type Failure = (ExitStatus, String);
type Resolving = Shared<BoxFuture<'static, Result<ImageReference, Failure>>>;

pub struct NodeImages {
    puller: Puller,
    events: UnboundedSender<LauncherEvent>,
    /// The containers that need a tag resolved share one request to its registry.
    resolving: Mutex<BTreeMap<(ApplicationId, FileDigest), Resolving>>,
}

impl NodeImages {
    pub fn new(
        host: SharedHost,
        settings: heddle_images::Settings,
        events: UnboundedSender<LauncherEvent>,
    ) -> Self {
        Self { puller: Puller::new(host, settings), events, resolving: Mutex::default() }
    }

    /// Returns `None` for a container without an image.
    pub async fn pull(
        &self,
        launch: &ContainerLaunch,
        owner: Option<&Account>,
    ) -> Result<Option<Image>, ExitReport> {
        let ContainerLaunch { id, program, .. } = launch;
        let Some((named, order)) = program.launch.image.as_ref().zip(program.image.as_ref()) else {
            return Ok(None);
        };
        let login =
            order.login.as_ref().and_then(|pair| Login::from_pair(str::from_utf8(&pair.0).ok()?));
        let requester = Requester { user: program.user.clone(), account: owner.cloned(), login };
        let report = |progress: &dyn std::fmt::Display| {
            let text = format!("pulling the image {named}: {progress}");
            let _ = self.events.send(LauncherEvent::ImagePull(*id, Some(text)));
        };
        let pull = async {
            let digest = match &order.digest {
                Some(digest) => digest.clone(),
                None => {
                    let resolving = self.resolve(*id, named, order, &requester);
                    if timeout(SLOW_REGISTRY_TIME, resolving.clone()).await.is_err() {
                        report(&"asking its registry");
                    }
                    let resolved = resolving.await;
                    if resolved.is_err() {
                        self.resolving.lock().remove(&(id.application(), order.key));
                    }
                    self.pin(*id, PinnedImage { key: order.key, image: resolved? }).await?
                }
            };
            let pinned = named.with_digest(digest);
            self.puller.pull(&pinned, &requester, |it| report(&it)).await.map_err(failure)
        };
        let pulled = pull.await;
        let _ = self.events.send(LauncherEvent::ImagePull(*id, None));
        pulled.map(Some).map_err(|(status, why)| ExitReport::new(*id, status, why))
    }

    pub fn on_application_ended(&self, id: ApplicationId) {
        self.resolving.lock().retain(|(application, _), _| *application != id);
    }

    /// Drops the layers that no container uses whenever the disk is low.
    pub async fn shrink_when_disk_is_low(
        self: Arc<Self>,
        host: SharedHost,
        settings: MachineSettings,
    ) -> Infallible {
        let (folder, checks) = (settings.images.cache.directory, settings.health_checks);
        loop {
            sleep(checks.interval).await;
            let folder = folder.clone();
            let is_low = move || {
                folder.exists() && describe_low_space(&folder, checks.disk_free_mb_min).is_some()
            };
            if host.unblock(is_low).await
                && let Ok(bytes @ 1..) = self.puller.evict_unused().await
            {
                tracing::warn!(
                    "the disk is low, so {} MB of unused layers are dropped",
                    bytes >> 20
                );
            }
        }
    }

    fn resolve(
        &self,
        id: ContainerId,
        image: &ImageReference,
        order: &ImageOrder,
        requester: &Requester,
    ) -> Resolving {
        let start = || {
            let (resolver, image, requester) =
                (self.puller.resolver().clone(), image.clone(), requester.clone());
            async move { resolver.resolve(&image, &requester).await.map_err(failure) }
                .boxed()
                .shared()
        };
        self.resolving.lock().entry((id.application(), order.key)).or_insert_with(start).clone()
    }

    async fn pin(&self, id: ContainerId, pin: PinnedImage) -> Result<Digest, Failure> {
        let (reply, digest) = oneshot::channel();
        let _ = self.events.send(LauncherEvent::ImageResolved(id, pin, reply));
        digest.await.or(Err((ExitStatus::LOST, "the leader has given it up".into())))
    }
}

fn failure(error: heddle_images::Error) -> Failure {
    (exit_status_of(error.fault()), error.to_string())
}
