//! Tests of the keeper's containers, without an agent.

use std::time::Duration;

use heddle_api::agent::StopOrder;
use heddle_api::{ExitStatus, LogStream};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::container::{KILL_TIMEOUT, SupervisedContainer};
use super::containers::ContainerSupervisor;
use super::launch_errors::{LaunchErrors, LaunchStage};
use super::meter::UsageMeter;
use super::output::OutputCopier;
use super::processes::{Pid, ReapedChild};
use super::protocol::{Confinement, KeeperRequest, SessionRequest, SpawnSpec, to_json_line};
use crate::cgroup::Limits;
use crate::folders::ContainerFolder;
use crate::logs::RotatingLogWriter;

fn spawn_spec(command: &[&str]) -> SpawnSpec {
    SpawnSpec {
        lease: None,
        disk: None,
        mounts: None,
        time_limit_seconds: None,
        id: "container_1_0001_01_000001".parse().unwrap(),
        command: command.iter().map(|&word| word.into()).collect(),
        env: Default::default(),
        kill_grace_ms: 0,
        owner: None,
        confinement: Confinement::None,
        limits: Limits { memory_mb: 64, vcores: 1, cpu_cap: false, processes: 10 },
        open_files: None,
        log_bytes_max: 1 << 20,
        volumes: None,
        chdir: None,
        interactive: false,
        is_helper: false,
    }
}

fn start(spec: &SpawnSpec) -> (TempDir, ContainerSupervisor) {
    let directory = tempfile::tempdir().unwrap();
    ContainerFolder::new(directory.path(), spec.id).create().unwrap();
    let mut containers = ContainerSupervisor::new(directory.path().to_owned());
    containers.handle_request(KeeperRequest::Start(Box::new(spec.clone())));
    (directory, containers)
}

/// Returns a container with a file in its work folder. No process can have its pid.
fn container_without_process() -> (TempDir, ContainerFolder, SupervisedContainer) {
    let (directory, spec) = (tempfile::tempdir().unwrap(), spawn_spec(&["true"]));
    let folder = ContainerFolder::new(directory.path(), spec.id);
    folder.create().unwrap();
    std::fs::write(folder.work().join("result"), "x").unwrap();
    let outputs = [LogStream::Stdout, LogStream::Stderr].map(|stream| {
        let log = RotatingLogWriter::create(&folder, stream, None, spec.log_bytes_max).unwrap();
        OutputCopier::start(log).unwrap().0
    });
    let (errors, meter) =
        (LaunchErrors::new(&spec).unwrap(), UsageMeter::new(spec.limits, None, false));
    let container =
        SupervisedContainer::new(&spec, folder.clone(), Pid::MAX, errors, outputs, meter);
    (directory, folder, container)
}

/// Tells `container` that its first process has exited with 0.
fn reap_first_process(container: &mut SupervisedContainer) {
    let (pid, status) = (container.first_pid, std::process::ExitStatus::default());
    container.on_reaped(&ReapedChild { pid, status, cpu_ms: 0, resident_bytes_peak: 0 });
}

async fn wait_for_exit_status(mut container: SupervisedContainer) -> ExitStatus {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !container.is_finished() {
        assert!(Instant::now() < deadline, "the container never finished");
        sleep(Duration::from_millis(1)).await;
    }
    container.into_exit().0.status
}

#[test]
fn the_stage_of_a_failure_decides_whether_the_node_is_at_fault() {
    let launch_errors = LaunchErrors::new(&spawn_spec(&["true"])).unwrap();
    for number in [libc::EAGAIN, libc::ENOMEM, libc::EMFILE] {
        let error = std::io::Error::from_raw_os_error(number);
        let blamed = [LaunchStage::Fork, LaunchStage::SetUp, LaunchStage::Exec]
            .map(|it| launch_errors.exit_for(it, &error));
        assert_eq!(blamed.map(|exit| exit.status.0), [-101, -101, 126]);
    }
}

/// This test never reaps the process, so to the keeper it seems to survive SIGKILL.
#[tokio::test]
async fn a_container_that_cannot_be_killed_is_reported_in_the_end() {
    let spec = spawn_spec(&["/bin/sleep", "100"]);
    let (_directory, mut containers) = start(&spec);
    containers
        .handle_request(KeeperRequest::Stop(spec.id, StopOrder { grace_ms: Some(0), quiet: true }));
    let now = Instant::now();
    containers.send_due_signals(now);
    containers.send_due_signals(now + KILL_TIMEOUT / 2);
    assert!(containers.take_exits().is_empty());

    containers.send_due_signals(now + KILL_TIMEOUT);
    let [exit] = &containers.take_exits()[..] else { panic!("there is not one exit") };
    assert_eq!(exit.status, ExitStatus::KILLED);
    assert!(exit.diagnostics.contains("30 s of SIGKILL did not end it"), "{exit:?}");
    assert!(containers.is_empty() && containers.next_signal_at().is_none());
}

#[tokio::test]
async fn a_task_that_succeeded_while_its_folder_was_measured_keeps_its_work() {
    let (_directory, folder, mut container) = container_without_process();
    reap_first_process(&mut container);
    container.on_too_much_disk("too much".into());
    assert_eq!(wait_for_exit_status(container).await, ExitStatus::SUCCESS);
    assert!(folder.work().join("result").exists());
}

#[test]
fn an_oversized_work_folder_is_removed_off_the_keepers_thread_and_before_the_exit() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(1).build().unwrap().block_on(async {
        // Occupy the only blocking thread, so that the removal cannot begin.
        let (release, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        let (_directory, folder, mut container) = container_without_process();
        container.on_too_much_disk("too much".into());
        reap_first_process(&mut container);
        assert!(!container.is_finished() && container.is_cleaning_up());
        assert!(folder.work().exists());

        drop(release);
        assert_eq!(wait_for_exit_status(container).await, ExitStatus::OVER_LIMIT);
        assert!(!folder.work().exists());
    });
}

#[test]
fn the_request_to_stop_with_the_agent_is_the_line_that_earlier_keepers_know() {
    assert_eq!(to_json_line(&SessionRequest::StopAllWithAgent), b"\"stop_all_with_agent\"\n");
}
