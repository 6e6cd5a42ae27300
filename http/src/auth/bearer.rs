//! Authenticates containers by their bearer tokens.

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use heddle_api::{AttemptId, Code, Token, quoted};
use heddle_server::Server;
use heddle_server::access::{container_ended_error, verify_container_token};
use heddle_server::lookup::find_application;
use heddle_statemachine::Caller;

use super::path_application::application_in_path;
use crate::error::{ApiError, ApiResult};
use crate::extract::{USER_PARAMETER, query_pairs};

/// The attempt whose master is calling. The state machine checks whether the attempt has ended.
pub(crate) struct CallingMaster(pub AttemptId);

impl FromRequestParts<Server> for CallingMaster {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> ApiResult<Self> {
        let missing = || {
            ApiError::new(
                Code::InvalidToken,
                "only a master may do this, and the request has no token",
            )
        };
        let token = container_token_in(&parts.headers)?.ok_or_else(missing)?;
        let (state, id) = (server.replica.read().await?, token.container);
        verify_container_token(&state, &token)?;
        if !state.has_valid_seal(&token) {
            return Err(ApiError::new(
                Code::Forbidden,
                format!("only a master may do this, and {id} is not one"),
            ));
        }
        Ok(Self(id.attempt))
    }
}

/// Returns the application's owner if the request has a container's token, and `None` otherwise.
/// Fails unless the path names the token's own application, or that application has `delegate`.
pub(crate) async fn owner_by_token(
    parts: &mut Parts,
    server: &Server,
) -> ApiResult<Option<Caller>> {
    let Some(token) = container_token_in(&parts.headers)? else { return Ok(None) };
    // An upload is served by whichever server receives it.
    let state = match server.replica.read().await {
        Err(_) if server.replica.catch_up_with_leader().await => server.replica.read_stale(),
        current => current?,
    };
    let id = token.container;
    verify_container_token(&state, &token)?;
    let master_of = match state.container(id) {
        _ if state.has_valid_seal(&token) => Some(id.attempt),
        Some(container) if container.end.is_none() => None,
        _ => return Err(container_ended_error(id).into()),
    };
    let own = id.application();
    let application = find_application(&state, own)?;
    if application_in_path(parts).await.ok().flatten() != Some(own) {
        if !application.delegate {
            return Err(ApiError::new(
                Code::Forbidden,
                format!("the token of {id} speaks only for {own}"),
            ));
        }
        let named = query_pairs(&parts.uri).find(|(name, _)| name == USER_PARAMETER);
        if let Some((_, other)) = named.filter(|(_, user)| user != application.user.as_str()) {
            let detail = format!("the token of {id} may not act as {}", quoted(&other));
            return Err(ApiError::new(Code::Forbidden, detail));
        }
        // A submission does not check the attempt when it is applied, and a master's seal never expires.
        master_of.map(|attempt| state.master_of(attempt)).transpose()?;
    }
    Ok(Some(Caller {
        user: application.user.clone(),
        groups: application.owner_groups.clone(),
        admin: false,
        master_of,
    }))
}

/// Returns the container token in the `Authorization` header. Other credentials are ignored rather
/// than refused, because a gateway may pass on its own.
pub(crate) fn container_token_in(headers: &HeaderMap) -> ApiResult<Option<Token>> {
    let credential =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let container_token = credential.filter(|(scheme, text)| {
        scheme.eq_ignore_ascii_case("bearer") && text.trim().starts_with("container_")
    });
    container_token
        .map(|(_, text)| text.parse().map_err(|reason| ApiError::new(Code::InvalidToken, reason)))
        .transpose()
}
