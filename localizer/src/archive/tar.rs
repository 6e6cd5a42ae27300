//! Reading a tar.

use std::cell::Cell;
use std::io::{self, Read};
use std::time::{Duration, UNIX_EPOCH};

use tar::{Archive, EntryType};

use super::damaged;
use super::tree::{Item, Tree};
use crate::error::{Error, Result};
use crate::limits::TAR_HEADER_BYTES_MAX;

const MAGIC: &[u8] = b"ustar";
const MAGIC_OFFSET: usize = 257;
const BLOCK_BYTES: u64 = 512;

pub fn unpack(mut source: impl Read, tree: &mut Tree) -> Result<()> {
    let mut head = Vec::new();
    source.by_ref().take(BLOCK_BYTES).read_to_end(&mut head).map_err(damaged)?;
    if !head.get(MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(MAGIC)) {
        return Err(Error::task("it is not a tar, a gzipped tar or a zip"));
    }

    let ration = Cell::new(TAR_HEADER_BYTES_MAX);
    let mut archive = Archive::new(Rationed { source: head.chain(source), ration: &ration });
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let (name, header) = (entry.path_bytes().into_owned(), entry.header());
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let item = match header.entry_type() {
            EntryType::Directory => Item::Folder,
            EntryType::Symlink => Item::Symlink(target),
            EntryType::Link => Item::HardLink(target),
            // Such as the commit that `git archive` notes.
            EntryType::XGlobalHeader => continue,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                // The tree counts a file's own bytes.
                ration.set(u64::MAX);
                let age = header.mtime().ok().map(Duration::from_secs);
                Item::File {
                    mode: header.mode().map_err(damaged)?,
                    modified: age.and_then(|age| UNIX_EPOCH.checked_add(age)),
                    content: &mut entry,
                }
            }
            _ => Item::Special,
        };
        tree.add(&name, item)?;
        ration.set(TAR_HEADER_BYTES_MAX);
    }
    // A gzip's checksum comes after the tar's end, and its padding.
    let mut rest = archive.into_inner().source.take(TAR_HEADER_BYTES_MAX);
    io::copy(&mut rest, &mut io::sink()).map(drop).map_err(damaged)
}

/// Fails once it has given more than its ration of bytes.
struct Rationed<'a, R> {
    source: R,
    ration: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.ration.get().checked_sub(length as u64).ok_or_else(|| {
            io::Error::other(format!("a header is over the limit of {TAR_HEADER_BYTES_MAX} bytes"))
        })?;
        self.ration.set(left);
        Ok(length)
    }
}
