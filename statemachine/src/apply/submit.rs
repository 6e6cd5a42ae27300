//! Applies submissions, and issues application ids.

use std::sync::Arc;

use heddle_api::{Ability, ApplicationId, FinalStatus, LaunchSpec, QueueName, UserName};

use super::ApplyContext;
use super::gangs::GANG_FORMAT;
use super::kept_specs::KEPT_SPEC_FORMAT;
use crate::load::IndexUpdate;
use crate::queue::QueueChoice;
use crate::*;

/// The most ids that may be reserved and not yet submitted. Beyond this, the oldest is dropped.
const RESERVED_IDS_MAX: usize = 100_000;

impl ApplyContext<'_> {
    pub(super) fn on_submit(&mut self, submission: Submission) -> Result<CommandReply, Rejection> {
        let idempotency = submission.idempotency.clone();
        if let Some(earlier) = self.state.receipts.find(&idempotency, self.now)?.flatten() {
            return Ok(CommandReply::Submitted(earlier));
        }
        if let Some(id) = submission.id
            && self.is_repeated_submission(id, &submission.caller)?
        {
            return Ok(CommandReply::Submitted(id));
        }
        let id = self.add_submission(submission, None)?;
        self.record_receipt(idempotency, Some(id));
        Ok(CommandReply::Submitted(id))
    }

    pub(super) fn add_submission(
        &mut self,
        submission: Submission,
        scheduled: Option<ScheduledRun>,
    ) -> Result<ApplicationId, Rejection> {
        let Submission {
            caller,
            idempotency: _,
            id,
            name,
            queue,
            priority,
            tags,
            acls,
            timeout_ms,
            prerequisites: mut after,
            ask: mut spec,
            master,
            delegate,
            kept_spec,
            notify,
        } = submission;
        if let Some(&application) = after.iter().find(|&&id| self.state.application(id).is_none()) {
            return Err(Rejection::UnknownPrerequisite { application });
        }
        let (tree, leaf) = self.state.route(&caller, &name, queue)?;
        let settings = &tree[leaf].settings;
        tree.normalize_ask(leaf, &mut spec);
        self.state.check_admission(&tree, leaf, &caller, None)?;
        tree.check_ask(leaf, &spec)?;
        self.state.check_secrets(&spec.launch, &caller)?;
        self.state.check_outbox_has_room(&tree[leaf].name)?;

        let now = self.now;
        let status_of = |id: &ApplicationId| self.state.applications[id].final_status();
        after.retain(|id| status_of(id) != FinalStatus::Succeeded);
        let failed = after.iter().copied().find(|id| status_of(id) != FinalStatus::Undefined);
        if master.as_ref().is_some_and(|master| master.unmanaged) {
            spec.tasks = 0;
        }
        let is_gang = spec.gang && master.is_none() && self.state.format() >= GANG_FORMAT;
        spec.selector.abilities.extend(is_gang.then(Ability::gang));
        let mut plain = self.new_application(id, caller.user, name, tree[leaf].name.clone(), spec);
        plain.ask.gang = is_gang.then(Box::default);
        let application = Application {
            priority: priority.unwrap_or(settings.default_priority).min(tree.policy.max_priority),
            tags,
            acls,
            delegate,
            owner_groups: if self.state.has_service_format() { caller.groups } else { Vec::new() },
            master: master.map(|spec| Box::new(Master::new(spec, plain.id.attempt(1), now))),
            prerequisites: after,
            expires_at: settings.expiry(now, timeout_ms.or(settings.default_lifetime_ms)),
            time_limit_seconds: plain.ask.spec.launch.as_ref().and_then(|it| it.time_limit_seconds),
            kept_spec: kept_spec.filter(|_| self.state.format() >= KEPT_SPEC_FORMAT),
            notify,
            scheduled: scheduled.map(Box::new),
            ..plain
        };
        let id = self.add_application(tree, application);
        match failed {
            Some(prerequisite) => self.on_prerequisite_ended(id, prerequisite),
            None => self.make_ready_if_unblocked(id),
        }
        self.finish_if_done(id);
        Ok(id)
    }

    /// Builds an application with defaults for everything optional. It gets the next id if `id` is
    /// `None`.
    pub(super) fn new_application(
        &mut self,
        id: Option<ApplicationId>,
        user: UserName,
        name: String,
        queue: QueueName,
        ask: AskSpec,
    ) -> Application {
        let (id, now) = (id.unwrap_or_else(|| self.issue_id()), self.now);
        Application {
            id,
            user,
            name,
            queue,
            priority: 0,
            tags: Vec::new(),
            acls: None,
            ask: Ask::new(AskId::first_of(id), ask, now),
            master: None,
            service: None,
            prerequisites: Default::default(),
            submitted_at: now,
            started_at: None,
            expires_at: None,
            time_limit_seconds: None,
            ending: None,
            outcome: None,
            load: Load::default(),
            containers_allocated: 0,
            results: TaskResults::default(),
            preempted: PreemptionTotals::default(),
            revision: self.index,
            usage: CumulativeUsage::default(),
            usage_updated_at: now,
            is_held: false,
            requeue_at: None,
            delegate: false,
            owner_groups: Vec::new(),
            images: Vec::new(),
            peaks: Vec::new(),
            is_on_hold: false,
            kept_spec: None,
            notify: None,
            scheduled: None,
        }
    }

    /// Adds `application` to the state and installs `tree`, which must contain the application's
    /// queue.
    pub(super) fn add_application(
        &mut self,
        tree: Arc<QueueTree>,
        application: Application,
    ) -> ApplicationId {
        let id = application.id;
        if !Arc::ptr_eq(&tree, &self.state.queues) {
            self.state.queues = tree;
            self.changes.insert(Change::QueueCreated);
        }
        self.state.reserved_ids.remove(&id);
        self.state.metadata.counters.submitted += 1;
        self.state.indexes.update_application(IndexUpdate::Add, &application);
        self.state.indexes.update_pending_bytes(
            IndexUpdate::Add,
            &application.user,
            &application.ask,
        );
        self.state.applications.insert(id, Arc::new(application));
        self.emit(OutboxEventKind::ApplicationSubmitted(id));
        self.notify_ask_changed(AskId::first_of(id));
        id
    }

    pub(super) fn reserve_id(&mut self) -> ApplicationId {
        let id = self.issue_id();
        self.state.reserved_ids.insert(id);
        if self.state.reserved_ids.len() > RESERVED_IDS_MAX {
            self.state.reserved_ids.remove_min();
        }
        id
    }

    fn issue_id(&mut self) -> ApplicationId {
        self.state.metadata.last_application_sequence += 1;
        self.state.last_application_id().expect("it is founded")
    }

    /// Checks the id that a submission carries. Returns true if the caller has already submitted
    /// that application, and false if the id is reserved and unused.
    fn is_repeated_submission(
        &self,
        application: ApplicationId,
        caller: &Caller,
    ) -> Result<bool, Rejection> {
        match self.state.application(application) {
            Some(earlier) if earlier.user == caller.user => Ok(true),
            Some(_) => Err(Rejection::IdTaken { application }),
            None if self.state.reserved_ids.contains(&application) => Ok(false),
            None => Err(Rejection::IdNotReserved { application }),
        }
    }
}

impl State {
    pub(super) fn check_secrets<'a>(
        &self,
        launches: impl IntoIterator<Item = &'a Arc<LaunchSpec>>,
        caller: &Caller,
    ) -> Result<(), Rejection> {
        let mut secrets = launches.into_iter().flat_map(|launch| {
            launch.secrets.iter().map(|used| &used.secret).chain(&launch.image_login)
        });
        secrets.try_for_each(|it| self.usable_secret(it, &caller.user, &caller.groups).map(drop))
    }

    /// Applies the placement rules, and returns the chosen leaf with its tree. If the leaf is
    /// created on demand, the tree is a new one that is not yet in the state.
    pub(super) fn route(
        &self,
        caller: &Caller,
        name: &str,
        asked: Option<QueueName>,
    ) -> Result<(Arc<QueueTree>, QueueId), Rejection> {
        let tree = &self.queues;
        match tree.route(caller, name, asked.as_ref())? {
            QueueChoice::Existing(leaf) => Ok((tree.clone(), leaf)),
            QueueChoice::Create(name) => {
                let grown = tree.with_created(&name).map_err(Rejection::Invalid)?;
                let leaf = grown.get(name.as_str()).filter(|&id| grown[id].is_leaf());
                Ok((Arc::new(grown), leaf.ok_or(Rejection::NotALeaf { queue: name })?))
            }
        }
    }
}
