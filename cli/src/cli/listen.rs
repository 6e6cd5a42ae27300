//! The flags that set where a daemon listens, and which callers it accepts.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use heddle_api::{BaseUrl, NodeName, parse_duration};
use heddle_host::{Credential, Listener, RealHost, SharedHost};
use heddle_http::{ConnectionLimiter, ListenerConfig, LocalUsers, Port};
use heddle_security::{AuditLog, Secrets};

use super::exit::UsageError;
use super::process;

#[derive(clap::Args)]
pub struct ListenFlags {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: String,

    /// The URL by which others reach this daemon [default: --listen, or for 0.0.0.0 the host's
    /// name]
    #[arg(long, value_name = "URL")]
    pub advertise: Option<BaseUrl>,

    /// Turn on TLS and authentication, with this daemon's folder from `heddle admin secrets`
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,

    /// Without --secrets, allow other Unix users, and an address other than loopback. Anyone who
    /// can reach the daemon can then run any command
    #[arg(long)]
    insecure: bool,

    /// Without --secrets, more host names by which a browser may reach this daemon, such as a load
    /// balancer's
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = super::values::host)]
    allowed_hosts: Vec<String>,

    /// How many connections clients may have open. Connections from other daemons do not count
    #[arg(long, value_name = "N", default_value_t = ListenerConfig::CONNECTIONS_DEFAULT as u32,
          value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_connections: u32,

    /// How many requests one user may have open at once
    #[arg(long, value_name = "N", default_value_t = ListenerConfig::REQUESTS_PER_USER_DEFAULT as u32,
          value_parser = clap::value_parser!(u32).range(1..))]
    max_requests_per_user: u32,

    /// How long a client may take to send a request's headers
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = header_timeout)]
    header_timeout: Duration,
}

/// A port that is bound, but not served yet.
pub struct BoundPort {
    /// Trusts the certificate authorities in `--secrets`.
    pub host: SharedHost,
    pub url: BaseUrl,
    pub listener: Box<dyn Listener>,
    pub rules: ListenerConfig,
}

fn header_timeout(text: &str) -> Result<Duration> {
    let timeout = parse_duration(text)?;
    ensure!((1..=3600).contains(&timeout.as_secs()), "it must be from 1s to 1h");
    Ok(timeout)
}

impl ListenFlags {
    /// Binds the port of a server, or with `node` the port of that node's agent. `peer_urls` are
    /// the servers that this daemon will call.
    pub async fn bind(&self, node: Option<&NodeName>, peer_urls: &[BaseUrl]) -> Result<BoundPort> {
        let Self { listen, advertise, .. } = self;
        let secrets =
            self.secrets.as_ref().map(|folder| Secrets::load(folder, node.cloned())).transpose()?;
        let is_secure = secrets.is_some();
        for url in peer_urls.iter().chain(advertise) {
            ensure!(
                is_secure || !url.is_secure(),
                UsageError::new(format!("{url} needs --secrets, or else http://"))
            );
            ensure!(
                !is_secure || url.is_secure(),
                UsageError::new(format!("with --secrets, {url} must start with https://"))
            );
        }
        let addresses = tokio::net::lookup_host(listen).await;
        let addresses: Vec<SocketAddr> = addresses
            .with_context(|| format!("--listen {listen} is not an address like 127.0.0.1:8088"))?
            .collect();
        ensure!(
            is_secure
                || self.insecure
                || addresses.iter().all(|address| address.ip().is_loopback()),
            UsageError::new(format!(
                "--listen {listen} is not a loopback address, and requests are not authenticated. \
                 Give --secrets, or on a network where everyone may run any command, --insecure"
            ))
        );
        let host = RealHost::with_trust_store(
            secrets.as_ref().map(Secrets::trust_store).unwrap_or_default(),
        );
        let listener = bind(&host, listen).await?;
        let name = match addresses.iter().any(|address| address.ip().is_unspecified()) {
            true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            false => listen.rsplit_once(':').map_or("", |(name, _)| name).to_owned(),
        };
        let default_url =
            || format!("{name}:{}", listener.port()).parse().context("give --advertise");
        let url = advertise.clone().map_or_else(default_url, Ok)?.with_tls(is_secure);
        let local_users = match is_secure || self.insecure {
            true => None,
            false => Some(local_users(&host, peer_urls).await),
        };
        let rules = ListenerConfig {
            secrets,
            local_users,
            allowed_hosts: self.allowed_hosts.clone(),
            connections_max: self.max_connections as usize,
            requests_per_user_max: self.max_requests_per_user as usize,
            header_timeout: self.header_timeout,
            workers: 2 * std::thread::available_parallelism().map_or(1, usize::from),
            ..ListenerConfig::default()
        };
        Ok(BoundPort { host, url, listener, rules })
    }
}

impl BoundPort {
    /// Allows the host names of `url` and of the bound URL in requests. Fails if the daemon's
    /// certificate is not valid for `url`.
    pub fn allow_url(&mut self, url: &BaseUrl) -> Result<()> {
        self.rules.allowed_hosts.extend([url, &self.url].map(|url| url.host().to_lowercase()));
        self.rules.secrets.iter().try_for_each(|secrets| secrets.check_name(url))
    }

    pub fn credential(&self) -> Credential {
        self.rules
            .secrets
            .as_ref()
            .map(|secrets| secrets.credential(self.host.clone()))
            .unwrap_or_default()
    }

    /// Call [`process::raise_open_files_limit`] first.
    pub fn into_port(self, data_directory: &Path) -> Result<Port> {
        let Self { listener, mut rules, .. } = self;
        let folder = data_directory.join("audit");
        rules.audit =
            AuditLog::open(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
        // A forwarded request needs a second descriptor, and databases and peers need the rest.
        let connections_max = process::open_files_max() / 4;
        if rules.connections_max > connections_max {
            tracing::info!("the limit on open files leaves room for {connections_max} connections");
            rules.connections_max = connections_max;
        }
        rules.kept_agent_connections_max = process::open_files_max() / 2;
        Ok(Port { listener, limiter: ConnectionLimiter::new(rules) })
    }
}

/// The Unix users that a daemon without secrets accepts. They include the users that run any of
/// `servers` on this machine.
pub async fn local_users(host: &SharedHost, servers: &[BaseUrl]) -> LocalUsers {
    let mut addresses = Vec::new();
    for url in servers {
        addresses.extend(tokio::net::lookup_host(url.authority()).await.into_iter().flatten());
    }
    addresses.retain(|address| address.ip().is_loopback());
    LocalUsers {
        host: host.clone(),
        own_uid: rustix::process::geteuid().as_raw(),
        servers: addresses,
    }
}

/// Reloads the secrets whenever they change, and never returns. `on_change` is called once the new
/// secrets are in use.
pub async fn reload_secrets_on_change(
    secrets: Option<&Secrets>,
    host: &SharedHost,
    on_change: impl Fn(),
) -> std::convert::Infallible {
    match secrets {
        Some(secrets) => secrets.reload_periodically(host, on_change).await,
        None => std::future::pending().await,
    }
}

pub async fn bind(host: &SharedHost, address: &str) -> Result<Box<dyn Listener>> {
    host.listen(address.to_owned()).await.with_context(|| format!("cannot listen on {address}"))
}
