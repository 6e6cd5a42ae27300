//! Unpacking archives that anybody may have made. The readers of each format only list entries,
//! and [`Tree`] alone decides what reaches the disk.

mod tar;
mod tree;
mod zip;

use std::fmt::Display;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::read::MultiGzDecoder;

pub use self::tree::Bounds;
use self::tree::Tree;
use crate::blocking::Wanted;
use crate::error::{Error, OnDisk, Result};

/// Makes the folder `into`, and gives what it takes on disk.
pub fn unpack(archive: &Path, into: &Path, bounds: Bounds, wanted: &Wanted) -> Result<u64> {
    let file = File::open(archive).on_disk(archive)?;
    let mut magic = [0; 4];
    file.read_at(&mut magic, 0).on_disk(archive)?;
    let mut tree = Tree::create(into, bounds, wanted)?;
    match magic {
        [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6] => zip::unpack(file, &mut tree)?,
        [0x1f, 0x8b, ..] => tar::unpack(MultiGzDecoder::new(file), &mut tree)?,
        _ => tar::unpack(BufReader::new(file), &mut tree)?,
    }
    tree.finish()
}

/// Libraries quote the archive's own bytes in their errors.
fn damaged(cause: impl Display) -> Error {
    Error::task(format!("the archive is damaged: {}", heddle_api::quoted(&cause.to_string())))
}
