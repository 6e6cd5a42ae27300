//! `POST /v1/jobs`

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use heddle_api::limits::IDEMPOTENCY_KEY_BYTES_MAX;
use heddle_api::{JobRequest, Neighbours, Resources, Scope, Submitted, header, within};
use heddle_statemachine::{
    Affinity, Caller, Command, Digest, Idempotency, JobSpec, Preference, Reply, Selector,
    Submission,
};
use sha2::{Digest as _, Sha256};

use crate::extract::{Acting, JsonBody, Nothing, Parameters};
use crate::failure::Answer;
use crate::server::Server;

const KEY_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A request's id only has to outlast the retries of that one request.
const REQUEST_ID_LIFETIME: Duration = Duration::from_secs(300);
const DEFAULT_NAME_CHARACTERS_MAX: usize = 64;

pub async fn submit(
    State(server): State<Server>,
    Acting(caller): Acting,
    _: Parameters<Nothing>,
    headers: HeaderMap,
    JsonBody(job): JsonBody<JobRequest>,
) -> Answer<impl IntoResponse> {
    job.validate()?;
    let idempotency = idempotency(&caller, &headers, &job)?;
    let command = Command::Submit(Box::new(submission(caller, idempotency, job)));
    let Reply::Submitted(id) = server.replica.propose(command).await? else {
        unreachable!("a submission is answered with an id");
    };
    let location = [(LOCATION, format!("/v1/applications/{id}"))];
    Ok((StatusCode::CREATED, location, Json(Submitted { id })))
}

fn idempotency(caller: &Caller, headers: &HeaderMap, job: &JobRequest) -> Answer<Idempotency> {
    let (key, lifetime) = match headers.get(header::IDEMPOTENCY_KEY) {
        Some(key) => (key, KEY_LIFETIME),
        None => (&headers[header::REQUEST_ID], REQUEST_ID_LIFETIME),
    };
    within("the length of Idempotency-Key", key.len(), 1..=IDEMPOTENCY_KEY_BYTES_MAX)?;
    Ok(Idempotency {
        key: digest(&[caller.user.as_str().as_bytes(), b"\0", key.as_bytes()].concat()),
        // Of the parsed request, so that spacing and the order of fields do not count.
        request: digest(&serde_json::to_vec(job).expect("it came from JSON")),
        lifetime_ms: lifetime.as_millis() as u64,
    })
}

fn digest(bytes: &[u8]) -> Digest {
    *Sha256::digest(bytes).first_chunk().expect("it has 32 bytes")
}

fn submission(caller: Caller, idempotency: Idempotency, job: JobRequest) -> Submission {
    // Only the program: its arguments may hold secrets, and everyone sees the name.
    let program = job.command[0].rsplit('/').next().unwrap_or_default();
    let program = program.chars().take(DEFAULT_NAME_CHARACTERS_MAX).collect();
    let launch = job.launch().into();
    Submission {
        caller,
        idempotency,
        name: job.name.unwrap_or(program),
        queue: job.queue,
        priority: job.priority,
        tags: job.tags,
        timeout_ms: job.timeout_seconds.map(|seconds| seconds * 1000),
        after: job.after,
        job: JobSpec {
            launch,
            tasks: job.tasks,
            resources: Resources::new(job.memory_mb, job.vcores).with_named(job.resources),
            retries: job.retries,
            selector: Selector {
                nodes: job.nodes,
                racks: job.racks,
                labels: job.labels,
                attributes: job.attributes,
            },
            preference: Preference { nodes: job.prefer_nodes, racks: job.prefer_racks },
            affinities: affinities(true, job.affinity)
                .chain(affinities(false, job.anti_affinity))
                .collect(),
            strategy: job.strategy,
            gang: job.gang,
            max_parallel: job.max_parallel,
        },
    }
}

fn affinities(together: bool, all: Vec<Neighbours>) -> impl Iterator<Item = Affinity> {
    all.into_iter().map(move |Neighbours { tag, scope }| Affinity {
        together,
        tag,
        scope: scope.unwrap_or(Scope::Node),
    })
}
