//! Reads a Yarnfile: the JSON in which YARN describes a service.
//!
//! The parser accepts every spelling of numbers and keywords that Hadoop accepts. An error message
//! begins with the path of the field at fault. Fields that have no effect in Heddle are ignored
//! with a warning, because files written for YARN must work unchanged.

mod checks;
mod component;
mod compose;
mod difference;
mod document;
mod files;
mod launch;
mod lenient;
mod placement;
mod properties;
mod read_file;
mod runtime;
mod shell;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use difference::differences;
pub use document::Document;
pub use files::{embed_local_files, qualify_paths};
use heddle_api::limits::*;
use heddle_api::{ComponentName, Invalid, ServiceName, ServiceState, quoted, within};
use heddle_statemachine::{ApplicationAcls, ComponentSpec, ServiceSpec};
pub use lenient::{Number, from_value, json};
pub use properties::add_yarn_defaults;
pub use read_file::read_file;
pub use runtime::ignored_runtime_variables;
use serde_json::Value;
pub use shell::{SHELLS_PROPERTY, YarnLaunch};

use self::compose::ResolvedComponent;
use self::document::Service;

const WARNINGS_MAX: usize = 32;

pub struct Yarnfile {
    pub spec: Arc<ServiceSpec>,
    /// True if the service is to be saved but not started.
    pub is_stopped: bool,
}

/// Finds the owner's other services, which a spec may be composed of.
pub type FindService<'a> = &'a dyn Fn(&ServiceName) -> Option<Arc<ServiceSpec>>;

/// Maps each component of a service to all of its direct and indirect dependencies.
type Dependencies = BTreeMap<ComponentName, BTreeSet<ComponentName>>;

pub fn parse(document: Value, saved: FindService<'_>) -> Result<Yarnfile, Invalid> {
    let (mut service, mut warnings): (Service, _) = (from_value(document)?, Warnings::default());
    let name: ServiceName = self::parse_name(service.name.as_deref()).at("name")?;
    let version = service.version.as_deref().map(str::trim).filter(|it| !it.is_empty());
    let version = version.ok_or_else(missing_field).at("version")?.to_owned();
    within("its length", version.len(), 1..=NAME_BYTES_MAX).at("version")?;
    let lifetime = service.lifetime.map(|it| it.0).filter(|&seconds| seconds > 0);
    within("it", lifetime.unwrap_or(0), 0..=TIMEOUT_SECONDS_MAX as i64).at("lifetime")?;
    let queue = service.queue.as_deref().map(str::trim).filter(|it| !it.is_empty());
    let queue = queue.map(str::parse).transpose().at("queue")?;
    let dependencies = service.dependencies.iter().map(|it| self::parse_name(Some(it)));
    let dependencies: BTreeSet<_> = dependencies.collect::<Result<_, _>>().at("dependencies")?;
    Invalid::unless(!dependencies.contains(&name), || "it cannot wait for itself".into())
        .at("dependencies")?;
    within("their number", dependencies.len(), 0..=CONSTRAINTS_MAX).at("dependencies")?;

    service.warn_of_unused_fields(&mut warnings);
    component::check_defaults(&service, &mut warnings)?;
    let parts = compose::resolve_components(&mut service, saved)?;
    let components = components(&parts, &mut warnings)?;

    let is_stopped = service.state.take() == Some(ServiceState::Stopped);
    let links = service.quicklinks.iter();
    let spec = ServiceSpec {
        name,
        version,
        queue,
        lifetime_ms: lifetime.map(|seconds| seconds.unsigned_abs() * 1000),
        dependencies,
        quicklinks: links.map(|(label, url)| (label.clone(), url.to_string())).collect(),
        components,
        warnings: warnings.0,
        document: lenient::to_text(&service),
        acls: ApplicationAcls::parse(&service.view_acl, &service.modify_acl)?.map(Arc::new),
    };
    Ok(Yarnfile { spec: Arc::new(spec), is_stopped })
}

/// Returns the components' specs in the file's order, except that each component comes after its
/// dependencies.
fn components(
    parts: &[ResolvedComponent],
    warnings: &mut Warnings,
) -> Result<Vec<ComponentSpec>, Invalid> {
    let names: BTreeSet<_> = parts.iter().map(|resolved| resolved.name.clone()).collect();
    for ResolvedComponent { path, dependencies, .. } in parts {
        if let Some(unknown) = dependencies.difference(&names).next() {
            return Err(Invalid(format!("{path}.dependencies: there is no component {unknown}")));
        }
    }
    let (mut all_dependencies, mut ordered, mut remaining) =
        (Dependencies::new(), Vec::new(), Vec::from_iter(parts));
    while let Some(first) = remaining.first() {
        let is_ready = |resolved: &&ResolvedComponent| {
            resolved.dependencies.iter().all(|it| all_dependencies.contains_key(it))
        };
        let Some(ready) = remaining.iter().position(is_ready) else {
            let names =
                Vec::from_iter(remaining.iter().map(|resolved| resolved.name.as_str())).join(", ");
            return Err(Invalid(format!(
                "{}.dependencies: there is a cycle among {names}",
                first.path
            )));
        };
        let resolved = remaining.remove(ready);
        let all =
            resolved.dependencies.iter().flat_map(|it| all_dependencies[it].iter().chain([it]));
        all_dependencies.insert(resolved.name.clone(), all.cloned().collect());
        ordered.push(resolved);
    }
    let specs = ordered.into_iter().map(|resolved| {
        component::spec(resolved, &all_dependencies, warnings).under(&resolved.path)
    });
    let specs = specs.collect::<Result<Vec<_>, _>>()?;
    let instances = specs.iter().filter_map(|it| it.count).sum();
    within("their instances", instances, 0..=INSTANCES_MAX).at("components")?;
    let everywhere = specs.iter().filter(|it| it.count.is_none()).count();
    within("those that are on every node", everywhere, 0..=COMPONENTS_ON_EVERY_NODE_MAX)
        .at("components")?;
    Ok(specs)
}

/// Parses a service or component name by YARN's rule, which keeps it usable within a host name.
fn parse_name<T: std::str::FromStr<Err = Invalid>>(text: Option<&str>) -> Result<T, Invalid> {
    let text = text.ok_or_else(missing_field)?.trim();
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    Invalid::unless(
        text.starts_with(|it: char| it.is_ascii_lowercase()) && text.chars().all(is_allowed),
        || {
            format!(
                "{} must be lower-case letters, digits and hyphens, and start with a letter",
                quoted(text)
            )
        },
    )?;
    text.parse()
}

fn missing_field() -> Invalid {
    Invalid("it is missing".into())
}

/// Prefixes an error message with the path of the field at fault.
trait ErrorPath<T> {
    /// Adds `path: `, for an error about the field itself.
    fn at(self, path: impl std::fmt::Display) -> Result<T, Invalid>;
    /// Adds `path.`, for an error that already begins with a path within the field.
    fn under(self, path: impl std::fmt::Display) -> Result<T, Invalid>;
}

impl<T> ErrorPath<T> for Result<T, Invalid> {
    fn at(self, path: impl std::fmt::Display) -> Self {
        self.map_err(|why| Invalid(format!("{path}: {why}")))
    }

    fn under(self, path: impl std::fmt::Display) -> Self {
        self.map_err(|why| Invalid(format!("{path}.{why}")))
    }
}

#[derive(Default)]
struct Warnings(Vec<String>);

impl Warnings {
    /// Adds a warning unless it is a duplicate or `WARNINGS_MAX` is reached. A warning about a
    /// service-level default would otherwise appear once for each component.
    fn add(&mut self, warning: String) {
        if self.0.len() < WARNINGS_MAX && !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }
}
