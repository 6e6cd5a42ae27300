//! Packs files into a tar whose length is known before any file is read.
//!
//! The tar is a list of [`Piece`]s, so a caller can cut it anywhere and read each part on its own, as
//! often as it needs to. The same files always give the same bytes.

mod task_folder;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use heddle_api::quoted;
use tar::{Builder, EntryType, Header};

pub use self::task_folder::{PathPattern, TaskFiles};

const BLOCK_BYTES: usize = 512;
const CHUNK_BYTES: usize = 256 << 10;
pub const ARCHIVE_END: &[u8] = &[0; 2 * BLOCK_BYTES];

/// A file, folder or link, as it was when it was listed.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The entry's name in the tar, and the path by which its file is opened.
    pub path: PathBuf,
    pub kind: EntryKind,
    pub modified_seconds: u64,
}

#[derive(Debug, Clone)]
pub enum EntryKind {
    Folder,
    File { bytes: u64, is_executable: bool },
    Symlink(PathBuf),
}

#[derive(Debug, Clone)]
pub enum Piece {
    Header(Arc<Entry>),
    /// The first bytes of the file at this path.
    Content(PathBuf, u64),
    Zeros(&'static [u8]),
}

/// Opens the file of a [`Piece::Content`].
pub type Opener = Arc<dyn Fn(&Path) -> io::Result<File> + Send + Sync>;

/// Produces the bytes of some pieces. Each call of `next` blocks.
pub struct PieceReader {
    open: Opener,
    pieces: Arc<[Piece]>,
    next: usize,
    /// The rest of the file that is being read, which is that of the piece before `next`.
    file: Option<io::Take<File>>,
}

impl Entry {
    pub fn into_pieces(self) -> Vec<Piece> {
        let content = match self.kind {
            EntryKind::File { bytes: bytes @ 1.., .. } => {
                vec![Piece::Content(self.path.clone(), bytes), Piece::Zeros(padding(bytes))]
            }
            _ => Vec::new(),
        };
        [vec![Piece::Header(Arc::new(self))], content].concat()
    }

    /// Owners are left out, and of the permissions only the executable bit is kept.
    fn header(&self) -> io::Result<Vec<u8>> {
        let (kind, mode, bytes) = match self.kind {
            EntryKind::Folder => (EntryType::Directory, 0o755, 0),
            EntryKind::File { bytes, is_executable: true } => (EntryType::Regular, 0o755, bytes),
            EntryKind::File { bytes, is_executable: false } => (EntryType::Regular, 0o644, bytes),
            EntryKind::Symlink(_) => (EntryType::Symlink, 0o777, 0),
        };
        let (mut header, mut builder) = (Header::new_gnu(), Builder::new(Vec::new()));
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(bytes);
        header.set_mtime(self.modified_seconds);
        header.set_uid(0);
        header.set_gid(0);
        match &self.kind {
            EntryKind::Symlink(target) => builder.append_link(&mut header, &self.path, target)?,
            _ => builder.append_data(&mut header, &self.path, io::empty())?,
        }
        Ok(std::mem::take(builder.get_mut()))
    }
}

impl Piece {
    pub fn length(&self) -> io::Result<u64> {
        Ok(match self {
            Self::Header(entry) => entry.header().map_err(|it| at(&entry.path, it))?.len() as u64,
            Self::Content(_, bytes) => *bytes,
            Self::Zeros(zeros) => zeros.len() as u64,
        })
    }
}

impl PieceReader {
    pub fn new(open: Opener, pieces: Arc<[Piece]>) -> Self {
        Self { open, pieces, next: 0, file: None }
    }

    fn fill(&mut self, chunk: &mut Vec<u8>) -> io::Result<()> {
        while chunk.len() < CHUNK_BYTES {
            if let Some(file) = self.file.as_mut().filter(|file| file.limit() > 0) {
                let Piece::Content(path, _) = &self.pieces[self.next - 1] else { unreachable!() };
                let wanted = file.limit().min((CHUNK_BYTES - chunk.len()) as u64);
                if (file.take(wanted).read_to_end(chunk).map_err(|it| at(path, it))? as u64)
                    < wanted
                {
                    return Err(at(path, io::Error::other("it became shorter while it was read")));
                }
                continue;
            }
            match self.pieces.get(self.next) {
                None => break,
                Some(Piece::Header(entry)) => chunk.extend(entry.header()?),
                Some(Piece::Zeros(zeros)) => chunk.extend_from_slice(zeros),
                Some(Piece::Content(path, bytes)) => {
                    self.file = Some((self.open)(path).map_err(|it| at(path, it))?.take(*bytes))
                }
            }
            self.next += 1;
        }
        Ok(())
    }
}

impl Iterator for PieceReader {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES + 2 * BLOCK_BYTES);
        match self.fill(&mut chunk) {
            Ok(()) => (!chunk.is_empty()).then(|| Ok(chunk.into())),
            Err(error) => {
                (self.next, self.file) = (self.pieces.len(), None);
                Some(Err(error))
            }
        }
    }
}

/// Returns the header of a plain file, for a caller that has the file's bytes from elsewhere.
pub fn file_header(name: &str, bytes: u64) -> io::Result<Vec<u8>> {
    let kind = EntryKind::File { bytes, is_executable: false };
    Entry { path: name.into(), kind, modified_seconds: 0 }.header()
}

/// Returns the zeros that follow a file of `bytes` in a tar.
pub fn padding(bytes: u64) -> &'static [u8] {
    &ARCHIVE_END[..(bytes.wrapping_neg() % BLOCK_BYTES as u64) as usize]
}

/// Adds the path to an error.
pub fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", quoted(&path.to_string_lossy())))
}
