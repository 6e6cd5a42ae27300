//! The machine that this process really runs on.

use std::io;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};

use crate::{Host, Listener, SharedHost, Socket};

pub struct RealHost;

impl RealHost {
    pub fn shared() -> SharedHost {
        Arc::new(Self)
    }
}

impl Host for RealHost {
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }

    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            let port = listener.local_addr()?.port();
            Ok(Box::new(RealListener { listener, port }) as Box<dyn Listener>)
        })
    }

    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn random(&self) -> u64 {
        use std::hash::BuildHasher;
        // The standard library keys each of these afresh from the system's entropy.
        std::hash::RandomState::new().hash_one(())
    }

    fn secret(&self) -> [u8; 32] {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).expect("the kernel has entropy");
        secret
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

struct RealListener {
    listener: TcpListener,
    port: u16,
}

impl Listener for RealListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async { without_delay(self.listener.accept().await?.0) })
    }

    fn port(&self) -> u16 {
        self.port
    }
}

/// Nagle's algorithm would add up to 40 ms to each small request and reply.
fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
