//! Remembers the digests of large uploads between runs, so that unchanged files need not be read again.
//!
//! As in git's index, a file counts as unchanged while its inode, its size and its times are. The cache
//! only saves time, so a failure to read or write it is ignored.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use heddle_api::FileDigest;
use tempfile::NamedTempFile;

/// A cache that has not been written for this long is removed.
const UNUSED_TIME_MAX: Duration = Duration::from_secs(30 * 24 * 3600);

/// The digests of the parts of one file or folder, by their fingerprints.
pub type Digests = BTreeMap<FileDigest, FileDigest>;

pub fn load(source: &Path) -> Digests {
    let read = || serde_json::from_slice(&fs::read(cache_file(source)?).ok()?).ok();
    read().unwrap_or_default()
}

pub fn save(source: &Path, digests: &Digests) -> Option<()> {
    let path = cache_file(source)?;
    let folder = path.parent()?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder).ok()?;
    for entry in fs::read_dir(folder).ok()?.flatten() {
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let _ = age.filter(|age| *age > UNUSED_TIME_MAX).map(|_| fs::remove_file(entry.path()));
    }
    let draft = NamedTempFile::new_in(folder).ok()?;
    fs::write(draft.path(), serde_json::to_vec(digests).ok()?).ok()?;
    draft.persist(path).ok().map(drop)
}

fn cache_file(source: &Path) -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let caches = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    let name = FileDigest::of(source.canonicalize().ok()?.as_os_str().as_bytes());
    Some(caches.join(format!("heddle/digests/{name}")))
}
