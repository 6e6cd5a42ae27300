//! Keeps this server's disk in step with the shards: fetches the copies that it lacks, and removes those
//! of deleted files.
//!
//! The loop compares the whole disk with a shard once, and then follows the shard's list of changes. For that,
//! any replica's answer will do, since a file is only ever begun, committed and deleted, in that order.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use heddle_api::{Code, FileDigest, ShardId};
use heddle_host::Backoff;
use heddle_statemachine::Topology;
use heddle_storage::FileId;
use heddle_storage::timeline::{
    FILE_PAGE_MAX, FILES_FORMAT, FileChange, FileNumber, FilePurpose, FileRecord, GetFiles,
    ListFileChanges, ListFiles, TypedQuery,
};
use tokio::time::{sleep, timeout};

use super::copies;
use super::read::peers_of;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const HANDOVER_INTERVAL: Duration = Duration::from_millis(250);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(4));
const FETCHES_AT_ONCE_MAX: usize = 4;

struct ShardRepair<'a> {
    server: &'a Server,
    shard: ShardId,
    /// The revision of the shard's files up to which all changes are in `unsettled` or have been dealt
    /// with. `None` until the whole disk has been compared.
    revision: Option<u64>,
    /// The files that may need a copy to be fetched or removed.
    unsettled: BTreeSet<FileNumber>,
    /// Those of the unsettled files that are known to lack a copy here, each with the number of rounds
    /// in a row in which no server had one.
    missing: BTreeMap<FileNumber, u32>,
    /// True if the shard is elsewhere, and this server had no copy of its files at the last look.
    is_handed_over: bool,
}

pub(crate) async fn repair_files(server: &Server) -> Infallible {
    let topology = server.replica.until_topology(|topology| topology.format >= FILES_FORMAT).await;
    let repair = |shard| {
        let (revision, unsettled, missing, is_handed_over) = Default::default();
        ShardRepair { server, shard, revision, unsettled, missing, is_handed_over }.run()
    };
    join_all(topology.shard_ids().map(repair)).await[0]
}

impl ShardRepair<'_> {
    async fn run(mut self) -> Infallible {
        let (replica, mut backoff) = (&self.server.replica, BACKOFF);
        replica.local_shards().set_has_files(self.shard, true);
        loop {
            let topology = replica.topology();
            let woken = self.server.files.needs_repair.notified();
            let round = match topology.shards[self.shard as usize].contains(&replica.id()) {
                true => self.repair().await.map(|()| ROUND_INTERVAL),
                false => self.hand_over(&topology).await,
            };
            self.publish_missing();
            match round {
                Ok(pause) => {
                    backoff.reset();
                    let changed = replica.until_topology(|it| it.revision != topology.revision);
                    let _ = timeout(self.server.host.aligned(pause), async {
                        tokio::select! { biased; () = woken => {}, _ = changed => {} }
                    })
                    .await;
                }
                Err(error) => {
                    if !backoff.is_failing() && !self.missing.is_empty() {
                        tracing::warn!(
                            "cannot repair the files of shard {} yet: {error}",
                            self.shard
                        );
                    }
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    async fn repair(&mut self) -> Result<()> {
        self.server.replica.local_shards().set_has_files(self.shard, true);
        self.is_handed_over = false;
        self.unsettled.extend(self.take_received());
        while let Some(after) = self.revision {
            let changes = self.query(ListFileChanges { after }).await?;
            self.revision = changes.as_ref().map(|changes| after + changes.len() as u64);
            self.unsettled.extend(changes.iter().flatten());
            if changes.is_some_and(|changes| changes.len() < FILE_PAGE_MAX) {
                break;
            }
        }
        if self.revision.is_none() {
            self.compare_whole_disk().await?;
        }
        let mut outcome = Ok(());
        for numbers in Vec::from_iter(self.unsettled.iter().copied()).chunks(FILE_PAGE_MAX) {
            outcome = outcome.and(self.settle(numbers).await);
        }
        outcome
    }

    async fn compare_whole_disk(&mut self) -> Result<()> {
        let mut unlisted = BTreeSet::from_iter(self.local_copies().await?);
        let (mut from, mut revision) = (0, u64::MAX);
        loop {
            // A new replica that is still empty must not make this server report that it lacks nothing.
            let reader = ShardReader::new(self.server, false);
            let (counters, files) = reader.query_shard(self.shard, ListFiles { from }).await?;
            revision = revision.min(counters.revision);
            for FileRecord { location, digest, .. } in &files {
                from = location.number + 1;
                if !unlisted.remove(&location.number)
                    && digest.is_some()
                    && location.object.is_none()
                {
                    self.unsettled.insert(location.number);
                    self.missing.entry(location.number).or_default();
                }
            }
            if files.len() < FILE_PAGE_MAX {
                break;
            }
        }
        self.unsettled.extend(unlisted);
        self.revision = Some(revision);
        Ok(())
    }

    async fn settle(&mut self, numbers: &[FileNumber]) -> Result<()> {
        let (counters, files) = self.query(GetFiles(numbers.to_vec())).await?;
        // The answer is from a replica that is behind the one that listed the changes.
        if Some(counters.revision) < self.revision {
            return Ok(());
        }
        let lengths = copies::lengths_here(self.server, self.shard, numbers.to_vec()).await?;
        let (mut deleted, mut wanted) = (Vec::new(), Vec::new());
        for ((&number, file), length) in numbers.iter().zip(files).zip(lengths) {
            match file {
                None => {
                    deleted.extend(length.filter(|_| number < counters.next_number).map(|_| number))
                }
                Some(file @ FileRecord { digest: Some(digest), location, .. })
                    if location.object.is_none() && length != Some(location.bytes) =>
                {
                    if !self.server.files.receiving.lock().contains(&self.id(number)) {
                        self.missing.entry(number).or_default();
                        wanted.push((file, digest));
                    }
                    continue;
                }
                Some(_) => {}
            }
            // A file that is unknown or uncommitted so far will be in the list of changes later.
            if deleted.last() != Some(&number) {
                self.unsettled.remove(&number);
            }
            self.missing.remove(&number);
        }
        self.remove_copies(deleted.clone()).await?;
        deleted.iter().for_each(|number| _ = self.unsettled.remove(number));
        self.publish_missing();
        self.fetch_all(wanted).await
    }

    async fn fetch_all(&mut self, wanted: Vec<(FileRecord, FileDigest)>) -> Result<()> {
        let (server, shard, mut outcome) = (self.server, self.shard, Ok(()));
        let fetch =
            |(file, digest)| async move { (fetch(server, shard, &file, digest).await, file) };
        let mut fetches = stream::iter(wanted).map(fetch).buffer_unordered(FETCHES_AT_ONCE_MAX);
        while let Some((fetched, FileRecord { location, purpose, .. })) = fetches.next().await {
            let rounds = self.missing.entry(location.number).or_default();
            match fetched {
                Ok(true) => drop(self.missing.remove(&location.number)),
                // A lost input is deleted, so that its owner can upload it again. One round is no proof,
                // since a copy may have moved between two servers' answers.
                Ok(false) if *rounds > 0 && purpose == FilePurpose::Input => {
                    server
                        .change_files(shard, vec![FileChange::Delete(vec![location.number])])
                        .await?;
                }
                Ok(false) => {
                    *rounds += 1;
                    outcome = Err(Error::new(
                        Code::FileStoreUnavailable,
                        "no server has a copy of a file",
                    ));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Removes the copies of a shard that has moved away, each once a majority of its new servers have
    /// the file. Returns how long to pause.
    async fn hand_over(&mut self, topology: &Topology) -> Result<Duration> {
        let (replica, holders) = (&self.server.replica, &topology.shards[self.shard as usize]);
        let has_received = !self.take_received().is_empty();
        if self.is_handed_over && !has_received {
            return Ok(ROUND_INTERVAL);
        }
        (self.revision, self.unsettled, self.missing, self.is_handed_over) = Default::default();
        let local = self.local_copies().await?;
        replica.local_shards().set_has_files(self.shard, !local.is_empty());
        if local.is_empty() {
            self.is_handed_over = true;
        } else if replica
            .local_shards()
            .is_topology_current(topology, &replica.watch_leader())
            .await
        {
            for numbers in local.chunks(FILE_PAGE_MAX) {
                let (counters, files) = self.query(GetFiles(numbers.to_vec())).await?;
                let ask = |&holder| copies::lengths_on(self.server, holder, self.shard, numbers);
                let answers =
                    Vec::from_iter(join_all(holders.iter().map(ask)).await.into_iter().flatten());
                let is_needless = |&(index, number): &(usize, &FileNumber)| match &files[index] {
                    None => *number < counters.next_number,
                    Some(file) => {
                        let has_copy = |lengths: &&Vec<_>| {
                            lengths.get(index) == Some(&Some(file.location.bytes))
                        };
                        answers.iter().filter(has_copy).count() > holders.len() / 2
                    }
                };
                let needless =
                    numbers.iter().enumerate().filter(is_needless).map(|(_, &number)| number);
                self.remove_copies(needless.collect()).await?;
            }
        }
        Ok(HANDOVER_INTERVAL)
    }

    async fn local_copies(&self) -> Result<Vec<FileNumber>> {
        let (disk, shard) = (self.server.files.disk.clone(), self.shard);
        let listed = self.server.host.unblock(move || disk.list(shard)).await;
        listed.map_err(|error| copies::disk_failed(self.server, error))
    }

    async fn remove_copies(&self, numbers: Vec<FileNumber>) -> Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        let (disk, shard) = (self.server.files.disk.clone(), self.shard);
        let remove = move || {
            numbers.into_iter().try_for_each(|number| disk.remove(FileId { shard, number }))
        };
        self.server
            .host
            .unblock(remove)
            .await
            .map_err(|error| copies::disk_failed(self.server, error))
    }

    fn take_received(&self) -> Vec<FileNumber> {
        let received = &mut *self.server.files.received.lock();
        let own = received.extract_if(self.id(0)..=self.id(FileNumber::MAX), |_| true);
        own.map(|id| id.number).collect()
    }

    fn publish_missing(&self) {
        let counts = &mut self.server.replica.log_health().missing_files;
        match self.revision {
            Some(_) => counts.insert(self.shard, self.missing.len() as u64),
            None => counts.remove(&self.shard),
        };
    }

    fn id(&self, number: FileNumber) -> FileId {
        FileId { shard: self.shard, number }
    }

    async fn query<Q: TypedQuery>(&self, query: Q) -> Result<Q::Reply> {
        ShardReader::new(self.server, true).query_shard(self.shard, query).await
    }
}

/// Copies a file from the first server whose copy is intact. Returns false if every server has said that
/// it has none.
async fn fetch(
    server: &Server,
    shard: ShardId,
    file: &FileRecord,
    digest: FileDigest,
) -> Result<bool> {
    let (id, length) = (FileId { shard, number: file.location.number }, file.location.bytes);
    let mut outcome = Ok(false);
    for peer in peers_of(server, shard) {
        let written = match copies::read_on(server, peer, id, 0..length).await {
            Ok(Some(chunks)) => copies::write_here(server, id, length, chunks, Some(digest)).await,
            Ok(None) => continue,
            Err(error) => Err(error),
        };
        match written {
            Ok(()) => return Ok(true),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}
