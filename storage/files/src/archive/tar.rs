//! Reading a tar.

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use tar::{Archive, EntryType, Header};

use super::damaged;
use super::sparse::SparseMap;
use super::tree::{ArchiveEntry, Tree};
use crate::error::{Error, Result};
use crate::limits::TAR_HEADER_BYTES_MAX;

const MAGIC_OFFSET: usize = 257;
const CHECKSUM_BYTES: Range<usize> = 148..156;
const BLOCK_BYTES: u64 = 512;

/// One entry of a tar, with long names and sparse files decoded.
pub struct TarEntry<'a> {
    pub name: Vec<u8>,
    /// One type stands for each kind of entry, so every file is `Regular`.
    pub kind: EntryType,
    pub link_target: Vec<u8>,
    pub header: Header,
    pub content: &'a mut dyn Read,
}

/// Unpacks `source` into `tree`. Returns false if `source` is not a tar.
pub fn unpack(mut source: impl Read, tree: &mut Tree) -> Result<bool> {
    let mut head = Vec::new();
    source.by_ref().take(BLOCK_BYTES).read_to_end(&mut head).map_err(damaged)?;
    if !is_header(&head) {
        return Ok(false);
    }
    let add = |TarEntry { name, kind, link_target, header, content }: TarEntry| {
        let item = match kind {
            EntryType::Directory => ArchiveEntry::Folder,
            EntryType::Symlink => ArchiveEntry::Symlink(link_target),
            EntryType::Link => ArchiveEntry::HardLink(link_target),
            EntryType::Regular => {
                let age = header.mtime().ok().map(Duration::from_secs);
                let modified = age.and_then(|age| UNIX_EPOCH.checked_add(age));
                ArchiveEntry::File { mode: header.mode().map_err(damaged)?, modified, content }
            }
            _ => ArchiveEntry::Special,
        };
        tree.add(&name, item)
    };
    read_tar(head.chain(source), add).map(|()| true)
}

/// Passes each entry of `source` to `visit`, which must read a file's content to its end and limit
/// its size. The memory that a tar's headers can take is limited here.
pub fn read_tar<E: From<Error>>(
    source: impl Read,
    mut visit: impl FnMut(TarEntry) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    let bytes_left = Cell::new(TAR_HEADER_BYTES_MAX);
    let mut archive = Archive::new(LimitedReader { source, bytes_left: &bytes_left });
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let header = entry.header().clone();
        let is_file = [EntryType::Regular, EntryType::Continuous].contains(&header.entry_type());
        if is_file || header.entry_type().is_gnu_sparse() {
            bytes_left.set(u64::MAX);
        }
        let mut sparse =
            if is_file { SparseMap::read_from(&mut entry).map_err(damaged)? } else { None };
        let name = sparse
            .as_mut()
            .and_then(|it| it.name.take())
            .unwrap_or_else(|| entry.path_bytes().into_owned());
        let link_target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let kind = match header.entry_type() {
            // A global header has only metadata, such as the commit that `git archive` records.
            EntryType::XGlobalHeader => continue,
            // Tars from before POSIX mark a folder only by a trailing slash.
            EntryType::Regular if name.ends_with(b"/") => EntryType::Directory,
            EntryType::Continuous | EntryType::GNUSparse => EntryType::Regular,
            other => other,
        };
        let mut expanded;
        let content: &mut dyn Read = match sparse {
            Some(sparse) => {
                expanded = sparse.expand(&mut entry);
                &mut expanded
            }
            None => &mut entry,
        };
        visit(TarEntry { name, kind, link_target, header, content })?;
        bytes_left.set(TAR_HEADER_BYTES_MAX);
    }
    // Read on past the tar's end and padding, so that the decompressor verifies its checksum.
    let mut rest = archive.into_inner().source.take(TAR_HEADER_BYTES_MAX);
    Ok(io::copy(&mut rest, &mut io::sink()).map(drop).map_err(damaged)?)
}

/// True if `block` is a tar header. The oldest format has no magic number, and is recognized by its
/// checksum.
fn is_header(block: &[u8]) -> bool {
    let counted = |(at, &byte): (usize, &u8)| {
        u32::from(if CHECKSUM_BYTES.contains(&at) { b' ' } else { byte })
    };
    let sum = block.iter().enumerate().map(counted).sum::<u32>();
    block.len() == BLOCK_BYTES as usize
        && (block[MAGIC_OFFSET..].starts_with(b"ustar")
            || Header::from_byte_slice(block).cksum().is_ok_and(|it| it == sum))
}

/// A reader that fails once more than `bytes_left` bytes have been read.
struct LimitedReader<'a, R> {
    source: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.bytes_left.get().checked_sub(length as u64).ok_or_else(|| {
            io::Error::other(format!("a header is over the limit of {TAR_HEADER_BYTES_MAX} bytes"))
        })?;
        self.bytes_left.set(left);
        Ok(length)
    }
}
