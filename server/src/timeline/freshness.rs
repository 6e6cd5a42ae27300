//! Tracks whether a request accepts stale timeline data, and whether it fell back to stale data.
//!
//! Many routes query a shard, often far below their handlers. The flags are task-local, so that no
//! route can use a stale result and forget to tell the client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

struct Freshness {
    is_read: bool,
    accepts_stale: bool,
    fell_back: AtomicBool,
}

tokio::task_local! {
    static FRESHNESS: Arc<Freshness>;
}

/// Runs one request. Also returns true if a stale result was used in place of a current one.
pub async fn track<T>(
    is_read: bool,
    accepts_stale: bool,
    request: impl Future<Output = T>,
) -> (T, bool) {
    let freshness = Arc::new(Freshness { is_read, accepts_stale, fell_back: false.into() });
    let output = FRESHNESS.scope(freshness.clone(), request).await;
    (output, freshness.fell_back.load(Ordering::Relaxed))
}

pub(crate) fn is_read() -> bool {
    FRESHNESS.try_with(|freshness| freshness.is_read).unwrap_or(false)
}

pub(crate) fn accepts_stale() -> bool {
    FRESHNESS.try_with(|freshness| freshness.accepts_stale).unwrap_or(false)
}

pub(crate) fn has_fallen_back() -> bool {
    FRESHNESS.try_with(|freshness| freshness.fell_back.load(Ordering::Relaxed)).unwrap_or(false)
}

/// Records that a stale result was used. A streamed body is read outside the request's scope, and
/// falls back only if its headers already say so.
pub(crate) fn on_fallback() {
    let _ = FRESHNESS.try_with(|freshness| freshness.fell_back.store(true, Ordering::Relaxed));
}
