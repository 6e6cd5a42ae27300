//! A daemon's data directory, which is locked by one process at a time and belongs to one daemon
//! permanently.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::file_disk::FileFolder;
use crate::shard::{RocksVolume, SharedVolume};
use crate::store::tuning::MemoryBudget;
use crate::{Error, RocksStore, SharedFileDisk, SharedStore};

/// The file that holds the id of the process that has locked the directory.
const LOCK_FILE: &str = "heddle.lock";
/// The file that names the directory's owner, with a line such as `replica 1`.
const OWNER_FILE: &str = "heddle.owner";
/// Precedes a server's id in the owner file. Existing data directories have this text, so it must
/// not change.
const SERVER_OWNER_PREFIX: &str = "replica ";

/// A data directory, which stays locked for as long as this value lives.
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
}

impl DataDirectory {
    /// Locks `path` for `claimant`. A new or empty directory becomes the claimant's permanently,
    /// and a directory with another owner is refused.
    pub fn claim(path: &Path, claimant: &str) -> Result<Self, Error> {
        let fault = |error| directory_error(path, error);
        if let Some(example) = find_foreign_file(path).map_err(fault)? {
            return Err(Error::ForeignFiles { path: path.to_owned(), example });
        }
        let directory = Self::lock(path)?;
        match fs::read_to_string(path.join(OWNER_FILE)) {
            Ok(owner) if owner.trim() == claimant => {}
            Ok(owner) => {
                let (owner, claimant) = (owner_in_messages(&owner), owner_in_messages(claimant));
                return Err(Error::WrongOwner { path: path.to_owned(), owner, claimant });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                directory.set_owner(claimant)?
            }
            Err(error) => return Err(fault(error)),
        }
        Ok(directory)
    }

    /// Locks `path`, which must be the data directory of a server, with any id.
    pub fn lock_for_any_server(path: &Path) -> Result<Self, Error> {
        match fs::read_to_string(path.join(OWNER_FILE)) {
            Ok(owner) if owner.starts_with(SERVER_OWNER_PREFIX) => Self::lock(path),
            Ok(owner) => {
                let (owner, claimant) = (owner_in_messages(&owner), "a server".into());
                Err(Error::WrongOwner { path: path.to_owned(), owner, claimant })
            }
            Err(error) => Err(directory_error(path, error)),
        }
    }

    pub fn set_owner(&self, owner: &str) -> Result<(), Error> {
        self.write_file(OWNER_FILE, &format!("{owner}\n"))
    }

    /// Creates `path` if necessary and locks it, without checking its owner or contents.
    pub fn lock(path: &Path) -> Result<Self, Error> {
        let fault = |error| directory_error(path, error);
        // Other users may traverse the directory to reach a container's folder, but may not list
        // it.
        fs::DirBuilder::new().recursive(true).mode(0o711).create(path).map_err(fault)?;
        let lock_path = path.join(LOCK_FILE);
        let mut lock = File::options().create(true).append(true).open(&lock_path).map_err(fault)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(fault(error)),
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&lock_path).map_err(fault)?.trim().to_owned();
                return Err(Error::Locked { path: path.to_owned(), holder });
            }
        }
        lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id())).map_err(fault)?;
        Ok(Self { path: fs::canonicalize(path).map_err(fault)?, _lock: lock })
    }

    /// Returns true if a process has locked `path` as its data directory.
    pub fn is_in_use(path: &Path) -> bool {
        File::open(path.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Returns the directory's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the database in the folder `name`, which only this user may read.
    pub fn store(&self, name: &str) -> Result<SharedStore, Error> {
        self.open_store(name, 8 << 20)
    }

    /// Opens a database with a small write buffer, for a few short-lived records. Old versions and
    /// tombstones would eventually fill a buffer of any size, so a large one only wastes memory.
    pub fn small_store(&self, name: &str) -> Result<SharedStore, Error> {
        self.open_store(name, 256 << 10)
    }

    fn open_store(&self, name: &str, buffer_bytes: usize) -> Result<SharedStore, Error> {
        Ok(Arc::new(RocksStore::open(&make_private_folder(&self.path, name)?, buffer_bytes)?))
    }

    /// Opens the folder `name` as a volume whose databases share `memory_bytes` of memory.
    pub fn volume(&self, name: &str, memory_bytes: usize) -> Result<SharedVolume, Error> {
        let path = make_private_folder(&self.path, name)?;
        Ok(Arc::new(RocksVolume { path, budget: MemoryBudget::new(memory_bytes) }))
    }

    /// Opens the folder `name`, which holds this server's copies of the file store's files.
    pub fn file_disk(&self, name: &str) -> Result<SharedFileDisk, Error> {
        Ok(Arc::new(FileFolder::open(make_private_folder(&self.path, name)?)?))
    }

    /// Replaces the file `name` atomically and durably.
    fn write_file(&self, name: &str, text: &str) -> Result<(), Error> {
        let draft = self.path.join(format!(".{name}.draft"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, self.path.join(name))?;
            self.sync()
        };
        write().map_err(|error| directory_error(&self.path, error))
    }

    /// Replaces the file `name` with one that every user may read, whatever the umask.
    pub fn write_public_file(&self, name: &str, text: &str) -> Result<(), Error> {
        self.write_file(name, text)?;
        let for_all = fs::set_permissions(self.path.join(name), fs::Permissions::from_mode(0o644));
        for_all.map_err(|error| directory_error(&self.path, error))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

pub(crate) fn make_private_folder(parent: &Path, name: &str) -> Result<PathBuf, Error> {
    let path = parent.join(name);
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
    created
        .and_then(|()| File::open(parent)?.sync_all())
        .map_err(|error| directory_error(parent, error))?;
    Ok(path)
}

/// Returns the name that messages use for an owner: `server 1` for the stored text `replica 1`.
fn owner_in_messages(stored: &str) -> String {
    let stored = stored.trim();
    match stored.strip_prefix(SERVER_OWNER_PREFIX) {
        Some(id) => format!("server {id}"),
        None => stored.to_owned(),
    }
}

fn directory_error(path: &Path, error: io::Error) -> Error {
    Error::disk(format!("use {} as a data directory", path.display()), error)
}

/// Returns the name of some file in `path`, if the directory has files but no owner file.
fn find_foreign_file(path: &Path) -> io::Result<Option<String>> {
    if !path.try_exists()? || path.join(OWNER_FILE).try_exists()? {
        return Ok(None);
    }
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        // A fresh file system has lost+found, and tools leave hidden files everywhere.
        if !name.starts_with('.') && ![LOCK_FILE, OWNER_FILE, "lost+found"].contains(&&*name) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_say_server_while_the_owner_file_says_replica() {
        let folder = tempfile::tempdir().unwrap();
        drop(DataDirectory::claim(folder.path(), "replica 1").unwrap());
        let error = DataDirectory::claim(folder.path(), "replica 2").err().unwrap();
        assert!(error.to_string().ends_with("belongs to server 1, not to server 2"), "{error}");
        assert_eq!(fs::read_to_string(folder.path().join(OWNER_FILE)).unwrap(), "replica 1\n");
        assert!(DataDirectory::lock_for_any_server(folder.path()).is_ok());
    }
}
