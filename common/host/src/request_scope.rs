//! The account that the current request is for: a user, or a container's application.
//!
//! The server shares its threads, its log and its shards' time among accounts. That happens far below
//! the handlers, so the account is task-local.

use std::sync::Arc;

tokio::task_local! {
    static ACCOUNT: Arc<str>;
}

pub async fn run_for_account<T>(account: Option<Arc<str>>, work: impl Future<Output = T>) -> T {
    match account {
        Some(account) => ACCOUNT.scope(account, work).await,
        None => work.await,
    }
}

/// Returns `None` outside a client's request.
pub fn account() -> Option<Arc<str>> {
    ACCOUNT.try_with(Arc::clone).ok()
}
