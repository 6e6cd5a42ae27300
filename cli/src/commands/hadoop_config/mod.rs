//! `heddle hadoop-config`: writes a configuration folder with which Hadoop's programs use this
//! cluster.
//!
//! `settings` is the table of what is set and why. `sources` reads the user's own files, and
//! `file_system` looks for HDFS or S3 in them. `contents` merges the settings into those files,
//! `folder` writes the result, and `variables` says what to export.

mod contents;
mod file_system;
mod folder;
mod settings;
mod sources;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heddle_api::{BaseUrl, ClusterName, ServerRole, Status};
use heddle_host::hadoop_jar;
use serde_json::json;

use self::folder::{File, Folder};
use self::settings::Facts;
use crate::cli::connection::QueryFlags;
use crate::cli::exit::UsageError;
use crate::cli::output;

const CA_FILE: &str = "heddle-ca.crt";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to write, or to refresh
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// A folder of your own configuration to start from. Repeat it for several [default:
    /// $HADOOP_CONF_DIR, $YARN_CONF_DIR and $SPARK_CONF_DIR]
    #[arg(long, value_name = "DIR")]
    from: Vec<PathBuf>,

    /// heddle-hadoop.jar [default: $HEDDLE_HADOOP_JAR, or else the jar that came with this binary]
    #[arg(long, value_name = "FILE")]
    jar: Option<PathBuf>,

    #[command(flatten)]
    flags: QueryFlags,
}

impl Arguments {
    pub async fn execute(self) -> Result<()> {
        let connection = &self.flags.connection;
        let folder = Folder::open(&self.folder)?;
        let path = class_path_entry(folder.path()).map_err(UsageError::new)?;
        let sources = sources::choose(&self.from, &folder)?;
        let jar = hadoop_jar::find(self.jar.as_deref())?;
        let status = connection.client()?.status().await?;

        let is_secure = connection.urls().iter().any(BaseUrl::is_secure);
        let ca = connection.ca().filter(|_| is_secure);
        let mut files = sources::read(&sources, folder.path())?;
        let ca_path = ca.map(|_| format!("{path}/{CA_FILE}"));
        let facts = facts(&status, connection.urls(), ca_path, &files)?;
        contents::add_settings(&mut files, &settings::table(&facts))?;
        contents::pin_variables_in_scripts(&mut files, path);
        files.insert(hadoop_jar::FILE_NAME.into(), File::read(&jar)?);
        if let Some(ca) = ca {
            files.insert(CA_FILE.into(), File::read(ca)?);
        }
        if let Some(token) = connection.token()? {
            refuse_token(&files, &token)?;
        }
        folder.write(&files, &sources)?;

        let mut variables = variables::exports(path)?;
        // The jar reads the token as the CLI does, and a program may run in another folder.
        if let Some(file) = connection.token_file().filter(|_| is_secure) {
            let file = std::path::absolute(file)?;
            let file = file.to_str().context("the path of the token's file is not UTF-8")?;
            variables.insert("HEDDLE_TOKEN_FILE", file.into());
        }
        let origins = sources.iter().map(|source| format!(", from {}", source.display()));
        output::note(format!("wrote {path}{}", String::from_iter(origins)));
        if self.flags.format.json {
            let files = Vec::from_iter(files.keys());
            return Ok(output::json(&json!({ "folder": path, "files": files, "env": variables }))?);
        }
        Ok(output::unescaped(&variables::as_script(&variables))?)
    }
}

/// Java's class paths cannot escape their separator, and Hadoop expands `${…}` in a property.
fn class_path_entry(folder: &Path) -> Result<&str> {
    let text = folder.to_str().context("the folder's path is not UTF-8")?;
    ensure!(
        !text.contains(':') && !text.contains("${") && !text.contains(char::is_control),
        "{text} cannot be on a class path, since it has \":\", \"${{\" or a control character"
    );
    Ok(text)
}

fn facts(
    status: &Status,
    given_urls: &[BaseUrl],
    ca: Option<String>,
    own_files: &BTreeMap<String, File>,
) -> Result<Facts> {
    let members = status.replicas.iter().filter(|member| member.role == ServerRole::Control);
    let members = Vec::from_iter(members.map(|member| &member.url));
    // The given URLs come first. They may be a load balancer's, or that of `heddle dev`, which
    // stays the same while its servers' ports change.
    let mut servers = Vec::new();
    for url in given_urls.iter().chain(members.iter().copied()) {
        if !servers.contains(url) {
            servers.push(url.clone());
        }
    }
    let is_on_a_server = |url: &&BaseUrl| members.iter().any(|member| member.host() == url.host());
    let page_server = servers.iter().find(is_on_a_server).context("the cluster is not founded")?;
    let name = status.cluster_name.as_ref();
    Ok(Facts {
        cluster_name: name.map_or(ClusterName::HADOOP_DEFAULT, ClusterName::as_str).into(),
        page_server: page_server.authority(),
        web_address: servers[0].authority(),
        hadoop_home: std::env::var("HADOOP_HOME").ok().filter(|home| home.starts_with('/')),
        has_shared_file_system: file_system::is_shared(own_files),
        servers,
        ca,
    })
}

fn refuse_token(files: &BTreeMap<String, File>, token: &str) -> Result<()> {
    for (name, file) in files {
        ensure!(
            !file.bytes.windows(token.len()).any(|window| window == token.as_bytes()),
            "your {name} holds your token, and frameworks send this folder to the nodes: keep the \
             token outside the folders that --from names"
        );
    }
    Ok(())
}
