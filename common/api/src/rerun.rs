//! What a job keeps so that it can be run again, and the request that runs it again.

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TaskIndexes;

/// The response of `GET /v1/applications/{id}/tasks`: a job's tasks by their indexes.
#[stored]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobTasks {
    pub all: TaskIndexes,
    /// The tasks that have failed, and have no retries left.
    pub failed: TaskIndexes,
    /// The tasks that have failed, and those that were cancelled because the job ended early.
    pub unsuccessful: TaskIndexes,
    /// True if the failures are too scattered to be kept, so that `failed` and `unsuccessful` lack
    /// some indexes.
    pub is_truncated: bool,
}

/// The body of `POST /v1/applications/{id}/rerun`, which may be left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RerunRequest {
    /// Run only the tasks that have failed or were cancelled. A gang or a master runs again whole.
    pub failed: bool,
}
