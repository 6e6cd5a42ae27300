//! Tests of tasks in images that hold BusyBox. This program is also the tasks' helper.

mod devices;
mod files;
mod joining;
mod lifecycle;
mod mounts;
mod owners;
mod support;

use support::*;

/// The test harness starts threads, so the helper has to take over before `main`.
#[expect(unsafe_code, reason = "only the linker can run a function before the harness's main")]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn run() {
        heddle_runtime::run_if_helper();
    }
    run
};

#[test]
fn the_tests_pass_again_for_an_agent_that_is_not_root() {
    let Some(node) = Node::new().filter(|_| has_prerequisite("root", is_root())) else { return };
    // Another user may not be able to reach the cache that has BusyBox.
    let copy = node.path("busybox");
    std::fs::copy(busybox().unwrap(), &copy).unwrap();
    let mut tests = this_program_as_nobody();
    assert_tests_pass(tests.env(BUSYBOX, copy).args(["--skip", "again", "--skip", "owners::"]));
}
