//! The flags of every command that talks to a cluster.

use std::sync::Once;

use heddle_api::client::Client;
use heddle_api::{BaseUrl, UserName};
use heddle_host::RealHost;

use super::{output, process};

/// Many elections' worth, and short enough that a cluster with no quorum is soon reported.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// Any replica, or several joined by commas. The others are learned from it
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:8088"
    )]
    server: Vec<BaseUrl>,

    /// Who to act as [default: your login name]
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
}

impl Connection {
    pub fn client(&self) -> anyhow::Result<Client> {
        anyhow::ensure!(!self.server.is_empty(), "--server needs a URL");
        let client = Client::new(RealHost::shared(), self.server.clone());
        Ok(client.with_user(self.user()).with_patience(PATIENCE).with_stale_notice(note_staleness))
    }

    pub fn user(&self) -> UserName {
        self.user.clone().unwrap_or_else(process::own_user)
    }
}

fn note_staleness() {
    static NOTED: Once = Once::new();
    NOTED.call_once(|| output::note("a shard has no leader, so this may lack the latest writes"));
}
