//! A node that pulls images from layouts, and starts helpers as the keeper would.

#[path = "../../../../../storage/images/tests/images/support/builder.rs"]
mod builder;
#[path = "../../../../../storage/images/tests/images/support/prerequisites.rs"]
mod prerequisites;
mod running;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use builder::*;
use heddle_images::{Puller, Requester, Settings};
use heddle_runtime::{Failure, FailureKind, Join, Process, Root, Spec, recorded_failure};
pub use prerequisites::*;
pub use running::Running;
use tar::EntryType;
use tempfile::TempDir;

pub const BUSYBOX: &str = "HEDDLE_TEST_BUSYBOX";

pub struct Node {
    folder: TempDir,
    base_layer: Vec<u8>,
    tasks: AtomicU32,
    pub puller: Puller,
    pub runtime: tokio::runtime::Runtime,
}

/// Something that a helper can be started for.
pub trait Order {
    fn helper(&self) -> Command;

    fn output(&self) -> Output {
        self.helper().output().unwrap()
    }

    /// Returns the output of a command that must succeed and write no errors.
    #[track_caller]
    fn stdout(&self) -> String {
        let output = self.output();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    fn start(&self) -> Running {
        Running::start(self.helper())
    }
}

pub fn busybox() -> Option<PathBuf> {
    std::env::var_os(BUSYBOX).map(PathBuf::from).or_else(|| find_program("busybox"))
}

impl Node {
    /// Returns `None` if the test must be skipped.
    pub fn new() -> Option<Self> {
        static HAS_NAMESPACES: LazyLock<bool> = LazyLock::new(|| {
            let mut unshare = Command::new("unshare");
            unshare.args(["--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "true"]);
            unshare.status().is_ok_and(|status| status.success())
        });
        let busybox = busybox().filter(|_| has_prerequisite("user namespaces", *HAS_NAMESPACES))?;
        let applets = "sh cat ls id mkdir touch ln stat env readlink grep head sleep stty mount \
            mknod chown ps kill tr wc true rm";
        let program = fs::read(busybox).unwrap();
        let base = Layer::default().entry(EntryType::Regular, "bin/busybox", 0o755, "", &program);
        let link = |layer: Layer, name| layer.hard_link(&format!("bin/{name}"), "bin/busybox");
        let base_layer = applets.split_whitespace().fold(base, link).plain();

        // The name has characters that an overlay's options cannot hold.
        let folder = TempDir::with_prefix("a,b c").unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        let settings = Settings::new(folder.path().join("cache"));
        let puller = Puller::new(heddle_host::RealHost::shared(), settings);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Some(Self { folder, base_layer, tasks: AtomicU32::new(0), puller, runtime })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file of the node, and returns its path.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn task(&self, script: &str) -> Spec {
        self.task_in(&[], script)
    }

    /// Returns a task that runs `script` in BusyBox with `layers` on top.
    pub fn task_in(&self, layers: &[Layer], script: &str) -> Spec {
        let own = self.path(&format!("task-{}", self.tasks.fetch_add(1, Ordering::Relaxed)));
        let layers = [self.base_layer.clone()].into_iter().chain(layers.iter().map(Layer::gzip));
        let name = TestImage::new(&Vec::from_iter(layers)).write_layout(&self.path("layout"));
        let requester = Requester { user: "alice".parse().unwrap(), account: None, login: None };
        let image = self.runtime.block_on(self.puller.pull(&name, &requester, |_| {})).unwrap();
        let task_folder = own.join("work");
        fs::create_dir_all(&task_folder).unwrap();
        Spec {
            notes: Vec::new(),

            scratch: own.join("scratch"),
            process: Process {
                owner: None,
                working_directory: task_folder.clone(),
                command: shell(script),
                env: image.config.env.clone(),
            },
            root: Root {
                layers: image.layers(),
                user_name: "alice".into(),
                task_folder,
                ..Root::default()
            },
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // An overlay leaves folders that not even their owner may list.
        Command::new("chmod").args(["-Rf", "u+rwX"]).arg(self.folder.path()).status().unwrap();
    }
}

impl Order for Spec {
    fn helper(&self) -> Command {
        let mut command = this_program();
        command.env_clear().envs(self.helper_environment().unwrap()).stdin(Stdio::null());
        command.current_dir(&self.root.task_folder);
        command
    }
}

impl Order for Join {
    fn helper(&self) -> Command {
        let mut command = this_program();
        command.env_clear().envs(self.helper_environment().unwrap()).stdin(Stdio::null());
        command
    }
}

pub fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", script].map(String::from).into()
}

pub fn join(task: &Spec, script: &str) -> Join {
    Join { scratch: task.scratch.clone(), command: shell(script), ..Join::default() }
}

/// Runs a task that must fail to start, and checks that its log and its record agree.
#[track_caller]
pub fn assert_fails(task: &Spec, kind: FailureKind, text: &str) -> Failure {
    let output = task.output();
    let failure = recorded_failure(&task.scratch).unwrap_or_else(|| panic!("{output:?}"));
    assert!(failure.kind == kind && failure.to_string().contains(text), "{failure:?}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), format!("heddle: {failure}\n"));
    assert!(output.stdout.is_empty() && !output.status.success());
    failure
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub fn mount(text: &str) -> heddle_runtime::Mount {
    text.parse::<heddle_api::Mount>().unwrap().into()
}
