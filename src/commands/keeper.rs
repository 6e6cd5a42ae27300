//! `heddle keeper`

use std::path::PathBuf;

use anyhow::Context;

use crate::cli::process;

#[derive(clap::Args)]
pub struct Arguments {
    /// The agent's data directory, as an absolute path
    #[arg(long)]
    data_dir: PathBuf,
}

impl Arguments {
    pub async fn execute(self) -> anyhow::Result<()> {
        process::start_logging();
        let kept = heddle_nodeagent::keeper::run(&self.data_dir).await;
        kept.with_context(|| format!("cannot keep the containers in {}", self.data_dir.display()))
    }
}
