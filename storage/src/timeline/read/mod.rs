//! The queries that read a shard.

mod entities;
mod files;
mod groups;
mod history;
mod history_indexes;
mod index_choice;
mod logs;
mod maintenance;
mod projected;
mod projection;
mod published;
mod reader;
mod usage;

use heddle_api::{ApplicationId, ContainerId, FileUsage, UserName};
use heddle_codec::stored;
use heddle_statemachine::Time;

pub use self::entities::*;
pub use self::files::*;
pub use self::groups::*;
pub use self::history::*;
pub use self::logs::*;
pub use self::maintenance::*;
pub use self::projected::{EncodedEvents, ProjectedEntity, REPLY_BYTES, RenderedEntity};
pub use self::projection::{EntityFilters, EntityProjection};
use self::reader::QueryReader;
pub use self::reader::{PageRequest, SCAN_BYTES_MAX, SCAN_ROWS_MAX, ScanPage};
pub use self::usage::*;
use super::{
    FileCounters, FileLocation, FileNumber, FileRecord, LogCounts, OutputsRecord, Reclaimable,
};
use crate::{Error, Store};

/// One variant of [`Query`], paired with the type of its reply in [`QueryResult`].
pub trait TypedQuery: Into<Query> {
    type Reply;

    /// Returns `None` if `result` belongs to a different kind of query.
    fn extract_reply(result: QueryResult) -> Option<Self::Reply>;
}

macro_rules! queries {
    ($($(#[$since:meta])? $query:ident => $reply:ty,)+) => {
        #[stored(record = "a query of the timeline")]
        #[derive(Debug, Clone)]
        pub enum Query {
            $($(#[$since])? $query(Box<$query>),)+
        }

        #[stored(record = "an answer from the timeline")]
        #[derive(Debug, Clone)]
        pub enum QueryResult {
            $($(#[$since])? $query(Box<$reply>),)+
        }

        /// Runs a query, which may block for a bounded time. An error is a fault of this replica's
        /// disk.
        pub fn run_query(store: &dyn Store, query: Query) -> Result<QueryResult, Error> {
            let reader = QueryReader::new(store);
            Ok(match query {
                $(Query::$query(it) => QueryResult::$query(Box::new(it.run(&reader)?)),)+
            })
        }

        $(
            impl From<$query> for Query {
                fn from(query: $query) -> Self {
                    Self::$query(Box::new(query))
                }
            }

            impl TypedQuery for $query {
                type Reply = $reply;

                fn extract_reply(result: QueryResult) -> Option<$reply> {
                    if let QueryResult::$query(reply) = result { Some(*reply) } else { None }
                }
            }
        )+
    };
}

queries! {
    ExpiryIsDue => bool,
    GetAccessInfo => Option<AccessInfo>,
    GetHistory => Option<ApplicationHistory>,
    ListHistories => ScanPage<HistoryPosition, ApplicationHistory>,
    ListContainers => ScanPage<super::EntitySubject, super::ContainerRecord>,
    ListEntityTypes => Option<(super::FlowContext, Vec<String>)>,
    GetEntity => Option<(super::FlowContext, Option<ProjectedEntity>)>,
    ListEntities => Option<(super::FlowContext, ScanPage<super::EntitySubject, ProjectedEntity>)>,
    ListFiledEntities => ScanPage<FiledEntityPosition, ProjectedEntity>,
    ListFlowApplications => ScanPage<FlowApplicationPosition, ProjectedEntity>,
    ListFlowRuns => ScanPage<FlowRunPosition, GroupSummary>,
    ListFlowActivities => ScanPage<FlowActivityPosition, GroupSummary>,
    GetLogs => Option<heddle_api::upload::LogBundle>,
    ListExpiredObjects => Vec<ContainerId>,
    ListDailySummaries => ScanPage<DayPosition, GroupSummary>,
    #[since(2)]
    GetJob => Option<heddle_statemachine::JobRecord>,
    #[since(2)]
    MigrationIsDue => bool,
    #[since(2)]
    ListUsage => Option<ScanPage<UsageAccount, super::UsageAmounts>>,
    #[since(2)]
    GetNextSequence => u64,
    #[since(2)]
    GetEntities => Vec<Option<ProjectedEntity>>,
    #[since(2)]
    GetStoredLogs => StoredLogs,
    #[since(2)]
    GetLogCounts => Vec<(LogCounts, bool)>,
    #[since(2)]
    GetFileUsage => Vec<FileUsage>,
    #[since(2)]
    ListFileUsage => Vec<(UserName, FileUsage)>,
    #[since(2)]
    ListFiles => (FileCounters, Vec<FileRecord>),
    #[since(2)]
    GetFiles => (FileCounters, Vec<Option<FileRecord>>),
    #[since(2)]
    ListFileChanges => Option<Vec<FileNumber>>,
    #[since(2)]
    GetHeldInput => Option<FileLocation>,
    #[since(2)]
    ListInputHolds => Vec<((ApplicationId, UserName), Time)>,
    #[since(2)]
    ListOutputs => Vec<((u32, ContainerId), OutputsRecord)>,
    #[since(2)]
    ListApplicationFiles => Vec<FileNumber>,
    #[since(2)]
    ListReclaimable => Vec<Reclaimable>,
    #[since(2)]
    GetFileCleanup => FileCleanup,
}

impl Query {
    /// Returns true if the query may scan up to its budget, as opposed to looking up one item.
    pub fn is_scan(&self) -> bool {
        !matches!(
            self,
            Self::GetAccessInfo(_)
                | Self::GetHistory(_)
                | Self::GetJob(_)
                | Self::GetEntity(_)
                | Self::GetLogs(_)
                | Self::GetStoredLogs(_)
                | Self::GetFileUsage(_)
                | Self::GetHeldInput(_)
        )
    }
}

/// Like [`run_query`], but takes a specific query and returns that query's reply type.
pub fn run_typed_query<Q: TypedQuery>(store: &dyn Store, query: Q) -> Result<Q::Reply, Error> {
    Ok(Q::extract_reply(run_query(store, query.into())?).expect("the result matches the query"))
}
