//! Admission checks for applications, and changes to an application's queue, priority, timeout or
//! hold.

use heddle_api::{ApplicationId, UserName};

use super::ApplyContext;
use super::holds::check_may_hold;
use crate::load::IndexUpdate;
use crate::outbox::LATER_EVENTS_FORMAT;
use crate::queue::QueueChoice;
use crate::*;

/// The most applications that have not ended, in the whole cluster.
const APPLICATIONS_MAX: u64 = 1_000_000;

impl QueueTree {
    /// Applies the cluster's resource rounding and the default label of `leaf` to `spec`.
    pub(crate) fn normalize_ask(&self, leaf: QueueId, spec: &mut AskSpec) {
        spec.resources = spec.resources.map(|resource, amount| {
            self.policy
                .round_up_to
                .get(resource)
                .map_or(amount, |&step| amount.next_multiple_of(step))
        });
        if !self.policy.count_vcores {
            spec.resources.vcores = 0;
        }
        if spec.selector.named_labels().next().is_none() && !spec.is_first_on_node {
            spec.selector.labels.extend(self[leaf].settings.default_label.clone());
        }
    }

    pub(super) fn check_ask(&self, leaf: QueueId, spec: &AskSpec) -> Result<(), Rejection> {
        let Queue { name, settings, .. } = &self[leaf];
        for (resource, &limit) in &settings.largest_task {
            let asked = spec.resources.amount(resource.as_str());
            if asked > limit {
                let (queue, resource) = (name.clone(), resource.clone());
                return Err(Rejection::TaskTooLarge { queue, resource, asked, limit });
            }
        }
        match settings
            .labels
            .as_ref()
            .filter(|_| !spec.is_first_on_node)
            .and_then(|open| spec.selector.named_labels().find(|it| !open.contains(*it)))
        {
            Some(label) => {
                Err(Rejection::LabelForbidden { queue: name.clone(), label: label.clone() })
            }
            None => Ok(()),
        }
    }
}

impl State {
    /// Checks that `caller` may add an application to `leaf`, and that no limit forbids it. If the
    /// application is being moved, `from` is the leaf that it is in now.
    pub(super) fn check_admission(
        &self,
        tree: &QueueTree,
        leaf: QueueId,
        caller: &Caller,
        from: Option<QueueId>,
    ) -> Result<(), Rejection> {
        if from.is_none() && self.load().applications() >= APPLICATIONS_MAX {
            return Err(Rejection::TooManyApplications {
                queue: tree[ROOT].name.clone(),
                limit: APPLICATIONS_MAX,
            });
        }
        if !tree.may_submit(leaf, caller) {
            return Err(Rejection::SubmitForbidden {
                user: caller.user.clone(),
                queue: tree[leaf].name.clone(),
            });
        }
        from.map_or_else(|| self.check_pending(tree, &caller.user), |_| Ok(()))?;
        // Report the highest stopped queue, since that is the one that has to be started.
        if let Some(stopped) = tree.path(leaf).filter(|&id| tree[id].settings.stopped).last() {
            return Err(Rejection::QueueStopped { queue: tree[stopped].name.clone() });
        }
        for Queue { name, settings, .. } in
            tree.path_not_shared_with(leaf, from).map(|id| &tree[id])
        {
            let count = self.queue_load(name).applications();
            if let Some(limit) = settings.max_applications.filter(|&limit| count >= limit) {
                return Err(Rejection::TooManyApplications { queue: name.clone(), limit });
            }
        }
        Ok(())
    }

    /// Enforces the per-user limits that keep one user from filling the servers' memory.
    fn check_pending(&self, tree: &QueueTree, user: &UserName) -> Result<(), Rejection> {
        let count = self.indexes.user_totals.get(user).map_or(0, Load::applications);
        check_user_limit(count, tree.policy.user_max_applications, "user_max_applications", user)?;
        self.check_pending_bytes(tree, user)
    }

    pub(super) fn check_pending_bytes(
        &self,
        tree: &QueueTree,
        user: &UserName,
    ) -> Result<(), Rejection> {
        let megabytes = self.pending_bytes_of(user) >> 20;
        check_user_limit(megabytes, tree.policy.user_max_pending_mb, "user_max_pending_mb", user)
    }

    /// Returns the application if `caller` owns it, is on its modify ACL or administers its queue.
    pub fn check_may_change(
        &self,
        id: ApplicationId,
        caller: &Caller,
    ) -> Result<&Application, Rejection> {
        let application =
            self.application(id).ok_or(Rejection::UnknownApplication { application: id })?;
        caller.master_of.map(|attempt| self.master_of(attempt)).transpose()?;
        let service = application.service.as_ref().and_then(|id| self.services.get(id));
        service.map(|service| service.require_admin_if_system(caller)).transpose()?;
        let (tree, owner) = (&self.queues, &application.user);
        // The queue of an application that has ended may be gone.
        let queue = tree.get(application.queue.as_str()).unwrap_or(ROOT);
        // Anyone can call anonymously, so everyone may change the anonymous user's applications.
        if *owner == caller.user
            || *owner == UserName::anonymous()
            || application.acls.as_ref().is_some_and(|acls| acls.modify.admits(caller))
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
}

impl ApplyContext<'_> {
    pub(super) fn on_update(
        &mut self,
        id: ApplicationId,
        caller: &Caller,
        update: ApplicationUpdate,
    ) -> Result<(), Rejection> {
        let application = self.state.check_may_change(id, caller)?;
        if !application.is_active() {
            return Err(Rejection::AlreadyEnded { application: id });
        }
        if update.is_on_hold == Some(true) {
            check_may_hold(application)?;
        }
        let (tree, from) = (self.state.queues.clone(), self.state.leaf_of(application));
        let leaf = match update.queue {
            Some(name) => tree
                .find(name.as_str())
                .filter(|&id| tree[id].is_leaf())
                .ok_or_else(|| tree.leaf_lookup_rejection(name))?,
            None => from,
        };
        if leaf != from {
            if tree.policy.rules_override && !tree.may_administer(leaf, caller) {
                let queue = tree[leaf].name.clone();
                let route = tree.route(caller, &application.name, Some(&queue))?;
                if !matches!(route, QueueChoice::Existing(to) if to == leaf) {
                    return Err(Rejection::MoveAgainstRules { user: caller.user.clone(), queue });
                }
            }
            self.state.check_admission(&tree, leaf, caller, Some(from))?;
            self.state.asks_of(application).try_for_each(|ask| tree.check_ask(leaf, &ask.spec))?;
            for (partition, used) in self.state.used_by_partition(application) {
                if let Some(full) =
                    self.state.queue_over_maximum(leaf, &partition, &used, Some(from))
                {
                    return Err(Rejection::MoveExceedsMaximum {
                        queue: tree[full].name.clone(),
                        used,
                    });
                }
            }
        }
        let priority =
            update.priority.map_or(application.priority, |it| it.min(tree.policy.max_priority));
        let has_changed = leaf != from || priority != application.priority;
        if has_changed {
            self.state.check_outbox_has_room(&tree[leaf].name)?;
        }
        let is_system =
            application.service.as_ref().is_some_and(|it| self.state.services[it].is_system);
        if leaf != from {
            self.state.update_partitions_of_application(IndexUpdate::Remove, id);
        }
        self.change_application(id, |application| {
            let lifetime = application.expires_at.map(|at| at - application.submitted_at);
            let lifetime = update.timeout_ms.unwrap_or(lifetime);
            application.expires_at = match is_system {
                true => lifetime.map(|ms| application.submitted_at.saturating_add(ms)),
                false => tree[leaf].settings.expiry(application.submitted_at, lifetime),
            };
            (application.queue, application.priority) = (tree[leaf].name.clone(), priority);
        });
        if leaf != from {
            self.state.update_partitions_of_application(IndexUpdate::Add, id);
        }
        if has_changed {
            self.emit(crate::OutboxEventKind::ApplicationUpdated(
                id,
                tree[leaf].name.clone(),
                priority,
            ));
        }
        if leaf != from && self.state.format() >= LATER_EVENTS_FORMAT {
            let running = self.state.running_containers(id.containers());
            for container in Vec::from_iter(running.map(|container| container.id)) {
                self.emit(crate::OutboxEventKind::ContainerMoved(container));
            }
        }
        for ask in self.asks_where(id, |_| true) {
            // A reservation was made under the old queue's guarantee, so a move drops it.
            self.change_ask(ask, |ask| drop(ask.reservation.take_if(|_| leaf != from)));
        }
        if let Some(is_on_hold) = update.is_on_hold {
            self.set_on_hold(id, is_on_hold);
        }
        Ok(())
    }
}

fn check_user_limit(
    amount: u64,
    limit: u64,
    setting: &'static str,
    user: &UserName,
) -> Result<(), Rejection> {
    (amount < limit).then_some(()).ok_or_else(|| Rejection::TooMuchPending {
        user: user.clone(),
        setting,
        limit,
    })
}
