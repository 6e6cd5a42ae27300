//! The cache's folders. A layer is unpacked in `scratch/`, synced, and moved to `layers/`. To be
//! deleted, it is moved back to `scratch/` first. So every layer in `layers/` is complete.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use heddle_files::DiskErrorExt;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::error::Result;
use crate::layer::Unpacked;

/// The folder, in a layer's entry, that holds the layer's files.
pub const FILES_NAME: &str = "root";
/// The name has the version of the format. The file's modification time is the layer's last use.
const METADATA_NAME: &str = "layer-1.json";

pub struct CacheDirectory(pub PathBuf);

#[derive(Clone, Serialize, Deserialize)]
pub struct LayerMetadata {
    #[serde(flatten)]
    pub unpacked: Unpacked,
    /// The registries that have served this layer's bytes to this node, the latest first.
    pub registries: VecDeque<String>,
}

impl CacheDirectory {
    pub fn entry(&self, digest: &Digest) -> PathBuf {
        self.layers().join(format!("{}-{}", digest.algorithm(), digest.hex()))
    }

    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    fn layers(&self) -> PathBuf {
        self.0.join("layers")
    }

    /// Returns the layers that an earlier run has left, and removes everything else.
    pub fn load(&self) -> Result<Vec<(Digest, LayerMetadata, SystemTime)>> {
        remove(&self.scratch());
        let (layers, mut found) = (self.layers(), Vec::new());
        create_private_folder(&layers)?;
        for entry in fs::read_dir(&layers).map_disk_error(&layers)? {
            let entry = entry.map_disk_error(&layers)?.path();
            match read_entry(&entry) {
                Some(layer) => found.push(layer),
                None => self.delete_unless_mounted(&entry, || true),
            }
        }
        Ok(found)
    }

    /// Moves a synced draft into place, over whatever a layer that was damaged by hand has left.
    pub fn commit(&self, draft: &Path, digest: &Digest, metadata: &LayerMetadata) -> Result<()> {
        write_metadata(draft, metadata)?;
        create_private_folder(&self.layers())?;
        let entry = self.entry(digest);
        if entry.exists() {
            self.delete_unless_mounted(&entry, || true);
        }
        Ok(fs::rename(draft, &entry).map_disk_error(&entry)?)
    }

    /// Records a use of the layer. Fails if somebody has cleared the cache by hand.
    pub fn touch(&self, digest: &Digest) -> io::Result<()> {
        let entry = self.entry(digest);
        fs::metadata(entry.join(FILES_NAME))?;
        File::open(entry.join(METADATA_NAME))?.set_modified(SystemTime::now())
    }

    /// Deletes `entry` if no running task has locked it, and `confirm` then returns true.
    pub fn delete_unless_mounted(&self, entry: &Path, confirm: impl FnOnce() -> bool) {
        let files = File::open(entry.join(FILES_NAME));
        let is_mounted = |it: &File| matches!(it.try_lock(), Err(TryLockError::WouldBlock));
        if files.as_ref().is_ok_and(is_mounted) || !confirm() {
            return;
        }
        let trash = self.scratch().join(entry.file_name().unwrap_or_default());
        let is_moved =
            create_private_folder(&self.scratch()).is_ok() && fs::rename(entry, &trash).is_ok();
        if !is_moved {
            // A full disk may refuse the move. Without its metadata, the rest is never used again.
            let _ = fs::remove_file(entry.join(METADATA_NAME));
        }
        remove(if is_moved { &trash } else { entry });
    }
}

/// Replaces the file in one step, because a layer whose metadata is damaged is deleted.
pub fn write_metadata(entry: &Path, metadata: &LayerMetadata) -> Result<()> {
    let (draft, path) = (entry.join("metadata.new"), entry.join(METADATA_NAME));
    let json = serde_json::to_vec(metadata).expect("the metadata is plain data");
    Ok(fs::write(&draft, json).and_then(|()| fs::rename(&draft, &path)).map_disk_error(&path)?)
}

/// Creates a folder that only the agent can enter, since layers hold private images.
pub fn create_private_folder(folder: &Path) -> Result<()> {
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(folder).map_disk_error(folder)?)
}

pub fn remove(folder: &Path) {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(?folder, %error, "cannot remove this from the cache of images");
        }
        _ => {}
    }
}

fn read_entry(entry: &Path) -> Option<(Digest, LayerMetadata, SystemTime)> {
    let digest = entry.file_name()?.to_str()?.replacen('-', ":", 1).parse().ok()?;
    let path = entry.join(METADATA_NAME);
    let used = fs::metadata(&path).ok()?.modified().ok()?;
    Some((digest, serde_json::from_slice(&fs::read(path).ok()?).ok()?, used))
}
