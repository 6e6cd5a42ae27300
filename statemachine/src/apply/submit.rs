//! A new application.

use std::sync::Arc;

use heddle_api::ApplicationId;

use super::Step;
use crate::indexes::Sign;
use crate::*;

/// Applications that have not ended.
const APPLICATIONS_MAX: u64 = 1_000_000;

impl Step<'_> {
    pub(super) fn on_submit(&mut self, submission: Submission) -> Result<Reply, Rejection> {
        if let Some(earlier) = self.state.receipts.find(&submission.idempotency, self.now)? {
            return Ok(Reply::Submitted(earlier));
        }
        self.admit(&submission)?;

        let Submission { caller, idempotency, name, queue, priority, tags, timeout_ms, job } =
            submission;
        let cluster = self.state.cluster().ok_or(Rejection::NotFounded)?;
        self.state.ledger.tally.submitted += 1;
        let id = ApplicationId { cluster, sequence: self.state.ledger.tally.submitted };
        let application = Application {
            id,
            user: caller.user,
            name,
            queue,
            priority,
            tags,
            job: Job::new(job),
            submitted_at: self.now,
            started_at: None,
            expires_at: timeout_ms.map(|timeout| self.now.saturating_add(timeout)),
            kill_reason: None,
            outcome: None,
            containers: 0,
            revision: self.index,
            meter: Default::default(),
        };
        self.state.indexes.application(Sign::Enter, &application);
        self.state.applications.insert(id, Arc::new(application));
        self.state.receipts.remember(idempotency, id, self.now);
        self.emit(EventKind::ApplicationSubmitted(id));
        self.changes.insert(Change::Application(id));
        Ok(Reply::Submitted(id))
    }

    fn admit(&self, Submission { caller, queue, .. }: &Submission) -> Result<(), Rejection> {
        let Some(found) = self.state.queue(queue) else {
            return Err(Rejection::UnknownQueue { queue: queue.clone() });
        };
        if found.admin_only && !caller.admin {
            let user = caller.user.clone();
            return Err(Rejection::SubmitForbidden { user, queue: queue.clone() });
        }
        if self.state.load().applications() >= APPLICATIONS_MAX {
            return Err(Rejection::TooManyApplications { limit: APPLICATIONS_MAX });
        }
        Ok(())
    }
}
