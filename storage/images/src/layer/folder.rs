//! An open folder of a layer, and the walk that reaches one without ever leaving the layer.
//!
//! Every system call here takes an open folder and a single name, and follows no link. The walk
//! follows links itself, as if the layer's top were `/`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use heddle_files::DiskErrorExt;
use heddle_files::limits::ARCHIVE_DEPTH_MAX;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::attributes::Attributes;
use crate::error::{Error, Result};
use crate::limits::SYMLINKS_MAX;

const OPEN_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Folder {
    pub descriptor: OwnedFd,
    /// The folder's real path, in which nothing below the layer's top is a link.
    pub path: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let descriptor = rustix::fs::open(path, OPEN_FLAGS, Mode::empty()).map_disk_error(path)?;
        Ok(Self { descriptor, path: path.into() })
    }

    /// Opens the folder `name` of the layer at `top`. Missing folders are created, after a call of
    /// `on_missing` for each.
    pub fn walk(
        top: &Path,
        name: &Path,
        mut on_missing: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        let (mut current, mut parents, mut links) = (Self::open(top)?, Vec::new(), 0);
        let mut remaining = reversed_components(name);
        while let Some(part) = remaining.pop() {
            if part == "/" {
                current = parents.drain(..).next().unwrap_or(current);
                continue;
            } else if part == ".." {
                current = parents.pop().unwrap_or(current);
                continue;
            } else if parents.len() == ARCHIVE_DEPTH_MAX {
                let why = format!("it is over the limit of {ARCHIVE_DEPTH_MAX} folders deep");
                return Err(Error::unusable(why));
            }
            let child = match current.kind_of(&part)? {
                Some(FileType::Directory) => current.open_child(&part)?,
                Some(FileType::Symlink) if links < SYMLINKS_MAX => {
                    links += 1;
                    remaining.extend(reversed_components(&current.read_link(&part)?));
                    continue;
                }
                Some(FileType::Symlink) => return Err(Error::unusable("its links form a loop")),
                // The only devices in a layer are its whiteouts.
                None | Some(FileType::CharacterDevice) => {
                    on_missing()?;
                    current.create_child(&part, &Attributes::IMPLIED_FOLDER)?
                }
                Some(_) => return Err(Error::unusable("it is below something that is no folder")),
            };
            parents.push(std::mem::replace(&mut current, child));
        }
        Ok(current)
    }

    pub fn kind_of(&self, name: &OsStr) -> Result<Option<FileType>> {
        match rustix::fs::statat(&self.descriptor, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(FileType::from_raw_mode(self.check(found)?.st_mode))),
        }
    }

    pub fn open_child(&self, name: &OsStr) -> Result<Self> {
        let opened = rustix::fs::openat(&self.descriptor, name, OPEN_FLAGS, Mode::empty());
        Ok(Self { descriptor: self.check(opened)?, path: self.path.join(name) })
    }

    /// Creates a folder, or changes the attributes of one that exists.
    pub fn create_child(&self, name: &OsStr, attributes: &Attributes) -> Result<Self> {
        let existing = self.kind_of(name)?;
        if existing != Some(FileType::Directory) {
            self.replace(name, |folder| rustix::fs::mkdirat(folder, name, Mode::RWXU))?;
        }
        let child = self.open_child(name)?;
        // The file or whiteout that was here had already removed the lower layers' folder.
        if existing.is_some_and(|kind| kind != FileType::Directory) {
            child.mark_opaque()?;
        }
        child.check(attributes.apply_to_folder(&child.descriptor))?;
        Ok(child)
    }

    /// Calls `create` to make `name`. A later entry replaces an earlier one of the same name.
    pub fn replace<T>(
        &self,
        name: &OsStr,
        create: impl Fn(&OwnedFd) -> rustix::io::Result<T>,
    ) -> Result<T> {
        match create(&self.descriptor) {
            Err(Errno::EXIST) => {}
            created => return self.check(created),
        }
        match rustix::fs::unlinkat(&self.descriptor, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => self.check(fs::remove_dir_all(self.path.join(name)))?,
            removed => self.check(removed)?,
        }
        self.check(create(&self.descriptor))
    }

    /// Hides what the lower layers have in this folder.
    pub fn mark_opaque(&self) -> Result<()> {
        let name = c"user.overlay.opaque";
        self.check(rustix::fs::fsetxattr(&self.descriptor, name, b"y", XattrFlags::empty()))
    }

    /// Converts the error of a call on this folder or on one of its entries.
    pub fn check<T>(
        &self,
        outcome: std::result::Result<T, impl Into<std::io::Error>>,
    ) -> Result<T> {
        match outcome.map_err(Into::into) {
            Err(error) if error.kind() == std::io::ErrorKind::TooManyLinks => {
                Err(Error::unusable(error))
            }
            outcome => Ok(outcome.map_disk_error(&self.path)?),
        }
    }

    fn read_link(&self, name: &OsStr) -> Result<PathBuf> {
        let target = self.check(rustix::fs::readlinkat(&self.descriptor, name, Vec::new()))?;
        Ok(OsStr::from_bytes(target.as_bytes()).into())
    }
}

fn reversed_components(path: &Path) -> Vec<OsString> {
    let parts = path.components().rev().filter(|part| *part != Component::CurDir);
    parts.map(|part| part.as_os_str().into()).collect()
}
