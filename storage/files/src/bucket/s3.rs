//! The endpoint, region and credentials of an S3 bucket.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder};

use crate::bucket::connector::S3Connector;
use crate::bucket::{RotatingCredentials, S3Credentials};
use crate::{Client, Url};

/// Retries are few, because callers retry too, and a reader should soon get an error during an
/// outage.
const RETRIES_MAX: usize = 2;
const RETRY_TIME_MAX: Duration = Duration::from_secs(5);

pub struct S3 {
    /// `None` selects Amazon's endpoint.
    pub endpoint: Option<String>,
    pub region: String,
    /// With `None`, requests are not signed.
    pub credentials: Option<Arc<RotatingCredentials>>,
}

impl S3 {
    pub(crate) fn store(&self, client: Client, bucket: &str) -> Result<AmazonS3> {
        // Even a store that signs nothing gets a key, because without one `object_store` would turn
        // to the cloud's metadata address.
        let unused =
            S3Credentials { key_id: "none".into(), secret_key: "none".into(), session_token: None };
        let credentials =
            self.credentials.clone().map_or_else(|| RotatingCredentials::fixed(unused), Ok)?;
        ensure!(
            crate::bucket::is_plain_name(&self.region),
            "the region of S3 must be a name like us-east-1"
        );
        let retry = RetryConfig {
            max_retries: RETRIES_MAX,
            retry_timeout: RETRY_TIME_MAX,
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::new()
            .with_http_connector(S3Connector(client))
            .with_bucket_name(bucket)
            .with_region(&self.region)
            .with_credentials(credentials)
            .with_skip_signature(self.credentials.is_none())
            // Some providers lack the request that deletes many objects, and a container has few.
            .with_disable_bulk_delete(true)
            .with_retry(retry);

        if let Some(endpoint) = &self.endpoint {
            let url: Url = endpoint.parse().context("the endpoint of S3")?;
            ensure!(
                !endpoint.contains(['@', '?']),
                "the endpoint of S3 can have no credentials or query"
            );
            builder = builder.with_endpoint(url.to_string());
        }
        Ok(builder.build()?)
    }
}
