//! An entity on its way from a shard to a client.
//!
//! Decoded fields take up to 30 times the memory of their bytes, and a page may have megabytes. So
//! a reply carries only its first entities, and names the others, which are *deferred*: the server
//! fetches them with [`GetEntities`](super::GetEntities) as the client reads. An entity stays
//! encoded until it is rendered, and its events are decoded one at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_api::timeline::{Entity, Event, Metric, MetricKind};
use heddle_codec::{Encoded, Lazy, stored};
use itertools::Itertools;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::reader::QueryReader;
use crate::Error;
use crate::timeline::fields::{EntityFields, Events, Info, StoredMetric};
use crate::timeline::segments::Segment;
use crate::timeline::{EntitySubject, FlowContext};

/// Once the entities of a reply take this many bytes, the further ones are deferred.
pub const REPLY_BYTES: usize = 1 << 20;
/// Deferring an entity that is smaller than this would save little memory, for a second query.
const DEFERRED_BYTES_MIN: usize = 512;

/// An entity with only the fields that an [`EntityProjection`](super::EntityProjection) selected.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ProjectedEntity {
    pub context: FlowContext,
    pub subject: EntitySubject,
    fields: EntityFields,
    /// More of the entity, to be merged in order and before `fields`.
    #[since(2)]
    segments: Vec<Encoded<Segment>>,
    /// If set, the entity is deferred and has no fields. They would have taken this many bytes.
    #[since(2)]
    pub deferred_bytes: Option<usize>,
}

/// An entity that is ready to be serialized. Its info values stay JSON text, since parsing them can
/// take a hundred times the memory.
pub type RenderedEntity = Entity<Box<RawValue>, EncodedEvents>;

/// The events of each of an entity's segments, oldest segment first. Serializes as one list.
pub struct EncodedEvents(Vec<Lazy<Events>>);

impl ProjectedEntity {
    pub(super) fn new(
        context: FlowContext,
        subject: EntitySubject,
        fields: EntityFields,
        segments: Vec<Encoded<Segment>>,
    ) -> Self {
        Self { context, subject, fields, segments, deferred_bytes: None }
    }

    /// Estimates the memory that the entity takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.segment_bytes()
    }

    fn segment_bytes(&self) -> usize {
        self.segments.iter().map(|it| it.as_bytes().len()).sum()
    }

    pub fn render(self) -> Result<RenderedEntity, Error> {
        let Self { context, subject, fields, segments, deferred_bytes } = self;
        assert!(
            deferred_bytes.is_none(),
            "a deferred entity must be fetched before it is rendered"
        );
        let (mut all, mut events) = (EntityFields::default(), Vec::new());
        for part in segments.into_iter().map(|it| it.decode().map(|it| it.0)).chain([Ok(fields)]) {
            let mut part = part?;
            events.push(std::mem::take(&mut part.events));
            all.overwrite_with(part);
        }
        Ok(Entity {
            kind: subject.kind().into(),
            id: subject.id(context.application),
            prefix: subject.prefix(),
            created_at: all.created_at,
            info: render_info(all.info.into_inner()),
            configs: all.configs.into_inner(),
            events: EncodedEvents(events),
            metrics: all.metrics.into_iter().map(|(id, it)| render_metric(id, it)).collect(),
            relates_to: all.relates_to.into_inner(),
            is_related_to: all.is_related_to.into_inner(),
            flow_runs: Vec::new(),
        })
    }
}

impl QueryReader<'_> {
    pub(super) fn is_reply_full(&self) -> bool {
        self.reply_bytes.get() >= REPLY_BYTES
    }

    /// Adds `entity` to the size of the reply, or returns it deferred if the reply is full.
    pub(super) fn defer_if_reply_is_full(
        &self,
        entity: ProjectedEntity,
    ) -> Result<ProjectedEntity, Error> {
        let bytes = entity.segment_bytes();
        if self.is_reply_full() && bytes >= DEFERRED_BYTES_MIN && self.has_later_format()? {
            let (fields, segments) = Default::default();
            return Ok(ProjectedEntity { fields, segments, deferred_bytes: Some(bytes), ..entity });
        }
        self.reply_bytes.update(|sum| sum + bytes);
        Ok(entity)
    }
}

pub(super) fn merge_segments(
    segments: &[Encoded<Segment>],
    newest: EntityFields,
) -> Result<EntityFields, Error> {
    let mut all = EntityFields::default();
    for segment in segments {
        all.overwrite_with(segment.decode()?.0);
    }
    all.overwrite_with(newest);
    Ok(all)
}

impl Serialize for EncodedEvents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = self.0.iter().enumerate();
        let parts =
            parts.map(|(number, part)| part.entries().map(move |(key, info)| (key, number, info)));
        // An event that is in several segments gets the info of all, and the later segment wins.
        #[expect(
            clippy::result_large_err,
            reason = "`coalesce` takes both events back as the error"
        )]
        let merged = parts.kmerge().coalesce(|mut earlier, later| {
            if earlier.0 != later.0 {
                return Err((earlier, later));
            }
            earlier.2.extend(later.2);
            Ok(earlier)
        });
        serializer.collect_seq(merged.map(|((Reverse(timestamp), id), _, info)| Event {
            id,
            timestamp,
            info: render_info(info),
        }))
    }
}

fn render_info(info: Info) -> BTreeMap<String, Box<RawValue>> {
    info.into_iter()
        .map(|(key, text)| (key, RawValue::from_string(text).unwrap_or_default()))
        .collect()
}

fn render_metric(id: String, metric: StoredMetric) -> Metric {
    let StoredMetric { is_series, aggregation, newest, older, .. } = metric;
    let kind = if is_series { MetricKind::TimeSeries } else { MetricKind::SingleValue };
    let values = [newest].into_iter().chain(older).map(|it| (Reverse(it.at), it.value));
    Metric { id, kind, aggregation: Some(aggregation), values: values.collect() }
}
