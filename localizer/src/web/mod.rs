//! HTTP and HTTPS to servers outside the cluster.

mod client;
mod tls;
mod url;

pub use client::{Client, Failure};
pub use tls::cryptography;
pub use url::Url;
