//! What an application keeps so that it can be run again: the request that it was submitted with,
//! and which of its tasks did not succeed.
//!
//! Both can be large. So the state has them only until the application's end is published, and
//! history has them from then on, as a [`JobRecord`].

use std::ops::Range;
use std::sync::Arc;

use heddle_api::limits::{FAILED_RANGES_MAX, KEPT_FILES_BYTES_MAX};
use heddle_api::{FileDigest, JobRequest, JobTasks, TaskIndexes};
use heddle_codec::{Encoded, stored};
use imbl::OrdMap;

use crate::Application;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct KeptSpec {
    /// The request without its large fields, which the application's first ask has anyway.
    request: Encoded<JobRequest>,
    failed: PositionSet,
    /// The tasks that have failed or were cancelled.
    unsuccessful: PositionSet,
}

#[stored(record = "a job's spec and tasks")]
#[since(2)]
#[derive(Debug, Clone, PartialEq)]
pub struct JobRecord {
    pub spec: Encoded<JobRequest>,
    pub tasks: JobTasks,
}

/// A set of tasks, by their positions in their job's array. Neighbours in an array are neighbours here
/// whatever the array's steps are, and so share a range.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
struct PositionSet {
    /// The end of each range, by its start.
    ranges: OrdMap<u32, u32>,
    /// True if a task was left out, because the set had [`FAILED_RANGES_MAX`] ranges.
    is_truncated: bool,
}

/// True if the job's inline files are too large to keep on every replica of its shard. Its kept spec
/// then names copies of them in the file store.
pub fn has_large_inline_files(job: &JobRequest) -> bool {
    let sizes = job.files.iter().filter_map(|file| Some(file.content.as_ref()?.0.len()));
    sizes.sum::<usize>() > KEPT_FILES_BYTES_MAX
}

impl KeptSpec {
    /// Hadoop's credentials are not kept. They are secrets, and are meant to end with the application.
    pub fn new(request: JobRequest) -> Self {
        let (env, files, service_data, array, credentials) = Default::default();
        // The ask of an MPI job has another command, which starts the job's own.
        let command = if request.mpi { request.command } else { Vec::new() };
        let request =
            JobRequest { command, env, files, service_data, array, credentials, ..request };
        let (failed, unsuccessful) = Default::default();
        Self { request: Encoded::new(&request), failed, unsuccessful }
    }

    pub(crate) fn record_failed(&mut self, position: u32) {
        self.failed.insert(position..position + 1);
        self.unsuccessful.insert(position..position + 1);
    }

    pub(crate) fn record_cancelled(&mut self, positions: Range<u32>) {
        self.unsuccessful.insert(positions);
    }
}

impl Application {
    /// The request that the application was submitted with. `None` if the state does not have it.
    pub fn submitted_request(&self) -> Option<JobRequest> {
        let mut request = self.kept_spec.as_ref()?.request.decode().ok()?;
        request.array = self.ask.spec.array.as_deref().cloned();
        if let Some(launch) = &self.ask.spec.launch {
            if !request.mpi {
                request.command = launch.command.clone();
            }
            request.env = launch.env.clone();
            (request.files, request.service_data) =
                (launch.files.clone(), launch.service_data.clone());
        }
        Some(request)
    }

    /// The application's tasks by their indexes. `None` if the state does not have them.
    pub fn job_tasks(&self) -> Option<JobTasks> {
        let (kept, spec) = (self.kept_spec.as_ref()?, &self.ask.spec);
        let all =
            spec.array.as_deref().cloned().unwrap_or_else(|| TaskIndexes::from_zero(spec.tasks));
        Some(JobTasks {
            failed: all.select(kept.failed.ranges()),
            unsuccessful: all.select(kept.unsuccessful.ranges()),
            is_truncated: kept.failed.is_truncated || kept.unsuccessful.is_truncated,
            all,
        })
    }

    pub fn job_record(&self) -> Option<JobRecord> {
        let mut request = self.submitted_request()?;
        if has_large_inline_files(&request) {
            for file in &mut request.files {
                file.parts.extend(file.content.take().map(|content| FileDigest::of(&content.0)));
            }
        }
        Some(JobRecord { spec: Encoded::new(&request), tasks: self.job_tasks()? })
    }

    /// True while the first ask has its launch spec and its array, which then count against the
    /// owner's `user_max_pending_mb`.
    pub(crate) fn has_whole_spec(&self) -> bool {
        self.outcome.is_none() || self.kept_spec.is_some()
    }

    /// Drops the parts of an ended application that can be far larger than the rest.
    pub(crate) fn drop_spec(&mut self) {
        let spec = Arc::make_mut(&mut self.ask.spec);
        (spec.launch, spec.array, self.kept_spec) = (None, None, None);
    }
}

impl PositionSet {
    /// None of `positions` may be in the set already.
    fn insert(&mut self, Range { mut start, mut end }: Range<u32>) {
        if start == end {
            return;
        }
        let earlier =
            self.ranges.range(..start).next_back().filter(|&(_, &its_end)| its_end == start);
        start = earlier.map_or(start, |(&its_start, _)| its_start);
        end = self.ranges.remove(&end).unwrap_or(end);
        if self.ranges.len() < FAILED_RANGES_MAX || self.ranges.contains_key(&start) {
            self.ranges.insert(start, end);
        } else {
            self.is_truncated = true;
        }
    }

    fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.ranges.iter().map(|(&start, &end)| start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_share_a_range_and_too_many_ranges_are_reported() {
        let (mut set, end) = (PositionSet::default(), 2 * FAILED_RANGES_MAX as u32);
        (0..end).step_by(2).for_each(|position| set.insert(position..position + 1));
        set.insert(end - 1..end);
        assert!(!set.is_truncated);
        set.insert(end + 1..end + 2);
        assert!(set.is_truncated);
        (1..end - 1).step_by(2).for_each(|position| set.insert(position..position + 1));
        assert!(set.ranges().eq(std::iter::once(0..end)));
    }
}
