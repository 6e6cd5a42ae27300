//! Containers that want the same file take turns, so that the first fetches it for the rest.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use heddle_api::ApplicationId;
use tokio::sync::Mutex;

use crate::error::{Error, Result};

/// The last turn's failure, and whose it was.
type Line = Mutex<Option<(ApplicationId, Error)>>;

#[derive(Default)]
pub struct Turns(parking_lot::Mutex<BTreeMap<String, Weak<Line>>>);

impl Turns {
    /// A failure goes to all of the application's containers that waited for it, rather than have
    /// each sit through the same retries. Another application may have other rights.
    pub async fn take<T>(
        &self,
        key: &str,
        application: ApplicationId,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let line = self.join(key);
        let mut last_failure = line.lock().await;
        match &*last_failure {
            Some((failed, error)) if *failed == application => Err(error.clone()),
            _ => work.await.inspect_err(|error| *last_failure = Some((application, error.clone()))),
        }
    }

    fn join(&self, key: &str) -> Arc<Line> {
        let mut lines = self.0.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(key).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(key.into(), Arc::downgrade(&line));
        line
    }
}
