//! The records of which login has pulled which image. A record that is lost costs a few requests to
//! the registry, so none is synced.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use heddle_files::DiskErrorExt;
use heddle_files::limits::BLOCK_BYTES;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::limits::RECORDS_BYTES_MAX;
use crate::{Digest, ImageConfig, Location, Platform, Reference, Requester};

/// A hash of an image's place and digest, and of whatever gives the requester access to that place.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey(Digest);

#[derive(Serialize, Deserialize)]
pub struct ImageRecord {
    pub config: ImageConfig,
    /// The lowest layer comes first.
    pub layers: Vec<Digest>,
}

/// The folder of the records. A file's modification time is its last use.
pub struct Records(pub PathBuf);

impl RecordKey {
    pub fn new(image: &Reference, requester: &Requester, platform: &Platform) -> Self {
        let (login, account) = match image.location() {
            Location::Registry { .. } => (requester.login.as_ref(), None),
            Location::Layout(_) => (None, requester.account.as_ref()),
        };
        let login = login.map(|it| (&it.username, &it.password));
        let parts =
            (image.location().to_string(), image.digest(), platform.to_string(), login, account);
        Self(Digest::sha256_of(&serde_json::to_vec(&parts).expect("the parts are plain data")))
    }
}

impl Records {
    pub fn find(&self, key: &RecordKey) -> Option<ImageRecord> {
        let path = self.path(key);
        File::open(&path).ok()?.set_modified(SystemTime::now()).ok()?;
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn save(&self, key: &RecordKey, record: &ImageRecord) -> Result<()> {
        let (path, json) = (self.path(key), serde_json::to_vec(record).expect("it is plain data"));
        super::disk::create_private_folder(&self.0)?;
        self.keep_newest(RECORDS_BYTES_MAX.saturating_sub(json.len() as u64));
        Ok(fs::write(&path, json).map_disk_error(&path)?)
    }

    fn keep_newest(&self, bytes_max: u64) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        }));
        files.sort();
        let mut bytes = 0;
        for (_, length, path) in files.into_iter().rev() {
            bytes += length.max(1).next_multiple_of(BLOCK_BYTES);
            if bytes > bytes_max {
                // A record that cannot be removed is tried again at the next pull.
                let _ = fs::remove_file(path);
            }
        }
    }

    /// The name has the version of the format.
    fn path(&self, key: &RecordKey) -> PathBuf {
        self.0.join(format!("{}-1.json", key.0.hex()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_that_were_used_longest_ago_are_removed_first() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records(folder.path().into());
        let keys = [b"a", b"b", b"c"].map(|it| RecordKey(Digest::sha256_of(it)));
        for (age, key) in (1..).zip(&keys) {
            let record = ImageRecord { config: ImageConfig::default(), layers: Vec::new() };
            records.save(key, &record).unwrap();
            let time = SystemTime::now() - std::time::Duration::from_secs(age * 60);
            File::open(records.path(key)).unwrap().set_modified(time).unwrap();
        }
        assert!(records.find(&keys[2]).is_some());
        records.keep_newest(2 * BLOCK_BYTES);
        assert_eq!(keys.map(|key| records.find(&key).is_some()), [true, false, true]);
    }
}
