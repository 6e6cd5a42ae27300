//! The flags that say where a daemon listens.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use heddle_api::BaseUrl;
use heddle_host::{Listener, SharedHost};

#[derive(clap::Args)]
pub struct Listen {
    /// The address to serve HTTP on
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,

    /// The URL by which others reach this daemon, if not the obvious one
    #[arg(long, value_name = "URL")]
    pub advertise: Option<BaseUrl>,

    /// Allow an address other than loopback. Anyone who can reach it can run any command
    #[arg(long)]
    insecure: bool,
}

impl Listen {
    /// The listener, and its URL.
    pub async fn bind(&self, host: &SharedHost) -> Result<(Box<dyn Listener>, BaseUrl)> {
        let Self { listen, advertise, insecure } = self;
        let addresses = tokio::net::lookup_host(listen).await;
        let addresses: Vec<SocketAddr> = addresses
            .with_context(|| format!("--listen {listen} is not an address like 127.0.0.1:8088"))?
            .collect();
        ensure!(
            *insecure || addresses.iter().all(|address| address.ip().is_loopback()),
            "--listen {listen} is not a loopback address, and requests are not authenticated. On \
             a network where everyone may run any command, add --insecure"
        );
        let listener = bind(host, listen).await?;
        let name = match addresses.iter().any(|address| address.ip().is_unspecified()) {
            true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            false => listen.rsplit_once(':').map_or("", |(name, _)| name).to_owned(),
        };
        let obvious = || format!("{name}:{}", listener.port()).parse().context("give --advertise");
        let url = advertise.clone().map_or_else(obvious, Ok)?;
        Ok((listener, url))
    }
}

pub async fn bind(host: &SharedHost, address: &str) -> Result<Box<dyn Listener>> {
    host.listen(address.to_owned()).await.with_context(|| format!("cannot listen on {address}"))
}
