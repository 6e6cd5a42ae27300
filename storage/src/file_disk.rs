//! The copies of the file store's files on one server's disk.
//!
//! The simulator replaces [`FileDisk`], as it replaces [`Store`](crate::Store). Every call blocks.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use heddle_api::ShardId;
use rustix::fs::Advice;
use tempfile::NamedTempFile;

use crate::Error;
use crate::directory::make_private_folder;
use crate::timeline::FileNumber;

const FILES_PER_FOLDER: FileNumber = 4096;
/// A long copy is synced this often. A file system may make the Raft log's syncs wait for other
/// files' unwritten data, and a long wait would cause an election.
const UNSYNCED_BYTES_MAX: u64 = 64 << 20;
const FLUSH_BYTES: u64 = 4 << 20;

pub type SharedFileDisk = Arc<dyn FileDisk>;

/// Names a file throughout a cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub shard: ShardId,
    pub number: FileNumber,
}

pub trait FileDisk: Send + Sync + 'static {
    fn create(&self, id: FileId) -> io::Result<Box<dyn NewCopy>>;

    /// Returns `None` if this disk has no copy of the file.
    fn open(&self, id: FileId) -> io::Result<Option<Box<dyn StoredCopy>>>;

    /// Succeeds if there is no copy. A copy may be back after a loss of power.
    fn remove(&self, id: FileId) -> io::Result<()>;

    /// Returns the numbers of the shard's files that have a copy here, in order.
    fn list(&self, shard: ShardId) -> io::Result<Vec<FileNumber>>;
}

/// A copy that is being written. Unless it is finished, it leaves nothing behind.
pub trait NewCopy: Send {
    fn write(&mut self, chunks: &[Bytes]) -> io::Result<()>;

    /// Syncs the copy, and then gives it its name.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// An open copy, which stays readable if the file is removed.
pub trait StoredCopy: Send {
    fn length(&self) -> u64;

    fn read(&self, offset: u64, length: usize) -> io::Result<Bytes>;
}

/// Keeps each copy at `SHARD/GROUP/NUMBER`, where the group bounds the size of a folder.
pub(crate) struct FileFolder {
    path: PathBuf,
    drafts: PathBuf,
}

struct Draft {
    file: NamedTempFile,
    destination: PathBuf,
    written: u64,
    flushed: u64,
    synced: u64,
}

struct OpenFile {
    file: File,
    length: u64,
}

impl FileFolder {
    /// Removes the drafts of an earlier process.
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let drafts = path.join("drafts");
        let removed = unless_missing(fs::remove_dir_all(&drafts));
        removed.map_err(|error| Error::disk(format!("remove {}", drafts.display()), error))?;
        Ok(Self { drafts: make_private_folder(&path, "drafts")?, path })
    }

    fn path_of(&self, FileId { shard, number }: FileId) -> PathBuf {
        self.path.join(format!("{shard}/{}/{number}", number / FILES_PER_FOLDER))
    }
}

impl FileDisk for FileFolder {
    fn create(&self, id: FileId) -> io::Result<Box<dyn NewCopy>> {
        let (file, destination) = (NamedTempFile::new_in(&self.drafts)?, self.path_of(id));
        Ok(Box::new(Draft { file, destination, written: 0, flushed: 0, synced: 0 }))
    }

    fn open(&self, id: FileId) -> io::Result<Option<Box<dyn StoredCopy>>> {
        let Some(file) = unless_missing(File::open(self.path_of(id)))? else { return Ok(None) };
        Ok(Some(Box::new(OpenFile { length: file.metadata()?.len(), file })))
    }

    fn remove(&self, id: FileId) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path_of(id))).map(drop)
    }

    fn list(&self, shard: ShardId) -> io::Result<Vec<FileNumber>> {
        let mut numbers = Vec::new();
        let groups = unless_missing(fs::read_dir(self.path.join(shard.to_string())))?;
        for group in groups.into_iter().flatten() {
            for file in fs::read_dir(group?.path())? {
                numbers.extend(file?.file_name().to_str().and_then(|it| it.parse::<u64>().ok()));
            }
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}

impl NewCopy for Draft {
    fn write(&mut self, chunks: &[Bytes]) -> io::Result<()> {
        let chunks = chunks.iter().filter(|chunk| !chunk.is_empty());
        let mut slices = Vec::from_iter(chunks.map(|chunk| IoSlice::new(chunk)));
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let count = self.file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, count);
            self.written += count as u64;
        }
        if self.written - self.synced >= UNSYNCED_BYTES_MAX {
            (self.synced, self.flushed) = (self.written, self.written);
            self.file.as_file().sync_data()?;
        } else if self.written - self.flushed >= FLUSH_BYTES {
            // This advice makes the kernel start to write the bytes, so that the next sync is short.
            rustix::fs::fadvise(self.file.as_file(), self.flushed, None, Advice::DontNeed)?;
            self.flushed = self.written;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.file.as_file().sync_data()?;
        let folder = self.destination.parent().expect("a copy is in a folder");
        create_folder_durably(folder)?;
        self.file.persist(&self.destination)?;
        File::open(folder)?.sync_all()
    }
}

impl StoredCopy for OpenFile {
    fn length(&self) -> u64 {
        self.length
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }
}

/// Creates the folder of a group, and its shard's. The lock keeps a second writer from relying on a
/// new folder before the first has synced it.
fn create_folder_durably(folder: &Path) -> io::Result<()> {
    static CREATION: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _lock = CREATION.lock();
    if folder.try_exists()? {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(2).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_copy_outlives_its_process() {
        let folder = tempfile::tempdir().unwrap();
        let disk = FileFolder::open(folder.path().into()).unwrap();
        let [finished, unfinished] = [5000, 7].map(|number| FileId { shard: 1, number });
        let [first, second] = [finished, unfinished].map(|id| {
            let mut copy = disk.create(id).unwrap();
            copy.write(&["ab".into(), Bytes::new(), "cd".into()]).unwrap();
            copy
        });
        first.finish().unwrap();
        std::mem::forget(second);

        let disk = FileFolder::open(folder.path().into()).unwrap();
        assert_eq!((disk.list(0).unwrap(), disk.list(1).unwrap()), (vec![], vec![5000]));
        assert_eq!(fs::read_dir(&disk.drafts).unwrap().count(), 0);
        let copy = disk.open(finished).unwrap().unwrap();
        disk.remove(finished).unwrap();
        assert_eq!((copy.length(), copy.read(1, 3).unwrap()), (4, "bcd".into()));
        assert!(disk.open(finished).unwrap().is_none());
    }
}
