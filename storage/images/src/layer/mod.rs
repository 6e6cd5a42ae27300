//! Unpacking one layer, which anybody may have made, into a folder that an overlay can use.
//!
//! A layer is unpacked without the layers below it, so that images can share it and layers can be
//! unpacked at the same time. As with Docker's overlay driver, a hard link must therefore lead to a
//! file of the same layer.

mod attributes;
mod budget;
mod chunks;
mod folder;
mod padding;
mod tree;

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::path::Path;

use heddle_api::quoted;
use heddle_files::{Compression, read_tar};
use serde::{Deserialize, Serialize};

pub use self::budget::SpaceBudget;
pub use self::chunks::{ChunkSender, chunk_channel};
use self::padding::PaddedReader;
use self::tree::LayerTree;
use crate::error::{Error, Result};

const MAGIC_BYTES: u64 = 6;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Unpacked {
    /// The space that the layer takes on disk.
    pub bytes: u64,
    /// True if the layer's top folder is opaque.
    pub hides_lower_layers: bool,
}

/// Unpacks `packed` into the new folder `into`, and reads `packed` to its end.
pub fn unpack(mut packed: impl Read, into: &Path, budget: SpaceBudget) -> Result<Unpacked> {
    // The content decides the compression, and not the media type. Otherwise one manifest could
    // change what another finds in the cache under the same digest.
    let mut magic = Vec::new();
    packed.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic).map_err(damaged)?;
    let tar = Compression::by_magic(&magic).decoder(magic.chain(&mut packed)).map_err(damaged)?;
    let mut tree = LayerTree::create(into, budget)?;
    let has_padded = Cell::new(false);
    let tar = PaddedReader::new(BufReader::with_capacity(BUFFER_BYTES, tar), &has_padded);
    read_tar(tar, |entry| match tree.add(entry) {
        Ok(()) if has_padded.get() => Err(damaged(io::ErrorKind::UnexpectedEof.into())),
        added => added,
    })?;
    io::copy(&mut packed, &mut io::sink()).map_err(damaged)?;
    tree.finish()
}

fn damaged(cause: io::Error) -> Error {
    Error::unusable(format!("the archive is damaged: {}", quoted(&cause.to_string())))
}
