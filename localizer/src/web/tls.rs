//! Which servers to trust.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::error::{Error, Result};

/// Reads the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR` if either is set.
pub fn connector() -> Result<TlsConnector> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(Error::task(format!(
            "this machine has no root certificates{cause}: install them, or set SSL_CERT_FILE"
        )));
    }
    let config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// What TLS is done with.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc is slow to build")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
