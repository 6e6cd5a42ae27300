//! The place that an image is read from. Everything that leaves this module has been checked
//! against its digest, or comes with the reader that checks it.

use crate::blob::{BlobBytes, BlobReader};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::limits::{DOCUMENT_BYTES_MAX, INDEX_DEPTH_MAX};
use crate::manifest::{Descriptor, Document, Manifest, select};
use crate::registry::{BlobBody, Repository};
use crate::{Digest, ImageConfig, Platform};
use heddle_api::image::reference::DEFAULT_TAG;

pub enum Source {
    /// `registry` is the name in the reference, even if `repository` is on a mirror.
    Registry {
        registry: String,
        repository: Repository,
    },
    Layout(Layout),
}

impl Source {
    pub fn registry(&self) -> Option<&str> {
        match self {
            Self::Registry { registry, .. } => Some(registry),
            Self::Layout(_) => None,
        }
    }

    pub async fn resolve(&self, tag: Option<&str>, platform: &Platform) -> Result<Digest> {
        match self {
            Self::Registry { repository, .. } => {
                repository.resolve(tag.unwrap_or(DEFAULT_TAG)).await
            }
            Self::Layout(layout) => layout.resolve(tag, platform).await,
        }
    }

    /// Follows indexes from `digest` to the manifest for `platform`.
    pub async fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<Manifest> {
        let mut digest = digest.clone();
        for _ in 0..=INDEX_DEPTH_MAX {
            match self.document(&digest).await? {
                Document::Manifest(manifest) => return Ok(*manifest),
                Document::Index(entries) => digest = select(&entries, platform)?.digest.clone(),
            }
        }
        Err(Error::unusable(format!("its indexes are nested more than {INDEX_DEPTH_MAX} deep")))
    }

    async fn document(&self, digest: &Digest) -> Result<Document> {
        let json = match self {
            Self::Registry { repository, .. } => repository.manifest(&digest.to_string()).await?,
            Self::Layout(layout) => layout.open_blob(digest).await?.read_document().await?,
        };
        let mut hasher = digest.hasher();
        hasher.update(&json);
        digest.verify(hasher).map_err(|why| Error::from(why).with_context("its manifest"))?;
        Document::parse(&json)
    }

    pub async fn config(&self, config: &Descriptor, platform: &Platform) -> Result<ImageConfig> {
        let json = self.small_blob(config).await;
        ImageConfig::parse(&json.map_err(|it| it.with_context("its configuration"))?, platform)
    }

    async fn small_blob(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        if descriptor.size > DOCUMENT_BYTES_MAX {
            return Err(Error::unusable(format!("it is over {DOCUMENT_BYTES_MAX} bytes")));
        }
        let (mut reader, mut bytes) = (self.open_blob(descriptor).await?, Vec::new());
        while let Some(chunk) = reader.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        reader.verify().map(|()| bytes)
    }

    pub async fn open_blob<'a>(&'a self, descriptor: &'a Descriptor) -> Result<BlobReader<'a>> {
        let bytes = match self {
            Self::Registry { repository, .. } => {
                BlobBytes::Registry(BlobBody::new(repository, &descriptor.digest).into())
            }
            Self::Layout(layout) => BlobBytes::Layout(layout.open_blob(&descriptor.digest).await?),
        };
        Ok(BlobReader::new(bytes, descriptor))
    }
}
