//! Serves a router on a [`Host`](heddle_host::Host)'s listener.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use heddle_host::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;

/// Accepting fails mostly for want of file descriptors, and retrying at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub async fn serve(mut listener: Box<dyn Listener>, router: Router) -> Infallible {
    loop {
        match listener.accept().await {
            Ok(socket) => {
                let service = TowerToHyperService::new(router.clone());
                // A connection that breaks is its client's concern.
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
