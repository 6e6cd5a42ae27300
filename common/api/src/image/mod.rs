//! The names of OCI images, and what a container in one is given of its node.

mod digest;
mod mount;
pub mod reference;

pub use digest::{Digest, Hasher};
use heddle_codec::stored;
pub use mount::{Mount, is_usable_mount_target};
pub use reference::{ImageReference, Location};
use serde::{Deserialize, Serialize};

use crate::{Base64, ContainerId, FileDigest, NodeName};

/// The secret that has its owner's logins for registries, unless a container names another.
pub const DEFAULT_LOGIN_SECRET: &str = "docker-config";

/// An image with the digest that its tag had when the first container of an application needed it.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PinnedImage {
    /// All of an application's containers that have the same key run the same digest.
    pub key: FileDigest,
    pub image: ImageReference,
}

/// What the leader adds to a program that runs in an image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImageOrder {
    /// As in [`PinnedImage::key`].
    pub key: FileDigest,
    /// Without a digest, the agent resolves the tag and sends a [`PinRequest`].
    pub digest: Option<Digest>,
    /// `USER:PASSWORD` for the image's registry.
    pub login: Option<Base64>,
}

/// An agent's proposal of a digest. The response is the [`Digest`] to run, which is that of the
/// first proposal for the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PinRequest {
    pub name: NodeName,
    pub container: ContainerId,
    pub pin: PinnedImage,
}
