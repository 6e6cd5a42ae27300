//! An application's queue, priority and lifetime.

use std::time::{Duration, UNIX_EPOCH};

use axum::{Json, extract};
use heddle_api::limits::TIMEOUT_SECONDS_MAX;
use heddle_api::{ApplicationId, quoted};
use heddle_statemachine::{Application, Caller, Command, Time, Update};
use serde_json::{Value, json};

use super::failure::as_yarn_would;
use super::input::{field, text};
use super::shapes::long;
use crate::extract::{Acting, Current, Ids, JsonBody};
use crate::failure::{Answer, Failure};
use crate::native::find_application;
use crate::server::Server;

type Shown = Answer<Json<Value>>;
type Context = extract::State<Server>;

pub async fn queue(Ids(id): Ids<ApplicationId>, Current(state): Current) -> Shown {
    Ok(Json(json!({ "queue": find_application(&state, id)?.queue })))
}

pub async fn set_queue(
    server: Context,
    Acting(caller): Acting,
    Ids(id): Ids<ApplicationId>,
    JsonBody(body): JsonBody<Value>,
) -> Shown {
    let update = Update { queue: Some(field(&body, "queue")?), ..Update::default() };
    Ok(Json(json!({ "queue": change(&server, caller, id, update).await?.queue })))
}

pub async fn priority(Ids(id): Ids<ApplicationId>, Current(state): Current) -> Shown {
    Ok(Json(json!({ "priority": find_application(&state, id)?.priority })))
}

pub async fn set_priority(
    server: Context,
    Acting(caller): Acting,
    Ids(id): Ids<ApplicationId>,
    JsonBody(body): JsonBody<Value>,
) -> Shown {
    let update = Update { priority: Some(field(&body, "priority")?), ..Update::default() };
    Ok(Json(json!({ "priority": change(&server, caller, id, update).await?.priority })))
}

pub async fn timeouts(
    server: Context,
    Ids(id): Ids<ApplicationId>,
    Current(state): Current,
) -> Shown {
    Ok(Json(
        json!({ "timeouts": { "timeout": [show_timeout(find_application(&state, id)?, server.replica.now())] } }),
    ))
}

pub async fn timeout(
    server: Context,
    Ids((id, kind)): Ids<(ApplicationId, String)>,
    Current(state): Current,
) -> Shown {
    require_lifetime(&kind)?;
    Ok(Json(
        json!({ "timeout": show_timeout(find_application(&state, id)?, server.replica.now()) }),
    ))
}

pub async fn set_timeout(
    server: Context,
    Acting(caller): Acting,
    Ids(id): Ids<ApplicationId>,
    Current(state): Current,
    JsonBody(body): JsonBody<Value>,
) -> Shown {
    let (timeout, now) = (body.get("timeout").unwrap_or(&body), server.replica.now());
    require_lifetime(&field::<String>(timeout, "type")?)?;
    let expiry = text(&timeout["expiryTime"]);
    let at = parse_time(&expiry).filter(|at| (now..now + TIMEOUT_SECONDS_MAX * 1000).contains(at));
    let at = at.ok_or_else(|| {
        Failure::invalid(format!("expiryTime {} is not a time in the next ten years, written like 2027-03-04T05:06:07.000+0000", quoted(&expiry)))
    })?;
    let update = Update {
        timeout_ms: Some(Some(at.saturating_sub(find_application(&state, id)?.submitted_at))),
        ..Update::default()
    };
    Ok(Json(json!({ "timeout": show_timeout(&change(&server, caller, id, update).await?, now) })))
}

async fn change(
    server: &Server,
    caller: Caller,
    application: ApplicationId,
    update: Update,
) -> Answer<Application> {
    let proposed = server
        .replica
        .propose(Command::Update { application, caller: caller.clone(), update })
        .await;
    proposed.map_err(|error| as_yarn_would(error.into(), &caller))?;
    find_application(&server.replica.read_stale(), application).cloned()
}

fn require_lifetime(kind: &str) -> Answer<()> {
    match kind.eq_ignore_ascii_case("LIFETIME") {
        true => Ok(()),
        false => Err(Failure::invalid(format!(
            "{} is not a kind of timeout: there is only LIFETIME",
            quoted(kind)
        ))),
    }
}

/// ISO 8601, ending in `Z`, `+0530` or `+05:30`.
fn parse_time(text: &str) -> Option<Time> {
    let (local, zone) =
        text.split_at(text.rfind(['Z', '+', '-']).filter(|&at| at > "2027-03-04".len())?);
    let local = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?;
    let digits = zone[1..].replace(':', "");
    let offset =
        if zone == "Z" { 0 } else { digits.parse::<u16>().ok().filter(|_| digits.len() == 4)? };
    let offset_ms = i64::from(offset / 100 * 60 + offset % 100) * 60_000;
    (local.as_millis() as u64).checked_add_signed(if zone.starts_with('-') {
        offset_ms
    } else {
        -offset_ms
    })
}

pub fn show_timeout(application: &Application, now: Time) -> Value {
    let (expiry, remaining) = application.expires_at.map_or(("UNLIMITED".into(), -1), |at| {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at));
        let remaining =
            if application.outcome.is_some() { 0 } else { at.saturating_sub(now) / 1000 };
        (time.to_string().replace('Z', "+0000"), long(remaining))
    });
    json!({ "type": "LIFETIME", "expiryTime": expiry, "remainingTimeInSeconds": remaining })
}
