//! Queries about entities. A query about one application returns `None` if the shard does not have
//! the application.

use std::cmp::Reverse;

use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::{ApplicationId, UserName};
use heddle_codec::{Record, stored};
use heddle_statemachine::Viewer;

use super::index_choice::OtherIndex;
use super::reader::{KeyRange, QueryReader};
use super::{EntityFilters, EntityProjection, PageRequest, ProjectedEntity, ScanPage};
use crate::Error;
use crate::timeline::domains::DomainAcls;
use crate::timeline::keys::{Table, fold_case};
use crate::timeline::rows::{ApplicationHead, EntityRow};
use crate::timeline::{EntitySubject, FlowContext, may_read_entities};

/// Lists the types of an application's entities, except the type of the application's own entity.
#[stored]
#[derive(Debug, Clone)]
pub struct ListEntityTypes(pub ApplicationId);

#[stored]
#[derive(Debug, Clone)]
pub struct GetEntity {
    pub application: ApplicationId,
    pub subject: EntitySubject,
    /// If true and no entity has the subject's id prefix, the entity with the lowest prefix is
    /// returned.
    pub any_prefix: bool,
    pub projection: EntityProjection,
}

/// Fetches entities that a list has deferred. The reply ends once it is full, so it may cover only
/// the first of them. It has `None` for an entity that no longer exists.
#[stored]
#[derive(Debug, Clone)]
pub struct GetEntities {
    pub entities: Vec<(ApplicationId, EntitySubject)>,
    pub projection: EntityProjection,
}

#[stored]
#[derive(Debug, Clone)]
pub struct ListEntities {
    pub application: ApplicationId,
    pub kind: String,
    /// If set, only this attempt's containers are listed, and `kind` is ignored.
    pub attempt: Option<u32>,
    pub options: ListOptions<EntitySubject>,
}

/// Lists the entities that were filed under `user` with `subappwrite`.
#[stored]
#[derive(Debug, Clone)]
pub struct ListFiledEntities {
    /// A viewer sees every entity filed under their own name, and otherwise only entities of
    /// applications that they may view.
    pub viewer: Viewer,
    pub user: UserName,
    pub kind: String,
    pub id: Option<String>,
    pub options: ListOptions<FiledEntityPosition>,
}

/// An entity's id prefix and id, then its application's owner and id.
pub type FiledEntityPosition = (u64, String, UserName, ApplicationId);

/// Lists the applications of a flow, or of one run of the flow.
#[stored]
#[derive(Debug, Clone)]
pub struct ListFlowApplications {
    pub viewer: Viewer,
    pub user: UserName,
    pub flow: String,
    pub run: Option<i64>,
    pub options: ListOptions<FlowApplicationPosition>,
}

pub type FlowApplicationPosition = (Reverse<i64>, Reverse<ApplicationId>);

#[stored]
#[derive(Debug, Clone)]
pub struct ListOptions<P> {
    pub filters: EntityFilters,
    pub projection: EntityProjection,
    pub page: PageRequest<P>,
}

impl ListEntityTypes {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<Option<(FlowContext, Vec<String>)>, Error> {
        let Some(head) = reader.read::<ApplicationHead>(&ApplicationHead::key(self.0))? else {
            return Ok(None);
        };
        let (mut kinds, mut last) = (Vec::new(), EntitySubject::Application);
        let after = |last: &EntitySubject| {
            KeyRange::with_prefix((Table::Rows, self.0))
                .after(EntitySubject::type_key_prefix(last.kind()))
        };
        while kinds.len() < PAGE_ITEMS_MAX
            && let Some(next) = reader.first_position(after(&last))?
        {
            last = next;
            kinds.push(last.kind().to_owned());
        }
        kinds.sort();
        Ok(Some((head.context(), kinds)))
    }
}

impl GetEntity {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<Option<(FlowContext, Option<ProjectedEntity>)>, Error> {
        let Self { application, mut subject, any_prefix, projection: view } = self;
        let Some(head) = reader.read::<ApplicationHead>(&ApplicationHead::key(application))? else {
            return Ok(None);
        };
        let mut entity = reader.read_entity(&head, &subject, &EntityFilters::default(), &view)?;
        if let EntitySubject::Custom { kind, prefix, id } = &mut subject
            && entity.is_none()
            && any_prefix
            && let Some(lowest) = reader.first_position(KeyRange::with_prefix((
                Table::IdPrefixes,
                application,
                &*kind,
                &*id,
            )))?
        {
            *prefix = lowest;
            entity = reader.read_entity(&head, &subject, &EntityFilters::default(), &view)?;
        }
        Ok(Some((head.context(), entity)))
    }
}

impl GetEntities {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<Vec<Option<ProjectedEntity>>, Error> {
        let (mut found, filters) = (Vec::new(), EntityFilters::default());
        for same_application in self.entities.chunk_by(|a, b| a.0 == b.0) {
            let head = reader.read(&ApplicationHead::key(same_application[0].0))?;
            for (_, subject) in same_application.iter().take_while(|_| !reader.is_reply_full()) {
                let read = |head| reader.read_entity(head, subject, &filters, &self.projection);
                found.push(head.as_ref().map_or(Ok(None), read)?);
            }
        }
        Ok(found)
    }
}

type EntitiesReply = Option<(FlowContext, ScanPage<EntitySubject, ProjectedEntity>)>;

impl ListEntities {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<EntitiesReply, Error> {
        let Self {
            application,
            kind,
            attempt,
            options: ListOptions { filters, projection: view, page: window },
        } = self;
        let Some(head) = reader.read::<ApplicationHead>(&ApplicationHead::key(application))? else {
            return Ok(None);
        };
        let key_prefix = attempt.map_or_else(
            || EntitySubject::type_key_prefix(&kind),
            EntitySubject::containers_key_prefix,
        );
        let range = KeyRange::with_prefix((Table::Rows, application)).starting_with(key_prefix);
        let found = reader.read_page(range, &window, |subject, bytes| {
            reader.filter_and_project(&head, subject, EntityRow::decode(bytes)?, &filters, &view)
        })?;
        Ok(Some((head.context(), found)))
    }
}

impl ListFiledEntities {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<ScanPage<FiledEntityPosition, ProjectedEntity>, Error> {
        let Self {
            viewer,
            user,
            kind,
            id,
            options: ListOptions { filters, projection: view, page: window },
        } = self;
        let window = window.for_viewer(&viewer);
        let mut head: Option<ApplicationHead> = None;
        let mut fetch = |prefix, id: &str, application| {
            if head.as_ref().is_none_or(|head| head.record.id != application) {
                head = reader.read(&ApplicationHead::key(application))?;
            }
            let subject = EntitySubject::Custom { kind: kind.clone(), prefix, id: id.into() };
            match &head {
                Some(head) if viewer.has_rights_of(&user) || reader.may_read(&viewer, head)? => {
                    reader.read_entity(head, &subject, &filters, &view)
                }
                _ => Ok(None),
            }
        };
        let Some(id) = id else {
            let range = KeyRange::with_prefix((Table::FiledEntities, &user, &kind));
            return reader.read_page(range, &window, |position, _| {
                fetch(position.0, &position.1, position.3)
            });
        };
        let from = window.from.map(|(prefix, _, owner, application)| (prefix, owner, application));
        let window = PageRequest { from, limit: window.limit, examined_max: window.examined_max };
        let range = KeyRange::with_prefix((Table::FiledEntitiesById, &user, &kind, &id));
        let found =
            reader.read_page(range, &window, |position, _| fetch(position.0, &id, position.2))?;
        let with_id = |(prefix, owner, application)| (prefix, id.clone(), owner, application);
        let items =
            found.items.into_iter().map(|(position, entity)| (with_id(position), entity)).collect();
        Ok(ScanPage { items, next: found.next.map(with_id) })
    }
}

impl ListFlowApplications {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<ScanPage<FlowApplicationPosition, ProjectedEntity>, Error> {
        let Self {
            viewer,
            user,
            flow,
            run,
            options: ListOptions { filters, projection: view, page: window },
        } = self;
        let (flow, window) = ((user, fold_case(&flow)), window.for_viewer(&viewer));
        let list = KeyRange::with_prefix((Table::ByFlow, &flow))
            .between(Reverse(run.unwrap_or(i64::MAX)), Reverse(run.unwrap_or(i64::MIN)));
        let by_time = KeyRange::with_prefix((Table::ByFlowAndTime, &flow));
        let period = filters
            .created
            .as_ref()
            .map(|it| OtherIndex::ByTime(vec![by_time.between(it.start(), it.end())]));
        let visit = |&(Reverse(its_run), Reverse(id)): &FlowApplicationPosition, _: &[u8]| {
            let is_wanted = |head: &ApplicationHead| {
                run.is_none_or(|run| run == its_run)
                    && filters
                        .created
                        .as_ref()
                        .is_none_or(|it| it.contains(&head.record.submitted_at))
            };
            match reader.read(&ApplicationHead::key(id))?.filter(is_wanted) {
                Some(head) if reader.may_read(&viewer, &head)? => {
                    reader.read_entity(&head, &EntitySubject::Application, &filters, &view)
                }
                _ => Ok(None),
            }
        };
        reader.read_page_by_cheapest_index(vec![list], period.into_iter().collect(), &window, visit)
    }
}

impl QueryReader<'_> {
    fn may_read(&self, viewer: &Viewer, head: &ApplicationHead) -> Result<bool, Error> {
        if viewer.has_rights_of(&head.record.user) {
            return Ok(true);
        }
        let domains = self.read(&DomainAcls::key(head.record.id))?.map(DomainAcls::union);
        Ok(may_read_entities(viewer, (&head.record).into(), domains.as_ref()))
    }

    fn read_entity(
        &self,
        head: &ApplicationHead,
        subject: &EntitySubject,
        filters: &EntityFilters,
        view: &EntityProjection,
    ) -> Result<Option<ProjectedEntity>, Error> {
        // The row of the application's own entity may expire before rows that were written after
        // the application ended.
        let row = self.read(&EntityRow::key(head.record.id, subject))?;
        let row = row.or_else(|| (*subject == EntitySubject::Application).then(EntityRow::default));
        row.map_or(Ok(None), |row| self.filter_and_project(head, subject, row, filters, view))
    }
}
