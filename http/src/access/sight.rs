//! Which applications a caller may see. Where names are taken on trust, that is all of them.

use axum::extract::{self, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use heddle_api::{ApplicationId, Code, ContainerId};
use heddle_statemachine::{Belonging, State, Viewer};
use heddle_storage::timeline::{Access, AccessTo};

use super::{Admitted, Principal};
use crate::bearer::{UNMANAGED, has_ended};
use crate::failure::{Answer, Failure};
use crate::server::Server;
use crate::timeline::recall::unknown_application;
use crate::timeline::{Shards, application_in_uid};

/// For a handler that shows more than one application, or has one that the path does not name.
pub struct Seeing(pub Viewer);

impl FromRequestParts<Server> for Seeing {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Answer<Self> {
        if let Some(known) = parts.extensions.get::<Viewer>() {
            return Ok(Self(known.clone()));
        }
        viewer_of(server, &Admitted::in_request(parts).principal).await.map(Self)
    }
}

/// The layer of routes that need [`Sight`](crate::route::Need::Sight).
pub async fn require_sight(
    extract::State(server): extract::State<Server>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let (mut parts, body) = request.into_parts();
    let Seeing(viewer) = Seeing::from_request_parts(&mut parts, &server).await?;
    if viewer != Viewer::All
        && let Some(id) = subject(&mut parts).await?
        && !sees(&server, &viewer, id).await?
    {
        return Err(unseen(&Admitted::in_request(&parts).identity.name, id));
    }
    parts.extensions.insert(viewer);
    Ok(next.run(Request::from_parts(parts, body)).await)
}

pub fn unseen(caller: &str, what: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Forbidden, format!("{caller} may not see {what}"))
}

/// The application that the path names, itself or by one of its containers. There is none only in the
/// UID of a sub-application entity, which is looked for among what the caller sees.
pub async fn subject(parts: &mut Parts) -> Answer<Option<ApplicationId>> {
    let names = RawPathParams::from_request_parts(parts, &()).await.map_err(Failure::invalid)?;
    let named = |wanted| names.iter().find(|&(name, _)| name == wanted);
    match ["app", "app_uid", "entity_uid", "id"].into_iter().find_map(named) {
        Some((kind, uid)) if kind.ends_with("_uid") => application_in_uid(kind, uid),
        Some((_, id)) if id.starts_with("container_") => {
            Ok(Some(id.parse::<ContainerId>()?.application()))
        }
        Some((_, id)) => Ok(Some(id.parse()?)),
        None => Err(Failure::new(Code::Forbidden, "this is not about one application")),
    }
}

pub(super) async fn viewer_of(server: &Server, principal: &Principal) -> Answer<Viewer> {
    match principal {
        Principal::Claimed(_) | Principal::Replica => Ok(Viewer::All),
        Principal::User(caller) if caller.admin => Ok(Viewer::All),
        Principal::User(caller) => {
            let caller = server.with_groups(caller.clone()).await?;
            Ok(server.replica.read_stale().viewer(caller))
        }
        Principal::Container(token) => {
            let id = token.container;
            let runs = |state: &State| match state.container(id) {
                None if id.number == UNMANAGED => {
                    state.application(id.application()).map(|_| state.master_of(id.attempt).is_ok())
                }
                container => container.map(|it| it.end.is_none()),
            };
            let runs = look(server, runs).await?.unwrap_or(false);
            runs.then_some(Viewer::Container(id.application())).ok_or_else(|| has_ended(id))
        }
        Principal::Agent(_) => {
            Err(Failure::new(Code::Forbidden, "an agent may see no application"))
        }
    }
}

/// It fails if there is no such application.
pub(super) async fn sees(server: &Server, viewer: &Viewer, id: ApplicationId) -> Answer<bool> {
    match viewer {
        Viewer::All => return Ok(true),
        Viewer::Container(own) => return Ok(*own == id),
        Viewer::User { .. } => {}
    }
    let in_state = |state: &State| state.application(id).map(|it| viewer.sees(it));
    let in_history = async |is_stale| {
        let question = AccessTo { application: id, container: None };
        let access = Shards::new(server, is_stale).ask(id, question).await?;
        Answer::Ok(access.map(|Access { owner, queue, acls, .. }| {
            viewer.sees(Belonging { id, owner: &owner, queue: &queue, acls: acls.as_deref() })
        }))
    };
    // From the cheapest look to the dearest.
    let mut verdict = in_state(&server.replica.read_stale());
    if verdict.is_none() {
        verdict = in_history(true).await.unwrap_or(None);
    }
    if let Some(verdict) = verdict {
        return Ok(verdict);
    }
    match look(server, in_state).await {
        Ok(Some(verdict)) => Ok(verdict),
        // History is served while the control group has no leader.
        looked => in_history(false)
            .await?
            .ok_or_else(|| looked.err().unwrap_or_else(|| unknown_application(id))),
    }
}

/// What this server's state lacks may only be on its way.
pub(super) async fn look<T>(
    server: &Server,
    find: impl Fn(&State) -> Option<T>,
) -> Answer<Option<T>> {
    let replica = &server.replica;
    if let Some(found) = find(&replica.read_stale()) {
        return Ok(Some(found));
    }
    let leads = replica.leader() == Some(replica.id());
    if leads {
        return Ok(find(&replica.read().await?));
    }
    replica.catch_up().await.then(|| find(&replica.read_stale())).ok_or_else(Failure::no_leader)
}
