//! The timeline's routes that read applications and their entities.

use std::cmp::Reverse;

use axum::Json;
use axum::response::{IntoResponse, Response};
use heddle_api::timeline::{kind, uid};
use heddle_api::{ApplicationId, AttemptId, ClusterId, Code, UserName, quoted};
use heddle_server::timeline::DeferredFetcher;
use heddle_statemachine::Viewer;
use heddle_storage::timeline::{
    EntityFilters, EntitySubject, FiledEntityPosition, FlowApplicationPosition, FlowContext,
    GetEntity, ListEntities, ListEntityTypes, ListFiledEntities, ListFlowApplications, ListOptions,
    PageRequest, ProjectedEntity, RenderedEntity, ScanPage,
};

use super::aggregates::FlowPath;
use super::list;
use super::request::TimelineRequest;
use crate::auth::view_acl::CallerViewer;
use crate::error::{ApiError, ApiResult};

/// A larger entity is rendered on another thread, since that takes milliseconds.
const INLINE_RENDER_BYTES_MAX: usize = 16 << 10;

/// Lists the applications of a flow, or of one of its runs.
pub async fn applications(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
) -> ApiResult<Response> {
    let (path, run) = (FlowPath::from_request(&request)?, request.optional_path_parameter("run")?);
    let list =
        take_list(&mut request, |request, parts| match path.strip_prefix(request, parts)? {
            [run, id] => Some((Reverse(run.parse().ok()?), Reverse(id.parse().ok()?))),
            _ => None,
        })?;
    let (limit, cluster, projection) = (list.page.limit, request.cluster, list.projection.clone());
    let query = ListFlowApplications {
        viewer: viewer.clone(),
        user: path.user.clone(),
        flow: path.flow.clone(),
        run,
        options: list,
    };
    let found = ScanPage::merge(request.shards().query_all_shards(query).await?, limit, |_, _| {});
    let from_id = move |(run, id): &FlowApplicationPosition| path.uid(&[&run.0, &id.0]);
    let fetcher = DeferredFetcher::new(request.shards(), projection);
    let show = move |_: &FlowApplicationPosition, shown| show(cluster, true, shown);
    list::entity_page(&request, &viewer, (found, fetcher), from_id, show).await
}

pub async fn application(mut request: TimelineRequest) -> ApiResult<Response> {
    request.set_path_parameter("id", request.application()?);
    get_of_kind(kind::APPLICATION, request).await
}

pub async fn attempt(mut request: TimelineRequest) -> ApiResult<Response> {
    request.set_path_parameter("id", request.path_parameter::<String>("attempt")?);
    get_of_kind(kind::ATTEMPT, request).await
}

pub async fn container(request: TimelineRequest) -> ApiResult<Response> {
    get_of_kind(kind::CONTAINER, request).await
}

pub async fn get_one(
    CallerViewer(viewer): CallerViewer,
    request: TimelineRequest,
) -> ApiResult<Response> {
    // A sub-application entity's UID has a user where another's has the application.
    match request.application() {
        Err(_) if request.optional_path_parameter::<String>("entity_uid")?.is_some() => {
            get_sub_application(viewer, request).await
        }
        _ => get_of_kind(&request.path_parameter::<String>("type")?, request).await,
    }
}

async fn get_of_kind(kind: &str, mut request: TimelineRequest) -> ApiResult<Response> {
    let (application, id) = (request.application()?, request.path_parameter::<String>("id")?);
    let (claimed_flow, view) = (ClaimedFlow::take(&mut request)?, request.take_view()?);
    let prefix = request.optional_path_parameter("prefix")?.or(request.take("entityidprefix")?);
    request.finish()?;
    let missing = format!("{application} has no {} {}", quoted(kind), quoted(&id));
    let subject = EntitySubject::new(application, kind.into(), prefix.unwrap_or(0), id)?;
    let query = GetEntity { application, subject, any_prefix: prefix.is_none(), projection: view };
    let (_, shown) =
        claimed_flow.check(request.shards().query_when_published(application, query).await?)?;
    let shown = shown.ok_or_else(|| ApiError::new(Code::UnknownEntity, missing))?;
    let from_id = uid_with_flow(request.cluster, &shown.context, &shown.subject);
    let (cluster, has_context) = (request.cluster, claimed_flow.0.is_some());
    let is_large = shown.bytes() > INLINE_RENDER_BYTES_MAX;
    let render = move || {
        Ok(Json(show(cluster, has_context, shown)?.with_info("FROM_ID", from_id)).into_response())
    };
    if is_large { request.server.unblock(render).await } else { render() }
}

pub async fn types(mut request: TimelineRequest) -> ApiResult<Json<Vec<String>>> {
    let (id, claimed_flow) = (request.application()?, ClaimedFlow::take(&mut request)?);
    request.finish()?;
    Ok(Json(
        claimed_flow
            .check(request.shards().query_when_published(id, ListEntityTypes(id)).await?)?
            .1,
    ))
}

pub async fn attempts(request: TimelineRequest) -> ApiResult<Response> {
    list_of_kind(kind::ATTEMPT.into(), request).await
}

pub async fn containers(request: TimelineRequest) -> ApiResult<Response> {
    list_of_kind(kind::CONTAINER.into(), request).await
}

pub async fn list(request: TimelineRequest) -> ApiResult<Response> {
    list_of_kind(request.path_parameter("type")?, request).await
}

async fn list_of_kind(kind: String, mut request: TimelineRequest) -> ApiResult<Response> {
    let (application, claimed_flow) = (request.application()?, ClaimedFlow::take(&mut request)?);
    let attempt = request.optional_path_parameter::<AttemptId>("attempt")?;
    if let Some(attempt) = attempt.filter(|attempt| attempt.application != application) {
        return Err(ApiError::invalid(format!("{attempt} is not an attempt of {application}")));
    }
    let list = take_list(&mut request, |_, parts| match *parts {
        [_, _, _, _, _] if kind == kind::APPLICATION => Some(EntitySubject::Application),
        [_, application_id, entity_kind, prefix, id]
        | [_, _, _, _, application_id, entity_kind, prefix, id]
            if application_id.parse() == Ok(application) && entity_kind == kind =>
        {
            EntitySubject::new(application, kind.clone(), prefix.parse().ok()?, id.into()).ok()
        }
        _ => None,
    })?;
    let projection = list.projection.clone();
    let query = ListEntities {
        application,
        kind,
        attempt: attempt.map(|attempt| attempt.number),
        options: list,
    };
    let reply = request.shards().query_when_published(application, query).await?;
    let ((context, found), cluster) = (claimed_flow.check(reply)?, request.cluster);
    let from_id = move |subject: &EntitySubject| uid_with_flow(cluster, &context, subject);
    let show = move |_: &EntitySubject, shown| show(cluster, claimed_flow.0.is_some(), shown);
    let fetcher = DeferredFetcher::new(request.shards(), projection);
    // A caller who may read one entity of an application may read them all.
    list::entity_page(&request, &Viewer::All, (found, fetcher), from_id, show).await
}

/// Lists the sub-application entities, written with `subappwrite`, that are filed under a user.
/// Several applications may each have an entity with the same id.
pub async fn list_sub_application(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
) -> ApiResult<Response> {
    let (user, kind): (UserName, String) =
        (request.path_parameter("user")?, request.path_parameter("type")?);
    let list = take_list(&mut request, |_, parts| match *parts {
        [caller, _, entity_kind, prefix, id, owner, ref rest @ ..]
            if caller == user.as_str() && entity_kind == kind && rest.len() <= 1 =>
        {
            let application = rest.first().map_or(Ok(ApplicationId::MIN), |id| id.parse()).ok()?;
            let prefix = prefix.parse::<i64>().ok()?.cast_unsigned();
            Some((prefix, id.into(), owner.parse().ok()?, application))
        }
        _ => None,
    })?;
    let (id, limit) = (request.optional_path_parameter("id")?, list.page.limit);
    let projection = list.projection.clone();
    let query = ListFiledEntities {
        viewer: viewer.clone(),
        user: user.clone(),
        kind: kind.clone(),
        id,
        options: list,
    };
    let found = ScanPage::merge(request.shards().query_all_shards(query).await?, limit, |_, _| {});
    let (cluster, caller) = (request.cluster, user.clone());
    let from_id = move |(prefix, id, owner, application): &FiledEntityPosition| {
        uid::join(&[&caller, &cluster, &kind, &prefix.cast_signed(), id, owner, application])
    };
    let show = move |_: &FiledEntityPosition, shown| show_sub_application(cluster, &user, shown);
    let fetcher = DeferredFetcher::new(request.shards(), projection);
    list::entity_page(&request, &viewer, (found, fetcher), from_id, show).await
}

async fn get_sub_application(viewer: Viewer, mut request: TimelineRequest) -> ApiResult<Response> {
    let (user, id): (UserName, String) =
        (request.path_parameter("app")?, request.path_parameter("id")?);
    let prefix = request.path_parameter::<i64>("prefix")?.cast_unsigned();
    // YARN's form of the UID does not name the writer, so it gets the first matching entity.
    let writer: Option<(UserName, ApplicationId)> =
        request.optional_path_parameter("owner")?.zip(request.optional_path_parameter("writer")?);
    let first = ("0".parse().expect("0 is a valid user name"), ApplicationId::MIN);
    let (owner, application) = writer.clone().unwrap_or(first);
    let window = PageRequest::new(Some((prefix, id.clone(), owner, application)), 1);
    let list = ListOptions {
        filters: EntityFilters::default(),
        projection: request.take_view()?,
        page: window,
    };
    request.finish()?;
    let missing = format!("nothing is filed under {user} as {}", quoted(&id));
    let query = ListFiledEntities {
        viewer,
        user: user.clone(),
        kind: request.path_parameter("type")?,
        id: Some(id),
        options: list,
    };
    let found = ScanPage::merge(request.shards().query_all_shards(query).await?, 1, |_, _| {});
    let found = found.items.into_iter().find(|(position, _)| {
        position.0 == prefix
            && writer.as_ref().is_none_or(|(_, application)| position.3 == *application)
    });
    let (_, shown) = found.ok_or_else(|| ApiError::new(Code::UnknownEntity, missing))?;
    Ok(Json(show_sub_application(request.cluster, &user, shown)?).into_response())
}

fn take_list<P>(
    request: &mut TimelineRequest,
    parse_position: impl Fn(&TimelineRequest, &[&str]) -> Option<P>,
) -> ApiResult<ListOptions<P>> {
    let (filters, view) = (request.take_filters()?, request.take_view()?);
    let list =
        ListOptions { filters, projection: view, page: request.take_window(parse_position)? };
    request.finish().map(|()| list)
}

/// The user, flow and run that a request gives for its application. `None` unless it gives all
/// three.
struct ClaimedFlow(Option<(String, String, i64)>);

impl ClaimedFlow {
    fn take(request: &mut TimelineRequest) -> ApiResult<Self> {
        let user = request.optional_path_parameter("user")?.or(request.take("userid")?);
        let flow = request.optional_path_parameter("flow")?.or(request.take("flowname")?);
        let run = request.optional_path_parameter("run")?.or(request.take("flowrunid")?);
        Ok(Self(user.zip(flow).zip(run).map(|((user, flow), run)| (user, flow, run))))
    }

    fn check<T>(&self, reply: (FlowContext, T)) -> ApiResult<(FlowContext, T)> {
        let FlowContext { application: id, user, flow } = &reply.0;
        let is_match = self.0.as_ref().is_none_or(|claimed| {
            (claimed.0.as_str(), claimed.1.to_lowercase(), claimed.2)
                == (user.as_str(), flow.name.to_lowercase(), flow.run)
        });
        if is_match {
            return Ok(reply);
        }
        let detail = format!("{id} is in run {} of {user}'s flow {}", flow.run, quoted(&flow.name));
        Err(ApiError::new(Code::UnknownEntity, detail))
    }
}

fn show(
    cluster: ClusterId,
    has_context: bool,
    shown: ProjectedEntity,
) -> ApiResult<RenderedEntity> {
    let ProjectedEntity { context, subject, .. } = &shown;
    let uid = match has_context {
        true => uid_with_flow(cluster, context, subject),
        false => child_uid(uid::join(&[&cluster, &context.application]), context, subject),
    };
    with_uid(shown, uid)
}

fn show_sub_application(
    cluster: ClusterId,
    user: &UserName,
    shown: ProjectedEntity,
) -> ApiResult<RenderedEntity> {
    let ProjectedEntity { context, subject, .. } = &shown;
    let writer = uid::join(&[&context.user, &context.application]);
    let uid = format!("{}!{writer}", child_uid(uid::join(&[&cluster, user]), context, subject));
    with_uid(shown, uid)
}

fn with_uid(shown: ProjectedEntity, uid: String) -> ApiResult<RenderedEntity> {
    let entity = shown.render().map_err(|error| ApiError::new(Code::Internal, error))?;
    Ok(entity.with_info("UID", uid))
}

fn uid_with_flow(cluster: ClusterId, context: &FlowContext, subject: &EntitySubject) -> String {
    let FlowContext { application, user, flow } = context;
    child_uid(uid::join(&[&cluster, user, &flow.name, &flow.run, application]), context, subject)
}

fn child_uid(parent: String, context: &FlowContext, subject: &EntitySubject) -> String {
    if *subject == EntitySubject::Application {
        return parent;
    }
    let own = uid::join(&[&subject.kind(), &subject.prefix(), &subject.id(context.application)]);
    format!("{parent}!{own}")
}
