//! Unpacks a task's tar as it arrives. The task's owner has chosen its content, so nothing may land
//! outside the destination.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use futures_util::TryStreamExt;
use heddle_api::{FileDigest, FileHasher};
use heddle_files::packing::{PathPattern, at};
use heddle_host::Chunks;
use indicatif::ProgressBar;
use tar::{Archive, EntryType};
use tokio::sync::mpsc;

const QUEUED_CHUNKS_MAX: usize = 8;
const WRITE_BYTES: usize = 256 << 10;
/// A file has this name until it is complete, so that a broken download never replaces a good file.
const DRAFT_NAME: &str = ".heddle-cp-draft";

#[derive(Clone)]
pub struct Unpacking {
    pub into: PathBuf,
    pub selection: Option<Arc<PathPattern>>,
    pub digest: Option<FileDigest>,
}

#[derive(Default)]
pub struct Copied {
    /// The files, folders and links.
    pub entries: u64,
    pub files: u64,
    pub bytes: u64,
}

/// Reads the chunks that the download has queued.
struct QueueReader {
    queue: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Unpacking {
    /// The outer error is this machine's, and the inner one the download's.
    pub async fn run(self, mut chunks: Chunks, bar: &ProgressBar) -> Result<io::Result<Copied>> {
        let (sender, queue) = mpsc::channel(QUEUED_CHUNKS_MAX);
        let (expected, shown) = (self.digest, self.into.display().to_string());
        let unpacking = tokio::task::spawn_blocking(move || {
            self.unpack(QueueReader { queue, chunk: Bytes::new() })
        });
        let download = async move {
            let mut hasher = FileHasher::default();
            while let Some(chunk) = chunks.try_next().await? {
                hasher.update(&chunk);
                bar.inc(chunk.len() as u64);
                if sender.send(chunk).await.is_err() {
                    return Ok(());
                }
            }
            match expected.is_none_or(|digest| digest == hasher.finish()) {
                true => Ok(()),
                false => Err(io::Error::other("the server's copy is damaged")),
            }
        };
        let (downloaded, unpacked) = (download.await, unpacking.await?);
        match downloaded {
            Ok(()) => unpacked.map(Ok).with_context(|| format!("cannot write to {shown}")),
            Err(error) => Ok(Err(error)),
        }
    }

    fn unpack(&self, reader: QueueReader) -> io::Result<Copied> {
        let (mut archive, mut copied, mut root) = (Archive::new(reader), Copied::default(), None);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if self.selection.as_ref().is_some_and(|selection| !selection.selects(&path)) {
                continue;
            }
            let root = match &mut root {
                Some(root) => root,
                None => {
                    std::fs::create_dir_all(&self.into)?;
                    root.insert(Dir::open_ambient_dir(&self.into, cap_std::ambient_authority())?)
                }
            };
            write_entry(root, &path, &mut entry).map_err(|error| at(&path, error))?;
            copied.entries += 1;
            copied.files += u64::from(entry.header().entry_type().is_file());
            copied.bytes += entry.size();
        }
        // The digest covers the tar's end too.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(copied)
    }
}

/// [`Dir`] refuses every path that leads out of it, through a link or otherwise.
fn write_entry(root: &Dir, path: &Path, entry: &mut tar::Entry<'_, QueueReader>) -> io::Result<()> {
    let (kind, folder) = (entry.header().entry_type(), path.parent().unwrap_or(path));
    root.create_dir_all(if kind.is_dir() { path } else { folder })?;
    let draft = folder.join(DRAFT_NAME);
    let _ = root.remove_file(&draft);
    let written = match kind {
        EntryType::Symlink => root.symlink_contents(entry.link_name()?.unwrap_or_default(), &draft),
        EntryType::Regular => write_file(root, &draft, entry),
        _ => return Ok(()),
    };
    written
        .and_then(|()| root.rename(&draft, root, path))
        .inspect_err(|_| drop(root.remove_file(&draft)))
}

fn write_file(root: &Dir, path: &Path, entry: &mut tar::Entry<'_, QueueReader>) -> io::Result<()> {
    let (header, size) = (entry.header(), entry.size());
    let mode = if header.mode()? & 0o111 != 0 { 0o777 } else { 0o666 };
    let modified =
        std::time::UNIX_EPOCH.checked_add(std::time::Duration::from_secs(header.mtime()?));
    let mut file = root
        .open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode))?
        .into_std();
    let capacity = WRITE_BYTES.min(size as usize);
    let (mut content, mut written) = (io::BufReader::with_capacity(capacity, entry), 0);
    while let chunk @ [_, ..] = content.fill_buf()? {
        io::Write::write_all(&mut file, chunk)?;
        let length = chunk.len();
        content.consume(length);
        written += length as u64;
    }
    if written < size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    modified.map_or(Ok(()), |time| file.set_modified(time))
}

impl Read for QueueReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.queue.blocking_recv() else { return Ok(0) };
            self.chunk = chunk;
        }
        let length = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

impl std::ops::AddAssign for Copied {
    fn add_assign(&mut self, other: Self) {
        self.entries += other.entries;
        self.files += other.files;
        self.bytes += other.bytes;
    }
}
