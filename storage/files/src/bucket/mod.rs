//! The folder or S3 bucket that holds the file store's files, in place of the servers' disks.
//!
//! Only servers access the bucket, so nodes need no credentials. An ended container's log is one
//! uncompressed object, at `<application>/<container>/<name>`, which any tool can read. Every other file
//! is at `files/<name>/data`. The shards record which objects exist.

mod connector;
mod credentials;
mod error;
mod parts;
mod s3;

use std::fs::DirBuilder;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
pub use credentials::{RotatingCredentials, S3Credentials};
pub use error::{BucketError, BucketErrorKind};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use heddle_api::{ApplicationId, ContainerId, UserName};
use heddle_host::{Backoff, KeyedSemaphores, SharedHost};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
pub use s3::S3;
use sha2::{Digest, Sha256};
use url::{Position, Url};

use self::parts::{PART_BYTES, PartSplitter};
use crate::{Client, FairPermits};

/// The most bytes that uploads may buffer. One user has half, and further uploads wait. Small logs
/// have buffers of their own, so that they never wait for large ones.
const SMALL_LOG_BUFFER_BYTES: usize = 16 << 20;
const LARGE_LOG_BUFFER_BYTES: usize = 8 * PART_BYTES;
const SMALL_LOG_BYTES_MAX: u64 = 1 << 20;
/// The most multipart uploads that one user has in progress. Others wait in the order of their arrival.
/// If all shared the user's buffers, all could miss their agents' deadlines, and start over for ever.
const MULTIPART_UPLOADS_PER_USER_MAX: usize = 4;
const THROTTLED_RETRIES_MAX: usize = 8;
const THROTTLED_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
const READ_BYTES: u64 = 1 << 20;
const READS_AHEAD_MAX: usize = 4;
/// The most parts that S3 accepts in one object.
const PARTS_MAX: u64 = 10_000;
/// A part must fit in one user's buffers.
const PART_BYTES_MAX: usize = LARGE_LOG_BUFFER_BYTES / 2;
pub const OBJECT_BYTES_MAX: u64 = PARTS_MAX * PART_BYTES_MAX as u64;
const PLAIN_NAME_BYTES_MAX: usize = 128;

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// The folder that is the bucket, unless the bucket is in S3.
    root: Option<Arc<std::path::Path>>,
    host: SharedHost,
    /// The credentials are redacted from errors, because an S3 server may include them in its messages.
    credentials: Option<Arc<RotatingCredentials>>,
    small_log_buffers: Arc<FairPermits>,
    large_log_buffers: Arc<FairPermits>,
    multipart_uploads: Arc<KeyedSemaphores<UserName>>,
}

/// Names an object of the bucket.
#[derive(Clone, Copy)]
pub enum Object<'a> {
    Log(ContainerId, &'a str),
    /// A name that the caller has made of letters, digits and hyphens.
    File(&'a str),
}

impl Bucket {
    /// Opens the bucket without sending a request. `s3` is called only for an `s3:` URL. Errors
    /// never include the URL.
    pub fn open(host: SharedHost, url: &str, s3: impl FnOnce() -> Result<S3>) -> Result<Self> {
        const FORMS: &str = "it must be like file:///var/log/heddle or s3://bucket/prefix";
        let parsed = Url::parse(url).context(FORMS)?;

        let (store, prefix, root, credentials): (Arc<dyn ObjectStore>, _, _, _) =
            match parsed.scheme() {
                "file" => {
                    let path = crate::file_url::path(url);
                    let path =
                        path.context("it needs an absolute path, as in file:///var/log/heddle")?;
                    (Arc::new(open_folder_store(&path)?), "", Some(path.into()), None)
                }
                "s3" => {
                    let name = parsed.authority();
                    ensure!(
                        is_plain_name(name),
                        "it needs a bucket's name, and no credentials or port"
                    );
                    let s3 = s3()?;
                    (
                        Arc::new(s3.store(Client::new(host.clone()), name)?),
                        parsed[Position::BeforePath..].trim_start_matches('/'),
                        None,
                        s3.credentials,
                    )
                }
                _ => bail!(FORMS),
            };
        let prefix =
            Path::from_url_path(prefix).map_err(|_| anyhow!("its prefix is not a plain path"))?;
        let [small_log_buffers, large_log_buffers] =
            [SMALL_LOG_BUFFER_BYTES, LARGE_LOG_BUFFER_BYTES]
                .map(|bytes| Arc::new(FairPermits::new(bytes, bytes / 2)));
        let multipart_uploads = Arc::new(KeyedSemaphores::new(MULTIPART_UPLOADS_PER_USER_MAX));
        Ok(Self {
            store,
            prefix,
            root,
            host,
            credentials,
            small_log_buffers,
            large_log_buffers,
            multipart_uploads,
        })
    }

    /// Uploads one of `user`'s objects. The object appears only if `chunks` ends without an error, after
    /// exactly `length` bytes.
    pub async fn put(
        &self,
        user: &UserName,
        object: Object<'_>,
        length: u64,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<(), BucketError> {
        let (path, chunks) = (self.path(object), pin!(chunks));
        let part_bytes = (length.div_ceil(PARTS_MAX) as usize).clamp(PART_BYTES, PART_BYTES_MAX);
        let mut parts = PartSplitter::new(chunks.fuse(), length, part_bytes);
        if length <= PART_BYTES as u64 {
            let is_small = length <= SMALL_LOG_BYTES_MAX;
            let buffers = if is_small { &self.small_log_buffers } else { &self.large_log_buffers };
            let _permit = buffers.acquire_many(user, length as u32).await;
            let only_part = parts.next().await?;
            // A full part is returned before the end of `chunks` has been read and checked.
            parts.next().await?;
            return self.explain(self.store.put(&path, only_part.into()).await).map(drop);
        }
        let uploads = self.multipart_uploads.of(user.clone());
        let _upload_permit = uploads.acquire().await.expect("it is never closed");
        let mut upload = self.explain(self.store.put_multipart(&path).await)?;
        let send_parts = async {
            loop {
                // The permit is for one part, so that users take turns however long their logs are.
                let _permit = self.large_log_buffers.acquire_many(user, part_bytes as u32).await;
                let part = parts.next().await?;
                if part.is_empty() {
                    break;
                }
                self.explain(upload.put_part(part.into()).await)?;
            }
            self.explain(upload.complete().await).map(drop)
        };
        let outcome = send_parts.await;
        if outcome.is_err() {
            let _ = upload.abort().await;
        }
        outcome
    }

    /// Reads the range `bytes` of an object.
    pub fn get(
        &self,
        object: Object<'_>,
        bytes: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes, BucketError>> + Send + use<> {
        let (bucket, path, Range { start: first, end }) =
            (self.clone(), self.path(object), bytes.clone());
        let reads = stream::iter(bytes.step_by(READ_BYTES as usize)).map(move |start| {
            let (bucket, path) = (bucket.clone(), path.clone());
            // A reader can be told to come back only before the first piece. After that, an error
            // would cut the log short, so a throttled read is tried for longer.
            let retries = if start == first { 0 } else { THROTTLED_RETRIES_MAX };
            async move { bucket.get_range(&path, start..end.min(start + READ_BYTES), retries).await } });
        reads.buffered(READS_AHEAD_MAX)
    }

    async fn get_range(
        &self,
        path: &Path,
        bytes: Range<u64>,
        retries: usize,
    ) -> Result<Bytes, BucketError> {
        let mut backoff = THROTTLED_BACKOFF;
        for _ in 0..retries {
            match self.explain(self.store.get_range(path, bytes.clone()).await) {
                Err(error) if error.kind == BucketErrorKind::Throttled => backoff.wait().await,
                outcome => return outcome,
            }
        }
        self.explain(self.store.get_range(path, bytes).await)
    }

    /// Deletes all of the container's objects, and succeeds if there are none.
    pub async fn remove(&self, container: ContainerId) -> Result<(), BucketError> {
        self.remove_folder(&self.folder_of(container)).await
    }

    /// Deletes the object of [`Object::File`], and succeeds if there is none.
    pub async fn remove_file(&self, name: &str) -> Result<(), BucketError> {
        self.remove_folder(&self.folder_of_file(name)).await
    }

    /// Writes, reads, lists and deletes one small object. No two callers may use the same `name`.
    pub async fn check(&self, name: &str) -> Result<(), BucketError> {
        let folder: Path = self.prefix.parts().chain([format!("check-{name}").into()]).collect();
        let path: Path = folder.parts().chain(["check".into()]).collect();
        let written = self.store.put(&path, "check".into()).await;
        self.explain(written).map_err(|error| error.context("cannot write an object"))?;
        let read = self.get_range(&path, 0..1, 0).await;
        read.map_err(|error| error.context("cannot read an object"))?;
        self.remove_folder(&folder).await
    }

    /// Tries every object, and returns the first error.
    async fn remove_folder(&self, folder: &Path) -> Result<(), BucketError> {
        if let Some(root) = &self.root {
            // A crash leaves a draft in the folder, which `object_store` neither lists nor deletes.
            let path = root.join(folder.as_ref());
            let removed = self.host.unblock(move || remove_with_drafts(&path)).await;
            return removed.map_err(|error| {
                BucketError::new(BucketErrorKind::Other, error).context("cannot delete an object")
            });
        }
        let listed = self.store.list(Some(folder)).map_ok(|object| Ok(object.location));
        let paths = self.explain(listed.try_collect::<Vec<_>>().await);
        let paths = paths.map_err(|error| error.context("cannot list objects"))?;
        let removed = self.store.delete_stream(stream::iter(paths).boxed()).collect::<Vec<_>>();
        let errors = removed.await.into_iter().filter_map(|outcome| self.explain(outcome).err());
        // A lifecycle rule may have deleted an object since the listing.
        let mut errors = errors.filter(|error| error.kind != BucketErrorKind::NoSuchObject);
        errors.next().map_or(Ok(()), |error| Err(error.context("cannot delete an object")))
    }

    fn folder_of(&self, container: ContainerId) -> Path {
        let own = [container.application().to_string(), container.to_string()];
        self.prefix.parts().chain(own.map(Into::into)).collect()
    }

    fn folder_of_file(&self, name: &str) -> Path {
        self.prefix.parts().chain(["files".into(), name.into()]).collect()
    }

    /// A log's unusual name is hashed, because a container can use file names that no store accepts.
    fn path(&self, object: Object<'_>) -> Path {
        let (container, name) = match object {
            Object::Log(container, name) => (container, name),
            Object::File(name) => {
                return self.folder_of_file(name).parts().chain(["data".into()]).collect();
            }
        };
        let add_byte = |text, byte| format!("{text}{byte:02x}");
        let name = match is_plain_name(name) {
            true => name.to_owned(),
            false => Sha256::digest(name).iter().fold("sha256=".to_owned(), add_byte),
        };
        self.folder_of(container).parts().chain([name.into()]).collect()
    }

    fn explain<T>(&self, outcome: object_store::Result<T>) -> Result<T, BucketError> {
        let secrets = || self.credentials.as_ref().map(|it| it.secrets()).unwrap_or_default();
        outcome.map_err(|error| BucketError::from_store(&error, &secrets()))
    }
}

pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=PLAIN_NAME_BYTES_MAX).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Removes a folder of objects, and the application's folder above it if that is now empty.
fn remove_with_drafts(folder: &std::path::Path) -> std::io::Result<()> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let is_applications = |parent: &&std::path::Path| {
        parent.file_name().and_then(|it| it.to_str()?.parse::<ApplicationId>().ok()).is_some()
    };
    let _ = folder.parent().filter(is_applications).map(std::fs::remove_dir);
    Ok(())
}

fn open_folder_store(path: &std::path::Path) -> Result<LocalFileSystem> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(LocalFileSystem::new_with_prefix(path)?.with_automatic_cleanup(true).with_fsync(true))
}

#[cfg(test)]
mod tests {
    use heddle_host::RealHost;

    use super::*;

    #[tokio::test]
    async fn a_log_is_stored_only_if_it_has_its_stated_length() {
        let container: ContainerId = "container_1_1_1_1".parse().unwrap();
        for stated in [10, PART_BYTES, PART_BYTES + 10] {
            for actual in [stated - 1, stated, stated + 1] {
                let root = tempfile::tempdir().unwrap();
                let url = format!("file://{}", root.path().display());
                let bucket = Bucket::open(RealHost::shared(), &url, || unreachable!()).unwrap();
                let chunks = [actual - 1, 1].map(|bytes| anyhow::Ok(Bytes::from(vec![7u8; bytes])));
                let chunks = stream::iter(chunks);
                let result = bucket
                    .put(
                        &UserName::anonymous(),
                        Object::Log(container, "log"),
                        stated as u64,
                        chunks,
                    )
                    .await;
                assert_eq!(result.is_ok(), actual == stated, "{actual} of {stated}: {result:?}");

                let object =
                    root.path().join(bucket.path(Object::Log(container, "log")).to_string());
                let stored = std::fs::metadata(object).ok().map(|metadata| metadata.len());
                assert_eq!(stored, (actual == stated).then_some(stated as u64));
            }
        }
    }

    #[tokio::test]
    async fn a_users_large_uploads_finish_before_more_of_them_begin() {
        let root = tempfile::tempdir().unwrap();
        let url = format!("file://{}", root.path().display());
        let bucket = Bucket::open(RealHost::shared(), &url, || unreachable!()).unwrap();
        let container: ContainerId = "container_1_1_1_1".parse().unwrap();
        let (user, finished) = (UserName::anonymous(), std::cell::Cell::new(0));
        let put = async |number: usize| {
            let chunks = stream::once(async {
                assert!(number < finished.get() + MULTIPART_UPLOADS_PER_USER_MAX, "{number} began");
                Ok(Bytes::from(vec![7; PART_BYTES + 1]))
            });
            let (name, length) = (number.to_string(), PART_BYTES as u64 + 1);
            bucket.put(&user, Object::Log(container, &name), length, chunks).await.unwrap();
            finished.set(finished.get() + 1);
        };
        futures_util::future::join_all((0..2 * MULTIPART_UPLOADS_PER_USER_MAX).map(put)).await;
    }

    #[tokio::test]
    async fn stalled_uploads_delay_neither_other_users_nor_small_logs() {
        let root = tempfile::tempdir().unwrap();
        let url = format!("file://{}", root.path().display());
        let bucket = Bucket::open(RealHost::shared(), &url, || unreachable!()).unwrap();
        let container: ContainerId = "container_1_1_1_1".parse().unwrap();
        let [ana, bo] = ["ana", "bo"].map(|name| name.parse::<UserName>().unwrap());
        let stalled = (0..20).map(|_| {
            bucket.put(
                &ana,
                Object::Log(container, "stalled"),
                PART_BYTES as u64,
                stream::pending(),
            )
        });
        let put = |user, length: usize| {
            let chunks = stream::iter([Ok(Bytes::from(vec![7; length]))]);
            bucket.put(user, Object::Log(container, "log"), length as u64, chunks)
        };
        let others = async { put(&ana, 10).await.and(put(&bo, 3 * PART_BYTES).await) };
        tokio::select! {
            biased;
            _ = futures_util::future::join_all(stalled) => unreachable!(),
            stored = tokio::time::timeout(Duration::from_secs(60), others) => stored.unwrap().unwrap(),
        }
    }
}
