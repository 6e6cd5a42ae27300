//! Files that come with a job.
