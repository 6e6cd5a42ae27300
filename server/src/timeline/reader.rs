//! Runs typed queries against one shard of the timeline, or against all of them.

use std::time::Duration;

use futures_util::future::try_join_all;
use heddle_api::{ApplicationId, Code, ServerRole, ShardId};
use heddle_storage::timeline::TypedQuery;
use tokio::time::{Instant, sleep};

use crate::lookup::unknown_application;
use crate::timeline::freshness;
use crate::{Error, Result, Server};

/// How long to wait for a new application to reach its shard. It usually takes a tenth of this.
const PUBLICATION_WAIT: Duration = Duration::from_secs(3);
const PUBLICATION_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct ShardReader<'a> {
    pub(super) server: &'a Server,
    pub(super) allow_stale: bool,
    pub(super) may_fall_back: bool,
}

impl<'a> ShardReader<'a> {
    /// Unless `allow_stale` is true, a result has every write that was acknowledged before the
    /// query. The exception is a timeline server, which falls back to its own replica while a shard
    /// has no leader, and marks the response as stale.
    pub fn new(server: &'a Server, allow_stale: bool) -> Self {
        let is_timeline_server = server.replica.role() == ServerRole::Timeline;
        Self {
            server,
            allow_stale,
            may_fall_back: is_timeline_server && !allow_stale && freshness::is_read(),
        }
    }

    pub fn without_fallback(self) -> Self {
        Self { may_fall_back: false, ..self }
    }

    /// Queries the shard that has `application`.
    pub async fn query<Q: TypedQuery>(
        self,
        application: ApplicationId,
        question: Q,
    ) -> Result<Q::Reply> {
        self.query_shard(self.server.shards.shard_of(application)?, question).await
    }

    /// Runs a query that returns `None` for an unknown application. If `application` has been
    /// submitted but has not reached its shard yet, this waits for it.
    pub async fn query_when_published<T, Q: TypedQuery<Reply = Option<T>> + Clone>(
        self,
        application: ApplicationId,
        question: Q,
    ) -> Result<T> {
        let deadline = Instant::now() + PUBLICATION_WAIT;
        let mut is_unpublished = true;
        loop {
            match self.query(application, question.clone()).await? {
                Some(reply) => return Ok(reply),
                None if self.allow_stale || !is_unpublished => {
                    return Err(unknown_application(application));
                }
                None if Instant::now() >= deadline => {
                    let detail = format!("{application} has yet to reach the timeline");
                    return Err(Error::new(Code::ShardUnavailable, detail));
                }
                // The application may have been published since the query, so the shard is queried
                // once more in any case.
                None => is_unpublished = self.is_unpublished(application).await,
            }
            if is_unpublished {
                sleep(PUBLICATION_POLL_INTERVAL).await;
            }
        }
    }

    async fn is_unpublished(self, id: ApplicationId) -> bool {
        // The leader may have acknowledged a submission that this server has not applied yet.
        if self.server.replica.read_stale().application(id).is_none() {
            self.server.replica.catch_up_with_leader().await;
        }
        let state = self.server.replica.read_stale();
        state.application(id).is_some_and(|application| {
            application.outcome.is_none()
                || state.outbox_events().any(|event| event.kind.application() == id)
        })
    }

    pub async fn query_all_shards<Q: TypedQuery + Clone>(
        self,
        question: Q,
    ) -> Result<Vec<Q::Reply>> {
        let shards = 0..self.server.shards.shard_count()?;
        try_join_all(shards.map(|shard| self.query_shard(shard, question.clone()))).await
    }

    pub(crate) async fn query_shard<Q: TypedQuery>(
        self,
        shard: ShardId,
        question: Q,
    ) -> Result<Q::Reply> {
        let (router, query) = (&self.server.shards, question.into());
        let (answer, fell_back) = match self.may_fall_back {
            true => Box::pin(router.read_or_fall_back(shard, query)).await?,
            false => (router.read(shard, query, self.allow_stale).await?, false),
        };
        if fell_back {
            freshness::on_fallback();
        }
        let mismatch = || Error::new(Code::Internal, "a shard's response does not match the query");
        Q::extract_reply(answer).ok_or_else(mismatch)
    }
}
