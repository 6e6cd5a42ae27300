//! A user whose jobs have uploaded inputs. Simulated nodes have no folders, so this program also sends
//! the outputs and the logs that their agents would.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use heddle_api::client::{self, Error, Servers};
use heddle_api::upload::{LOG_PARTS_PATH, OUTPUTS_PATH};
use heddle_api::{ApplicationId, Code, ContainerFilter, FileDigest, JobRequest, LocalFile, Upload};
use heddle_host::Chunks;

use super::jobs::submit_job;
use super::pick;
use super::workload_client::WorkloadClient;
use crate::{RarePath, task_lasting};

const CHUNK_BYTES: usize = 3000;

pub async fn run_jobs_with_files(mut caller: WorkloadClient, servers: Servers) {
    let mut inputs = Vec::new();
    while caller.pause(0..600).await {
        let is_reused = !inputs.is_empty() && caller.rng.u8(..3) == 0;
        let input =
            if is_reused { pick(&mut caller.rng, &inputs) } else { random_bytes(&mut caller) };
        let sha256 = FileDigest::of(&input);
        let is_stored = upload_input(&caller, &input).await;
        inputs.push(input);
        // Now and then an upload is never used.
        if !is_stored || caller.rng.u8(..8) == 0 {
            continue;
        }
        let file = LocalFile { name: "input".into(), parts: vec![sha256], ..LocalFile::default() };
        let task = task_lasting(Duration::from_millis(pick(&mut caller.rng, &[0, 300, 2000])));
        if let Some(id) = submit_job(&mut caller, JobRequest { files: vec![file], ..task }).await {
            send_as_agent(&mut caller, &servers, id).await;
        }
    }
}

async fn upload_input(caller: &WorkloadClient, input: &Bytes) -> bool {
    let file = Upload { sha256: FileDigest::of(input), size: input.len() as u64 };
    let upload = async {
        if !caller.client.missing_files(vec![file]).await?.is_empty() {
            caller
                .client
                .upload_file(file, || chunks_of(input))
                .await
                .expect("memory does not fail")?;
        }
        Ok(())
    };
    is_acknowledged(caller, upload).await
}

async fn send_as_agent(caller: &mut WorkloadClient, servers: &Servers, id: ApplicationId) {
    caller.pause(0..300).await;
    let listed =
        caller.call_with_timeout(caller.client.containers(id, &ContainerFilter::default())).await;
    let Some(container) = listed.and_then(|page| Some(page.ok()?.items.pop()?.id)) else { return };
    let (outputs, log) = (random_bytes(caller), random_bytes(caller));
    let put = async |target: String, bytes: &Bytes| {
        let upload = client::upload(
            servers,
            &target,
            bytes.len() as u64,
            || chunks_of(bytes),
            Duration::from_secs(3),
        );
        is_acknowledged(caller, async { upload.await.expect("memory does not fail") }).await
    };
    if put(format!("{OUTPUTS_PATH}/{container}"), &outputs).await {
        caller.client_history.borrow_mut().outputs.insert(container, outputs);
    }
    for (part, is_last) in [(log.slice(..log.len() / 2), false), (log.clone(), true)] {
        let target = format!("{LOG_PARTS_PATH}/{container}/stdout?offset=0&is_last={is_last}");
        if put(target, &part).await && is_last {
            caller.client_history.borrow_mut().logs.insert(container, log.clone());
        }
    }
}

async fn is_acknowledged(
    caller: &WorkloadClient,
    upload: impl Future<Output = Result<(), Error>>,
) -> bool {
    let upload = async {
        match upload.await {
            Err(error) if error.code() == Some(Code::FileStoreFull) => {
                caller.trace.mark_reached(RarePath::FileStoreFull);
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    };
    matches!(caller.call_with_timeout(upload).await, Some(Ok(true)))
}

fn random_bytes(caller: &mut WorkloadClient) -> Bytes {
    let mut bytes = vec![0; caller.rng.usize(16..20_000)];
    caller.rng.fill(&mut bytes);
    bytes.into()
}

fn chunks_of(bytes: &Bytes) -> Chunks {
    stream::iter(Vec::from_iter(bytes.chunks(CHUNK_BYTES).map(|chunk| Ok(bytes.slice_ref(chunk)))))
        .boxed()
}
