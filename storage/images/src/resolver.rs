//! Finding the servers of an image, and the digest that its tag stands for.

use std::sync::Arc;

use heddle_files::Client;
use heddle_host::SharedHost;

use crate::error::{ErrorKind, Result};
use crate::layout::Layout;
use crate::registry::Repository;
use crate::source::Source;
use crate::{Location, Platform, Reference, RegistrySettings, Requester};

/// Resolves tags. It keeps nothing on disk, and is cheap to clone.
#[derive(Clone)]
pub struct Resolver {
    host: SharedHost,
    client: Client,
    settings: Arc<RegistrySettings>,
}

impl Resolver {
    pub fn new(host: SharedHost, settings: RegistrySettings) -> Self {
        Self { client: Client::new(host.clone()), host, settings: settings.into() }
    }

    /// Returns `image` with the digest that its tag has now, without downloading it. For an image
    /// of several architectures this is the index's digest, so it serves every node. A reference
    /// that has a digest is only checked against the allowed registries.
    pub async fn resolve(&self, image: &Reference, requester: &Requester) -> Result<Reference> {
        let describe = |error: crate::Error| error.with_context(format!("image {image}"));
        self.settings.check(image.location()).map_err(describe)?;
        if image.digest().is_some() {
            return Ok(image.clone());
        }
        let resolve = |source: Source| async move {
            source.resolve(image.tag(), &Platform::of_this_machine()).await
        };
        let digest = self.try_sources(image.location(), requester, resolve).await;
        Ok(image.with_digest(digest.map_err(describe)?))
    }

    /// Calls `attempt` for each mirror and then for the registry, until one call succeeds.
    pub(crate) async fn try_sources<T, F: Future<Output = Result<T>>>(
        &self,
        location: &Location,
        requester: &Requester,
        attempt: impl Fn(Source) -> F,
    ) -> Result<T> {
        let mut mirrors = self.sources(location, requester);
        let own = mirrors.pop().expect("the location itself is the last source");
        let mut mirror_error = None;
        for mirror in mirrors {
            match attempt(mirror).await {
                Err(error) if error.kind != ErrorKind::Disk => {
                    tracing::info!(%location, %error, "a mirror failed");
                    mirror_error = Some(error);
                }
                outcome => return outcome,
            }
        }
        attempt(own).await.map_err(|error| match mirror_error {
            // A cluster that is cut off from the registry learns more from its mirror's answer.
            Some(first) if error.kind == ErrorKind::Unreachable => {
                error.with_context(format!("at its mirror: {first}; at its registry"))
            }
            _ => error,
        })
    }

    fn sources(&self, location: &Location, requester: &Requester) -> Vec<Source> {
        match location {
            Location::Registry { registry, repository } => {
                let connect = |endpoint| Source::Registry {
                    registry: registry.clone(),
                    repository: Repository::new(
                        self.client.clone(),
                        endpoint,
                        requester.login.as_ref(),
                    ),
                };
                self.settings.endpoints(registry, repository).into_iter().map(connect).collect()
            }
            Location::Layout(folder) => vec![Source::Layout(Layout {
                host: self.host.clone(),
                folder: folder.clone(),
                account: requester.account.clone(),
            })],
        }
    }
}
