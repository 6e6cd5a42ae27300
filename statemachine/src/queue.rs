//! Queues. Each serves its applications by priority, and then in order of submission.

use heddle_api::QueueName;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: QueueName,
    /// Higher is served first.
    pub priority: i32,
    pub admin_only: bool,
}

impl Queue {
    /// The queues that a new cluster has.
    pub(crate) fn founding() -> [Self; 2] {
        [
            Self { name: QueueName::default_queue(), priority: 0, admin_only: false },
            Self { name: QueueName::system(), priority: i32::MAX, admin_only: true },
        ]
    }
}
