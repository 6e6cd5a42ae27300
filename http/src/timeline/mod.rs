//! YARN's Timeline Service v2 and application history, and what other routes take from history.
//!
//! These routes run on whichever server gets the request, and need no leader of the control group.
//! Unlike the ResourceManager's, they refuse a parameter that they do not know.

mod about;
mod asked;
mod backlog;
mod collected;
mod entities;
mod groups;
mod history;
mod list;
pub(crate) mod recall;
mod shards;
mod write;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post, put};
use heddle_api::upload::COLLECTED_PATH;

pub use self::backlog::Backlog;
pub(crate) use self::backlog::commit_backlog;
pub(crate) use self::groups::below_root;
pub(crate) use self::shards::Shards;
use crate::layers::forward;
use crate::logs;
use crate::server::Server;

const ROOT: &str = "/ws/v2/timeline";
const HISTORY_ROOT: &str = "/ws/v1/applicationhistory";

pub(crate) fn routes(server: &Server) -> Router<Server> {
    let in_a_cluster = [
        ("/flows", get(groups::flows)),
        ("/users/{user}/flows/{flow}/runs", get(groups::runs)),
        ("/users/{user}/flows/{flow}/runs/{run}", get(groups::run)),
        ("/users/{user}/flows/{flow}/apps", get(entities::applications)),
        ("/users/{user}/flows/{flow}/runs/{run}/apps", get(entities::applications)),
        ("/users/{user}/entities/{type}", get(entities::filed)),
        ("/users/{user}/entities/{type}/{id}", get(entities::filed)),
        ("/apps/{app}", get(entities::application)),
        ("/apps/{app}/entity-types", get(entities::types)),
        ("/apps/{app}/entities/{type}", get(entities::list)),
        ("/apps/{app}/entities/{type}/{id}", get(entities::one)),
        ("/apps/{app}/appattempts", get(entities::attempts)),
        ("/apps/{app}/appattempts/{attempt}", get(entities::attempt)),
        ("/apps/{app}/appattempts/{attempt}/containers", get(entities::containers)),
        ("/apps/{app}/containers", get(entities::containers)),
        ("/apps/{app}/containers/{id}", get(entities::container)),
        ("/days", get(groups::days)),
        ("/users/{user}/days", get(groups::days)),
        ("/queues/{queue}/days", get(groups::days)),
    ];
    // An application that was submitted a moment ago may be known only to the leader.
    let or_on_the_leader = |route: MethodRouter<Server>| {
        route.route_layer(from_fn_with_state(server.clone(), forward::to_leader_if_unknown))
    };
    let others = [
        ("", get(about::timeline)),
        ("/health", get(about::health)),
        ("/entities", or_on_the_leader(put(write::entities))),
        ("/domain", or_on_the_leader(put(write::domain))),
        ("/flow-uid/{flow_uid}/runs", get(groups::runs)),
        ("/run-uid/{run_uid}", get(groups::run)),
        ("/run-uid/{run_uid}/apps", get(entities::applications)),
        ("/app-uid/{app_uid}", get(entities::application)),
        ("/app-uid/{app_uid}/entities/{type}", get(entities::list)),
        ("/entity-uid/{entity_uid}", get(entities::one)),
    ];
    let history = [
        ("", get(history::applications)),
        ("/about", get(about::history)),
        ("/apps", get(history::applications)),
        ("/apps/{app}", get(history::application)),
        ("/apps/{app}/appattempts", get(history::attempts)),
        ("/apps/{app}/appattempts/{attempt}", get(history::attempt)),
        ("/apps/{app}/appattempts/{attempt}/containers", get(history::containers)),
        ("/apps/{app}/appattempts/{attempt}/containers/{id}", get(history::container)),
        ("/containers/{id}/logs", or_on_the_leader(get(logs::history::list))),
        ("/containers/{id}/logs/{file}", or_on_the_leader(get(logs::history::one))),
        ("/containerlogs/{id}/{file}", or_on_the_leader(get(logs::history::one))),
    ];
    Router::new()
        .route(COLLECTED_PATH, post(collected::commit))
        .merge(under(ROOT, &in_a_cluster))
        .merge(under(&format!("{ROOT}/clusters/{{cluster}}"), &in_a_cluster))
        .merge(under(ROOT, &others))
        .merge(under(HISTORY_ROOT, &history))
}

/// Hadoop's router ignores a last slash.
fn under(root: &str, routes: &[(&str, MethodRouter<Server>)]) -> Router<Server> {
    routes.iter().fold(Router::new(), |router, (path, route)| {
        router
            .route(&format!("{root}{path}"), route.clone())
            .route(&format!("{root}{path}/"), route.clone())
    })
}
