//! Writes timeline entities to a running cluster, reads them back at random, and checks the totals.

use std::cell::Cell;
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use heddle_api::client::Client;
use heddle_api::timeline::uid;
use heddle_api::{ApplicationId, BaseUrl, JobRequest, UserName};
use heddle_host::{RealHost, Transport};
use http::Request;
use http::header::CONTENT_TYPE;
use serde_json::json;

use crate::latency::Latency;
use crate::requests::send;

const APPLICATIONS: u64 = 16;
const BATCH_ENTITIES: u64 = 500;
const WRITERS: usize = 6;
const PAGE_ENTITIES: usize = 100;
const ENTITY_TYPE: &str = "TASK";
const USER: &str = "bench";

/// Writes entities to an empty timeline, and then times reads of one entity and of a page
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_delimiter = ',', required = true)]
    server: Vec<BaseUrl>,
    /// How many entities to write, rounded down to whole batches
    #[arg(long, value_parser = clap::value_parser!(u64).range(BATCH_ENTITIES..))]
    entities: u64,
    /// How many reads of each kind to time
    #[arg(long)]
    reads: NonZeroUsize,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let (bench, batches) = (Bench::new(&self.server).await?, self.entities / BATCH_ENTITIES);
        let writing = bench.write_up_to(batches).await?;
        let rate = (batches * BATCH_ENTITIES) as f64 / writing.as_secs_f64();
        let entity = self.time_reads(async |index| bench.read_one(index).await).await?;
        let page = self.time_reads(async |index| bench.read_page(index).await).await?;
        bench.check_totals().await?;
        println!("{}", json!({ "writes_per_second": rate, "entity": entity, "page": page }));
        Ok(())
    }

    async fn time_reads(&self, read: impl AsyncFn(usize) -> Result<()>) -> Result<Latency> {
        let mut times = Vec::new();
        for index in 0..self.reads.get() {
            let began = Instant::now();
            read(index).await?;
            times.push(began.elapsed());
        }
        Ok(Latency::of(times))
    }
}

struct Bench {
    /// One client for each server. Requests rotate among them, whichever server leads the shard.
    clients: Vec<Client>,
    servers: Vec<BaseUrl>,
    applications: Vec<ApplicationId>,
    batches: Cell<u64>,
}

impl Bench {
    async fn new(servers: &[BaseUrl]) -> Result<Self> {
        let user: UserName = USER.parse()?;
        let client = |url: &BaseUrl| {
            Client::new(RealHost::shared(), vec![url.clone()]).with_user(user.clone())
        };
        let (clients, mut applications) = (Vec::from_iter(servers.iter().map(client)), Vec::new());
        for _ in 0..APPLICATIONS {
            applications.push(clients[0].submit(&JobRequest::new(["true"])).await?);
        }
        Ok(Self { clients, servers: servers.into(), applications, batches: Cell::new(0) })
    }

    fn client(&self, index: usize) -> &Client {
        &self.clients[index % self.clients.len()]
    }

    fn application_of(&self, entity: u64) -> ApplicationId {
        self.applications[(entity / BATCH_ENTITIES % APPLICATIONS) as usize]
    }

    /// Writes batches synchronously until there are `end` of them, and returns the time taken.
    async fn write_up_to(&self, end: u64) -> Result<Duration> {
        let transport = Transport::new(RealHost::shared());
        let write = async |writer: usize| {
            while self.batches.get() < end {
                let first = self.batches.replace(self.batches.get() + 1) * BATCH_ENTITIES;
                let url = format!(
                    "{}/ws/v2/timeline/entities?user.name={USER}&appid={}",
                    self.servers[writer % self.servers.len()],
                    self.application_of(first)
                );
                let request = Request::put(url).header(CONTENT_TYPE, "application/json");
                send(&transport, request.body(batch_body(first).into())?).await?;
            }
            anyhow::Ok(())
        };
        let began = Instant::now();
        try_join_all((0..WRITERS).map(write)).await?;
        Ok(began.elapsed())
    }

    fn random_entity(&self) -> (ApplicationId, String) {
        let number = fastrand::u64(..self.batches.get() * BATCH_ENTITIES);
        (self.application_of(number), entity_id(number))
    }

    async fn read_one(&self, index: usize) -> Result<()> {
        let (application, id) = self.random_entity();
        let path = ["apps", &application.to_string(), "entities", ENTITY_TYPE, &id];
        let found = self.client(index).timeline_entity(&path, &[("fields", "ALL".into())]).await?;
        ensure!(found.id == id && found.metrics.len() == 2, "{id} came back as {found:?}");
        Ok(())
    }

    async fn read_page(&self, index: usize) -> Result<()> {
        let (application, id) = self.random_entity();
        let from = uid::join(&[&application.cluster, &application, &ENTITY_TYPE, &0, &id]);
        let path = ["apps", &application.to_string(), "entities", ENTITY_TYPE];
        let parameters =
            [("fields", "ALL".into()), ("limit", PAGE_ENTITIES.to_string()), ("fromid", from)];
        let page = self.client(index).timeline_list(&path, &parameters).await?;
        let is_complete = page.items.len() == PAGE_ENTITIES || page.next.is_none();
        ensure!(is_complete && page.items.first().is_some_and(|it| it.id == id), "a page is wrong");
        Ok(())
    }

    /// Checks that the daily sums of the metric `rows`, which is 1 in every entity, add up to the
    /// number of entities written.
    async fn check_totals(&self) -> Result<()> {
        let days = self.client(0).timeline_list(&["days"], &[]).await?.items;
        let rows =
            days.iter().filter_map(|day| day.metric("rows")?.to_string().parse::<u64>().ok());
        let (rows, written) = (rows.sum::<u64>(), self.batches.get() * BATCH_ENTITIES);
        ensure!(rows == written, "the cluster has counted {rows} of {written} entities");
        Ok(())
    }
}

/// Scatters the ids, because RocksDB would need almost no compaction for sequential keys.
fn entity_id(number: u64) -> String {
    format!("task-{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Returns a batch of entities of about 450 bytes each. The JSON is written directly, since this program
/// shares the servers' cores, and building and serializing `Entity` values would take a tenth of them.
fn batch_body(first: u64) -> String {
    let mut body = String::from(r#"{"entities":["#);
    for number in first..first + BATCH_ENTITIES {
        let (id, at) = (entity_id(number), 1_790_000_000_000 + number);
        let (node, container, bytes) = (number % 97, number % 1000, fastrand::u32(..1 << 30));
        write!(
            body,
            concat!(
                r#"{{"type":"{}","id":"{}","idprefix":0,"createdtime":{at},"#,
                r#""info":{{"node":"n{}","tries":1}},"configs":{{"codec":"lz4"}},"#,
                r#""events":[{{"id":"FINISHED","timestamp":{at},"info":{{}}}}],"metrics":["#,
                r#"{{"id":"rows","type":"SINGLE_VALUE","aggregationOp":"SUM","values":{{"{at}":1}}}},"#,
                r#"{{"id":"bytes","type":"SINGLE_VALUE","values":{{"{at}":{}}}}}],"#,
                r#""relatesto":{{"YARN_CONTAINER":["c{}"]}},"isrelatedto":{{}}}},"#,
            ),
            ENTITY_TYPE,
            id,
            node,
            bytes,
            container,
            at = at
        )
        .expect("a string takes any text");
    }
    body.pop();
    body + "]}"
}
