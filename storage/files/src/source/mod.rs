//! Where files come from.

mod http;
mod local;
mod local_folder;
mod remote;
mod uploaded;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use heddle_api::{FileDigest, LocalFile, is_hadoop_url};
use heddle_host::SharedHost;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

pub use self::uploaded::UploadSource;
use crate::account::Account;
use crate::archive::{Tree, UnpackLimits};
use crate::blocking::{self, Cancellation};
use crate::error::{Error, Result};
use crate::hadoop::{self, Session};
use crate::web::{Client, Url};
use crate::writer::{FileRequirements, VerifyingWriter};

pub enum FileSource<'a> {
    Shipped(&'a [u8]),
    Local(PathBuf),
    Web(Url),
    Hadoop(url::Url, Arc<Session>),
    Uploaded(&'a [FileDigest], &'a dyn UploadSource),
}

/// A value that changes whenever the source's file changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceVersion {
    Etag(String),
    LastModified(String),
    Inode(String),
    /// A digest of the names and versions of all of the source's files.
    Listing(String),
}

pub enum FetchOutcome {
    /// The source still has the cached version, and nothing was written.
    Unchanged,
    Written(Option<SourceVersion>),
    /// The source is a folder, whose copy takes `bytes` on the disk.
    WrittenFolder {
        version: Option<SourceVersion>,
        bytes: u64,
    },
}

pub struct FetchRequest<'a> {
    pub client: &'a Client,
    pub account: Option<&'a Account>,
    pub expected: FileRequirements,
    pub cached_version: Option<SourceVersion>,
    /// The file to create.
    pub path: &'a Path,
    /// The folder to create instead if the source is a folder, and its limits. With `None`, a
    /// folder is refused.
    pub folder: Option<(PathBuf, UnpackLimits)>,
}

/// The part of a [`FetchRequest`] that says what to write, for a fetch on another thread.
pub struct Destination {
    file: PathBuf,
    folder: Option<(PathBuf, UnpackLimits)>,
    expected: FileRequirements,
}

impl<'a> FileSource<'a> {
    pub fn of(file: &'a LocalFile) -> Result<Self> {
        let Some(url) = &file.url else {
            return Ok(Self::Shipped(file.content.as_ref().map_or(&[], |content| &content.0)));
        };
        match url::Url::parse(url) {
            Ok(parsed) if parsed.scheme() == "file" => local::path(url).map(Self::Local),
            _ => url.parse().map(Self::Web).map_err(Error::task),
        }
    }

    /// Like [`of`](Self::of), but also accepts Hadoop's file systems and a path with no scheme.
    pub async fn resolve(
        file: &'a LocalFile,
        host: &SharedHost,
        session: &Arc<Session>,
    ) -> Result<Self> {
        let url = match file.url.clone() {
            Some(path) if path.starts_with('/') => {
                let session = session.clone();
                host.unblock(move || session.qualify(&path)).await?
            }
            Some(url) if is_hadoop_url(&url) => url.parse().map_err(hadoop::invalid_url)?,
            _ => return Self::of(file),
        };
        match url.scheme() {
            "file" => local::path(url.as_str()).map(Self::Local),
            _ => Ok(Self::Hadoop(url, session.clone())),
        }
    }

    /// Returns the version of a `file:` source, which `account` must be able to open. Other sources
    /// give `None`.
    pub async fn local_version(
        &self,
        host: &SharedHost,
        account: Option<&Account>,
        limits: &UnpackLimits,
    ) -> Result<Option<SourceVersion>> {
        let Self::Local(from) = self else { return Ok(None) };
        let (source, account, limits) = (from.clone(), account.cloned(), limits.clone());
        let looking = blocking::run(host, move |cancellation| {
            local::current_version(&source, account.as_ref(), &limits, cancellation)
        });
        looking.await.map_err(|error| error.with_context(format!("{from:?}")))
    }

    pub async fn fetch(&self, fetch: FetchRequest<'_>) -> Result<FetchOutcome> {
        let (host, path) = (&fetch.client.host, fetch.path.to_owned());
        match self {
            Self::Shipped(content) => {
                let content = content.to_vec();
                host.unblock(move || write(&content, path, fetch.expected)).await?;
                Ok(FetchOutcome::Written(None))
            }
            Self::Local(from) => {
                let (source, account) = (from.clone(), fetch.account.cloned());
                let destination = fetch.destination();
                let copying = blocking::run(host, move |cancellation| {
                    local::copy(&source, account.as_ref(), destination, cancellation)
                });
                copying.await.map_err(|error| error.with_context(format!("{from:?}")))
            }
            Self::Hadoop(url, session) => {
                let (source, session) = (url.clone(), session.clone());
                let (destination, cached) = (fetch.destination(), fetch.cached_version);
                let fetching = blocking::run(host, move |cancellation| {
                    let (mut file_system, path) = session.open(&source, cancellation)?;
                    remote::fetch(&mut *file_system, &path, cached, destination, cancellation)
                });
                fetching.await.map_err(|error| error.with_context(hadoop::shown(url)))
            }
            Self::Uploaded(parts, source) => uploaded::download(*source, parts, &fetch)
                .await
                .map(|()| FetchOutcome::Written(None)),
            Self::Web(url) => {
                http::download(url, &fetch).await.map_err(|error| error.with_context(url))
            }
        }
    }
}

impl FetchRequest<'_> {
    fn destination(&self) -> Destination {
        let (folder, expected) = (self.folder.clone(), self.expected.clone());
        Destination { file: self.path.to_owned(), folder, expected }
    }
}

impl Destination {
    fn folder_limits(&self) -> Result<&UnpackLimits> {
        self.folder().map(|(_, limits)| limits)
    }

    fn create_folder<'a>(&'a self, cancellation: &'a Cancellation) -> Result<Tree<'a>> {
        let (path, limits) = self.folder()?;
        Tree::create(path, limits.clone(), cancellation)
    }

    fn folder(&self) -> Result<&(PathBuf, UnpackLimits)> {
        let is_checked = self.expected.sha256.is_some() || self.expected.size.is_some();
        let folder = self.folder.as_ref().filter(|_| !is_checked);
        folder.ok_or_else(|| Error::task("it is a folder, which cannot have a sha256 or a size"))
    }
}

/// Returns the last name in the path of a URL, which need not have a scheme, or an empty string if
/// there is none.
pub fn file_name(url: &str) -> String {
    let url = url::Url::parse("file:///").and_then(|base| base.join(url)).ok();
    let segments = url.as_ref().and_then(url::Url::path_segments);
    let last = segments.and_then(|mut all| all.rfind(|name| !name.is_empty())).unwrap_or_default();
    percent_decode_str(last).decode_utf8_lossy().into()
}

pub fn write(content: &[u8], path: PathBuf, expected: FileRequirements) -> Result<()> {
    let mut sink = VerifyingWriter::create(path, expected, content.len() as u64)?;
    sink.write(content)?;
    sink.finish()
}
