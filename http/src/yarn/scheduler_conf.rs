//! `/ws/v1/cluster/scheduler-conf`: the capacity scheduler's properties, read and changed live.

use axum::{Json, extract};
use heddle_api::{Code, Configured, QueueName};
use heddle_server::{Server, queues};
use heddle_specs::queue_file::ParsedQueueFile;
use heddle_specs::queue_file::capacity::{
    PREFIX, check_percentages, export, set_property, yarn_queue_path,
};
use heddle_statemachine::{QueueConfig, SchedulerKind, State};
use serde_json::{Value, json};

use super::input::{field, list, map, parse, scalar, text};
use super::xml::JsonOrXml;
use crate::auth::ActingUser;
use crate::error::{ApiError, ApiResult};
use crate::extract::CurrentState;
use crate::idempotency::Idempotent;

const SECTIONS: [&str; 4] = ["remove-queue", "add-queue", "update-queue", "global-updates"];

pub async fn get(
    ActingUser(caller): ActingUser,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Value>> {
    caller.require_admin()?;
    require_capacity(&state)?;
    let properties = export(state.queues())
        .into_iter()
        .map(|(name, value)| json!({ "name": name, "value": value }));
    Ok(Json(json!({ "property": properties.collect::<Vec<_>>() })))
}

/// Answers with JSON. Hadoop answers with plain text, which its own Python client cannot read.
pub async fn change<const DRY_RUN: bool>(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    CurrentState(state): CurrentState,
    JsonOrXml(body): JsonOrXml<Value>,
) -> ApiResult<Json<Configured>> {
    caller.require_admin()?;
    require_capacity(&state)?;
    let parsed = apply_changes(QueueConfig::clone(&state.queues().config), &body)?;
    let configured = queues::configure(&server, caller, &state, parsed, DRY_RUN, idempotency).await;
    configured.map(Json).map_err(|error| match error.code {
        Code::Conflict => ApiError::invalid(error.detail),
        _ => error.into(),
    })
}

fn require_capacity(state: &State) -> ApiResult<()> {
    match state.queues().policy.kind {
        SchedulerKind::Capacity => Ok(()),
        _ => Err(ApiError::invalid(
            "only the capacity scheduler has properties; use /v1/queue-config",
        )),
    }
}

/// Applies the body's changes to `config`. Adding an existing queue or removing a missing one is
/// not an error, because a server may be retrying the request.
fn apply_changes(config: QueueConfig, body: &Value) -> ApiResult<ParsedQueueFile> {
    if let Some((other, _)) =
        map(body).into_iter().find(|(key, _)| !SECTIONS.contains(&key.as_str()))
    {
        return Err(ApiError::invalid(format!(
            "{} is not one of {}",
            heddle_api::quoted(&other),
            SECTIONS.join(", ")
        )));
    }
    let name_of =
        |path: QueueName| path.as_str().strip_prefix("root.").unwrap_or(path.as_str()).to_owned();
    let mut parsed = ParsedQueueFile { config, warnings: Vec::new() };
    let was_whole = check_percentages(&parsed.config).is_ok();
    for path in list(&body["remove-queue"]) {
        let name = name_of(parse("remove-queue", &text(path))?);
        if name == QueueName::root().as_str() {
            return Err(ApiError::invalid("the root queue cannot be removed"));
        }
        parsed
            .config
            .queues
            .retain(|other, _| *other != name && !other.starts_with(&format!("{name}.")));
    }
    for queue in list(&body["add-queue"]) {
        parsed.config.queues.entry(name_of(field(queue, "queue-name")?)).or_default();
    }
    for queue in list(&body["add-queue"]).iter().chain(list(&body["update-queue"])) {
        let name = name_of(field(queue, "queue-name")?);
        if !parsed.config.queue_names().contains(name.as_str()) {
            return Err(ApiError::invalid(format!("there is no queue {}", yarn_queue_path(&name))));
        }
        parsed.config.queues.entry(name.clone()).or_default();
        for (key, value) in map(&queue["params"]) {
            set_property(
                &mut parsed,
                &format!("{PREFIX}{}.{key}", yarn_queue_path(&name)),
                &scalar(&key, value)?,
            )?;
        }
    }
    for (name, value) in list(&body["global-updates"]).iter().flat_map(map) {
        set_property(&mut parsed, &name, &scalar(&name, value)?)?;
    }
    // Percentages must add up only if they did before. A configuration from TOML may guarantee less
    // than the whole cluster.
    if was_whole {
        check_percentages(&parsed.config)?;
    }
    Ok(parsed)
}
