//! The calls that are about the servers themselves.

use bytes::Bytes;
use http::Method;

use super::{Client, Error, json_request, request};
use crate::{Member, Page, ReplicaId, Shard, TimelineRetention};

impl Client {
    pub async fn replicas(&self) -> Result<Page<Member>, Error> {
        self.get("/v1/replicas", &()).await
    }

    /// Returns once the server is marked as leaving. It is listed until no group needs it.
    pub async fn remove_replica(&self, id: ReplicaId) -> Result<(), Error> {
        let target = self.target(&format!("/v1/replicas/{id}"), &());
        self.call::<serde::de::IgnoredAny>(request(Method::DELETE, &target, Bytes::new())).await?;
        Ok(())
    }

    pub async fn timeline_retention(&self) -> Result<TimelineRetention, Error> {
        self.get("/v1/timeline-retention", &()).await
    }

    pub async fn set_timeline_retention(
        &self,
        retention: TimelineRetention,
    ) -> Result<TimelineRetention, Error> {
        let target = self.target("/v1/timeline-retention", &());
        self.call(json_request(Method::PUT, &target, &retention)).await
    }

    pub async fn shards(&self) -> Result<Page<Shard>, Error> {
        self.get("/v1/shards", &()).await
    }
}
