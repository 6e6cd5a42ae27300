//! Reads a log by offset, across its rotated segments and past any hole at its head.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use cap_std::fs::OpenOptions;
use rustix::fs::SeekFrom;

use super::{LogFolder, parse_rotated_name, rotated_name};

const CHUNK_BYTES: u64 = 64 << 10;
/// How many times to open a log again because it was rotated while being opened.
const OPEN_ATTEMPTS_MAX: usize = 100;

/// A log, as it was when it was opened.
pub struct OpenLog {
    pub modified: SystemTime,
    /// The range of offsets that rotation and trimming have not dropped.
    pub retained: Range<u64>,
    segments: VecDeque<LogSegment>,
}

#[derive(Default)]
pub struct LogSlice {
    /// How many bytes between the requested offset and this piece have been dropped.
    pub dropped: u64,
    pub length: u64,
    pub next_offset: u64,
    segments: VecDeque<LogSegment>,
}

struct LogSegment {
    file: File,
    /// The offset of the file's first byte.
    base: u64,
    offsets: Range<u64>,
}

impl LogFolder {
    /// Returns the folder's logs by name. The folder is listed only once, so a log that is rotated
    /// meanwhile may appear only in part.
    pub fn open_logs(&self) -> io::Result<impl Iterator<Item = (String, OpenLog)>> {
        Ok(self.try_open_logs()?.flatten())
    }

    /// Like [`Self::open_logs`], but yields an error for each log that cannot be opened.
    pub fn try_open_logs(&self) -> io::Result<impl Iterator<Item = io::Result<(String, OpenLog)>>> {
        let mut logs = BTreeMap::<String, Option<Range<u64>>>::new();
        for name in self.list_names()?.iter().filter(|name| !name.starts_with('.')) {
            let (log, offsets) = parse_rotated_name(name).unzip();
            let last = logs.entry(log.unwrap_or(name).to_owned()).or_default();
            *last = last.take().into_iter().chain(offsets).max_by_key(|offsets| offsets.end);
        }
        Ok(logs.into_iter().filter_map(|(name, rotated)| {
            let log = self.open_segments(&name, rotated.as_ref()).transpose()?;
            Some(log.map(|log| (name, log)))
        }))
    }

    pub fn open_log(&self, name: &str) -> io::Result<Option<OpenLog>> {
        for _ in 0..OPEN_ATTEMPTS_MAX {
            let rotated = self.last_rotated(name)?;
            let log = self.open_segments(name, rotated.as_ref());
            if self.last_rotated(name)? == rotated {
                return log;
            }
        }
        Err(io::Error::other("it is rotated faster than it can be opened"))
    }

    fn open_segments(
        &self,
        name: &str,
        rotated: Option<&Range<u64>>,
    ) -> io::Result<Option<OpenLog>> {
        let older = rotated.map(|it| self.open_segment(&rotated_name(name, it), it.start));
        let newer = self.open_segment(name, rotated.map_or(0, |it| it.end))?;
        OpenLog::from_segments(older.transpose()?.flatten(), newer)
    }

    fn last_rotated(&self, log: &str) -> io::Result<Option<Range<u64>>> {
        let names = self.list_names()?;
        let rotated = names.iter().filter_map(|name| parse_rotated_name(name));
        Ok(rotated.filter(|it| it.0 == log).map(|it| it.1).max_by_key(|offsets| offsets.end))
    }

    fn open_segment(&self, name: &str, base: u64) -> io::Result<Option<LogSegment>> {
        use io::ErrorKind::{InvalidFilename, InvalidInput, NotFound, PermissionDenied};
        let file = match self.open_file(name, OpenOptions::new().read(true)) {
            Ok(file) => file,
            Err(error) => match error.kind() {
                NotFound | PermissionDenied | InvalidFilename | InvalidInput => return Ok(None),
                _ => return Err(error),
            },
        };
        let length = file.metadata()?.len();
        let start = first_data_offset(&file).map_or(length, |start| start.min(length));
        Ok(Some(LogSegment { file, base, offsets: base + start..base + length }))
    }
}

impl OpenLog {
    fn from_segments(
        older: Option<LogSegment>,
        newer: Option<LogSegment>,
    ) -> io::Result<Option<Self>> {
        let adjoins = |older: &LogSegment| {
            newer.as_ref().is_none_or(|newer| newer.offsets.start == older.offsets.end)
        };
        let parts: VecDeque<_> = older.filter(adjoins).into_iter().chain(newer).collect();
        let Some((first, last)) = parts.front().zip(parts.back()) else { return Ok(None) };
        let kept = first.offsets.start..last.offsets.end;
        Ok(Some(Self {
            modified: last.file.metadata()?.modified()?,
            retained: kept,
            segments: parts,
        }))
    }

    pub fn slice(mut self, offset: u64, limit: Option<u64>) -> LogSlice {
        let start = offset.max(self.retained.start);
        let length = self.retained.end.saturating_sub(start).min(limit.unwrap_or(u64::MAX));
        let next_offset = start + length;
        self.segments.retain_mut(|LogSegment { offsets, .. }| {
            *offsets = offsets.start.max(start)..offsets.end.min(next_offset);
            offsets.start < offsets.end
        });
        LogSlice { dropped: start - offset, length, next_offset, segments: self.segments }
    }
}

impl LogSlice {
    pub(crate) fn empty_at(offset: u64) -> Self {
        Self { next_offset: offset, ..Self::default() }
    }

    /// Returns the slice without the bytes before `offset`.
    pub(crate) fn skip_to(self, offset: u64) -> Self {
        let retained = self.next_offset - self.length..self.next_offset;
        OpenLog { modified: SystemTime::UNIX_EPOCH, retained, segments: self.segments }
            .slice(offset, None)
    }

    /// Returns the next chunk of bytes, or `None` after the last. This call blocks.
    pub fn read_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(LogSegment { file, base, offsets }) = self.segments.front_mut() else {
            return Ok(None);
        };
        let mut chunk = vec![0; CHUNK_BYTES.min(offsets.end - offsets.start) as usize];
        let position = offsets.start - *base;
        file.read_exact_at(&mut chunk, position)?;
        // If the file was trimmed meanwhile, the hole's zeros must not be returned as output.
        if first_data_offset(file).is_none_or(|first| first > position) {
            return Err(io::Error::other("the log was trimmed as it was read"));
        }
        offsets.start += chunk.len() as u64;
        if offsets.is_empty() {
            self.segments.pop_front();
        }
        Ok(Some(chunk))
    }
}

/// Returns the offset of the file's first data, or `None` if the whole file is a hole.
fn first_data_offset(file: &File) -> Option<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(0)) {
        Err(rustix::io::Errno::NXIO) => None,
        found => Some(found.unwrap_or(0)),
    }
}
