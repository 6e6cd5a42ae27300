//! `heddle admin restore` and `recover`, which make the data directory of a cluster of one server.
//! Both work offline.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use heddle_api::{ReplicaId, ShardId};
use heddle_host::RealHost;
use heddle_raft::Disks;
use heddle_statemachine::State;
use heddle_storage::shard::ShardDisk;
use heddle_storage::{DataDirectory, SharedFileDisk, SnapshotDecoder, disaster_recovery};

use super::backup::Backup;
use super::stored_files;
use crate::cli::output;

const TIMELINE_MEMORY_BYTES: usize = 64 << 20;
/// The directory's owner until the directory is complete, so that no server starts from partial
/// data.
const UNFINISHED_OWNER: &str = "an unfinished restore or recovery";

#[derive(clap::Args)]
pub struct Restore {
    /// The folder from `heddle admin backup`
    backup: PathBuf,

    #[command(flatten)]
    target: NewDataDirectory,
}

#[derive(clap::Args)]
pub struct Recover {
    /// The data directory of a stopped server. With several, the latest copy of the control state
    /// and of each shard is used
    #[arg(long, required = true, value_name = "DIR")]
    from: Vec<PathBuf>,

    /// Continue even if no --from directory has some shard. That shard's history is lost
    #[arg(long)]
    abandon_missing_shards: bool,

    #[command(flatten)]
    target: NewDataDirectory,
}

#[derive(clap::Args)]
struct NewDataDirectory {
    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// The --id of the server that will use --data-dir
    #[arg(long, value_name = "N")]
    id: ReplicaId,
}

impl Restore {
    pub fn execute(self) -> Result<()> {
        let backup = Backup(&self.backup);
        let (manifest, mut reader) = (backup.manifest()?, SnapshotDecoder::default());
        let error_context = |shard| format!("cannot use {}", backup.path(shard).display());
        let image =
            backup.read(None, |bytes| reader.push(bytes)).and_then(|()| Ok(reader.finish()?));
        output::note(format!("the backup is from {}", output::time(manifest.taken_at)));
        let mut state = image.with_context(|| error_context(None))?.state;
        state.prepare_restored_backup(RealHost::shared().now_ms());
        let held = Vec::from_iter(
            state
                .held_applications()
                .map(|application| format!("  {} of {}", application.id, application.user)),
        );
        self.target.build(state, |shard, disk, files| {
            let mut reader = disk.receive_checkpoint()?;
            let read = backup.read(Some(shard), |bytes| reader.push(bytes));
            let checkpoint = read.and_then(|()| Ok(reader.finish()?));
            disk.install(checkpoint.with_context(|| error_context(Some(shard)))?)?;
            stored_files::restore(&backup.files_path(shard), shard, disk, files)
        })?;
        output::line(
            "With --secrets, every token from before now is void: the admin's, the agents' and the users'",
        )?;
        if !held.is_empty() {
            output::line(
                "These may have ended after the backup, and are paused until `heddle admin held resume` or `drop`:",
            )?;
        }
        Ok(held.iter().try_for_each(|line| output::line(line))?)
    }
}

impl Recover {
    pub fn execute(self) -> Result<()> {
        let (mut directories, mut states, mut volumes) = (Vec::new(), Vec::new(), Vec::new());
        let mut file_disks = Vec::new();
        for path in &self.from {
            let directory = DataDirectory::lock_for_any_server(path)?;
            let disks = Disks::in_directory(&directory, TIMELINE_MEMORY_BYTES)?;
            let (end, state) = disaster_recovery::recover_state(&disks.log, &disks.snapshots)?;
            ensure!(
                state.cluster().is_some(),
                "{} has never been part of a cluster",
                path.display()
            );
            states.push((end, state));
            volumes.push(disks.shards);
            file_disks.push(disks.files);
            directories.push(directory);
        }
        let identity = |state: &State| (state.cluster(), state.epoch());
        let is_one_cluster =
            states.iter().all(|(_, state)| identity(state) == identity(&states[0].1));
        ensure!(is_one_cluster, "the directories are not all of one cluster and epoch");
        let (_, state) = states.into_iter().max_by_key(|(end, _)| *end).context("give --from")?;

        let mut sources = Vec::new();
        for shard in state.topology().shard_ids() {
            let mut copies = Vec::new();
            for volume in &volumes {
                let disk = ShardDisk::open(volume.clone(), shard, false)?;
                copies
                    .extend(disaster_recovery::last_log_id_of_shard(&disk)?.map(|end| (end, disk)));
            }
            let latest = copies.into_iter().max_by_key(|(end, _)| *end).map(|(_, disk)| disk);
            ensure!(
                latest.is_some() || self.abandon_missing_shards,
                "no directory holds shard {shard}. Give one that does with another --from, or \
                 give up its history with --abandon-missing-shards"
            );
            sources.push(latest);
        }
        self.target.build(state, |shard, disk, files| match &sources[shard as usize] {
            Some(source) => {
                disaster_recovery::copy_shard(source, disk)?;
                stored_files::recover(&file_disks, shard, disk, files)
            }
            None => {
                output::note(format!("shard {shard} starts empty"));
                Ok(())
            }
        })
    }
}

impl NewDataDirectory {
    fn build(
        &self,
        state: State,
        mut fill: impl FnMut(ShardId, &ShardDisk, &SharedFileDisk) -> Result<()>,
    ) -> Result<()> {
        let (id, shown) = (self.id, self.data_dir.display());
        heddle_host::folder::ensure_empty(&self.data_dir)?;
        let directory = DataDirectory::claim(&self.data_dir, UNFINISHED_OWNER)?;
        let disks = Disks::in_directory(&directory, TIMELINE_MEMORY_BYTES)?;
        let rebuilt = disks
            .rebuild(&RealHost::shared(), id, state, |shard, disk| fill(shard, disk, &disks.files));
        let epoch = rebuilt.with_context(|| format!("{shown} is unfinished, so empty it"))?.epoch();
        drop(disks);
        directory.set_owner(&format!("replica {id}"))?;
        let advice = [
            format!("{shown} holds a cluster of one, in epoch {epoch}. Start it with"),
            format!(
                "  heddle server --id {id} --data-dir {shown} --listen HOST:PORT --peers {id}=URL"
            ),
            "and add the others with `heddle admin replica add`".into(),
        ];
        Ok(advice.iter().try_for_each(|line| output::line(line))?)
    }
}
