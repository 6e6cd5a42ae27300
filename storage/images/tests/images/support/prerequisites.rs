//! What tests need from the machine, and running them again as another user.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const NOBODY: u32 = 65534;

/// Returns `is_available`. If it is false, the caller must skip whatever needs `what`. A visible
/// notice says so, or the test fails if `CI=true`.
pub fn has_prerequisite(what: &str, is_available: bool) -> bool {
    if !is_available {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {what}");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let notice = format!("\nSKIPPED all or part of {test}, which needs {what}\n");
        // The notice goes straight to stderr, because the test harness captures `eprintln!`.
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    is_available
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Looks among what `ops/setup.sh --test` has unpacked, and then on the `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let mut parents = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let daemons = parents.find(|folder| folder.join("ops").exists()).unwrap().join("ops/.daemons");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = [daemons.join("bin"), daemons].into_iter().chain(std::env::split_paths(&path));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.exists());
    has_prerequisite(&format!("{name}, which ops/setup.sh --test provides"), found.is_some());
    found
}

/// Returns a command for this test program. The link works for a user who cannot reach its folder.
pub fn this_program() -> Command {
    Command::new("/proc/self/exe")
}

pub fn this_program_as_nobody() -> Command {
    let mut command = this_program();
    command.uid(NOBODY).gid(NOBODY).current_dir("/").env_remove("TMPDIR");
    command
}

/// Runs `tests`, and fails unless some ran and all passed.
pub fn assert_tests_pass(tests: &mut Command) {
    let output = tests.output().unwrap();
    let (report, notices) = (String::from_utf8_lossy(&output.stdout), &output.stderr);
    std::io::stderr().write_all(notices).unwrap();
    assert!(output.status.success() && !report.contains(" 0 passed"), "{report}");
}
