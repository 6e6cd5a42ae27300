//! The middleware that checks a caller against a route's policy, before the body is read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use heddle_api::{CallerKind, Code, Identity};
use heddle_host::request_scope::run_for_account;
use heddle_server::Server;
use heddle_server::access::verify_container_token;
use heddle_statemachine::Rejection;

use super::bearer::container_token_in;
use super::principal::{Authentication, Principal};
use crate::error::{ApiError, ApiResult};
use crate::listener::{ConnectionLimiter, connection_of, local_users};
use crate::middleware::observe::request_context;
use crate::middleware::{freshness, origin, server_headers};
use crate::route::{RequiredRole, RoutePolicy};

pub(crate) async fn authorize(
    State((server, limiter, policy)): State<(Server, ConnectionLimiter, RoutePolicy)>,
    request: Request,
    next: Next,
) -> Response {
    let mut response =
        authorize_and_run(&server, &limiter, policy, request, next).await.into_response();
    if response.status() == StatusCode::UNAUTHORIZED && server.secrets.is_some() {
        let schemes = server.kerberos.iter().map(|_| "Negotiate").chain(["Bearer"]);
        response.headers_mut().remove(WWW_AUTHENTICATE);
        for scheme in schemes {
            response.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
        }
    }
    response
}

async fn authorize_and_run(
    server: &Server,
    limiter: &ConnectionLimiter,
    policy: RoutePolicy,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    let role = policy.role;
    origin::check_origin_and_host(limiter, role, request.headers(), || server.replica.all_urls())?;
    admit_local_user(server, limiter, role, &request)?;
    if role == RequiredRole::Anyone && limiter.secrets().is_some() {
        // Unauthenticated requests count against no limit, so the server must not buffer their
        // bodies.
        request.headers_mut().remove(CONTENT_LENGTH);
        return Ok(next.run(request.map(|_| Body::empty())).await);
    }
    let authentication =
        Authentication::authenticate(server, request.headers(), request.uri()).await?;
    let context = request_context(&request);
    let identity = context.caller.get_or_init(|| authentication.identity.clone());
    authentication.principal.require_role(role, identity)?;
    // Audit every write that the admin makes as a user, or it would look like the user's own.
    context.is_audited.store(
        policy.is_audited || (authentication.is_impersonating && !request.method().is_safe()),
        Relaxed,
    );

    let connection = connection_of(&request);
    let account = match role {
        RequiredRole::Anyone => None,
        RequiredRole::Agent => {
            connection.mark_as_agent();
            None
        }
        RequiredRole::PeerServer => {
            connection.mark_as_server();
            None
        }
        _ => {
            connection.admit_as_client()?;
            Some(authentication.limit_account(request.headers()))
        }
    };
    let open_request =
        account.clone().map(|it| limiter.open_request(it).map(Arc::new)).transpose()?;
    // A handler that takes over the connection keeps the request open.
    request.extensions_mut().insert(open_request.clone());
    if let Some(servers) =
        policy.adds_data.then(|| server.replica.topology().full_disks()).flatten()
    {
        return Err(ApiError::new(
            Code::DiskFull,
            format!("servers {servers:?} are short of disk"),
        ));
    }

    request
        .headers_mut()
        .extend(authentication.session_authorization.clone().map(|pass| (AUTHORIZATION, pass)));
    let extra_headers = [
        (SET_COOKIE, authentication.cookie.clone()),
        (WWW_AUTHENTICATE, authentication.negotiate_response.clone()),
    ];
    request.extensions_mut().insert(Arc::new(authentication));
    if role == RequiredRole::PeerServer {
        return Ok(next.run(request).await);
    }
    let is_read = request.method().is_safe();
    let mut response =
        run_for_account(account.map(Arc::from), freshness::track(request, next)).await;
    if is_read {
        response = limiter.0.reply_budget.admit(&identity.name, response).await?;
    }
    response
        .headers_mut()
        .extend(extra_headers.into_iter().filter_map(|(name, value)| Some((name, value?))));
    server_headers::add_server_headers(&server.replica, response.headers_mut());
    Ok(match open_request {
        Some(open_request) => open_request.hold_while_streaming(response),
        None => response,
    })
}

/// Without secrets, another Unix user of this machine needs a container's token.
pub(crate) fn admit_local_user(
    server: &Server,
    limiter: &ConnectionLimiter,
    role: RequiredRole,
    request: &Request,
) -> ApiResult<()> {
    if let Some(user) =
        local_users::other_user(limiter, request).filter(|_| role != RequiredRole::Anyone)
    {
        let token = container_token_in(request.headers())?.filter(|_| !role.is_for_daemons());
        verify_container_token(
            &server.replica.read_stale(),
            &token.ok_or_else(|| local_users::refusal(&user))?,
        )?;
    }
    Ok(())
}

impl Principal {
    /// Without secrets, user names are not verified, and only the admin role is enforced.
    fn require_role(&self, role: RequiredRole, identity: &Identity) -> ApiResult<()> {
        match self {
            Self::UnverifiedUser(caller) | Self::User(caller)
                if matches!(role, RequiredRole::Admin | RequiredRole::AdminOrAgent)
                    && !caller.admin =>
            {
                Err(Rejection::AdminOnly { user: caller.user.clone() }.into())
            }
            Self::UnverifiedUser(_) => Ok(()),
            _ => require_caller_kind(role, identity.kind),
        }
    }
}

pub(crate) fn require_caller_kind(role: RequiredRole, kind: CallerKind) -> ApiResult<()> {
    let detail = || {
        format!(
            "this route is for {}, but the caller's token is of kind {kind}",
            role.description()
        )
    };
    role.allows(kind).then_some(()).ok_or_else(|| ApiError::new(Code::Forbidden, detail()))
}
