//! Seals the cursor of a list that has items which the caller may not see.
//!
//! A cursor is the position at which a scan stopped, and a position has the names or the id of an
//! item, whoever owns the item.

use heddle_api::quoted;
use heddle_codec::FIRST_FORMAT;
use heddle_statemachine::Viewer;

use crate::{Error, Result, Server};

/// No plain cursor begins with this.
const SEALED_PREFIX: char = '~';

/// Returns the cursor that `viewer` gets for `position`. It is good only for the same `list`.
pub fn seal(server: &Server, viewer: &Viewer, list: &str, position: String) -> String {
    // The next request may reach a server of the first format, which cannot open a cursor.
    let must_seal = *viewer != Viewer::All && server.replica.topology().format > FIRST_FORMAT;
    match server.secrets.as_ref().filter(|_| must_seal) {
        Some(secrets) => format!("{SEALED_PREFIX}{}", secrets.keys().seal(list, &position)),
        None => position,
    }
}

/// Returns the position in `cursor`, which may be sealed or plain.
pub fn open(server: &Server, list: &str, cursor: String) -> Result<String> {
    let Some(sealed) = cursor.strip_prefix(SEALED_PREFIX) else { return Ok(cursor) };
    server.secrets.as_ref().and_then(|secrets| secrets.keys().open(list, sealed)).ok_or_else(|| {
        Error::invalid(format!(
            "{} is not a cursor of this list: start from the first page",
            quoted(&cursor)
        ))
    })
}
