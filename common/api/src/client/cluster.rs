//! The client's calls for administering the servers.

use bytes::Bytes;
use heddle_host::Chunks;
use http::Method;

use super::{Client, Error, json_request, request};
use crate::{
    AddReplica, HeldApplication, HeldFilter, HeldSelection, Member, Page, ReplicaId, ReplicaRef,
    Shard, ShardId, Status, TimelineRetention,
};

impl Client {
    /// Returns the cluster's status. This works even without a leader.
    pub async fn status(&self) -> Result<Status, Error> {
        self.get("/v1/status", &()).await
    }

    /// Returns once the server is a member. It is JOINING until it has caught up.
    pub async fn add_server(&self, request: &AddReplica) -> Result<ReplicaId, Error> {
        self.post::<ReplicaRef>("/v1/replicas", request).await.map(|added| added.id)
    }

    /// Returns once server `to` leads the control group.
    pub async fn transfer_leadership(&self, to: ReplicaId) -> Result<(), Error> {
        let path = format!("/v1/replicas/{to}/lead");
        self.post::<ReplicaRef>(&path, &serde_json::json!({})).await.map(drop)
    }

    /// Downloads a shard's data, or the control state if `shard` is `None`. The backup includes
    /// every write that was acknowledged before the call.
    pub async fn backup(&self, shard: Option<ShardId>) -> Result<Chunks, Error> {
        let part = shard.map_or("control".into(), |shard| format!("shards/{shard}"));
        self.download(&format!("/v1/backup/{part}"), &()).await
    }

    /// Downloads a tar of the files that a shard keeps on the servers' disks.
    pub async fn backup_files(&self, shard: ShardId) -> Result<Chunks, Error> {
        self.download(&format!("/v1/backup/shards/{shard}/files"), &()).await
    }

    pub async fn held_applications(
        &self,
        filter: &HeldFilter,
    ) -> Result<Page<HeldApplication>, Error> {
        self.get("/v1/held-applications", filter).await
    }

    /// Resumes held applications, or kills them if `drops` is true. Returns the selected
    /// applications that were held.
    pub async fn release_held(
        &self,
        selection: &HeldSelection,
        drops: bool,
    ) -> Result<HeldSelection, Error> {
        let path = format!("/v1/held-applications/{}", if drops { "drop" } else { "resume" });
        self.call(self.with_idempotency_key(json_request(
            Method::POST,
            &self.target(&path, &()),
            selection,
        )))
        .await
    }

    pub async fn list_servers(&self) -> Result<Page<Member>, Error> {
        self.get("/v1/replicas", &()).await
    }

    /// Returns once the server is marked as leaving. The server stays listed until no Raft group
    /// needs it.
    pub async fn remove_server(&self, id: ReplicaId) -> Result<(), Error> {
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
        self.call(self.with_idempotency_key(json_request(Method::PUT, &target, &retention))).await
    }

    pub async fn shards(&self) -> Result<Page<Shard>, Error> {
        self.get("/v1/shards", &()).await
    }
}
