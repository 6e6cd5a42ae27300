//! The files that users upload for their jobs.
//!
//! An input is known by its owner and its digest together. So knowing a digest gives no access to another
//! user's file, and does not even show that the file exists.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::limits::PARTS_MAX;
use heddle_api::{
    ApplicationId, Code, ContainerId, FileDigest, FileUsage, JobRequest, ShardId, Upload, UserName,
    within,
};
use heddle_host::Chunks;
use heddle_statemachine::{Time, has_large_inline_files};
use heddle_storage::timeline::{FileChange, FileOutcome, FilePurpose, GetHeldInput};
use tokio::time::timeout;

use super::{FileDownload, PendingFile, room};
use crate::applications::reserve_id;
use crate::timeline::ShardReader;
use crate::{Error, ReportingAgent, Result, Server};

/// A job needs the copies of its inline files only to be run again, so it waits no longer for them.
const INLINE_COPIES_TIMEOUT: Duration = Duration::from_secs(2);
const INLINE_COPIES_AT_ONCE_MAX: usize = 8;

/// Returns those of `files` that `owner` has yet to upload, after making room for them. The others are
/// protected from eviction for a while.
pub async fn missing(server: &Server, owner: &UserName, files: Vec<Upload>) -> Result<Vec<Upload>> {
    within("the number of files", files.len(), 0..=PARTS_MAX)?;
    server.require_file_store().await?;
    let (shard, sizes) = (
        shard_of(server, owner)?,
        BTreeMap::from_iter(files.iter().map(|it| (it.sha256, it.size))),
    );
    let claim =
        FileChange::ClaimInputs { owner: owner.clone(), digests: sizes.keys().copied().collect() };
    let absent = missing_of(server.change_files(shard, vec![claim]).await?);
    let missing =
        Vec::from_iter(absent.into_iter().map(|sha256| Upload { sha256, size: sizes[&sha256] }));
    let space =
        missing.iter().map(|file| FileUsage::space_of(file.size)).fold(0, u64::saturating_add);
    if space > 0 {
        room::make(server, shard, owner, space).await?;
    }
    Ok(missing)
}

pub async fn upload(server: &Server, owner: UserName, file: Upload, chunks: Chunks) -> Result<()> {
    let shard = shard_of(server, &owner)?;
    let pending = PendingFile::begin(server, shard, owner, FilePurpose::Input, file.size).await?;
    pending.finish(chunks, Some(file.sha256)).await
}

/// Opens one of the inputs that a container's application was submitted with, for the container's agent.
pub async fn download(
    server: &Server,
    agent: &ReportingAgent,
    container: ContainerId,
    digest: FileDigest,
) -> Result<FileDownload> {
    let (owner, _) = agent.own_container(server, container).await?;
    let (shard, application) = (shard_of(server, &owner)?, container.application());
    let gone = Error::new(
        Code::InputsGone,
        format!("the file store has no upload {digest} for {application}"),
    );
    let query = GetHeldInput { application, owner, digest };
    for allow_stale in [true, false] {
        if let Some(file) =
            ShardReader::new(server, allow_stale).query_shard(shard, query.clone()).await?
        {
            return FileDownload::open(server, shard, file, gone).await;
        }
    }
    Err(gone)
}

/// The inputs that a job is to hold from its submission to its end.
pub(crate) struct JobInputs {
    owner: UserName,
    digests: BTreeSet<FileDigest>,
    /// False if the job has only copies of its inline files, and so can run without the store.
    are_needed: bool,
}

/// A hold for an id that this server has reserved, and that nobody else knows.
pub(crate) struct OwnHold {
    application: ApplicationId,
    owner: UserName,
}

impl JobInputs {
    pub async fn of(server: &Server, owner: &UserName, job: &JobRequest) -> Self {
        let mut digests = BTreeSet::from_iter(job.files.iter().flat_map(|file| file.parts.clone()));
        let are_needed = !digests.is_empty();
        if has_large_inline_files(job) && server.has_file_store() {
            let copies =
                timeout(INLINE_COPIES_TIMEOUT, copy_inline_files(server, owner, job)).await;
            digests.extend(copies.ok().and_then(Result::ok).into_iter().flatten());
        }
        Self { owner: owner.clone(), digests, are_needed }
    }

    /// Takes hold of the inputs for the application `id`, and reserves an id first if there is none. The
    /// hold comes before the submission, so that no job ever exists without its inputs.
    pub async fn hold(
        self,
        server: &Server,
        id: &mut Option<ApplicationId>,
    ) -> Result<Option<OwnHold>> {
        let Self { owner, digests, are_needed } = self;
        // An id that is not reserved is a repeat's, or is about to be refused.
        if digests.is_empty() || !is_unused(server, *id).await? {
            return Ok(None);
        }
        server.require_file_store().await?;
        let is_own = id.is_none();
        let application = match *id {
            Some(given) => given,
            None => *id.insert(reserve_id(server).await?.id),
        };
        let hold = FileChange::HoldInputs { application, owner: owner.clone(), digests };
        let missing =
            server.change_files(shard_of(server, &owner)?, vec![hold]).await.map(missing_of);
        if are_needed && let Some(digest) = missing?.first() {
            let detail =
                format!("{owner} has no upload with the sha256 {digest} in the file store");
            return Err(Error::new(Code::InputsGone, detail));
        }
        Ok(is_own.then_some(OwnHold { application, owner }))
    }
}

impl OwnHold {
    /// Releases the hold if the submission was refused, or repeated an earlier one. If the outcome is
    /// unknown, the shard's leader releases the hold later.
    pub async fn release_unless_submitted(self, server: &Server, outcome: &Result<ApplicationId>) {
        let Self { application, owner } = self;
        let is_unused = match outcome {
            Ok(submitted) => *submitted != application,
            Err(error) => error.code != Code::NoLeader,
        };
        if is_unused && let Ok(shard) = shard_of(server, &owner) {
            let release =
                FileChange::ReleaseInputs { application, owner, held_at: Time::MAX, ended_at: 0 };
            let _ = server.change_files(shard, vec![release]).await;
        }
    }
}

async fn is_unused(server: &Server, id: Option<ApplicationId>) -> Result<bool> {
    match id {
        Some(id) => Ok(server.replica.read().await?.is_reserved(id)),
        None => Ok(true),
    }
}

async fn copy_inline_files(
    server: &Server,
    owner: &UserName,
    job: &JobRequest,
) -> Result<Vec<FileDigest>> {
    let contents = job.files.iter().filter_map(|file| Some(Bytes::from(file.content.clone()?.0)));
    let contents = BTreeMap::from_iter(contents.map(|bytes| (FileDigest::of(&bytes), bytes)));
    let files = contents.iter().map(|(&sha256, bytes)| Upload { sha256, size: bytes.len() as u64 });
    let missing = missing(server, owner, files.collect()).await?;
    let uploads = Vec::from_iter(missing.into_iter().map(|file| {
        upload(
            server,
            owner.clone(),
            file,
            stream::iter([Ok(contents[&file.sha256].clone())]).boxed(),
        )
    }));
    stream::iter(uploads).buffer_unordered(INLINE_COPIES_AT_ONCE_MAX).try_collect::<()>().await?;
    Ok(contents.into_keys().collect())
}

fn missing_of(outcome: Option<FileOutcome>) -> BTreeSet<FileDigest> {
    match outcome {
        Some(FileOutcome::MissingInputs(digests)) => digests,
        _ => unreachable!("a claim and a hold are answered with the missing inputs"),
    }
}

/// The shard that has all of a user's inputs.
fn shard_of(server: &Server, owner: &UserName) -> Result<ShardId> {
    let number = FileDigest::of(owner.as_str().as_bytes()).to_number();
    Ok((number % u64::from(server.shards.shard_count()?)) as ShardId)
}
