//! Writing each kind of entry into a layer's folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use heddle_api::quoted;
use heddle_files::limits::{ARCHIVE_ENTRIES_MAX, BLOCK_BYTES};
use heddle_files::{DiskErrorExt, TarEntry};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use tar::EntryType;

use super::attributes::{Attributes, timestamps};
use super::folder::Folder;
use super::{BUFFER_BYTES, SpaceBudget, Unpacked, damaged};
use crate::error::{Error, Result};

const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// This is `.wh..wh..opq` without the prefix of a whiteout.
const OPAQUE_MARKER: &[u8] = b".wh..opq";

pub struct LayerTree<'a> {
    top: &'a Path,
    budget: SpaceBudget,
    entries: u64,
    hides_lower_layers: bool,
    /// The folder of the last entry. A tar lists a folder's entries together, so this spares most
    /// walks.
    current: Option<CurrentFolder>,
    buffer: Vec<u8>,
}

struct CurrentFolder {
    name: PathBuf,
    folder: Folder,
    /// The time to restore after the folder has been written to.
    modified: i64,
}

impl<'a> LayerTree<'a> {
    pub fn create(top: &'a Path, budget: SpaceBudget) -> Result<Self> {
        fs::create_dir(top).map_disk_error(top)?;
        Attributes::IMPLIED_FOLDER
            .apply_to_folder(Folder::open(top)?.descriptor)
            .map_disk_error(top)?;
        let buffer = vec![0; BUFFER_BYTES];
        let mut tree =
            Self { top, budget, entries: 0, hides_lower_layers: false, current: None, buffer };
        tree.count_entry().map(|()| tree)
    }

    pub fn add(&mut self, mut entry: TarEntry) -> Result<()> {
        self.try_add(&mut entry).map_err(|error| {
            error.with_context(format!("entry {}", quoted(&String::from_utf8_lossy(&entry.name))))
        })
    }

    pub fn finish(mut self) -> Result<Unpacked> {
        self.current.take().map_or(Ok(()), CurrentFolder::leave)?;
        Ok(Unpacked {
            bytes: self.budget.layer_bytes(),
            hides_lower_layers: self.hides_lower_layers,
        })
    }

    fn try_add(&mut self, entry: &mut TarEntry) -> Result<()> {
        self.count_entry()?;
        let path = relative_path(&entry.name)?;
        // An entry for the top folder is ignored, as the overlay takes that from its upper layer.
        if let Some((parent, name)) = path.parent().zip(path.file_name()) {
            let current = self.enter(parent)?;
            match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
                Some(hidden) => self.add_whiteout(&current.folder, hidden)?,
                None => self.write(&current.folder, name, entry)?,
            }
            self.current = Some(current);
        }
        // Content that was not written must be limited too.
        while let length @ 1.. = entry.content.read(&mut self.buffer).map_err(damaged)? {
            self.budget.count(length as u64)?;
        }
        Ok(())
    }

    fn enter(&mut self, name: &Path) -> Result<CurrentFolder> {
        match self.current.take() {
            Some(current) if current.name == name => return Ok(current),
            other => other.map_or(Ok(()), CurrentFolder::leave)?,
        }
        let folder = Folder::walk(self.top, name, || self.count_entry())?;
        let modified = folder.check(rustix::fs::fstat(&folder.descriptor))?.st_mtime;
        Ok(CurrentFolder { name: name.into(), folder, modified })
    }

    fn write(&mut self, folder: &Folder, name: &OsStr, entry: &mut TarEntry) -> Result<()> {
        let attributes = Attributes::of(&entry.header);
        let target = OsStr::from_bytes(&entry.link_target);
        match entry.kind {
            EntryType::Directory => folder.create_child(name, &attributes).map(drop),
            EntryType::Regular => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let create = |folder: &_| rustix::fs::openat(folder, name, flags, Mode::RUSR);
                let file = File::from(folder.replace(name, create)?);
                self.fill(folder, &file, entry.content)?;
                folder.check(attributes.apply_to_file(file))
            }
            EntryType::Symlink if target.is_empty() => Err(Error::unusable("it links to nothing")),
            EntryType::Symlink => {
                folder.replace(name, |folder| rustix::fs::symlinkat(target, folder, name))?;
                folder.check(attributes.apply_to_symlink(&folder.descriptor, name))
            }
            EntryType::Link => self.hard_link(folder, name, target),
            EntryType::Fifo => {
                let create = |it: &_| rustix::fs::mknodat(it, name, FileType::Fifo, Mode::RUSR, 0);
                folder.replace(name, create)?;
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let fifo = rustix::fs::openat(&folder.descriptor, name, flags, Mode::empty());
                folder.check(fifo.and_then(|fifo| attributes.apply_to_file(fifo)))
            }
            // A task has a `/dev` of its own, and a device anywhere else would lead out of it.
            EntryType::Char | EntryType::Block => Ok(()),
            _ => Err(Error::unusable("its type is not known")),
        }
    }

    fn fill(&mut self, folder: &Folder, file: &File, content: &mut dyn Read) -> Result<()> {
        let (mut end, mut written_end) = (0, 0);
        while let length @ 1.. = content.read(&mut self.buffer).map_err(damaged)? {
            let (chunk, start) = (&self.buffer[..length], end);
            end += length as u64;
            // Zeros become a hole, so a sparse file takes no more space than the original.
            if chunk.iter().all(|&byte| byte == 0) {
                self.budget.count(length as u64)?;
            } else {
                let first_new_block = written_end.max(start - start % BLOCK_BYTES);
                let [from, to] = [first_new_block, end].map(|it| it.next_multiple_of(BLOCK_BYTES));
                self.budget.charge(to - from)?;
                folder.check(file.write_all_at(chunk, start))?;
                written_end = end;
            }
        }
        if written_end < end { folder.check(file.set_len(end)) } else { Ok(()) }
    }

    fn hard_link(&self, folder: &Folder, name: &OsStr, target: &OsStr) -> Result<()> {
        let refuse = || {
            let target = quoted(&target.to_string_lossy());
            Error::unusable(format!("it links to {target}, not to an earlier file of its layer"))
        };
        let path = relative_path(target.as_bytes()).map_err(|_| refuse())?;
        let (parent, original) = path.parent().zip(path.file_name()).ok_or_else(refuse)?;
        let parent = Folder::walk(self.top, parent, || Err(refuse()))?;
        let kind = parent.kind_of(original)?;
        let (from, to) = (parent.path.join(original), folder.path.join(name));
        if from == to && kind.is_some() {
            return Ok(());
        }
        // Making room for the link must not remove the original.
        if !matches!(kind, Some(FileType::RegularFile | FileType::Symlink | FileType::Fifo))
            || from.starts_with(to)
        {
            return Err(refuse());
        }
        folder.replace(name, |folder| {
            rustix::fs::linkat(&parent.descriptor, original, folder, name, AtFlags::empty())
        })
    }

    /// A whiteout hides only what the lower layers have, wherever it stands in its own layer.
    fn add_whiteout(&mut self, folder: &Folder, hidden: &[u8]) -> Result<()> {
        match hidden {
            OPAQUE_MARKER => {
                self.hides_lower_layers |= folder.path == self.top;
                return folder.mark_opaque();
            }
            b"" | b"." | b".." => return Err(Error::unusable("it is a whiteout of nothing")),
            _ => {}
        }
        let name = OsStr::from_bytes(hidden);
        match folder.kind_of(name)? {
            Some(FileType::Directory) => folder.open_child(name)?.mark_opaque(),
            Some(_) => Ok(()),
            None => folder.replace(name, |folder| {
                rustix::fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)
            }),
        }
    }

    /// Charges one block, since even an empty file or a link takes an inode and space in its
    /// folder.
    fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries > ARCHIVE_ENTRIES_MAX {
            let why = format!("it unpacks to over the limit of {ARCHIVE_ENTRIES_MAX} entries");
            return Err(Error::unusable(why));
        }
        self.budget.charge(BLOCK_BYTES)
    }
}

impl CurrentFolder {
    fn leave(self) -> Result<()> {
        self.folder.check(rustix::fs::futimens(&self.folder.descriptor, &timestamps(self.modified)))
    }
}

/// Builders write `/bin`, `./bin` or `bin`, and all mean the same.
fn relative_path(name: &[u8]) -> Result<PathBuf> {
    let parts = Path::new(OsStr::from_bytes(name)).components();
    if parts.clone().any(|part| part == Component::ParentDir) {
        return Err(Error::unusable("its path has \"..\" in it"));
    }
    Ok(parts.filter(|part| matches!(part, Component::Normal(_))).collect())
}
