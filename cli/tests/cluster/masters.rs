//! Tests of applications with a master. The master's container only writes its token to a file, and
//! the test then makes the master's calls with that token.

use std::path::Path;
use std::time::Duration;

use heddle_api::client::MasterSession;
use heddle_api::*;
use rustix::process::Signal as Kill;
use serde_json::json;

use crate::support::*;

const WRITE_TOKEN_SCRIPT: &str = "echo $$ $HEDDLE_TOKEN >> $HERE/masters; exec sleep 600";

fn job_with_master(cluster: &Cluster, options: MasterOptions) -> JobRequest {
    JobRequest { master: Some(options), ..cluster.job(1, WRITE_TOKEN_SCRIPT) }
}

/// Waits for the `number`th master to start, counting from 1, and returns its pid and token.
async fn wait_for_master(cluster: &Cluster, number: usize) -> (u32, Token) {
    let line = eventually("a master runs", async || {
        cluster.read_lines("masters").get(number - 1).cloned()
    })
    .await;
    let (pid, token) = line.split_once(' ').unwrap();
    (pid.parse().unwrap(), token.parse().unwrap())
}

async fn register(cluster: &Cluster, token: &Token) -> (MasterSession, Registered) {
    cluster.client.register(token.clone(), &RegisterRequest::default()).await.unwrap()
}

fn allocate_request(name: &str, job: &JobRequest) -> AllocateRequest {
    AllocateRequest {
        asks: vec![AskRequest { name: name.into(), ..job.ask() }],
        ..Default::default()
    }
}

/// Calls `allocate` until `pick` has extracted `count` items from the replies. Only the first call
/// sends `request`.
async fn allocate_until<T>(
    session: &mut MasterSession,
    mut request: AllocateRequest,
    count: usize,
    pick: fn(Allocation) -> Vec<T>,
) -> Vec<T> {
    let mut found = Vec::new();
    until("the replies have enough items", async || {
        let reply = session.allocate(std::mem::take(&mut request), Duration::from_secs(5)).await;
        found.extend(pick(reply.unwrap()));
        found.len() >= count
    })
    .await;
    found
}

async fn wait_for_exit_statuses(session: &mut MasterSession, count: usize) -> Vec<i32> {
    let completed =
        allocate_until(session, AllocateRequest::default(), count, |reply| reply.completed).await;
    completed.iter().map(|container| container.exit_status.unwrap().0).collect()
}

#[tokio::test]
async fn the_outputs_of_every_ask_are_copied_apart() {
    let cluster = Cluster::start(1, 1).await;
    let id = cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (mut session, _) = register(&cluster, &wait_for_master(&cluster, 1).await.1).await;
    for name in ["map", "reduce"] {
        let job = JobRequest {
            outputs: vec!["name".into()],
            ..cluster.job(1, &format!("echo {name} >name"))
        };
        let completed =
            allocate_until(&mut session, allocate_request(name, &job), 1, |it| it.completed).await;
        let home = crate::file_store::copy(&cluster, &id.to_string(), "home").await;
        assert!(home.join(format!("{}/name", completed[0].id)).is_file());
    }
    assert_eq!(
        cluster.run_locally(&format!("cat {}/*/name", cluster.path("home").display())).trim(),
        "map\nreduce"
    );
}

#[tokio::test]
async fn a_master_passes_on_only_the_secrets_of_its_own_job() {
    let cluster = Cluster::start(1, 1).await;
    for name in ["GIVEN", "OTHER"] {
        cluster
            .client
            .set_secret(&format!("{}/{name}", admin_name()).parse().unwrap(), name.into())
            .await
            .unwrap();
    }
    let with_secret = |name, job| JobRequest {
        secrets: serde_json::from_value(json!([{ "secret": name }])).unwrap(),
        ..job
    };
    cluster
        .submit(&with_secret("GIVEN", job_with_master(&cluster, MasterOptions::default())))
        .await;
    let (mut session, _) = register(&cluster, &wait_for_master(&cluster, 1).await.1).await;
    let [given, other] = ["GIVEN", "OTHER"].map(|name| {
        allocate_request(name, &with_secret(name, cluster.job(1, "test $GIVEN = GIVEN")))
    });
    let completed = allocate_until(&mut session, given, 1, |it| it.completed).await;
    assert_eq!(completed[0].exit_status, Some(ExitStatus::SUCCESS));
    assert_contains(
        session.allocate(other, Duration::ZERO).await.unwrap_err().to_string(),
        "was not submitted with the secret OTHER",
    );
}

#[tokio::test]
async fn a_master_goes_on_through_a_failover_and_a_repeated_call_allocates_nothing() {
    let mut cluster = Cluster::start(3, 2).await;
    let id = cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (pid, token) = wait_for_master(&cluster, 1).await;
    let [leader, follower, _] = cluster.leader_and_followers().await;
    let web = cluster.http(follower).with_token(&token.to_string());
    let contact = json!({ "host": "h", "port": 1, "tracking_url": "http://h:1/" });
    assert_has_fields(
        &web.post("/v1/master/register", contact).await.json,
        json!({ "attempt": id.attempt(1), "queue": "default" }),
    );

    let call = json!({ "sequence": 1, "progress": 0.25, "asks": allocate_request("map", &cluster.waiting_job(3)).asks });
    let first = web.post("/v1/master/allocate?wait=30s", &call).await.json;
    assert_eq!(first["allocated"].as_array().unwrap().len(), 3, "{first}");
    assert_has_fields(&first["headroom"], json!({ "memory_mb": 2 * 8192 - 4 * 128, "vcores": 12 }));
    cluster.wait_for_pids(3).await;

    let ids = |reply: &serde_json::Value| {
        Vec::from_iter(
            reply["allocated"].as_array().unwrap().iter().map(|container| container["id"].clone()),
        )
    };
    assert_eq!(ids(&web.post("/v1/master/allocate", &call).await.json), ids(&first));

    // One call is in a long poll while the leader dies. Meanwhile the first call is sent again, as
    // if its reply had been lost.
    let held = web.post("/v1/master/allocate?wait=50s", json!({ "cursor": first["cursor"] }));
    let meanwhile = async {
        cluster.kill_server(leader);
        until("the repeated call is answered", async || {
            web.post("/v1/master/allocate", &call).await.status == 200
        })
        .await;
        cluster.release_waiting_jobs();
    };
    let (held, ()) = tokio::join!(held, meanwhile);
    assert_has_fields(&held.json["completed"][0], json!({ "ask": "map", "exit_status": 0 }));

    let shown = cluster.http(follower).get(&format!("/ws/v1/cluster/apps/{id}")).await.json;
    assert_has_fields(&shown["app"], json!({ "progress": 25.0, "amRPCAddress": "h:1" }));
    until("all three tasks have ended", async || {
        cluster.application(id).await.tasks.succeeded == 3
    })
    .await;
    let finish = json!({ "status": "SUCCEEDED", "diagnostics": "counted" });
    for _ in 0..2 {
        assert_eq!(web.post("/v1/master/finish", &finish).await.status, 200);
    }
    signal(pid, Kill::TERM);
    let ended = cluster.wait_for_success(id).await;
    assert_eq!(
        (ended.diagnostics.as_str(), ended.containers, ended.attempt.number),
        ("counted", 4, 1)
    );
    assert_eq!(cluster.read_lines("pids").len(), 3);
    let status = cluster.cli(&["app", "status", &id.to_string()]).await.stdout;
    let row = status.lines().find(|line| line.starts_with(&id.attempt(1).container(1).to_string()));
    assert_eq!(row.unwrap().split_whitespace().nth(1), Some("master"));
}

#[tokio::test]
async fn a_master_that_is_killed_resumes_with_its_containers_and_the_old_one_is_fenced() {
    let cluster = Cluster::start(1, 1).await;
    let options = MasterOptions { keep_containers: true, ..MasterOptions::default() };
    let id = cluster.submit(&job_with_master(&cluster, options)).await;
    let (pid, token) = wait_for_master(&cluster, 1).await;
    let (mut old, _) = register(&cluster, &token).await;
    let allocated =
        allocate_until(&mut old, allocate_request("map", &cluster.waiting_job(2)), 2, |reply| {
            reply.allocated
        })
        .await;
    let workers = cluster.wait_for_pids(2).await;

    signal(pid, Kill::KILL);
    let (pid, token) = wait_for_master(&cluster, 2).await;
    let (mut new, registered) = register(&cluster, &token).await;
    let ids = |containers: &[Container]| {
        Vec::from_iter(containers.iter().map(|container| (container.id, container.ask.clone())))
    };
    assert_eq!((registered.attempt, ids(&registered.containers)), (id.attempt(2), ids(&allocated)));
    assert!(workers.into_iter().all(is_alive));
    let refused = old.stop(allocated[0].id).await.unwrap_err();
    assert_eq!(refused.code(), Some(Code::AttemptOver));
    assert_contains(refused.to_string(), "exited with status 137");
    assert_eq!(
        old.signal(allocated[0].id, Signal::Kill).await.unwrap_err().code(),
        Some(Code::AttemptOver)
    );

    cluster.release_waiting_jobs();
    assert_eq!(wait_for_exit_statuses(&mut new, 2).await, [0, 0]);
    signal(pid, Kill::KILL);
    let ended = cluster.wait_for_end(id).await;
    assert_eq!((ended.state, ended.master.unwrap().attempts.len()), (ApplicationState::Failed, 2));
    assert_contains(ended.diagnostics, "That makes 2 failures");
}

#[tokio::test]
async fn a_new_leader_notices_a_silent_master_and_its_containers_go_with_it() {
    let mut cluster = Cluster::start(3, 1).await;
    let id = cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (pid, token) = wait_for_master(&cluster, 1).await;
    let (mut session, _) = register(&cluster, &token).await;
    allocate_until(&mut session, allocate_request("", &cluster.waiting_job(1)), 1, |reply| {
        reply.allocated
    })
    .await;
    let worker = cluster.wait_for_pids(1).await[0];

    let leader = cluster.leader().await;
    let short_timeout = RegisterRequest { timeout_seconds: 2, ..RegisterRequest::default() };
    cluster.client.register(token, &short_timeout).await.unwrap();
    cluster.kill_server(leader);
    wait_for_master(&cluster, 2).await;
    assert!(!is_alive(pid));
    until("the worker has been stopped", async || !is_alive(worker)).await;
    assert_contains(cluster.application(id).await.diagnostics, "its master was silent for 2 s");
}

#[tokio::test]
async fn an_unmanaged_master_launches_signals_stops_and_releases() {
    let cluster = Cluster::start(1, 2).await;
    let master = Some(MasterOptions { unmanaged: true, ..MasterOptions::default() });
    let id = cluster.submit(&JobRequest { master, ..JobRequest::new([""; 0]) }).await;
    let other_user = cluster.client.clone().with_user("bob".parse().unwrap());
    assert_eq!(other_user.master_token(id).await.unwrap_err().code(), Some(Code::Forbidden));
    let (mut session, _) =
        register(&cluster, &cluster.client.master_token(id).await.unwrap()).await;

    let asks = vec![AskRequest { count: 2, ..AskRequest::default() }];
    let blacklist = Some(["n1".parse().unwrap()].into());
    let unlaunched = allocate_until(
        &mut session,
        AllocateRequest { asks, blacklist, ..Default::default() },
        2,
        |reply| reply.allocated,
    )
    .await;
    assert!(
        unlaunched.iter().all(|container| !container.launched && container.node.as_str() == "n2")
    );
    let script = "trap 'echo heard >> $HERE/signals' USR1; echo $$ >> $HERE/pids; echo up; while :; do sleep 0.1; done";
    let spec = cluster.job(1, script).ask().launch.unwrap();
    let query = LogQuery { wait: Some(Wait(WAIT_TIMEOUT)), ..LogQuery::default() };
    let (log, launched) = tokio::join!(
        cluster.client.log(unlaunched[0].id, LogStream::Stdout, &query),
        session.launch(unlaunched[0].id, &spec)
    );
    assert_eq!((&log.unwrap().bytes[..], launched.unwrap().launched), (&b"up\n"[..], true));
    session.launch(unlaunched[0].id, &spec).await.unwrap();

    session.signal(unlaunched[0].id, Signal::User1).await.unwrap();
    until("the container has received the signal", async || {
        !cluster.read_lines("signals").is_empty()
    })
    .await;
    session.stop(unlaunched[0].id).await.unwrap();
    assert_eq!(wait_for_exit_statuses(&mut session, 1).await, [-105]);
    let release = AllocateRequest { releases: [unlaunched[1].id].into(), ..Default::default() };
    assert_eq!(
        allocate_until(&mut session, release, 1, |reply| reply.completed).await[0].exit_status,
        Some(ExitStatus::LOST)
    );
    assert_eq!([cluster.read_lines("pids").len(), cluster.read_lines("signals").len()], [1, 1]);

    let ended = session.finish(&FinishRequest::new(FinalStatus::Failed, "no")).await.unwrap();
    assert_eq!(
        (ended.state, ended.final_status),
        (ApplicationState::Finished, FinalStatus::Failed)
    );
}

#[tokio::test]
async fn a_master_is_warned_of_a_preemption_and_its_worker_is_left_alone_until_the_deadline() {
    let cluster = Cluster::start(1, 1).await;
    let config = cluster.client.queue_config().await.unwrap();
    cluster
        .client
        .configure_queues(format!("preemption_grace = \"1s\"\n{config}"), false)
        .await
        .unwrap();
    cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (pid, token) = wait_for_master(&cluster, 1).await;
    let (mut session, _) = register(&cluster, &token).await;
    let script = "trap 'echo TERM >> $HERE/signals' TERM; echo $$ >> $HERE/pids; while :; do sleep 0.1; done";
    allocate_until(&mut session, allocate_request("", &cluster.job(7, script)), 7, |reply| {
        reply.allocated
    })
    .await;
    cluster.wait_for_pids(7).await;

    let urgent =
        cluster.submit(&JobRequest { queue: Some(QueueName::system()), ..shell_job("true") }).await;
    let warning =
        allocate_until(&mut session, AllocateRequest::default(), 1, |reply| reply.preemptions)
            .await
            .remove(0);
    cluster.wait_for_success(urgent).await;
    let victim = cluster.client.container(warning.container).await.unwrap();
    assert_eq!(victim.exit_status, Some(ExitStatus::PREEMPTED));
    assert!(victim.finished_at >= Some(warning.deadline) && is_alive(pid));
    assert_eq!(cluster.read_lines("signals"), [""; 0]);
}

#[tokio::test]
async fn a_token_is_valid_for_its_own_application_only_and_while_its_container_runs() {
    let cluster = Cluster::start(1, 1).await;
    let own = cluster.submit(&cluster.job(1, WRITE_TOKEN_SCRIPT)).await;
    let (_, token) = wait_for_master(&cluster, 1).await;
    let other = cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (_, others_token) = wait_for_master(&cluster, 2).await;
    let status = async |token: &str, target: String| {
        cluster.http(1).with_token(token).post(&target, "").await.status
    };
    let (container, token, others_token) =
        (token.container, token.to_string(), others_token.to_string());

    assert_eq!(status(&token, format!("/v1/applications/{other}/kill?user.name=root")).await, 403);
    assert_eq!(status(&token, "/v1/jobs".into()).await, 403);
    assert_eq!(status(&token, "/v1/queues/default/stop".into()).await, 403);
    assert_eq!(status(&token, "/v1/master/register".into()).await, 403);
    assert_eq!(status(&others_token, "/v1/master/allocate".into()).await, 409);
    assert_eq!(status(&others_token, "/v1/master/register".into()).await, 200);
    assert_eq!(status(&others_token, format!("/v1/containers/{container}/stop")).await, 403);
    let crossed =
        format!("{}.{}", others_token.split_once('.').unwrap().0, token.split_once('.').unwrap().1);
    assert_eq!(status(&crossed, "/v1/master/register".into()).await, 401);
    assert_eq!(cluster.http(1).post("/v1/master/register", "").await.status, 401);

    assert_eq!(status(&token, format!("/v1/applications/{own}/kill")).await, 202);
    cluster.wait_for_end(own).await;
    assert_eq!(status(&token, format!("/v1/applications/{own}/kill")).await, 401);
}

#[tokio::test]
async fn the_client_completes_a_call_that_was_dropped_and_asks_only_once() {
    let cluster = Cluster::start(1, 1).await;
    let id = cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (mut session, _) = register(&cluster, &wait_for_master(&cluster, 1).await.1).await;
    let too_large = allocate_request("", &JobRequest { vcores: 99, ..shell_job("true") });
    tokio::select! {
    _ = session.allocate(too_large.clone(), WAIT_TIMEOUT) => panic!("the poll returned early"),
    () = until("the ask is recorded", async || cluster.application(id).await.tasks.waiting == 1) => {}
    }
    session.allocate(too_large.clone(), Duration::ZERO).await.unwrap();
    assert_eq!(cluster.application(id).await.tasks.waiting, 1);
    session.allocate(too_large, Duration::ZERO).await.unwrap();
    assert_eq!(cluster.application(id).await.tasks.waiting, 2);
}

#[tokio::test]
async fn a_bad_call_is_refused_whole_with_its_cause() {
    let cluster = Cluster::start(1, 1).await;
    let id = cluster.submit(&job_with_master(&cluster, MasterOptions::default())).await;
    let (_, token) = wait_for_master(&cluster, 1).await;
    register(&cluster, &token).await;
    let web = cluster.http(1).with_token(&token.to_string());
    for (body, status, cause) in [
        (json!({ "asks": [{}] }), 400, "needs a sequence"),
        (
            json!({ "sequence": 1, "asks": [{}, { "memory_mb": 0 }] }),
            400,
            "asks[1]: memory_mb must be from 1",
        ),
        (json!({ "sequence": 1, "asks": [{ "memory": 1 }] }), 400, "unknown field `memory`"),
        (
            json!({ "sequence": 1, "asks": [{}], "releases": [token.container] }),
            403,
            "is not a container that",
        ),
        (json!({ "progress": 50 }), 400, "progress must be from 0 to 1"),
        (json!({ "cursor": 7 }), 400, "past the latest news"),
    ] {
        let reply = web.post("/v1/master/allocate", body).await;
        assert_eq!(reply.status, status, "{reply:?}");
        assert_contains(reply.json["detail"].as_str().unwrap(), cause);
    }
    assert_eq!(cluster.application(id).await.tasks.total, 1);
}

#[tokio::test]
async fn the_rust_example_counts_primes() {
    let example = Path::new(env!("CARGO_BIN_EXE_heddle")).with_file_name("examples/primes");
    assert!(example.exists(), "run `cargo build --workspace --examples`, or all the tests");
    let cluster = Cluster::start(1, 2).await;
    let run = cluster.cli(&["run", "--master", "--", example.to_str().unwrap(), "100000"]).await;
    assert_eq!(run.code, Some(0), "{run:?}");
    assert_contains(run.stdout, "9592 primes are below 100000");
}
