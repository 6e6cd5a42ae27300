//! The flags of the file store, which holds inputs, outputs and logs.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use heddle_api::upload::TAIL_BYTES_MAX;
use heddle_files::bucket::{Bucket, RotatingCredentials, S3, S3Credentials};
use heddle_host::RealHost;
use heddle_server::files::FileStoreSettings;

use super::values::memory;

/// Flags that may contain a secret are plain strings, because clap prints any value that it cannot
/// parse.
#[derive(clap::Args)]
#[command(next_help_heading = "File store")]
pub struct FileStoreFlags {
    /// Keep logs, inputs and outputs at file:///FOLDER or s3://BUCKET/PREFIX [default: on the servers'
    /// own disks]
    #[arg(long, value_name = "URL", hide_default_value = true)]
    log_store: Option<String>,

    /// The most that all files may take, in MB or as a size such as 500G [default: half of the disk, and
    /// no limit with --log-store]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    file_store_mb: Option<u64>,

    /// The most that one user's files may take [default: half of --file-store-mb]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    file_quota_mb: Option<u64>,

    /// How much of the end of each log stays when the store is short of room
    #[arg(long, value_name = "N", default_value_t = FileStoreSettings::TAIL_KB_DEFAULT,
          value_parser = clap::value_parser!(u64).range(1..=TAIL_BYTES_MAX >> 10))]
    log_tail_kb: u64,

    /// The URL of the S3 service [default: $AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL, or Amazon's]
    #[arg(long, value_name = "URL", hide_default_value = true)]
    s3_endpoint: Option<String>,

    /// The bucket's region [default: $AWS_REGION, $AWS_DEFAULT_REGION, or us-east-1]
    #[arg(long, value_name = "NAME")]
    s3_region: Option<String>,

    /// A file like ~/.aws/credentials. The profile $AWS_PROFILE is used, or else "default". The file is read
    /// again when it changes
    #[arg(long, value_name = "FILE")]
    s3_credentials: Option<PathBuf>,

    /// An access key's id. With --s3-secret-access-key, it replaces --s3-credentials [default:
    /// $AWS_ACCESS_KEY_ID]
    #[arg(long, value_name = "ID", hide_default_value = true)]
    s3_access_key_id: Option<String>,

    /// The access key's secret. Give it in --config or the environment, since `ps` shows flags
    #[arg(long, value_name = "KEY", hide_default_value = true)]
    s3_secret_access_key: Option<String>,
}

impl FileStoreFlags {
    pub fn open(&self) -> Result<FileStoreSettings> {
        let s3 = || {
            let region =
                self.s3_region.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
            let endpoint = variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
            Ok(S3 {
                endpoint: self.s3_endpoint.clone().or(endpoint),
                region: region.unwrap_or("us-east-1".into()),
                credentials: Some(self.credentials()?),
            })
        };
        let bucket = self.log_store.as_ref().map(|url| Bucket::open(RealHost::shared(), url, s3));
        let bytes = |megabytes: u64| megabytes.saturating_mul(1 << 20);
        Ok(FileStoreSettings {
            bucket: bucket.transpose().context("--log-store")?,
            tail_bytes: self.log_tail_kb << 10,
            limit_bytes: self.file_store_mb.map(bytes),
            quota_bytes: self.file_quota_mb.map(bytes),
        })
    }

    /// Flags take precedence over variables. Within each, an access key takes precedence over a
    /// file.
    fn credentials(&self) -> Result<Arc<RotatingCredentials>> {
        let from_flags = (self.s3_access_key_id.clone(), self.s3_secret_access_key.clone(), None);
        let from_variables = (
            variable(&["AWS_ACCESS_KEY_ID"]),
            variable(&["AWS_SECRET_ACCESS_KEY"]),
            variable(&["AWS_SESSION_TOKEN"]),
        );
        let shared_file = variable(&["AWS_SHARED_CREDENTIALS_FILE"]).map(PathBuf::from);
        for source in [(from_flags, self.s3_credentials.clone()), (from_variables, shared_file)] {
            match source {
                ((Some(key_id), Some(secret_key), session_token), _) => {
                    return RotatingCredentials::fixed(S3Credentials {
                        key_id,
                        secret_key,
                        session_token,
                    });
                }
                ((None, None, _), Some(file)) => {
                    let profile = variable(&["AWS_PROFILE"]).unwrap_or("default".into());
                    return RotatingCredentials::from_file(file, profile);
                }
                ((None, None, _), None) => {}
                _ => bail!("an access key's id and its secret go together"),
            }
        }
        bail!(
            "S3 needs credentials: give --s3-credentials, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    }
}

/// The value of the first of `names` that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}
