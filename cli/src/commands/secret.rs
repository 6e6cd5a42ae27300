//! `heddle secret`: sets, lists and deletes the secrets that tasks can be given.

use std::io::{self, IsTerminal, Read};

use anyhow::{Result, ensure};
use heddle_api::limits::SECRET_BYTES_MAX;
use heddle_api::{SecretId, SecretInfo, SecretReference};

use crate::cli::connection::{Connection, QueryFlags};
use crate::cli::exit::UsageError;
use crate::cli::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a secret, or replace its value. The value is read from stdin
    Set(Target),
    /// List your secrets and your groups'. Nothing shows their values
    List(QueryFlags),
    /// Delete a secret. Tasks that need it fail from now on
    Delete(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// NAME for your own secret, or @GROUP/NAME for one that a group shares. The admin may give USER/NAME
    #[arg(value_name = "NAME")]
    secret: String,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Set(target) => {
                let id = target.id()?;
                target.connection.client()?.set_secret(&id, read_value(&id)?).await?;
                output::note(format!("{id} is set"));
            }
            Self::List(flags) => {
                let row = |SecretInfo { owner, name, set_by, set_at }: &SecretInfo| {
                    [owner.to_string(), name.to_string(), set_by.to_string(), output::time(*set_at)]
                };
                flags.format.list(
                    &flags.connection.client()?.secrets().await?,
                    ["OWNER", "NAME", "SET BY", "SET AT"],
                    row,
                )?;
            }
            Self::Delete(target) => {
                let id = target.id()?;
                target.connection.client()?.delete_secret(&id).await?;
                output::note(format!("{id} is deleted"));
            }
        }
        Ok(())
    }
}

impl Target {
    fn id(&self) -> Result<SecretId> {
        // The error would quote the text, which may have a value in it.
        ensure!(
            !self.secret.contains('='),
            UsageError::new("give only the name: the value is read from stdin")
        );
        let id = match self.secret.contains('/') {
            true => self.secret.parse(),
            false => {
                self.secret.parse().map(|own: SecretReference| own.id_for(&self.connection.user()))
            }
        };
        Ok(id.map_err(UsageError::new)?)
    }
}

fn read_value(id: &SecretId) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    if io::stdin().is_terminal() {
        output::note(format!("type the value of {id}, which is not shown"));
        value = console::Term::stderr().read_secure_line()?.into();
    } else {
        io::stdin().take(SECRET_BYTES_MAX as u64 + 1).read_to_end(&mut value)?;
    }
    ensure!(!value.is_empty(), "stdin is empty, and a secret needs a value");
    ensure!(value.len() <= SECRET_BYTES_MAX, "a secret may have {} KiB", SECRET_BYTES_MAX >> 10);
    Ok(value)
}
