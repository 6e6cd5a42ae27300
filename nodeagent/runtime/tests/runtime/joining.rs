//! Further commands inside a running task, and terminals.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use rustix::process::Signal;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::support::*;

#[test]
fn a_command_joins_the_tasks_files_processes_and_variables() {
    let Some(node) = Node::new() else { return };
    let mut task = node.task("echo private >/tmp/note; echo ready; read line");
    task.process.env.insert("OWN".into(), "1".into());
    task.process.working_directory = "/tmp".into();
    let _running = task.start().expect_line("ready");

    let script = r#"
        cat note /proc/1/comm; echo $OWN $ADDED;  cd /proc/self/fd; echo *
        rights() { grep -E '^(Uid|Gid|Cap|NoNew)' /proc/$1/status; }
        [ "$(rights self)" = "$(rights 2)" ] && echo same rights
    "#;
    let mut command = join(&task, script);
    command.env.insert("ADDED".into(), "2".into());

    assert_eq!(command.stdout(), "private\nheddle-init\n1 2\n0 1 2 3\nsame rights");

    assert_eq!(join(&task, "exit 7").output().status.code(), Some(7));
    command.command = vec!["python".into()];
    assert_eq!(command.output().status.code(), Some(127));
}

#[test]
fn a_joined_command_ends_with_its_helper_and_with_the_task() {
    let Some(node) = Node::new() else { return };
    let task = node.task("echo ready; read line");
    let mut running = task.start().expect_line("ready");
    let [mut killed, mut outlived] =
        [(); 2].map(|()| join(&task, "echo joined; exec sleep 1000").start().expect_line("joined"));
    killed.signal(Signal::KILL);
    assert_eq!(killed.rest(), "");
    running.send_line();
    assert!(running.wait().success());
    assert_eq!(outlived.wait().signal(), Some(libc::SIGKILL));
}

#[test]
fn a_task_that_has_not_started_has_failed_or_has_ended_cannot_be_joined() {
    let Some(node) = Node::new() else { return };
    let [unstarted, ended, mut failed] = [(); 3].map(|()| node.task("true"));
    ended.stdout();
    failed.root.user_mounts = vec![mount("missing:/data")];
    assert!(!failed.output().status.success());
    for task in [unstarted, ended, failed] {
        let output = join(&task, "true").output();
        assert_eq!(output.status.code(), Some(125));
        assert_eq!(output.stderr, b"heddle: the task is not running\n");
    }
}

#[test]
fn a_command_that_comes_during_the_start_waits_for_the_root() {
    let Some(node) = Node::new() else { return };
    let task = node.task_in(&[Layer::default().file("note", "in the image\n")], "read line");
    let layer = File::open(&task.root.layers[0]).unwrap();
    layer.lock().unwrap();
    let _running = task.start();
    eventually("the helper is at work", || task.scratch.join("running").exists());
    let early = join(&task, "cat /note").start();
    let waiter = format!("-> FLOCK  ADVISORY  READ {} ", early.pid());
    eventually("the command waits", || read("/proc/locks").contains(&waiter));
    layer.unlock().unwrap();
    early.expect_line("in the image");
}

#[test]
fn a_terminal_resizes_and_passes_ctrl_c_whether_or_not_it_controls_the_helper() {
    let Some(node) = Node::new() else { return };
    let script = "trap 'stty size' WINCH; trap 'echo stopped >/dev/tty; exit 9' INT; echo ready; \
        while :; do sleep 0.01; done";
    let task = node.task("echo ready; read line");
    let _running = task.start().expect_line("ready");
    for controls_helper in [false, true] {
        for helper in [join(&task, script).helper(), node.task(script).helper()] {
            assert_terminal_works(helper, controls_helper);
        }
    }
}

#[expect(unsafe_code, reason = "a child takes its terminal between fork and exec")]
fn assert_terminal_works(mut helper: Command, controls_helper: bool) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(rustix::pty::openpt(flags).unwrap());
    rustix::pty::unlockpt(&terminal).unwrap();
    let inner = || rustix::pty::ioctl_tiocgptpeer(&terminal, flags).unwrap();
    helper.stdin(inner()).stdout(inner()).stderr(inner());
    if controls_helper {
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(std::io::stdin())?)
        };
        // SAFETY: the closure makes only system calls.
        unsafe { helper.pre_exec(take_terminal) };
    }
    let mut child = helper.spawn().unwrap();
    drop(helper);

    read_until(&mut terminal, "ready");
    let size = Winsize { ws_row: 50, ws_col: 132, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&terminal, size).unwrap();
    read_until(&mut terminal, "50 132");
    terminal.write_all(b"\x03").unwrap();
    read_until(&mut terminal, "stopped");
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

fn read_until(terminal: &mut File, expected: &str) {
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with(expected) {
        // A terminal can report that its other end has closed while the last output is on its way.
        let read = terminal.read_exact(&mut byte).or_else(|_| terminal.read_exact(&mut byte));
        read.unwrap_or_else(|_| panic!("no {expected:?} in {text:?}"));
        text.push(byte[0].into());
    }
}
