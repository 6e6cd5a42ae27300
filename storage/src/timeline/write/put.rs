//! Validates the entities that users write, and encodes them for a shard's log.

use std::collections::BTreeMap;

use heddle_api::limits::{ENTITY_ID_BYTES_MAX, NAME_BYTES_MAX, POINTS_PER_WRITE_MAX};
use heddle_api::timeline::{Entity, kind};
use heddle_api::{ApplicationId, Invalid, UserName, quoted, within};
use heddle_codec::{Encoded, Format, NeedsFormat, Preencoded, Record, Stored, stored};

use super::first_write::{EncodedFields, EncodedWrites};
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::fields::EntityFields;

/// The info keys that Hadoop's `setQueue`, `setParent` and `addChild` write. On a predefined type
/// they are dropped, because the cluster shows the true values.
const DERIVED_INFO: [&str; 3] =
    ["SYSTEM_INFO_QUEUE", "SYSTEM_INFO_PARENT_ENTITY", "SYSTEM_INFO_CHILDREN_ENTITY"];

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Put {
    pub application: ApplicationId,
    /// The user under whom the entities are also filed, if the write used `subappwrite`.
    pub(super) filed_under: Option<UserName>,
    /// The entities are encoded once, so that the log only copies bytes, and only `apply` decodes
    /// them.
    changes: Encoded<EntityChanges>,
}

#[stored(record = "the entities of a write")]
#[derive(Debug)]
struct EntityChanges(Vec<EntityChange>);

/// Has the same bytes as [`EntityChanges`].
#[stored(record = "the prepared entities of a write")]
#[since(2)]
struct PreparedChanges(Vec<EntityChange<Preencoded<EntityFields>>>);

/// An entity that has been validated and encoded, as far as that needs no application.
pub struct PreparedEntity {
    kind: String,
    prefix: i64,
    pub id: String,
    points: usize,
    pub has_event_without_time: bool,
    fields: Result<Preencoded<EntityFields>, Invalid>,
}

impl From<Entity> for PreparedEntity {
    fn from(mut entity: Entity) -> Self {
        let checked = validate_entity(&mut entity);
        Self {
            kind: std::mem::take(&mut entity.kind),
            prefix: entity.prefix,
            id: std::mem::take(&mut entity.id),
            points: entity.metrics.iter().map(|metric| metric.values.len()).sum(),
            has_event_without_time: entity.events.iter().any(|event| event.timestamp == 0),
            fields: checked.map(|()| Preencoded::new(&entity.into())),
        }
    }
}

/// All of a put's changes to one entity, in order, so that the entity's row is decoded and encoded
/// only once.
type EntityChange<Fields = EntityFields> = (EntitySubject, Vec<Fields>);

impl Put {
    /// Rejects the whole put if any entity is invalid, or imitates data that only the servers may
    /// publish.
    pub fn new(
        application: ApplicationId,
        entities: Vec<Entity>,
        filed_under: Option<UserName>,
    ) -> Result<Self, Invalid> {
        Self::of_prepared(application, entities.into_iter().map(Into::into).collect(), filed_under)
    }

    pub fn of_prepared(
        application: ApplicationId,
        entities: Vec<PreparedEntity>,
        filed_under: Option<UserName>,
    ) -> Result<Self, Invalid> {
        let points = entities.iter().map(|entity| entity.points).sum();
        within("the number of points", points, 0..=POINTS_PER_WRITE_MAX)?;
        let mut changes = BTreeMap::<EntitySubject, Vec<_>>::new();
        for (index, PreparedEntity { kind, prefix, id, fields, .. }) in
            entities.into_iter().enumerate()
        {
            let locate = |why| Invalid(format!("entities[{index}]: {why}"));
            let fields = fields.map_err(locate)?;
            let subject = EntitySubject::new(application, kind, prefix, id).map_err(locate)?;
            changes.entry(subject).or_insert_with(|| Vec::with_capacity(1)).push(fields);
        }
        let changes = Encoded::from_bytes(PreparedChanges(changes.into_iter().collect()).encode());
        Ok(Self { application, filed_under, changes })
    }

    /// Builds the put for a domain, which is an entity of a type that [`Put::new`] rejects.
    pub fn of_domain(application: ApplicationId, domain: Entity) -> Result<Self, Invalid> {
        within("the length of id", domain.id.len(), 1..=ENTITY_ID_BYTES_MAX)?;
        check_times(&domain)?;
        let subject = EntitySubject::new(application, kind::DOMAIN.into(), 0, domain.id.clone())?;
        let changes = Encoded::new(&EntityChanges(vec![(subject, vec![domain.into()])]));
        Ok(Self { application, filed_under: None, changes })
    }

    /// Returns the put for replicas that know no format after `format`. Fails if it uses something
    /// that they would not understand and that cannot be left out.
    pub fn up_to(self, format: Format) -> Result<Self, NeedsFormat> {
        Ok(Self { changes: self.changes.up_to(format)?, ..self })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.changes.as_bytes().len()
    }

    pub(super) fn changes(
        &self,
    ) -> Result<impl Iterator<Item = Result<(EntitySubject, EncodedWrites<'_>), Error>>, Error>
    {
        let changes = self.changes.items(|decoder| {
            Ok((EntitySubject::read(decoder)?, decoder.read_short_list(EncodedFields::read)?))
        });
        Ok(changes?.map(|change| Ok(change?)))
    }

    pub(super) fn without_first(&self, count: usize) -> Self {
        let rest = self.changes.decode().expect("it was encoded here").0.split_off(count);
        Self { changes: Encoded::new(&EntityChanges(rest)), ..self.clone() }
    }
}

/// Rejects times beyond `i64::MAX`. YARN's clients read a time as a `long`, and a point's time
/// appears in totals that other users read.
fn check_times(entity: &Entity) -> Result<(), Invalid> {
    let points = entity.metrics.iter().filter_map(|it| Some(it.values.keys().next()?.0));
    let latest = points.chain(entity.events.iter().map(|it| it.timestamp)).max();
    within("a time", latest.max(entity.created_at).unwrap_or(0), 0..=i64::MAX as u64)
}

/// Also removes what is accepted but not stored.
fn validate_entity(entity: &mut Entity) -> Result<(), Invalid> {
    let refuse = |name: &str| Err(Invalid(format!("only the cluster writes {}", quoted(name))));
    within("the length of type", entity.kind.len(), 1..=NAME_BYTES_MAX)?;
    within("the length of id", entity.id.len(), 1..=ENTITY_ID_BYTES_MAX)?;
    check_times(entity)?;
    if entity.kind == kind::DOMAIN {
        return Err(Invalid("write a domain with PUT /ws/v2/timeline/domain".into()));
    }
    if !entity.flow_runs.is_empty() {
        return refuse("flowruns");
    }
    for metric in &entity.metrics {
        within("the length of a metric's id", metric.id.len(), 1..=NAME_BYTES_MAX)?;
        // A metric with this prefix would be added to the metrics that the cluster publishes for
        // the application.
        if metric.id.starts_with(kind::APPLICATION) {
            return refuse(&metric.id);
        }
        if !metric.values.values().all(|value| value.is_in_range()) {
            return Err(Invalid(format!("a value of {} is beyond ±2⁶³", quoted(&metric.id))));
        }
    }
    // As in Hadoop, the metrics of a flow are not added to an application's, which they may contain.
    if kind::is_of_flow(&entity.kind) {
        entity.metrics.iter_mut().for_each(|metric| metric.aggregation = None);
    }
    if [kind::APPLICATION, kind::ATTEMPT, kind::CONTAINER].contains(&entity.kind.as_str()) {
        entity.info.retain(|key, _| !DERIVED_INFO.contains(&key.as_str()));
        let (events, metrics) = (entity.events.iter(), entity.metrics.iter());
        let ids = events.map(|it| &it.id).chain(metrics.map(|it| &it.id));
        let is_reserved =
            |name: &&String| name.starts_with("YARN_") || name.starts_with("SYSTEM_INFO_");
        if let Some(name) = entity.info.keys().chain(ids).find(is_reserved) {
            return refuse(name);
        }
    }
    Ok(())
}
