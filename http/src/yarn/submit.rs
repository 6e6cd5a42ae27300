//! YARN's two-step submission: `new-application` issues an id, and `POST /apps` submits under it.

use std::collections::BTreeMap;

use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Json, extract};
use heddle_api::limits::ATTEMPTS_MAX;
use heddle_api::{
    ApplicationId, JobRequest, LocalFile, MasterOptions, ReservedId, ResourceName, quoted,
};
use heddle_server::idempotency::digest;
use heddle_server::{Server, applications};
use heddle_specs::yarnfile::YarnLaunch;
use heddle_statemachine::Idempotency;
use serde_json::{Value, json};

use super::error::with_yarn_status;
use super::input::{field, flag, list, map, optional, parse, scalar};
use super::json::{base_url, resource};
use super::resources::{credentials, local_file};
use super::xml::JsonOrXml;
use crate::auth::ActingUser;
use crate::error::{ApiError, ApiResult};

/// For this long a repeated submission succeeds even if its application has been forgotten.
const ID_LIFETIME_MS: u64 = 24 * 3600 * 1000;
/// YARN's default minimum allocation, which it gives to a master that asks for no memory.
const MEMORY_MB_DEFAULT: u64 = 1024;

pub async fn new_application(
    extract::State(server): extract::State<Server>,
    _: ActingUser,
) -> ApiResult<Json<Value>> {
    let ReservedId { id, capacity } = applications::reserve_id(&server).await?;
    let largest = resource(&capacity.largest_container);
    Ok(Json(json!({ "application-id": id, "maximum-resource-capability": largest })))
}

pub async fn submit(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    headers: HeaderMap,
    JsonOrXml(body): JsonOrXml<Value>,
) -> ApiResult<impl IntoResponse> {
    let id: ApplicationId = field(&body, "application-id")?;
    // The digest of an `Idempotency-Key` covers a NUL byte, so it cannot collide with this key.
    let key = digest(format!("{id} {}", caller.user).as_bytes());
    let idempotency =
        Idempotency { key, request: key, raw_request: None, lifetime_ms: ID_LIFETIME_MS };
    let job = JobRequest { id: Some(id), ..parse_job(&body)? };
    let submitted = applications::submit(&server, caller.clone(), idempotency, job).await;
    submitted.map_err(|failure| with_yarn_status(failure, &caller))?;
    let location = format!("{}/ws/v1/cluster/apps/{id}", base_url(&headers));
    Ok((StatusCode::ACCEPTED, [(LOCATION, location)]))
}

fn parse_job(body: &Value) -> ApiResult<JobRequest> {
    let master = parse_master_options(body)?;
    let mut job = match master.unmanaged {
        true => JobRequest::new([""; 0]),
        false => parse_master_container(body)?,
    };
    job.name = optional(body, "application-name")?.or(Some("N/A".into()));
    job.queue = optional(body, "queue")?;
    job.priority = optional(body, "priority")?;
    job.tags = string_list(&body["application-tags"], "tag")?
        .iter()
        .map(|tag| tag.to_lowercase())
        .collect();
    for (kind, list) in map(&body["am-container-spec"]["application-acls"]) {
        let list = vec![heddle_specs::queue_file::convert_acl(&scalar(&kind, list)?)];
        match kind.to_uppercase().as_str() {
            "VIEW_APP" => job.view_acl = list,
            "MODIFY_APP" => job.modify_acl = list,
            _ => {
                return Err(ApiError::invalid(format!(
                    "application-acls: {} is not VIEW_APP or MODIFY_APP",
                    quoted(&kind)
                )));
            }
        }
    }
    job.master = Some(master);
    Ok(job)
}

/// Java clients send 0 or -1 for a number that they leave to the server.
fn parse_master_options(body: &Value) -> ApiResult<MasterOptions> {
    let positive = |name| -> ApiResult<Option<u64>> {
        Ok(optional::<i64>(body, name)?.filter(|&number| number > 0).map(i64::unsigned_abs))
    };
    let is_set = |name| flag(name, optional(body, name)?);
    let defaults = MasterOptions::default();
    Ok(MasterOptions {
        kind: optional(body, "application-type")?.unwrap_or(defaults.kind),
        max_attempts: positive("max-app-attempts")?
            .map_or(defaults.max_attempts, |count| count.min(ATTEMPTS_MAX.into()) as u32),
        failure_window_seconds: positive("attempt-failures-validity-interval")?
            .map(|ms| ms.div_ceil(1000)),
        keep_containers: is_set("keep-containers-across-application-attempts")?,
        unmanaged: is_set("unmanaged-AM")?,
    })
}

/// Builds the job that runs the master's container, from `am-container-spec` and `resource`.
fn parse_master_container(body: &Value) -> ApiResult<JobRequest> {
    let (spec, size) = (&body["am-container-spec"], &body["resource"]);
    let commands = string_list(&spec["commands"], "command")?;
    let variables = map(&spec["environment"]).into_iter();
    let variables = variables.map(|(name, value)| scalar(&name, value).map(|value| (name, value)));
    let env = variables.collect::<ApiResult<_>>()?;
    let written = YarnLaunch { command: commands, env, image: None, mounts: Vec::new() };
    let YarnLaunch { command, env, image, mounts } = written
        .converted()
        .map_err(|why| ApiError::invalid(format!("am-container-spec: {why}")))?;
    let data = map(&spec["service-data"]).into_iter();
    let data = data.map(|(name, data)| {
        Ok((parse("service-data", &name)?, parse(&name, &scalar(&name, data)?)?))
    });
    let files =
        map(&spec["local-resources"]).into_iter().map(|(name, file)| local_file(name, file));
    let files: Vec<_> = files.collect::<ApiResult<_>>()?;
    // Credentials need a new ability, which a submission that release 0.1.0 accepted must not need.
    let credentials = match files.iter().any(LocalFile::needs_hadoop_files) {
        true => credentials(&spec["credentials"])?,
        false => None,
    };
    let label = optional(body, "am-container-node-label-expression")?
        .or(optional(body, "app-node-label-expression")?);
    Ok(JobRequest {
        env,
        image,
        mounts,
        files,
        credentials,
        service_data: data.collect::<ApiResult<_>>()?,
        memory_mb: optional(size, "memory")?
            .or(optional(size, "memorySize")?)
            .filter(|&memory_mb| memory_mb > 0)
            .unwrap_or(MEMORY_MB_DEFAULT),
        vcores: optional(size, "vCores")?.unwrap_or(1).max(1),
        resources: named_resources(size)?,
        labels: label.into_iter().collect(),
        ..JobRequest::new(command)
    })
}

/// Reads the resources other than memory and vcores, which the list repeats. YARN's built-in names
/// have a prefix, as in `yarn.io/gpu`, which is removed.
fn named_resources(size: &Value) -> ApiResult<BTreeMap<ResourceName, u64>> {
    let mut named = BTreeMap::new();
    for item in list(&size["resourceInformations"]["resourceInformation"]) {
        let (name, amount): (String, u64) = (field(item, "name")?, field(item, "value")?);
        if amount > 0 && !["memory-mb", "vcores"].contains(&&*name) {
            named.insert(parse("name", name.trim_start_matches("yarn.io/"))?, amount);
        }
    }
    Ok(named)
}

/// Reads the strings in `{"tag":[…]}`, in `[{"tag":…},…]`, or in a bare list or value.
fn string_list(value: &Value, name: &str) -> ApiResult<Vec<String>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(values) => {
            let lists = values.iter().map(|value| string_list(value, name));
            Ok(lists.collect::<ApiResult<Vec<_>>>()?.concat())
        }
        Value::Object(fields) if fields.is_empty() || fields.contains_key(name) => {
            string_list(&value[name], name)
        }
        single => Ok(vec![scalar(name, single)?]),
    }
}
