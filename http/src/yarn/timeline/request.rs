//! Parses a timeline or history request: its path parameters or UID, and its query parameters.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use heddle_api::limits::{PAGE_ITEMS_DEFAULT, PAGE_ITEMS_MAX};
use heddle_api::timeline::{Filter, uid};
use heddle_api::{ApplicationId, ClusterId, ClusterName, Code, Invalid, quoted};
use heddle_server::timeline::ShardReader;
use heddle_server::{Server, cursor};
use heddle_statemachine::Viewer;
use heddle_storage::timeline::{EntityFilters, EntityProjection, PageRequest};

use crate::error::{ApiError, ApiResult};
use crate::extract::{PathParameters, STALE_PARAMETER, USER_PARAMETER, accepts_stale, query_pairs};
use crate::timeline_uid::expand_uid;
use crate::yarn::input::{comma_list, flag, parse, period};

/// Every route accepts these parameters. Browser libraries add `_` to bypass caches.
const COMMON_PARAMETERS: [&str; 3] = [USER_PARAMETER, STALE_PARAMETER, "_"];

/// A handler takes the parameters that it knows, and then calls [`finish`](Self::finish).
pub struct TimelineRequest {
    pub server: Server,
    pub cluster: ClusterId,
    cluster_name: Option<ClusterName>,
    is_stale: bool,
    path: String,
    path_parameters: BTreeMap<String, String>,
    query_parameters: Vec<(String, String)>,
    taken_names: Vec<String>,
}

impl FromRequestParts<Server> for TimelineRequest {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> ApiResult<Self> {
        let PathParameters(mut names) = PathParameters::from_request_parts(parts, server).await?;
        expand_uid(&mut names)?;
        let own = query_pairs(&parts.uri).filter(|(name, _)| !COMMON_PARAMETERS.contains(&&**name));
        let request = Self {
            server: server.clone(),
            cluster: server.shards.cluster()?,
            cluster_name: server.replica.topology().name.clone(),
            is_stale: accepts_stale(&parts.uri)?,
            path: parts.uri.path().into(),
            query_parameters: own.map(|(name, value)| (name.into(), value.into())).collect(),
            path_parameters: names,
            taken_names: Vec::new(),
        };
        match request.path_parameters.get("cluster").filter(|name| !request.is_this_cluster(name)) {
            None => Ok(request),
            Some(other) => {
                let name = request.cluster_name.as_ref();
                let own = name.map_or(request.cluster.to_string(), ClusterName::to_string);
                let detail = format!("this is cluster {own}, not {}", quoted(other));
                Err(ApiError::new(Code::UnknownEntity, detail))
            }
        }
    }
}

impl TimelineRequest {
    pub fn shards(&self) -> ShardReader<'_> {
        ShardReader::new(&self.server, self.is_stale)
    }

    pub fn is_this_cluster(&self, name: &str) -> bool {
        name == ClusterName::HADOOP_DEFAULT
            || self.cluster_name.as_ref().is_some_and(|own| own.as_str() == name)
            || name == self.cluster.to_string()
    }

    /// Parses a path parameter that only some of a handler's routes have.
    pub fn optional_path_parameter<T: FromStr<Err: Display>>(
        &self,
        name: &str,
    ) -> ApiResult<Option<T>> {
        self.path_parameters.get(name).map(|text| parse(name, text)).transpose()
    }

    pub fn path_parameter<T: FromStr<Err: Display>>(&self, name: &str) -> ApiResult<T> {
        Ok(self.optional_path_parameter(name)?.expect("the route's path has this parameter"))
    }

    pub fn application(&self) -> ApiResult<ApplicationId> {
        self.path_parameter("app")
    }

    pub fn set_path_parameter(&mut self, name: &str, value: impl ToString) {
        self.path_parameters.insert(name.into(), value.to_string());
    }

    /// Removes and returns a parameter's values. As in Hadoop, an empty value counts as absent.
    fn take_values(&mut self, name: &str) -> Vec<String> {
        self.taken_names.push(name.into());
        let named = self.query_parameters.extract_if(.., |(key, _)| key == name);
        named.map(|(_, value)| value).filter(|value| !value.trim().is_empty()).collect()
    }

    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> ApiResult<Option<T>> {
        match &self.take_values(name)[..] {
            [] => Ok(None),
            [text] => parse(name, text).map(Some),
            _ => Err(ApiError::invalid(format!("{name} is given more than once"))),
        }
    }

    pub fn take_flag(&mut self, name: &str) -> ApiResult<bool> {
        flag(name, self.take(name)?)
    }

    pub fn take_list<T: FromStr<Err: Display>>(&mut self, name: &str) -> ApiResult<Vec<T>> {
        comma_list(name, &self.take_values(name))
    }

    /// As in Hadoop, a negative time counts as absent.
    pub fn take_period(
        &mut self,
        start: &str,
        end: &str,
    ) -> ApiResult<Option<RangeInclusive<u64>>> {
        let mut take = |name| ApiResult::Ok(self.take::<i128>(name)?.filter(|time| *time >= 0));
        let [first, last] =
            [take(start)?, take(end)?].map(|it| it.map(|time| time.try_into().unwrap_or(u64::MAX)));
        period((start, first), (end, last))
    }

    /// Takes `fromid`, which is a plain position or comes from [`Self::cursor_for`].
    pub fn take_cursor<T: FromStr<Err: Display>>(&mut self) -> ApiResult<Option<T>> {
        let Some(text) = self.take("fromid")? else { return Ok(None) };
        parse("fromid", &cursor::open(&self.server, &self.path, text)?).map(Some)
    }

    /// Returns the `fromid` with which `viewer` continues this list at `position`.
    pub fn cursor_for(&self, viewer: &Viewer, position: String) -> String {
        cursor::seal(&self.server, viewer, &self.path, position)
    }

    /// Takes `limit` and `fromid`. `parse_position` gets the parts of `fromid`, and returns `None`
    /// if they do not belong to this list.
    pub fn take_window<P>(
        &mut self,
        parse_position: impl Fn(&Self, &[&str]) -> Option<P>,
    ) -> ApiResult<PageRequest<P>> {
        let limit = self.take::<i64>("limit")?.and_then(|limit| limit.try_into().ok());
        let from = self.take_cursor::<String>()?.map(|text| {
            let parts = uid::split(&text)?;
            let foreign =
                || Invalid(format!("fromid={} is not a FROM_ID of this list", quoted(&text)));
            parse_position(self, &Vec::from_iter(parts.iter().map(String::as_str)))
                .ok_or_else(foreign)
        });
        Ok(PageRequest::new(
            from.transpose()?,
            limit.unwrap_or(PAGE_ITEMS_DEFAULT).min(PAGE_ITEMS_MAX),
        ))
    }

    pub fn take_filters(&mut self) -> ApiResult<EntityFilters> {
        let info = self.take::<String>("infofilters")?.map(|text| {
            let refuse =
                |reason| ApiError::invalid(format!("infofilters={}: {reason}", quoted(&text)));
            Filter::parse_info(&text).map_err(refuse)
        });
        Ok(EntityFilters {
            created: self.take_period("createdtimestart", "createdtimeend")?,
            info: info.transpose()?,
            configs: self.take("conffilters")?,
            metrics: self.take("metricfilters")?,
            events: self.take("eventfilters")?,
            relates_to: self.take("relatesto")?,
            is_related_to: self.take("isrelatedto")?,
        })
    }

    pub fn take_view(&mut self) -> ApiResult<EntityProjection> {
        Ok(EntityProjection {
            configs: self.take("confstoretrieve")?,
            metrics: self.take("metricstoretrieve")?,
            points: self.take::<i64>("metricslimit")?.map_or(1, |limit| limit.max(1) as usize),
            period: self.take_period("metricstimestart", "metricstimeend")?.unwrap_or(0..=u64::MAX),
            ..EntityProjection::of(self.take_list("fields")?)
        })
    }

    /// Fails if the query has a parameter that the handler has not taken.
    pub fn finish(&self) -> ApiResult<()> {
        let Some((name, _)) = self.query_parameters.first() else { return Ok(()) };
        let known =
            if self.taken_names.is_empty() { "none".into() } else { self.taken_names.join(", ") };
        Err(ApiError::invalid(format!(
            "there is no parameter {}: this route takes {known}",
            quoted(name)
        )))
    }
}
