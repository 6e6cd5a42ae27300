//! Tests how limits on memory, processes and CPU are enforced, and how usage is reported.

use std::fs;

use super::*;

const MEMORY_HOG: &str = "import time; x = b'x' * (200 << 20); time.sleep(1000)";

#[tokio::test]
async fn a_memory_overrun_gives_the_limit_and_the_usage() {
    for cluster in start_with_each_isolation(&[]).await {
        let neighbour = cluster.submit(&cluster.waiting_job(1)).await;
        let hog = run_container(&cluster, &python_job(&cluster, 64, MEMORY_HOG)).await;
        assert_ended(&hog, ExitStatus::OVER_LIMIT, "over its memory limit of 64 MB, with ");
        assert_contains(&hog.diagnostics, "Ask for more with --memory-mb");
        let (before, _) = hog.diagnostics.split_once(" MB in use").unwrap();
        let used_mb: u64 = before.rsplit(' ').next().unwrap().parse().unwrap();
        assert!((62..250).contains(&used_mb), "{hog:?}");
        assert!(hog.usage.unwrap().memory_mb_peak >= used_mb, "{hog:?}");
        assert_contains(read_log(&cluster, hog.id, "stderr").await.text, &hog.diagnostics);
        cluster.release_waiting_jobs();
        assert_eq!(cluster.wait_for_success(neighbour).await.containers, 1);
    }
}

#[tokio::test]
async fn a_daemonized_process_over_the_memory_limit_ends_its_container() {
    for cluster in start_with_each_isolation(&[]).await {
        let script =
            format!("echo $$ >> $HERE/pids; (setsid python3 -c \"{MEMORY_HOG}\" &); sleep 1000");
        let container =
            run_container(&cluster, &JobRequest { memory_mb: 64, ..cluster.job(1, &script) }).await;
        assert_ended(&container, ExitStatus::OVER_LIMIT, "memory limit of 64 MB");
        assert!(!is_alive(cluster.wait_for_pids(1).await[0]));
    }
}

#[tokio::test]
async fn mappings_shared_pages_and_the_page_cache_are_no_overrun() {
    let program = "
import mmap, os, time
untouched = mmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
with open('file', 'w+b') as file:
    for _ in range(40):
        file.write(bytes(4 << 20))
        os.fdatasync(file)
    mapped = mmap.mmap(file.fileno(), 0)
    sum(mapped[::4096])
shared = b'x' * (40 << 20)
for _ in range(4):
    if os.fork() == 0:
        time.sleep(1000)
while not os.path.exists(os.environ['HERE'] + '/go'):
    time.sleep(0.05)
";
    for cluster in start_with_each_isolation(&[]).await {
        let id = launch_container(&cluster, &python_job(&cluster, 100, program)).await;
        // The keeper acts on an overrun a tenth of a second after measuring it, so a second
        // measurement shows that the first was not treated as one.
        let mut measurements = Vec::new();
        until("the container has been measured twice with all its processes", async || {
            let container = cluster.client.container(id).await.unwrap();
            assert_eq!(container.exit_status, None, "{container:?}");
            measurements.extend(container.usage.filter(|usage| usage.processes == 5));
            measurements.dedup();
            measurements.len() > 1
        })
        .await;
        assert!((40..100).contains(&measurements[1].memory_mb), "{measurements:?}");
        cluster.release_waiting_jobs();
        cluster.wait_for_success(id.application()).await;
    }
}

#[tokio::test]
async fn a_container_over_its_process_limit_is_killed_with_all_its_processes() {
    for cluster in start_with_each_isolation(&["--container-processes=20"]).await {
        let script = "for i in $(seq 40); do sleep 1000 & echo $! >> $HERE/pids; done; wait";
        let container = run_container(&cluster, &cluster.job(1, script)).await;
        assert_ended(&container, ExitStatus::OVER_LIMIT, "limit of 20 processes and threads, with");
        assert!(!cluster.wait_for_pids(19).await.into_iter().any(is_alive));
    }
}

#[tokio::test]
async fn limits_hold_while_there_is_no_agent() {
    for mut cluster in start_with_each_isolation(&[]).await {
        let script =
            format!("echo $$ >> $HERE/pids; {WAIT_FOR_GO}; exec python3 -c \"{MEMORY_HOG}\"");
        let id =
            launch_container(&cluster, &JobRequest { memory_mb: 64, ..cluster.job(1, &script) })
                .await;
        let pid = cluster.wait_for_pids(1).await[0];
        cluster.agents.remove(&1);
        cluster.release_waiting_jobs();
        until("the task is killed", async || !is_alive(pid)).await;
        restart_agent(&mut cluster, &["--isolation=none"]).await;
        assert_ended(
            &wait_for_container_end(&cluster, id).await,
            ExitStatus::OVER_LIMIT,
            "memory limit of 64 MB",
        );
    }
}

#[tokio::test]
async fn usage_is_reported_for_containers_and_nodes_even_without_limits() {
    let program = "
import time
x = b'x' * (60 << 20)
while time.process_time() < 0.3:
    pass
time.sleep(1000)
";
    let unlimited = (start_with_agent(&["--isolation=none"]).await, 16);
    let limited = start_with_each_isolation(&[]).await.into_iter().map(|cluster| (cluster, 128));
    for (cluster, memory_mb) in limited.chain([unlimited]) {
        let id = launch_container(&cluster, &python_job(&cluster, memory_mb, program)).await;
        let usage = async || cluster.client.container(id).await.unwrap().usage.unwrap_or_default();
        until("CPU usage is reported", async || usage().await.cpu_ms >= 280).await;
        until("memory usage is reported", async || (60..100).contains(&usage().await.memory_mb))
            .await;
        let node_usage = node_json(&cluster).await["usage"].clone();
        let [whole, containers] =
            ["memory_mb", "containers_memory_mb"].map(|field| node_usage[field].as_u64());
        assert!(whole > containers && containers >= Some(60), "{node_usage}");

        cluster.client.kill(id.application(), &KillRequest::default()).await.unwrap();
        let container = wait_for_container_end(&cluster, id).await;
        assert_eq!(container.exit_status, Some(ExitStatus::KILLED));
        assert!(
            container.usage.is_some_and(|usage| usage.cpu_ms >= 280 && usage.memory_mb_peak >= 60)
        );
    }
}

#[tokio::test]
async fn a_task_too_short_to_be_measured_has_a_peak_of_its_own() {
    let Some(cluster) = start_with_cgroups(&[]).await else { return };
    let brief = run_container(&cluster, &python_job(&cluster, 128, "x = b'x' * (30 << 20)")).await;
    assert!((30..60).contains(&brief.usage.unwrap().memory_mb_peak), "{brief:?}");
    let tiny =
        run_container(&cluster, &JobRequest { memory_mb: 3, ..JobRequest::new(["true"]) }).await;
    assert!((1..=3).contains(&tiny.usage.unwrap().memory_mb_peak), "{tiny:?}");
    let writer = run_container(&cluster, &shell_job("head -c 80000000 /dev/zero >file")).await;
    assert!((1..=12).contains(&writer.usage.unwrap().memory_mb_peak), "{writer:?}");
}

/// On cgroups version 1, a task may get the cgroup of the one before it.
#[tokio::test]
async fn a_task_inherits_no_usage_and_no_leftover_memory_from_the_one_before() {
    let Some(cluster) = start_with_cgroups(&[]).await else { return };
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    let script = format!(
        "import os, time
index = int(os.environ['HEDDLE_TASK_INDEX'])
assert os.environ['CONTAINER_ID'] in open('/proc/self/cgroup').read()
if index == 0:
    while time.process_time() < 1: x = b'x' * (100 << 20); del x
if index == 1: time.sleep(2.5)
if index == 2: open('{}/left', 'wb').write(b'x' * (100 << 20))
if index == 3: x = b'x' * (200 << 20)",
        shared.path().display()
    );
    let job = JobRequest { tasks: 4, max_parallel: Some(1), ..python_job(&cluster, 256, &script) };
    let id = cluster.run_to_success(&job).await.id;
    let containers = cluster.containers(id).await;
    let sleeper = containers[1].usage.unwrap();
    assert!(sleeper.cpu_ms < 900 && sleeper.memory_mb_peak < 60, "{sleeper:?}");
}

#[tokio::test]
async fn a_task_may_have_huge_pages_though_its_keeper_may_not() {
    let Some(cluster) = start_with_cgroups(&[]).await else { return };
    let script = "import ctypes; assert ctypes.CDLL(None).prctl(42, 0, 0, 0, 0) == 0";
    let task = run_container(&cluster, &python_job(&cluster, 128, script)).await;
    assert_eq!(task.exit_status, Some(ExitStatus::SUCCESS), "PR_GET_THP_DISABLE: {task:?}");
}

/// Returns the folders of the container cgroups that process `pid` belongs to.
pub fn cgroups_of(pid: u32) -> Vec<PathBuf> {
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':').unwrap().1.split_once(':').unwrap();
        PathBuf::from(format!("/sys/fs/cgroup/{controllers}{path}"))
    };
    memberships.lines().filter(|line| line.contains("/container_")).map(folder).collect()
}

#[tokio::test]
async fn cpu_is_shared_by_vcores_and_capped_on_request() {
    let Some(mut cluster) = start_with_cgroups(&[]).await else { return };
    cluster.submit(&cluster.waiting_job(1)).await;
    cluster.wait_for_pids(1).await;
    restart_agent(&mut cluster, &["--cpu-cap"]).await;
    cluster.submit(&JobRequest { vcores: 3, ..cluster.waiting_job(1) }).await;
    let pids = cluster.wait_for_pids(2).await;

    let setting = |pid, names: [&str; 2]| {
        let paths =
            cgroups_of(pid).into_iter().flat_map(|cgroup| names.map(|name| cgroup.join(name)));
        let text = paths.filter_map(|path| fs::read_to_string(path).ok()).next().unwrap();
        text.split_whitespace().next().unwrap().parse::<u64>().ok()
    };
    let [small, large] =
        [0, 1].map(|index| setting(pids[index], ["cpu.shares", "cpu.weight"]).unwrap());
    assert_eq!(large, 3 * small);
    let caps = [0, 1].map(|index| setting(pids[index], ["cpu.cfs_quota_us", "cpu.max"]));
    assert_eq!(caps, [None, Some(300_000)]);
}

#[tokio::test]
async fn no_cgroup_is_left_behind() {
    let Some(mut cluster) = start_with_cgroups(&[]).await else { return };
    let id = cluster.submit(&cluster.waiting_job(1)).await;
    let cgroups = cgroups_of(cluster.wait_for_pids(1).await[0]);
    assert!(!cgroups.is_empty() && cgroups.iter().all(|cgroup| cgroup.exists()), "{cgroups:?}");
    cluster.release_waiting_jobs();
    cluster.wait_for_success(id).await;
    until("the container's cgroups are gone", async || {
        !cgroups.iter().any(|cgroup| cgroup.exists())
    })
    .await;
    cluster.agents.remove(&1);
    until("the keeper has left", async || cluster.keeper_pid(1).is_none()).await;
    assert!(!cgroups.iter().any(|cgroup| cgroup.parent().unwrap().exists()));
}

#[tokio::test]
async fn without_cgroups_an_agent_falls_back_to_watch_isolation_unless_they_are_required() {
    if !is_root() {
        return;
    }
    let mut cluster = Cluster::start(1, 0).await;
    let hide = r#"exec unshare --mount sh -c 'umount -R /sys/fs/cgroup && exec "$@"' sh"#;
    let mut requires_cgroups =
        wrap_in_shell(hide, cluster.agent_command(1).arg("--isolation=cgroup-v1"));
    let refused = Daemon::start(&mut requires_cgroups).wait_for_exit().await;
    assert_contains(refused.stderr, "cannot use cgroup-v1: the memory controller is not mounted");

    let mut command = wrap_in_shell(hide, &cluster.agent_command(1));
    replace_agent(&mut cluster, command.env_remove("HEDDLE_CGROUP_PARENT")).await;
    assert_eq!(node_json(&cluster).await["isolation"], "watch");
}

#[tokio::test]
async fn capacity_is_what_the_agents_own_cgroup_and_affinity_allow() {
    let Some(cluster) = start_with_cgroups(&[]).await else { return };
    // The second agent runs inside a container, which is the easiest way to put it in a cgroup that
    // has a limit.
    let script = format!(
        "cpu=$(taskset -cp $$ | grep -o '[0-9]*$'); exec taskset -c $cpu {} agent --name inner \
         --listen $NM_HOST:7102 --server $HEDDLE_SERVER --data-dir inner --isolation watch --disk-mb 0",
        env!("CARGO_BIN_EXE_heddle")
    );
    let mut job = JobRequest { memory_mb: 700, ..cluster.job(1, &script) };
    job.env.extend(std::env::vars().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    cluster.submit(&job).await;
    let inner = async || cluster.client.node(&"inner".parse().unwrap()).await.ok();
    assert_eq!(
        eventually("the inner agent has registered", inner).await.capacity,
        Resources::new(525, 1)
    );
}

#[tokio::test]
async fn bad_flags_are_refused_by_name() {
    let cluster = Cluster::unstarted(1, &[]);
    for (flags, error) in [
        ("--isolation=jail", "use one of cgroup-v2, cgroup-v1, watch, none"),
        ("--isolation=watch --cpu-cap", "--cpu-cap needs cgroups"),
        ("--cgroup-parent=/a/../b", "such as /batch"),
        ("--cgroup-parent=/heddle-has-no-such-cgroup", "--cgroup-parent: cannot use cgroup-v2"),
        ("--container-ports=9-8", "not a range of ports"),
        ("--container-processes=0", "--container-processes"),
        ("--resources=gpu=1025", "at most 1024 GPUs"),
        ("--log-mb=0", "--log-mb"),
        ("--health-script=/etc/passwd", "it is not executable"),
        ("--health-interval=0", "from 10ms to 24h"),
    ] {
        let refused =
            Daemon::start(cluster.agent_command(1).args(flags.split(' '))).wait_for_exit().await;
        assert_ne!(refused.code, Some(0));
        assert_contains(refused.stderr, error);
    }
}

#[tokio::test]
async fn memory_counts_after_the_main_thread_has_ended() {
    let cluster = start_with_agent(&["--isolation=watch"]).await;
    let program = format!(
        "
import ctypes, threading
def hog():
    while ') Z ' not in open('/proc/self/stat').read():
        pass
    {MEMORY_HOG}
threading.Thread(target=hog).start()
ctypes.CDLL(None).pthread_exit(None)
"
    );
    let container = run_container(&cluster, &python_job(&cluster, 64, &program)).await;
    assert_ended(&container, ExitStatus::OVER_LIMIT, "memory limit of 64 MB");
}

#[tokio::test]
async fn a_leftover_process_cannot_pass_for_part_of_another_container() {
    let cluster = start_with_agent(&["--isolation=watch"]).await;
    let neighbour =
        launch_container(&cluster, &cluster.job(1, &format!("echo ready; {WAIT_FOR_GO}"))).await;
    wait_for_first_line(&cluster, neighbour).await;
    let script = format!(
        "CONTAINER_ID={neighbour} setsid sh -c 'echo $$ >> $HERE/pids; exec sleep 1000' &
         until [ -s $HERE/pids ]; do sleep 0.05; done"
    );
    cluster.run_to_success(&cluster.job(1, &script)).await;
    assert!(!is_alive(cluster.wait_for_pids(1).await[0]));
    cluster.release_waiting_jobs();
    cluster.wait_for_success(neighbour.application()).await;
}
