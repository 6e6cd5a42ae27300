//! Hashes the files and folders that a job ships, and uploads the parts that the file store lacks.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::client::Client;
use heddle_api::limits::UPLOAD_PROTECTION;
use heddle_api::{Code, FileDigest, FileHasher, LocalFile, Upload, quoted};
use heddle_files::packing::{Opener, Piece, PieceReader};
use heddle_host::RealHost;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::digests::{self, Digests};
use super::files::JobFile;
use crate::cli::output;

const UPLOADS_AT_ONCE_MAX: usize = 4;
/// A smaller file or folder is read again each time, which is quicker than it is worth remembering.
const CACHED_BYTES_MIN: u64 = 32 << 20;
/// A file that changed this recently could change again, and keep its times.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// A file or a folder, as the parts in which it is uploaded.
pub struct Shipment {
    source: PathBuf,
    open: Opener,
    parts: Vec<Part>,
}

#[derive(Default)]
pub struct Part {
    pieces: Vec<Piece>,
    bytes: u64,
    /// A digest of all that would show a change of the part's bytes.
    fingerprint: FileHasher,
    is_unsettled: bool,
}

/// The hashed parts of a job's files.
#[derive(Default)]
pub struct Uploads(BTreeMap<FileDigest, HashedPart>);

#[derive(Clone)]
struct HashedPart {
    source: PathBuf,
    open: Opener,
    pieces: Arc<[Piece]>,
    bytes: u64,
}

impl Shipment {
    pub fn of_folder(folder: &Path, mut parts: Vec<Part>) -> Self {
        parts.retain(|part| part.bytes > 0);
        let root = folder.to_owned();
        Self {
            source: folder.into(),
            open: Arc::new(move |path| File::open(root.join(path))),
            parts,
        }
    }

    pub fn of_file(path: &Path, metadata: &Metadata) -> Self {
        let mut part = Part::default();
        let pushed = part.push(Piece::Content(path.into(), metadata.len()), Some(metadata));
        pushed.expect("only a header can fail");
        Self { source: path.into(), open: Arc::new(|path| File::open(path)), parts: vec![part] }
    }

    pub fn of_temporary_file(file: NamedTempFile) -> io::Result<Self> {
        let shipment = Self::of_file(file.path(), &file.as_file().metadata()?);
        Ok(Self { open: Arc::new(move |_| file.reopen()), ..shipment })
    }

    fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    async fn hash(self, bar: &ProgressBar) -> Result<Vec<(FileDigest, HashedPart)>> {
        let (is_cached, Self { source, open, parts }) = (self.bytes() >= CACHED_BYTES_MIN, self);
        let known = if is_cached { digests::load(&source) } else { Digests::new() };
        let hash = |Part { pieces, bytes, fingerprint, is_unsettled }| {
            let part = HashedPart {
                source: source.clone(),
                open: open.clone(),
                pieces: pieces.into(),
                bytes,
            };
            let (fingerprint, bar) = ((!is_unsettled).then(|| fingerprint.finish()), bar.clone());
            let known = fingerprint.and_then(|it| known.get(&it).copied());
            async move {
                let reader = part.reader();
                let digest = match known {
                    Some(digest) => digest,
                    None => tokio::task::spawn_blocking(move || digest_of(reader, &bar)).await??,
                };
                anyhow::Ok((fingerprint, digest, part))
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let hashed: Result<Vec<_>> =
            stream::iter(parts).map(hash).buffered(2 * cores).try_collect().await;
        let hashed = hashed.with_context(|| cannot_ship(&source))?;
        let latest = Digests::from_iter(
            hashed.iter().filter_map(|(key, digest, _)| Some(((*key)?, *digest))),
        );
        if is_cached && latest != known {
            digests::save(&source, &latest);
        }
        Ok(hashed.into_iter().map(|(_, digest, part)| (digest, part)).collect())
    }
}

impl Part {
    /// `metadata` is that of the file that the piece belongs to.
    pub fn push(&mut self, piece: Piece, metadata: Option<&Metadata>) -> io::Result<()> {
        self.bytes += piece.length()?;
        self.fingerprint.update(format!("{piece:?}").as_bytes());
        if let Some(it) = metadata.filter(|_| matches!(piece, Piece::Content(..))) {
            let identity =
                (it.dev(), it.ino(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec());
            self.fingerprint.update(format!("{identity:?}").as_bytes());
            let changed_at =
                UNIX_EPOCH + Duration::new(it.ctime().max(0) as u64, it.ctime_nsec() as u32);
            self.is_unsettled |= changed_at + SETTLING_TIME > SystemTime::now();
        }
        self.pieces.push(piece);
        Ok(())
    }
}

impl Uploads {
    /// Returns the job's files, now with their `parts`.
    pub async fn hash(files: Vec<JobFile>) -> Result<(Vec<LocalFile>, Self)> {
        let (mut specs, mut uploads) = (Vec::new(), Self::default());
        for JobFile { mut spec, shipment } in files {
            if let Some(shipment) = shipment {
                let bar = output::transfer_bar("reading", shipment.bytes());
                spec.size = Some(shipment.bytes());
                let parts = shipment.hash(&bar).await?;
                spec.parts = parts.iter().map(|(digest, _)| *digest).collect();
                uploads.0.extend(parts);
            }
            specs.push(spec);
        }
        Ok((specs, uploads))
    }

    pub async fn send(&self, client: &Client) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let all = Vec::from_iter(
            self.0.iter().map(|(&sha256, part)| Upload { sha256, size: part.bytes }),
        );
        let missing = client.missing_files(all.clone()).await?;
        let bar = output::transfer_bar("uploading", missing.iter().map(|file| file.size).sum());
        let stored = Mutex::new(Vec::from_iter(all.into_iter().filter(|it| !missing.contains(it))));
        let send = async |file: Upload| {
            let part = self.0.get(&file.sha256).context("the server asks for an unknown file")?;
            part.send(client, file, &bar).await.map(|()| stored.lock().push(file))
        };
        let sending = stream::iter(missing).map(send).buffer_unordered(UPLOADS_AT_ONCE_MAX);
        // A long upload renews the protection of the parts that the store has already.
        let protecting = async {
            loop {
                tokio::time::sleep(UPLOAD_PROTECTION / 3).await;
                let files = stored.lock().clone();
                let _ = client.missing_files(files).await;
            }
        };
        tokio::select! {
            sent = sending.try_collect() => sent,
            never = protecting => never,
        }
    }
}

impl HashedPart {
    fn reader(&self) -> PieceReader {
        PieceReader::new(self.open.clone(), self.pieces.clone())
    }

    async fn send(&self, client: &Client, file: Upload, bar: &ProgressBar) -> Result<()> {
        let (host, counted) = (RealHost::shared(), Arc::new(AtomicU64::new(0)));
        let read = || {
            bar.dec(counted.swap(0, Ordering::Relaxed));
            let (bar, counted) = (bar.clone(), counted.clone());
            let chunks = host.stream_blocking(self.reader()).inspect_ok(move |chunk| {
                counted.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                bar.inc(chunk.len() as u64);
            });
            chunks.boxed()
        };
        match client.upload_file(file, read).await.with_context(|| cannot_ship(&self.source))? {
            Err(error) if error.code() == Some(Code::InvalidRequest) => {
                bail!("{}: it changed while it was being sent ({error})", cannot_ship(&self.source))
            }
            sent => Ok(sent?),
        }
    }
}

fn digest_of(reader: PieceReader, bar: &ProgressBar) -> io::Result<FileDigest> {
    let mut hasher = FileHasher::default();
    for chunk in reader {
        let chunk = chunk?;
        hasher.update(&chunk);
        bar.inc(chunk.len() as u64);
    }
    Ok(hasher.finish())
}

fn cannot_ship(source: &Path) -> String {
    format!("cannot ship {}", quoted(&source.to_string_lossy()))
}
