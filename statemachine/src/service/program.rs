//! Builds an instance's ask for the scheduler, and its program for the agent.

use std::collections::BTreeMap;

use heddle_api::agent::{InstanceMonitoring, Program, Templating};
use heddle_api::{InstanceName, NodeName, Resources, Scope, substitute};

use crate::{
    Affinity, AffinityTarget, AskSpec, ComponentSpec, Container, ContainerRole, Instance, Selector,
    Service, SpecVersion, State,
};

type Variables = BTreeMap<String, String>;

impl State {
    /// The ask for one instance of a component, before the queue's settings are applied.
    pub(crate) fn plain_ask_spec(&self, service: &Service, spec: &ComponentSpec) -> AskSpec {
        let is_first_on_node =
            self.has_service_format() && service.is_system && spec.count.is_none();
        AskSpec {
            name: Some(spec.name.as_str().into()),
            resources: spec.recipe.resources.clone(),
            selector: Selector {
                ignores_exclusive_labels: is_first_on_node,
                ..spec.recipe.selector.clone()
            },
            affinities: spec.recipe.affinities.clone(),
            is_first_on_node,
            ..AskSpec::new(ContainerRole::Instance, Default::default())
        }
    }

    /// The ask for one instance of a component, adjusted for the queue that the service runs in.
    /// The sizes of volumes are left out.
    pub(crate) fn component_ask_spec(&self, service: &Service, spec: &ComponentSpec) -> AskSpec {
        let mut ask_spec = self.plain_ask_spec(service, spec);
        if let Some(id) = service.running_application() {
            self.queues.normalize_ask(self.leaf_of(&self.applications[&id]), &mut ask_spec);
        }
        if self.has_service_format() {
            ask_spec.affinities.extend(spec.recipe.fixed_ports.values().map(|&port| Affinity {
                together: false,
                count: 1,
                company: AffinityTarget::FixedPort(port),
                scope: Scope::Node,
            }));
        }
        ask_spec
    }

    /// The ask for a particular instance, restricted to its node if it is pinned or has volumes.
    pub(crate) fn instance_ask_spec(
        &self,
        service: &Service,
        name: &InstanceName,
        spec_version: SpecVersion,
        pinned_node: Option<&NodeName>,
    ) -> AskSpec {
        let spec = &service.spec_of(spec_version)[&name.component];
        let (mut ask_spec, volumes) =
            (self.component_ask_spec(service, spec), service.required_volumes(name, spec_version));
        ask_spec.selector.nodes.extend(volumes.map(|it| &it.node).or(pinned_node).cloned());
        let unreserved_mb =
            spec.recipe.volumes_mb().saturating_sub(volumes.map_or(0, |it| it.reserved_mb));
        ask_spec.resources += &Resources::of_disk(unreserved_mb);
        ask_spec
    }

    /// The service and instance that a container runs or is about to run. `None` for a container
    /// that has ended, is not an instance's, or only holds room for a successor.
    pub(crate) fn instance_in(&self, container: &Container) -> Option<(&Service, InstanceName)> {
        self.instance_served_by(container).filter(|(service, name)| {
            service.instances.get(name).is_some_and(|it| it.container == Some(container.id))
        })
    }

    /// Like [`Self::instance_in`], but also for a container that holds room for a successor.
    pub(crate) fn instance_served_by(
        &self,
        container: &Container,
    ) -> Option<(&Service, InstanceName)> {
        let name = container.instance().filter(|_| container.end.is_none())?;
        let id = self.applications[&container.id.application()].service.as_ref()?;
        Some((&self.services[id], name))
    }

    /// What the agent has to monitor for an instance's container. `None` for other containers, and
    /// for a stopping instance whose component is not in the service's spec any more.
    pub(crate) fn instance_watch(&self, container: &Container) -> Option<InstanceMonitoring> {
        let (service, name) = self.instance_in(container)?;
        let instance = &service.instances[&name];
        let recipe = &service.spec_run_by(&name)?.recipe;
        Some(InstanceMonitoring {
            readiness: recipe.readiness.clone(),
            liveness: recipe.liveness.clone(),
            lease_ms: instance.run.as_ref()?.lease_ms,
            ports: instance.address.as_ref()?.ports.clone(),
            volumes: service.volume_order(&name, container),
        })
    }

    /// The program for an instance's container, which must not have been ordered to stop. Instances
    /// of one component and version share a program, since the agent adds what differs.
    pub(crate) fn instance_program(&self, container: &Container) -> Option<Program> {
        let (service, name) = self.instance_in(container)?;
        let spec = &service.spec_of(service.instances[&name].spec_version)[&name.component];
        let recipe = &spec.recipe;

        let ports =
            recipe.fixed_ports.iter().map(|(name, port)| (name.variable(), port.to_string()));
        let facts: Variables =
            ports.chain([("SERVICE_NAME".into(), service.id.name.to_string())]).collect();

        let mut variables = service.variables();
        variables.extend(facts.clone());

        let mentioned =
            recipe.mentions.iter().filter_map(|it| service.instances.get_key_value(&it.instance));
        // Only the node sees a template that it fetches, so pass every dependency's addresses.
        let has_fetched_template = recipe.configs.iter().any(|file| file.source.is_some());
        let dependencies = spec.dependencies.iter().filter(|_| has_fetched_template);
        let peers = mentioned.chain(dependencies.flat_map(|it| service.instances_of(it)));
        variables.extend(peers.flat_map(|(name, peer)| address_variables(name, peer)));

        let (env, files) = (recipe.env.clone(), recipe.configs.clone());
        Some(Program {
            user: service.id.user.clone(),
            secret: self.application_secret(container.id.application()),
            seal: None,
            launch: recipe.launch.clone(),
            gang: None,
            secret_files: Default::default(),
            facts,
            resources: container.resources.with_at_least_one_vcore(),
            templating: Some(Templating {
                component: name.component,
                variables,
                env,
                files,
                has_no_shell: recipe.has_no_shell,
            }),
            image: None,
        })
    }
}

impl Service {
    /// The spec's quicklinks, with the instances' current addresses substituted.
    pub fn quicklinks(&self) -> BTreeMap<String, String> {
        let mut variables = self.variables();
        let instances = self.instances.iter().filter(|_| !self.spec.quicklinks.is_empty());
        variables.extend(instances.flat_map(|(name, it)| address_variables(name, it)));
        let links = self.spec.quicklinks.iter();
        links.map(|(label, url)| (label.clone(), substitute(url, |it| variables.get(it)))).collect()
    }

    fn variables(&self) -> Variables {
        // YARN rewrites the user's name this way, so that it is valid in a host name.
        let user = self.id.user.as_str().to_lowercase().replace('_', "-");
        [("SERVICE_NAME".into(), self.id.name.to_string()), ("USER".into(), user)].into()
    }
}

/// The variables with an instance's address, such as `DB-0_HOST`, `DB-0_IP` and `DB-0_PORT_SQL`.
fn address_variables(name: &InstanceName, instance: &Instance) -> Variables {
    let Some(address) = &instance.address else { return Variables::new() };
    let prefix = name.to_string().to_ascii_uppercase();
    let hosts = ["HOST", "IP"].map(|kind| (format!("{prefix}_{kind}"), address.host().to_owned()));
    let ports = address
        .ports
        .iter()
        .map(|(port, number)| (port.variable().replacen("HEDDLE", &prefix, 1), number.to_string()));
    hosts.into_iter().chain(ports).collect()
}
