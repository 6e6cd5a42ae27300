//! `heddle admin token`

use anyhow::Result;
use heddle_api::{Holder, Revocation, TokenFilter, TokenId, TokenRequest};

use crate::cli::connection::Connection;
use crate::cli::exit::Misuse;
use crate::cli::output::{self, Format};
use crate::cli::values::whole_seconds;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token. It cannot be shown again
    Issue {
        /// A user's name, admin:NAME or agent:NODE
        holder: Holder,
        /// Groups that the holder has, beside those that the servers look up
        #[arg(long, value_name = "GROUP", value_delimiter = ',')]
        groups: Vec<String>,
        /// How long it lasts [default: 90d]
        #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
        lifetime: Option<u64>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the tokens that the cluster has issued, and that have not expired
    List {
        /// Only those of this user, admin:NAME or agent:NODE
        #[arg(long)]
        holder: Option<Holder>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        connection: Connection,
    },
    /// End a token now
    Revoke {
        /// As in the list
        #[arg(required_unless_present = "holder", conflicts_with = "holder")]
        id: Option<String>,
        /// All that this user, admin:NAME or agent:NODE has so far, also from `heddle admin secrets`
        #[arg(long)]
        holder: Option<Holder>,
        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub async fn execute(self) -> Result<()> {
        match self {
            Self::Issue { holder, groups, lifetime, format, connection } => {
                let request = TokenRequest { holder, groups, lifetime_seconds: lifetime };
                let issued = connection.client()?.issue_token(&request).await?;
                output::note(format!(
                    "token {} lasts until {}",
                    issued.id,
                    output::time(issued.expires_at)
                ));
                Ok(if format.json { output::json(&issued) } else { output::line(&issued.token) }?)
            }
            Self::List { holder, format, connection } => list(holder, format, connection).await,
            Self::Revoke { id, holder, connection } => {
                // Parsed here, since clap would repeat a token that was given by mistake.
                let revocation = match holder {
                    Some(holder) => Revocation::Holder(holder),
                    None => Revocation::Id(
                        id.unwrap_or_default().parse::<TokenId>().map_err(Misuse::new)?,
                    ),
                };
                connection.client()?.revoke(&revocation).await?;
                Ok(output::line("Revoked")?)
            }
        }
    }
}

async fn list(holder: Option<Holder>, format: Format, connection: Connection) -> Result<()> {
    let (client, mut tokens) = (connection.client()?, Vec::new());
    let mut filter = TokenFilter { holder, ..TokenFilter::default() };
    loop {
        let page = client.tokens(&filter).await?;
        tokens.extend(page.items);
        let Some(cursor) = page.next else { break };
        filter.cursor = Some(cursor.parse()?);
    }
    Ok(format.list(&tokens, ["ID", "HOLDER", "GROUPS", "ISSUED", "EXPIRES"], |token| {
        [
            token.id.to_string(),
            token.holder.to_string(),
            token.groups.join(", "),
            output::time(token.issued_at),
            if token.revoked { "REVOKED".into() } else { output::time(token.expires_at) },
        ]
    })?)
}
