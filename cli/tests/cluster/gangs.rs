//! Tests that a gang's tasks find each other, and start again together.

use heddle_api::*;

use crate::support::*;

/// Each rank connects to rank 0, and waits there for all the others. In the gang's first run, `FAULT`
/// says what the last rank then does.
const RENDEZVOUS: &str = r#"
import os, socket, sys, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    server = socket.create_server(address)
    peers = [server.accept()[0] for _ in range(size - 1)]
    for peer in peers:
        peer.send(b"+")
    sys.exit(0 if all(peer.recv(1) for peer in peers) else 1)
while (peer := socket.socket()).connect_ex(address):
    time.sleep(0.05)
peer.recv(1)
if rank == size - 1 and os.environ["HEDDLE_TASK_ATTEMPT"] == "1":
    exec(os.environ["FAULT"])
peer.send(b"+")
"#;

fn rendezvous(cluster: &Cluster, fault: &str) -> JobRequest {
    let mut job = JobRequest { gang: true, ..cluster.job(3, "") };
    job.command = ["python3", "-c", RENDEZVOUS].map(String::from).into();
    job.env.insert("FAULT".into(), fault.into());
    JobRequest { vcores: 4, ..job }
}

#[tokio::test]
async fn ranks_are_told_where_they_and_their_peers_are() {
    let cluster = Cluster::unstarted(1, &[]).with_secrets().await.start_daemons(2).await;
    let script =
        "echo $RANK/$WORLD_SIZE $HEDDLE_NODE $LOCAL_RANK $MASTER_ADDR $(cat $HEDDLE_HOSTFILE)";
    let output =
        cluster.cli_stdout(&["run", "-n4", "--gang", "--vcores=4", "sh", "-c", script]).await;
    let mut lines = Vec::from_iter(output.lines());
    lines.sort();
    let hosts = [&*cluster.ip; 5].join(" ");
    assert_eq!(
        lines,
        ["0/4 n1 0", "1/4 n1 1", "2/4 n2 0", "3/4 n2 1"].map(|it| format!("{it} {hosts}"))
    );
}

#[tokio::test]
async fn a_failure_restarts_the_whole_gang_or_fails_it() {
    let cluster = Cluster::start(1, 2).await;
    let job = rendezvous(&cluster, "sys.exit(3)");
    let retried = cluster.run_to_success(&JobRequest { retries: 1, ..job }).await;
    assert_eq!((retried.containers, retried.tasks.succeeded), (6, 3));
    assert_contains(cluster.http(1).get("/metrics").await.text, "heddle_gang_restarts_total 1\n");

    let stuck = cluster.job(3, "[ $RANK = 1 ] && exit 3; exec sleep 1000");
    let failed = cluster.run_to_end(&JobRequest { gang: true, ..stuck }).await;
    assert_eq!(
        (failed.state, failed.final_status),
        (ApplicationState::Finished, FinalStatus::Failed)
    );
    assert_contains(failed.diagnostics, "task 1 exited with status 3");
    assert_eq!(cluster.exit_statuses(failed.id).await, [-107, 3, -107]);
}

#[tokio::test]
async fn a_gang_without_retries_survives_a_lost_node_that_breaks_its_connections_first() {
    let mut cluster = Cluster::start_with(1, 2, &["--node-timeout=3s"]).await;
    let wait = "print(os.getpid(), file=open(os.environ['HERE'] + '/pids', 'w'), flush=True); time.sleep(1000)";
    let id = cluster.submit(&rendezvous(&cluster, wait)).await;
    let last_rank = cluster.wait_for_pids(1).await[0];
    cluster.agents.remove(&2);
    signal(last_rank, rustix::process::Signal::KILL);
    cluster.add_agent(3, &[]).await;
    assert_eq!(cluster.wait_for_success(id).await.tasks.succeeded, 3);
    let statuses = cluster.exit_statuses(id).await;
    assert_eq!(statuses[2], ExitStatus::LOST.0, "{statuses:?}");
}

#[tokio::test]
#[ignore = "needs MPICH, which `make test` does not install"]
async fn an_mpi_program_runs_across_nodes_and_its_failure_fails_the_job() {
    let cluster = Cluster::start(1, 2).await;
    cluster.run_locally(&format!("mpicc.mpich -o pi {REPOSITORY}/examples/mpi/pi.c"));
    let file = format!("--file={}", cluster.path("pi").display());
    let run = ["run", "-n4", "--mpi", "--vcores=4", "--memory=1G"];
    let output = cluster.cli_stdout(&[&run[..], &[&file, "./pi"]].concat()).await;
    for line in ["rank 0 of 4 runs on n1", "rank 3 of 4 runs on n2", "pi is 3.14159265"] {
        assert_contains(&output, line);
    }
    let spec: JobRequest =
        serde_json::from_str(&cluster.cli_stdout(&["app", "spec", "1"]).await).unwrap();
    assert_eq!((spec.mpi, &spec.command[..]), (true, &["./pi".to_owned()][..]));

    let script = r#"[ "$(pwd -P)" = "$(cd $HOME; pwd -P)" ] || exit 9; [ $RANK != 2 ] || exit 6"#;
    let failed = cluster.cli_error(&[&run[..], &["sh", "-c", script]].concat()).await;
    assert_contains(failed, "exited with status 6");
}

#[tokio::test]
async fn a_master_port_that_is_in_use_costs_no_retry() {
    let cluster = Cluster::start(1, 1).await;
    let job = JobRequest { gang: true, ..cluster.job(1, "echo $MASTER_PORT >> $HERE/ports") };
    cluster.run_to_success(&job).await;
    // Ports are taken in turn. Whoever else may have the next one keeps it from the gang just as well.
    let next =
        (cluster.read_lines("ports")[0].parse::<u16>().unwrap() - 30_000 + 1) % 2768 + 30_000;
    let _taken = std::net::TcpListener::bind((&*cluster.ip, next));
    let id = cluster.run_to_success(&job).await.id;
    assert_contains(&cluster.containers(id).await[0].diagnostics, &format!("{next}, is in use"));
}
