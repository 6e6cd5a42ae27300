//! A simulated machine.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_host::{Host, Listener, SharedHost, Socket};
use parking_lot::Mutex;
use turmoil::net::{TcpListener, TcpStream};

/// How long blocking work, such as a sync, may take.
const OFFLOAD_MS_MAX: u64 = 3;

pub struct SimulatedHost(Mutex<fastrand::Rng>);

impl SimulatedHost {
    pub fn shared(seed: u64) -> SharedHost {
        Arc::new(Self(Mutex::new(fastrand::Rng::with_seed(seed))))
    }
}

impl Host for SimulatedHost {
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(async { Ok(Box::new(TcpStream::connect(address).await?) as Box<dyn Socket>) })
    }

    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let port = address.rsplit(':').next().and_then(|port| port.parse().ok());
            let port = port.ok_or(io::ErrorKind::InvalidInput)?;
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
            Ok(Box::new(SimulatedListener { listener, port }) as Box<dyn Listener>)
        })
    }

    fn now_ms(&self) -> u64 {
        turmoil::since_epoch().expect("it runs in a simulation").as_millis() as u64
    }

    fn random(&self) -> u64 {
        self.0.lock().u64(..)
    }
    fn secret(&self) -> [u8; 32] {
        std::array::from_fn(|_| self.0.lock().u8(..))
    }

    /// The work is done all at once, but later, so that a crash can come between.
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        let delay = Duration::from_millis(self.0.lock().u64(..=OFFLOAD_MS_MAX));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            work();
        });
    }
}

struct SimulatedListener {
    listener: TcpListener,
    port: u16,
}

impl Listener for SimulatedListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, SocketAddr)>> {
        Box::pin(async {
            let (stream, from) = self.listener.accept().await?;
            Ok((Box::new(stream) as Box<dyn Socket>, from))
        })
    }

    fn port(&self) -> u16 {
        self.port
    }
}
