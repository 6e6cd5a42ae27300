//! The stored fields of an entity, and how a new write is merged into them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_api::timeline::{self as api, Aggregation, Field, MetricKind, Number, Relations};
use heddle_codec::{Lazy, Stored, stored};
use heddle_statemachine::Time;
use serde::Serialize;
use serde_json::Value;

/// Most writes and reads pass the lazy fields on as they are. `write/first_write.rs` reads and
/// writes this layout too.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct EntityFields {
    pub created_at: Option<Time>,
    pub info: Lazy<Info>,
    pub configs: Lazy<Configs>,
    pub events: Lazy<Events>,
    pub metrics: BTreeMap<String, StoredMetric>,
    pub relates_to: Lazy<Relations>,
    pub is_related_to: Lazy<Relations>,
}

/// An entity's or event's info map. The values are JSON text in one canonical form, so that
/// replicas can store and compare them without parsing.
pub(super) type Info = BTreeMap<String, String>;
pub(super) type Configs = BTreeMap<String, String>;
/// The info of each event, by the event's time and id.
pub(super) type Events = BTreeMap<(Reverse<Time>, String), Info>;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub(super) struct StoredMetric {
    pub is_series: bool,
    pub aggregation: Aggregation,
    pub newest: MetricPoint,
    /// The earlier points, newest first. Always empty in a stored row, since each earlier point has
    /// its own key in `Table::Samples`.
    pub older: Vec<MetricPoint>,
    /// True if a write gave `NOP`, which ends the metric's aggregation. A write that gives no
    /// aggregation keeps the earlier one. Always false in a stored row.
    #[since(2, ignorable)]
    pub stops_aggregating: bool,
}

#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct MetricPoint {
    pub at: Time,
    pub value: Number,
}

/// The change that a merge made to one metric.
pub(super) struct MetricChange {
    pub before: Option<(Aggregation, MetricPoint)>,
    pub after: (Aggregation, MetricPoint),
    /// The earlier points, which the caller stores as samples outside the row.
    pub older: Vec<MetricPoint>,
}

impl EntityFields {
    /// Merges in a later write. Info and config values overwrite, while events, points and
    /// relations accumulate. Merging the same write twice has no further effect. The change to each
    /// metric is added to `changes`.
    pub fn merge(&mut self, mut new: Self, changes: &mut Vec<(String, MetricChange)>) {
        for (name, metric) in &mut new.metrics {
            changes.push((name.clone(), metric.prepare_for_row(self.metrics.get(name))));
        }
        self.overwrite_with(new);
    }

    /// Like [`merge`](Self::merge), but each metric of `new` replaces the metric of that name.
    pub fn overwrite_with(&mut self, new: Self) {
        self.created_at = new.created_at.or(self.created_at);
        merge_lazy_maps(&mut self.info, new.info, |old, new| *old = new);
        merge_lazy_maps(&mut self.configs, new.configs, |old, new| *old = new);
        merge_lazy_maps(&mut self.events, new.events, Extend::extend);
        merge_maps(&mut self.metrics, new.metrics, |old, new| *old = new);
        merge_lazy_maps(&mut self.relates_to, new.relates_to, Extend::extend);
        merge_lazy_maps(&mut self.is_related_to, new.is_related_to, Extend::extend);
    }

    /// Removes one field, and returns it as the only field of a new value.
    pub fn take(&mut self, field: Field) -> Self {
        use std::mem::swap;
        let mut taken = Self::default();
        match field {
            Field::Events => swap(&mut self.events, &mut taken.events),
            Field::Info => swap(&mut self.info, &mut taken.info),
            Field::Configs => swap(&mut self.configs, &mut taken.configs),
            Field::Metrics => swap(&mut self.metrics, &mut taken.metrics),
            Field::RelatesTo => swap(&mut self.relates_to, &mut taken.relates_to),
            Field::IsRelatedTo => swap(&mut self.is_related_to, &mut taken.is_related_to),
            Field::All => swap(self, &mut taken),
        }
        taken
    }

    pub fn set_info(&mut self, key: &str, value: impl Serialize) {
        let json = serde_json::to_string(&value).expect("it is plain data");
        if json != "null" {
            self.info.insert(key.into(), json);
        }
    }
}

fn merge_lazy_maps<K: Ord + Stored, V: Stored>(
    old: &mut Lazy<BTreeMap<K, V>>,
    new: Lazy<BTreeMap<K, V>>,
    merge: fn(&mut V, V),
) {
    let is_empty = |map: &Lazy<BTreeMap<K, V>>| map.if_decoded().is_some_and(BTreeMap::is_empty);
    if is_empty(old) {
        *old = new;
    } else if !is_empty(&new) {
        merge_maps(old, new.into_inner(), merge);
    }
}

fn merge_maps<K: Ord, V>(old: &mut BTreeMap<K, V>, new: BTreeMap<K, V>, merge: fn(&mut V, V)) {
    if old.is_empty() {
        *old = new;
        return;
    }
    for (key, value) in new {
        match old.get_mut(&key) {
            Some(old) => merge(old, value),
            None => drop(old.insert(key, value)),
        }
    }
}

impl StoredMetric {
    pub fn single(aggregation: Aggregation, at: Time, value: Number) -> Self {
        let newest = MetricPoint { at, value };
        Self { is_series: false, aggregation, newest, older: Vec::new(), stops_aggregating: false }
    }

    /// Turns a written metric into what the row stores in place of `old`, and returns the change.
    pub fn prepare_for_row(&mut self, old: Option<&Self>) -> MetricChange {
        old.inspect(|old| self.merge_earlier(old));
        self.stops_aggregating = false;
        let older = std::mem::take(&mut self.older);
        MetricChange {
            before: old.map(|old| (old.aggregation, old.newest)),
            after: (self.aggregation, self.newest),
            older: if self.is_series { older } else { Vec::new() },
        }
    }

    /// Merges in an earlier write of the metric. The newest point is chosen by timestamp, not by
    /// arrival order, so a late or repeated write cannot roll the value back.
    fn merge_earlier(&mut self, earlier: &Self) {
        self.is_series |= earlier.is_series;
        if self.aggregation == Aggregation::None && !self.stops_aggregating {
            self.aggregation = earlier.aggregation;
        }
        let mut points = std::mem::take(&mut self.older);
        points.extend([self.newest, earlier.newest].iter().chain(&earlier.older));
        points.sort_by_key(|point| Reverse(point.at));
        points.dedup_by_key(|point| point.at);
        self.newest = points.remove(0);
        self.older = points;
    }
}

impl From<api::Entity> for EntityFields {
    fn from(entity: api::Entity) -> Self {
        let text = |info: BTreeMap<String, Value>| {
            info.into_iter().map(|(key, value)| (key, value.to_string()))
        };
        let mut fields = Self {
            created_at: entity.created_at,
            info: Info::from_iter(text(entity.info)).into(),
            configs: entity.configs.into(),
            relates_to: entity.relates_to.into(),
            is_related_to: entity.is_related_to.into(),
            ..Self::default()
        };
        for api::Event { id, timestamp, info } in entity.events {
            fields.events.entry((Reverse(timestamp), id)).or_default().extend(text(info));
        }
        for api::Metric { id, kind, aggregation, values } in merge_duplicate_metrics(entity.metrics)
        {
            let mut points =
                values.into_iter().map(|(Reverse(at), value)| MetricPoint { at, value });
            let Some(newest) = points.next() else { continue };
            let (is_series, older) = (kind == MetricKind::TimeSeries, points.collect());
            let stops_aggregating = aggregation == Some(Aggregation::None);
            let aggregation = aggregation.unwrap_or(Aggregation::None);
            fields.metrics.insert(
                id,
                StoredMetric { is_series, aggregation, newest, older, stops_aggregating },
            );
        }
        fields
    }
}

/// Merges the metrics that have the same id.
fn merge_duplicate_metrics(mut metrics: Vec<api::Metric>) -> Vec<api::Metric> {
    metrics.sort_by(|a, b| a.id.cmp(&b.id));
    metrics.dedup_by(|later, earlier| {
        if later.id != earlier.id {
            return false;
        }
        earlier.values.extend(std::mem::take(&mut later.values));
        if later.kind == MetricKind::TimeSeries {
            earlier.kind = later.kind;
        }
        earlier.aggregation = later.aggregation.or(earlier.aggregation);
        true
    });
    metrics
}
