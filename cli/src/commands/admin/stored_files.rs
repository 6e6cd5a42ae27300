//! The file store's part of a backup, a restore and a recovery.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use heddle_api::{FileDigest, FileHasher, ShardId};
use heddle_storage::disaster_recovery::{delete_files, list_files_on_disks};
use heddle_storage::shard::ShardDisk;
use heddle_storage::timeline::FileNumber;
use heddle_storage::{FileId, SharedFileDisk};

use crate::cli::output;

const CHUNK_BYTES: u64 = 1 << 20;

/// Fails unless every file in a backup's tar has the digest in its name.
pub fn check(tar: &Path) -> Result<()> {
    for_each_file(tar, |_, _, content| copy(content, |_| Ok(())))
}

/// Copies the files that the restored `shard` lists from a backup's tar.
pub fn restore(
    tar: &Path,
    shard: ShardId,
    records: &ShardDisk,
    disk: &SharedFileDisk,
) -> Result<()> {
    let mut wanted = list_files_on_disks(records)?;
    if !wanted.is_empty() {
        for_each_file(tar, |number, digest, content| match wanted.remove(&number) {
            Some(_) => write(disk, FileId { shard, number }, content, digest),
            None => Ok(digest),
        })?;
    }
    forget(shard, records, wanted, "were deleted while the backup was taken")
}

/// Copies the files that the recovered `shard` lists from the first of `sources` that has each intact.
pub fn recover(
    sources: &[SharedFileDisk],
    shard: ShardId,
    records: &ShardDisk,
    disk: &SharedFileDisk,
) -> Result<()> {
    let mut lost = BTreeMap::new();
    'files: for (number, digest) in list_files_on_disks(records)? {
        let id = FileId { shard, number };
        for source in sources {
            if let Some(copy) = source.open(id)?
                && write(disk, id, &mut CopyReader(copy, 0), digest)? == digest
            {
                continue 'files;
            }
        }
        lost.insert(number, digest);
    }
    forget(shard, records, lost, "are in none of the --from directories")
}

fn forget(
    shard: ShardId,
    records: &ShardDisk,
    files: BTreeMap<FileNumber, FileDigest>,
    why: &str,
) -> Result<()> {
    if !files.is_empty() {
        output::note(format!("{} files of shard {shard} {why}, and are left out", files.len()));
    }
    Ok(delete_files(records, files.into_keys().collect())?)
}

/// `visit` returns the digest of what it has read.
fn for_each_file(
    tar: &Path,
    mut visit: impl FnMut(FileNumber, FileDigest, &mut dyn Read) -> io::Result<FileDigest>,
) -> Result<()> {
    let mut read = || {
        for entry in tar::Archive::new(BufReader::new(File::open(tar)?)).entries()? {
            let mut entry = entry?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let (number, digest) = name.split_once('-').context("it is no backup of files")?;
            let (number, digest) = (number.parse()?, digest.parse()?);
            ensure!(visit(number, digest, &mut entry)? == digest, "its file {number} is damaged");
        }
        Ok(())
    };
    read().with_context(|| format!("cannot use {}", tar.display()))
}

/// Keeps the copy only if it has the `expected` digest. Returns the digest that it has.
fn write(
    disk: &SharedFileDisk,
    id: FileId,
    content: &mut dyn Read,
    expected: FileDigest,
) -> io::Result<FileDigest> {
    let mut new = disk.create(id)?;
    let digest = copy(content, |chunk| new.write(&[chunk.into()]))?;
    if digest == expected {
        new.finish()?;
    }
    Ok(digest)
}

fn copy(
    content: &mut dyn Read,
    mut write: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<FileDigest> {
    let mut hasher = FileHasher::default();
    loop {
        let mut chunk = Vec::new();
        if content.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            return Ok(hasher.finish());
        }
        hasher.update(&chunk);
        write(chunk)?;
    }
}

/// Reads a copy from the given offset on.
struct CopyReader(Box<dyn heddle_storage::StoredCopy>, u64);

impl Read for CopyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(copy, offset) = self;
        let chunk =
            copy.read(*offset, (copy.length() - *offset).min(buffer.len() as u64) as usize)?;
        buffer[..chunk.len()].copy_from_slice(&chunk);
        *offset += chunk.len() as u64;
        Ok(chunk.len())
    }
}
