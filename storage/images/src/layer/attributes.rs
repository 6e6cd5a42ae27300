//! The owner, mode and time of a layer's entry, as far as the agent can keep them.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, Gid, Mode, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use tar::Header;

/// Only root can give files away. Any other agent owns all files itself, and so do its tasks.
static IS_ROOT: LazyLock<bool> = LazyLock::new(|| rustix::process::geteuid().is_root());

pub struct Attributes {
    uid: u32,
    gid: u32,
    mode: u32,
    modified: i64,
}

impl Attributes {
    /// The attributes of a folder that has no entry of its own.
    pub const IMPLIED_FOLDER: Self = Self { uid: 0, gid: 0, mode: 0o755, modified: 0 };

    /// Some builders leave the numbers blank that they do not care about.
    pub fn of(header: &Header) -> Self {
        // To `chown`, the highest id means "leave as it is".
        let id = |id: io::Result<u64>| {
            id.ok().and_then(|it| u32::try_from(it).ok()).filter(|&it| it != u32::MAX).unwrap_or(0)
        };
        Self {
            uid: id(header.uid()),
            gid: id(header.gid()),
            mode: header.mode().unwrap_or(0),
            modified: header.mtime().ok().and_then(|it| it.try_into().ok()).unwrap_or(0),
        }
    }

    /// Drops the setuid and setgid bits, which no task can use and no node should store.
    pub fn apply_to_file(&self, file: impl AsFd) -> rustix::io::Result<()> {
        self.apply(file, self.mode & 0o777 | if *IS_ROOT { 0 } else { 0o400 })
    }

    /// An agent that is not root keeps the right to fill the folder, and to evict it.
    pub fn apply_to_folder(&self, folder: impl AsFd) -> rustix::io::Result<()> {
        self.apply(folder, self.mode & 0o3777 | if *IS_ROOT { 0 } else { 0o700 })
    }

    pub fn apply_to_symlink(&self, folder: impl AsFd, name: &OsStr) -> rustix::io::Result<()> {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        self.give_away(|uid, gid| rustix::fs::chownat(&folder, name, uid, gid, flags))?;
        rustix::fs::utimensat(&folder, name, &timestamps(self.modified), flags)
    }

    fn apply(&self, file: impl AsFd, mode: u32) -> rustix::io::Result<()> {
        self.give_away(|uid, gid| rustix::fs::fchown(&file, uid, gid))?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        rustix::fs::futimens(&file, &timestamps(self.modified))
    }

    fn give_away(
        &self,
        chown: impl FnOnce(Option<Uid>, Option<Gid>) -> rustix::io::Result<()>,
    ) -> rustix::io::Result<()> {
        if !*IS_ROOT {
            return Ok(());
        }
        match chown(Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid))) {
            // The root of a user namespace has only the ids that are mapped into it.
            Err(Errno::INVAL) => Ok(()),
            outcome => outcome,
        }
    }
}

pub fn timestamps(seconds: i64) -> Timestamps {
    let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}
