//! Stores users' secrets, and puts their values into the programs that go to the nodes.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use heddle_api::agent::Program;
use heddle_api::limits::SECRET_BYTES_MAX;
use heddle_api::{Base64, Page, PageQuery, SecretId, SecretInfo, within};
use heddle_statemachine::{Caller, Command, Idempotency, State, StoredSecret};

use crate::idempotency::RequestKey;
use crate::page::page;
use crate::sealing::{PrivateFields, Sealer, protect, reveal};
use crate::{Error, Result, Server};

/// A secret without a `value` is deleted.
pub async fn set(
    server: &Server,
    caller: Caller,
    key: &RequestKey,
    secret: SecretId,
    value: Option<Base64>,
) -> Result<()> {
    within(
        "the bytes of a secret",
        value.as_ref().map_or(1, |it| it.0.len()),
        1..=SECRET_BYTES_MAX,
    )?;
    let sealer = Sealer::of(server).await?;
    // The request's digest is stored, and one of the value would let a reader of the disk test guesses.
    let idempotency =
        Idempotency { raw_request: None, ..key.idempotency(&caller, &(&secret, value.is_some())) };
    let value = value.map(|value| protect(sealer.as_ref(), &purpose(&secret), &value.0));
    server
        .replica
        .propose_idempotent(Command::SetSecret { secret, caller, value }, idempotency)
        .await?;
    Ok(())
}

/// Lists the secrets that the caller may use, or for the admin all of them.
pub fn list(state: &State, caller: &Caller, query: PageQuery) -> Result<Page<SecretInfo>> {
    let after = query
        .cursor
        .map(|cursor| cursor.parse::<SecretId>())
        .transpose()?
        .map_or(Unbounded, Excluded);
    let secrets = state
        .secrets((after, Unbounded))
        .filter(|it| caller.admin || it.id.owner.includes(&caller.user, &caller.groups));
    let show = |StoredSecret { id, set_by, set_at, .. }: &StoredSecret| {
        Some(SecretInfo {
            owner: id.owner.clone(),
            name: id.name.clone(),
            set_by: set_by.clone(),
            set_at: *set_at,
        })
    };
    page(secrets, query.limit, |secret| secret.id.to_string(), show)
}

/// Opens what is sealed of a program, and adds the values of its secrets. `groups` are its owner's.
pub(crate) fn complete_program(
    server: &Server,
    state: &State,
    program: &mut Program,
    groups: &[String],
) -> Result<()> {
    if program.launch.sealed.is_none() && program.launch.secrets.is_empty() {
        return Ok(());
    }
    let launch = Arc::make_mut(&mut program.launch);
    PrivateFields::from(&mut *launch).open(server, state, &program.user)?;
    for used in std::mem::take(&mut launch.secrets) {
        let StoredSecret { id, value, .. } =
            state.usable_secret(&used.secret, &program.user, groups)?;
        let value = reveal(server, state, &purpose(id), value)?;
        if let Some(name) = used.variable() {
            let text = as_variable(&value).ok_or_else(|| {
                Error::invalid(format!("the secret {id} is not text, so it can only be a file"))
            })?;
            launch.env.insert(name.into(), text.into());
        }
        program.secret_files.extend(used.file.map(|path| (path, Base64(value))));
    }
    Ok(())
}

/// Returns a secret's value as a variable would have it, or `None` if it is not text.
pub(crate) fn reveal_text(
    server: &Server,
    state: &State,
    secret: &StoredSecret,
) -> Result<Option<String>> {
    let value = reveal(server, state, &purpose(&secret.id), &secret.value)?;
    Ok(as_variable(&value).map(String::from))
}

/// Leaves out the byte order mark and the last line break that an editor or `echo` adds.
fn as_variable(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value)
        .ok()
        .filter(|text| !text.contains('\0'))?
        .trim_start_matches('\u{feff}');
    Some(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text))
}

fn purpose(secret: &SecretId) -> String {
    format!("the secret {secret}")
}
