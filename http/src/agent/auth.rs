//! Authorizes requests to an agent. The agent has no keys and no ACLs, so it asks a server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use heddle_api::agent::{TOKEN_REVIEW_PATH, TokenReview, TokenReviewResult};
use heddle_api::client::{json_request, read_json};
use heddle_api::{ApplicationId, CallerKind, Code};
use heddle_auxiliary::{AgentHandle, Services};
use heddle_host::error_chain;
use heddle_nodeagent::Agent;
use heddle_server::access::not_visible_error;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::auth::bearer::container_token_in;
use crate::auth::{application_in_path, no_credential, require_caller_kind, simple_cookie};
use crate::error::{ApiError, ApiResult};
use crate::listener::{ConnectionLimiter, connection_of, local_users};
use crate::middleware::observe::request_context;
use crate::middleware::origin;
use crate::route::RequiredRole;

/// How long an accepted server token is cached. Servers fetch logs often, and all use the same
/// token, which cannot be revoked.
const SERVER_TOKEN_CACHE_TIME: Duration = Duration::from_secs(30);

/// The limit on concurrent token reviews. Any caller can cause a review, and servers do not limit
/// agents' requests.
const CONCURRENT_REVIEWS_MAX: usize = 4;

pub struct AgentAuthorizer {
    agent: Agent,
    limiter: ConnectionLimiter,
    services: Services,
    server_token: Mutex<Option<(HeaderValue, Instant)>>,
    review_permits: Semaphore,
}

/// A request extension with the applications that the caller may view. `None` means all of them.
#[derive(Clone)]
pub struct ViewableApplications(Option<BTreeSet<ApplicationId>>);

impl ViewableApplications {
    pub fn contains(&self, id: ApplicationId) -> bool {
        self.0.as_ref().is_none_or(|viewable| viewable.contains(&id))
    }
}

pub async fn authorize(
    State((authorizer, role)): State<(Arc<AgentAuthorizer>, RequiredRole)>,
    request: Request,
    next: Next,
) -> Response {
    // The agent never reads the cookie, but Hadoop's clients require one.
    let cookie = simple_cookie(request.uri()).filter(|_| authorizer.limiter.secrets().is_none());
    let mut response = match authorizer.check(role, request).await {
        Ok(request) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    response.headers_mut().extend(cookie.map(|cookie| (SET_COOKIE, cookie)));
    if response.status() == StatusCode::UNAUTHORIZED && authorizer.limiter.secrets().is_some() {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

impl AgentAuthorizer {
    pub fn new(agent: Agent, limiter: ConnectionLimiter, services: Services) -> Self {
        Self {
            agent,
            limiter,
            services,
            server_token: Mutex::default(),
            review_permits: Semaphore::new(CONCURRENT_REVIEWS_MAX),
        }
    }

    async fn check(&self, role: RequiredRole, mut request: Request) -> ApiResult<Request> {
        let own_urls = || vec![self.agent.settings().url.clone()];
        origin::check_origin_and_host(&self.limiter, role, request.headers(), own_urls)?;
        request.extensions_mut().insert(ViewableApplications(None));
        if role == RequiredRole::Anyone {
            return Ok(request);
        }
        connection_of(&request).admit_as_client()?;
        // The handlers of routes for containers verify the token themselves, without a server.
        let is_checked =
            role == RequiredRole::Container && container_token_in(request.headers())?.is_some();
        if let Some(user) = local_users::other_user(&self.limiter, &request).filter(|_| !is_checked)
        {
            let token = container_token_in(request.headers())?
                .filter(|token| !role.is_for_daemons() && self.services.verifies_token(token));
            token.ok_or_else(|| local_users::refusal(&user))?;
        }
        if self.limiter.secrets().is_none() || is_checked {
            return Ok(request);
        }
        let token = request.headers().get(AUTHORIZATION).cloned().ok_or_else(no_credential)?;
        if role == RequiredRole::ViewAcl && self.is_cached_server_token(&token) {
            return Ok(request);
        }

        let (context, (mut parts, body)) = (request_context(&request), request.into_parts());
        let named = if role == RequiredRole::ViewAcl {
            application_in_path(&mut parts).await?
        } else {
            None
        };
        let all = || {
            self.agent.with_table(|agent_state| agent_state.applications.keys().copied().collect())
        };
        let applications = named.map_or_else(all, |id| vec![id]);
        let authorization = String::from_utf8_lossy(token.as_bytes()).into_owned();
        let (caller, viewable) = match self
            .review_token(&TokenReview { authorization, applications })
            .await?
        {
            TokenReviewResult::Known(caller, viewable) => {
                (context.caller.get_or_init(|| caller), viewable)
            }
            TokenReviewResult::Refused(code, detail) => return Err(ApiError::new(code, detail)),
        };
        match (caller.kind, role) {
            (CallerKind::Replica, RequiredRole::ViewAcl) => {
                *self.server_token.lock() = Some((token, Instant::now()))
            }
            (kind, role) => require_caller_kind(role, kind)?,
        }
        if let Some(id) = named.filter(|id| !viewable.contains(id)) {
            return Err(not_visible_error(&caller.name, id).into());
        }
        parts.extensions.insert(ViewableApplications(Some(viewable)));
        Ok(Request::from_parts(parts, body))
    }

    /// True if `token` is the cached server token. Digests are compared, so that the timing reveals
    /// nothing about the token.
    fn is_cached_server_token(&self, token: &HeaderValue) -> bool {
        let digest = |token: &HeaderValue| heddle_server::idempotency::digest(token.as_bytes());
        let known = self.server_token.lock().clone();
        known.is_some_and(|(known, at)| {
            digest(&known) == digest(token) && at.elapsed() < SERVER_TOKEN_CACHE_TIME
        })
    }

    async fn review_token(&self, review: &TokenReview) -> ApiResult<TokenReviewResult> {
        let _permit = self.review_permits.acquire().await;
        let request = json_request(Method::POST, TOKEN_REVIEW_PATH, review);
        let unavailable = |reason| {
            ApiError::new(Code::NoLeader, format!("no server can check the token: {reason}"))
        };
        let reply = self.agent.servers().call(&request, Duration::ZERO).await;
        read_json(reply.map_err(|error| unavailable(error_chain(&error)))?)
            .map_err(|error| unavailable(error_chain(&error)))
    }
}
