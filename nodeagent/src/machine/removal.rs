//! Removes what a container has made, which may be locked, absurdly deep, or full of links.
//!
//! The standard library's way stops at a read-only folder, and recurses without a bound.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt, Permissions, PermissionsExt};

/// A folder that is deeper is moved to the top, and emptied from there.
const DEPTH_MAX: usize = 64;
const ALL_RIGHTS: u32 = 0o700;

/// Only the last part of `path` may be a container's.
pub fn remove(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let removed = Dir::open_ambient_dir(parent, ambient_authority());
    match removed.and_then(|parent| remove_from(&parent, name)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(())
        }
        removed => removed,
    }
}

/// Touches nothing outside `root`, wherever the parts of `path` point.
pub fn remove_with_empty_parents(root: &Path, path: &Path) -> io::Result<()> {
    let root = Dir::open_ambient_dir(root, ambient_authority())?;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    remove_from(&root.open_dir(Path::new(".").join(parent))?, name)?;
    let mut parents = parent.ancestors().filter(|parent| parent.file_name().is_some());
    parents.try_for_each(|parent| root.remove_dir(parent))
}

fn remove_from(parent: &Dir, name: &OsStr) -> io::Result<()> {
    let about = parent.symlink_metadata(name)?;
    if !about.is_dir() {
        return parent.remove_file(name);
    }
    let top = enter(parent, name, &about)?;
    while empty(&top, &top, 0)? {}
    parent.remove_dir(name)
}

/// Says whether it has moved anything to `top`.
fn empty(top: &Dir, folder: &Dir, depth: usize) -> io::Result<bool> {
    let mut moved = false;
    for entry in folder.entries()? {
        let entry = entry?;
        let (name, about) = (entry.file_name(), entry.metadata()?);
        if !about.is_dir() {
            entry.remove_file()?;
            continue;
        }
        let inner = enter(folder, &name, &about)?;
        if depth < DEPTH_MAX {
            moved |= empty(top, &inner, depth + 1)?;
            entry.remove_dir()?;
        } else {
            folder.rename(&name, top, format!(".too-deep-{}", about.ino()))?;
            moved = true;
        }
    }
    Ok(moved)
}

fn enter(parent: &Dir, name: &OsStr, about: &Metadata) -> io::Result<Dir> {
    if about.dev() != parent.dir_metadata()?.dev() {
        return Err(io::Error::other(format!("something is mounted on {name:?}")));
    }
    // Root needs no rights, and should not be lured into changing any.
    if about.mode() & ALL_RIGHTS != ALL_RIGHTS && !rustix::process::geteuid().is_root() {
        parent.set_permissions(name, Permissions::from_mode(ALL_RIGHTS))?;
    }
    parent.open_dir(name)
}
