//! Times unpacking against `umoci unpack`, and starting a task against a plain process and `runc
//! run`.
//!
//! ```text
//! cargo run --release -p heddle-runtime --example timings -- /LAYOUT:TAG /EMPTY_FOLDER
//! ```
//!
//! It needs root, `umoci` and `runc`. The image must have a `/bin/true` that is linked statically,
//! so that the same file can also run outside the image.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use heddle_files::Account;
use heddle_images::{Image, Puller, Requester, Settings};
use heddle_runtime::{Process, Root, Spec};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const UNPACKS: usize = 5;
const STARTS: usize = 200;

fn main() -> Result<()> {
    heddle_runtime::run_if_helper();
    let [_, image, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give /LAYOUT:TAG and an empty folder".into());
    };
    let folder = Path::new(folder);
    let image = time_unpacking(image, folder)?;
    time_starting(&image, folder)
}

/// The contestants take turns, so that all of them meet the same load on the machine.
fn time_unpacking(layout: &str, folder: &Path) -> Result<Image> {
    let (runtime, name) = (tokio::runtime::Runtime::new()?, format!("oci:{layout}").parse()?);
    let requester = Requester { user: "timings".parse()?, account: None, login: None };
    let (mut own, mut umoci, mut pulled) = (Vec::new(), Vec::new(), None);
    for round in 0..UNPACKS {
        let settings = Settings::new(folder.join(format!("cache-{round}")));
        let puller = Puller::new(heddle_host::RealHost::shared(), settings);
        let pull =
            || Ok::<_, Box<dyn Error>>(runtime.block_on(puller.pull(&name, &requester, |_| {}))?);
        // Otherwise our sync would also write out what umoci has left in the page cache.
        rustix::fs::sync();
        pulled = Some(time(&mut own, pull)?);
        let bundle = folder.join(format!("bundle-{round}"));
        time(&mut umoci, || {
            run(Command::new("umoci").args(["unpack", "--image", layout]).arg(bundle))
        })?;
        if round == UNPACKS - 1 {
            let mut cached = Vec::new();
            (0..STARTS).try_for_each(|_| time(&mut cached, pull).map(drop))?;
            report("finding the cached image", cached);
        }
    }
    report("unpacking, with a sync", own);
    report("umoci unpack, without a sync", umoci);
    Ok(pulled.expect("there was a round"))
}

fn time_starting(image: &Image, folder: &Path) -> Result<()> {
    let bundle = folder.join("bundle-0");
    let mut config: serde_json::Value =
        serde_json::from_slice(&fs::read(bundle.join("config.json"))?)?;
    config["process"]["args"] = ["/bin/true"].as_slice().into();
    config["process"]["terminal"] = false.into();
    // A task shares the node's network, so runc need not create one either.
    let namespaces =
        config["linux"]["namespaces"].as_array_mut().ok_or("there are no namespaces")?;
    namespaces.retain(|namespace| namespace["type"] != "network");
    fs::write(bundle.join("config.json"), config.to_string())?;

    let task_folder = folder.join("work");
    fs::create_dir(&task_folder)?;
    let helper = |name: String, owner| {
        let spec = Spec {
            notes: Vec::new(),

            scratch: folder.join(name),
            root: Root {
                layers: image.layers(),
                user_name: "timings".into(),
                task_folder: task_folder.clone(),
                ..Root::default()
            },
            process: Process {
                owner,
                working_directory: "/".into(),
                command: vec!["/bin/true".into()],
                env: image.config.env.clone(),
            },
        };
        run(Command::new("/proc/self/exe").env_clear().envs(spec.helper_environment()?))
    };
    let [mut plain, mut as_root, mut as_owner, mut runc] = [const { Vec::new() }; 4];
    rustix::fs::sync();
    for round in 0..STARTS {
        time(&mut plain, || run(&mut Command::new(bundle.join("rootfs/bin/true"))))?;
        time(&mut as_root, || helper(format!("root-{round}"), None))?;
        let owner = Account { uid: 5001, gid: 5001, groups: Vec::new() };
        time(&mut as_owner, || helper(format!("owner-{round}"), Some(owner)))?;
        let mut command = Command::new("runc");
        command.arg("--root").arg(folder.join("runc")).args(["run", "heddle-timings"]);
        time(&mut runc, || run(command.current_dir(&bundle)))?;
    }
    report("a plain process", plain);
    report("a task in the image, as root", as_root);
    report("a task in the image, as its owner", as_owner);
    report("runc run", runc);
    Ok(())
}

/// Waits until the command has ended and nothing holds its output open, as the keeper does.
fn run(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    if output.status.success() { Ok(()) } else { Err(format!("{command:?}: {output:?}").into()) }
}

fn time<T>(samples: &mut Vec<f64>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let outcome = work();
    samples.push(start.elapsed().as_secs_f64() * 1000.0);
    outcome
}

fn report(what: &str, mut samples: Vec<f64>) {
    samples.sort_by(f64::total_cmp);
    let [median, high] = [50, 95].map(|percent| samples[samples.len() * percent / 100]);
    println!("{what:36} median {median:8.1} ms, 95th percentile {high:8.1} ms");
}
