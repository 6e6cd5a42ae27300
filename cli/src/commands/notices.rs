//! `heddle notices`: lists the notices that have yet to arrive.

use anyhow::Result;
use heddle_api::PendingNotice;

use crate::cli::connection::QueryFlags;
use crate::cli::output;

pub async fn list(flags: QueryFlags) -> Result<()> {
    let row = |PendingNotice { notice, tries, next_try_at, error }: &PendingNotice| {
        let error = error.clone().unwrap_or("-".into());
        [
            notice.id.clone(),
            notice.user.to_string(),
            tries.to_string(),
            output::time(*next_try_at),
            error,
        ]
    };
    let notices = flags.connection.client()?.notices().await?;
    Ok(flags.format.list(&notices, ["ID", "USER", "TRIES", "NEXT TRY", "LAST ERROR"], row)?)
}
