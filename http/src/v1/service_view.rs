//! Renders a service for `/v1`.

use heddle_api as api;
use heddle_statemachine::{Explainer, Instance, Service};

/// How many waiting instances get an explanation. Each explanation scans all the nodes.
const WAITS_EXPLAINED_MAX: usize = 20;

pub fn show_with_instances<'a>(explainer: &Explainer<'a>, service: &'a Service) -> api::Service {
    let mut explained = 0;
    let mut diagnostics = |name, instance: &Instance| {
        let is_unplaced = instance.container.is_none() && instance.succeeded.is_none();
        explained += usize::from(is_unplaced);
        match is_unplaced && explained > WAITS_EXPLAINED_MAX {
            true => "it is waiting for room.".into(),
            false => explainer.instance_diagnostics(service, name),
        }
    };
    let instances = service.instances.iter().map(|(name, instance)| api::Instance {
        name: name.clone(),
        state: instance.state(),
        version: service.version_of(name).map(Into::into),
        container: instance.container.or(instance.last_exit.as_ref().map(|end| end.container)),
        previous_container: instance.last_exit.as_ref().map(|end| end.container),
        node: instance
            .address
            .as_ref()
            .filter(|_| instance.container.is_some())
            .map(|address| address.node.clone()),
        ports: instance.ports(),
        started_at: instance.run.as_ref().map(|run| run.launched_at),
        restarts: instance.launches.saturating_sub(1),
        early_exits: instance.consecutive_exits,
        diagnostics: diagnostics(name, instance),
        volumes_on: service.required_volumes(name, instance.spec_version).map(|it| it.node.clone()),
    });
    api::Service { instances: instances.collect(), ..show(explainer, service) }
}

pub fn show<'a>(explainer: &Explainer<'a>, service: &'a Service) -> api::Service {
    let (state, spec) = (explainer.state(), service.desired_spec());
    let components = spec.components.iter().map(|component| {
        let counts = state.instance_counts(service, component);
        api::Component {
            name: component.name.clone(),
            state: counts.state(),
            wanted: counts.desired,
            ready: counts.ready,
            missed_nodes: explainer.missed_nodes(service, component),
        }
    });
    api::Service {
        user: service.id.user.clone(),
        name: service.id.name.clone(),
        system: service.is_system,
        version: service.spec.version.clone(),
        upgrade: service.upgrade.as_ref().map(|upgrade| upgrade.target.version.clone()),
        awaits_promotion: service.awaits_promotion(),
        earlier_versions: service.earlier_specs.iter().rev().map(|it| it.version.clone()).collect(),
        state: state.service_state(service),
        diagnostics: explainer.service_diagnostics(service),
        warnings: spec.warnings.clone(),
        application: service.application,
        quicklinks: service.quicklinks(),
        components: components.collect(),
        instances: Vec::new(),
        revision: service.revision,
    }
}
