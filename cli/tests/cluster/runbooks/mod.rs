//! Runs the `sh` blocks of the runbooks against real daemons behind a real HAProxy.

mod coverage;
mod disasters;
mod load;
mod monitoring;
mod routine;
mod site;
mod upgrade;

use std::path::{Path, PathBuf};

pub use self::site::Site;
use crate::support::has_prerequisite;

fn ops_folder() -> PathBuf {
    Path::new(crate::support::REPOSITORY).join("ops")
}

/// Returns the folder where `ops/setup.sh --test` has unpacked Debian's HAProxy, Prometheus and
/// KDC.
pub fn daemons_folder() -> PathBuf {
    ops_folder().join(".daemons")
}

/// Returns a `PATH` that has all of `programs`, or `None` if one is missing and the test must be
/// skipped.
pub fn search_path_with(programs: &[&str]) -> Option<String> {
    let own = std::env::var("PATH").unwrap();
    let path = format!("{}:{own}:/usr/sbin", daemons_folder().join("bin").display());
    let has = |program: &&str| {
        let is_available = path.split(':').any(|folder| Path::new(folder).join(program).exists());
        has_prerequisite(&format!("{program}, which ops/setup.sh --test provides"), is_available)
    };
    programs.iter().all(has).then_some(path)
}
