//! The credentials for S3, which are read again when their file has been replaced.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;

#[derive(Clone, PartialEq)]
pub struct S3Credentials {
    pub key_id: String,
    pub secret_key: String,
    pub session_token: Option<String>,
}

pub struct RotatingCredentials {
    /// The file to read, with the name of the profile in it. `None` if the credentials never change.
    source: Option<(PathBuf, String)>,
    /// The current credentials, and the ones before them, with which requests may still be under way.
    latest: Mutex<[S3Credentials; 2]>,
}

impl RotatingCredentials {
    pub fn fixed(credentials: S3Credentials) -> Result<Arc<Self>> {
        let credentials = credentials.checked()?;
        Ok(Arc::new(Self { source: None, latest: Mutex::new([credentials.clone(), credentials]) }))
    }

    pub fn from_file(path: PathBuf, profile: String) -> Result<Arc<Self>> {
        let credentials = read_profile(&path, &profile)?;
        let latest = Mutex::new([credentials.clone(), credentials]);
        Ok(Arc::new(Self { source: Some((path, profile)), latest }))
    }

    pub(crate) fn secrets(&self) -> Vec<String> {
        self.latest.lock().iter().flat_map(S3Credentials::secrets).cloned().collect()
    }
}

#[async_trait::async_trait]
impl CredentialProvider for RotatingCredentials {
    type Credential = AwsCredential;

    /// Reads the file for each request, which costs little beside the request. While the file cannot be
    /// used, as in the middle of a rewrite, the last credentials stay in force.
    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut read = None;
        if let Some((path, profile)) = self.source.clone() {
            let reading = tokio::task::spawn_blocking(move || read_profile(&path, &profile).ok());
            read = reading.await.ok().flatten();
        }
        let [current, previous] = &mut *self.latest.lock();
        if let Some(new) = read.filter(|new| new != current) {
            tracing::info!("the credentials for S3 have changed");
            *previous = std::mem::replace(current, new);
        }
        let S3Credentials { key_id, secret_key, session_token: token } = current.clone();
        Ok(Arc::new(AwsCredential { key_id, secret_key, token }))
    }
}

/// Leaves out the credentials.
impl std::fmt::Debug for RotatingCredentials {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("RotatingCredentials")
    }
}

fn read_profile(path: &std::path::Path, profile: &str) -> Result<S3Credentials> {
    let read = || S3Credentials::from_profile(&heddle_host::text::read(path)?, profile)?.checked();
    read().with_context(|| format!("in the credentials file {}", path.display()))
}

impl S3Credentials {
    /// Reads the variables that Amazon's own clients read.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let value = |name| variable(name).filter(|value| !value.is_empty());
        Some(Self {
            key_id: value("AWS_ACCESS_KEY_ID")?,
            secret_key: value("AWS_SECRET_ACCESS_KEY")?,
            session_token: value("AWS_SESSION_TOKEN"),
        })
    }

    /// Parses one profile from a file like `~/.aws/credentials`. Errors never include any of the
    /// text.
    pub fn from_profile(text: &str, profile: &str) -> Result<Self> {
        let value = |wanted: &str| {
            let mut section = "default";
            text.lines().map(str::trim).find_map(|line| {
                if let Some((name, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
                    section = name.trim();
                }
                let (key, value) = line.split_once('=')?;
                let is_wanted = section == profile && key.trim().eq_ignore_ascii_case(wanted);
                is_wanted.then(|| value.trim().to_owned()).filter(|value| !value.is_empty())
            })
        };
        let needed = |key| value(key).with_context(|| format!("[{profile}] has no {key}"));
        Ok(Self {
            key_id: needed("aws_access_key_id")?,
            secret_key: needed("aws_secret_access_key")?,
            session_token: value("aws_session_token"),
        })
    }

    fn secrets(&self) -> impl Iterator<Item = &String> {
        self.session_token.iter().chain([&self.secret_key, &self.key_id])
    }

    /// The credentials go into headers, and the signer panics on characters that a header cannot hold.
    fn checked(self) -> Result<Self> {
        let is_word =
            |text: &String| !text.is_empty() && text.bytes().all(|it| it.is_ascii_graphic());
        ensure!(
            self.secrets().all(is_word),
            "the credentials for S3 must be printable ASCII, with no spaces"
        );
        Ok(self)
    }
}
