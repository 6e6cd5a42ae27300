//! Users' writes to the timeline, and who may make them.

use heddle_api::{ApplicationId, Code, Token, UserName};
use heddle_raft::QUOTA_FORMAT;
use heddle_statemachine::Caller;
use heddle_storage::timeline::{AccessInfo, GetAccessInfo, Put, TimelineWrite, WriteRefusal};

use crate::access::container_ended_error;
use crate::lookup::unknown_application;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server};

/// How long a token stays valid after its container has ended, since the container's last writes
/// may arrive late.
const TOKEN_GRACE_MS: u64 = 10 * 60 * 1000;

/// Who writes to an application's timeline.
pub enum WriterIdentity<'a> {
    Container(&'a Token),
    User(&'a Caller),
}

#[derive(PartialEq)]
pub enum WriteTarget {
    Entities,
    Domain,
}

/// Checks that `writer` may write to `id`, and that there is space. Returns the application's
/// owner. With `is_last_try`, the leader confirms that an unknown application does not exist.
pub async fn authorize(
    server: &Server,
    id: ApplicationId,
    writer: WriterIdentity<'_>,
    target: WriteTarget,
    is_last_try: bool,
) -> Result<UserName> {
    let container =
        if let WriterIdentity::Container(token) = writer { Some(token.container) } else { None };
    let access =
        read_access_info(server, GetAccessInfo { application: id, container }, is_last_try).await?;
    match writer {
        WriterIdentity::Container(token) => check_token(token, id, &access, server.replica.now())?,
        WriterIdentity::User(caller) if caller.user == access.owner => {}
        WriterIdentity::User(caller)
            if target == WriteTarget::Entities && is_domain_writer(server, id, caller).await? => {}
        WriterIdentity::User(_) => {
            let owner = access.owner;
            let detail = match target {
                WriteTarget::Entities => format!(
                    "only {owner}, its containers and its domains' writers may write to {id}"
                ),
                WriteTarget::Domain => {
                    format!("only {owner} and its containers may set a domain of {id}")
                }
            };
            return Err(Error::new(Code::Forbidden, detail));
        }
    }
    server.check_timeline_space(id, &access).await?;
    Ok(access.owner)
}

/// Asks the shard's leader, so that a change of a domain holds as soon as it is acknowledged.
async fn is_domain_writer(server: &Server, id: ApplicationId, caller: &Caller) -> Result<bool> {
    let query = GetAccessInfo { application: id, container: None };
    let access = ShardReader::new(server, false).query(id, query).await?;
    match access.and_then(|access| access.domains) {
        Some(domains) => Ok(domains.writers.admits(&server.with_groups(caller.clone()).await?)),
        None => Ok(false),
    }
}

/// Returns at once. The write is committed in the background.
pub fn enqueue(server: &Server, put: Put) -> Result<()> {
    let shard = server.shards.shard_of(put.application)?;
    let put = server.shards.in_current_format(put)?;
    server.backlog.push(shard, put, server.replica.local_shards().pending_write_guard())
}

/// Returns when the write is committed, after the application's earlier asynchronous writes.
pub async fn commit(server: &Server, put: Put) -> Result<()> {
    let shard = server.shards.shard_of(put.application)?;
    let put = server.shards.in_current_format(put)?;
    server.backlog.catch_up(shard, put.application).await?;
    let outcome = server.shards.write(shard, &TimelineWrite::Entities(vec![put])).await?;
    match &outcome.refusals[..] {
        [] => Ok(()),
        [WriteRefusal::UnknownApplication(id), ..] => Err(unknown_application(*id)),
        [first, ..] => {
            let detail =
                format!("{first}. All but {} of the entities were written", outcome.refusals.len());
            Err(Error::new(Code::EntityFull, detail))
        }
    }
}

/// Deletes all that users and containers have written about an application. The application's
/// history stays.
pub async fn erase(server: &Server, caller: &Caller, id: ApplicationId) -> Result<()> {
    let AccessInfo { owner, .. } =
        read_access_info(server, GetAccessInfo { application: id, container: None }, true).await?;
    if !caller.admin && caller.user != owner {
        let detail = format!("only {owner} and the admin may delete the timeline of {id}");
        return Err(Error::new(Code::Forbidden, detail));
    }
    let shard = server.shards.shard_of(id)?;
    server.backlog.catch_up(shard, id).await?;
    server.replica.switch_format(QUOTA_FORMAT).await?;
    server.replica.until_topology(|topology| topology.format >= QUOTA_FORMAT).await;
    server.shards.write(shard, &TimelineWrite::erase(id)).await.map(drop)
}

fn check_token(token: &Token, id: ApplicationId, access: &AccessInfo, now: u64) -> Result<()> {
    let (container, own) = (token.container, token.container.application());
    if own != id {
        let detail = format!("the token of {container} speaks only for {own}");
        Err(Error::new(Code::Forbidden, detail))
    } else if !access.secret.verify_token(token) {
        Err(Error::new(Code::InvalidToken, "this cluster did not make that token"))
    } else if access.ended_at.is_some_and(|at| now > at + TOKEN_GRACE_MS) {
        Err(container_ended_error(container))
    } else {
        Ok(())
    }
}

/// The shard has all that is needed to authorize a write, so writes continue without a control
/// leader. The control state is read only to see whether an application that the shard lacks is
/// about to be published.
async fn read_access_info(
    server: &Server,
    query: GetAccessInfo,
    is_last_try: bool,
) -> Result<AccessInfo> {
    let id = query.application;
    if let Some(access) = ShardReader::new(server, true).query(id, query.clone()).await? {
        return Ok(access);
    }
    if is_last_try {
        server.replica.read().await?;
    }
    ShardReader::new(server, false).query_when_published(id, query).await
}
