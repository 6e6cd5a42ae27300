//! The timeline's routes for aggregates: flows, runs, and daily totals by user, queue or cluster.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use axum::Json;
use axum::response::Response;
use heddle_api::timeline::{Aggregation, Entity, Field, Metric, PrefixFilter, kind, uid};
use heddle_api::{ClusterId, Code, QueueName, UserName, quoted};
use heddle_server::access::require_totals_visible;
use heddle_server::lookup::strip_root_prefix;
use heddle_server::timeline::flows::list_runs;
use heddle_statemachine::Viewer;
use heddle_storage::timeline::{
    ApplicationGroup, DayPosition, EntityProjection, FlowActivityPosition, FlowRunPosition,
    GroupSummary, ListDailySummaries, ListFlowActivities, ListFlowRuns, MetricSum, PageRequest,
    ScanPage, SummaryScope,
};
use serde_json::{Value, json};

use super::list;
use super::request::TimelineRequest;
use crate::auth::view_acl::CallerViewer;
use crate::error::{ApiError, ApiResult};

#[derive(Clone)]
pub struct FlowPath {
    cluster: ClusterId,
    pub user: UserName,
    pub flow: String,
}

impl FlowPath {
    pub fn from_request(request: &TimelineRequest) -> ApiResult<Self> {
        Ok(Self {
            cluster: request.cluster,
            user: request.path_parameter("user")?,
            flow: request.path_parameter("flow")?,
        })
    }

    pub fn uid(&self, below: &[&dyn Display]) -> String {
        uid::join(&[&[&self.cluster as &dyn Display, &self.user, &self.flow], below].concat())
    }

    /// Returns the parts of a `FROM_ID` after this flow's prefix, or `None` if it names another
    /// flow.
    pub fn strip_prefix<'a>(
        &self,
        request: &TimelineRequest,
        parts: &'a [&'a str],
    ) -> Option<&'a [&'a str]> {
        let [cluster, user, flow, rest @ ..] = parts else { return None };
        let is_this_flow =
            *user == self.user.as_str() && flow.to_lowercase() == self.flow.to_lowercase();
        (request.is_this_cluster(cluster) && is_this_flow).then_some(rest)
    }

    /// Returns this path with the flow's name in the case in which `group` stores it.
    fn with_stored_name(&self, group: &ApplicationGroup) -> Self {
        let flow = group.flow.as_ref().map_or(&self.flow, |(_, flow)| &flow.name).clone();
        Self { flow, ..self.clone() }
    }

    fn runs_query(
        &self,
        viewer: Viewer,
        metrics: Option<PrefixFilter>,
        window: PageRequest<FlowRunPosition>,
    ) -> ListFlowRuns {
        let (user, flow, runs) = (self.user.clone(), self.flow.clone(), i64::MIN..=i64::MAX);
        ListFlowRuns {
            user,
            flow,
            runs,
            only: None,
            metrics,
            with_applications: false,
            page: window,
            viewer,
        }
    }
}

pub async fn flows(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
) -> ApiResult<Response> {
    let days = request.take("daterange")?.unwrap_or_default();
    let window = request.take_window(|request, parts| match parts {
        [cluster, day, user, flow] if request.is_this_cluster(cluster) => {
            Some((Reverse(day.parse().ok()?), user.parse().ok()?, flow.to_lowercase()))
        }
        _ => None,
    })?;
    request.finish()?;
    let (limit, cluster) = (window.limit, request.cluster);
    let parts = request
        .shards()
        .query_all_shards(ListFlowActivities { viewer: viewer.clone(), days, page: window })
        .await?;
    let from_id =
        move |(day, user, flow): &FlowActivityPosition| uid::join(&[&cluster, &day.0, user, flow]);
    let show = move |(Reverse(day), user, flow): &FlowActivityPosition, summary: GroupSummary| {
        let path = FlowPath { cluster, user: user.clone(), flow: flow.clone() }
            .with_stored_name(&summary.group);
        let mut entity =
            Entity::new(kind::FLOW_ACTIVITY, format!("{cluster}/{day}/{user}@{}", path.flow));
        entity.created_at = Some(*day);
        entity.flow_runs =
            summary.runs.iter().map(|(run, group)| run_entity(&path, run.0, group)).collect();
        entity.info = info_fields(json!({
            "UID": path.uid(&[]),
            "SYSTEM_INFO_CLUSTER": cluster.to_string(),
            "SYSTEM_INFO_DATE": day,
            "SYSTEM_INFO_USER": user,
            "SYSTEM_INFO_FLOW_NAME": path.flow,
            "SYSTEM_INFO_APPLICATIONS": summary.group.applications,
        }));
        Ok(entity)
    };
    list::entity_page(
        &request,
        &viewer,
        (ScanPage::merge(parts, limit, GroupSummary::merge), ()),
        from_id,
        show,
    )
    .await
}

pub async fn runs(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
) -> ApiResult<Response> {
    let (path, metrics) = (FlowPath::from_request(&request)?, take_metrics(&mut request)?);
    let created = request.take_period("createdtimestart", "createdtimeend")?;
    let window =
        request.take_window(|request, parts| match path.strip_prefix(request, parts)? {
            [run] => run.parse().ok().map(Reverse),
            _ => None,
        })?;
    request.finish()?;

    let query = path.runs_query(viewer.clone(), metrics, window);
    let (found, flow) =
        (list_runs(&request.server, request.shards(), query, created).await?, path.clone());
    let from_id = move |run: &FlowRunPosition| flow.uid(&[&run.0]);
    let show = move |run: &FlowRunPosition, summary| Ok(show_run(&path, run.0, summary));
    list::entity_page(&request, &viewer, (found, ()), from_id, show).await
}

pub async fn run(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
) -> ApiResult<Json<Entity>> {
    let (path, run) = (FlowPath::from_request(&request)?, request.path_parameter("run")?);
    let metrics = take_metrics(&mut request)?.or(Some(PrefixFilter::ANY));
    request.finish()?;
    let query = ListFlowRuns {
        runs: run..=run,
        with_applications: true,
        ..path.runs_query(viewer, metrics, PageRequest::new(None, 1))
    };
    let found = list_runs(&request.server, request.shards(), query, None).await?;
    let summary = found.into_items().next().ok_or_else(|| {
        let detail = format!("{}'s flow {} has no run {run}", path.user, quoted(&path.flow));
        ApiError::new(Code::UnknownEntity, detail)
    })?;
    let children =
        summary.applications.iter().map(|id| entity_reference(kind::APPLICATION, id.0)).collect();
    let mut entity = show_run(&path, run, summary);
    entity.info.insert("SYSTEM_INFO_CHILDREN_ENTITY".into(), children);
    Ok(Json(entity))
}

/// Lists daily totals. Heddle adds this route, as YARN has none for its user and queue aggregates.
pub async fn days(
    CallerViewer(viewer): CallerViewer,
    mut request: TimelineRequest,
) -> ApiResult<Response> {
    let queue = request
        .optional_path_parameter("queue")?
        .map(strip_root_prefix)
        .filter(|name| *name != QueueName::root());
    let queue = queue.map(|name| SummaryScope::Queue(name.to_string()));
    let scope = request
        .optional_path_parameter("user")?
        .map(SummaryScope::User)
        .or(queue)
        .unwrap_or(SummaryScope::Cluster);
    require_totals_visible(&viewer, &scope)?;
    let days = request.take("daterange")?.unwrap_or_default();
    let metrics = request.take("metricstoretrieve")?.unwrap_or(PrefixFilter::ANY);
    let window = request.take_window(|request, parts| match parts {
        [cluster, day] if request.is_this_cluster(cluster) => day.parse().ok().map(Reverse),
        _ => None,
    })?;
    request.finish()?;
    let (limit, cluster) = (window.limit, request.cluster);
    let parts = request
        .shards()
        .query_all_shards(ListDailySummaries { scope: scope.clone(), days, metrics, page: window })
        .await?;
    let from_id = move |day: &DayPosition| uid::join(&[&cluster, &day.0]);
    let show = move |day: &DayPosition, summary| Ok(show_day(cluster, &scope, day.0, summary));
    list::entity_page(
        &request,
        &viewer,
        (ScanPage::merge(parts, limit, GroupSummary::merge), ()),
        from_id,
        show,
    )
    .await
}

fn take_metrics(request: &mut TimelineRequest) -> ApiResult<Option<PrefixFilter>> {
    let view = EntityProjection {
        metrics: request.take("metricstoretrieve")?,
        ..EntityProjection::of(request.take_list("fields")?)
    };
    match view.fields.iter().find(|field| ![Field::Metrics, Field::All].contains(field)) {
        Some(field) => Err(ApiError::invalid(format!("a run has no {field}: use METRICS or ALL"))),
        None => Ok(view.wanted_metrics()),
    }
}

fn run_entity(path: &FlowPath, run: i64, group: &ApplicationGroup) -> Entity {
    let info = info_fields(json!({
        "UID": path.uid(&[&run]),
        "FROM_ID": path.uid(&[&run]),
        "SYSTEM_INFO_USER": path.user,
        "SYSTEM_INFO_FLOW_NAME": path.flow,
        "SYSTEM_INFO_FLOW_RUN_ID": run,
        "SYSTEM_INFO_FLOW_VERSION": group.flow.as_ref().map(|(_, flow)| &flow.version),
        "SYSTEM_INFO_FLOW_RUN_END_TIME": group.finished_at,
    }));
    let id = format!("{}@{}/{run}", path.user, path.flow);
    Entity { info, created_at: group.created_at, ..Entity::new(kind::FLOW_RUN, id) }
}

fn show_run(
    path: &FlowPath,
    run: i64,
    GroupSummary { group, metric_sums: figures, .. }: GroupSummary,
) -> Entity {
    let mut entity = Entity {
        metrics: metrics(figures),
        ..run_entity(&path.with_stored_name(&group), run, &group)
    };
    entity.info.extend(info_fields(json!({
        "SYSTEM_INFO_PARENT_ENTITY": entity_reference(kind::CLUSTER, path.cluster),
        "SYSTEM_INFO_APPLICATIONS": group.applications,
        "SYSTEM_INFO_UNFINISHED_APPLICATIONS": group.unfinished,
        "SYSTEM_INFO_FLOW_RUN_DURATION": group.duration_ms(),
        "SYSTEM_INFO_FLOW_RUN_RESULT": group.result(),
    })));
    entity
}

fn show_day(cluster: ClusterId, scope: &SummaryScope, day: u64, summary: GroupSummary) -> Entity {
    let top = entity_reference(kind::CLUSTER, cluster);
    let (entity, parent) = match scope {
        SummaryScope::Cluster => (Entity::new(kind::CLUSTER, cluster), None),
        SummaryScope::User(user) => (Entity::new(kind::USER, user), Some(top)),
        SummaryScope::Queue(queue) => {
            let above =
                queue.rsplit_once('.').map(|(parent, _)| entity_reference(kind::QUEUE, parent));
            (Entity::new(kind::QUEUE, queue), above.or(Some(top)))
        }
    };
    let children = Vec::from_iter(
        summary.group.queues.keys().map(|queue| entity_reference(kind::QUEUE, queue)),
    );
    let info = info_fields(json!({
        "SYSTEM_INFO_DATE": day,
        "SYSTEM_INFO_APPLICATIONS": summary.group.applications,
        "SYSTEM_INFO_PARENT_ENTITY": parent,
        "SYSTEM_INFO_CHILDREN_ENTITY": Some(children).filter(|links| !links.is_empty()),
    }));
    Entity { info, created_at: Some(day), metrics: metrics(summary.metric_sums), ..entity }
}

fn metrics(figures: BTreeMap<String, MetricSum>) -> Vec<Metric> {
    let metric = |(id, figure): (_, MetricSum)| {
        Metric::single(id, figure.at, figure.sum).aggregated(Aggregation::Sum)
    };
    figures.into_iter().map(metric).collect()
}

fn entity_reference(kind: &str, id: impl ToString) -> Value {
    json!({ "type": kind, "id": id.to_string() })
}

fn info_fields(object: Value) -> BTreeMap<String, Value> {
    let Value::Object(fields) = object else { unreachable!("callers pass a JSON object") };
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
