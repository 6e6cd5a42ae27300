//! Whether a queue takes an application, and changes to one that it has.

use heddle_api::{ApplicationId, UserName};

use super::Step;
use crate::queue::Route;
use crate::*;

pub(super) struct Applicant<'a> {
    pub caller: &'a Caller,
    pub job: &'a JobSpec,
    /// The leaf that it is in, if it is being moved.
    pub from: Option<QueueId>,
}

impl Step<'_> {
    pub(super) fn admit(
        &self,
        tree: &QueueTree,
        leaf: QueueId,
        applicant: Applicant<'_>,
    ) -> Result<(), Rejection> {
        let Applicant { caller, job, from } = applicant;
        let (queue, settings) = (tree[leaf].name.clone(), &tree[leaf].settings);
        if !tree.may_submit(leaf, caller) {
            return Err(Rejection::SubmitForbidden { user: caller.user.clone(), queue });
        }
        if settings.stopped {
            return Err(Rejection::QueueStopped { queue });
        }
        for (resource, &limit) in &settings.largest_task {
            let asked = job.resources.amount(resource.as_str());
            if asked > limit {
                return Err(Rejection::TaskTooLarge {
                    queue,
                    resource: resource.clone(),
                    asked,
                    limit,
                });
            }
        }
        let forbidden =
            settings.labels.as_ref().and_then(|it| job.selector.labels.difference(it).next());
        if let Some(label) = forbidden {
            return Err(Rejection::LabelForbidden { queue, label: label.clone() });
        }
        for Queue { name, settings, .. } in tree.path_below(leaf, from).map(|id| &tree[id]) {
            let count = self.state.queue_load(name).applications();
            if let Some(limit) = settings.max_applications.filter(|&limit| count >= limit) {
                return Err(Rejection::TooManyApplications { queue: name.clone(), limit });
            }
        }
        Ok(())
    }

    /// The application, if `caller` owns it or administers its queue.
    pub(super) fn changeable(
        &self,
        id: ApplicationId,
        caller: &Caller,
    ) -> Result<&Application, Rejection> {
        let application =
            self.state.application(id).ok_or(Rejection::UnknownApplication { application: id })?;
        let (tree, owner) = (&self.state.queues, &application.user);
        // The queue of an application that has ended may be gone.
        let queue = tree.get(application.queue.as_str()).unwrap_or(ROOT);
        // Anyone can be anonymous, so what is owned by that name is open to all.
        if *owner == caller.user
            || *owner == UserName::anonymous()
            || tree.may_administer(queue, caller)
        {
            return Ok(application);
        }
        Err(Rejection::ChangeForbidden {
            user: caller.user.clone(),
            application: id,
            owner: owner.clone(),
        })
    }

    pub(super) fn on_update(
        &mut self,
        id: ApplicationId,
        caller: &Caller,
        update: Update,
    ) -> Result<(), Rejection> {
        let application = self.changeable(id, caller)?;
        if !application.is_active() {
            return Err(Rejection::AlreadyEnded { application: id });
        }
        let (tree, from) = (self.state.queues.clone(), self.state.leaf_of(application));
        let leaf = match update.queue {
            Some(name) => tree
                .find(name.as_str())
                .filter(|&id| tree[id].is_leaf())
                .ok_or_else(|| tree.why_no_leaf(name))?,
            None => from,
        };
        if leaf != from {
            if tree.policy.rules_override && !tree.may_administer(leaf, caller) {
                let queue = tree[leaf].name.clone();
                let route = tree.route(caller, &application.name, Some(&queue))?;
                if !matches!(route, Route::To(to) if to == leaf) {
                    return Err(Rejection::MoveAgainstRules { user: caller.user.clone(), queue });
                }
            }
            self.admit(
                &tree,
                leaf,
                Applicant { caller, job: &application.job.spec, from: Some(from) },
            )?;
            let used = application.used();
            if let Some(full) =
                self.state.queue_over_maximum(leaf, &used, Some(from)).filter(|_| !used.is_zero())
            {
                return Err(Rejection::MoveExceedsMaximum { queue: tree[full].name.clone(), used });
            }
        }
        self.change_application(id, |application| {
            let lifetime = application.expires_at.map(|at| at - application.submitted_at);
            let lifetime = update.timeout_ms.unwrap_or(lifetime);
            application.expires_at = tree[leaf].settings.expiry(application.submitted_at, lifetime);
            if let Some(priority) = update.priority {
                application.priority = priority.min(tree.policy.max_priority);
            }
            if leaf != from {
                // What was claimed in the name of one queue's guarantee is not another's to keep.
                (application.queue, application.hold) = (tree[leaf].name.clone(), None);
            }
        });
        Ok(())
    }
}
