//! Putting files in a container's folder.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use heddle_api::{LocalFile, quoted};
use walkdir::WalkDir;

use crate::account::Account;
use crate::blocking::Cancellation;
use crate::cache::{CacheLease, PinnedEntry};
use crate::disk_space::SpaceChecker;
use crate::error::{DiskErrorExt, Result};
use crate::limits::BLOCK_BYTES;
use crate::source;
use crate::writer::{FileRequirements, create};

/// The bytes to copy between two checks for cancellation and for free space.
const COPY_STEP_BYTES: u64 = 4 << 20;
/// A task gets a copy of its own of an uploaded file up to this size, since a program often rewrites
/// files of its project.
const WRITABLE_UPLOAD_BYTES_MAX: u64 = 16 << 20;

/// A file that needs no more fetching.
pub enum PreparedFile {
    Shipped(Vec<u8>, FileRequirements),
    Cached { pinned: PinnedEntry, is_uploaded: bool },
}

pub struct WorkFolder {
    pub path: PathBuf,
    /// The container's account, or `None` if the container has the agent's own permissions.
    pub account: Option<Account>,
    pub space: SpaceChecker,
}

impl WorkFolder {
    pub fn fill(
        &self,
        mut files: Vec<(String, PreparedFile)>,
        cancellation: &Cancellation,
    ) -> Result<CacheLease> {
        // An archive for the folder itself comes last, so that no other file is put below one of its links.
        files.sort_by_key(|(name, _)| name == LocalFile::WHOLE_FOLDER);
        for (name, prepared) in &files {
            let placed = self.place(Path::new(name), prepared, cancellation);
            placed.map_err(|error| error.with_context(format!("file {}", quoted(name))))?;
        }
        let tops: BTreeSet<_> = files.iter().flat_map(|(name, _)| name.split('/').next()).collect();
        tops.into_iter().try_for_each(|top| self.chown_tree(&self.path.join(top)))?;
        let pinned = files.into_iter().filter_map(|(_, prepared)| match prepared {
            PreparedFile::Cached { pinned, .. } => Some(pinned),
            PreparedFile::Shipped(..) => None,
        });
        Ok(CacheLease(pinned.collect()))
    }

    fn place(
        &self,
        name: &Path,
        prepared: &PreparedFile,
        cancellation: &Cancellation,
    ) -> Result<()> {
        cancellation.check()?;
        // Create the folders one level at a time, so as not to recreate a work folder that has been
        // removed.
        let mut path = self.path.clone();
        for part in name {
            if path != self.path && !path.is_dir() {
                self.space.charge(&self.path, BLOCK_BYTES)?;
                fs::create_dir(&path).map_disk_error(&path)?;
            }
            path.push(part);
        }
        match prepared {
            PreparedFile::Shipped(content, expected) => {
                self.space.charge(&self.path, BLOCK_BYTES)?;
                source::write(content, path.clone(), expected.clone())?;
                self.chown_to_account(&path)
            }
            PreparedFile::Cached { pinned, is_uploaded } => {
                self.link_or_copy(&pinned.data_path(), &path, *is_uploaded, cancellation)
            }
        }
    }

    /// Recreates the cached file or tree `original` at `mirror`, with hard links where that is safe
    /// and copies otherwise. What is at `mirror` already stays as it is.
    fn link_or_copy(
        &self,
        original: &Path,
        mirror: &Path,
        is_uploaded: bool,
        cancellation: &Cancellation,
    ) -> Result<()> {
        // A packed conda environment rewrites its own files to put its new path in them, so it
        // needs writable copies.
        let is_rewritten = original.join("bin/conda-unpack").symlink_metadata().is_ok();
        let mut entries = WalkDir::new(original).into_iter();
        while let Some(entry) = entries.next() {
            cancellation.check()?;
            let entry = entry.map_disk_error(original)?;
            self.space.charge(&self.path, BLOCK_BYTES)?;
            let (from, kind) = (entry.path(), entry.file_type());
            let below = from.components().skip(original.components().count());
            let to = &mirror.components().chain(below).collect::<PathBuf>();
            let is_small =
                || entry.metadata().is_ok_and(|it| it.len() <= WRITABLE_UPLOAD_BYTES_MAX);
            if let Some(existing) =
                (mirror == self.path).then(|| to.symlink_metadata().ok()).flatten()
            {
                if kind.is_dir() && !existing.is_dir() {
                    entries.skip_current_dir();
                }
            } else if kind.is_dir() {
                fs::create_dir(to).map_disk_error(to)?;
            } else if kind.is_symlink() {
                fs::read_link(from).and_then(|target| symlink(target, to)).map_disk_error(to)?;
            } else if is_rewritten || (is_uploaded && is_small()) {
                copy(from, to, &self.space, cancellation)?;
                let mode = entry.metadata().map_disk_error(from)?.mode() | 0o200;
                fs::set_permissions(to, Permissions::from_mode(mode)).map_disk_error(to)?;
                self.chown_to_account(to)?;
            } else if self.account.is_none() || fs::hard_link(from, to).is_err() {
                copy(from, to, &self.space, cancellation)?;
            }
        }
        Ok(())
    }

    /// Makes the account the owner of the folders and links under `top`. This step comes last and
    /// goes from the inside out, since the agent must not work in a folder whose owner could swap a
    /// part for a link. The cache's files stay the agent's.
    fn chown_tree(&self, top: &Path) -> Result<()> {
        if self.account.is_none() {
            return Ok(());
        }
        WalkDir::new(top).contents_first(true).into_iter().try_for_each(|entry| {
            let entry = entry.map_disk_error(top)?;
            if entry.file_type().is_file() || entry.path() == self.path {
                Ok(())
            } else {
                self.chown_to_account(entry.path())
            }
        })
    }

    fn chown_to_account(&self, path: &Path) -> Result<()> {
        let Some(Account { uid, gid, .. }) = self.account else { return Ok(()) };
        lchown(path, Some(uid), Some(gid)).map_disk_error(path)
    }
}

/// Copies a file inside the kernel, which shares the blocks if the file system supports that.
fn copy(from: &Path, to: &Path, room: &SpaceChecker, cancellation: &Cancellation) -> Result<()> {
    let original = File::open(from).map_disk_error(from)?;
    let metadata = original.metadata().map_disk_error(from)?;
    let mut copy = create(to, metadata.mode() & 0o111 != 0)?;
    for done in (0..metadata.len()).step_by(COPY_STEP_BYTES as usize) {
        let step = COPY_STEP_BYTES.min(metadata.len() - done);
        cancellation.check()?;
        room.charge(to, step)?;
        io::copy(&mut (&original).take(step), &mut copy).map_disk_error(to)?;
    }
    // Keep the modification time. Python, for example, uses it to validate its compiled files.
    metadata.modified().and_then(|time| copy.set_modified(time)).map_disk_error(to)
}
