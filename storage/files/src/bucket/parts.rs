//! Regroups chunks of any size into parts of equal size, which some stores require.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};

use super::{BucketError, BucketErrorKind};

/// The smallest part that S3 accepts in a multipart upload.
pub const PART_BYTES: usize = 5 << 20;

pub struct PartSplitter<S> {
    chunks: S,
    rest: Bytes,
    /// The number of bytes that `chunks` must add up to.
    length: u64,
    received: u64,
    part_bytes: usize,
}

impl<S: Stream<Item = anyhow::Result<Bytes>> + Unpin> PartSplitter<S> {
    /// `chunks` must be fused.
    pub fn new(chunks: S, length: u64, part_bytes: usize) -> Self {
        Self { chunks, rest: Bytes::new(), length, received: 0, part_bytes }
    }

    /// Returns the next part, or an empty vector after the last part. Fails if the chunks turn out
    /// to be longer or shorter than `length`.
    pub async fn next(&mut self) -> Result<Vec<u8>, BucketError> {
        let (mut part, length) = (Vec::new(), self.length);
        let incomplete = |why: String| BucketError::new(BucketErrorKind::IncompleteUpload, why);
        loop {
            let fitting = self.rest.len().min(self.part_bytes - part.len());
            part.extend_from_slice(&self.rest.split_to(fitting));
            if part.len() == self.part_bytes {
                return Ok(part);
            }
            match self.chunks.try_next().await.map_err(|error| incomplete(error.to_string()))? {
                None if self.received == length => return Ok(part),
                None => return Err(incomplete(format!("the file is shorter than {length} bytes"))),
                Some(chunk) => self.rest = chunk,
            }
            self.received += self.rest.len() as u64;
            if self.received > length {
                return Err(incomplete(format!("the file is longer than {length} bytes")));
            }
        }
    }
}
