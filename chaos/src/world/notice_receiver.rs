//! The receiver of notices. It is slow, refuses some posts, and takes some without answering.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use heddle_api::{Notice, NoticeBody};
use heddle_host::SharedHost;
use heddle_server::notices::NoticePoster;
use parking_lot::Mutex;
use tokio::time::sleep;

/// A notice's third post always succeeds, so that every notice arrives within a bounded time.
const FAILURES_MAX: u32 = 2;

pub fn poster(
    host: SharedHost,
    received: Arc<Mutex<BTreeMap<String, Vec<Notice>>>>,
) -> NoticePoster {
    let posts = Mutex::new(BTreeMap::<String, u32>::new());
    Arc::new(move |_, json| {
        let NoticeBody { notice, .. } = serde_json::from_str(&json).expect("it is a notice");
        let count = *posts.lock().entry(notice.id.clone()).and_modify(|it| *it += 1).or_insert(1);
        let (delay_ms, received) = (host.random() % 500, received.clone());
        let luck = if count > FAILURES_MAX { u64::MAX } else { host.random() % 6 };
        let post = async move {
            sleep(Duration::from_millis(delay_ms)).await;
            if luck != 0 {
                received.lock().entry(notice.id.clone()).or_default().push(notice);
            }
            if luck > 1 { Ok(()) } else { Err("the connection broke".into()) }
        };
        post.boxed()
    })
}
