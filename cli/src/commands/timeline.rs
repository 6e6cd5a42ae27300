//! `heddle timeline`: queries flows, runs, applications, entities and daily totals, and deletes an
//! application's entities.

use anyhow::{Result, ensure};
use heddle_api::client::Client;
use heddle_api::limits::PAGE_ITEMS_MAX;
use heddle_api::timeline::Entity;
use heddle_api::{QueueName, UserName};
use serde_json::Value;

use crate::cli::application_name::ApplicationName;
use crate::cli::connection::Connection;
use crate::cli::exit::UsageError;
use crate::cli::output::{self, Format};
use crate::cli::values::timestamp;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the flows that ran on each day, the latest day first
    Flows(Flows),
    /// List the runs of a flow, with their durations, results and metrics
    Runs(FlowSelection),
    /// List the applications of a flow, with their metrics
    Apps(Applications),
    /// List an application's entities of one type, or its types, or show one entity
    Entities(Box<Entities>),
    /// Show each day's totals for a user, a queue or the cluster
    Days(Days),
    /// Delete an application's entities and metrics, to make room in its owner's quota, and its
    /// spec. The application's history is kept
    Delete {
        /// The application's id, or its last digits
        id: ApplicationName,

        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
struct Listing {
    /// Only results since this time: 2h (ago), 2026-01-31 or 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = timestamp)]
    since: Option<u64>,

    /// Only results up to this time
    #[arg(long, value_name = "TIME", value_parser = timestamp)]
    until: Option<u64>,

    /// The maximum number of results to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    limit: usize,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Flows {
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct FlowSelection {
    /// The flow's name
    flow: String,

    /// The flow's owner [default: you]
    #[arg(long, value_name = "NAME")]
    owner: Option<UserName>,

    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct Applications {
    /// Only the applications of this run
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    run: Option<i64>,

    #[command(flatten)]
    selection: FlowSelection,
}

#[derive(clap::Args)]
#[command(after_help = "docs/reference/timeline.md has the grammar of the filters.")]
pub struct Entities {
    /// The application's id, or its last digits
    application: ApplicationName,

    /// List the entities of this type [default: list the types]
    #[arg(id = "type", value_name = "TYPE")]
    kind: Option<String>,

    /// Show the whole entity with this id, as JSON
    id: Option<String>,

    /// A filter on the entities' info, such as 'tries eq 2'
    #[arg(long, value_name = "FILTER", requires = "type", conflicts_with = "id")]
    info: Option<String>,

    /// A filter on the entities' configs, such as 'codec ne lz4'
    #[arg(long, value_name = "FILTER", requires = "type", conflicts_with = "id")]
    configs: Option<String>,

    /// A filter on the entities' metrics, such as 'rows gt 500'
    #[arg(long, value_name = "FILTER", requires = "type", conflicts_with = "id")]
    metrics: Option<String>,

    /// A filter on the entities' events, such as 'OPENED AND !(CLOSED)'
    #[arg(long, value_name = "FILTER", requires = "type", conflicts_with = "id")]
    events: Option<String>,

    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct Days {
    /// Only this user's applications
    #[arg(long, value_name = "NAME", conflicts_with = "queue")]
    owner: Option<UserName>,

    /// Only the applications of this queue and of the queues below it
    #[arg(long)]
    queue: Option<QueueName>,

    #[command(flatten)]
    listing: Listing,
}

type Parameters = Vec<(&'static str, String)>;

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Delete { id, connection } => {
                let client = connection.client()?;
                let id = id.resolve(&client).await?;
                client.delete_timeline(id).await?;
                Ok(output::line(&format!("Deleted the timeline of {id}"))?)
            }
            Self::Flows(flows) => flows.execute().await,
            Self::Runs(flow) => flow.list_runs().await,
            Self::Apps(applications) => applications.execute().await,
            Self::Entities(entities) => entities.execute().await,
            Self::Days(days) => days.execute().await,
        }
    }
}

impl Flows {
    async fn execute(self) -> Result<()> {
        let (days, header) = (
            self.listing.date_range_parameters(),
            ["DAY", "USER", "FLOW", "APPLICATIONS", "LATEST RUN"],
        );
        let row = |entity: &Entity| {
            let latest = entity.flow_runs.first().map(|run| info(run, "SYSTEM_INFO_FLOW_RUN_ID"));
            [
                day(entity.created_at.unwrap_or(0)),
                info(entity, "SYSTEM_INFO_USER"),
                info(entity, "SYSTEM_INFO_FLOW_NAME"),
                info(entity, "SYSTEM_INFO_APPLICATIONS"),
                latest.unwrap_or_default(),
            ]
        };
        self.listing.show(&["flows"], days, header, row).await
    }
}

impl FlowSelection {
    fn owner(&self) -> String {
        self.owner.clone().unwrap_or_else(|| self.listing.connection.user()).to_string()
    }

    async fn list_runs(self) -> Result<()> {
        let (owner, parameters) = (self.owner(), self.listing.created_range_parameters());
        let header =
            ["RUN", "VERSION", "APPLICATIONS", "STARTED", "ENDED", "DURATION", "RESULT", "METRICS"];
        let row = |entity: &Entity| {
            let has_ended =
                entity.info.get("SYSTEM_INFO_UNFINISHED_APPLICATIONS") == Some(&0.into());
            let end = entity.info.get("SYSTEM_INFO_FLOW_RUN_END_TIME").filter(|_| has_ended);
            let duration = entity.info.get("SYSTEM_INFO_FLOW_RUN_DURATION");
            [
                info(entity, "SYSTEM_INFO_FLOW_RUN_ID"),
                info(entity, "SYSTEM_INFO_FLOW_VERSION"),
                info(entity, "SYSTEM_INFO_APPLICATIONS"),
                time(entity.created_at),
                time(end.and_then(Value::as_u64)),
                duration.and_then(Value::as_u64).map_or("-".into(), output::duration),
                if has_ended {
                    info(entity, "SYSTEM_INFO_FLOW_RUN_RESULT")
                } else {
                    "RUNNING".into()
                },
                metrics(entity),
            ]
        };
        self.listing
            .show(&["users", &owner, "flows", &self.flow, "runs"], parameters, header, row)
            .await
    }
}

impl Applications {
    async fn execute(self) -> Result<()> {
        let (owner, run) = (self.selection.owner(), self.run.map(|run| run.to_string()));
        let mut path = vec!["users", &owner, "flows", &self.selection.flow];
        path.extend(run.iter().flat_map(|run| ["runs", run]).chain(["apps"]));
        let header = ["ID", "NAME", "STATE", "RESULT", "SUBMITTED", "METRICS"];
        let row = |entity: &Entity| {
            [
                entity.id.clone(),
                info(entity, "YARN_APPLICATION_NAME"),
                info(entity, "YARN_APPLICATION_STATE"),
                info(entity, "YARN_APPLICATION_FINAL_STATUS"),
                time(entity.created_at),
                metrics(entity),
            ]
        };
        let parameters = self.selection.listing.created_range_parameters();
        self.selection.listing.show(&path, parameters, header, row).await
    }
}

impl Entities {
    async fn execute(self) -> Result<()> {
        let Self { application, kind, id, info, configs, metrics: by_metrics, events, listing } =
            self;
        let is_list = kind.is_some() && id.is_none();
        ensure!(
            is_list || listing.since.or(listing.until).is_none(),
            UsageError::new("--since and --until go with a list of entities")
        );
        let client = listing.connection.client()?;
        let application = application.resolve(&client).await?;
        let Some(kind) = kind else {
            let types = client.entity_types(application).await?;
            return Ok(listing.format.list(&types, ["TYPE"], |kind| [kind.clone()])?);
        };
        let application = application.to_string();
        let mut path = vec!["apps", &application, "entities", &kind];
        let mut parameters = listing.created_range_parameters();
        if let Some(id) = &id {
            path.push(id);
            parameters.push(("metricslimit", i64::MAX.to_string()));
            return Ok(output::json(&client.timeline_entity(&path, &parameters).await?)?);
        }
        let filters = [
            ("infofilters", info),
            ("conffilters", configs),
            ("metricfilters", by_metrics),
            ("eventfilters", events),
        ];
        parameters.extend(filters.into_iter().filter_map(|(name, filter)| Some((name, filter?))));
        let row = |entity: &Entity| {
            let event = entity.events.first().map_or("-", |event| &event.id);
            [entity.id.clone(), time(entity.created_at), event.into(), metrics(entity)]
        };
        listing.show(&path, parameters, ["ID", "CREATED", "LAST EVENT", "METRICS"], row).await
    }
}

impl Days {
    async fn execute(self) -> Result<()> {
        let path = match (&self.owner, &self.queue) {
            (Some(user), _) => vec!["users", user.as_str(), "days"],
            (_, Some(queue)) => vec!["queues", queue.as_str(), "days"],
            _ => vec!["days"],
        };
        let row = |entity: &Entity| {
            [
                day(entity.created_at.unwrap_or(0)),
                info(entity, "SYSTEM_INFO_APPLICATIONS"),
                metrics(entity),
            ]
        };
        let days = self.listing.date_range_parameters();
        self.listing.show(&path, days, ["DAY", "APPLICATIONS", "METRICS"], row).await
    }
}

impl Listing {
    fn date_range_parameters(&self) -> Parameters {
        let [first, last] =
            [self.since, self.until].map(|at| at.map(day).unwrap_or_default().replace('-', ""));
        vec![("daterange", format!("{first}-{last}"))]
    }

    /// The parameters that select all fields of the entities created between `--since` and
    /// `--until`.
    fn created_range_parameters(&self) -> Parameters {
        let span = [("createdtimestart", self.since), ("createdtimeend", self.until)];
        let span = span.into_iter().filter_map(|(name, at)| Some((name, at?.to_string())));
        span.chain([("fields", "ALL".into())]).collect()
    }

    async fn show<const N: usize>(
        self,
        path: &[&str],
        parameters: Parameters,
        header: [&str; N],
        row: impl Fn(&Entity) -> [String; N],
    ) -> Result<()> {
        let (entities, more) =
            fetch(&self.connection.client()?, path, parameters, self.limit).await?;
        self.format.list(&entities, header, row)?;
        if more {
            output::note("there may be more; raise --limit to see them");
        }
        Ok(())
    }
}

/// Fetches up to `limit` entities. A filter can leave a page short, so only the lack of a next page
/// ends the list. The returned flag is true if there may be more entities.
async fn fetch(
    client: &Client,
    path: &[&str],
    parameters: Parameters,
    limit: usize,
) -> Result<(Vec<Entity>, bool)> {
    let (mut entities, mut from) = (Vec::new(), None);
    loop {
        let mut parameters = parameters.clone();
        parameters.push(("limit", PAGE_ITEMS_MAX.min(limit - entities.len()).to_string()));
        parameters.extend(from.map(|from| ("fromid", from)));
        let page = client.timeline_list(path, &parameters).await?;
        entities.extend(page.items);
        from = page.next;
        if from.is_none() || entities.len() >= limit {
            return Ok((entities, from.is_some()));
        }
    }
}

fn info(entity: &Entity, key: &str) -> String {
    match entity.info.get(key) {
        Some(Value::String(text)) => text.clone(),
        other => other.map_or("-".into(), Value::to_string),
    }
}

fn metrics(entity: &Entity) -> String {
    let pairs = entity.metrics.iter().filter_map(|metric| {
        let name = match metric.id.as_str() {
            "YARN_APPLICATION_MEMORY" => "MB-seconds",
            "YARN_APPLICATION_CPU" => "vcore-seconds",
            other => other,
        };
        // The collector samples these two in containers, and the other types have their sums.
        let unit = match name {
            "MEMORY" if entity.kind.starts_with("YARN_") => "B",
            "CPU" if entity.kind.starts_with("YARN_") => "%",
            _ => "",
        };
        Some(format!("{name}={}{unit}", metric.values.values().next()?))
    });
    Vec::from_iter(pairs).join(" ")
}

/// Prints a time after the year 9999 as a plain number, since a user may give an entity any number
/// as its time.
fn time(at: Option<u64>) -> String {
    const LAST_MS: u64 = 253_402_300_799_999;
    at.map_or("-".into(), |at| if at <= LAST_MS { output::time(at) } else { at.to_string() })
}

fn day(at: u64) -> String {
    output::time(at)[.."2026-01-31".len()].into()
}
