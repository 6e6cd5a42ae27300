//! GPUs by CDI, with the node's harmless devices standing in for them.

use heddle_runtime::{DeviceEdits, Failure, FailureKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

/// This has the shape of the file that `nvidia-ctk cdi generate` writes.
const SPEC: &str = r#"---
cdiVersion: 0.5.0
kind: example.com/gpu
containerEdits:
  env:
  - VISIBLE_DEVICES=void
  deviceNodes:
  - path: /dev/gpuctl
    hostPath: /dev/null
  mounts:
  - containerPath: /usr/bin/gpu-smi
    hostPath: TOOL
    options: [ro, nosuid, nodev, bind]
  - containerPath: /usr/lib/libdriver.so.550.1
    hostPath: LIBRARY
    options: [ro, nosuid, nodev, bind]
  hooks:
  - hookName: createContainer
    path: /usr/bin/cdi-hook
    args: [cdi-hook, create-symlinks, --link, "gpu-smi::/usr/bin/smi"]
  - hookName: createContainer
    path: /usr/bin/cdi-hook
    args: [cdi-hook, update-ldcache, --folder, /usr/lib]
  - hookName: createContainer
    path: /usr/bin/cdi-hook
    args: [cdi-hook, enable-compat]
devices:
- name: "0"
  containerEdits:
    deviceNodes:
    - {path: /dev/gpu0, hostPath: /dev/zero}
- name: "1"
  containerEdits:
    deviceNodes:
    - {path: /dev/gpu1, hostPath: /dev/urandom}
- name: "2"
  containerEdits:
    deviceNodes:
    - {path: /dev/gpu2, hostPath: /dev/full}
"#;

fn load(node: &Node, names: &[&str]) -> Result<DeviceEdits, Failure> {
    let names = Vec::from_iter(names.iter().map(|name| format!("example.com/gpu={name}")));
    DeviceEdits::load(&[node.path("etc"), node.path("run")], &names)
}

#[test]
fn a_task_gets_only_its_own_devices_and_the_driver() {
    let Some(node) = Node::new() else { return };
    // The C library stands in for the driver's, since it has a name for programs to ask for.
    let maps = read("/proc/self/maps");
    let library = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
    let tool = node.write("tool", "tool\n");
    node.write(
        "etc/gpu.yaml",
        &SPEC.replace("TOOL", tool.to_str().unwrap()).replace("LIBRARY", library),
    );
    let script = r#"
        stat -c '%n %t:%T' /dev/gpu*; head -c 3 /dev/gpu0 | wc -c
        cat /usr/bin/smi; touch /usr/bin/smi 2>&- || echo read-only
        echo $VISIBLE_DEVICES $LD_LIBRARY_PATH; cd /run/heddle/lib; echo *; readlink libc.so.6
    "#;
    let mut task = node.task(script);
    task.root.devices = load(&node, &["0", "2"]).unwrap();
    task.process.env.insert("LD_LIBRARY_PATH".into(), "/own".into());
    let expected = [
        "/dev/gpu0 1:5\n/dev/gpu2 1:7\n/dev/gpuctl 1:3\n3",
        "tool\nread-only",
        "void /own:/run/heddle/lib\nlibc.so libc.so.6\n/usr/lib/libdriver.so.550.1",
    ];
    assert_eq!(task.stdout(), expected.join("\n"));
    assert!(task.root.devices.skipped_hooks().eq(["/usr/bin/cdi-hook enable-compat"]));

    let mut without = node.task("echo /dev/gpu* /usr/* $LD_LIBRARY_PATH");
    without.root.devices = load(&node, &[]).unwrap();
    assert_eq!(without.stdout(), "/dev/gpu* /usr/*");
}

#[test]
fn a_later_folder_overrides_an_earlier_one_and_a_missing_device_is_the_nodes_fault() {
    let Some(node) = Node::new() else { return };
    let spec = r#"{"kind": "example.com/gpu", "devices": [
        {"name": "0", "containerEdits": {"env": ["FROM=run"]}},
        {"name": "gone", "containerEdits": {"deviceNodes": [{"path": "/dev/gpu-that-is-gone"}]}},
        {"name": "odd", "containerEdits": {
            "mounts": [{"hostPath": "a", "containerPath": "/a", "type": "tmpfs"}]}}
    ]}"#;
    node.write("etc/gpu.yaml", SPEC);
    node.write("etc/damaged.yaml", "kind: [");
    node.write("run/gpu.json", spec);
    let with_device = |name| {
        let mut task = node.task("echo $FROM /dev/gpu*");
        task.root.devices = load(&node, &[name]).unwrap();
        task
    };
    assert_eq!(with_device("0").stdout(), "run /dev/gpu*");
    assert_fails(&with_device("gone"), FailureKind::Node, "/dev/gpu-that-is-gone");
    for (name, why) in [("7", "gpu=7"), ("7", "damaged.yaml cannot be used"), ("odd", "only bind")]
    {
        let failure = load(&node, &[name]).unwrap_err();
        assert!(
            failure.kind == FailureKind::Node && failure.to_string().contains(why),
            "{failure}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_spec_is_the_nodes_fault_and_never_gives_another_device(
        at in 0..SPEC.len(),
        text in "[\\[\\]{}:&*!\"' \n-]{1,3}",
    ) {
        let folder = tempfile::tempdir().unwrap();
        let damaged = format!("{}{text}{}", &SPEC[..at], &SPEC[at + 1..]);
        std::fs::write(folder.path().join("gpu.yaml"), damaged).unwrap();
        match DeviceEdits::load(&[folder.path()], &["example.com/gpu=0".into()]) {
            Ok(edits) => prop_assert!(!serde_json::to_string(&edits).unwrap().contains("gpu2")),
            Err(failure) => prop_assert_eq!(failure.kind, FailureKind::Node),
        }
    }
}
