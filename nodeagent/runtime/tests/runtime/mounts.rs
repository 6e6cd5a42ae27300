//! The mounts that users and agents ask for.

use std::os::unix::fs::symlink;

use heddle_runtime::{AllowedSource, FailureKind, Mount, Spec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

/// In `mounts`, `@` stands for the node's folder.
fn with_mounts(node: &Node, mut task: Spec, mounts: &[&str]) -> Spec {
    let parse = |it: &&str| mount(&it.replace('@', node.path("").to_str().unwrap()));
    task.root.user_mounts = mounts.iter().map(parse).collect();
    task
}

#[test]
fn files_and_folders_are_mounted_writable_or_not_in_any_order() {
    let Some(node) = Node::new() else { return };
    let [_, _, log] =
        [("in/a", "a"), ("single", "b"), ("logs/log", "")].map(|it| node.write(it.0, it.1));
    node.write("out/old", "");
    let script = r#"
        cat /out/deep/in/a /var/run/b /etc/app.conf; echo c >/out/new; echo d >"$LOG"
        touch /out/deep/in/new 2>&- || echo; touch /var/run/b 2>&- || echo read-only
    "#;
    let task = node.task_in(&[Layer::default().symlink("var/run", "../run")], script);
    let mounts =
        ["@in:/out/deep/in:ro", "@out:/out", "@single:/var/run/b:ro", "conf:/etc/app.conf"];
    let mut task = with_mounts(&node, task, &mounts);
    std::fs::write(task.root.task_folder.join("conf"), "c").unwrap();
    task.root.agent_mounts = vec![Mount::in_place(node.path("logs"), false)];
    task.process.env.insert("LOG".into(), log.display().to_string());
    assert_eq!(task.stdout(), "abc\nread-only");
    assert_eq!([read(node.path("out/new")), read(log)], ["c\n", "d\n"]);
}

#[test]
fn a_mount_that_cannot_be_made_is_the_fault_of_whoever_asked_for_it() {
    let Some(node) = Node::new() else { return };
    node.write("folder/file", "");
    let layers = [Layer::default().symlink("top", "/").symlink("kernel", "/proc/sys")];
    for (mount, why) in [
        ("@missing:/data", "missing:/data: No such file"),
        ("@folder:/bin/sh", "not a directory"),
        ("@folder/file:/bin", "is a directory"),
        ("@folder:/top", "nothing can be mounted on /"),
        ("@folder:/kernel", "nothing can be mounted on /proc/sys"),
        ("../scratch:/data", "leads out of the task's folder"),
        ("/proc/self/root:/data", "symbolic links"),
    ] {
        let task = with_mounts(&node, node.task_in(&layers, "true"), &[mount]);
        assert_eq!(assert_fails(&task, FailureKind::Task, why).exit_status().0, 125);
    }
    let mut task = node.task("true");
    task.root.agent_mounts = vec![Mount::in_place(node.path("missing"), false)];
    let failure = assert_fails(&task, FailureKind::Node, "No such file");
    assert_eq!(failure.exit_status(), heddle_api::ExitStatus::DISKS_FAILED);
}

#[test]
fn only_allowed_paths_can_be_mounted_wherever_their_links_lead() {
    let Some(node) = Node::new() else { return };
    for name in ["shared/file", "shared/models/file", "shared2/file"] {
        node.write(name, "content");
    }
    symlink("../shared2", node.path("shared/link")).unwrap();
    symlink("shared", node.path("alias")).unwrap();
    let mounting = |mount| {
        let mut task = with_mounts(&node, node.task("cat /data/file"), &[mount]);
        let allowed = ["alias", "shared/models:ro"].map(|it| node.path(it).display().to_string());
        task.root.allowed_sources = Some(allowed.map(|it| it.parse().unwrap()).into());
        task
    };
    for mount in ["@shared:/data", "@alias/file:/data/file", "@shared/models:/data:ro"] {
        assert_eq!(mounting(mount).stdout(), "content");
    }
    for mount in ["@shared2:/data", "@shared/link:/data", "@shared/../shared2:/data"] {
        assert_fails(&mounting(mount), FailureKind::Task, "shared2 is not among the paths");
    }
    assert_fails(&mounting("@shared/models:/data"), FailureKind::Task, "only with :ro");

    let own = mounting("link:/data");
    symlink(node.path("shared2"), own.root.task_folder.join("link")).unwrap();
    assert_fails(&own, FailureKind::Task, "leads out of the task's folder");
}

#[test]
fn a_bad_mount_is_refused_when_it_is_read() {
    for text in
        ["/a", ":/b", "/a:b", "/a:/", "/a:/.", "/a:/proc/x", "/a:/b/..", "/a:/b:z", "/a:/b:ro:"]
    {
        assert!(
            text.parse::<heddle_api::Mount>().unwrap_err().to_string().contains("is not a mount"),
            "{text}"
        );
    }
    for text in ["relative", "/a:/b", ""] {
        assert!(text.parse::<AllowedSource>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mount_that_parses_has_a_target_inside_the_root_and_reads_back_the_same(
        text in "[/a.é:]{0,4}:(/|/a|/\\.\\.|/proc|b){0,3}(:ro|:rw|:)?",
    ) {
        if let Ok(mount) = text.parse::<heddle_api::Mount>() {
            let target = std::path::Path::new(&mount.target);
            let top = target.iter().nth(1);
            prop_assert!(target.is_absolute() && top.is_some_and(|top| top != "proc"));
            prop_assert_eq!(mount.read_only, text.ends_with(":ro"));
            prop_assert_eq!(mount.to_string().parse(), Ok(mount));
        }
    }
}
