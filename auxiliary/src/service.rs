//! What it takes to be a service.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use async_trait::async_trait;
use heddle_api::{ServiceName, Token};
use heddle_host::SharedHost;

use crate::tenants::Tenants;
use crate::{Daemon, Node, Notice, Topic};

/// A service's settings, from which it is made anew at each start.
#[async_trait]
pub trait Blueprint: Send + Sync {
    fn topics(&self) -> Vec<Topic> {
        Vec::new()
    }

    /// Prepares whatever the service or its daemon needs. The daemon may not be serving yet.
    async fn set_up(&self, context: &Context) -> Result<Arc<dyn Service>>;
}

/// One life of a service. An error, a panic or a missed deadline ends it, and another is set up.
///
/// No method may block its thread, which is the daemon's.
#[async_trait]
pub trait Service: Any + Send + Sync {
    /// Called once the daemon serves. Gives the address at which containers find the service.
    async fn start(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Its own work, which is polled until it has stopped, and ends only if it fails.
    async fn run(&self) -> anyhow::Error {
        std::future::pending().await
    }

    /// May give a note for the API to show.
    async fn check_health(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// To an application's start it may answer with an address for that application alone. An
    /// event that it fails on is not repeated.
    async fn on_event(&self, _: &Notice) -> Result<Option<String>> {
        Ok(None)
    }

    /// Called when the daemon stops in good order. A service that has failed is only dropped.
    async fn stop(&self) {}

    fn pid(&self) -> Option<u32> {
        None
    }
}

/// What a service has to work with.
#[derive(Clone)]
pub struct Context {
    pub name: ServiceName,
    pub daemon: Daemon,
    pub host: SharedHost,
    pub(crate) tenants: Arc<Tenants>,
    /// On an agent, from before any service starts.
    pub(crate) node: Arc<OnceLock<Arc<dyn Node>>>,
}

impl Context {
    /// The service's own, which outlasts restarts. Only the daemon's user can enter it.
    pub fn folder(&self) -> PathBuf {
        self.daemon.folder(self.name.as_str())
    }

    /// Whether `token` is genuine. An agent can tell from the start of the application's first
    /// container there until the application's end.
    pub fn vouches_for(&self, token: &Token) -> Option<bool> {
        Some(self.tenants.secret(token.container.application())?.vouches_for(token))
    }
}
