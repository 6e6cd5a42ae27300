//! [`Server`], the handle that every use case takes, and the server's background loops.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use heddle_api::Code;
use heddle_host::{KeyedSemaphores, SharedHost, Transport, first_to_end};
use heddle_raft::{Disks, Replica, ServerFault};
use heddle_security::{Kerberos, Secrets};
use heddle_statemachine::Caller;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::files::{FileService, FileStoreSettings, clean_up_files, repair_files};
use crate::leader::{LeaderState, lead_whenever_elected};
use crate::logs::{LogService, remove_expired_objects, report_log_health};
use crate::notices::NoticePoster;
use crate::pages::PageProxy;
use crate::shards::{ShardRouter, expire_old_data, migrate_shards};
use crate::timeline::Backlog;
use crate::timeline::backlog::commit_backlog;
use crate::{Accounts, Error, Result, ServerSettings};
use heddle_host::request_scope;

/// The most threads that run blocking lookups at once, such as of a user's groups.
const LOOKUPS_MAX: usize = 16;

/// What a server takes from the machine that it runs on, besides its disks.
pub struct ServerEnvironment {
    pub host: SharedHost,
    pub accounts: Accounts,
    pub secrets: Option<Secrets>,
    pub kerberos: Option<Kerberos>,
    pub files: FileStoreSettings,
    pub post_notice: NoticePoster,
    /// The most threads that work on clients' requests at once.
    pub workers: usize,
}

/// A handle to a running server. Cloning it is cheap.
#[derive(Clone)]
pub struct Server(Arc<ServerInner>);

pub struct ServerInner {
    pub replica: Replica,
    pub shards: ShardRouter,
    pub host: SharedHost,
    pub transport: Transport,
    pub accounts: Accounts,
    /// `Some` in a secure cluster.
    pub secrets: Option<Secrets>,
    pub kerberos: Option<Kerberos>,
    pub backlog: Backlog,
    pub pages: Option<PageProxy>,
    pub(crate) settings: ServerSettings,
    pub(crate) logs: LogService,
    pub(crate) files: FileService,
    pub(crate) post_notice: NoticePoster,
    /// `Some` while this server leads.
    pub(crate) leader: Mutex<Option<Arc<LeaderState>>>,
    worker_permits: Arc<Semaphore>,
    account_worker_permits: KeyedSemaphores<Arc<str>>,
    lookup_permits: Arc<Semaphore>,
}

/// The compiler would derive `Send` and `Sync` by itself, but it would walk every type inside a
/// replica again for each HTTP handler, which is a third of the handlers' compile time.
#[expect(unsafe_code)]
const _: () = {
    // SAFETY: `check_fields` compiles only while every field is `Send`.
    unsafe impl Send for ServerInner {}
    // SAFETY: `check_fields` compiles only while every field is `Sync`.
    unsafe impl Sync for ServerInner {}

    fn check_fields(shared: ServerInner) -> impl Send + Sync {
        let ServerInner {
            replica,
            shards,
            host,
            transport,
            accounts,
            secrets,
            kerberos,
            backlog,
            pages,
            settings,
            logs,
            files,
            post_notice,
            leader,
            worker_permits: workers,
            account_worker_permits: account_workers,
            lookup_permits: lookups,
        } = shared;
        let public = (replica, shards, host, transport, accounts, secrets, kerberos, backlog);
        (
            public,
            pages,
            settings,
            logs,
            files,
            post_notice,
            leader,
            workers,
            account_workers,
            lookups,
        )
    }
    let _ = check_fields;
};

impl Deref for Server {
    type Target = ServerInner;

    fn deref(&self) -> &ServerInner {
        &self.0
    }
}

impl Server {
    /// Opens the disks. The server takes part in the cluster while the returned future is polled,
    /// and the process should end when that future does.
    pub async fn open(
        settings: ServerSettings,
        disks: Disks,
        environment: ServerEnvironment,
    ) -> Result<(Self, impl Future<Output = ServerFault>), ServerFault> {
        let ServerEnvironment { host, accounts, secrets, kerberos, files, post_notice, workers } =
            environment;
        let file_disk = disks.files.clone();
        let (replica, consensus) =
            Replica::open(host.clone(), settings.replica.clone(), disks).await?;
        let peers = Transport::new(host.clone()).with_credential(replica.credential());
        let server = Self(Arc::new(ServerInner {
            shards: ShardRouter::new(replica.clone()),
            transport: Transport::new(host.clone()),
            backlog: Backlog::default(),
            pages: settings.pages.clone().map(PageProxy::new),
            leader: Mutex::default(),
            worker_permits: Arc::new(Semaphore::new(workers)),
            account_worker_permits: KeyedSemaphores::new(workers),
            lookup_permits: Arc::new(Semaphore::new(LOOKUPS_MAX)),
            replica,
            host,
            accounts,
            secrets,
            kerberos,
            settings,
            logs: LogService::new(),
            post_notice,
            files: FileService::new(files, file_disk, peers),
        }));
        Ok((server.clone(), server.run(consensus.boxed())))
    }

    async fn run(self, consensus: impl Future<Output = ServerFault> + Send) -> ServerFault {
        let loops = first_to_end([
            lead_whenever_elected(&self).boxed(),
            commit_backlog(self.clone()).boxed(),
            expire_old_data(&self.shards).boxed(),
            migrate_shards(&self.shards).boxed(),
            remove_expired_objects(self.clone()).boxed(),
            report_log_health(&self).boxed(),
            repair_files(&self).boxed(),
            clean_up_files(&self).boxed(),
            self.settings.warn_of_ignored_flags(&self.replica).boxed(),
        ]);
        first_to_end([consensus.boxed(), loops.map(|never| match never {}).boxed()]).await
    }

    /// Runs CPU-heavy work on another thread. Few such jobs run at once, so that Raft always finds
    /// a thread and a core. An account's further jobs wait behind its own, so that another account's
    /// job waits for only a few.
    pub async fn unblock<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let semaphore = request_scope::account().map(|it| self.account_worker_permits.of(it));
        let _permit = OptionFuture::from(semaphore.map(Semaphore::acquire_owned)).await;
        self.with_permit(&self.worker_permits, work).await
    }

    /// Runs blocking work that may wait for another machine.
    pub async fn unblock_lookup<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.with_permit(&self.lookup_permits, work).await
    }

    async fn with_permit<T: Send + 'static>(
        &self,
        permits: &Arc<Semaphore>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        // The work holds the permit, since the work goes on even if the request is dropped.
        let permit = permits.clone().acquire_owned().await;
        self.host.unblock(move || (work(), permit).0).await
    }

    /// Adds the caller's groups that this machine knows of.
    pub async fn with_groups(&self, mut caller: Caller) -> Result<Caller> {
        let (server, user) = (self.clone(), caller.user.clone());
        let groups = self.unblock_lookup(move || (server.accounts.groups_of)(&user)).await;
        let mut groups = groups.map_err(|cause| Error::new(Code::Internal, cause))?;
        groups.retain(|group| !caller.groups.contains(group));
        caller.groups.extend(groups);
        Ok(caller)
    }

    pub fn require_secrets(&self) -> Result<&Secrets> {
        let no_secrets =
            || Error::new(Code::Conflict, "this server has no --secrets, and so no authentication");
        self.secrets.as_ref().ok_or_else(no_secrets)
    }

    pub(crate) fn leader_state(&self) -> Result<Arc<LeaderState>> {
        self.leader.lock().clone().ok_or_else(Error::no_leader)
    }
}
