//! `/v1/services` and `/v1/system-services`: creates, reads and changes long-running services.

use std::ops::Bound::{Excluded, Unbounded};

use axum::response::NoContent;
use axum::{Json, extract};
use heddle_api::limits::INSTANCES_MAX;
use heddle_api::{
    self as api, FlexRequest, FolderFile, Force, Page, RestartRequest, RollbackQuery,
    ServiceFilter, ServiceId, ServiceQuery, SystemOwner, SystemServices, UpgradePlan, UpgradeQuery,
    UserName, within,
};
use heddle_server::Server;
use heddle_server::lookup::{find_service, visible_service};
use heddle_server::page::page;
use heddle_server::services::{self, parse_spec};
use heddle_specs::yarnfile::{Document, Yarnfile};
use heddle_statemachine::{
    Explainer, Rejection, Service, ServiceCommand, ServiceOrigin, State, UpgradeMode,
};
use serde_json::Value;

use super::service_view::{show, show_with_instances};
use crate::auth::ActingUser;
use crate::auth::view_acl::CallerViewer;
use crate::error::{ApiError, ApiResult};
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::openapi::{self, get, post};
use crate::reply::Created;
use crate::route::{RequiredRole, Route, with_prefix};
use crate::service_caller::ServiceCaller;

type ServiceResponse = ApiResult<Json<api::Service>>;

pub fn routes() -> Vec<Route<Server>> {
    let plain = |path, order: ServiceCommand, title| {
        let handler = |service_caller: ServiceCaller,
                       PathParameters(id): PathParameters<ServiceId>,
                       _: QueryParameters<Nothing>| async move {
            service_caller.change_and_show(&id, order).await
        };
        post(path, RequiredRole::User, handler, title)
    };
    let item_routes = [
        get("", RequiredRole::UserOrContainer, get_one, "Get service"),
        openapi::delete("", RequiredRole::User, delete, "Delete service"),
        post("/start", RequiredRole::User, start, "Start service").refused_when_disk_full(),
        post("/stop", RequiredRole::User, stop, "Stop service"),
        plain("/kill", ServiceCommand::Kill, "Kill service"),
        post("/restart", RequiredRole::User, restart, "Restart service"),
        post("/flex", RequiredRole::User, flex, "Flex service"),
        post("/upgrade", RequiredRole::User, upgrade, "Upgrade service"),
        post("/upgrade-plan", RequiredRole::User, plan_upgrade, "Plan upgrade"),
        plain("/promote", ServiceCommand::Promote, "Promote upgrade"),
        post("/rollback", RequiredRole::User, roll_back, "Roll back service"),
        plain("/cancel-upgrade", ServiceCommand::CancelUpgrade, "Cancel upgrade"),
    ];
    let collection_routes = vec![
        get("/v1/services", RequiredRole::User, list, "List services"),
        post("/v1/services", RequiredRole::User, create, "Create service").refused_when_disk_full(),
        get("/v1/system-services", RequiredRole::User, list_system, "List system services"),
        post("/v1/system-services", RequiredRole::Admin, create_system, "Create system service"),
        post(
            "/v1/system-services/from-folder",
            RequiredRole::Admin,
            create_system_from_folder,
            "Create system service from folder",
        ),
    ];
    [collection_routes, with_prefix("/v1/services/{user}/{name}", item_routes)].concat()
}

impl ServiceCaller {
    async fn change_and_show(&self, id: &ServiceId, order: ServiceCommand) -> ServiceResponse {
        show_by_id(&self.server, self.change(id, order).await?, id.clone()).await
    }

    async fn create(
        self,
        state: &State,
        user: UserName,
        origin: ServiceOrigin,
        body: Value,
    ) -> ApiResult<Created<api::Service>> {
        let Yarnfile { spec, is_stopped } =
            parse_spec(&self.server, state, &user, origin != ServiceOrigin::User, body)?;
        let id = ServiceId { user, name: spec.name.clone() };
        let Json(shown) = self
            .change_and_show(&id, ServiceCommand::Create { spec, origin, start: !is_stopped })
            .await?;
        Ok(Created(shown))
    }

    async fn create_system(
        self,
        state: &State,
        owner: UserName,
        body: Value,
    ) -> ApiResult<Created<api::Service>> {
        let (server, named) = (self.server.clone(), owner.clone());
        let groups =
            self.server.unblock_lookup(move || server.accounts.check_system_owner(&named)).await?;
        self.create(state, owner, ServiceOrigin::Admin { groups }, body).await
    }

    fn upgrade_command(
        &self,
        state: &State,
        id: &ServiceId,
        UpgradeQuery { force, canary }: UpgradeQuery,
        body: Value,
    ) -> ApiResult<ServiceCommand> {
        let is_system = state.check_may_change_service(id, &self.caller)?.is_system;
        let Yarnfile { spec, .. } = parse_spec(&self.server, state, &id.user, is_system, body)?;
        if spec.name != id.name {
            return Err(ApiError::invalid(format!(
                "name: the spec is for service {}, not {}",
                spec.name, id.name
            )));
        }
        within("canary", canary.unwrap_or(1), 1..=INSTANCES_MAX)?;
        let mode = if canary.is_some() { UpgradeMode::Manual } else { UpgradeMode::Express };
        Ok(ServiceCommand::Upgrade { spec, mode, force, canaries: canary.unwrap_or(0) })
    }
}

async fn create(
    service_caller: ServiceCaller,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
    JsonBody(Document(body)): JsonBody<Document>,
) -> ApiResult<Created<api::Service>> {
    let user = service_caller.caller.user.clone();
    service_caller.create(&state, user, ServiceOrigin::User, body).await
}

async fn create_system(
    service_caller: ServiceCaller,
    QueryParameters(SystemOwner { owner }): QueryParameters<SystemOwner>,
    CurrentState(state): CurrentState,
    JsonBody(Document(body)): JsonBody<Document>,
) -> ApiResult<Created<api::Service>> {
    service_caller.create_system(&state, owner.unwrap_or_else(UserName::system_apps), body).await
}

async fn create_system_from_folder(
    service_caller: ServiceCaller,
    QueryParameters(SystemOwner { owner }): QueryParameters<SystemOwner>,
    CurrentState(state): CurrentState,
    JsonBody(FolderFile { file }): JsonBody<FolderFile>,
) -> ApiResult<Created<api::Service>> {
    let file = service_caller.server.read_system_service_file(&file).await?;
    service_caller.create_system(&state, owner.unwrap_or(file.owner), file.document).await
}

async fn start(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    QueryParameters(Force { force }): QueryParameters<Force>,
) -> ServiceResponse {
    service_caller.change_and_show(&id, ServiceCommand::Start { force }).await
}

async fn stop(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    _: QueryParameters<Nothing>,
) -> ServiceResponse {
    let state = match service_caller.try_change(&id, ServiceCommand::Stop).await? {
        Err(Rejection::AlreadyStopped { .. }) => service_caller.server.replica.read_stale(),
        outcome => outcome?,
    };
    show_by_id(&service_caller.server, state, id).await
}

async fn restart(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    _: QueryParameters<Nothing>,
    JsonBody(request): JsonBody<RestartRequest>,
) -> ServiceResponse {
    service_caller.change_and_show(&id, ServiceCommand::Restart(request.component)).await
}

async fn flex(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    _: QueryParameters<Nothing>,
    JsonBody(request): JsonBody<FlexRequest>,
) -> ServiceResponse {
    service_caller.change_and_show(&id, ServiceCommand::Flex(request.components)).await
}

async fn upgrade(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    QueryParameters(query): QueryParameters<UpgradeQuery>,
    CurrentState(state): CurrentState,
    JsonBody(Document(body)): JsonBody<Document>,
) -> ServiceResponse {
    service_caller
        .change_and_show(&id, service_caller.upgrade_command(&state, &id, query, body)?)
        .await
}

async fn plan_upgrade(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    QueryParameters(query): QueryParameters<UpgradeQuery>,
    CurrentState(state): CurrentState,
    JsonBody(Document(body)): JsonBody<Document>,
) -> ApiResult<Json<UpgradePlan>> {
    let command = service_caller.upgrade_command(&state, &id, query, body)?;
    let ServiceCaller { server, caller, .. } = service_caller;
    Ok(Json(server.unblock(move || services::plan_upgrade(&state, &caller, &id, command)).await?))
}

async fn roll_back(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    QueryParameters(RollbackQuery { to, force }): QueryParameters<RollbackQuery>,
) -> ServiceResponse {
    service_caller.change_and_show(&id, ServiceCommand::RollBack { version: to, force }).await
}

async fn delete(
    service_caller: ServiceCaller,
    PathParameters(id): PathParameters<ServiceId>,
    _: QueryParameters<Nothing>,
) -> ApiResult<NoContent> {
    service_caller.change(&id, ServiceCommand::Delete).await.map(|_| NoContent)
}

async fn get_one(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ServiceId>,
    QueryParameters(ServiceQuery { wait, revision }): QueryParameters<ServiceQuery>,
    CallerViewer(viewer): CallerViewer,
    CurrentState(mut state): CurrentState,
) -> ServiceResponse {
    let current = visible_service(&state, &viewer, &id)?.revision;
    if let Some(wait) = wait {
        let seen = revision.unwrap_or(current);
        drop(state);
        state = services::until_changed(&server, &id, seen, wait.0).await;
    }
    show_by_id(&server, state, id).await
}

async fn list(
    extract::State(server): extract::State<Server>,
    CallerViewer(viewer): CallerViewer,
    QueryParameters(ServiceFilter { user, cursor, limit }): QueryParameters<ServiceFilter>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<api::Service>>> {
    let (cursor, now) =
        (cursor.map(|text| text.parse::<ServiceId>()).transpose()?, server.replica.now());
    let list = move || {
        let (explainer, services) = (
            Explainer::new(&state, now),
            state.services((cursor.map_or(Unbounded, Excluded), Unbounded)),
        );
        let is_wanted = |service: &Service| {
            state.can_view_service(&viewer, service)
                && user.as_ref().is_none_or(|user| *user == service.id.user)
        };
        page(
            services,
            limit,
            |service| service.id.to_string(),
            |service| is_wanted(service).then(|| show(&explainer, service)),
        )
    };
    Ok(Json(server.unblock(list).await?))
}

async fn list_system(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> Json<SystemServices> {
    let now = server.replica.now();
    let list = move || {
        let (explainer, mut bad_files) =
            (Explainer::new(&state, now), state.bad_service_files().clone());
        // An error may quote the file, so only the admin sees it.
        bad_files
            .values_mut()
            .filter(|_| !caller.admin)
            .for_each(|reason| *reason = "only the admin may see why".into());
        let services = state
            .services(..)
            .filter(|service| service.is_system)
            .map(|service| show(&explainer, service));
        SystemServices { services: services.collect(), bad_files }
    };
    Json(server.unblock(list).await)
}

async fn show_by_id(server: &Server, state: State, id: ServiceId) -> ServiceResponse {
    let now = server.replica.now();
    let show = move || {
        Ok(Json(show_with_instances(&Explainer::new(&state, now), find_service(&state, &id)?)))
    };
    let mut shown: ServiceResponse = server.unblock(show).await;
    for instance in shown.iter_mut().flat_map(|Json(service)| &mut service.instances) {
        let placed = instance.node.as_ref().zip(instance.container);
        if let Some(pull) = placed.and_then(|(node, id)| server.container_image_pull(node, id)) {
            instance.diagnostics = pull;
        }
    }
    shown
}
