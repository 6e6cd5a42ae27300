//! Converts one component of a Yarnfile into its `ComponentSpec`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::limits::*;
use heddle_api::{
    Ability, AskRequest, ComponentName, InstanceName, Invalid, LaunchSpec, Mount, PortName,
    ResourceName, Resources, RestartPolicy, VolumeName, quoted, variables_in, within,
};
use heddle_statemachine::{AddressReference, ComponentSpec, InstanceTemplate, Selector};

use crate::yarnfile::compose::ResolvedComponent;
use crate::yarnfile::document::{ArtifactKind, Component, Ports, Resource, Service, Volume};
use crate::yarnfile::files::{ComponentFiles, Software};
use crate::yarnfile::launch::ComponentLaunch;
use crate::yarnfile::lenient::{Flag, number};
use crate::yarnfile::properties::ComponentProperties;
use crate::yarnfile::{
    Dependencies, ErrorPath, Warnings, checks, files, launch, missing_field, placement,
};

/// Validates the service-level defaults before components inherit them, so that an error names the
/// place where the value was written.
pub fn check_defaults(service: &Service, warnings: &mut Warnings) -> Result<(), Invalid> {
    let artifact = service.artifact.as_ref().filter(|it| it.r#type != Some(ArtifactKind::Service));
    artifact.map(files::artifact).transpose().under("artifact")?;
    service.resource.as_ref().map(|it| resources(it, warnings)).transpose().under("resource")?;
    // Whether a default file may have an absolute path depends on the component that inherits it.
    files::configuration(&service.configuration.files, true).under("configuration")?;
    ComponentProperties::read(&service.configuration.properties, warnings)
        .under("configuration.properties")
        .map(drop)
}

pub fn spec(
    ResolvedComponent { name, component, document, .. }: &ResolvedComponent,
    all_dependencies: &Dependencies,
    warnings: &mut Warnings,
) -> Result<ComponentSpec, Invalid> {
    let (configuration, is_set) =
        (&component.configuration, |it: Option<Flag>| it.is_some_and(|it| it.0));
    let artifact =
        component.artifact.as_ref().map(files::artifact).transpose().under("artifact")?;
    let properties = ComponentProperties::read(&configuration.properties, warnings)
        .under("configuration.properties")?;
    let (tarball, image) = match artifact {
        Some(Software::Tarball(file)) => (Some(file), None),
        Some(Software::Image(image)) => (None, Some(image)),
        None => (None, None),
    };
    let env: BTreeMap<_, _> =
        configuration.env.iter().map(|(name, it)| (name.clone(), it.0.clone())).collect();
    let ComponentLaunch { spec: mut launch, has_no_shell } =
        launch::convert(component, &env, image, &properties, warnings)?;
    let ComponentFiles { fetched: mut files, generated: configs, mounts: file_mounts } =
        files::configuration(&configuration.files, launch.image.is_some())
            .under("configuration")?;
    files.extend(tarball);
    let (ports, fixed_ports) = ports(component.ports.as_ref()).at("ports")?;
    let check = component.readiness_check.clone().unwrap_or_default();
    let all_ports = checks::ComponentPorts { dynamic: &ports, fixed: &fixed_ports };
    let readiness =
        checks::convert_readiness(&check, &all_ports, properties.check_interval_ms, warnings);
    let liveness = component
        .liveness_check
        .as_ref()
        .map(|it| checks::convert_liveness(it, &all_ports, warnings));
    let liveness = liveness.transpose().under("liveness_check")?;
    let volumes = volumes(&component.volumes)?;
    let constraints = component.placement_policy.as_ref().map_or(&[][..], |it| &it.constraints);
    let (selector, affinities) =
        placement::convert_constraints(constraints, all_dependencies).under("placement_policy")?;
    let resource = component.resource.as_ref().ok_or_else(missing_field).at("resource")?;

    launch.mounts.extend(file_mounts);
    launch.mounts.extend(volume_mounts(&component.volumes, launch.image.is_some())?);
    let launch = LaunchSpec { ports, ..launch };
    launch.validate()?;
    let launch = LaunchSpec { files, ..launch };
    launch.validate().at("configuration.files")?;
    let launch = LaunchSpec { secrets: component.secrets.clone(), ..launch };
    launch.validate().at("secrets")?;

    let properties_of_files = configs.iter().flat_map(|file| file.properties.values());
    let texts = env
        .values()
        .chain(properties_of_files)
        .map(String::as_str)
        .chain(component.launch_command.as_deref());
    let mentions = texts
        .flat_map(variables_in)
        .filter_map(|it| address_reference(it, name, all_dependencies, warnings));
    let mut abilities = launch.required_abilities();
    abilities.extend((!volumes.is_empty()).then(Ability::volumes));
    abilities.extend(liveness.is_some().then(Ability::liveness_check));
    let selector = Selector { abilities, ..selector };
    let recipe = InstanceTemplate {
        mentions: mentions.collect(),
        launch: Arc::new(launch),
        env,
        configs,
        fixed_ports,
        readiness: readiness.under("readiness_check")?,
        resources: resources(resource, warnings).under("resource")?,
        selector,
        affinities,
        exclusive: is_set(component.exclusive),
        lease_ms: properties.lease_ms,
        volumes,
        liveness,
        has_no_shell,
    };
    // One limit covers the work folder and all the volumes, and would stop a volume without a size.
    let has_disk_limit = recipe.resources.amount(ResourceName::disk_mb().as_str()) > 0
        || recipe.volumes.values().any(|&size_mb| size_mb > 0);
    if let Some((name, _)) =
        recipe.volumes.iter().find(|&(_, &size_mb)| has_disk_limit && size_mb == 0)
    {
        let why = format!(
            "{name} needs a size_mb, because another volume has one or the resource has disk_mb"
        );
        return Err(Invalid(why)).at("volumes");
    }
    Ok(ComponentSpec {
        name: name.clone(),
        count: instance_count(component, is_set(component.on_every_node))
            .at("number_of_containers")?,
        decommissioned: decommissioned(component, name).at("decommissioned_instances")?,
        dependencies: all_dependencies[name].clone(),
        restart: component.restart_policy.unwrap_or(RestartPolicy::Always),
        is_dominant: properties.is_dominant,
        recipe,
        tolerance: properties.failure_policy,
        pace: properties.rolling_update_policy,
        document: document.clone(),
    })
}

/// Returns the instance count, or `None` for a component that runs on every node. A count on such a
/// component is ignored and not refused, because a GET response includes one.
fn instance_count(component: &Component, on_every_node: bool) -> Result<Option<u32>, Invalid> {
    if on_every_node {
        return Ok(None);
    }
    let count = component.number_of_containers.ok_or_else(missing_field)?.0;
    within("it", count, 0..=INSTANCES_MAX.into()).map(|()| Some(count as u32))
}

fn decommissioned(component: &Component, own: &ComponentName) -> Result<BTreeSet<u32>, Invalid> {
    within("their number", component.decommissioned_instances.len(), 0..=INSTANCES_MAX as usize)?;
    let number = |text: &str| {
        let name: InstanceName = text.parse()?;
        Invalid::unless(name.component == *own, || format!("{name} is not of {own}"))
            .map(|()| name.number)
    };
    component.decommissioned_instances.iter().map(|it| number(it)).collect()
}

fn resources(resource: &Resource, warnings: &mut Warnings) -> Result<Resources, Invalid> {
    if resource.profile.as_deref().is_some_and(|it| !it.is_empty()) {
        return Err(Invalid("there are no profiles: give cpus and memory".into())).at("profile");
    }
    let amount =
        |value: i64, max: u64| within("it", value, 1..=max as i64).map(|()| value.unsigned_abs());
    let memory = resource.memory.as_deref().ok_or_else(missing_field);
    let memory =
        memory.and_then(|it| number(it).map_err(|why| Invalid(format!("{why} of megabytes"))));
    let memory_mb = memory.and_then(|it| amount(it, CONTAINER_MEMORY_MB_MAX)).at("memory")?;
    // The server refuses 0 unless the spec is a system service's.
    let vcores = resource.cpus.map_or(1, |it| it.0);
    let vcores = if vcores == 0 { 0 } else { amount(vcores, CONTAINER_VCORES_MAX).at("cpus")? };
    let mut request = AskRequest::default();
    for (name, it) in &resource.additional {
        let path = format!("additional.{}", quoted(name).trim_matches('"'));
        let value = it
            .value
            .ok_or_else(missing_field)
            .and_then(|it| within("it", it.0, 0..=i64::MAX).map(|()| it.0));
        // YARN's built-in resource names have a prefix, as in `yarn.io/gpu`.
        let name = name.trim_start_matches("yarn.io/").parse().at(&path)?;
        request.resources.insert(name, value.at(format!("{path}.value"))?.unsigned_abs());
        if it.unit.as_deref().is_some_and(|unit| !unit.is_empty()) {
            warnings.add(format!("resource.{path}.unit has no effect: nodes offer plain counts"));
        }
    }
    request.validate().at("additional")?;
    Ok(Resources::new(memory_mb, vcores).with_named(request.resources))
}

fn volumes(written: &[Volume]) -> Result<BTreeMap<VolumeName, u64>, Invalid> {
    within("their number", written.len(), 0..=VOLUMES_MAX).at("volumes")?;
    let mut volumes = BTreeMap::<VolumeName, u64>::new();
    for (index, Volume { name, size_mb, .. }) in written.iter().enumerate() {
        let path = |field| format!("volumes[{index}].{field}");
        let name: VolumeName =
            name.as_deref().ok_or_else(missing_field).and_then(str::parse).at(path("name"))?;
        let variable = name.variable();
        Invalid::unless(volumes.keys().all(|other| other.variable() != variable), || {
            format!("an earlier volume is in {variable} already")
        })
        .at(path("name"))?;
        let size_mb = size_mb.map_or(0, |it| it.0);
        within("it", size_mb, 0..=(NAMED_AMOUNT_MAX / VOLUMES_MAX as u64) as i64)
            .at(path("size_mb"))?;
        volumes.insert(name, size_mb.unsigned_abs());
    }
    Ok(volumes)
}

/// Call this once [`volumes`] has checked the names.
fn volume_mounts(written: &[Volume], has_image: bool) -> Result<Vec<Mount>, Invalid> {
    let mount = |(index, volume): (usize, &Volume)| {
        let (name, target) = (volume.name.as_deref()?.parse().ok()?, volume.mount_path.as_deref()?);
        let mount = Invalid::unless(has_image, || "it needs a DOCKER artifact".into())
            .and_then(|()| format!("{}:{target}", Mount::volume_source(&name)).parse());
        Some(mount.at(format!("volumes[{index}].mount_path")))
    };
    written.iter().enumerate().filter_map(mount).collect()
}

/// Splits the ports into those whose numbers the node chooses and those with fixed numbers.
fn ports(ports: Option<&Ports>) -> Result<(BTreeSet<PortName>, BTreeMap<PortName, u16>), Invalid> {
    let written = match ports {
        None => Vec::new(),
        Some(Ports::Names(names)) => names.iter().map(|name| (&name.0, 0)).collect(),
        Some(Ports::Numbers(numbers)) => numbers.iter().map(|(name, it)| (name, it.0)).collect(),
    };
    within("their number", written.len(), 0..=PORTS_MAX)?;
    let (mut dynamic, mut fixed) = (BTreeSet::new(), BTreeMap::new());
    for (name, port) in written {
        let name: PortName = name.parse()?;
        within(name.as_str(), port, 0..=u16::MAX.into())?;
        match port {
            0 => drop(dynamic.insert(name)),
            port => drop(fixed.insert(name, port as u16)),
        }
    }
    Ok((dynamic, fixed))
}

/// Returns the instance that a variable such as `DB-0_HOST` refers to, if the value can be known
/// before the component `own` starts. Warns about variables that will not be filled in.
fn address_reference(
    variable: &str,
    own: &ComponentName,
    all_dependencies: &Dependencies,
    warnings: &mut Warnings,
) -> Option<AddressReference> {
    if ["DOMAIN", "CLUSTER_FS_URI", "CLUSTER_ZK_QUORUM", "SERVICE_HDFS_DIR", "SERVICE_ZK_PATH"]
        .contains(&variable)
    {
        warnings
            .add(format!("${{{variable}}} is not filled in: there is no DNS, HDFS or ZooKeeper"));
    }
    let (instance, what) = variable.split_once('_')?;
    let instance: InstanceName = instance.to_ascii_lowercase().parse().ok()?;
    let port = what.starts_with("PORT_");
    let other = &instance.component;
    let why =
        match all_dependencies.get(other).filter(|_| port || ["HOST", "IP"].contains(&what))? {
            theirs if theirs.contains(own) => format!("which {other} waits for"),
            _ if port && !all_dependencies[own].contains(other) => {
                format!("which does not depend on {other}")
            }
            _ => return Some(AddressReference { instance, port }),
        };
    warnings.add(format!("the variable {} is not filled in for {own}, {why}", quoted(variable)));
    None
}
