//! A user who submits jobs, gangs and masters, kills, holds and reruns some, and writes to their
//! timelines.

use std::time::Duration;

use fastrand::Rng;
use heddle_api::timeline::{Aggregation, Entity, Metric};
use heddle_api::{
    ApplicationId, JobRequest, KillRequest, MasterOptions, RerunRequest, Submitted, UpdateRequest,
};
use http::Method;

use super::operator::QUEUES;
use super::pick;
use super::workload_client::WorkloadClient;
use crate::invariants::MUST_SUCCEED_TAG;
use crate::{RarePath, task_lasting};

/// More masters than this could fill a small cluster and leave no capacity for their workers.
const MASTERS_MAX: u32 = 2;
/// The tag of the jobs of [`contend_for_a_node`], which may never end by themselves.
pub const CONTENDING_TAG: &str = "contending";

pub async fn submit_jobs(mut caller: WorkloadClient, has_queues: bool) {
    let (pause_ms_max, mut masters) = (pick(&mut caller.rng, &[500, 1200]), 0);
    while caller.pause(0..pause_ms_max).await {
        let mut job = random_job(&mut caller.rng, has_queues);
        if masters < MASTERS_MAX && caller.rng.u8(..8) == 0 {
            masters += 1;
            let master = Some(MasterOptions { max_attempts: 3, ..Default::default() });
            job = JobRequest {
                master,
                ..JobRequest::new(["master".into(), caller.rng.u8(1..4).to_string()])
            };
            if masters % 2 == 0 {
                // `set` needs format 2. So does `delegate`, which gets the job refused until then.
                job.command.push("set".into());
                job.delegate = true;
            }
        }
        let follow_up = caller.rng.u8(..10);
        let has_limit = job.timeout_seconds.or(job.time_limit_seconds).is_some();
        if follow_up > 0 && job.command[0] == "sleep" && !has_limit {
            job.tags.push(MUST_SUCCEED_TAG.into());
        }
        let is_failing_array = job.array.is_some() && job.command[0] == "fail";
        let Some(id) = submit_job(&mut caller, job).await else { continue };
        match follow_up {
            0 => drop(
                caller.call_with_timeout(caller.client.kill(id, &KillRequest::default())).await,
            ),
            1..4 => write_entities(&mut caller, id).await,
            4 => hold_and_release(&mut caller, id).await,
            _ if is_failing_array => rerun_failed(&mut caller, id).await,
            _ => {}
        }
    }
}

/// Submits an endless stream of small tasks, and then one task of `vcores`. No node ever has that much
/// free by chance, so the large task starts only if the scheduler keeps room for it.
pub async fn contend_for_a_node(mut caller: WorkloadClient, vcores: u64) {
    let job = JobRequest {
        tags: vec![CONTENDING_TAG.into()],
        ..task_lasting(Duration::from_millis(2500))
    };
    submit_job(&mut caller, JobRequest { tasks: 1_000_000, priority: Some(-1), ..job.clone() })
        .await;
    caller.pause(500..3000).await;
    submit_job(&mut caller, JobRequest { vcores, ..job }).await;
}

fn random_job(rng: &mut Rng, has_queues: bool) -> JobRequest {
    let ms = pick(rng, &[0, 0, 50, 50, 300, 300, 1000, 1000, 3000]);
    let queue = has_queues.then(|| pick(rng, QUEUES).parse().expect("it is a name"));
    let job =
        JobRequest { queue, tasks: rng.u32(1..=3), ..task_lasting(Duration::from_millis(ms)) };
    match rng.u8(..10) {
        0 | 1 => JobRequest { gang: true, tasks: rng.u32(2..=3), ..job },
        2 => JobRequest { command: vec!["fail".into(), "100".into()], retries: 1, ..job },
        3 => JobRequest { timeout_seconds: Some(1), ..job },
        4 => JobRequest { vcores: 3, ..job },
        // This job fills a small cluster, so that other jobs have to preempt it.
        5 if rng.bool() => {
            JobRequest { vcores: 2, tasks: 10, ..task_lasting(Duration::from_secs(2)) }
        }
        6 => JobRequest { time_limit_seconds: Some(1), ..job },
        7 => {
            let command = if rng.bool() { vec!["fail".into(), "50".into()] } else { job.command };
            JobRequest { command, tasks: 1, array: "3,10-20:10".parse().ok(), ..job }
        }
        8 => JobRequest { image: "app:latest".parse().ok(), ..job },
        _ => job,
    }
}

/// Submits `job`. Usually the request has an idempotency key and is retried until it is answered.
/// Otherwise it is sent once without a key, so that the server has to supply one.
pub async fn submit_job(caller: &mut WorkloadClient, job: JobRequest) -> Option<ApplicationId> {
    let name = caller.client_history.borrow_mut().new_name();
    let (job, start) = (
        JobRequest { name: Some(name.clone()), ..job },
        caller.client_history.borrow_mut().next_event(),
    );
    caller.client_history.borrow_mut().jobs.insert(name.clone(), job.clone());
    let id = if caller.rng.u8(..4) == 0 {
        let answer = caller.send_to_any_server::<Submitted>(Method::POST, "/v1/jobs", &job).await;
        answer.map(|it| it.id).or_else(|| {
            caller.trace.mark_reached(RarePath::OutcomeUnknown);
            None
        })?
    } else {
        let id = caller
            .call_with_retries(async |client| client.submit_with_key(&job, &name).await)
            .await
            .ok()?;
        if caller.rng.u8(..8) == 0 && caller.pause(0..1000).await {
            caller.trace.mark_reached(RarePath::SubmissionRepeated);
            let again = caller
                .call_with_retries(async |client| client.submit_with_key(&job, &name).await)
                .await;
            assert!(again.as_ref().is_ok_and(|it| *it == id), "{name} was {id}, and is {again:?}");
        }
        id
    };
    caller.trace.log(format_args!("{id} is acknowledged"));
    caller.client_history.borrow_mut().on_submitted(id, name, start);
    Some(id)
}

/// The hold is refused if the job has started, or before format 2. It is sent in a single call, whose
/// retries share an idempotency key, so that no late copy can undo the release.
async fn hold_and_release(caller: &mut WorkloadClient, id: ApplicationId) {
    let update = |on_hold| UpdateRequest { on_hold: Some(on_hold), ..UpdateRequest::default() };
    let patient = caller.client.clone().with_retry_timeout(Duration::from_secs(3600));
    drop(patient.update(id, &update(true)).await);
    caller.pause(0..500).await;
    drop(caller.call_with_retries(async |client| client.update(id, &update(false)).await).await);
}

/// The rerun is refused if the job has not ended by then.
async fn rerun_failed(caller: &mut WorkloadClient, id: ApplicationId) {
    caller.pause(500..2500).await;
    let request = RerunRequest { failed: true };
    if let Some(Ok(_)) = caller.call_with_timeout(caller.client.rerun(id, &request)).await {
        caller.trace.mark_reached(RarePath::JobRerun);
    }
}

async fn write_entities(caller: &mut WorkloadClient, id: ApplicationId) {
    for value in 1..=caller.rng.i64(1..=3) {
        let metrics = vec![Metric::single("rows", 1, value).aggregated(Aggregation::Sum)];
        let entities = [Entity { metrics, ..Entity::new("STEP", value) }];
        let written = caller
            .call_with_retries(async |client| client.timeline_writer(id).put(&entities).await);
        written.await.unwrap_or_else(|error| panic!("an entity of {id} is refused: {error}"));
        caller.client_history.borrow_mut().entities.entry(id).or_default().push(value);
    }
}
