//! Use cases of services: read a spec, change a service, and wait for a change.

use std::time::Duration;

use heddle_api::{ComponentName, Invalid, ServiceId, UpgradePlan, UserName};
use heddle_specs::yarnfile::Yarnfile;
use heddle_statemachine::{
    Caller, Change, Changes, Command, Proposal, Rejection, ServiceCommand, State,
};
use serde_json::Value;

use crate::idempotency::RequestKey;
use crate::lookup::find_service;
use crate::{Result, Server};

pub fn parse_spec(
    server: &Server,
    state: &State,
    owner: &UserName,
    is_system: bool,
    mut body: Value,
) -> Result<Yarnfile> {
    qualify_paths(server, &mut body, owner);
    let parsed = heddle_specs::yarnfile::parse(body, &|name| {
        Some(state.referenced_service(owner, is_system, name)?.spec.clone())
    })?;
    if let Some(component) =
        parsed.spec.components.iter().find(|it| !is_system && it.recipe.resources.vcores == 0)
    {
        let why = format!(
            "component {}: resource.cpus: only a system service may ask for 0",
            component.name
        );
        return Err(Invalid(why).into());
    }
    Ok(parsed)
}

/// Works out what an upgrade would do, by applying it to a copy of the state. So it fails exactly
/// as the upgrade itself would.
pub fn plan_upgrade(
    state: &State,
    caller: &Caller,
    id: &ServiceId,
    upgrade: ServiceCommand,
) -> Result<UpgradePlan> {
    let (before, mut after) = (find_service(state, id)?, state.clone());
    let command = Command::Service {
        service: id.clone(),
        caller: caller.clone(),
        command: Box::new(upgrade),
    };
    let index = state.stamp().map_or(0, |it| it.index) + 1;
    after.apply(index, Proposal::new(state.now(), command), &mut Changes::new())?;
    let after = find_service(&after, id)?;
    let is_replaced = |name: &ComponentName| {
        after.application != before.application
            || after.forward_upgrade().is_some_and(|it| it.changed.contains(name))
    };
    let replaced = before.components.keys().filter(|name| is_replaced(name));
    let running = |name| before.instances_of(name).filter(|(_, it)| it.run.is_some()).count();
    Ok(UpgradePlan {
        changes: heddle_specs::yarnfile::differences(&before.spec, after.desired_spec()),
        replaced: replaced.map(|name| (name.clone(), running(name))).collect(),
        warnings: after.desired_spec().warnings.clone(),
    })
}

/// Puts a spec's paths on Hadoop's default file system. The server does this rather than the node,
/// so that where the default is `file:`, a spec needs no new ability.
pub(crate) fn qualify_paths(server: &Server, document: &mut Value, owner: &UserName) {
    if let Some(file_system) = &server.settings.default_file_system {
        heddle_specs::yarnfile::qualify_paths(document, file_system, owner);
    }
}

/// Returns the state after the change. A rejection is returned separately, since `/v1` and YARN's
/// routes word it differently.
pub async fn change(
    server: &Server,
    caller: &Caller,
    key: &RequestKey,
    id: &ServiceId,
    order: ServiceCommand,
) -> Result<Result<State, Rejection>> {
    let idempotency = key.idempotency(caller, &(&id.name, &order));
    let (service, caller, order) = (id.clone(), caller.clone(), Box::new(order));
    match server
        .replica
        .propose_idempotent(Command::Service { service, caller, command: order }, idempotency)
        .await
    {
        Ok(_) => Ok(Ok(server.replica.read_stale())),
        Err(heddle_raft::Error::Rejected(rejection)) => Ok(Err(rejection)),
        Err(other) => Err(other.into()),
    }
}

/// Returns the state when the service is gone or has passed `revision`, or else after `wait`.
pub async fn until_changed(
    server: &Server,
    id: &ServiceId,
    revision: u64,
    wait: Duration,
) -> State {
    let has_changed =
        |state: &State| state.service(id).is_none_or(|service| service.revision > revision);
    server.replica.subscribe(Change::Service(id.clone())).wait_until(wait, has_changed).await
}

/// Returns the state when the service's registry has passed `index`, or else after `wait`. With an
/// index of 0, this also waits for a service that does not exist yet.
pub async fn until_registry_changed(
    server: &Server,
    id: &ServiceId,
    index: u64,
    wait: Duration,
) -> State {
    let has_changed = |state: &State| {
        state.service(id).map_or(index > 0, |service| service.registry_index > index)
    };
    server.replica.subscribe(Change::Service(id.clone())).wait_until(wait, has_changed).await
}
