//! A client for `/v1` that keeps working through failovers.
//!
//! The client discovers the other servers from the first one that responds. Every call is safe to
//! repeat, so the client retries on one server after another until its retry timeout expires.

mod access;
mod cluster;
mod exec;
mod files;
mod log_events;
mod master;
mod nodes;
mod older_servers;
mod schedules;
mod servers;
mod services;
mod timeline;

use std::time::Duration;

use bytes::Bytes;
pub use exec::{ExecSocket, Message, accept_exec};
pub use files::{download, upload};
use heddle_host::{Credential, SharedHost, transport};
use http::{Method, Request, Response};
pub use log_events::LogEventReader;
pub use master::MasterSession;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use servers::{Servers, request_for_server};
pub use timeline::TimelineWriter;

use crate::*;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Problem),
    #[error("no server answers")]
    Unreachable(#[source] transport::Error),
    #[error("the reply is not Heddle's: {0}")]
    MalformedResponse(String),
    #[error(transparent)]
    Invalid(Invalid),
}

impl Error {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Client {
    host: SharedHost,
    servers: Servers,
    user: Option<UserName>,
    retry_timeout: Duration,
    on_stale: fn(Staleness),
}

/// Why a reply may be behind.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Staleness {
    /// A shard has no leader, so a timeline server read its own replica.
    NoShardLeader,
    /// The control group has no leader, so a timeline server answered from history.
    NoControlLeader,
}

/// A chunk of a container's log.
#[derive(Debug, Clone)]
pub struct LogChunk {
    pub bytes: Bytes,
    /// How many bytes before `bytes` were dropped, because the log exceeded the node's limit.
    pub dropped: u64,
    pub next_offset: u64,
    /// True if the log has ended, so that no more bytes will follow.
    pub complete: bool,
}

impl Client {
    /// # Panics
    /// If `servers` is empty.
    pub fn new(host: SharedHost, servers: Vec<BaseUrl>) -> Self {
        let servers = Servers::new(host.clone(), servers);
        Self { host, servers, user: None, retry_timeout: Duration::from_secs(30), on_stale: |_| {} }
    }

    pub fn with_user(self, user: UserName) -> Self {
        Self { user: Some(user), ..self }
    }

    /// Authenticates with `token`. The token is sent only to `https` servers, so a container can
    /// safely pass its `HEDDLE_TOKEN` in any cluster.
    pub fn with_token(self, token: impl ToString) -> Self {
        let token = token.to_string();
        Self {
            servers: self.servers.with_credential(Credential::new(move |_| token.clone())),
            ..self
        }
    }

    /// Sets how long a call keeps retrying after its first failure. The default is 30 seconds.
    pub fn with_retry_timeout(self, retry_timeout: Duration) -> Self {
        Self { retry_timeout, ..self }
    }

    /// `on_stale` is called for each reply that has [`header::STALE`].
    pub fn with_stale_callback(self, on_stale: fn(Staleness)) -> Self {
        Self { on_stale, ..self }
    }

    pub async fn submit(&self, job: &JobRequest) -> Result<ApplicationId, Error> {
        self.submit_with_key(job, &self.host.unique_name()).await
    }

    /// Submits `job` unless this user has already done so with the same `key`.
    pub async fn submit_with_key(
        &self,
        job: &JobRequest,
        key: &str,
    ) -> Result<ApplicationId, Error> {
        let key = key.parse().map_err(|_| {
            Error::Invalid(Invalid(format!("{} cannot be sent as a header", quoted(key))))
        })?;
        let mut request = json_request(Method::POST, &self.target("/v1/jobs", &()), job);
        request.headers_mut().insert(header::IDEMPOTENCY_KEY, key);
        self.call::<Submitted>(request).await.map(|submitted| submitted.id)
    }

    pub async fn application(
        &self,
        id: ApplicationId,
        query: &ApplicationQuery,
    ) -> Result<Application, Error> {
        self.get(&format!("/v1/applications/{id}"), query).await
    }

    /// Returns once the application has ended.
    pub async fn wait(&self, id: ApplicationId) -> Result<Application, Error> {
        let query = ApplicationQuery { wait: Some(Wait(Duration::from_secs(30))), revision: None };
        loop {
            let application = self.application(id, &query).await?;
            if application.state.has_ended() {
                return Ok(application);
            }
        }
    }

    pub async fn applications(
        &self,
        filter: &ApplicationFilter,
    ) -> Result<Page<Application>, Error> {
        self.get("/v1/applications", filter).await
    }

    /// Returns once the kill is committed. The containers may still be stopping.
    pub async fn kill(&self, id: ApplicationId, kill: &KillRequest) -> Result<Application, Error> {
        self.post(&format!("/v1/applications/{id}/kill"), kill).await
    }

    /// Returns the request that an application was submitted with.
    pub async fn spec(&self, id: ApplicationId) -> Result<JobRequest, Error> {
        self.get(&format!("/v1/applications/{id}/spec"), &()).await
    }

    pub async fn tasks(&self, id: ApplicationId) -> Result<JobTasks, Error> {
        self.get(&format!("/v1/applications/{id}/tasks"), &()).await
    }

    /// Submits an ended application's spec again, and returns the new application's id.
    pub async fn rerun(
        &self,
        id: ApplicationId,
        rerun: &RerunRequest,
    ) -> Result<ApplicationId, Error> {
        let target = self.target(&format!("/v1/applications/{id}/rerun"), &());
        let request = self.with_idempotency_key(json_request(Method::POST, &target, rerun));
        self.call::<Submitted>(request).await.map(|submitted| submitted.id)
    }

    /// Moves an application, changes its priority or timeout, or holds or releases it.
    pub async fn update(
        &self,
        id: ApplicationId,
        update: &UpdateRequest,
    ) -> Result<Application, Error> {
        let target = self.target(&format!("/v1/applications/{id}"), &());
        self.call(self.with_idempotency_key(json_request(Method::PATCH, &target, update))).await
    }

    pub async fn explain(&self, id: ApplicationId) -> Result<Explanation, Error> {
        self.get(&format!("/v1/applications/{id}/explain"), &()).await
    }

    pub async fn containers(
        &self,
        id: ApplicationId,
        filter: &ContainerFilter,
    ) -> Result<Page<Container>, Error> {
        self.get(&format!("/v1/applications/{id}/containers"), filter).await
    }

    pub async fn container(&self, id: ContainerId) -> Result<Container, Error> {
        self.get(&format!("/v1/containers/{id}"), &()).await
    }

    pub async fn log(
        &self,
        id: ContainerId,
        stream: LogStream,
        query: &LogQuery,
    ) -> Result<LogChunk, Error> {
        self.log_chunk(&format!("/v1/containers/{id}/logs/{stream}"), query).await
    }

    pub async fn log_files(&self, id: ContainerId) -> Result<Page<LogFile>, Error> {
        self.get(&format!("/v1/containers/{id}/log-files"), &()).await
    }

    pub async fn log_file(
        &self,
        id: ContainerId,
        name: &str,
        query: &LogQuery,
    ) -> Result<LogChunk, Error> {
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        self.log_chunk(&format!("/v1/containers/{id}/log-files/{name}"), query).await
    }

    async fn log_chunk(&self, path: &str, query: &LogQuery) -> Result<LogChunk, Error> {
        let target = self.target(path, query);
        let response = error_for_status(self.send(get_request(&target)).await?)?;
        let text = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let number = |name| text(name).and_then(|text| text.parse().ok());
        Ok(LogChunk {
            dropped: number(header::LOG_DROPPED).unwrap_or(0),
            next_offset: number(header::LOG_OFFSET)
                .ok_or_else(|| Error::MalformedResponse("it has no offset".into()))?,
            complete: text(header::LOG_COMPLETE) == Some("true"),
            bytes: response.into_body(),
        })
    }

    /// Returns who holds the cluster's resources now.
    pub async fn top(&self, query: &TopQuery) -> Result<Top, Error> {
        self.get("/v1/top", query).await
    }

    /// Returns who used the cluster in a period. The query's `format` is ignored.
    pub async fn usage(&self, query: &UsageQuery) -> Result<UsageReport, Error> {
        self.get("/v1/usage", &UsageQuery { format: None, ..query.clone() }).await
    }

    pub async fn queues(&self) -> Result<Page<Queue>, Error> {
        self.get("/v1/queues", &()).await
    }

    pub async fn queue(&self, name: &QueueName) -> Result<Queue, Error> {
        self.get(&format!("/v1/queues/{name}"), &()).await
    }

    /// A stopped queue accepts no new applications, but lets its existing applications finish.
    pub async fn set_queue_stopped(&self, name: &QueueName, stopped: bool) -> Result<Queue, Error> {
        let action = if stopped { "stop" } else { "start" };
        let target = self.target(&format!("/v1/queues/{name}/{action}"), &());
        self.call(self.with_idempotency_key(request(Method::POST, &target, Bytes::new()))).await
    }

    /// Returns the current queue configuration, as TOML.
    pub async fn queue_config(&self) -> Result<String, Error> {
        let response = self.send(get_request(&self.target("/v1/queue-config", &()))).await?;
        Ok(String::from_utf8_lossy(error_for_status(response)?.body()).into_owned())
    }

    /// Replaces the configuration with `file`, which is TOML or one of YARN's XML files.
    pub async fn configure_queues(&self, file: String, dry_run: bool) -> Result<Configured, Error> {
        let target = self.target("/v1/queue-config", &ConfigureQuery { dry_run });
        self.call(self.with_idempotency_key(request(Method::PUT, &target, file.into()))).await
    }

    /// Returns the Raft status of whichever server responds.
    pub async fn raft(&self) -> Result<RaftStatus, Error> {
        self.get("/v1/raft", &()).await
    }

    async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<T, Error> {
        self.call(get_request(&self.target(path, query))).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.call(json_request(Method::POST, &self.target(path, &()), body)).await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request<Bytes>) -> Result<T, Error> {
        read_json(self.send(request).await?)
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let response =
            self.servers.call(&request, self.retry_timeout).await.map_err(Error::Unreachable)?;
        if response.headers().contains_key(header::FROM_HISTORY) {
            (self.on_stale)(Staleness::NoControlLeader);
        } else if response.headers().contains_key(header::STALE) {
            (self.on_stale)(Staleness::NoShardLeader);
        }
        match self.detect_pending_upgrade(&response).await {
            Some(problem) => Err(Error::Refused(problem)),
            None => Ok(response),
        }
    }

    async fn call_idempotently<T: DeserializeOwned>(
        &self,
        request: Request<Bytes>,
    ) -> Result<T, Error> {
        self.call(self.with_idempotency_key(request)).await
    }

    /// Sends a write whose reply has no body.
    async fn send_idempotently(&self, request: Request<Bytes>) -> Result<(), Error> {
        error_for_status(self.send(self.with_idempotency_key(request)).await?).map(drop)
    }

    /// Adds a random idempotency key, so that the request takes effect once however often it is
    /// sent.
    fn with_idempotency_key(&self, mut request: Request<Bytes>) -> Request<Bytes> {
        let key = self.host.unique_name().parse().expect("it is hexadecimal");
        request.headers_mut().insert(header::IDEMPOTENCY_KEY, key);
        request
    }

    fn target(&self, path: &str, query: &impl Serialize) -> String {
        let parts = [
            serde_urlencoded::to_string(query),
            serde_urlencoded::to_string([("user.name", &self.user)]),
        ];
        let parts = parts.map(|part| part.expect("parameters are flat"));
        format!("{path}?{}", parts.join("&").trim_matches('&'))
    }
}

fn request(method: Method, target: &str, body: Bytes) -> Request<Bytes> {
    let request = Request::builder().method(method).uri(target);
    request.body(body).expect("targets are made of encoded parts")
}

fn get_request(target: &str) -> Request<Bytes> {
    request(Method::GET, target, Bytes::new())
}

/// Builds a request that has no server address yet. [`request_for_server`] adds one.
pub fn json_request(method: Method, target: &str, body: &impl Serialize) -> Request<Bytes> {
    encoded_request(method, target, serde_json::to_vec(body).expect("requests are plain data"))
}

fn encoded_request(method: Method, target: &str, body: Vec<u8>) -> Request<Bytes> {
    let mut request = request(method, target, body.into());
    let json = http::HeaderValue::from_static("application/json");
    request.headers_mut().insert(http::header::CONTENT_TYPE, json);
    request
}

/// Parses the body of a successful response. Any other response becomes an error.
pub fn read_json<T: DeserializeOwned>(response: Response<Bytes>) -> Result<T, Error> {
    serde_json::from_slice(error_for_status(response)?.body())
        .map_err(|error| Error::MalformedResponse(error.to_string()))
}

fn error_for_status(response: Response<Bytes>) -> Result<Response<Bytes>, Error> {
    if response.status().is_success() {
        return Ok(response);
    }
    Err(match serde_json::from_slice(response.body()) {
        Ok(problem) => Error::Refused(problem),
        Err(_) => {
            let body = quoted(&String::from_utf8_lossy(response.body()));
            Error::MalformedResponse(format!("{} {body}", response.status()))
        }
    })
}
