//! An entity, as it is written and as it is read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Number;
use super::written::{self, WrittenMetric};
use crate::text::words;

/// The predefined entity types.
pub mod kind {
    pub const CLUSTER: &str = "YARN_CLUSTER";
    pub const USER: &str = "YARN_USER";
    pub const QUEUE: &str = "YARN_QUEUE";
    pub const FLOW_ACTIVITY: &str = "YARN_FLOW_ACTIVITY";
    pub const FLOW_RUN: &str = "YARN_FLOW_RUN";
    pub const APPLICATION: &str = "YARN_APPLICATION";
    pub const ATTEMPT: &str = "YARN_APPLICATION_ATTEMPT";
    pub const CONTAINER: &str = "YARN_CONTAINER";
    pub const DOMAIN: &str = "YARN_DOMAIN";

    /// Returns true for the types that describe more than one application.
    pub fn spans_applications(kind: &str) -> bool {
        [CLUSTER, USER, QUEUE].contains(&kind) || is_of_flow(kind)
    }

    pub fn is_of_flow(kind: &str) -> bool {
        [FLOW_ACTIVITY, FLOW_RUN].contains(&kind)
    }
}

/// The body of `PUT /ws/v2/timeline/entities`. Each entity becomes a `T` as soon as it is parsed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "T: From<Entity>"))]
pub struct Entities<T = Entity> {
    #[serde(deserialize_with = "written::entities")]
    pub entities: Vec<T>,
}

/// A server renders entities with other types for info values and events, which take less memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entity<V = Value, Events = Vec<Event<V>>> {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    /// Part of the entity's identity. Lists are sorted by the prefix, as an unsigned number, and
    /// then by `id`.
    #[serde(default, rename = "idprefix")]
    pub prefix: i64,
    #[serde(default, rename = "createdtime", skip_serializing_if = "Option::is_none")]
    pub created_at: Option<u64>,
    #[serde(default)]
    pub info: BTreeMap<String, V>,
    #[serde(default)]
    pub configs: BTreeMap<String, String>,
    /// Queries return the newest event first.
    #[serde(default)]
    pub events: Events,
    #[serde(default)]
    pub metrics: Vec<Metric>,
    #[serde(default, rename = "relatesto")]
    pub relates_to: Relations,
    #[serde(default, rename = "isrelatedto")]
    pub is_related_to: Relations,
    /// The flow's runs on one day. Only a flow activity entity has any.
    #[serde(default, rename = "flowruns", skip_serializing_if = "Vec::is_empty")]
    pub flow_runs: Vec<Entity>,
}

/// The ids of other entities, by their type.
pub type Relations = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event<V = Value> {
    pub id: String,
    /// In a write, 0 stands for the time of the write, as in Hadoop.
    pub timestamp: u64,
    #[serde(default)]
    pub info: BTreeMap<String, V>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenMetric")]
pub struct Metric {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: MetricKind,
    /// A write without an aggregation keeps the one that the metric had. Reads always have one.
    #[serde(rename = "aggregationOp", skip_serializing_if = "Option::is_none")]
    pub aggregation: Option<Aggregation>,
    /// The metric's points by time, newest first.
    pub values: BTreeMap<Reverse<u64>, Number>,
}

words! {
    MetricKind, "a type of metric" {
        /// Only the metric's newest point is kept.
        SingleValue = "SINGLE_VALUE",
        TimeSeries = "TIME_SERIES",
    }
}

words! {
    /// How the newest points of an application's entities are combined into the application's own
    /// metric.
    Aggregation, "an aggregation" {
        None = "NOP",
        Sum = "SUM",
        Max = "MAX",
        #[since(2)]
        Average = "AVG",
        #[since(2)]
        Replace = "REPLACE",
    }
}

impl<V: DeserializeOwned, Events> Entity<V, Events> {
    pub fn with_info(mut self, key: &str, text: String) -> Self {
        self.info.insert(key.into(), serde_json::from_value(text.into()).expect("it is JSON"));
        self
    }
}

impl Entity {
    pub fn new(kind: impl Into<String>, id: impl ToString) -> Self {
        Self { kind: kind.into(), id: id.to_string(), ..Self::default() }
    }
}

impl<V, Events> Entity<V, Events> {
    /// Returns the newest value of a metric.
    pub fn metric(&self, id: &str) -> Option<Number> {
        self.metrics.iter().find(|it| it.id == id)?.values.values().next().copied()
    }
}

impl Metric {
    pub fn single(id: impl Into<String>, at: u64, value: impl Into<Number>) -> Self {
        let values = [(Reverse(at), value.into())].into();
        Self { id: id.into(), kind: MetricKind::SingleValue, aggregation: None, values }
    }

    pub fn aggregated(self, aggregation: Aggregation) -> Self {
        Self { aggregation: Some(aggregation), ..self }
    }
}
