//! Images in a folder of the node, as `skopeo copy` or `docker buildx` writes them. Every file is
//! opened with the rights of the task's account.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use heddle_api::quoted;
use heddle_files::{Account, with_rights_of};
use heddle_host::SharedHost;
use rustix::fs::{Mode, OFlags};

use crate::error::{Error, ErrorKind, Result};
use crate::limits::DOCUMENT_BYTES_MAX;
use crate::manifest::{Document, select};
use crate::{Digest, Platform};
use heddle_api::image::reference::DEFAULT_TAG;

const CHUNK_BYTES: u64 = 256 << 10;

pub struct Layout {
    pub host: SharedHost,
    pub folder: PathBuf,
    pub account: Option<Account>,
}

pub struct LayoutFile {
    host: SharedHost,
    path: PathBuf,
    file: Arc<File>,
}

impl Layout {
    /// Without a tag, the layout's only image is meant, or else the one that is tagged `latest`.
    pub async fn resolve(&self, tag: Option<&str>, platform: &Platform) -> Result<Digest> {
        let index = self.open("index.json").await?.read_document().await?;
        let Document::Index(mut entries) = Document::parse(&index)? else {
            return Err(Error::unusable("its index.json is not an index"));
        };
        if tag.is_some() || entries.len() != 1 {
            let tag = tag.unwrap_or(DEFAULT_TAG);
            let others = Vec::from_iter(entries.iter().filter_map(|it| it.tag())).join(", ");
            entries.retain(|entry| entry.tag() == Some(tag));
            if entries.is_empty() {
                let why = format!("the layout has no tag {tag}, but {}", quoted(&others));
                return Err(Error::new(ErrorKind::NotFound, why));
            }
        }
        Ok(select(&entries, platform)?.digest.clone())
    }

    pub async fn open_blob(&self, digest: &Digest) -> Result<LayoutFile> {
        self.open(&format!("blobs/{}/{}", digest.algorithm(), digest.hex())).await
    }

    async fn open(&self, name: &str) -> Result<LayoutFile> {
        let (host, path, account) =
            (self.host.clone(), self.folder.join(name), self.account.clone());
        let open = move || {
            let file = with_rights_of(account.as_ref(), || open_regular_file(&path))?;
            Ok(LayoutFile { host, file: file.map_err(|it| unreadable(&path, it))?.into(), path })
        };
        self.host.unblock(open).await
    }
}

impl LayoutFile {
    pub async fn chunk(&self) -> Result<Option<Bytes>> {
        Ok(Some(Bytes::from(self.read(CHUNK_BYTES).await?)).filter(|it| !it.is_empty()))
    }

    pub async fn read_document(self) -> Result<Vec<u8>> {
        let document = self.read(DOCUMENT_BYTES_MAX + 1).await?;
        if document.len() as u64 > DOCUMENT_BYTES_MAX {
            let path = self.path.display();
            return Err(Error::unusable(format!("{path} is over {DOCUMENT_BYTES_MAX} bytes")));
        }
        Ok(document)
    }

    async fn read(&self, bytes_max: u64) -> Result<Vec<u8>> {
        let file = self.file.clone();
        let read = move || {
            let mut bytes = Vec::with_capacity(bytes_max.min(CHUNK_BYTES) as usize);
            file.take(bytes_max).read_to_end(&mut bytes).map(|_| bytes)
        };
        self.host.unblock(read).await.map_err(|error| unreadable(&self.path, error))
    }
}

/// The flags keep a FIFO from blocking the thread, and a terminal from becoming the agent's.
fn open_regular_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

/// The user chose the path, so no error here says that the node's disk has failed.
fn unreadable(path: &Path, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::PermissionDenied => ErrorKind::Denied,
        _ => ErrorKind::Unusable,
    };
    Error::new(kind, format!("cannot read {}: {error}", path.display()))
}
