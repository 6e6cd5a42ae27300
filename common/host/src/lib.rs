//! Heddle's interface to the machine that it runs on: sockets, the wall clock, randomness and
//! threads. Start with [`Host`], which [`RealHost`] implements. [`Transport`] is the HTTP client on
//! top of it.
//!
//! Daemons use the machine only through [`Host`], so that a simulator can run the production code
//! on simulated machines. Monotonic time needs no trait, because tokio's clock can already be
//! simulated. The simulator also replaces the disk (`heddle_storage::Store` and `FileDisk`) and the
//! process launcher (`heddle_nodeagent::Launcher`).

mod backoff;
pub mod folder;
pub mod hadoop_jar;
mod keyed_semaphores;
mod real;
pub mod request_scope;
mod socket_owner;
pub mod text;
pub mod tls;
pub mod transport;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use backoff::Backoff;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};
pub use keyed_semaphores::KeyedSemaphores;
pub use real::RealHost;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio_rustls::TlsConnector;
pub use transport::{Chunks, Credential, Transport};

pub type SharedHost = Arc<dyn Host>;

pub trait Host: Send + Sync + 'static {
    /// Opens a connection to `host:port`.
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;

    /// Returns the connector that verifies the server of an `https` connection.
    fn tls_connector(&self) -> io::Result<TlsConnector> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Listens on `host:port`.
    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Listener>>>;

    /// Returns the wall clock, in milliseconds since the Unix epoch. The clock may jump either way.
    fn now_ms(&self) -> u64;

    /// Returns the total time that the machine has been suspended, which the monotonic clock leaves
    /// out.
    fn suspended_ms(&self) -> u64 {
        0
    }

    /// Returns the uid that owns the local socket at `own` that is connected to `other`. If `other`
    /// is `None`, returns the uid that listens at `own`.
    fn socket_owner(&self, _own: SocketAddr, _other: Option<SocketAddr>) -> io::Result<u32> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Returns a random number that is good enough for ids and jitter, but not for secrets.
    fn random(&self) -> u64;

    /// Returns cryptographically secure random bytes.
    fn random_secret(&self) -> [u8; 32];

    /// Starts `work` where it may block. Most callers want [`unblock`](#method.unblock).
    fn offload(&self, work: Box<dyn FnOnce() + Send>);

    /// Like [`offload`](Self::offload), but on a thread with a low CPU priority.
    fn offload_low_priority(&self, work: Box<dyn FnOnce() + Send>) {
        self.offload(work);
    }
}

impl dyn Host {
    /// Runs blocking `work` without holding up other tasks.
    pub async fn unblock<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        run_offloaded(work, |work| self.offload(work)).await
    }

    /// Like `unblock`, but at a low CPU priority. Use it for heavy work that no container waits
    /// for.
    pub async fn unblock_low_priority<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        run_offloaded(work, |work| self.offload_low_priority(work)).await
    }

    /// Turns a blocking iterator into a stream. Each item is produced only when the stream is
    /// polled for it.
    pub fn stream_blocking<I: Iterator<Item: Send> + Send + 'static>(
        self: &Arc<Self>,
        items: I,
    ) -> impl Stream<Item = I::Item> + Send + use<I> {
        stream::unfold((self.clone(), items), async |(host, mut items)| {
            let (item, items) = host.unblock(move || Some((items.next()?, items))).await?;
            Some((item, (host, items)))
        })
    }

    /// Shortens the pause of a periodic check, so that it ends on a multiple of 100 ms, together with those
    /// of other checks. Waking up costs an idle daemon more than the checks do.
    pub fn aligned(&self, pause: Duration) -> Duration {
        pause.saturating_sub(Duration::from_millis(self.now_ms() % 100))
    }

    /// Returns 128 random bits in hexadecimal, as a name that is unique across machines.
    pub fn unique_name(&self) -> String {
        format!("{:016x}{:016x}", self.random(), self.random())
    }
}

async fn run_offloaded<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    offload: impl FnOnce(Box<dyn FnOnce() + Send>),
) -> T {
    let (done, result) = oneshot::channel();
    offload(Box::new(move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        drop(done.send(outcome));
    }));
    match result.await {
        Ok(Ok(value)) => value,
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        // The runtime drops queued work only when it shuts down, which ends this task too.
        Err(_) => std::future::pending().await,
    }
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// An accepted socket, with its remote address and then its local address.
pub type AcceptedSocket = (Box<dyn Socket>, [SocketAddr; 2]);

pub trait Listener: Send + 'static {
    /// Waits for the next connection.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<AcceptedSocket>>;

    /// Returns the port in use, which the system chose if port 0 was requested.
    fn port(&self) -> u16;
}

/// Formats an error and its causes on one line.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(next) = cause {
        text = format!("{text}: {next}");
        cause = next.source();
    }
    text
}

/// Runs `loops` until one of them ends. Unlike `select!`, polls only those that have been woken.
pub async fn first_to_end<T>(loops: impl IntoIterator<Item = BoxFuture<'_, T>>) -> T {
    let mut loops = stream::FuturesUnordered::from_iter(loops);
    loops.next().await.expect("there is at least one loop")
}
