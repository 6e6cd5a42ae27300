//! A replica's routes, and the order of its layers.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use heddle_api::{Invalid, ServerRole, UserName};
use heddle_auxiliary::Services;
use heddle_host::{SharedHost, Transport};
use heddle_raft::Replica;

use crate::layers::{caller, forward, freshness, origin, whereabouts};
use crate::logs::{self, LogStore, remove_expired_objects};
use crate::metrics::Requests;
use crate::timeline::{Backlog, commit_backlog};
use crate::{auxiliary, failure, health, internal, metrics, native, timeline, yarn};

/// What this machine knows about users.
pub struct Accounts {
    pub admin: UserName,
    /// A user's groups, the primary one first. It may block.
    pub groups_of: Box<GroupLookup>,
}

impl Accounts {
    /// The groups of `owner`, if a system service may be theirs. It may block.
    pub fn vet_system_owner(&self, owner: &UserName) -> Result<Vec<String>, Invalid> {
        let is_barred =
            owner.as_str() == "root" || *owner == self.admin || *owner == UserName::anonymous();
        Invalid::unless(!is_barred, || {
            format!(
                "{owner} cannot own a system service: name a user other than root, dr.who and the daemon's own"
            )
        })?;
        (self.groups_of)(owner).map_err(Invalid)
    }
}

pub type GroupLookup = dyn Fn(&UserName) -> Result<Vec<String>, String> + Send + Sync;

/// What handlers have to work with.
pub(crate) type Server = Arc<Context>;

pub(crate) struct Context {
    pub replica: Replica,
    pub host: SharedHost,
    pub transport: Transport,
    pub accounts: Accounts,
    pub requests: Requests,
    pub backlog: Backlog,
    pub logs: LogStore,
}

/// What a server puts things in, besides its shards.
#[derive(Default)]
pub struct Outlets {
    pub backlog: Backlog,
    pub logs: LogStore,
}

/// The future is what the routes have to do between requests. Poll it beside the serving.
pub fn server_router(
    host: SharedHost,
    replica: Replica,
    accounts: Accounts,
    services: Services,
    Outlets { backlog, logs }: Outlets,
) -> (Router, impl Future<Output = Infallible>) {
    let transport = Transport::new(host.clone());
    let server = Arc::new(Context {
        replica,
        host,
        transport,
        accounts,
        requests: Requests::default(),
        backlog,
        logs,
    });

    let on_the_leader = Router::new()
        .merge(native::routes())
        .merge(yarn::routes())
        .merge(internal::agent_routes())
        .route_layer(from_fn_with_state(server.clone(), forward::to_leader));
    let readiness = match server.replica.role() {
        ServerRole::Control => get(health::replica_is_ready)
            .route_layer(from_fn_with_state(server.clone(), forward::to_leader)),
        ServerRole::Timeline => get(health::timeline_is_ready),
    };
    let here = Router::new()
        .merge(native::local_routes(&server))
        .merge(yarn::local_routes())
        .merge(timeline::routes(&server))
        .merge(logs::agent_routes())
        .merge(auxiliary::routes(services))
        .route("/healthz", get(health::is_sound))
        .route("/readyz", readiness)
        .route("/metrics", get(metrics::of_replica));
    let for_clients = on_the_leader
        .merge(here)
        .fallback(failure::unknown_route)
        .method_not_allowed_fallback(failure::wrong_method)
        .layer(from_fn(freshness::track))
        .layer(from_fn_with_state(server.clone(), caller::identify))
        .layer(from_fn(origin::refuse_other_sites))
        .layer(from_fn(yarn::reword_failures))
        .layer(from_fn_with_state(server.clone(), whereabouts::name_replicas))
        .layer(from_fn_with_state(server.clone(), metrics::count_request));
    let for_peers = internal::peer_routes().route_layer(from_fn(origin::refuse_other_sites));
    let router = for_clients.merge(for_peers).with_state(server.clone());
    (router, async {
        tokio::join!(commit_backlog(server.clone()), remove_expired_objects(server)).0
    })
}
