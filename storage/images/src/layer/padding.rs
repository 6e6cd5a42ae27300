//! Completing a tar that ends with its last file's content. `umoci insert` writes such layers, and
//! Docker accepts them.

use std::cell::Cell;
use std::io::{self, Read};

const TAR_BLOCK_BYTES: usize = 512;

/// Reads `source`, and then zeros up to the end of the block.
pub struct PaddedReader<'a, R> {
    source: R,
    offset_in_block: usize,
    /// Set once zeros have been added. Only the padding after an entry may consist of those.
    has_padded: &'a Cell<bool>,
}

impl<'a, R> PaddedReader<'a, R> {
    pub fn new(source: R, has_padded: &'a Cell<bool>) -> Self {
        Self { source, offset_in_block: 0, has_padded }
    }
}

impl<R: Read> Read for PaddedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = self.source.read(buffer)?;
        if length == 0 && self.offset_in_block > 0 && !buffer.is_empty() {
            length = buffer.len().min(TAR_BLOCK_BYTES - self.offset_in_block);
            buffer[..length].fill(0);
            self.has_padded.set(true);
        }
        self.offset_in_block = (self.offset_in_block + length) % TAR_BLOCK_BYTES;
        Ok(length)
    }
}
