//! A user with one schedule, whose runs have an uploaded input and a secret, and send notices.

use std::time::Duration;

use heddle_api::{
    FileDigest, JobRequest, LocalFile, MissedPolicy, OverlapPolicy, ScheduleId, ScheduleRequest,
    SecretUse,
};

use super::files::{random_bytes, upload_input};
use super::pick;
use super::workload_client::WorkloadClient;
use crate::invariants::{NOTIFIES_TAG, SCHEDULE_PERIOD_SECONDS};
use crate::task_lasting;

pub async fn keep_a_schedule(mut caller: WorkloadClient) {
    let id: ScheduleId = "admin/often".parse().expect("it is an id");
    let secret = SecretUse { secret: "KEY".parse().expect("it is a name"), env: None, file: None };
    let (secret_id, input) = (secret.secret.id_for(&id.user), random_bytes(&mut caller));
    while !upload_input(&caller, &input).await {
        if !caller.pause(100..500).await {
            return;
        }
    }
    let job = JobRequest {
        files: vec![LocalFile {
            name: "input".into(),
            parts: vec![FileDigest::of(&input)],
            ..LocalFile::default()
        }],
        secrets: vec![secret],
        tags: vec![NOTIFIES_TAG.into()],
        notify: Some("http://receiver.invalid/".into()),
        timeout_seconds: pick(&mut caller.rng, &[None, Some(2)]),
        ..task_lasting(Duration::from_millis(pick(&mut caller.rng, &[0, 500, 2500])))
    };
    let request = ScheduleRequest {
        name: id.name.clone(),
        cron: format!("*/{SCHEDULE_PERIOD_SECONDS} * * * * *"),
        timezone: None,
        overlap: Some(pick(&mut caller.rng, OverlapPolicy::ALL)),
        missed: Some(pick(
            &mut caller.rng,
            &[MissedPolicy::All, MissedPolicy::All, MissedPolicy::Once, MissedPolicy::Skip],
        )),
        overwrite: false,
        job,
    };
    // A call that is given up could still take effect after the deletion, so each is waited for.
    let patient = caller.client.clone().with_retry_timeout(Duration::from_secs(3600));
    if patient.set_secret(&secret_id, b"value".into()).await.is_ok()
        && patient.create_schedule(&request).await.is_ok()
    {
        while caller.pause(100..500).await {}
    }
    let _ = caller.call_with_retries(async |client| client.delete_schedule(&id).await).await;
}
