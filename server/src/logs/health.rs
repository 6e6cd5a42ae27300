//! Keeps the server's report on log aggregation up to date: whether its log store works, and on the
//! leader, which logs the agents have failed to send.
//!
//! A log store that fails does not stop the server, since an outage of S3 would then keep the whole
//! cluster from restarting. The logs wait on their nodes meanwhile.

use std::convert::Infallible;
use std::time::Duration;

use heddle_api::ClusterUnsentLogs;
use heddle_host::Backoff;
use tokio::time::{sleep, timeout};

use crate::Server;

const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
const CHECK_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
/// Limits the checks while the store works, and refuses one object over and over.
const PAUSE_AFTER_SUCCESS: Duration = Duration::from_secs(10);
const SUM_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn report_log_health(server: &Server) -> Infallible {
    tokio::select! {
        biased;
        never = check_store(server) => never,
        never = sum_unsent_logs(server) => never,
    }
}

/// Checks the bucket at the start and after a request has failed, until a check passes. A bucket that
/// works gets no further checks, since each would leave a version in a bucket that keeps versions.
async fn check_store(server: &Server) -> Infallible {
    let Some(bucket) = server.files.bucket() else { return std::future::pending().await };
    let (name, mut backoff) = (format!("server-{}", server.replica.id()), CHECK_BACKOFF);
    server.replica.log_health().store_problem = Some("the first check has not ended".into());
    loop {
        let problem = match timeout(CHECK_TIMEOUT, bucket.check(&name)).await {
            Ok(outcome) => outcome.err().map(|error| error.to_string()),
            Err(_) => Some(format!("a check takes more than {CHECK_TIMEOUT:?}")),
        };
        server.replica.log_health().store_problem = problem.clone();
        match (&problem, backoff.is_failing()) {
            (Some(why), false) => tracing::error!("cannot use the log store: {why}"),
            (None, true) => tracing::info!("the log store works again"),
            _ => {}
        }
        if problem.is_some() {
            backoff.wait().await;
        } else {
            backoff.reset();
            sleep(PAUSE_AFTER_SUCCESS).await;
            server.files.needs_check.notified().await;
        }
    }
}

async fn sum_unsent_logs(server: &Server) -> Infallible {
    loop {
        let leader = server.leader_state().ok();
        let sum =
            leader.and_then(|leader| ClusterUnsentLogs::sum(leader.unsent_logs.lock().iter()));
        server.replica.log_health().unsent = sum;
        sleep(SUM_INTERVAL).await;
    }
}
