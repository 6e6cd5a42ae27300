//! Unpacking archives that anybody may have made. The readers of each format only list entries,
//! and [`Tree`] alone decides what reaches the disk.

mod compression;
mod sparse;
mod tar;
mod tree;
mod zip;

use std::fmt::Display;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use regex::bytes::{Regex, RegexBuilder};

pub use self::compression::Compression;
pub use self::tar::{TarEntry, read_tar};
pub use self::tree::{ArchiveEntry, Tree, UnpackLimits, check_depth, entry_error};
use crate::blocking::Cancellation;
use crate::error::{DiskErrorExt, Error, Result};

/// The most memory that a compiled pattern may take.
const PATTERN_BYTES_MAX: usize = 1 << 20;

/// Says which entries of a zip to unpack. The zip itself is then kept beside them, which is what
/// MapReduce's class path expects of `job.jar`.
#[derive(Clone)]
pub struct Selection {
    pattern: Regex,
    pub archive_name: String,
}

impl Selection {
    pub fn new(pattern: &str, archive_name: String) -> Result<Self> {
        let mut builder = RegexBuilder::new(&format!("^(?:{pattern})$"));
        let pattern = builder.size_limit(PATTERN_BYTES_MAX).build().map_err(|error| {
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::task(format!("its pattern is not a regular expression: {cause}"))
        })?;
        Ok(Self { pattern, archive_name })
    }
}

/// Unpacks `archive` into the new folder `into`, and returns the bytes that the folder takes on
/// disk.
pub fn unpack(
    archive: &Path,
    into: &Path,
    selection: Option<&Selection>,
    limits: UnpackLimits,
    cancellation: &Cancellation,
) -> Result<u64> {
    let file = File::open(archive).map_disk_error(archive)?;
    let mut magic = [0; 6];
    file.read_at(&mut magic, 0).map_disk_error(archive)?;
    let mut tree = Tree::create(into, limits, cancellation)?;
    if let Some(Selection { pattern, archive_name }) = selection {
        let content = &mut File::open(archive).map_disk_error(archive)?;
        zip::unpack(file, true, |name| pattern.is_match(name), &mut tree)?;
        tree.add(archive_name.as_bytes(), ArchiveEntry::File { mode: 0, modified: None, content })?;
        return Ok(tree.bytes());
    }
    let content = Compression::by_magic(&magic).decoder(&file).map_err(damaged)?;
    // A zip is recognized by its end, since a program may come before it, as in a zipapp or a pex.
    if !tar::unpack(content, &mut tree)? {
        zip::unpack(file, magic.starts_with(b"PK"), |_| true, &mut tree)?;
    }
    Ok(tree.bytes())
}

/// Escapes and truncates `cause`, because libraries put the archive's own bytes in their errors.
fn damaged(cause: impl Display) -> Error {
    Error::task(format!("the archive is damaged: {}", heddle_api::quoted(&cause.to_string())))
}
