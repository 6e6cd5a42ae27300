//! Applies users' requests for services. Each request is atomic.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::{
    ApplicationId, ComponentName, FinalStatus, Invalid, Resources, ServiceId, ServiceState,
};

use super::ApplyContext;
use super::service_admission::Admission;
use crate::*;

impl Service {
    pub(super) fn state_rejection(&self, why: impl Into<String>) -> Rejection {
        Rejection::ServiceState { service: self.id.clone(), why: why.into() }
    }

    pub fn require_component(&self, name: &ComponentName) -> Result<&ComponentSpec, Rejection> {
        let unknown =
            || Rejection::Invalid(Invalid(format!("{} has no component {name}", self.id)));
        self.spec.component(name).ok_or_else(unknown)
    }
}

impl ApplyContext<'_> {
    pub(super) fn on_service_command(
        &mut self,
        id: &ServiceId,
        caller: Caller,
        command: ServiceCommand,
    ) -> Result<(), Rejection> {
        let before = self.state.services.get(id).map(|service| service.revision);
        self.apply_service_command(id, caller, command)?;
        if self.state.services.get(id).map(|service| service.revision) != before {
            let index = self.index;
            self.change_service(id, |service| service.generation = index);
        }
        Ok(())
    }

    fn apply_service_command(
        &mut self,
        id: &ServiceId,
        caller: Caller,
        command: ServiceCommand,
    ) -> Result<(), Rejection> {
        if let ServiceCommand::Create { spec, .. } | ServiceCommand::Upgrade { spec, .. } = &command
            && caller.user == id.user
        {
            self.state
                .check_secrets(spec.components.iter().map(|it| &it.recipe.launch), &caller)?;
        }
        if let ServiceCommand::Create { spec, origin, start } = command {
            return self.create_service(id, caller, spec, origin, start);
        }
        let service = self.state.check_service_command(id, &caller, &command)?.clone();
        match command {
            ServiceCommand::Create { .. } => unreachable!("it has been dealt with"),
            ServiceCommand::Start { force } => self.start_service(service, caller, force)?,
            ServiceCommand::Stop if service.halt.is_some() => {
                return Err(Rejection::AlreadyStopped { service: id.clone() });
            }
            ServiceCommand::Stop => self.halt_service(id, format!("Stopped by {}.", caller.user)),
            ServiceCommand::Kill => {
                self.halt_service(id, format!("Killed by {}.", caller.user));
                let containers = service.instances.values().filter_map(|it| it.container);
                containers.for_each(|it| self.stop_container(it, StopCause::KilledWithoutGrace));
            }
            ServiceCommand::Delete => {
                self.halt_service(id, format!("Deleted by {}.", caller.user));
                self.change_service_in_registry(id, |service| service.is_deleted = true);
            }
            ServiceCommand::Restart(None) if service.halt.is_some() => {
                self.start_service(service, caller, false)?
            }
            ServiceCommand::Restart(only) => {
                only.as_ref().map(|name| service.require_component(name)).transpose()?;
                service
                    .running_application()
                    .ok_or_else(|| service.state_rejection("is not running"))?;
                let index = self.index;
                self.change_service(id, |service| {
                    let all = service.components.iter_mut();
                    let chosen =
                        all.filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name));
                    chosen.for_each(|(_, component)| component.restart_index = index);
                });
            }
            ServiceCommand::Flex(counts) => self.flex(&service, counts)?,
            ServiceCommand::Decommission(names) => self.decommission(&service, names)?,
            ServiceCommand::Expire { after_ms } => {
                let application = service
                    .running_application()
                    .ok_or_else(|| service.state_rejection("is not running"))?;
                let age_ms = self.now - self.state.applications[&application].submitted_at;
                let timeout_ms = Some(Some(age_ms.saturating_add(after_ms)));
                self.on_update(
                    application,
                    &caller,
                    ApplicationUpdate { timeout_ms, ..ApplicationUpdate::default() },
                )?;
            }
            ServiceCommand::Upgrade { spec, mode, force, canaries } => {
                let acls = spec.acls.clone();
                self.upgrade(service, spec, mode, force, canaries)?;
                self.set_service_acls(id, acls);
            }
            ServiceCommand::Promote => self.promote(&service)?,
            ServiceCommand::RollBack { version, force } => {
                self.on_roll_back(service, &caller, version, force)?
            }
            ServiceCommand::AbandonVolumes(name) => self.abandon_volumes(&service, &name)?,
            ServiceCommand::DeleteVolumes { instance, abandoned } => {
                self.delete_volumes(&service, &instance, abandoned)?
            }
            ServiceCommand::Choose { components, instances } => {
                self.select_for_upgrade(&service, components, instances)?
            }
            ServiceCommand::CancelUpgrade => {
                service
                    .upgrade
                    .as_ref()
                    .ok_or_else(|| service.state_rejection("is not being upgraded"))?;
                self.roll_back(id, format!("{} cancelled it.", caller.user));
            }
        }
        Ok(())
    }

    fn set_service_acls(&mut self, id: &ServiceId, acls: Option<Arc<ApplicationAcls>>) {
        if self.state.services[id].acls == acls {
            return;
        }
        if let Some(application) = self.state.services[id].running_application() {
            self.application_mut(application).acls = acls.clone();
        }
        self.change_service_in_registry(id, |service| service.acls = acls);
    }

    fn create_service(
        &mut self,
        id: &ServiceId,
        caller: Caller,
        spec: Arc<ServiceSpec>,
        origin: ServiceOrigin,
        start: bool,
    ) -> Result<(), Rejection> {
        let (is_system, is_file) =
            (origin != ServiceOrigin::User, matches!(origin, ServiceOrigin::File { .. }));
        let owner = match origin {
            ServiceOrigin::User => caller.clone(),
            ServiceOrigin::Admin { groups } | ServiceOrigin::File { groups } => {
                caller.require_admin()?;
                Caller { user: id.user.clone(), groups, admin: false, master_of: None }
            }
        };
        let earlier = self.state.services.get(id);
        if is_file && earlier.is_some_and(|it| it.is_system) {
            return Ok(());
        }
        self.state.check_new_service(id, &caller, is_system)?;
        let saved = Halt {
            state: ServiceState::Stopped,
            reason: "It has been saved, and not started.".into(),
        };
        let mut service = Service {
            id: id.clone(),
            owner,
            is_system,
            spec: spec.clone(),
            spec_index: self.index,
            application: None,
            halt: (!start).then_some(saved),
            is_deleted: false,
            components: BTreeMap::new(),
            // Keep a deleted service's containers on record, so that none runs beside the new ones.
            instances: earlier.map(|it| it.instances.clone()).unwrap_or_default(),
            orphans: earlier.map(|it| it.orphans.clone()).unwrap_or_default(),
            ignores_old_orphans: false,
            upgrade: None,
            rollback_reason: None,
            is_flexing: false,
            asks_made: 0,
            generation: self.index,
            registry_index: self.index,
            revision: self.index,
            volumes: earlier.map(|it| it.volumes.clone()).unwrap_or_default(),
            earlier_specs: Vec::new(),
            probation: None,
            last_queue: None,
            acls: spec.acls.clone(),
        };
        service.replace_spec(spec, self.index);
        // A service from a file is stored without admission, and starts once SYSTEM admits it.
        let admission = (start && !is_file)
            .then(|| self.state.check_service_admission(&service))
            .transpose()?;
        let bytes = service.instance_bytes();
        let earlier = self.state.services.insert(id.clone(), Arc::new(service));
        self.state.indexes.services.replace_bytes(
            &id.user,
            earlier.map_or(0, |it| it.instance_bytes()),
            bytes,
        );
        self.changes.insert(Change::Service(id.clone()));
        admission.into_iter().for_each(|admission| self.submit_service(id, admission));
        Ok(())
    }

    fn start_service(
        &mut self,
        mut service: Service,
        caller: Caller,
        force: bool,
    ) -> Result<(), Rejection> {
        if service.forward_upgrade().is_some() {
            return self.finalize_upgrade(&service);
        }
        if service.running_application().is_none() {
            if !service.is_system && caller.user == service.id.user {
                service.owner = caller;
            }
            let admission = self.state.check_service_admission(&service)?;
            self.submit_service(&service.id, admission);
        }
        self.change_service(&service.id, |it| it.ignores_old_orphans |= force);
        Ok(())
    }

    pub(super) fn submit_service(&mut self, id: &ServiceId, (tree, leaf): Admission) {
        let (service, now) = (self.state.services[id].clone(), self.now);
        let (queue, lifetime_ms) = (&tree[leaf], service.spec.lifetime_ms);
        // The first ask is empty, because each instance gets an ask of its own.
        let empty_ask = AskSpec {
            tasks: 0,
            resources: Resources::default(),
            ..AskSpec::new(ContainerRole::Instance, Default::default())
        };
        let application = Application {
            service: Some(id.clone()),
            acls: service.acls.clone(),
            owner_groups: if self.state.has_service_format() {
                service.owner.groups.clone()
            } else {
                Vec::new()
            },
            priority: queue.settings.default_priority.min(tree.policy.max_priority),
            // YARN's tools find a service's application by this tag.
            tags: vec![format!("name: {}", id.name)],
            expires_at: match service.is_system {
                true => lifetime_ms.map(|ms| now.saturating_add(ms)),
                false => {
                    queue.settings.expiry(now, lifetime_ms.or(queue.settings.default_lifetime_ms))
                }
            },
            ..self.new_application(
                None,
                id.user.clone(),
                id.name.to_string(),
                queue.name.clone(),
                empty_ask,
            )
        };
        let application = self.add_application(tree, application);
        self.change_service(id, |service| {
            (service.application, service.halt, service.rollback_reason) =
                (Some(application), None, None);
            for component in service.components.values_mut() {
                (component.failures, component.unhealthy_since) = Default::default();
            }
        });
    }

    pub(super) fn halt_service(&mut self, id: &ServiceId, reason: String) {
        match self.state.services[id].running_application() {
            Some(application) => {
                self.end_application(application, Ending::killed(reason));
            }
            None => self.change_service(id, |service| {
                service.halt.get_or_insert(Halt { state: ServiceState::Stopped, reason });
            }),
        }
    }

    /// Halts the service of an application that is ending, whatever the cause. The service stays
    /// halted until it is started again.
    pub(super) fn on_service_ending(&mut self, application: ApplicationId, ending: &Ending) {
        let Some(id) = self.state.applications[&application].service.clone() else { return };
        let state = match ending.status {
            FinalStatus::Succeeded => ServiceState::Succeeded,
            FinalStatus::Killed => ServiceState::Stopped,
            _ => ServiceState::Failed,
        };
        let queue = self
            .state
            .has_service_format()
            .then(|| self.state.applications[&application].queue.clone());
        self.change_service_in_registry(&id, |service| {
            service.halt = Some(Halt { state, reason: ending.reason.clone() });
            (service.upgrade, service.probation, service.is_flexing, service.last_queue) =
                (None, None, false, queue);
            let placed = service.instances.unqueued().filter(|(_, it)| it.container.is_some());
            service.instances = placed
                .map(|(name, it)| (name.clone(), Instance { successor: None, ..it.clone() }))
                .collect();
        });
    }

    /// Changes a service and sets its revision. All changes to services must go through here.
    pub(super) fn change_service<T>(
        &mut self,
        id: &ServiceId,
        change: impl FnOnce(&mut Service) -> T,
    ) -> T {
        let service = Arc::make_mut(self.state.services.get_mut(id).expect("the service exists"));
        service.revision = self.index;
        self.changes.insert(Change::Service(id.clone()));
        let (before, result) = (service.instance_bytes(), change(service));
        self.state.indexes.services.replace_bytes(&id.user, before, service.instance_bytes());
        result
    }

    /// Changes a service in a way that the registry shows, and advances its `registry_index`.
    pub(super) fn change_service_in_registry(
        &mut self,
        id: &ServiceId,
        change: impl FnOnce(&mut Service),
    ) {
        let index = self.index;
        self.change_service(id, |service| {
            service.registry_index = index;
            change(service);
        });
    }
}
