//! Reading a blob, and checking its size and digest on the way.

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::layout::LayoutFile;
use crate::manifest::Descriptor;
use crate::registry::BlobBody;
use heddle_api::image::Hasher;

pub enum BlobBytes<'a> {
    Registry(Box<BlobBody<'a>>),
    Layout(LayoutFile),
}

pub struct BlobReader<'a> {
    bytes: BlobBytes<'a>,
    expected: &'a Descriptor,
    hasher: Hasher,
    length: u64,
}

impl<'a> BlobReader<'a> {
    pub fn new(bytes: BlobBytes<'a>, expected: &'a Descriptor) -> Self {
        Self { bytes, expected, hasher: expected.digest.hasher(), length: 0 }
    }

    /// Returns the next part, or `None` at the end. Nothing can be trusted until [`Self::verify`]
    /// has succeeded.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = match &mut self.bytes {
            BlobBytes::Registry(body) => body.chunk().await?,
            BlobBytes::Layout(file) => file.chunk().await?,
        };
        let bytes = chunk.as_deref().unwrap_or_default();
        self.length += bytes.len() as u64;
        if self.length > self.expected.size {
            let size = self.expected.size;
            return Err(Error::unusable(format!("it is larger than its stated {size} bytes")));
        }
        self.hasher.update(bytes);
        Ok(chunk)
    }

    pub fn verify(self) -> Result<()> {
        let (length, Descriptor { size, digest, .. }) = (self.length, self.expected);
        if length != *size {
            return Err(Error::unusable(format!("it has {length} bytes, not its stated {size}")));
        }
        Ok(digest.verify(self.hasher)?)
    }
}
