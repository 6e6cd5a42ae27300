//! Starting, signalling and ending a task.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use heddle_runtime::{FailureKind, probe, recorded_failure};
use rustix::process::{Pid, Signal, kill_process};
use tar::EntryType;

use crate::support::*;

/// Returns the letter of the process's state, or `None` if it is gone.
fn state_of(pid: Pid) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

fn has_ended(pid: Pid) -> bool {
    state_of(pid).is_none_or(|state| state == 'Z')
}

#[test]
fn the_helper_ends_exactly_as_the_task_does() {
    let Some(node) = Node::new() else { return };
    for code in [0, 3, 125, 127, 255] {
        let task = node.task(&format!("exit {code}"));
        assert_eq!(
            (task.output().status.code(), recorded_failure(&task.scratch)),
            (Some(code), None)
        );
    }
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMIN() + 1]
    {
        let status = node.task(&format!("ulimit -c 0; kill -{signal} 0")).output().status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
    }
}

#[test]
fn a_command_that_cannot_run_fails_as_it_does_in_a_shell() {
    let Some(node) = Node::new() else { return };
    let layer = Layer::default().file("bin/text", "");
    let layers = [layer.entry(EntryType::Regular, "bin/script", 0o755, "", b"#!/bin/python\n")];
    for (program, kind, code, why) in [
        (
            "python",
            FailureKind::CommandNotFound,
            127,
            r#"cannot run "python" in the image: No such"#,
        ),
        ("script", FailureKind::CommandNotFound, 127, "lacks its interpreter"),
        ("/bin/text", FailureKind::CommandNotExecutable, 126, "Permission denied"),
    ] {
        let mut task = node.task_in(&layers, "");
        task.process.command = vec![program.into()];
        assert_eq!(assert_fails(&task, kind, why).exit_status().0, code);
    }
}

#[test]
fn a_signal_to_the_helper_reaches_the_task() {
    let Some(node) = Node::new() else { return };
    let script = "for s in HUP USR1 TERM; do trap \"echo $s\" $s; done; echo ready; \
        while :; do sleep 0.01; done";
    let mut running = node.task(script).start().expect_line("ready");
    for (signal, name) in [(Signal::HUP, "HUP"), (Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        running.signal(signal);
        running = running.expect_line(name);
    }
    // A task that has no handler must die, which it would not as pid 1.
    let mut unhandled = node.task("echo ready; exec cat").start().expect_line("ready");
    unhandled.signal(Signal::TERM);
    assert_eq!(unhandled.wait().signal(), Some(libc::SIGTERM));
}

#[test]
fn a_stop_of_every_process_is_not_passed_on_a_second_time() {
    let Some(node) = Node::new() else { return };
    let script = "trap 'echo TERM' TERM; trap 'echo WINCH' WINCH; echo ready; \
        while :; do sleep 0.01; done";
    let running = node.task(script).start().expect_line("ready");
    // The helper is held, so that it finds both signals however slow this test is.
    running.signal(Signal::STOP);
    eventually("the helper stops", || state_of(running.pid()) == Some('T'));
    running.children().into_iter().for_each(|pid| kill_process(pid, Signal::TERM).unwrap());
    let running = running.expect_line("TERM");
    // The helper takes signals in the order of their numbers, so a second SIGTERM would come first.
    [Signal::TERM, Signal::CONT, Signal::WINCH].into_iter().for_each(|it| running.signal(it));
    running.expect_line("WINCH");
}

#[test]
fn a_stop_that_comes_while_the_root_is_being_built_is_not_lost() {
    let Some(node) = Node::new() else { return };
    let task = node.task("echo ran");
    let layer = std::fs::File::open(&task.root.layers[0]).unwrap();
    layer.lock().unwrap();
    let mut running = task.start();
    eventually("the helper is at work", || task.scratch.exists());
    [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| running.signal(signal));
    layer.unlock().unwrap();
    assert_eq!((running.wait().signal(), running.rest()), (Some(libc::SIGTERM), String::new()));
}

#[test]
fn orphans_are_reaped_and_leftover_processes_get_to_finish() {
    let Some(node) = Node::new() else { return };
    let script = r#"
        (true & echo $! >orphan); until [ ! -e /proc/$(cat orphan) ]; do sleep 0.01; done
        exec 3<&0
        (while [ -e /proc/2 ]; do sleep 0.01; done; read line <&3; echo finished) &
        echo ready; read line; exit 3
    "#;
    let mut running = node.task(script).start().expect_line("ready");
    let [init, _] = running.children();
    running.send_line();
    assert_eq!(running.wait().code(), Some(3));
    running.send_line();
    assert_eq!(running.rest(), "finished\n");
    eventually("init ends", || has_ended(init));
}

#[test]
fn a_killed_helper_leaves_no_process_no_mount_and_no_lock() {
    let Some(node) = Node::new() else { return };
    let task = node.task("busybox setsid sleep 1000 & echo ready; exec sleep 1000");
    let mut running = task.start().expect_line("ready");
    let evict = || node.runtime.block_on(node.puller.evict_unused()).unwrap();
    assert_eq!(evict(), 0);
    // The table escapes the space in the folder's name.
    let folder = node.path("").display().to_string().replace(' ', "\\040");
    let has_mounts = |pid: &str| read(format!("/proc/{pid}/mountinfo")).contains(&folder);
    assert_eq!([running.pid().to_string().as_str(), "self"].map(has_mounts), [true, false]);

    let children = running.children();
    running.signal(Signal::KILL);
    assert_eq!(running.rest(), "");
    eventually("all processes end", || children.into_iter().all(has_ended));
    assert!(!has_mounts("self"));
    eventually("the layer can be evicted", || evict() > 0);

    let mut late = task.clone();
    late.scratch = node.path("late");
    assert_fails(&late, FailureKind::Node, "cannot use the layer");
}

#[test]
fn the_probe_passes_on_this_node_and_says_why_where_it_does_not() {
    let Some(node) = Node::new() else { return };
    let (helper, folder) = (Path::new("/proc/self/exe"), node.path("probe"));
    assert_eq!((probe(helper, &folder), folder.exists()), (Ok(()), false));
    let failure = probe(Path::new("/bin/false"), &folder).unwrap_err();
    assert!(failure.to_string().contains("the helper ended with exit status: 1"), "{failure}");
}
