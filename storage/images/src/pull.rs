//! One pull of one image, for one login.
//!
//! Anybody can write a manifest that names a private layer's digest, and serve it from a registry
//! of their own that says yes to everything. So a cached layer is given only to a requester who has
//! shown one of these:
//!
//! - A registry that has served the layer's bytes to this node says that it would serve them to the
//!   requester too.
//! - The requester's source delivers the bytes, which are then hashed and thrown away.
//!
//! A finished pull leaves a record under the requester's login, which is proof enough from then on.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use heddle_files::FairPermits;
use heddle_host::{KeyedSemaphores, SharedHost};

use crate::blob::BlobReader;
use crate::error::{Error, Result};
use crate::layer::{ChunkSender, SpaceBudget, chunk_channel, unpack};
use crate::manifest::Descriptor;
use crate::progress::ProgressSender;
use crate::source::Source;
use crate::store::{ImageRecord, LayerLease, RecordKey, Store};
use crate::{Digest, ImageConfig, Reference, Requester, Resolver, Settings};

/// What all pulls of a node share.
pub struct PullContext {
    pub host: SharedHost,
    pub settings: Settings,
    pub resolver: Resolver,
    pub downloads: FairPermits,
    /// Images that share a layer take turns at it, so that it is downloaded once. Each registry has
    /// its own turns, or else a slow one could hold up the others.
    pub layer_turns: KeyedSemaphores<(Option<String>, Digest)>,
}

pub struct Pull {
    pub context: Arc<PullContext>,
    pub store: Arc<Store>,
    pub image: Reference,
    pub requester: Requester,
    pub key: RecordKey,
    pub progress: ProgressSender,
}

impl Pull {
    pub async fn run(self) -> Result<(ImageConfig, Arc<[LayerLease]>)> {
        let key = self.key.clone();
        if let Some((config, leases)) = self.on_store(move |store| store.find_image(&key)).await {
            return Ok((config, leases.into()));
        }
        self.progress.start(0, 0);
        let (resolver, location) = (&self.context.resolver, self.image.location());
        let pulled = resolver.try_sources(location, &self.requester, |it| self.pull_from(it));
        let (record, leases) = pulled.await?;
        let (key, config) = (self.key.clone(), record.config.clone());
        self.on_store(move |store| store.save_record(&key, &record)).await?;
        Ok((config, leases.into()))
    }

    async fn pull_from(&self, source: Source) -> Result<(ImageRecord, Vec<LayerLease>)> {
        let Settings { platform, image_bytes_max, .. } = &self.context.settings;
        let digest = self.image.digest().expect("the reference has been resolved");
        let manifest = source.manifest(digest, platform).await?;
        let config = source.config(&manifest.config, platform).await?;
        let layers = without_repeats(manifest.layers);
        if total_size(layers.iter()) > *image_bytes_max {
            let why = format!("it is larger than the limit of {image_bytes_max} bytes");
            return Err(Error::unusable(why));
        }

        // These leases keep the new layers from evicting the ones that the node has already.
        let digests = Vec::from_iter(layers.iter().map(|layer| layer.digest.clone()));
        let wanted = digests.clone();
        let lease_all = move |store: &Arc<Store>| wanted.iter().map(|it| store.lease(it)).collect();
        let cached: Vec<_> = self.on_store(lease_all).await;
        let proofs = layers.iter().zip(&cached).map(|(layer, lease)| async {
            is_offered_again(&source, &layer.digest, lease.as_ref()).await
        });
        let proven = try_join_all(proofs).await?;
        let missing = layers.iter().zip(&proven).filter(|(_, is_proven)| !**is_proven);
        self.progress.start(missing.clone().count(), total_size(missing.map(|(layer, _)| layer)));

        let budget = SpaceBudget::new(self.store.clone(), *image_bytes_max);
        let (source, budget) = (&source, &budget);
        let leases = layers.iter().zip(cached).zip(proven).map(|((layer, lease), is_proven)| {
            let describe = |it: Error| it.with_context(format!("layer {}", layer.digest.short()));
            async move {
                match lease {
                    Some(lease) if is_proven => Ok(lease),
                    _held => self.fetch_layer(source, layer, budget).await.map_err(describe),
                }
            }
        });
        Ok((ImageRecord { config, layers: digests }, try_join_all(leases).await?))
    }

    async fn fetch_layer(
        &self,
        source: &Source,
        layer: &Descriptor,
        budget: &SpaceBudget,
    ) -> Result<LayerLease> {
        let registry = source.registry().map(String::from);
        let turns = self.context.layer_turns.of((registry.clone(), layer.digest.clone()));
        // The permit comes first, so that nobody waits for a turn whose holder waits for a permit.
        let _permit = self.context.downloads.acquire(&self.requester.user).await;
        let _turn = turns.acquire().await.expect("it is never closed");
        let digest = layer.digest.clone();
        let cached = self.on_store(move |store| store.lease(&digest)).await;
        let lease = if is_offered_again(source, &layer.digest, cached.as_ref()).await? {
            self.progress.add_bytes(layer.size);
            cached.expect("only a cached layer is offered again")
        } else {
            let reader = source.open_blob(layer).await?;
            let lease = match cached {
                Some(lease) => self.transfer(reader, None).await.map(|()| lease)?,
                None => self.unpack_layer(reader, &layer.digest, budget.clone()).await?,
            };
            let remember = move |_: &Arc<Store>| lease.add_registry(registry).map(|()| lease);
            self.on_store(remember).await?
        };
        self.progress.add_layer();
        Ok(lease)
    }

    /// Unpacks while it downloads, so the packed layer never takes space on the disk. The result
    /// enters the cache only once the digest has been verified.
    async fn unpack_layer(
        &self,
        reader: BlobReader<'_>,
        digest: &Digest,
        budget: SpaceBudget,
    ) -> Result<LayerLease> {
        let (sender, chunks) = chunk_channel();
        let unpacking = self.on_store(move |store| {
            let draft = store.draft()?;
            unpack(chunks, &draft.folder(), budget).map(|unpacked| (draft, unpacked))
        });
        let (transferred, unpacked) = tokio::join!(self.transfer(reader, Some(sender)), unpacking);
        // A broken transfer also breaks the unpacking, and is the better explanation.
        let (draft, unpacked) = transferred.and(unpacked)?;
        let digest = digest.clone();
        self.on_store(move |store| store.commit(draft, digest, unpacked)).await
    }

    /// Reads and verifies a whole blob, or stops early with `Ok` if the unpacker has failed.
    async fn transfer(&self, mut reader: BlobReader<'_>, sink: Option<ChunkSender>) -> Result<()> {
        while let Some(chunk) = reader.chunk().await? {
            self.progress.add_bytes(chunk.len() as u64);
            if let Some(sink) = &sink
                && sink.send(Some(chunk)).await.is_err()
            {
                return Ok(());
            }
        }
        reader.verify()?;
        if let Some(sink) = sink {
            // If the unpacker has gone, it has an error of its own to report.
            let _ = sink.send(None).await;
        }
        Ok(())
    }

    async fn on_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Store>) -> T + Send + 'static,
    ) -> T {
        let store = self.store.clone();
        self.context.host.unblock(move || work(&store)).await
    }
}

/// True if the layer is cached, came from this registry, and is still offered to this login.
async fn is_offered_again(
    source: &Source,
    digest: &Digest,
    cached: Option<&LayerLease>,
) -> Result<bool> {
    match (source, cached) {
        (Source::Registry { registry, repository }, Some(lease)) if lease.is_from(registry) => {
            repository.has_blob(digest).await
        }
        _ => Ok(false),
    }
}

/// An overlay refuses to have a layer twice. The upper copy redoes all that the lower one did.
fn without_repeats(mut layers: Vec<Descriptor>) -> Vec<Descriptor> {
    let mut seen = BTreeSet::new();
    layers.reverse();
    layers.retain(|layer| seen.insert(layer.digest.clone()));
    layers.reverse();
    layers
}

fn total_size<'a>(layers: impl Iterator<Item = &'a Descriptor>) -> u64 {
    layers.map(|layer| layer.size).fold(0, u64::saturating_add)
}
