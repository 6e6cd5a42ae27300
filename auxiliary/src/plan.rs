//! Which services a daemon runs, from a file that a whole cluster can share.
//!
//! Every daemon checks all of the file, so that a mistake shows on the first one to read it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use heddle_api::{ServiceName, parse_duration};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::containers::variable;
use crate::{Blueprint, Role, builtin};

const SERVICES_MAX: usize = 32;

/// One daemon's services.
#[derive(Default)]
pub struct Plan(pub(crate) BTreeMap<ServiceName, Spec>);

pub(crate) struct Spec {
    pub kind: &'static str,
    pub blueprint: Box<dyn Blueprint>,
    pub required: bool,
    pub setup_timeout: Duration,
    pub call_timeout: Duration,
    pub health_interval: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    common: Section,
    server: Section,
    timeline: Section,
    agent: Section,
}

type Section = BTreeMap<ServiceName, Entry>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a service's keys")]
struct Entry {
    builtin: Option<String>,
    settings: Table,
    required: bool,
    setup_timeout: Option<Value>,
    call_timeout: Option<Value>,
    health_interval: Option<Value>,
}

impl Plan {
    /// The services of `role` in a file's `text`. Relative paths in it start at `folder`.
    pub fn parse(text: &str, _folder: &Path, role: Role) -> Result<Self> {
        let file: File = from_table(text.parse()?)?;
        let mut plans = Role::ALL.map(|role| (role, file.plan(role))).into_iter();
        plans.try_fold(Self::default(), |own, (each, plan)| {
            plan.map(|plan| if each == role { plan } else { own })
        })
    }

    /// Adds a built-in with its defaults, unless there is a service of that name already.
    pub fn add_builtin(&mut self, name: ServiceName, role: Role) -> Result<()> {
        if !self.0.contains_key(&name) {
            self.add(name.clone(), Entry::default().spec(&name, role)?)?;
        }
        Ok(())
    }

    fn add(&mut self, name: ServiceName, spec: Spec) -> Result<()> {
        ensure!(self.0.len() < SERVICES_MAX, "a daemon can have {SERVICES_MAX} services at most");
        if let Some(twin) = self.0.keys().find(|other| variable(other) == variable(&name)) {
            bail!("{twin} and {name} would both be passed to containers as {}", variable(twin));
        }
        self.0.insert(name, spec);
        Ok(())
    }
}

impl File {
    fn plan(&self, role: Role) -> Result<Plan> {
        let own = match role {
            Role::Server => &self.server,
            Role::Timeline => &self.timeline,
            Role::Agent => &self.agent,
        };
        let common = self.common.iter().filter(|(name, _)| !own.contains_key(*name));
        let entries =
            common.map(|it| ("common", it)).chain(own.iter().map(|it| (role.as_str(), it)));
        let mut plan = Plan::default();
        for (section, (name, entry)) in entries {
            let added = entry.spec(name, role).and_then(|spec| plan.add(name.clone(), spec));
            added.with_context(|| format!("{section}.{name}"))?;
        }
        Ok(plan)
    }
}

impl Entry {
    fn spec(&self, name: &ServiceName, role: Role) -> Result<Spec> {
        let builtin = self.builtin.as_deref().unwrap_or(name.as_str());
        let (kind, blueprint) = builtin::blueprint(builtin, role, self.settings.clone())?;
        Ok(Spec {
            kind,
            blueprint,
            required: self.required,
            setup_timeout: duration(&self.setup_timeout, 60).context("setup_timeout")?,
            call_timeout: duration(&self.call_timeout, 5).context("call_timeout")?,
            health_interval: duration(&self.health_interval, 5).context("health_interval")?,
        })
    }
}

fn duration(value: &Option<Value>, default_seconds: u64) -> Result<Duration> {
    let duration = match value {
        None => Duration::from_secs(default_seconds),
        Some(Value::String(text)) => parse_duration(text)?,
        Some(other) => parse_duration(&other.to_string())?,
    };
    ensure!((10..=86_400_000).contains(&duration.as_millis()), "it must be from 10ms to 24h");
    Ok(duration)
}

/// An error names the key at fault.
pub(crate) fn from_table<T: DeserializeOwned>(table: Table) -> Result<T> {
    serde_path_to_error::deserialize(table).map_err(|error| match error.path().iter().len() {
        0 => anyhow!("{}", error.inner().message()),
        _ => anyhow!("{}: {}", error.path(), error.inner().message()),
    })
}
