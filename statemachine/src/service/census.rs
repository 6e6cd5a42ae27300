//! Sets what a service has against what it should have.

use std::collections::BTreeMap;

use heddle_api::{ComponentState, NodeName, RestartPolicy, ServiceState};

use crate::*;

/// The numbers of the instances that a component should have, each with its node if it is tied to one.
pub(crate) type Roster = BTreeMap<u32, Option<NodeName>>;

/// Counts of one component's instances.
#[derive(Debug, Clone, Copy, Default)]
pub struct Census {
    pub wanted: usize,
    pub ready: usize,
    pub succeeded: usize,
    pub failed: usize,
    /// It is to be on every eligible node, and there is none.
    pub(crate) is_homeless: bool,
    /// Those that are to be removed or restarted.
    pub(crate) outgoing: usize,
    /// Those that an upgrade has yet to replace, and those that it is busy with.
    behind: usize,
    upgrading: usize,
}

impl Census {
    /// Whether those that depend on it may start.
    pub fn is_ready(&self) -> bool {
        self.ready + self.succeeded + self.failed == self.wanted && !self.is_homeless
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.succeeded + self.failed == self.wanted
    }

    pub fn is_stable(&self) -> bool {
        self.is_ready() && self.outgoing == 0
    }

    pub fn state(&self) -> ComponentState {
        match self {
            Self { upgrading: 1.., .. } => ComponentState::Upgrading,
            Self { behind: 1.., .. } => ComponentState::NeedsUpgrade,
            Self { failed: 1.., .. } if self.is_finished() => ComponentState::Failed,
            Self { succeeded: 1.., .. } if self.is_finished() => ComponentState::Succeeded,
            _ if self.is_stable() => ComponentState::Stable,
            _ => ComponentState::Flexing,
        }
    }
}

impl State {
    pub fn service_state(&self, service: &Service) -> ServiceState {
        let mut components = service.leading_spec().components.iter();
        match (&service.halt, &service.upgrade) {
            (Some(halt), _) => halt.state,
            _ if self.refusal_of(service).is_some() => ServiceState::Failed,
            _ if !self.has_begun(service) => ServiceState::Accepted,
            (_, Some(upgrade)) => match upgrade.mode {
                _ if upgrade.is_reverting => ServiceState::CancelUpgrading,
                UpgradeMode::Manual => ServiceState::Upgrading,
                UpgradeMode::AutoFinalize => ServiceState::UpgradingAutoFinalize,
                UpgradeMode::Express => ServiceState::ExpressUpgrading,
            },
            _ if components.all(|it| self.census(service, it).is_stable()) => ServiceState::Stable,
            _ if service.is_flexing => ServiceState::Flex,
            _ => ServiceState::Started,
        }
    }

    /// Why a system service has not been given its application, if it has not.
    pub fn refusal_of(&self, service: &Service) -> Option<Rejection> {
        let is_due = service.halt.is_none() && service.application.is_none();
        is_due.then(|| self.admit_service(service).err())?
    }

    pub fn census(&self, service: &Service, spec: &ComponentSpec) -> Census {
        let roster = self.roster(service, spec);
        let mut census = Census {
            wanted: roster.len(),
            is_homeless: spec.count.is_none() && roster.is_empty(),
            ..Census::default()
        };
        for (name, instance) in service.instances_of(&spec.name) {
            let is_wanted = roster.contains_key(&name.number);
            let is_to_restart =
                instance.run.as_ref().is_some_and(|it| service.is_to_restart(spec, it));
            let is_behind = service.is_behind(name, instance);
            let is_reverting = is_behind && instance.edition == Edition::Target;
            census.ready += usize::from(is_wanted && instance.is_ready());
            census.succeeded += usize::from(is_wanted && instance.outcome == Some(true));
            census.failed += usize::from(is_wanted && instance.outcome == Some(false));
            census.outgoing += usize::from(
                !is_wanted || is_to_restart || self.is_out_of_place(service, instance, spec),
            );
            census.behind += usize::from(is_behind);
            census.upgrading += usize::from(
                is_reverting || (service.is_chosen(name) && (is_behind || !instance.is_ready())),
            );
        }
        census
    }

    /// Whether it runs on a node that is being drained, or with an address that has changed since.
    pub(crate) fn is_out_of_place(
        &self,
        service: &Service,
        instance: &Instance,
        spec: &ComponentSpec,
    ) -> bool {
        let Some(Run { index, .. }) = instance.run else { return false };
        let has_moved = |Mention { instance: name, port }: &Mention| {
            let peer = service.instances.get(name).filter(|it| !port || it.is_ready());
            let address = peer.and_then(|peer| peer.address.as_ref());
            address.is_some_and(|it| it.host_index > index || (*port && it.ports_index > index))
        };
        let recipe = &service.spec_of(instance.edition)[&spec.name].recipe;
        spec.restart == RestartPolicy::Always
            && (self.is_on_drained_node(instance) || recipe.mentions.iter().any(has_moved))
    }

    pub(crate) fn is_on_drained_node(&self, instance: &Instance) -> bool {
        let node = instance.address.as_ref().and_then(|it| self.node(&it.node));
        node.is_some_and(|node| node.drain.is_some())
    }

    pub(crate) fn roster(&self, service: &Service, spec: &ComponentSpec) -> Roster {
        let component = &service.components[&spec.name];
        if let Some(count) = component.count {
            let numbers = (0..).filter(|number| !component.decommissioned.contains(number));
            return numbers.take(count as usize).map(|number| (number, None)).collect();
        }
        let instances = service.instances_of(&spec.name);
        let settled: BTreeMap<_, _> =
            instances.filter_map(|(name, it)| Some((it.home.as_ref()?, name.number))).collect();
        let mut unused =
            (0..).filter(|&it| !service.instances.contains_key(&spec.name.instance(it)));
        let shape = self.shape_of(service, spec);
        // A node that is unwell keeps its instance, as it keeps any other container.
        let is_eligible = |node: &&Node| {
            node.is_present()
                && node.drain.is_none()
                && shape.selector.describes(node, self)
                && shape.resources.fits_in(&node.agent.capacity)
        };
        let homes = self.nodes(..).filter(is_eligible).map(|node| &node.agent.name);
        let numbered = homes.filter_map(|home| {
            let number = settled.get(home).copied().or_else(|| unused.next())?;
            Some((number, Some(home.clone())))
        });
        numbered.collect()
    }

    pub(crate) fn has_begun(&self, service: &Service) -> bool {
        service.running_as().is_some_and(|id| self.applications[&id].started_at.is_some())
    }

    /// What keeps a service that has its application from beginning, if anything does.
    pub(crate) fn awaited_by(&self, service: &Service) -> Option<String> {
        let application = &self.applications[&service.running_as()?];
        if let Some((name, _)) = service.instances.get_min() {
            return Some(format!("It waits for the earlier {name} to stop."));
        }
        let mut strays = service.strays.values();
        if let Some(stray) =
            strays.find(|it| service.is_system && it.launched_index < service.spec_index)
        {
            return Some(format!(
                "It waits for node {}, which is out of touch and may still run an earlier version \
                 of {}. If it is sure not to, run `heddle admin service start {} --force`.",
                stray.node, stray.instance, service.id.name
            ));
        }
        for name in &service.spec.dependencies {
            let other = self.fellow(&service.id.user, service.is_system, name);
            let state = match other.map(|other| self.service_state(other)) {
                Some(ServiceState::Stable | ServiceState::Succeeded) => continue,
                Some(state) => format!("is {state}"),
                None => "does not exist".into(),
            };
            return Some(format!("It waits for the service {name}, which {state}."));
        }
        let (explainer, leaf) = (Explainer::new(self, self.now()), self.leaf_of(application));
        let obstacle = explainer.running_applications(&application.ask, leaf)?;
        Some(format!("It waits its turn: {}. {}", obstacle.detail, obstacle.remedy))
    }
}
