//! What users want of services. Each order is carried out whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::limits::{INSTANCES_MAX, SERVICES_MAX, USER_SERVICES_MAX};
use heddle_api::{
    ApplicationId, ComponentName, FinalStatus, InstanceName, Invalid, QueueName, Resources,
    RestartPolicy, ServiceId, ServiceState, UserName, within,
};

use super::Step;
use crate::*;

/// A leaf, in a tree that is not the state's yet if the leaf is new.
type Admission = (Arc<QueueTree>, QueueId);

impl State {
    /// The service, if `caller` may change it.
    pub fn changeable_service(
        &self,
        id: &ServiceId,
        caller: &Caller,
    ) -> Result<&Service, Rejection> {
        let service =
            self.service(id).ok_or_else(|| Rejection::UnknownService { service: id.clone() })?;
        service.check_system(caller)?;
        match caller.admin || id.user == caller.user || id.user == UserName::anonymous() {
            true => Ok(service),
            false => {
                Err(Rejection::ServiceForbidden { user: caller.user.clone(), service: id.clone() })
            }
        }
    }

    /// Where its application would go, if it were started now.
    pub(crate) fn admit_service(&self, service: &Service) -> Result<Admission, Rejection> {
        let (spec, mut owner) = (&service.spec, service.owner.clone());
        let (tree, leaf) = match service.is_system {
            true => {
                let tree = self.queues.clone();
                let leaf = tree.get(QueueName::system().as_str()).filter(|&id| tree[id].is_leaf());
                let leaf = leaf.ok_or(Rejection::NoSystemQueue)?;
                // Until SYSTEM's list names someone, the admin's naming of an owner stands for it.
                owner.admin =
                    tree[leaf].settings.submit.as_ref().is_none_or(|it| *it == Acl::default());
                (tree, leaf)
            }
            false => self.route(&owner, spec.name.as_str(), spec.queue.clone())?,
        };
        self.admit(&tree, leaf, &owner, None)?;
        self.check_outbox_has_room(&tree[leaf].name)?;
        tree.check_components(leaf, spec).map(|()| (tree, leaf))
    }
}

impl QueueTree {
    pub(super) fn check_components(
        &self,
        leaf: QueueId,
        spec: &ServiceSpec,
    ) -> Result<(), Rejection> {
        spec.components.iter().map(State::plain_shape).try_for_each(|mut shape| {
            self.adjust(leaf, &mut shape);
            self.check_ask(leaf, &shape)
        })
    }
}

impl Service {
    pub(super) fn check_system(&self, caller: &Caller) -> Result<(), Rejection> {
        match self.is_system && !caller.admin {
            true => Err(Rejection::SystemService {
                user: caller.user.clone(),
                service: self.id.clone(),
            }),
            false => Ok(()),
        }
    }

    pub(super) fn refuse(&self, why: impl Into<String>) -> Rejection {
        Rejection::ServiceState { service: self.id.clone(), why: why.into() }
    }

    pub fn known(&self, name: &ComponentName) -> Result<&ComponentSpec, Rejection> {
        let unknown =
            || Rejection::Invalid(Invalid(format!("{} has no component {name}", self.id)));
        self.spec.component(name).ok_or_else(unknown)
    }

    /// With those that an upgrade is going to set.
    pub(super) fn check_counts(
        &self,
        counts: &BTreeMap<ComponentName, u32>,
    ) -> Result<(), Rejection> {
        let pending = |name| self.advancing().and_then(|upgrade| upgrade.counts.get(name).copied());
        let each = self
            .components
            .iter()
            .filter_map(|(name, it)| counts.get(name).copied().or(it.count.max(pending(name))));
        within("a service's instances", each.map(u64::from).sum(), 0..=INSTANCES_MAX.into())
            .map_err(Rejection::Invalid)
    }

    pub(super) fn set_counts(&mut self, counts: BTreeMap<ComponentName, u32>) {
        for (name, count) in counts {
            self.is_flexing = self.halt.is_none();
            self.components.entry(name).and_modify(|it| it.count = Some(count));
        }
    }

    fn check_flexible(&self, name: &ComponentName) -> Result<(), Rejection> {
        let why = match self.known(name)? {
            ComponentSpec { count: None, .. } => "it has an instance on every node".into(),
            ComponentSpec { restart: RestartPolicy::Always, .. } => return Ok(()),
            ComponentSpec { restart, .. } => format!("its restart_policy is {restart}"),
        };
        Err(Rejection::Invalid(Invalid(format!("component {name} cannot be flexed: {why}"))))
    }
}

impl Step<'_> {
    pub(super) fn on_service_order(
        &mut self,
        id: &ServiceId,
        caller: Caller,
        idempotency: Option<Idempotency>,
        order: ServiceOrder,
    ) -> Result<(), Rejection> {
        if let Some(asked) = &idempotency
            && self.state.receipts.find(asked, self.now)?.is_some()
        {
            return Ok(());
        }
        let before = self.state.services.get(id).map(|service| service.revision);
        self.obey(id, caller, order)?;
        if self.state.services.get(id).map(|service| service.revision) != before {
            let index = self.index;
            self.change_service(id, |service| service.generation = index);
        }
        idempotency
            .into_iter()
            .for_each(|asked| self.state.receipts.remember(asked, None, self.now));
        Ok(())
    }

    fn obey(
        &mut self,
        id: &ServiceId,
        caller: Caller,
        order: ServiceOrder,
    ) -> Result<(), Rejection> {
        if let ServiceOrder::Create { spec, origin, start } = order {
            return self.create(id, caller, spec, origin, start);
        }
        let service = self.state.changeable_service(id, &caller)?.clone();
        match order {
            ServiceOrder::Create { .. } => unreachable!("it has been dealt with"),
            ServiceOrder::Start { force } => self.start(service, caller, force)?,
            ServiceOrder::Stop if service.halt.is_some() => {
                return Err(Rejection::AlreadyStopped { service: id.clone() });
            }
            ServiceOrder::Stop => self.halt(id, format!("Stopped by {}.", caller.user)),
            ServiceOrder::Kill => {
                self.halt(id, format!("Killed by {}.", caller.user));
                let containers = service.instances.values().filter_map(|it| it.container);
                containers.for_each(|it| self.stop_container(it, StopCause::Hurried));
            }
            ServiceOrder::Delete => {
                self.halt(id, format!("Deleted by {}.", caller.user));
                self.relist(id, |service| service.is_deleted = true);
            }
            ServiceOrder::Restart(None) if service.halt.is_some() => {
                self.start(service, caller, false)?
            }
            ServiceOrder::Restart(only) => {
                only.as_ref().map(|name| service.known(name)).transpose()?;
                service.running_as().ok_or_else(|| service.refuse("is not running"))?;
                let index = self.index;
                self.change_service(id, |service| {
                    let all = service.components.iter_mut();
                    let chosen =
                        all.filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name));
                    chosen.for_each(|(_, component)| component.restart_index = index);
                });
            }
            ServiceOrder::Flex(counts) => self.flex(&service, counts)?,
            ServiceOrder::Decommission(names) => self.decommission(&service, names)?,
            ServiceOrder::Expire { after_ms } => {
                let application =
                    service.running_as().ok_or_else(|| service.refuse("is not running"))?;
                let age_ms = self.now - self.state.applications[&application].submitted_at;
                let timeout_ms = Some(Some(age_ms.saturating_add(after_ms)));
                self.on_update(application, &caller, Update { timeout_ms, ..Update::default() })?;
            }
            ServiceOrder::Upgrade { spec, mode, force } => {
                self.upgrade(service, spec, mode, force)?
            }
            ServiceOrder::Choose { components, instances } => {
                self.choose(&service, components, instances)?
            }
            ServiceOrder::CancelUpgrade => {
                service.upgrade.as_ref().ok_or_else(|| service.refuse("is not being upgraded"))?;
                self.roll_back(id, format!("{} cancelled it.", caller.user));
            }
        }
        Ok(())
    }

    fn create(
        &mut self,
        id: &ServiceId,
        caller: Caller,
        spec: Arc<ServiceSpec>,
        origin: Origin,
        start: bool,
    ) -> Result<(), Rejection> {
        let (is_system, is_file) = (origin != Origin::User, matches!(origin, Origin::File { .. }));
        let owner = match origin {
            Origin::User => caller.clone(),
            Origin::Admin { groups } | Origin::File { groups } => {
                caller.require_admin()?;
                Caller { user: id.user.clone(), groups, admin: false, master_of: None }
            }
        };
        let earlier = self.state.services.get(id);
        match earlier {
            Some(earlier) if is_file && earlier.is_system => return Ok(()),
            Some(earlier) => {
                earlier.check_system(&caller)?;
                if !earlier.is_deleted {
                    return Err(Rejection::ServiceNameTaken { service: id.clone() });
                }
            }
            None if is_system => {}
            None if self.state.services.len() >= SERVICES_MAX => {
                return Err(Rejection::TooManyServices {
                    whose: "the cluster".into(),
                    limit: SERVICES_MAX,
                });
            }
            None if self.state.services(..).filter(|it| it.id.user == id.user).count()
                >= USER_SERVICES_MAX =>
            {
                return Err(Rejection::TooManyServices {
                    whose: id.user.to_string(),
                    limit: USER_SERVICES_MAX,
                });
            }
            None => {}
        }
        // The admin calls a system service by its name alone.
        let is_namesake = |it: &&Service| {
            it.id.name == id.name && (it.is_system || (is_system && it.id.user == caller.user))
        };
        if let Some(other) = self.state.services(..).take_while(|_| caller.admin).find(is_namesake)
        {
            return Err(Rejection::ServiceNameTaken { service: other.id.clone() });
        }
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
            // What is left of a deleted service must not run beside the new one.
            instances: earlier.map(|it| it.instances.clone()).unwrap_or_default(),
            strays: earlier.map(|it| it.strays.clone()).unwrap_or_default(),
            is_forced: false,
            upgrade: None,
            setback: None,
            is_flexing: false,
            asks_made: 0,
            generation: self.index,
            registry_index: self.index,
            revision: self.index,
        };
        service.replace_spec(spec, self.index);
        // A file's service is kept even so, and starts when SYSTEM will have it.
        let admission =
            (start && !is_file).then(|| self.state.admit_service(&service)).transpose()?;
        self.state.services.insert(id.clone(), Arc::new(service));
        self.changes.insert(Change::Service(id.clone()));
        admission.into_iter().for_each(|admission| self.submit_service(id, admission));
        Ok(())
    }

    fn start(
        &mut self,
        mut service: Service,
        caller: Caller,
        force: bool,
    ) -> Result<(), Rejection> {
        if service.advancing().is_some() {
            return self.finalize(&service);
        }
        if service.running_as().is_none() {
            if !service.is_system && caller.user == service.id.user {
                service.owner = caller;
            }
            let admission = self.state.admit_service(&service)?;
            self.submit_service(&service.id, admission);
        }
        self.change_service(&service.id, |it| it.is_forced |= force);
        Ok(())
    }

    pub(super) fn submit_service(&mut self, id: &ServiceId, (tree, leaf): Admission) {
        let (service, now) = (self.state.services[id].clone(), self.now);
        let (queue, lifetime_ms) = (&tree[leaf], service.spec.lifetime_ms);
        // Its instances make asks of their own.
        let nothing = AskSpec {
            tasks: 0,
            resources: Resources::default(),
            ..AskSpec::new(Role::Instance, Default::default())
        };
        let application = Application {
            service: Some(id.clone()),
            priority: queue.settings.default_priority.min(tree.policy.max_priority),
            // YARN's tools find a service's application by this.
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
                nothing,
            )
        };
        let application = self.add_application(tree, application);
        self.change_service(id, |service| {
            (service.application, service.halt, service.setback) = (Some(application), None, None);
            for component in service.components.values_mut() {
                (component.failures, component.ailing_since) = Default::default();
            }
        });
    }

    pub(super) fn halt(&mut self, id: &ServiceId, reason: String) {
        match self.state.services[id].running_as() {
            Some(application) => {
                self.end_early(application, Ending::killed(reason));
                self.finish_if_done(application);
            }
            None => self.change_service(id, |service| {
                service.halt.get_or_insert(Halt { state: ServiceState::Stopped, reason });
            }),
        }
    }

    /// Whatever ends its application ends the service, until it is started again.
    pub(super) fn on_service_ending(&mut self, application: ApplicationId, ending: &Ending) {
        let Some(id) = self.state.applications[&application].service.clone() else { return };
        let state = match ending.status {
            FinalStatus::Succeeded => ServiceState::Succeeded,
            FinalStatus::Killed => ServiceState::Stopped,
            _ => ServiceState::Failed,
        };
        self.relist(&id, |service| {
            service.halt = Some(Halt { state, reason: ending.reason.clone() });
            (service.upgrade, service.is_flexing) = (None, false);
            let placed =
                service.instances.clone().into_iter().filter(|(_, it)| it.container.is_some());
            service.instances = placed.collect();
        });
    }

    fn flex(
        &mut self,
        service: &Service,
        counts: BTreeMap<ComponentName, u32>,
    ) -> Result<(), Rejection> {
        counts.keys().try_for_each(|name| service.check_flexible(name))?;
        service.check_counts(&counts)?;
        self.change_service(&service.id, |service| {
            for upgrade in service.upgrade.iter_mut() {
                upgrade.counts.retain(|name, _| !counts.contains_key(name));
            }
            service.set_counts(counts);
        });
        Ok(())
    }

    fn decommission(
        &mut self,
        service: &Service,
        names: BTreeSet<InstanceName>,
    ) -> Result<(), Rejection> {
        let mut components = service.components.clone();
        for InstanceName { component: name, number } in &names {
            service.check_flexible(name)?;
            let component = components.get_mut(name).expect("it is known");
            if component.wants(*number) {
                component.count = component.count.map(|count| count - 1);
                component.decommissioned.insert(*number);
            } else if !component.decommissioned.contains(number) {
                return Err(Rejection::Invalid(Invalid(format!(
                    "{} has no instance {name}-{number}",
                    service.id
                ))));
            }
            let gone = component.decommissioned.len() as u32;
            within("the number of decommissioned instances", gone, 0..=INSTANCES_MAX)
                .map_err(Rejection::Invalid)?;
        }
        self.change_service(&service.id, |service| {
            (service.components, service.is_flexing) = (components, service.halt.is_none());
        });
        Ok(())
    }

    /// The only way in which a service changes.
    pub(super) fn change_service<T>(
        &mut self,
        id: &ServiceId,
        change: impl FnOnce(&mut Service) -> T,
    ) -> T {
        let service = Arc::make_mut(self.state.services.get_mut(id).expect("the service exists"));
        service.revision = self.index;
        self.changes.insert(Change::Service(id.clone()));
        change(service)
    }

    /// For a change that the registry shows.
    pub(super) fn relist(&mut self, id: &ServiceId, change: impl FnOnce(&mut Service)) {
        let index = self.index;
        self.change_service(id, |service| {
            service.registry_index = index;
            change(service);
        });
    }
}
