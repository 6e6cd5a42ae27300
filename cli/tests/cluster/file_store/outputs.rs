//! Tests `--output` and `heddle cp`.

use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn outputs_of_every_task_come_home_after_their_node_is_gone() {
    let mut cluster =
        Cluster::start_with(1, 1, &["--keep-applications=0", "--keep-containers=0"]).await;
    let script = "mkdir -p out/deep runs/a/b; echo $HEDDLE_TASK_INDEX-$HEDDLE_TASK_ATTEMPT >out/deep/result
                  touch a.csv b.txt 'odd[1]' runs/x.log runs/a/b/y.log runs/a/z; chmod +x a.csv; mkfifo out/pipe
                  ln -s out/deep/result latest; ln -s /etc/passwd out/outside; [ $HEDDLE_TASK_INDEX != 7 ]";
    let outputs = ["./out/", "*.csv", "runs/**/*.log", "odd[1]", "latest", "typo"]
        .map(|it| format!("--output={it}"));
    let flags = [&["--array=5,7", "--retries=1"][..], &outputs.each_ref().map(|it| &**it)].concat();
    let (id, output) = run(&cluster, &flags, script).await;
    assert_eq!(output.code, Some(1));
    assert_contains(&output.stderr, "the output \"typo\" matches nothing");
    lose_node(&mut cluster);
    cluster.until_outbox_is_empty().await;

    let all = copy(&cluster, &id, "all").await;
    let each = [
        "a.csv",
        "latest",
        "odd[1]",
        "out/deep/result",
        "out/outside",
        "runs/a/b/y.log",
        "runs/x.log",
    ];
    assert_eq!(
        files_in(&all),
        Vec::from_iter([5, 7].iter().flat_map(|task| each.map(|it| format!("{task}/{it}"))))
    );
    let text = |name| fs::read_to_string(all.join(name)).unwrap();
    assert_eq!(
        [text("5/out/deep/result"), text("7/out/deep/result"), text("7/latest")],
        ["5-1\n", "7-2\n", "7-2\n"]
    );
    assert!(all.join("5/out/outside").is_symlink() && !all.join("5/latest").is_symlink());
    cluster.run_locally(&format!("test -x {}", all.join("5/a.csv").display()));
    copy(&cluster, &id, "all").await;

    assert_eq!(
        files_in(&copy(&cluster, &format!("{id}:out/deep"), "part").await),
        ["5/out/deep/result", "7/out/deep/result"]
    );
    let runs = cluster.containers(id.parse().unwrap()).await;
    let first_run = runs.iter().find(|it| (it.task_index, it.task_attempt) == (7, 1)).unwrap().id;
    let earlier = copy(&cluster, &first_run.to_string(), "earlier").await;
    assert_eq!(fs::read_to_string(earlier.join("7/latest")).unwrap(), "7-1\n");
    assert_contains(
        cluster.cli_error(&["cp", &format!("{id}:none"), "unused"]).await,
        "no file of",
    );

    let page = cluster.http(1).get(&format!("/v1/applications/{id}/outputs?limit=2")).await.json;
    let rest = cluster
        .http(1)
        .get(&format!("/v1/applications/{id}/outputs?cursor={}", page["next"].as_str().unwrap()))
        .await
        .json;
    assert_eq!([&page, &rest].map(|it| it["items"].as_array().unwrap().len()), [2, 1]);
}

#[tokio::test]
async fn a_running_task_is_copied_from_its_node_and_a_killed_one_keeps_its_outputs() {
    let cluster = Cluster::start(1, 1).await;
    let script = "echo early >checkpoint; echo other >scratch; echo $$ >>$HERE/pids; sleep 1000";
    let with_output = run_to_success(&cluster, &["--detach", "--output=checkpoint"], script).await;
    let without = run_to_success(&cluster, &["--detach"], script).await;
    cluster.wait_for_pids(2).await;
    assert_eq!(files_in(&copy(&cluster, &with_output, "declared").await), ["0/checkpoint"]);
    assert_eq!(
        files_in(&copy(&cluster, &format!("{with_output}:scr*"), "named").await),
        ["0/scratch"]
    );
    assert_eq!(files_in(&copy(&cluster, &without, "whole").await), ["0/checkpoint", "0/scratch"]);
    assert_contains(
        cluster.cli_error(&["cp", &format!("{without}:../status"), "unused"]).await,
        "no \"..\"",
    );

    for id in [&with_output, &without] {
        cluster.cli_stdout(&["app", "kill", id]).await;
        cluster.wait_for_end(id.parse().unwrap()).await;
    }
    assert_eq!(files_in(&copy(&cluster, &with_output, "killed").await), ["0/checkpoint"]);
    assert_contains(cluster.cli_error(&["cp", &without, "unused"]).await, "has no outputs");
}

#[tokio::test]
async fn a_task_succeeds_only_once_its_outputs_are_safe_whatever_happens_to_its_agent() {
    let mut cluster = Cluster::start(3, 1).await;
    let data = write_data(&cluster, "data", 2 * MB);
    let script =
        "cp $HERE/data .; echo $$ >>$HERE/pids; until [ -e $HERE/go ]; do sleep 0.05; done";
    let id = run_to_success(&cluster, &["--detach", "--output=data"], script).await;
    let (pid, container) =
        (cluster.wait_for_pids(1).await[0], cluster.containers(id.parse().unwrap()).await[0].id);

    // A file in the place of the drafts' folder makes a server's copies fail, and nothing else.
    let drafts = [1, 2].map(|server| cluster.path(&format!("server-{server}/files/drafts")));
    drafts.iter().for_each(|path| fs::remove_dir(path).and_then(|()| fs::write(path, "")).unwrap());
    cluster.release_waiting_jobs();
    let stderr = cluster.container_folder(container).join("logs/stderr");
    until("the outputs wait", async || {
        fs::read_to_string(&stderr).unwrap().contains("the outputs wait for the file store")
    })
    .await;
    assert!(!is_alive(pid) && !cluster.application(id.parse().unwrap()).await.state.has_ended());

    cluster.agents[&1].signal(Signal::KILL);
    cluster.agents.remove(&1).unwrap().wait_for_exit().await;
    drafts
        .iter()
        .for_each(|path| fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap());
    cluster.start_agent(1);
    cluster.wait_for_success(id.parse().unwrap()).await;
    assert_same_bytes(copy(&cluster, &id, "home").await.join("0/data"), data);
    assert_eq!(cluster.read_lines("pids").len(), 1);
}

#[tokio::test]
async fn a_bad_output_is_refused_before_anything_runs() {
    let cluster = Cluster::start(1, 0).await;
    for (path, why) in
        [("/tmp/x", "must be relative"), ("../x", "must be relative"), ("a[", "is not a glob")]
    {
        assert_contains(run(&cluster, &[&format!("--output={path}")], "true").await.1.stderr, why);
        let job = serde_json::json!({ "command": ["true"], "outputs": [path] });
        assert_contains(cluster.http(1).post("/v1/jobs", job).await.text, why);
    }
}
