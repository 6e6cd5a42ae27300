//! Applies the calls of application masters. Each call is atomic and safe to repeat.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_api::limits::ASKS_MAX;
use heddle_api::{
    ApplicationId, ApplicationState, AttemptId, ContainerId, FinalStatus, Invalid, LaunchSpec,
    NodeName, SecretUse,
};

use super::ApplyContext;
use crate::load::IndexUpdate;
use crate::outbox::LATER_EVENTS_FORMAT;
use crate::*;

impl State {
    /// Returns the master record, or rejects the call if `attempt` has ended. This check is what
    /// fences the master of an old attempt.
    pub fn master_of(&self, attempt: AttemptId) -> Result<&Master, Rejection> {
        let application = attempt.application;
        let master = self.application(application).and_then(|it| it.master.as_deref());
        let master = master.ok_or(Rejection::UnknownApplication { application })?;
        match master.attempts.iter().rev().find(|it| it.id == attempt).map(|it| &it.end) {
            Some(None) => Ok(master),
            end => {
                let reason = end
                    .and_then(Option::as_ref)
                    .map(|end| end.diagnostics.trim_end_matches('.').into());
                Err(Rejection::AttemptEnded { attempt, reason: reason.unwrap_or_default() })
            }
        }
    }

    pub fn registered_master_of(&self, attempt: AttemptId) -> Result<&Master, Rejection> {
        let master = self.master_of(attempt)?;
        master
            .attempt()
            .registration
            .as_ref()
            .map(|_| master)
            .ok_or(Rejection::NotRegistered { attempt })
    }
}

impl Master {
    /// True if an `allocate` call would change the state. A call that would not is kept out of the
    /// log.
    pub fn is_changed_by(
        &self,
        cursor: u64,
        progress: Option<f32>,
        update: Option<&AllocateUpdate>,
    ) -> Result<bool, Rejection> {
        if cursor > self.unread_events.end {
            return Err(Rejection::CursorAhead { cursor, latest: self.unread_events.end });
        }
        let last = self.attempt().last_call;
        match update.map(|update| update.call).filter(|&call| call != last) {
            Some(AllocateCallId { sequence, .. }) if sequence <= last.sequence => {
                Err(Rejection::OutOfSequence { sequence, last: last.sequence })
            }
            Some(_) => Ok(true),
            None => {
                Ok(cursor > self.unread_events.start
                    || progress.is_some_and(|it| it != self.progress))
            }
        }
    }
}

impl ApplyContext<'_> {
    pub(super) fn on_master_command(
        &mut self,
        attempt: AttemptId,
        command: MasterCommand,
    ) -> Result<(), Rejection> {
        let id = attempt.application;
        match command {
            MasterCommand::Register(_) => self.state.master_of(attempt)?,
            MasterCommand::Finish { status, .. } if self.has_finished(attempt, status) => {
                return Ok(());
            }
            _ => self.state.registered_master_of(attempt)?,
        };
        match command {
            MasterCommand::Register(contact) => {
                // The scheduler enforces the limits on running applications for managed masters. An
                // unmanaged master is never scheduled, so the limits are checked here.
                let application = &self.state.applications[&id];
                let (explainer, leaf) =
                    (Explainer::new(self.state, self.now), self.state.leaf_of(application));
                if let Some(obstacle) =
                    explainer.running_applications_obstacle(&application.ask, leaf)
                {
                    return Err(Rejection::RunningApplicationsLimit { why: obstacle.detail });
                }
                self.mark_started(id);
                self.record_registration(id, contact);
            }
            MasterCommand::Allocate { cursor, progress, update } => {
                self.on_allocate(attempt, cursor, progress, update)?
            }
            MasterCommand::Launch { container, spec } => self.on_launch(id, container, spec)?,
            MasterCommand::Stop(container) => {
                self.find_worker(id, container)?;
                self.stop_container(container, StopCause::ByMaster);
            }
            MasterCommand::Finish { status, diagnostics: reason, tracking_url } => {
                if let Some(registration) = &mut self.master_mut(id).attempt_mut().registration {
                    registration.final_tracking_url = tracking_url;
                }
                self.end_application(
                    id,
                    Ending { state: ApplicationState::Finished, status, reason },
                );
            }
        }
        Ok(())
    }

    /// Stores a master's address, and has the address published if it is new. A master can change
    /// its address without end, so a change is not published while the outbox is full. History then
    /// gets the address with the application's next event.
    fn record_registration(&mut self, id: ApplicationId, contact: MasterRegistration) {
        let earlier = self.master_mut(id).attempt_mut().registration.replace(contact.clone());
        let has_room =
            self.state.check_outbox_has_room(&self.state.applications[&id].queue).is_ok();
        let is_news = earlier.is_none_or(|earlier| earlier != contact && has_room);
        if is_news && self.state.format() >= LATER_EVENTS_FORMAT {
            self.emit(OutboxEventKind::MasterRegistered(id));
        }
    }

    fn has_finished(&self, attempt: AttemptId, status: FinalStatus) -> bool {
        let application =
            self.state.application(attempt.application).filter(|it| it.attempt() == attempt);
        let ending = application.and_then(|it| it.ending.as_ref());
        ending.is_some_and(|it| (it.state, it.status) == (ApplicationState::Finished, status))
    }

    fn on_allocate(
        &mut self,
        attempt: AttemptId,
        cursor: u64,
        progress: Option<f32>,
        update: Option<AllocateUpdate>,
    ) -> Result<(), Rejection> {
        let (id, master) = (attempt.application, self.state.master_of(attempt)?);
        master.is_changed_by(cursor, progress, update.as_ref())?;
        let read = master.unread_events.start..cursor.max(master.unread_events.start);
        if let Some(mut update) = update.filter(|it| it.call != master.attempt().last_call) {
            self.check_allocate_update(id, master, &mut update)?;
            self.apply_allocate_update(id, read.end, update);
        }
        let master = self.master_mut(id);
        (master.unread_events.start, master.progress) =
            (read.end, progress.unwrap_or(master.progress));
        read.for_each(|number| drop(self.state.master_events.remove(&(id, number))));
        Ok(())
    }

    fn check_allocate_update(
        &self,
        id: ApplicationId,
        master: &Master,
        update: &mut AllocateUpdate,
    ) -> Result<(), Rejection> {
        let (tree, leaf) = (self.state.queues(), self.state.leaf_of(&self.state.applications[&id]));
        update
            .asks
            .iter_mut()
            .chain(&mut update.set)
            .for_each(|spec| tree.normalize_ask(leaf, spec));
        let new_asks = update.asks.len() + self.count_new_asks(id, &update.set);
        if master.asks_open + new_asks > ASKS_MAX {
            return Err(Rejection::TooManyAsks { limit: ASKS_MAX });
        }
        if new_asks > 0 || update.set.iter().any(|spec| spec.tasks > 0 && spec.bytes() > 0) {
            self.state
                .check_pending_bytes(self.state.queues(), &self.state.applications[&id].user)?;
        }
        for &container in &update.releases {
            match self.find_worker(id, container) {
                // The container ended so long ago that its record is gone.
                Err(Rejection::UnknownContainer { .. }) => {}
                other => drop(other?),
            }
        }
        let mut specs = update.asks.iter().chain(&update.set);
        self.check_launches(id, specs.clone().filter_map(|spec| spec.launch.as_deref()))?;
        specs.try_for_each(|spec| tree.check_ask(leaf, spec))
    }

    fn apply_allocate_update(
        &mut self,
        id: ApplicationId,
        cursor: u64,
        AllocateUpdate { call, cancel, asks, releases, blacklist, set }: AllocateUpdate,
    ) {
        self.master_mut(id).attempt_mut().last_call = call;
        if !cancel.is_empty() {
            self.cancel_asks(id, |ask| {
                ask.spec.name.as_deref().is_some_and(|it| cancel.contains(it))
            });
        }
        blacklist.into_iter().for_each(|nodes| self.set_blacklist(id, nodes));
        self.set_asks(id, cursor, set);
        asks.into_iter().for_each(|spec| self.add_ask(id, spec));
        releases
            .into_iter()
            .for_each(|container| self.stop_container(container, StopCause::Released));
    }

    fn set_blacklist(&mut self, id: ApplicationId, nodes: BTreeSet<NodeName>) {
        let new = Blacklist { index: self.index, nodes: Arc::new(nodes) };
        let current = &mut self.master_mut(id).attempt_mut().blacklist;
        if current.nodes != new.nodes {
            *current = new;
            for ask in self.asks_where(id, |ask| ask.waiting() > 0) {
                self.change_ask(ask, |ask| ask.reservation = None);
            }
        }
    }

    pub(super) fn add_ask(&mut self, application: ApplicationId, spec: AskSpec) {
        let now = self.now;
        let master = self.master_mut(application);
        (master.asks_made, master.asks_open) = (master.asks_made + 1, master.asks_open + 1);
        let id = AskId { application, number: master.asks_made };

        let ask = Ask::new(id, spec, now);
        self.state.indexes.update_pending_bytes(
            IndexUpdate::Add,
            &self.state.applications[&application].user,
            &ask,
        );
        self.state.asks.insert(id, Arc::new(ask));
        self.change_ask(id, |ask| ask.ready_at = Some(now));
    }

    fn on_launch(
        &mut self,
        id: ApplicationId,
        container: ContainerId,
        spec: Arc<LaunchSpec>,
    ) -> Result<(), Rejection> {
        let refuse = |why| Err(Rejection::ContainerState { container, why });
        match self.find_worker(id, container)? {
            // This is a repeated call, which may well arrive after a short task has ended.
            Container { launched_index: Some(_), end: Some(_), .. } => return Ok(()),
            Container { launch: Some(same), .. } if *same == spec => return Ok(()),
            Container { launched_index: Some(_), .. } => {
                return refuse("runs something else already");
            }
            Container { end: Some(_), .. } => return refuse("has ended"),
            Container { node, .. }
                if let Some(ability) =
                    self.state.nodes[node].missing_ability(&spec.required_abilities()) =>
            {
                return Err(Rejection::NodeLacksAbility { node: node.clone(), ability });
            }
            _ => {}
        }
        self.check_launches(id, [&*spec])?;
        let index = self.index;
        self.change_container_order(container, |it| {
            (it.launch, it.launched_index) = (Some(spec), Some(index))
        });
        Ok(())
    }

    /// A master may give its containers only the files and the secrets that its own job has.
    fn check_launches<'a>(
        &self,
        id: ApplicationId,
        launches: impl IntoIterator<Item = &'a LaunchSpec>,
    ) -> Result<(), Rejection> {
        let files =
            self.state.applications[&id].ask.spec.launch.iter().flat_map(|master| &master.files);
        let shipped = LazyCell::new(|| {
            files.filter(|file| file.content.is_some()).map(|file| &*file.name).collect()
        });
        let Application { ask, delegate, master, .. } = &*self.state.applications[&id];
        // The owner runs an unmanaged master.
        let has_owners_rights = *delegate || master.as_ref().is_some_and(|it| it.spec.unmanaged);
        let is_given = |used: &&SecretUse| {
            has_owners_rights
                || ask
                    .spec
                    .launch
                    .iter()
                    .flat_map(|own| &own.secrets)
                    .any(|own| own.secret == used.secret)
        };
        for launch in launches {
            if !launch.master_files.is_empty() {
                launch.validate_master_files(&shipped).map_err(Rejection::Invalid)?;
            }
            if let Some(SecretUse { secret, .. }) =
                launch.secrets.iter().find(|used| !is_given(used))
            {
                return Err(Rejection::Invalid(Invalid(format!(
                    "secrets: {id} was not submitted with the secret {secret}"
                ))));
            }
            // A master could otherwise learn a password by naming a registry of its own.
            let has_same_login = |own: &Arc<LaunchSpec>| {
                let [its, theirs] = [&**own, launch].map(|it| it.image.as_ref()?.registry());
                own.image_login == launch.image_login && its == theirs
            };
            if let Some(login) = &launch.image_login
                && !has_owners_rights
                && !ask.spec.launch.as_ref().is_some_and(has_same_login)
            {
                return Err(Rejection::Invalid(Invalid(format!(
                    "image_login: {id} was not submitted with the login {login} for that registry"
                ))));
            }
        }
        Ok(())
    }

    fn find_worker(
        &self,
        application: ApplicationId,
        container: ContainerId,
    ) -> Result<&Container, Rejection> {
        let found = self.state.container(container);
        if container.application() != application
            || found.is_some_and(|it| it.role != ContainerRole::Worker)
        {
            return Err(Rejection::NotMastersContainer { container, application });
        }
        found.ok_or(Rejection::UnknownContainer { container })
    }
}
