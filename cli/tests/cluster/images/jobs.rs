//! What a task in an image runs and sees, and that it keeps the guarantees of a plain one.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use heddle_api::{ApplicationId, ExitStatus, JobRequest, NodeState};
use rustix::process::Signal;

use super::*;
use crate::exec::{TERMINAL_SCRIPT, use_terminal};

#[tokio::test]
async fn the_images_entry_point_command_variables_and_folder_are_honoured() {
    let Some(Setup { cluster, registry, images, .. }) = Setup::start(&[]).await else { return };
    let config = json!({
        "Entrypoint": ["sh", "-c", "echo $PWD $(pwd) $A $B $PATH $*", "entry"],
        "Cmd": ["own", "command"],
        "Env": ["A=image", "B=image", "PATH=/bin:/extra"],
        "WorkingDir": "/app",
    });
    let image =
        registry.push("team/tool:latest", &images.with_config("two", config)).await.to_string();
    let image = image.trim_end_matches(":latest");
    for (arguments, expected) in [
        (&[][..], "/app /app image image /bin:/extra own command"),
        (
            &["-e", "B=job", "--chdir=/srv", "--", "--flag"],
            "/srv /srv image job /bin:/extra --flag",
        ),
        (&["--entrypoint=echo", "a"], "a"),
        (&["--entrypoint=", "cat", "/version"], "two"),
    ] {
        let output = cluster.cli_stdout(&[&["run", "--image", image], arguments].concat()).await;
        assert_eq!(output.trim(), expected);
    }
    let status = cluster.cli_stdout(&["app", "status", "0001"]).await;
    assert_contains(&status, &format!("{image}:latest@sha256:"));
    assert!(status.lines().any(|line| line.split_whitespace().eq(["Name", "tool"])), "{status}");
    assert_contains(
        cluster.cli_error(&["run", "--image", image, "--entrypoint="]).await,
        "the image has no command",
    );
    assert_contains(
        cluster.cli_error(&["run", "--image=Not An Image"]).await,
        "is not the name of an image",
    );
    let refused =
        cluster.http(1).post("/v1/jobs", json!({ "command": ["true"], "mounts": ["/a:/b"] })).await;
    assert_contains(refused.text, "mounts needs an image");
}

#[tokio::test]
async fn a_task_sees_its_files_secrets_logs_and_mounts_and_nothing_else_of_the_node() {
    let Some(setup) = Setup::start(&[]).await else { return };
    let (cluster, here) = (&setup.cluster, setup.cluster.path("").display().to_string());
    let (note, hidden) =
        (cluster.write_file("shared/note", "noted\n"), cluster.write_file("hidden", ""));
    cluster
        .http(1)
        .send(
            "PUT",
            &format!("/v1/secrets/{0}/key?user.name={0}", admin_name()),
            json!({ "value": "c2VjcmV0Cg==" }),
        )
        .await;
    let flags = [
        &format!("--file={note}"),
        "--secret-file=key",
        "--output=result",
        "--gang",
        &format!("--mount={here}/shared:/rw"),
        &format!("--mount={here}/shared:/ro:ro"),
        "--mount=note:/etc/note:ro",
        "--mount=key:/etc/key:ro",
        "--mount=tmpfs:/run/fast",
    ];
    let script = format!(
        "cat note key /ro/note /etc/note /etc/key; wc -l <$HEDDLE_HOSTFILE; echo $$; echo kept >result; echo more >$LOG_DIRS/extra
        touch /rw/written /run/fast/x /own; touch /ro/no 2>/dev/null || echo read-only
        grep -c '^tmpfs /run/fast' /proc/mounts; [ -e {hidden} ] || ls {here}/agent-1 {here}/agent-1/containers/*"
    );
    let output = setup.output_of(&flags, &script).await;
    let lines =
        Vec::from_iter(output.lines().filter(|line| !line.is_empty() && !line.starts_with('/')));
    assert_eq!(
        lines.join(" "),
        "noted secret noted noted secret 1 2 read-only 1 containers hostfile logs secrets work"
    );
    assert!(cluster.path("shared/written").exists());
    cluster.cli_stdout(&["cp", "0001", &format!("{here}/copy")]).await;
    assert_eq!(cluster.read_lines("copy/0/result"), ["kept"]);
    assert_eq!(cluster.cli_stdout(&["logs", "0001", "--file=extra"]).await, "more\n");
    setup.output_of(&[], "[ ! -e /own ]").await;
    let no_scratch = async || image_folder_count(cluster) == 0;
    until("what the tasks wrote to their images is removed", no_scratch).await;
}

#[tokio::test]
async fn a_task_has_the_limits_and_exit_statuses_of_a_plain_one() {
    let Some(Setup { cluster, image, registry: _registry, .. }) = Setup::start(&[]).await else {
        return;
    };
    let job = |script| JobRequest { image: image.parse().ok(), ..shell_job(script) };
    let mounts = vec!["/no/such/folder:/data".parse().unwrap()];
    for (job, status, why) in [
        (job("exit 7"), ExitStatus(7), ""),
        (job("exit 125"), ExitStatus(125), ""),
        (job("kill -SEGV $$"), ExitStatus(139), "signal 11"),
        (
            JobRequest { command: vec!["python".into()], ..job("") },
            ExitStatus(127),
            "cannot run \"python\" in the image",
        ),
        (
            JobRequest { mounts, ..job("true") },
            ExitStatus::NOT_PREPARED,
            "cannot mount /no/such/folder",
        ),
        (
            JobRequest { time_limit_seconds: Some(1), ..job("sleep 1000") },
            ExitStatus::OVER_TIME_LIMIT,
            "time limit",
        ),
        (
            JobRequest { memory_mb: 64, ..job("dd if=/dev/zero of=/dev/null bs=300M") },
            ExitStatus::OVER_LIMIT,
            "memory",
        ),
        (
            JobRequest {
                disk_mb: Some(2),
                ..job("dd if=/dev/zero of=/tmp/x bs=1M count=5; sleep 1000")
            },
            ExitStatus::OVER_LIMIT,
            "disk limit",
        ),
    ] {
        let container = cluster.containers(cluster.run_to_end(&job).await.id).await.remove(0);
        assert_eq!(container.exit_status, Some(status), "{container:?}");
        assert_contains(container.diagnostics, why);
    }
    cluster.until_node_is(1, NodeState::Running).await;
}

fn image_folder_count(cluster: &Cluster) -> usize {
    let folders = fs::read_dir(cluster.path("agent-1/containers")).unwrap().flatten();
    folders.filter(|folder| folder.path().join("image").exists()).count()
}

async fn start_in_image(setup: &Setup, script: &str) -> (ApplicationId, String) {
    let mount = format!("--mount={}:/here", setup.cluster.path("").display());
    let id =
        setup.output_of(&["--detach", &mount], &format!("echo $$ >>/here/started; {script}")).await;
    (id.trim().parse().unwrap(), id.trim().into())
}

#[tokio::test]
async fn a_task_outlives_its_agent_and_a_crash_leaves_no_mount() {
    let Some(mut setup) = Setup::start(&[]).await else { return };
    let (id, name) =
        start_in_image(&setup, "until [ -e /here/go ]; do sleep 0.05; done; cat /version; exit 3")
            .await;
    let (lost, _) = start_in_image(&setup, "[ -e /here/go ] || sleep 1000").await;
    let cluster = &mut setup.cluster;
    until("both have started", async || cluster.read_lines("started").len() == 2).await;
    cluster.agents.clear();
    cluster.release_waiting_jobs();
    cluster.add_agent(1, &[]).await;
    cluster.wait_for_end(id).await;
    assert_eq!(cluster.exit_statuses(id).await, [3]);
    assert_eq!(cluster.cli_stdout(&["logs", &name]).await, "one\n");

    signal(cluster.keeper_pid(1).unwrap(), Signal::KILL);
    cluster.wait_for_success(lost).await;
    assert_eq!(cluster.exit_statuses(lost).await, [ExitStatus::LOST.0, 0]);
    let count = format!(
        "cat /proc/[0-9]*/mountinfo 2>/dev/null | grep -cF {} || true",
        cluster.path("agent-1").display()
    );
    until("no process has a mount of the node's", async || cluster.run_locally(&count) == "0")
        .await;
}

#[tokio::test]
async fn exec_and_a_terminal_work_in_an_image() {
    let Some(setup) = Setup::start(&[]).await else { return };
    let (_, id) =
        start_in_image(&setup, "echo private >/tmp/note; touch /here/ready; exec sleep 1000").await;
    let cluster = &setup.cluster;
    until("the task is ready", async || cluster.path("ready").exists()).await;
    let script = "cat /version /tmp/note /proc/2/comm; echo $HEDDLE_APP_ID; \
        [ \"$(cat /proc/self/cgroup)\" = \"$(cat /proc/2/cgroup)\" ]";
    assert_eq!(
        cluster.cli_stdout(&["exec", &id, "sh", "-c", script]).await,
        format!("one\nprivate\nsleep\n{id}\n")
    );
    assert_eq!(cluster.cli(&["exec", &id, "bash"]).await.code, Some(127));
    assert_eq!(
        use_terminal(&cluster.cli_command(&["exec", "-it", &id, "sh", "-c", TERMINAL_SCRIPT]))
            .await,
        Some(9)
    );
    let run =
        cluster.cli_command(&["run", "-it", "--image", &setup.image, "sh", "-c", TERMINAL_SCRIPT]);
    assert_eq!(use_terminal(&run).await, Some(1));

    let processes =
        async || cluster.cli_stdout(&["exec", &id, "sh", "-c", "cat /proc/*/comm; true"]).await;
    let leaving =
        Daemon::start(&mut cluster.cli_command(&["exec", &id, "sh", "-c", "sleep 1000 | tac"]));
    until("the pipeline runs", async || processes().await.contains("tac")).await;
    leaving.signal(Signal::KILL);
    until("the whole pipeline has gone with its client", async || {
        !processes().await.contains("tac")
    })
    .await;
}

#[tokio::test]
async fn a_task_gets_only_its_own_gpus() {
    let folder = tempfile::tempdir().unwrap();
    let device = |name, path| json!({ "name": name, "containerEdits": { "deviceNodes": [{ "path": format!("/dev/gpu{name}"), "hostPath": path }] } });
    let spec = json!({ "cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device("0", "/dev/zero"), device("1", "/dev/full")] });
    fs::write(folder.path().join("gpus.json"), spec.to_string()).unwrap();
    let flags = ["--resources=gpu=2", &format!("--cdi-dir={}", folder.path().display())];
    let Some(setup) = Setup::start(&flags).await else { return };
    let script = "echo $HEDDLE_GPUS/$CUDA_VISIBLE_DEVICES $(ls /dev | grep gpu)";
    assert_eq!(setup.output_of(&[], script).await, "/\n");
    assert_eq!(setup.output_of(&["--resources=gpu=2"], script).await, "0,1/0,1 gpu0 gpu1\n");
    setup
        .cluster
        .submit(&JobRequest {
            resources: [("gpu".parse().unwrap(), 1)].into(),
            ..setup.cluster.waiting_job(1)
        })
        .await;
    setup.cluster.wait_for_pids(1).await;
    assert_eq!(setup.output_of(&["--resources=gpu=1"], script).await, "1/0 gpu1\n");
}

#[tokio::test]
async fn an_agent_that_is_not_root_runs_images_and_commands_in_them() {
    const NOBODY: u32 = 65534;
    let (Some(images), true) = (Images::new(), has_prerequisite("root", is_root())) else { return };
    let mut cluster = Cluster::start_with(1, 0, &["--insecure"]).await;
    let image = images.version("one").write_layout(&cluster.path("layout")).to_string();
    make_traversable(&cluster.path("layout"), &cluster.path(""));
    fs::copy(heddle_binary(), cluster.path("heddle")).unwrap();
    // A debug build may load libraries from root's home.
    cluster.run_locally("mkdir lib && ldd heddle | awk '/=> \\// { print $3 }' | xargs cp -t lib");
    fs::create_dir(cluster.path("agent-1")).unwrap();
    chown(cluster.path("agent-1"), Some(NOBODY), Some(NOBODY)).unwrap();
    let mut agent = std::process::Command::new(cluster.path("heddle"));
    agent.args(cluster.agent_command(1).get_args()).uid(NOBODY).gid(NOBODY).current_dir("/");
    agent.env("LD_LIBRARY_PATH", cluster.path("lib"));
    cluster.agents.insert(1, Daemon::start(&mut agent));
    cluster.until_node_is(1, NodeState::Running).await;

    let script = "touch /etc/own && cat /version && id -u";
    assert_eq!(
        cluster.cli_stdout(&["run", "--image", &image, "sh", "-c", script]).await,
        "one\n65534\n"
    );
    let id = cluster.cli_stdout(&["run", "--detach", "--image", &image, "sleep", "1000"]).await;
    eventually("the task is placed", async || {
        cluster.containers(id.trim().parse().unwrap()).await.pop()
    })
    .await;
    assert_eq!(cluster.cli_stdout(&["exec", id.trim(), "sh", "-c", script]).await, "one\n65534\n");
    let is_clean = async || image_folder_count(&cluster) == 1;
    until("only the running task has an image's folder", is_clean).await;
}

#[tokio::test]
async fn an_interactive_task_follows_its_client_to_a_node_that_can_start_it() {
    let flags = ["--resources=gpu=1", "--cdi-dir=/no/such/folder"];
    let Some(mut setup) = Setup::start(&flags).await else { return };
    let device = json!({ "name": "0", "containerEdits": { "env": ["DEVICE=found"] } });
    let spec = json!({ "cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device] });
    setup.cluster.write_file("cdi/gpus.json", spec.to_string());
    let words =
        ["run", "-t", "--resources=gpu=1", "--image", &setup.image, "sh", "-c", "echo $DEVICE"];
    let run = Daemon::start(&mut setup.cluster.cli_command(&words));
    run.until_output_contains("heddle: the container").await;
    let folder = format!("--cdi-dir={}", setup.cluster.path("cdi").display());
    setup.cluster.add_agent(2, &[flags[0], &folder]).await;
    let ended = run.wait_for_exit().await;
    assert_eq!((ended.code, ended.stdout.trim()), (Some(0), "found"), "{ended:?}");
}

#[tokio::test]
async fn a_task_in_an_image_may_use_transparent_huge_pages() {
    let Some(setup) = Setup::start(&[]).await else { return };
    let status = setup.output_of(&[], "grep THP_enabled /proc/self/status").await;
    assert_eq!(status, "THP_enabled:\t1\n");
}
