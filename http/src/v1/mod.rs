//! The routes of `/v1`, Heddle's own API.
//!
//! It uses plain JSON, pages lists with cursors, and refuses unknown parameters and fields.

mod applications;
mod backup;
mod cluster;
mod containers;
mod files;
mod held;
mod labels;
mod logs;
mod masters;
mod nodes;
mod pages;
mod queues;
mod registry;
mod replicas;
mod schedules;
mod secrets;
mod service_view;
mod services;
mod tokens;
mod usage;
mod volumes;

use std::sync::LazyLock;

use axum::Json;
use heddle_auxiliary::Services;
use heddle_server::Server;
use serde_json::{Map, Value};

use crate::auxiliary;
use crate::extract::{Nothing, QueryParameters};
use crate::openapi::{self, delete, get, patch, post, put};
use crate::route::RequiredRole::*;
use crate::route::{Route, ServedBy, served_locally, with_prefix};

pub(crate) const LOG_ROUTE: &str = "/v1/containers/{id}/logs/{stream}";
pub(crate) const LOG_EVENTS_ROUTE: &str = "/v1/applications/{id}/log-events";
pub(crate) const LOG_FILES_ROUTE: &str = "/v1/containers/{id}/log-files";
pub(crate) const LOG_FILE_ROUTE: &str = "/v1/containers/{id}/log-files/{file}";

pub(crate) fn routes() -> Vec<Route<Server>> {
    let applications = |noun: &str| {
        [
            get("", UserOrContainer, applications::list, &format!("List {noun}s"))
                .served_by(ServedBy::LeaderOrHistory),
            post("", UserOrContainer, applications::submit, &format!("Submit {noun}")).submission(),
            get("/{id}", ViewAcl, applications::get_one, &format!("Get {noun}"))
                .served_by(ServedBy::LeaderOrHistory),
            patch("/{id}", ViewAcl, applications::update, &format!("Update {noun}")),
            get("/{id}/explain", ViewAcl, applications::explain, &format!("Explain {noun}")),
            post("/{id}/kill", ViewAcl, applications::kill, &format!("Kill {noun}")),
            get("/{id}/tasks", ViewAcl, applications::tasks, &format!("Get tasks of {noun}"))
                .served_by(ServedBy::LeaderOrHistory),
            // A container's token may not read the spec, even if its job has `delegate`.
            get("/{id}/spec", User, applications::spec, &format!("Get spec of {noun}")),
            post("/{id}/rerun", User, applications::rerun, &format!("Rerun {noun}")).submission(),
            post(
                "/{id}/master-token",
                ViewAcl,
                masters::token,
                &format!("Get master token of {noun}"),
            ),
            get(
                "/{id}/containers",
                ViewAcl,
                containers::list,
                &format!("List containers of {noun}"),
            )
            .served_by(ServedBy::LeaderOrHistory),
        ]
    };
    let others = vec![
        delete(
            "/v1/applications/{id}/timeline",
            ViewAcl,
            applications::erase_timeline,
            "Delete timeline of application",
        ),
        post(
            "/v1/application-ids",
            UserOrContainer,
            applications::reserve_id,
            "Reserve application id",
        )
        .submission(),
        get("/v1/held-applications", Admin, held::list, "List held applications"),
        post(
            "/v1/held-applications/resume",
            Admin,
            held::release::<false>,
            "Resume held applications",
        ),
        post("/v1/held-applications/drop", Admin, held::release::<true>, "Drop held applications"),
        get("/v1/containers/{id}", ViewAcl, containers::get_one, "Get container")
            .served_by(ServedBy::LeaderOrHistory),
        // Logs can be large, and need not pass through the leader.
        get(LOG_ROUTE, ViewAcl, logs::fetch, "Read log").served_by(ServedBy::LocalThenLeader),
        get(LOG_FILES_ROUTE, ViewAcl, logs::list_files, "List log files")
            .served_by(ServedBy::LocalThenLeader),
        get(LOG_FILE_ROUTE, ViewAcl, logs::fetch_file, "Read log file")
            .served_by(ServedBy::LocalThenLeader),
        get(LOG_EVENTS_ROUTE, ViewAcl, logs::follow_events, "Follow log events")
            .served_by(ServedBy::LocalThenLeader),
        get("/v1/applications/{id}/outputs", ViewAcl, files::list_outputs, "List outputs")
            .served_by(ServedBy::LocalThenLeader),
        get("/v1/containers/{id}/outputs", ViewAcl, files::download_outputs, "Download outputs")
            .served_by(ServedBy::LocalThenLeader),
        get("/v1/containers/{id}/files", ViewAcl, files::copy_from_node, "Copy files from task")
            .served_by(ServedBy::LocalThenLeader)
            .audited(true),
        delete(
            "/v1/applications/{id}/files",
            ViewAcl,
            files::delete_all,
            "Delete files of application",
        ),
        post("/v1/containers/{id}/signal", ViewAcl, containers::signal, "Signal container"),
        get("/v1/containers/{id}/exec", User, containers::exec, "Run command in container")
            .served_by(ServedBy::Local)
            .audited(true),
        post("/v1/containers/{id}/launch", Container, masters::launch, "Launch container"),
        post("/v1/containers/{id}/stop", Container, masters::stop, "Stop container"),
        post("/v1/master/register", Container, masters::register, "Register master"),
        post("/v1/master/allocate", Container, masters::allocate, "Allocate containers"),
        post("/v1/master/finish", Container, masters::finish, "Finish attempt"),
        get("/v1/schedules", User, schedules::list, "List schedules"),
        post("/v1/schedules", User, schedules::create, "Create schedule").submission(),
        get("/v1/schedules/{user}/{name}", User, schedules::get_one, "Get schedule"),
        delete("/v1/schedules/{user}/{name}", User, schedules::delete, "Delete schedule"),
        post(
            "/v1/schedules/{user}/{name}/pause",
            User,
            schedules::set_paused::<true>,
            "Pause schedule",
        ),
        post(
            "/v1/schedules/{user}/{name}/resume",
            User,
            schedules::set_paused::<false>,
            "Resume schedule",
        ),
        post("/v1/schedules/{user}/{name}/run-now", User, schedules::run_now, "Run schedule now")
            .submission(),
        get("/v1/notices", User, schedules::list_notices, "List unsent notices"),
        get("/v1/secrets", User, secrets::list, "List secrets"),
        put("/v1/secrets/{owner}/{name}", User, secrets::set, "Set secret"),
        delete("/v1/secrets/{owner}/{name}", User, secrets::delete, "Delete secret"),
        get("/v1/capacity", UserOrContainer, cluster::capacity, "Get capacity"),
        get("/v1/top", User, usage::top, "Show who holds the cluster"),
        get("/v1/usage", User, usage::report, "Report usage").served_by(ServedBy::LeaderOrHistory),
        get("/v1/nodes", UserOrContainer, nodes::list, "List nodes"),
        get("/v1/nodes/{name}", UserContainerOrAgent, nodes::get_one, "Get node"),
        get(
            "/v1/nodes/{name}/containers",
            User,
            containers::list_on_node,
            "List containers of node",
        ),
        delete("/v1/nodes/{name}", Admin, nodes::remove, "Remove node"),
        post("/v1/nodes/{name}/cordon", Admin, nodes::cordon, "Cordon node"),
        put("/v1/nodes/{name}/drain", AdminOrAgent, nodes::drain, "Drain node"),
        delete("/v1/nodes/{name}/drain", Admin, nodes::undrain, "Undrain node"),
        put("/v1/nodes/{name}/labels", Admin, nodes::set_labels, "Set labels of node"),
        get("/v1/labels", User, labels::list, "List labels"),
        put("/v1/labels/{name}", Admin, labels::declare, "Declare label"),
        delete("/v1/labels/{name}", Admin, labels::delete, "Delete label"),
        get("/v1/volumes", User, volumes::list, "List volumes"),
        post(
            "/v1/services/{user}/{name}/volumes/{instance}/abandon",
            User,
            volumes::abandon,
            "Abandon volumes",
        ),
        delete(
            "/v1/services/{user}/{name}/volumes/{instance}",
            User,
            volumes::delete,
            "Delete volumes",
        ),
        get("/v1/queues", UserOrContainer, queues::list, "List queues"),
        get("/v1/queues/{name}", UserOrContainer, queues::get_one, "Get queue"),
        post("/v1/queues/{name}/stop", User, queues::set_stopped::<true>, "Stop queue"),
        post("/v1/queues/{name}/start", User, queues::set_stopped::<false>, "Start queue"),
        get("/v1/queue-config", User, queues::config, "Get queue configuration"),
        put("/v1/queue-config", Admin, queues::set_config, "Set queue configuration"),
        get(
            "/v1/registry/{name}",
            UserOrContainer,
            registry::look_up_by_name,
            "Look up service by name",
        ),
        get("/v1/registry/{user}/{name}", UserOrContainer, registry::look_up, "Look up service"),
        get(
            "/v1/prometheus-targets",
            User,
            registry::prometheus_targets,
            "List Prometheus targets",
        ),
        post("/v1/replicas", Admin, replicas::add, "Add replica"),
        delete("/v1/replicas/{id}", Admin, replicas::remove, "Remove replica"),
        post("/v1/replicas/{id}/lead", Admin, replicas::lead, "Make replica lead"),
        get("/v1/timeline-retention", User, replicas::retention, "Get timeline retention"),
        put("/v1/timeline-retention", Admin, replicas::set_retention, "Set timeline retention"),
        get("/v1/tokens", Admin, tokens::list, "List tokens"),
        post("/v1/tokens", Admin, tokens::issue, "Issue token"),
        post("/v1/tokens/revoke", Admin, tokens::revoke, "Revoke tokens"),
        get("/v1/backup/control", Admin, backup::control, "Back up control state").audited(true),
    ];
    let without_a_leader = served_locally([
        get("/v1/raft", User, cluster::raft_status, "Get Raft view"),
        get("/v1/status", User, replicas::status, "Get status"),
        get("/v1/replicas", User, replicas::list, "List replicas"),
        get("/v1/shards", User, replicas::shards, "List shards"),
        get("/v1/backup/shards/{shard}", Admin, backup::shard, "Back up shard").audited(true),
        get("/v1/backup/shards/{shard}/files", Admin, backup::files, "Back up files of shard")
            .audited(true),
        post("/v1/files/missing", UserOrContainer, files::missing, "List missing uploads")
            .submission(),
        put("/v1/files/{sha256}", UserOrContainer, files::upload, "Upload file").submission(),
        get("/v1/file-store", User, files::status, "Get file store"),
        get("/v1/whoami", UserOrContainer, tokens::whoami, "Identify caller"),
        post("/v1/sign-in", User, tokens::sign_in, "Sign in"),
        post("/v1/applications/{id}/page-link", ViewAcl, pages::link, "Link to master's page"),
        post("/v1/secrets/reload", Admin, replicas::reload_secrets, "Reload secrets"),
        get("/v1/openapi.json", Anyone, openapi_file, "Get OpenAPI file"),
    ]);
    let [applications, jobs] =
        ["application", "job"].map(|noun| with_prefix(&format!("/v1/{noun}s"), applications(noun)));
    [applications, jobs, others, services::routes(), without_a_leader].concat()
}

async fn openapi_file(_: QueryParameters<Nothing>) -> Json<&'static Map<String, Value>> {
    static FILE: LazyLock<Map<String, Value>> = LazyLock::new(|| {
        let auxiliary_routes =
            auxiliary::routes().into_iter().map(|route| route.with_state(Services::default()));
        openapi::document(&Vec::from_iter(routes().into_iter().chain(auxiliary_routes)))
    });
    Json(&FILE)
}
