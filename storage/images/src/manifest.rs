//! Manifests, which list an image's layers, and indexes, which list a manifest for each platform.
//! Docker's and the OCI's differ only in their media types.

use std::collections::BTreeMap;

use heddle_api::quoted;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::limits::LAYERS_MAX;
use crate::{Digest, Platform};

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const CONFIG_MEDIA_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";

pub enum Document {
    Index(Vec<Descriptor>),
    Manifest(Box<Manifest>),
}

pub struct Manifest {
    pub config: Descriptor,
    /// The lowest layer comes first.
    pub layers: Vec<Descriptor>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    media_type: String,
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    schema_version: u32,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

impl Document {
    /// The fields decide what the document is, since only they are covered by its digest. One that
    /// could be read both ways is refused, so that a digest means the same image to every tool.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let Fields { schema_version, manifests, config, layers } = parse_json(json, "manifest")?;
        match (schema_version, manifests, config, layers) {
            (2, Some(manifests), None, None) => Ok(Self::Index(manifests)),
            (2, None, Some(config), layers) => {
                let manifest = Manifest { config, layers: layers.unwrap_or_default() };
                manifest.check().map(|()| Self::Manifest(manifest.into()))
            }
            (2, ..) => Err(Error::unusable("its manifest is neither an image's nor an index")),
            (other, ..) => Err(Error::unusable(format!(
                "its manifest has schema {other}, and only 2 works: push it again with a newer tool"
            ))),
        }
    }
}

impl Manifest {
    fn check(&self) -> Result<()> {
        let refuse = |part: &str, it: &Descriptor| {
            let media_type = quoted(&it.media_type);
            Err(Error::unusable(format!("it is not a runnable image, as {part} is {media_type}")))
        };
        let is_tar =
            |it: &Descriptor| it.media_type.contains(".tar") && !it.media_type.contains("+enc");
        if !CONFIG_MEDIA_TYPES.contains(&self.config.media_type.as_str()) {
            return refuse("its configuration", &self.config);
        }
        if let Some(layer) = self.layers.iter().find(|it| !is_tar(it)) {
            return refuse("one of its layers", layer);
        }
        if self.layers.len() > LAYERS_MAX {
            let count = self.layers.len();
            return Err(Error::unusable(format!(
                "it has {count} layers, and the limit is {LAYERS_MAX}"
            )));
        }
        Ok(())
    }
}

impl Descriptor {
    /// Returns the tag that a layout's index gives this entry.
    pub fn tag(&self) -> Option<&str> {
        self.annotations.as_ref()?.get(TAG_ANNOTATION).map(String::as_str)
    }
}

/// Returns the first of the entries that suit `platform` best. An entry that names no platform is
/// the last resort.
pub fn select<'a>(entries: &'a [Descriptor], platform: &Platform) -> Result<&'a Descriptor> {
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(other) => platform.distance_to(other).map(u16::from),
        None => Some(u16::MAX),
    };
    let ranked = entries.iter().filter_map(|entry| Some((rank(entry)?, entry)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry).ok_or_else(|| {
        // Attestations are listed beside the images, with the platform unknown/unknown.
        let others = entries.iter().flat_map(|it| &it.platform).filter(|it| it.os != "unknown");
        let others = Vec::from_iter(others.map(Platform::to_string)).join(", ");
        Error::unusable(format!("it is not built for {platform}, but for {}", quoted(&others)))
    })
}

/// The cause is escaped and truncated, because it may quote the document.
pub fn parse_json<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Error::unusable(format!("its {what} is not valid: {}", quoted(&error.to_string())))
    })
}
