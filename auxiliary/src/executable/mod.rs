//! A service that is a program of its own. docs/reference/auxiliary-services.md has the protocol.

mod log;
mod process;
mod sandbox;
mod socket;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use heddle_api::ServiceName;
use heddle_files::{Client, install};
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use self::process::ServiceProcess;
pub(crate) use self::socket::SocketKind;
use self::socket::{ErrorReply, SOCKET_VARIABLE, ServiceSocket};
use crate::{
    AuxiliaryEvent, EventDelivery, Service, ServiceContext, ServiceFactory, StartReply, Topic,
};

/// The `PATH` for programs, which inherit no environment from their daemon.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LISTEN_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct ExecutableFactory {
    pub source: ProgramSource,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub topics: Vec<Topic>,
    pub settings: toml::Table,
    /// With `None`, the program gets no calls, and counts as healthy for as long as it runs.
    pub socket: Option<SocketKind>,
    /// If true, the program can neither follow users' links nor write outside its folder.
    pub is_sandboxed: bool,
    /// If true, the program runs to completion as the set-up, and nothing is left running.
    pub once: bool,
}

pub(crate) enum ProgramSource {
    Path(PathBuf),
    Url { url: String, sha256: String },
}

struct ExecutableService {
    name: ServiceName,
    process: ServiceProcess,
    socket: Option<ServiceSocket>,
}

struct CompletedService;

impl Service for CompletedService {}

#[async_trait]
impl ServiceFactory for ExecutableFactory {
    fn topics(&self) -> Vec<Topic> {
        self.topics.clone()
    }

    async fn set_up(&self, context: &ServiceContext) -> Result<Arc<dyn Service>> {
        let (folder, program) = (context.folder(), self.resolve_program(context).await?);
        let mut command = Command::new(&program);
        command.args(&self.args).env_clear().env("PATH", PATH).env("HOME", &folder).envs(&self.env);
        command.stdin(Stdio::null());
        let socket = match self.socket {
            Some(SocketKind::Path) => Some(ServiceSocket::in_folder(&folder, &mut command)?),
            Some(SocketKind::StandardInput) => Some(ServiceSocket::on_stdin(&mut command).await?),
            None => None,
        };
        if self.is_sandboxed {
            sandbox::apply(&mut command, &context.daemon.data_directory, &folder)?;
        }
        let process = ServiceProcess::spawn(command, &folder).with_context(|| {
            let requirement = if self.is_sandboxed { sandbox::REQUIREMENT } else { "" };
            format!("cannot run {}{requirement}", program.display())
        })?;

        if self.once {
            return process.wait_for_success().await.map(|()| Arc::new(CompletedService) as _);
        }
        if let Some(socket) = &socket {
            process.race_with_exit(self.send_setup(socket, context)).await?;
        }
        Ok(Arc::new(ExecutableService { name: context.name.clone(), process, socket }))
    }
}

impl ExecutableFactory {
    async fn resolve_program(&self, context: &ServiceContext) -> Result<PathBuf> {
        match &self.source {
            ProgramSource::Path(path) => Ok(path.clone()),
            ProgramSource::Url { url, sha256 } => {
                let path = context.folder().join("program");
                install(&Client::new(context.host.clone()), url, sha256, &path).await?;
                Ok(path)
            }
        }
    }

    async fn send_setup(&self, socket: &ServiceSocket, context: &ServiceContext) -> Result<()> {
        timeout(LISTEN_TIMEOUT, socket.wait_until_bound()).await.ok().with_context(|| {
            format!(
                "it did not listen on ${SOCKET_VARIABLE} within {LISTEN_TIMEOUT:?}. If it is not \
                 meant to, give it http = false"
            )
        })?;
        let body =
            json!({ "name": context.name, "daemon": context.daemon, "settings": self.settings });
        socket.post("/setup", &body).await.map(drop)
    }
}

#[async_trait]
impl Service for ExecutableService {
    async fn start(&self) -> Result<StartReply> {
        let Some(socket) = &self.socket else { return Ok(StartReply::default()) };
        let reply = self.process.race_with_exit(socket.post("/start", &json!({}))).await?;
        Ok(StartReply { address: reply.address, metadata: reply.metadata })
    }

    async fn run(&self) -> anyhow::Error {
        self.process.wait_for_exit().await
    }

    async fn check_health(&self) -> Result<Option<String>> {
        let Some(socket) = &self.socket else { return Ok(None) };
        Ok(self.process.race_with_exit(socket.get("/health")).await?.note)
    }

    async fn on_event(&self, notice: &EventDelivery) -> Result<Option<String>> {
        let Some(socket) = &self.socket else { return Ok(None) };
        let mut body = serde_json::to_value(notice)?;
        if let AuxiliaryEvent::ApplicationStarted { service_data, .. } = &*notice.event
            && let Some(own) = service_data.get(&self.name)
        {
            body["service_data"] = own.to_string().into();
        }
        if let AuxiliaryEvent::CredentialsAdded { credentials, .. } = &*notice.event {
            body["credentials"] = credentials.to_string().into();
        }
        let is_refusal = |declined: &ErrorReply| declined.status.is_client_error();
        let call = async {
            match socket.post("/events", &body).await {
                Err(error) if error.downcast_ref().is_some_and(is_refusal) => {
                    tracing::warn!(
                        "the service {} refused {}: {error}",
                        self.name,
                        json!(notice.event)
                    );
                    Ok(None)
                }
                reply => Ok(reply?.address),
            }
        };
        self.process.race_with_exit(call).await
    }

    async fn stop(&self) {
        self.process.signal(Signal::TERM);
        self.process.wait_for_exit().await;
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.pid)
    }
}
