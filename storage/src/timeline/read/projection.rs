//! Filters entities, and selects which of their fields a query returns.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use heddle_api::ApplicationId;
use heddle_api::timeline::{
    Comparison, Field, Filter, MembershipTest, PrefixFilter, Relation, Relations,
};
use heddle_codec::{Encoded, Record, stored};
use heddle_statemachine::Time;

use super::projected::{ProjectedEntity, merge_segments};
use super::published::{add_totals, child_links, overlay_published};
use super::reader::{KeyRange, QueryReader};
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::fields::{EntityFields, MetricPoint, StoredMetric};
use crate::timeline::keys::Table;
use crate::timeline::rows::{
    ApplicationHead, ApplicationTotals, EntityRow, MetricSample, PublishedRecord,
};
use crate::timeline::segments::Segment;

/// The most points returned for one entity, shared evenly among the selected metrics.
const POINTS_SHOWN_MAX: usize = 50_000;
/// Once a query has read this much, its further entities are returned encoded.
const DECODED_BYTES_MAX: usize = 64 << 10;

/// Conditions on an entity. Every filter that is present must match.
#[stored]
#[derive(Debug, Clone, Default)]
pub struct EntityFilters {
    pub created: Option<RangeInclusive<Time>>,
    pub info: Option<Filter<Comparison<String>>>,
    pub configs: Option<Filter<Comparison<String>>>,
    pub metrics: Option<Filter<Comparison<i64>>>,
    pub events: Option<Filter<MembershipTest<String>>>,
    pub relates_to: Option<Filter<MembershipTest<Relation>>>,
    pub is_related_to: Option<Filter<MembershipTest<Relation>>>,
}

#[stored]
#[derive(Debug, Clone)]
pub struct EntityProjection {
    pub fields: BTreeSet<Field>,
    /// Selects configs by prefix. Setting `configs` or `metrics` returns that field even if
    /// `fields` omits it.
    pub configs: Option<PrefixFilter>,
    pub metrics: Option<PrefixFilter>,
    /// How many of each metric's newest points within `period` are returned.
    pub points: usize,
    pub period: RangeInclusive<Time>,
}

impl QueryReader<'_> {
    /// Returns the selected fields of an entity, or `None` if the entity does not match. Filters
    /// test the whole entity, whichever fields are selected.
    pub fn filter_and_project(
        &self,
        head: &ApplicationHead,
        subject: &EntitySubject,
        mut row: EntityRow,
        filters: &EntityFilters,
        view: &EntityProjection,
    ) -> Result<Option<ProjectedEntity>, Error> {
        let (application, index) = (head.record.id, std::mem::take(&mut row.segments));
        let read_segments = |is_wanted: &dyn Fn(Field) -> bool| {
            let keys = index.keys(application, subject).filter(|(field, _)| is_wanted(*field));
            keys.filter_map(|(_, key)| self.read_encoded(&key).transpose())
                .collect::<Result<Vec<_>, _>>()
        };
        let is_inspected =
            |field| filters.tests(field) || (field == Field::Configs && view.configs.is_some());
        if index.bytes > 0 {
            row.fields = merge_segments(&read_segments(&is_inspected)?, row.fields)?;
        }
        let published = subject.is_published().then(|| PublishedRecord::key(application, subject));
        let published = published.map_or(Ok(None), |key| self.read(&key))?;
        let Some(mut fields) = overlay_published(head, subject, row, published) else {
            return Ok(None);
        };
        if *subject == EntitySubject::Application
            && (filters.tests(Field::Metrics) || view.wanted_metrics().is_some())
            && let Some(ApplicationTotals(totals)) =
                self.read(&ApplicationTotals::key(application))?
        {
            add_totals(&totals, &mut fields);
        }
        if !filters.matches(&fields) {
            return Ok(None);
        }
        view.retain_selected(&mut fields);
        if view.selects(Field::Info) {
            fields.set_info("SYSTEM_INFO_CHILDREN_ENTITY", child_links(self, head, subject)?);
        }
        self.add_points(application, subject, view, &mut fields)?;
        let mut segments = read_segments(&|field| view.selects(field) && !is_inspected(field))?;
        // Servers of the first format, which may have sent the query, know no segments.
        if self.bytes_read() > DECODED_BYTES_MAX && self.has_later_format()? {
            segments.push(Encoded::new(&Segment(std::mem::take(&mut fields))));
        }
        let entity = ProjectedEntity::new(head.context(), subject.clone(), fields, segments);
        Ok(Some(self.defer_if_reply_is_full(entity)?))
    }

    /// Gives each metric the points that `view` selects, and removes the metrics that have none.
    fn add_points(
        &self,
        application: ApplicationId,
        subject: &EntitySubject,
        view: &EntityProjection,
        fields: &mut EntityFields,
    ) -> Result<(), Error> {
        let points_max = view.points.min(POINTS_SHOWN_MAX / fields.metrics.len().max(1)).max(1);
        for (name, metric) in std::mem::take(&mut fields.metrics) {
            let mut points = Vec::from_iter([metric.newest]);
            points.retain(|point| view.period.contains(&point.at));
            if metric.is_series && points.len() < points_max {
                let range = KeyRange::with_prefix((Table::Samples, application, subject, &name))
                    .between(Reverse(view.period.end()), Reverse(view.period.start()));
                let older =
                    self.read_parts(range, points_max - points.len(), |&Reverse(at), bytes| {
                        Ok(Some(MetricPoint { at, value: MetricSample::decode(bytes)?.value }))
                    })?;
                points.extend(older.into_iter().map(|(_, point)| point));
            }
            if let [newest, ref older @ ..] = points[..] {
                fields
                    .metrics
                    .insert(name, StoredMetric { newest, older: older.to_vec(), ..metric });
            }
        }
        Ok(())
    }
}

impl EntityFilters {
    fn tests(&self, field: Field) -> bool {
        match field {
            Field::Info => self.info.is_some(),
            Field::Configs => self.configs.is_some(),
            Field::Metrics => self.metrics.is_some(),
            Field::Events => self.events.is_some(),
            Field::RelatesTo => self.relates_to.is_some(),
            Field::IsRelatedTo => self.is_related_to.is_some(),
            Field::All => false,
        }
    }

    fn matches(&self, fields: &EntityFields) -> bool {
        fn holds<T>(filter: &Option<Filter<T>>, test: impl Fn(&T) -> bool) -> bool {
            filter.as_ref().is_none_or(|filter| filter.matches(&test))
        }
        let compare = |it: &Comparison<String>, found: Option<&String>| {
            it.operator.matches(found.map(|found| found.cmp(&it.value)))
        };
        let related =
            |all: &Relations, MembershipTest { item, is_wanted }: &MembershipTest<Relation>| {
                all.get(&item.kind).is_some_and(|ids| ids.contains(&item.id)) == *is_wanted
            };
        let events = LazyCell::new(|| BTreeSet::from_iter(fields.events.keys().map(|(_, id)| id)));
        self.created.as_ref().is_none_or(|period| period.contains(&fields.created_at.unwrap_or(0)))
            && holds(&self.info, |it| compare(it, fields.info.get(&it.key)))
            && holds(&self.configs, |it| compare(it, fields.configs.get(&it.key)))
            && holds(&self.metrics, |it| {
                let found = fields.metrics.get(&it.key);
                it.operator.matches(found.map(|found| found.newest.value.compare(it.value)))
            })
            && holds(&self.events, |it| events.contains(&it.item) == it.is_wanted)
            && holds(&self.relates_to, |it| related(&fields.relates_to, it))
            && holds(&self.is_related_to, |it| related(&fields.is_related_to, it))
    }
}

impl EntityProjection {
    pub fn of(fields: impl IntoIterator<Item = Field>) -> Self {
        let fields = fields.into_iter().collect();
        Self { fields, configs: None, metrics: None, points: 1, period: 0..=Time::MAX }
    }

    /// Returns the prefixes of the selected metrics, or `None` if no metrics are selected.
    pub fn wanted_metrics(&self) -> Option<PrefixFilter> {
        self.metrics.clone().or(self.selects(Field::Metrics).then_some(PrefixFilter::ANY))
    }

    fn selects(&self, field: Field) -> bool {
        self.fields.contains(&field) || self.fields.contains(&Field::All)
    }

    fn retain_selected(&self, fields: &mut EntityFields) {
        for &field in Field::ALL {
            match (field, &self.configs, &self.metrics) {
                (Field::Configs, Some(wanted), _) => {
                    fields.configs.retain(|it, _| wanted.matches(it))
                }
                (Field::Metrics, _, Some(wanted)) => {
                    fields.metrics.retain(|it, _| wanted.matches(it))
                }
                _ if field == Field::All || self.selects(field) => {}
                _ => drop(fields.take(field)),
            }
        }
    }
}
