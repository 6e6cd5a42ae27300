//! Helpers for all the end-to-end tests: clusters, processes, an HTTP client, and polling.

mod cluster;
mod http_client;
mod markdown;
mod mock_server;
mod process;
mod skipping;
mod terminal;
mod usage;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
use heddle_api::JobRequest;
pub use heddle_launcher::{is_alive, signal};
pub use http_client::HttpClient;
pub use markdown::Markdown;
pub use mock_server::MockServer;
pub use process::{
    Daemon, ProcessOutput, assert_command_succeeds, heddle, heddle_binary, startup_error, stdout_of,
};
pub use skipping::has_prerequisite;
pub use terminal::UserTerminal;
pub use usage::assert_usage_matches_history;

/// How long a test waits for a condition. Only a failing test ever waits this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `poll` until it returns a value. `what` describes the condition if the wait times out.
pub async fn eventually<T>(what: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = poll().await {
            return found;
        }
        assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

/// Returns true if the tests run as root. Otherwise the caller must skip whatever needs root, and
/// [`has_prerequisite`] reports that.
pub fn is_root() -> bool {
    has_prerequisite("root", rustix::process::geteuid().is_root())
}

/// Returns the name of the user who runs the tests, who is the admin of a cluster without secrets.
pub fn admin_name() -> String {
    uzers::get_effective_username().unwrap().into_string().unwrap()
}

/// Lets containers' owners traverse `folder` and its ancestors up to `root`, whatever the umask.
pub fn make_traversable(folder: &Path, root: &Path) {
    for ancestor in folder.ancestors().take_while(|ancestor| ancestor.starts_with(root)) {
        fs::set_permissions(ancestor, Permissions::from_mode(0o755)).unwrap();
    }
}

pub fn shell_job(script: &str) -> JobRequest {
    JobRequest::new(["/bin/sh", "-c", script])
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

/// Checks that `actual` has each top-level field of `expected`. Other fields are ignored.
#[track_caller]
pub fn assert_has_fields(actual: &serde_json::Value, expected: serde_json::Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(actual[field], *value, "{field} in {actual}");
    }
}

/// The root of the repository.
pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
