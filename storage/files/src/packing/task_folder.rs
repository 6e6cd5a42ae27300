//! Packs the files, folders and globs that a user has named in a task's folder.
//!
//! The task controls everything in its folder, and the agent may be root. So no path may lead out of the
//! folder, and no file is read that the task could not have read itself.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use globset::{GlobBuilder, GlobMatcher};
use heddle_api::limits::OUTPUT_ENTRIES_MAX;
use heddle_api::{Invalid, quoted};

use super::{ARCHIVE_END, Entry, EntryKind, Opener, Piece, PieceReader, at};
use crate::limits::ARCHIVE_DEPTH_MAX;

/// The most entries that are looked at, whether or not they match.
const ENTRIES_EXAMINED_MAX: usize = 4 * OUTPUT_ENTRIES_MAX;

/// A relative path or a glob. It selects what it names, and everything below that.
pub struct PathPattern {
    path: PathBuf,
    /// `None` if the path has none of a glob's special characters.
    glob: Option<GlobMatcher>,
}

/// A tar of some of a task's files.
#[derive(Clone)]
pub struct TaskFiles {
    pub length: u64,
    /// The patterns that selected nothing.
    pub unmatched: Vec<String>,
    open: Opener,
    pieces: Arc<[Piece]>,
}

struct Listing<'a> {
    folder: &'a Dir,
    entries: BTreeMap<PathBuf, Entry>,
    examined: usize,
}

impl PathPattern {
    pub fn new(text: &str) -> Result<Self, Invalid> {
        heddle_api::validate_output(text)?;
        let path: PathBuf =
            Path::new(text).components().filter(|it| *it != Component::CurDir).collect();
        let glob = is_glob(&path)
            .then(|| GlobBuilder::new(&path.to_string_lossy()).literal_separator(true).build());
        let glob = glob
            .transpose()
            .map_err(|it| Invalid(format!("{} is not a glob: {}", quoted(text), it.kind())))?;
        Ok(Self { path, glob: glob.map(|glob| glob.compile_matcher()) })
    }

    pub fn selects(&self, path: &Path) -> bool {
        let is_named = |it: &Path| {
            !it.as_os_str().is_empty() && self.glob.as_ref().is_some_and(|glob| glob.is_match(it))
        };
        path.starts_with(&self.path) || path.ancestors().any(is_named)
    }

    /// Returns the folder in which a search starts, and how many levels below it a match can be.
    fn search_area(&self) -> (PathBuf, usize) {
        let start: PathBuf =
            self.path.iter().take_while(|part| !is_glob(Path::new(part))).collect();
        let is_recursive = self.path.to_string_lossy().contains("**");
        let depth = self.path.iter().count() - start.iter().count();
        (start, if is_recursive { ARCHIVE_DEPTH_MAX } else { depth })
    }
}

impl TaskFiles {
    /// Lists what `patterns` select in `folder`. This blocks.
    pub fn list(folder: &Path, patterns: &[String]) -> io::Result<Self> {
        let folder = Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
        let (mut listing, mut unmatched) =
            (Listing { folder: &folder, entries: BTreeMap::new(), examined: 0 }, Vec::new());
        for text in patterns {
            let has_matched =
                listing.add_pattern(&PathPattern::new(text).map_err(io::Error::other)?)?;
            unmatched.extend((!has_matched).then(|| text.clone()));
        }
        // A link is left out if files below it were named, since they could not be unpacked through it.
        let entries = listing.entries;
        let is_traversed = |entry: &&Entry| {
            let next = entries.range::<PathBuf, _>(&entry.path..).nth(1);
            matches!(entry.kind, EntryKind::Symlink(_))
                && next.is_some_and(|(it, _)| it.starts_with(&entry.path))
        };
        let pieces =
            entries.values().filter(|it| !is_traversed(it)).cloned().flat_map(Entry::into_pieces);
        let pieces: Arc<[Piece]> = pieces.chain([Piece::Zeros(ARCHIVE_END)]).collect();
        let length =
            pieces.iter().try_fold(0u64, |sum, it| it.length().map(|it| sum.saturating_add(it)))?;
        Ok(Self { length, unmatched, open: Arc::new(move |path| open_file(&folder, path)), pieces })
    }

    pub fn read(&self) -> PieceReader {
        PieceReader::new(self.open.clone(), self.pieces.clone())
    }
}

impl Listing<'_> {
    /// Returns false if the pattern selects nothing. A name that exists is never taken for a glob.
    fn add_pattern(&mut self, pattern: &PathPattern) -> io::Result<bool> {
        if self.add_named(&pattern.path)? {
            return Ok(true);
        }
        let (mut folders, mut has_matched) =
            (Vec::from_iter(pattern.glob.as_ref().map(|_| pattern.search_area())), false);
        while let Some((folder, depth)) = folders.pop() {
            for (path, metadata) in self.children(&folder)? {
                if pattern.selects(&path) {
                    has_matched |= self.add_named(&path)?;
                } else if metadata.is_dir() && depth > 1 {
                    folders.push((path, depth - 1));
                }
            }
        }
        Ok(has_matched)
    }

    /// Adds `path` and all below it, and returns false if there is no such path. If `path` is a link to
    /// something in the task's folder, that is added under the link's name.
    fn add_named(&mut self, path: &Path) -> io::Result<bool> {
        let dotted = Path::new(".").join(path);
        let metadata =
            self.folder.metadata(&dotted).or_else(|_| self.folder.symlink_metadata(&dotted));
        let Some(metadata) = unless_missing(metadata).map_err(|it| at(path, it))? else {
            return Ok(false);
        };
        let mut unlisted = vec![(path.to_owned(), metadata)];
        while let Some((path, metadata)) = unlisted.pop() {
            let kind = match metadata.file_type() {
                it if it.is_dir() => EntryKind::Folder,
                it if it.is_file() => EntryKind::File {
                    bytes: metadata.len(),
                    is_executable: metadata.mode() & 0o111 != 0,
                },
                it if it.is_symlink() => EntryKind::Symlink(
                    self.folder.read_link_contents(&path).map_err(|it| at(&path, it))?,
                ),
                // Sockets and pipes have no content.
                _ => continue,
            };
            if matches!(kind, EntryKind::Folder) {
                unlisted.extend(self.children(&path)?);
            }
            if !path.as_os_str().is_empty() {
                let modified_seconds = metadata.mtime().try_into().unwrap_or(0);
                self.entries.insert(path.clone(), Entry { path, kind, modified_seconds });
            }
            check_limit(self.entries.len(), OUTPUT_ENTRIES_MAX, "files and folders")?;
        }
        Ok(true)
    }

    fn children(&mut self, folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
        check_limit(folder.iter().count(), ARCHIVE_DEPTH_MAX, "levels of folders")?;
        let (listed, mut children) =
            (unless_missing(self.folder.read_dir(Path::new(".").join(folder))), Vec::new());
        for entry in listed.map_err(|it| at(folder, it))?.into_iter().flatten() {
            self.examined += 1;
            check_limit(self.examined, ENTRIES_EXAMINED_MAX, "entries to search")?;
            let entry = entry.map_err(|it| at(folder, it))?;
            let path = folder.join(entry.file_name());
            let metadata = unless_missing(entry.metadata()).map_err(|it| at(&path, it))?;
            children.extend(metadata.map(|metadata| (path, metadata)));
        }
        Ok(children)
    }
}

fn open_file(folder: &Dir, path: &Path) -> io::Result<std::fs::File> {
    // Opening a named pipe would wait for its other end.
    let file = folder
        .open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?
        .into_std();
    let (metadata, owner) = (file.metadata()?, folder.dir_metadata()?.uid());
    // A hard link can bring in anyone's file. The node's cached inputs are readable by all.
    let is_tasks = metadata.uid() == owner || metadata.mode() & 0o004 != 0;
    match metadata.is_file() && is_tasks {
        true => Ok(file),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[', '{'])
}

fn check_limit(count: usize, limit: usize, unit: &str) -> io::Result<()> {
    match count > limit {
        true => Err(io::Error::other(format!("there are more than {limit} {unit}"))),
        false => Ok(()),
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
