//! What the leader keeps in memory for one term. None of it is replicated.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::agent::UsageReport;
use heddle_api::{NodeName, UnsentLogs};
use heddle_raft::LeaderTerm;
use parking_lot::Mutex;

use super::leases::LeaseRenewals;
use super::liveness::Liveness;
use super::notices::NoticeTries;
use super::planning::IdleScheduler;
use super::progress::MasterProgress;
use super::sessions::NodeSessions;
use crate::images::ImagePulls;

pub(crate) struct LeaderState {
    pub term: Arc<LeaderTerm>,
    pub(super) idle_scheduler: IdleScheduler,
    pub(super) liveness: Liveness,
    pub notices: NoticeTries,
    pub(super) progress: MasterProgress,
    pub(super) renewals: LeaseRenewals,
    pub(super) sessions: NodeSessions,
    /// The latest usage that each node has reported.
    pub(super) node_usage: Mutex<BTreeMap<NodeName, Arc<UsageReport>>>,
    /// The cluster time of each node's latest poll.
    pub(super) node_last_heard_at: Mutex<BTreeMap<NodeName, u64>>,
    /// The logs that wait on each node whose latest poll reported any.
    pub unsent_logs: Mutex<BTreeMap<NodeName, UnsentLogs>>,
    pub image_pulls: ImagePulls,
}

impl LeaderState {
    pub fn new(term: Arc<LeaderTerm>) -> Self {
        Self {
            term,
            idle_scheduler: IdleScheduler::default(),
            liveness: Liveness::default(),
            notices: NoticeTries::new(),
            progress: MasterProgress::default(),
            renewals: LeaseRenewals::new(),
            sessions: NodeSessions::new(),
            node_usage: Mutex::default(),
            node_last_heard_at: Mutex::default(),
            unsent_logs: Mutex::default(),
            image_pulls: ImagePulls::default(),
        }
    }
}
