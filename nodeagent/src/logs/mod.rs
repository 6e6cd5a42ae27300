//! Containers' logs: written and kept small by the keeper, and read by the agent.
//!
//! An offset counts from the first byte that a log ever had, whatever has been dropped since. What
//! comes through a container's stdout and stderr is rotated, and the older part's name holds its
//! offsets. A file that a container writes itself cannot be taken from under it, so its head
//! becomes a hole.

mod folder;
mod reader;
mod trim;
mod writer;

use std::ops::Range;

pub use folder::LogFolder;
pub use reader::{Log, LogPiece};
pub use trim::{FILES_MAX, Trimmed, fair_share, folder_bytes_max, trim};
pub use writer::Writer;

/// `stdout.bytes-100-200`
fn rotated_name(log: &str, offsets: &Range<u64>) -> String {
    format!("{log}.bytes-{}-{}", offsets.start, offsets.end)
}

fn parse_rotated_name(name: &str) -> Option<(&str, Range<u64>)> {
    let (log, offsets) = name.rsplit_once(".bytes-")?;
    let (start, end) = offsets.split_once('-')?;
    // As a file's offsets are signed, adding one to these cannot overflow.
    let offset = |text: &str| u64::try_from(text.parse::<i64>().ok()?).ok();
    Some((log, offset(start)?..offset(end)?)).filter(|(_, offsets)| !offsets.is_empty())
}
