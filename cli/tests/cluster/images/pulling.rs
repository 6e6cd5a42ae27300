//! Which digest a job runs, how often a node pulls, and what a user hears of a pull.

use heddle_api::{JobRequest, NodeState};

use super::*;

#[tokio::test]
async fn all_tasks_and_retries_run_one_digest_through_a_failover_though_the_tag_moves() {
    let (Some(images), Some(registry)) = (Images::new(), Registry::open()) else { return };
    let mut cluster = Cluster::start(3, 1).await;
    let mount = format!("--mount={}:/here", cluster.path("").display());
    let in_registry = registry.push("app:moving", &images.version("old")).await.to_string();
    let in_layout = images.version("old").write_layout(&cluster.path("layout")).to_string();
    let script = "cat /version >>/here/seen; until [ -e /here/go ]; do sleep 0.05; done; [ $HEDDLE_TASK_ATTEMPT = 2 ]";
    let mut ids = Vec::new();
    for image in [&in_registry, &in_layout] {
        let flags =
            ["--detach", "-n2", "--max-parallel=1", "--retries=1", &mount, "--image", image];
        ids.push(cluster.cli_stdout(&[&["run"], &flags[..], &["sh", "-c", script]].concat()).await);
    }
    until("each job has a task", async || cluster.read_lines("seen").len() == 2).await;
    registry.push("app:moving", &images.version("new")).await;
    images.version("new").write_layout(&cluster.path("layout"));

    // A new leader and a new agent have only the replicated state to go by.
    let leader = cluster.leader().await;
    cluster.kill_server(leader);
    cluster.start_server(leader);
    cluster.agents.clear();
    cluster.add_agent(1, &[]).await;
    cluster.release_waiting_jobs();
    for id in ids {
        let images_run = cluster.wait_for_success(id.trim().parse().unwrap()).await.images;
        assert_eq!(
            Vec::from_iter(images_run.iter().map(|it| it.digest())),
            [Some(&images.version("old").digest())]
        );
    }
    assert_eq!(cluster.read_lines("seen"), ["old"; 8]);
    for image in [&in_registry, &in_layout] {
        assert_eq!(cluster.cli_stdout(&["run", "--image", image]).await, "new\n");
    }
}

#[tokio::test]
async fn a_hundred_tasks_on_a_node_cause_one_pull() {
    let (Some(images), Some(registry)) = (Images::new(), Registry::open()) else { return };
    registry.push("app:v1", &images.version("one")).await;
    let (front, mut cluster) = (registry.behind(|_| None), Cluster::start(1, 0).await);
    let usual = cluster.agent_command(1);
    let mut agent =
        heddle(usual.get_args().filter(|flag| !flag.to_string_lossy().starts_with("--vcores")));
    cluster.agents.insert(1, Daemon::start(agent.arg("--vcores=100")));
    let image = format!("{}/app:v1", front.address).parse().ok();
    cluster
        .run_to_success(&JobRequest {
            image,
            tasks: 100,
            memory_mb: 64,
            ..JobRequest::new(["true"])
        })
        .await;
    assert_eq!(
        [
            front.count(&["/manifests/v1"]),
            front.count(&["/manifests/sha256"]),
            front.count(&["/blobs/"])
        ],
        [1, 1, 3]
    );
}

#[tokio::test]
async fn a_task_that_waits_for_a_pull_says_so_and_can_be_killed() {
    let Some(Setup { cluster, registry, images, .. }) = Setup::start(&[]).await else { return };
    let layer = images.version("one").document["layers"][0]["digest"].as_str().unwrap().to_owned();
    let front =
        registry.behind(move |request| request.contains(&layer).then(|| Reply::Stall(Vec::new())));
    let image = format!("{}/app:v1", front.address);
    let run = Daemon::start(&mut cluster.cli_command(&["run", "--image", &image]));
    run.until_output_contains("submitted").await;
    let shell = Daemon::start(&mut cluster.cli_command(&["run", "-t", "--image", &image, "sh"]));
    let note = format!("pulling the image {image}: ");
    run.until_output_contains(&format!("node n1 is {note}")).await;
    shell.until_output_contains(&note).await;
    let says_so =
        async || cluster.cli_stdout(&["app", "status", "0001"]).await.matches(&note).count() == 2;
    until("the application and its container both say so", says_so).await;
    assert_contains(
        cluster.agent_http(1).get("/metrics").await.text,
        "heddle_agent_containers_pulling 2",
    );

    for (id, client) in [("0001", run), ("0002", shell)] {
        cluster.cli_stdout(&["app", "kill", id]).await;
        assert_contains(client.wait_for_exit().await.stderr, "KILLED");
    }
    assert!(!cluster.cli_stdout(&["app", "status", "0001"]).await.contains(&note));

    let mut terminal =
        UserTerminal::start(&cluster.cli_command(&["run", "-it", "--image", &image, "sh"]));
    terminal.until_shown(&format!("heddle: {note}")).await;
    terminal.type_keys("\x03");
    assert_eq!(terminal.exit_code().await, Some(130));
}

#[tokio::test]
async fn an_admin_sets_mirrors_and_allowed_registries_and_a_bad_name_fails_only_its_task() {
    let (Some(images), Some(registry)) = (Images::new(), Registry::open()) else { return };
    registry.push("team/app:v1", &images.version("mirrored")).await;
    // The registry behind the mirror is a port on which nothing listens.
    let (address, origin) = (&registry.address, format!("{}:1", Cluster::unique_ip()));
    let mut cluster = Cluster::start(1, 0).await;
    let flags = [
        format!("--registry-mirror={origin}=http://{address}"),
        format!("--allow-registry={origin},{address}/team"),
    ];
    cluster.add_agent(1, &[&flags[0], &flags[1]]).await;
    assert_eq!(
        cluster.cli_stdout(&["run", &format!("--image={origin}/team/app:v1")]).await,
        "mirrored\n"
    );
    for (image, why) in [
        (format!("{address}/team/app:v2"), "manifest unknown"),
        (format!("{address}/other/app:v1"), "not from one of the allowed registries"),
        ("oci:/no/such/layout:v1".into(), "not from one of the allowed registries"),
    ] {
        let error = cluster.cli_error(&["run", "--image", &image]).await;
        assert_contains(&error, &format!("image {image}: "));
        assert_contains(&error, why);
    }
    cluster.until_node_is(1, NodeState::Running).await;
}
