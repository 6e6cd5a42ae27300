//! How fresh a request needs the timeline to be, and whether it had to make do with less.
//!
//! Routes of every kind come to ask a shard, often far below their handlers. So this goes with the
//! task, and none of them can use a stale answer and forget to say so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use heddle_api::header;

use crate::extract::accepts_stale;

struct Freshness {
    is_read: bool,
    accepts_stale: bool,
    fell_back: AtomicBool,
}

tokio::task_local! {
    static FRESHNESS: Arc<Freshness>;
}

pub async fn track(request: Request, next: Next) -> Response {
    let is_read = request.method().is_safe();
    let accepts_stale = is_read && accepts_stale(request.uri()).unwrap_or(false);
    let freshness = Arc::new(Freshness { is_read, accepts_stale, fell_back: false.into() });
    let mut response = FRESHNESS.scope(freshness.clone(), next.run(request)).await;
    if freshness.fell_back.load(Ordering::Relaxed) {
        response.headers_mut().insert(header::STALE, HeaderValue::from_static("true"));
    }
    response
}

pub fn is_read() -> bool {
    FRESHNESS.try_with(|it| it.is_read).unwrap_or(false)
}

pub fn is_stale_wanted() -> bool {
    FRESHNESS.try_with(|it| it.accepts_stale).unwrap_or(false)
}

/// Only for a request that [`is_read`].
pub fn on_fallback() {
    FRESHNESS.with(|it| it.fell_back.store(true, Ordering::Relaxed));
}
