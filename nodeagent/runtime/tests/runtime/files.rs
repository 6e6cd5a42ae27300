//! What a task sees of its image and of its node.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use heddle_runtime::FailureKind;

use crate::support::*;

#[test]
fn upper_layers_change_and_remove_what_lower_ones_have() {
    let Some(node) = Node::new() else { return };
    let lower = Layer::default()
        .file("data/kept", "1")
        .file("data/changed", "old")
        .file("data/removed", "")
        .file("data/emptied/old", "")
        .file("data/removed-folder/old", "");
    let upper = Layer::default()
        .file("data/changed", "2")
        .file("data/.wh.removed", "")
        .file("data/.wh.removed-folder", "")
        .file("data/emptied/.wh..wh..opq", "")
        .file("data/emptied/new", "3");
    let task = node.task_in(&[lower, upper], "cd /data; echo * */*; cat kept changed emptied/*");
    assert_eq!(task.stdout(), "changed emptied kept emptied/new\n123");
}

#[test]
fn an_image_may_have_as_many_layers_as_docker_allows() {
    let Some(node) = Node::new() else { return };
    let mut task = node.task("cat /top; ls /layers | wc -l");
    for at in 1..128 {
        node.write(&format!("{at}/layers/{at}"), "");
        task.root
            .layers
            .push(node.write(&format!("{at}/top"), &format!("{at} ")).with_file_name(""));
    }
    assert_eq!(task.stdout(), "127 127");
}

#[test]
fn writes_to_the_image_are_private_and_writes_to_the_tasks_folder_stay() {
    let Some(node) = Node::new() else { return };
    let layers = [Layer::default().file("data/a", "image").file("data/b", "")];
    let script =
        "echo new >/data/a; rm /data/b; touch /new /tmp/new /dev/shm/new; cat /data/* >out";
    let writer = node.task_in(&layers, script);
    writer.stdout();
    assert_eq!(read(writer.root.task_folder.join("out")), "new\n");
    let reader = node.task_in(&layers, "cat /data/a; ls /data /dev/shm; ! ls /new /tmp/new 2>&-");
    assert_eq!(reader.stdout(), "image/data:\na\nb\n\n/dev/shm:");
}

#[test]
fn a_task_sees_nothing_else_of_the_node() {
    let Some(node) = Node::new() else { return };
    let script = r#"
        cd /; echo *; cd /dev; echo *; cd "$WORK/../.."; echo * */*
        cd /proc; echo [0-9]*; echo $$; cat 1/comm
        cd self/fd; echo *
        ! ls /proc/1/root/ /proc/1/fd/0 2>&- && ! cat /proc/1/environ /proc/1/exe 2>&-
    "#;
    let mut task = node.task(script);
    let work = task.root.task_folder.clone();
    task.process.env.insert("WORK".into(), work.display().to_string());
    let mut top = vec!["bin", "dev", "etc", "proc", "sys", "tmp"];
    top.push(work.iter().nth(1).unwrap().to_str().unwrap());
    top.sort();
    top.dedup();
    let expected = [
        &top.join(" "),
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero",
        "task-0 task-0/work",
        "1 2\n2\nheddle-init",
        // The shell has the last of these open to list the folder.
        "0 1 2 3",
    ];
    assert_eq!(task.stdout(), expected.join("\n"));
}

#[test]
fn a_task_cannot_change_the_kernel_or_make_devices_even_as_root() {
    let Some(node) = Node::new() else { return };
    let script = r#"
        grep NoNewPrivs /proc/self/status
        exec 2>&-
        mount -t tmpfs none /tmp || echo no mount
        mknod /dev/another-null c 1 3 || echo no device
        (: >>/proc/sys/kernel/hostname) || echo no sysctl
        grep -E '^[^ ]+ /sys[^ ]* [^ ]+ rw' /proc/mounts || echo no sysfs
    "#;
    let expected = "NoNewPrivs:\t1\nno mount\nno device\nno sysctl\nno sysfs";
    assert_eq!(node.task(script).stdout(), expected);
}

#[test]
fn a_task_shares_the_nodes_network_and_its_names() {
    let Some(node) = Node::new() else { return };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"hello").unwrap());
    let layer = Layer::default().file("etc/hosts", "own").symlink("etc/resolv.conf", "../run/gone");
    let script = format!("cat /etc/hosts /etc/resolv.conf 2>&-; busybox nc 127.0.0.1 {port}");
    let resolver = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    assert_eq!(node.task_in(&[layer], &script).stdout(), read("/etc/hosts") + &resolver + "hello");
}

#[test]
fn links_in_an_image_cannot_make_the_helper_write_to_the_node() {
    let Some(node) = Node::new() else { return };
    let victim = node.write("outside/passwd", "untouched");
    let outside = victim.parent().unwrap();
    let names = ["etc", "proc", "dev", "sys", "target", "start"];
    for target in [outside.display().to_string(), format!("../../../../../..{}", outside.display())]
    {
        let layer = names.iter().fold(Layer::default(), |layer, name| layer.symlink(name, &target));
        let mut task = node.task_in(&[layer], "cat /target/file/passwd; ls /proc/2/exe /dev/null");
        task.root.user_mounts = vec![mount(&format!("{}:/target/file", outside.display()))];
        task.process.working_directory = "/start/here".into();
        assert_eq!(task.stdout(), "untouched/dev/null\n/proc/2/exe");
    }
    assert_eq!((read(&victim).as_str(), fs::read_dir(outside).unwrap().count()), ("untouched", 1));
}

#[test]
fn the_working_directory_is_created_if_it_is_missing() {
    let Some(node) = Node::new() else { return };
    let starting_in = |folder: &str| {
        let mut task = node.task("touch here; pwd");
        task.process.working_directory = task.root.task_folder.join(folder);
        task
    };
    assert_eq!(starting_in("/srv/app").stdout(), "/srv/app");
    let below_own = starting_in("a/b");
    below_own.stdout();
    assert!(below_own.root.task_folder.join("a/b/here").exists());
    assert_fails(&starting_in("/bin/sh"), FailureKind::Task, "cannot start in /bin/sh");
}

#[test]
fn the_environment_is_exactly_the_tasks_and_its_user_has_a_name() {
    let Some(node) = Node::new() else { return };
    let mut task = node.task("");
    task.process.command = vec!["/bin/env".into()];
    task.process.env = [("LD_PRELOAD".into(), "/missing.so".into())].into();
    assert_eq!(task.stdout(), "LD_PRELOAD=/missing.so");
    assert_eq!(node.task("id -un").stdout(), if is_root() { "root" } else { "alice" });
}
