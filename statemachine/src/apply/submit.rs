//! A new application.

use std::sync::Arc;

use heddle_api::ApplicationId;

use super::Step;
use super::admission::Applicant;
use crate::indexes::Sign;
use crate::queue::Route;
use crate::*;

/// Applications that have not ended.
const APPLICATIONS_MAX: u64 = 1_000_000;

impl Step<'_> {
    pub(super) fn on_submit(&mut self, submission: Submission) -> Result<Reply, Rejection> {
        let Submission {
            caller,
            idempotency,
            name,
            queue,
            priority,
            tags,
            timeout_ms,
            after,
            mut job,
        } = submission;
        if let Some(earlier) = self.state.receipts.find(&idempotency, self.now)? {
            return Ok(Reply::Submitted(earlier));
        }
        if self.state.load().applications() >= APPLICATIONS_MAX {
            return Err(Rejection::TooManyApplications {
                queue: self.state.queues[ROOT].name.clone(),
                limit: APPLICATIONS_MAX,
            });
        }
        if let Some(&application) = after.iter().find(|&&id| self.state.application(id).is_none()) {
            return Err(Rejection::UnknownPrerequisite { application });
        }
        let (tree, leaf) = self.route(&caller, &name, queue)?;
        let settings = &tree[leaf].settings;
        job.resources = job.resources.map(|resource, amount| {
            tree.policy
                .round_up_to
                .get(resource)
                .map_or(amount, |&step| amount.next_multiple_of(step))
        });
        if job.selector.labels.is_empty() {
            job.selector.labels.extend(settings.default_label.clone());
        }
        self.admit(&tree, leaf, Applicant { caller: &caller, job: &job, from: None })?;

        let cluster = self.state.cluster().ok_or(Rejection::NotFounded)?;
        self.state.ledger.tally.submitted += 1;
        let id = ApplicationId { cluster, sequence: self.state.ledger.tally.submitted };
        let application = Application {
            id,
            user: caller.user,
            name,
            queue: tree[leaf].name.clone(),
            priority: priority.unwrap_or(settings.default_priority).min(tree.policy.max_priority),
            tags,
            job: Job::new(job),
            after: after.clone(),
            submitted_at: self.now,
            ready_at: self.now,
            progress_at: self.now,
            started_at: None,
            expires_at: settings.expiry(self.now, timeout_ms.or(settings.default_lifetime_ms)),
            hold: None,
            abort: None,
            outcome: None,
            containers: 0,
            preempting: 0,
            preempted: 0,
            preempted_ms: 0,
            revision: self.index,
            meter: Default::default(),
        };
        self.put_queues(tree);
        self.state.indexes.application(Sign::Enter, &application);
        self.state.applications.insert(id, Arc::new(application));
        self.state.receipts.remember(idempotency, id, self.now);
        self.emit(EventKind::ApplicationSubmitted(id));
        self.changes.insert(Change::Application(id));
        for prerequisite in after {
            let [this, that] = [id, prerequisite].map(|id| &self.state.applications[&id]);
            if this.is_active() && that.outcome.is_some() {
                self.on_prerequisite_ended(id, prerequisite);
            }
        }
        self.finish_if_done(id);
        Ok(Reply::Submitted(id))
    }

    /// The leaf, in a tree that is not the state's yet if the leaf is new.
    fn route(
        &self,
        caller: &Caller,
        name: &str,
        asked: Option<heddle_api::QueueName>,
    ) -> Result<(Arc<QueueTree>, QueueId), Rejection> {
        let tree = &self.state.queues;
        match tree.route(caller, name, asked.as_ref())? {
            Route::To(leaf) => Ok((tree.clone(), leaf)),
            Route::ToNew(name) => {
                let created = tree.created.iter().chain([&name]).cloned().collect();
                let grown =
                    QueueTree::new(tree.config.clone(), created).map_err(Rejection::Invalid)?;
                let leaf = grown.get(name.as_str()).filter(|&id| grown[id].is_leaf());
                Ok((Arc::new(grown), leaf.ok_or(Rejection::NotALeaf { queue: name })?))
            }
        }
    }
}
