//! Reads log folders into bundles. The functions that read the disk block.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use heddle_api::upload::{AggregatedLog, INLINE_LOG_BYTES_MAX, LogBundle, LogBytes, LogContent};
use heddle_api::{BaseUrl, ContainerId, LogStream};

use crate::folders::ContainerFolder;
use crate::logs::{FILES_MAX, LogFolder, LogSlice, OpenLog, fair_share, is_transient};

/// A batch ends with the container that takes it past this, or past [`FILES_MAX`] logs.
const BATCH_BYTES: u64 = 1 << 20;

/// Stdout and stderr each have the whole allowance, and all other files share this many.
const SHARED_ALLOWANCES: u64 = 2;

pub struct LogBatch {
    data_directory: PathBuf,
    /// The containers that the batch covers, including those whose logs turned out to be gone.
    pub containers: Vec<ContainerId>,
    pub bundles: Vec<LogBundle>,
}

impl LogBatch {
    /// Starts a batch from the front of `due`, with the logs' sizes and none of their bytes.
    pub fn scan(
        data_directory: PathBuf,
        node_url: &BaseUrl,
        due: Vec<ContainerId>,
    ) -> io::Result<Self> {
        let mut batch = Self { data_directory, containers: Vec::new(), bundles: Vec::new() };
        let (mut bytes, mut files) = (0, 0);
        for container in due {
            let mut logs = Vec::new();
            for_each_log(&ContainerFolder::new(&batch.data_directory, container), |name, log| {
                let since = log.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
                let modified_at = since.as_millis().try_into().unwrap_or(u64::MAX);
                bytes += (log.retained.end - log.retained.start).min(BATCH_BYTES);
                let content = LogContent::Plain(LogBytes(Vec::new()));
                logs.push(AggregatedLog { name, modified_at, kept: log.retained, content });
            })?;
            files += logs.len();
            batch.containers.push(container);
            batch.bundles.push(LogBundle { container, node_url: node_url.clone(), logs });
            if bytes >= BATCH_BYTES || files >= FILES_MAX {
                break;
            }
        }
        Ok(batch)
    }

    pub fn of_one_bundle(data_directory: PathBuf, bundle: LogBundle) -> Self {
        Self { data_directory, containers: vec![bundle.container], bundles: vec![bundle] }
    }

    /// Removes and returns the bundles with too much output to carry it themselves.
    pub fn split_off_large(&mut self) -> Vec<LogBundle> {
        let bytes = |bundle: &LogBundle| {
            bundle.logs.iter().map(|log| log.kept.end - log.kept.start).sum::<u64>()
        };
        self.bundles.extract_if(.., |bundle| bytes(bundle) > INLINE_LOG_BYTES_MAX).collect()
    }

    /// Removes the bundles that have output, and returns those of the `wanted` containers.
    pub fn split_off_output(&mut self, wanted: &[ContainerId]) -> Self {
        let is_wanted = BTreeSet::from_iter(wanted);
        let with_output = self.bundles.extract_if(.., |bundle| has_output(bundle));
        let bundles = with_output.filter(|bundle| is_wanted.contains(&bundle.container)).collect();
        Self { data_directory: self.data_directory.clone(), containers: wanted.to_vec(), bundles }
    }

    pub fn containers_with_output(&self) -> Vec<ContainerId> {
        self.bundles.iter().filter(|it| has_output(it)).map(|bundle| bundle.container).collect()
    }

    pub fn with_tails(self, tail_bytes: u64) -> io::Result<Self> {
        self.fill(tail_bytes, |_, _, piece| encode_content(piece).ok())
    }

    /// Passes the last `allowance` bytes of each log to `keep`. A log for which `keep` returns
    /// `None` counts as dropped in full.
    pub fn fill(
        mut self,
        allowance: u64,
        mut keep: impl FnMut(ContainerId, &str, LogSlice) -> Option<LogContent>,
    ) -> io::Result<Self> {
        for LogBundle { container, logs, .. } in self.bundles.iter_mut().filter(|it| has_output(it))
        {
            let is_stream = |name: &str| LogStream::ALL.iter().any(|it| it.as_str() == name);
            let others = logs.iter().filter(|log| !is_stream(&log.name));
            let sizes = others.map(|log| log.kept.end - log.kept.start).collect();
            let share = fair_share(sizes, SHARED_ALLOWANCES * allowance).min(allowance);
            logs.iter_mut().for_each(|log| log.kept.start = log.kept.end);
            for_each_log(&ContainerFolder::new(&self.data_directory, *container), |name, log| {
                let Ok(index) = logs.binary_search_by(|it| it.name.cmp(&name)) else { return };
                let (end, most) =
                    (log.retained.end, if is_stream(&name) { allowance } else { share });
                let piece = log.slice(end.saturating_sub(most), None);
                let kept = end - piece.length..end;
                if let Some(content) =
                    (!kept.is_empty()).then(|| keep(*container, &name, piece)).flatten()
                {
                    (logs[index].kept, logs[index].content) = (kept, content);
                }
            })?;
        }
        Ok(self)
    }
}

fn has_output(bundle: &LogBundle) -> bool {
    bundle.logs.iter().any(|log| !log.kept.is_empty())
}

/// Visits the folder's logs in name order. Fails only for errors that a retry may fix, since one
/// broken folder must not block all the others forever.
fn for_each_log(
    folder: &ContainerFolder,
    mut visit: impl FnMut(String, OpenLog),
) -> io::Result<()> {
    let skip_unless_transient = |error: io::Error| {
        if is_transient(&error) {
            return Err(error);
        }
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!("cannot aggregate all of {}: {error}", folder.logs().display());
        }
        Ok(())
    };
    let read = |logs: LogFolder| {
        for log in logs.try_open_logs()? {
            log.map(|(name, log)| visit(name, log)).or_else(skip_unless_transient)?;
        }
        Ok(())
    };
    LogFolder::open(folder).and_then(read).or_else(skip_unless_transient)
}

pub fn encode_content(mut piece: LogSlice) -> io::Result<LogContent> {
    let is_short = piece.length <= INLINE_LOG_BYTES_MAX;
    let mut copy_to = |sink: &mut dyn Write| {
        while let Some(chunk) = piece.read_chunk()? {
            sink.write_all(&chunk)?;
        }
        io::Result::Ok(())
    };
    if is_short {
        let mut plain = Vec::new();
        return copy_to(&mut plain).map(|()| LogContent::Plain(LogBytes(plain)));
    }
    let mut deflated = DeflateEncoder::new(Vec::new(), Compression::fast());
    copy_to(&mut deflated)?;
    Ok(LogContent::Deflated(LogBytes(deflated.finish()?)))
}
