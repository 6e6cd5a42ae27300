//! `s3a:` URLs, with the `fs.s3a.*` settings of `core-site.xml`.
//!
//! A fetch for a job is signed only with keys that the job has anyway: its own, or keys in files
//! that its account can read. The endpoint is always the operator's, so a job cannot put another
//! server's content in the shared cache.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};

use futures_util::StreamExt;
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use url::Url;

use super::{
    ChunkReader, Configuration, ContentVisitor, FileStatus, FileSystem, Identity, ListVisitor,
    POLL_INTERVAL, Patience, Session, changed_meanwhile,
};
use crate::bucket::{RotatingCredentials, S3, S3Credentials, is_plain_name};
use crate::error::{Error, Result};

pub struct S3a<'a> {
    store: AmazonS3,
    /// The credentials to redact from errors. An anonymous client has none.
    secrets: Vec<String>,
    runtime: &'a Handle,
    patience: Patience<'a>,
}

impl<'a> S3a<'a> {
    pub(super) fn open(session: &'a Session, root: &Url, patience: Patience<'a>) -> Result<Self> {
        let (configuration, bucket) = (session.configuration()?, root.authority());
        if !is_plain_name(bucket) {
            return Err(Error::task("it needs a bucket's name, and no port"));
        }
        let setting = |name| setting(configuration, bucket, name);
        let is_plain = setting("connection.ssl.enabled").is_some_and(|it| it == "false");
        let endpoint = setting("endpoint").map(|endpoint| match endpoint.contains("://") {
            true => endpoint,
            false => format!("{}://{endpoint}", if is_plain { "http" } else { "https" }),
        });
        let region = setting("endpoint.region").or_else(|| region_in(endpoint.as_deref()?));
        let region = region.unwrap_or("us-east-1".into());
        let credentials = credentials(session, bucket)?.map(RotatingCredentials::fixed).transpose();
        let s3 = S3 { endpoint, region, credentials: credentials.map_err(Error::task)? };
        let store = s3.store(session.client.clone(), bucket);
        let store = store.map_err(|error| Error::task(format!("{error:#}")))?;
        let secrets = s3.credentials.map(|it| it.secrets()).unwrap_or_default();
        Ok(Self { store, secrets, runtime: &session.runtime, patience })
    }

    fn list_page(&self, folder: &Path, page_token: Option<String>) -> Result<PaginatedListResult> {
        let prefix = (!folder.as_ref().is_empty()).then(|| format!("{folder}/"));
        let options =
            PaginatedListOptions { delimiter: Some("/".into()), page_token, ..Default::default() };
        let store = self.store.clone();
        let page = self.wait(async move { store.list_paginated(prefix.as_deref(), options).await });
        page?.map_err(|error| self.describe(error))
    }

    fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        let task = self.runtime.spawn(async move { drop(sender.send(work.await)) });
        let outcome = self.patience.wait(|| match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(value) => Ok(Some(value)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Error::task("the request was abandoned")),
        });
        task.abort();
        outcome
    }

    fn describe(&self, error: object_store::Error) -> Error {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let text = error.to_string();
        let is_refusal = matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
            || text.contains("403 Forbidden");
        match error {
            NotFound { .. } => Error::task("there is no such file or folder"),
            _ if is_refusal && self.secrets.is_empty() => Error::task(
                "S3 refuses access without keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY \
                 for the job, or fs.s3a.access.key and fs.s3a.secret.key in a file that its owner \
                 can read",
            ),
            _ => {
                let hide = |text: String, secret: &String| text.replace(secret, "(hidden)");
                Error::task(self.secrets.iter().fold(text, hide))
            }
        }
    }
}

impl FileSystem for S3a<'_> {
    /// S3 has no folders. A path is a folder if there are keys below it, and some stores also show a
    /// folder as an empty object.
    fn status(&mut self, path: &str) -> Result<FileStatus> {
        let (store, key) = (self.store.clone(), key(path)?);
        let folder = FileStatus { is_folder: true, ..FileStatus::default() };
        if key.as_ref().is_empty() {
            return Ok(folder);
        }
        let asked = key.clone();
        let object = match self.wait(async move { store.head(&asked).await })? {
            Ok(object) if object.size > 0 => return Ok(status_of(object)),
            Ok(empty) => Ok(status_of(empty)),
            Err(error @ object_store::Error::NotFound { .. }) => Err(self.describe(error)),
            Err(error) => return Err(self.describe(error)),
        };
        match self.list_page(&key, None).map(|page| page.result) {
            Ok(page) if page.objects.len() + page.common_prefixes.len() > 0 => Ok(folder),
            Err(error) if object.is_err() => Err(error),
            _ => object,
        }
    }

    fn list(&mut self, folder: &str, visit: ListVisitor<'_>) -> Result<()> {
        let (folder, mut token) = (key(folder)?, None);
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        loop {
            let PaginatedListResult { result, page_token } = self.list_page(&folder, token)?;
            let folders = BTreeSet::from_iter(result.common_prefixes);
            for inner in &folders {
                visit(name(inner), FileStatus { is_folder: true, ..FileStatus::default() })?;
            }
            for object in result.objects {
                // Hadoop marks a folder with an empty object, whose key is the folder's.
                if object.location != folder && !folders.contains(&object.location) {
                    visit(name(&object.location), status_of(object))?;
                }
            }
            token = page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(());
            }
        }
    }

    /// Asks for the first byte, because a HEAD request succeeds without the right to decrypt.
    fn check_access(&mut self, path: &str, status: &FileStatus) -> Result<()> {
        let (store, key) = (self.store.clone(), key(path)?);
        let range = (status.length > 0).then(|| (0..1).into());
        let options = GetOptions { range, ..GetOptions::default() };
        let reply = self.wait(async move { store.get_opts(&key, options).await.map(drop) })?;
        reply.map_err(|error| self.describe(error))
    }

    fn read(&mut self, path: &str, status: &FileStatus, consume: ContentVisitor<'_>) -> Result<()> {
        let (store, key) = (self.store.clone(), key(path)?);
        let reply = self.wait(async move { store.get(&key).await })?;
        let reply = reply.map_err(|error| self.describe(error))?;
        if status_of(reply.meta.clone()) != *status {
            return Err(changed_meanwhile());
        }
        let mut body = Some(reply.into_stream());
        consume(&mut ChunkReader::new(|| {
            let mut chunks = body.take().ok_or_else(|| Error::task("the download has failed"))?;
            let (chunk, chunks) = self.wait(async move { (chunks.next().await, chunks) })?;
            body = Some(chunks);
            chunk.transpose().map_err(|error| self.describe(error))
        }))
    }
}

fn credentials(session: &Session, bucket: &str) -> Result<Option<S3Credentials>> {
    let configured = |configuration: &Configuration| {
        Some(S3Credentials {
            key_id: setting(configuration, bucket, "access.key")?,
            secret_key: setting(configuration, bucket, "secret.key")?,
            session_token: setting(configuration, bucket, "session.token"),
        })
    };
    match &session.identity {
        Identity::Owner { credentials, .. } if credentials.s3.is_some() => {
            Ok(credentials.s3.clone())
        }
        Identity::Owner { account, .. } => {
            let folder = session.configuration_folder.as_deref();
            Ok(configured(&Configuration::read_as(folder, account.as_ref())?))
        }
        Identity::Daemon => Ok(configured(session.configuration()?)
            .or_else(|| S3Credentials::from_variables(|name| std::env::var(name).ok()))),
    }
}

/// Returns `fs.s3a.<name>`, unless the bucket has a setting of its own.
fn setting(configuration: &Configuration, bucket: &str, name: &str) -> Option<String> {
    let own = configuration.get(&format!("fs.s3a.bucket.{bucket}.{name}"));
    own.or(configuration.get(&format!("fs.s3a.{name}"))).map(String::from)
}

/// Returns the region in one of Amazon's endpoints, such as `https://s3.eu-west-1.amazonaws.com`.
fn region_in(endpoint: &str) -> Option<String> {
    let (front, _) = endpoint.split_once(".amazonaws.com")?;
    let label = front.rsplit(['.', '/']).next()?;
    (label != "s3").then(|| label.trim_start_matches("s3-").to_owned())
}

fn key(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|_| Error::task("its path cannot be a key in S3"))
}

/// Leaves out the time, because a listing and a download give it with different precision.
fn status_of(object: ObjectMeta) -> FileStatus {
    let tag = match object.e_tag.filter(|tag| !tag.is_empty()) {
        Some(tag) => tag.trim_matches('"').to_owned(),
        None => object.last_modified.timestamp().to_string(),
    };
    FileStatus { length: object.size, tag, ..FileStatus::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_taken_from_amazons_endpoints_only() {
        for (endpoint, region) in [
            ("https://s3.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("https://s3-us-west-2.amazonaws.com", Some("us-west-2")),
            ("https://s3.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("https://s3.amazonaws.com", None),
            ("http://s3.example:9000", None),
        ] {
            assert_eq!(region_in(endpoint).as_deref(), region, "{endpoint}");
        }
    }
}
