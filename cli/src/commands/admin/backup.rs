//! `heddle admin backup`, and the format of a backup's folder.
//!
//! The control state is copied first. History events that have left the outbox by then are already
//! in the shards, and the others are delivered again after a restore. The files therefore need not
//! be copied at the same moment. A shard's part of the file store is copied after the shard, so it has
//! every file that the shard's copy lists, except those that were deleted in between.

use std::fs::{self, DirBuilder, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use heddle_api::client::Client;
use heddle_api::{ClusterId, ShardId};
use heddle_codec::LATEST_FORMAT;
use heddle_host::{Chunks, RealHost};
use heddle_storage::shard::CheckpointDecoder;
use heddle_storage::timeline::FILES_FORMAT;
use heddle_storage::{Error, SnapshotDecoder};
use serde::{Deserialize, Serialize};

use super::stored_files;
use crate::cli::connection::Connection;
use crate::cli::output;

/// Written last, so that a backup without it is known to be unfinished.
const MANIFEST_FILE: &str = "backup.json";

#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty folder
    dir: PathBuf,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u16,
    cluster: ClusterId,
    pub taken_at: u64,
}

pub(super) struct Backup<'a>(pub &'a Path);

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let (client, dir) = (self.connection.client()?, &self.dir);
        heddle_host::folder::ensure_empty(dir)?;
        let bytes = Backup(dir)
            .take(&client)
            .await
            .with_context(|| format!("there is no backup in {}", dir.display()))?;
        Ok(output::line(&format!("Backed up {:.1} MB to {}", bytes as f64 / 1e6, dir.display()))?)
    }
}

impl Backup<'_> {
    async fn take(&self, client: &Client) -> Result<u64> {
        let (taken_at, mut reader) = (RealHost::shared().now_ms(), SnapshotDecoder::default());
        let control = client.backup(None).await?;
        let mut parts =
            vec![self.save(control, &self.path(None), |bytes| reader.push(bytes)).await?];
        let state = reader.finish()?.state;
        for shard in state.topology().shard_ids() {
            let mut check = CheckpointDecoder::default();
            let (chunks, path) = (client.backup(Some(shard)).await?, self.path(Some(shard)));
            parts.push(self.save(chunks, &path, |bytes| check.push(bytes).map(drop)).await?);
            check.finish()?;
            if state.format() >= FILES_FORMAT {
                parts.push(
                    self.save(client.backup_files(shard).await?, &self.files_path(shard), |_| {
                        Ok(())
                    })
                    .await?,
                );
                stored_files::check(&self.files_path(shard))?;
            }
        }
        let cluster = state.cluster().context("the cluster has not been founded")?;
        let manifest = Manifest { format: state.topology().format, cluster, taken_at };
        let mut file = create(&self.0.join(MANIFEST_FILE))?;
        writeln!(file, "{}", serde_json::to_string_pretty(&manifest)?)?;
        file.sync_all()?;
        File::open(self.0)?.sync_all()?;
        Ok(parts.into_iter().sum())
    }

    /// Writes a download to `path`, and returns the file's size in bytes.
    async fn save(
        &self,
        mut chunks: Chunks,
        path: &Path,
        mut check: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<u64> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.0)?;
        let mut file = create(path)?;
        while let Some(chunk) = chunks.try_next().await? {
            check(&chunk)?;
            file.write_all(&chunk)?;
        }
        file.sync_all()?;
        Ok(file.metadata()?.len())
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let (path, dir) = (self.0.join(MANIFEST_FILE), self.0.display());
        let text = fs::read(&path).with_context(|| {
            format!("{dir} is no finished backup: cannot read its {MANIFEST_FILE}")
        })?;
        let manifest: Manifest =
            serde_json::from_slice(&text).with_context(|| format!("in {}", path.display()))?;
        let format = manifest.format;
        ensure!(
            format <= LATEST_FORMAT,
            "{dir} is in format {format}, and this release knows only {LATEST_FORMAT}"
        );
        Ok(manifest)
    }

    /// Passes a shard's file to `push` in chunks, or with `None` the control state's file.
    pub fn read(
        &self,
        shard: Option<ShardId>,
        mut push: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<()> {
        let mut file = BufReader::with_capacity(1 << 20, File::open(self.path(shard))?);
        while let chunk @ [_, ..] = file.fill_buf()? {
            push(chunk)?;
            let length = chunk.len();
            file.consume(length);
        }
        Ok(())
    }

    pub fn files_path(&self, shard: ShardId) -> PathBuf {
        self.0.join(format!("files-{shard}.tar"))
    }

    pub fn path(&self, shard: Option<ShardId>) -> PathBuf {
        self.0.join(shard.map_or("control".into(), |shard| format!("shard-{shard}")))
    }
}

fn create(path: &Path) -> Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}
