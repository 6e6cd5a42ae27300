//! HTTP and HTTPS to servers outside the cluster.

mod client;
mod get;
mod url;

pub use client::{Client, Encoding, RequestFailure, unix_socket_client};
pub use get::{Download, Retries};
pub use url::Url;
