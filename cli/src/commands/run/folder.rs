//! Lists a folder that is to be shipped, and cuts its tar into parts.
//!
//! Whether a part ends after an entry depends only on that entry's path and size. So a change to one file
//! changes one or two parts, and the others need not be sent again.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use heddle_api::FileDigest;
use heddle_files::limits::{ARCHIVE_DEPTH_MAX, ARCHIVE_ENTRIES_MAX};
use heddle_files::packing::{ARCHIVE_END, Entry, EntryKind, Piece};
use ignore::WalkBuilder;

use super::upload::{Part, Shipment};
use crate::cli::output;

/// A part has about this size, or more if the folder would otherwise have over [`PARTS_WANTED`].
const PART_BYTES_MIN: u64 = 1 << 20;
const PARTS_WANTED: u64 = 64;
const HEADER_BYTES: u64 = 512;

/// With `obeys_git`, the folder `.git` and all that git ignores are left out.
pub fn pack(folder: &Path, obeys_git: bool) -> Result<Shipment> {
    let entries = list(folder, obeys_git)?;
    if entries.is_empty() && fs::read_dir(folder)?.next().is_some() {
        output::note("nothing of the current folder is shipped, since git ignores all of it");
    }
    let size = |entry: &Entry| {
        HEADER_BYTES + if let EntryKind::File { bytes, .. } = entry.kind { bytes } else { 0 }
    };
    // Large files are parts of their own, so they do not make the other parts larger.
    let small_total: u64 = entries.iter().map(|(it, _)| size(it).min(16 * PART_BYTES_MIN)).sum();
    let part_bytes = (small_total / PARTS_WANTED).max(PART_BYTES_MIN).next_power_of_two();
    let mut parts = vec![Part::default()];
    for (entry, metadata) in entries {
        let (bytes, hash) =
            (size(&entry), FileDigest::of(entry.path.as_os_str().as_bytes()).to_number());
        for piece in entry.into_pieces() {
            // Without its header, a large file is the same upload under any name and time.
            let stands_alone = bytes >= part_bytes && matches!(piece, Piece::Content(..));
            parts.extend(stands_alone.then(Part::default));
            parts.last_mut().expect("there is a part").push(piece, Some(&metadata))?;
            parts.extend(stands_alone.then(Part::default));
        }
        parts.extend((bytes < part_bytes && hash % part_bytes < bytes).then(Part::default));
    }
    parts.last_mut().expect("there is a part").push(Piece::Zeros(ARCHIVE_END), None)?;
    Ok(Shipment::of_folder(folder, parts))
}

fn list(folder: &Path, obeys_git: bool) -> Result<Vec<(Entry, Metadata)>> {
    let is_in_repository = folder.canonicalize()?.ancestors().any(|it| it.join(".git").exists());
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    if obeys_git {
        // Outside a repository, only the folder's own .gitignore files count.
        walk.git_ignore(true).require_git(is_in_repository).parents(is_in_repository);
        walk.git_exclude(is_in_repository).git_global(is_in_repository);
        walk.filter_entry(|entry| entry.file_name() != ".git");
    }
    let mut entries = Vec::new();
    for found in walk.build().skip(1) {
        let found = found?;
        let (path, metadata) = (found.path().strip_prefix(folder)?.to_owned(), found.metadata()?);
        let kind = match metadata.file_type() {
            it if it.is_dir() => EntryKind::Folder,
            it if it.is_symlink() => EntryKind::Symlink(fs::read_link(found.path())?),
            it if it.is_file() => EntryKind::File {
                bytes: metadata.len(),
                is_executable: metadata.mode() & 0o111 != 0,
            },
            // Sockets and pipes have no content.
            _ => continue,
        };
        // A folder's time changes whenever an ignored file in it does, and nodes do not keep it.
        let modified_seconds =
            if metadata.is_dir() { 0 } else { metadata.mtime().try_into().unwrap_or(0) };
        entries.push((Entry { path, kind, modified_seconds }, metadata));
        ensure!(
            found.depth() <= ARCHIVE_DEPTH_MAX,
            "it is more than {ARCHIVE_DEPTH_MAX} folders deep"
        );
        ensure!(
            entries.len() as u64 <= ARCHIVE_ENTRIES_MAX,
            "it has more than {ARCHIVE_ENTRIES_MAX} files and folders"
        );
    }
    Ok(entries)
}
