//! Tasks that a root agent runs under their owners' accounts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use heddle_files::Account;
use heddle_runtime::{DeviceEdits, FailureKind, Mount, Spec};

use crate::support::*;

const UID: u32 = 5001;
const GROUP: u32 = 6000;

fn root_node() -> Option<Node> {
    Node::new().filter(|_| has_prerequisite("root", is_root()))
}

fn owned(mut task: Spec) -> Spec {
    chown(&task.root.task_folder, Some(UID), Some(UID)).unwrap();
    task.process.owner = Some(Account { uid: UID, gid: UID, groups: vec![GROUP] });
    task
}

#[test]
fn a_task_and_those_who_join_it_have_the_owners_ids_and_no_capability() {
    let Some(node) = root_node() else { return };
    let layer = Layer::default().file("etc/passwd", "root:x:0:0::/:\nubuntu:x:5001:5001::/:\n");
    let task = owned(node.task_in(&[layer], "touch own; echo ready >/dev/stdout; read line"));
    let _running = task.start().expect_line("ready");
    assert_eq!(task.root.task_folder.join("own").metadata().unwrap().uid(), UID);
    for pid in ["self", "2"] {
        let script =
            format!("id; grep ^Cap /proc/{pid}/status | grep -v '\t0*$' >/dev/stdout; true");
        assert_eq!(join(&task, &script).stdout(), "uid=5001(alice) gid=5001(alice) groups=6000");
    }
}

#[test]
fn the_owner_stands_in_for_the_images_user() {
    let Some(node) = root_node() else { return };
    let layers = [Layer::default()
        .file("etc/passwd", "app:x:185:186::/:\n")
        .folder("root", 0o700)
        .owned_by(185, 186)
        .folder("app", 0o700)];
    let script = "stat -c %u:%g /root /app; \
        for it in /root /app; do touch $it/new 2>&- && echo $it; done; true";
    assert_eq!(owned(node.task_in(&layers, script)).stdout(), "5001:5001\n185:186\n/root");
    let mut task = owned(node.task_in(&layers, script));
    task.root.image_user = Some("app".into());
    assert_eq!(task.stdout(), "0:0\n5001:5001\n/app");
    assert_eq!(task.root.layers[1].join("app").metadata().unwrap().uid(), 185);
}

#[test]
fn a_mount_gives_no_more_than_the_owner_has_on_the_node() {
    let Some(node) = root_node() else { return };
    for name in ["closed/open/file", "team/file", "roots/file"] {
        node.write(name, "content");
    }
    fs::set_permissions(node.path("closed"), Permissions::from_mode(0o700)).unwrap();
    fs::set_permissions(node.path("team"), Permissions::from_mode(0o750)).unwrap();
    chown(node.path("team"), None, Some(GROUP)).unwrap();
    let mounting = |mounts: &[(&str, &str)]| {
        let mut task = owned(node.task("cat /data/file; ! touch /data/file 2>&-"));
        let mount = |(source, target): &(&str, &str)| Mount {
            source: node.path(source),
            target: target.into(),
            read_only: false,
        };
        task.root.user_mounts = mounts.iter().map(mount).collect();
        task
    };
    assert_eq!(mounting(&[("team/file", "/data/file")]).stdout(), "content");
    assert_eq!(mounting(&[("roots", "/data")]).stdout(), "content");
    assert_fails(&mounting(&[("closed/open", "/data")]), FailureKind::Task, "Permission denied");

    let nested = mounting(&[("roots", "/data"), ("team", "/data/new")]);
    assert_fails(&nested, FailureKind::Task, "Permission denied");
    let mut starting_there = mounting(&[("roots", "/data")]);
    starting_there.process.working_directory = "/data/new".into();
    assert_fails(&starting_there, FailureKind::Task, "Permission denied");
    assert!(!node.path("roots/new").exists());
}

#[test]
fn the_tasks_folder_is_reachable_below_a_folder_that_is_closed_on_the_node_and_in_the_image() {
    let Some(node) = root_node() else { return };
    let layer = Layer::default().owned_by(7, 7).folder(node.path("").to_str().unwrap(), 0o700);
    let mut task = owned(node.task_in(&[layer], "cat \"$PWD/conf\" /etc/conf"));
    fs::write(task.root.task_folder.join("conf"), "1").unwrap();
    task.root.user_mounts = vec![mount("conf:/etc/conf:ro")];
    fs::set_permissions(node.path(""), Permissions::from_mode(0o700)).unwrap();
    assert_eq!(task.stdout(), "11");
}

#[test]
fn a_device_that_has_only_numbers_is_created() {
    let Some(node) = root_node() else { return };
    let spec = r#"{"kind": "example.com/gpu", "devices": [{"name": "0", "containerEdits": {
        "deviceNodes": [{"path": "/dev/stand-in0", "type": "c", "major": 1, "minor": 5}]}}]}"#;
    node.write("cdi/gpu.json", spec);
    let mut task = owned(node.task("head -c 3 /dev/stand-in0 | wc -c"));
    task.root.devices =
        DeviceEdits::load(&[node.path("cdi")], &["example.com/gpu=0".into()]).unwrap();
    assert_eq!(task.stdout(), "3");
}
