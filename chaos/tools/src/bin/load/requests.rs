//! Sends one request repeatedly to any HTTP server, and measures throughput and latency.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use heddle_host::{RealHost, Transport};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use crate::latency::Latency;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Sends requests until one of the limits is reached, and fails if any is refused.
/// `{n}` in the URL and the body stands for the request's number.
#[derive(clap::Args)]
pub struct Arguments {
    url: String,
    /// Send a POST with this body instead of a GET
    #[arg(long)]
    body: Option<String>,
    /// How many connections to use, each with one request in flight
    #[arg(long, default_value_t = 16)]
    connections: usize,
    #[arg(long, default_value_t = 1)]
    first: u64,
    #[arg(long, default_value_t = u64::MAX)]
    count: u64,
    #[arg(long, default_value_t = f64::INFINITY)]
    seconds: f64,
    /// Send at this rate. The time that a request waits for a connection then counts too
    #[arg(long)]
    per_second: Option<f64>,
    /// How often to repeat a request that fails. The request's time includes its repeats
    #[arg(long, default_value_t = 0)]
    retries: u32,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let transport = Transport::new(RealHost::shared());
        let (sent, times, began) = (Cell::new(0), RefCell::new(Vec::new()), Instant::now());
        let connection = async |_| {
            while sent.get() < self.count && began.elapsed().as_secs_f64() < self.seconds {
                let number = sent.replace(sent.get() + 1);
                let request = self.request(self.first + number)?;
                let seconds = self.per_second.map(|rate| number as f64 / rate);
                let sent_at = match seconds.map(|it| began + Duration::from_secs_f64(it)) {
                    Some(due) if due < Instant::now() => due,
                    Some(due) => sleep_until(due.into()).map(|()| Instant::now()).await,
                    None => Instant::now(),
                };
                let mut retries = 0..self.retries;
                while let Err(error) = send(&transport, request.clone()).await {
                    retries.next().ok_or(error)?;
                    sleep(RETRY_PAUSE).await;
                }
                times.borrow_mut().push(sent_at.elapsed());
            }
            anyhow::Ok(())
        };
        try_join_all((0..self.connections).map(connection)).await?;

        let (seconds, times) = (began.elapsed().as_secs_f64(), times.take());
        ensure!(!times.is_empty(), "the limits allow no request");
        let (count, Latency { median_ms, p99_ms }) = (times.len(), Latency::of(times));
        let figures =
            json!({ "count": count, "seconds": seconds, "median_ms": median_ms, "p99_ms": p99_ms });
        println!("{figures}");
        Ok(())
    }

    fn request(&self, number: u64) -> Result<Request<bytes::Bytes>> {
        // YARN's ids have at least four digits.
        let fill = |text: &str| text.replace("{n}", &format!("{number:04}"));
        Ok(Request::builder()
            .method(if self.body.is_some() { Method::POST } else { Method::GET })
            .uri(fill(&self.url))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .body(fill(self.body.as_deref().unwrap_or_default()).into())?)
    }
}

pub async fn send(transport: &Transport, request: Request<bytes::Bytes>) -> Result<()> {
    let reply = transport.call(request, REQUEST_TIMEOUT).await?;
    let (status, body) = (reply.status(), reply.body());
    ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(body));
    Ok(())
}
