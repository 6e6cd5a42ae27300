//! The keeper's notes on a container: a line of JSON when it starts, and one when it has ended.
//!
//! They let a later agent or keeper find out what happened. They are not synced. If the machine
//! goes down before the leader has heard of an exit, the container counts as lost.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use heddle_api::agent::Exit;
use heddle_api::{ContainerId, ExitStatus};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::line_of;
use super::processes::{Pid, Process, Table, boot_id};
use crate::folders::Folder;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    /// Together these name one process, where the id alone may be reused.
    Started {
        pid: Pid,
        start_ticks: u64,
        boot: String,
    },
    Ended(Exit),
}

pub fn note_start(folder: &Folder, pid: Pid) {
    if let Some(Process { start_ticks, .. }) = Process::read(pid) {
        append(folder, &Note::Started { pid, start_ticks, boot: boot_id().to_owned() });
    }
}

pub fn note_exit(folder: &Folder, exit: &Exit) {
    append(folder, &Note::Ended(exit.clone()));
}

fn append(folder: &Folder, note: &Note) {
    let file = File::options().create(true).append(true).open(folder.status());
    if let Err(error) = file.and_then(|mut file| file.write_all(&line_of(note))) {
        tracing::warn!("cannot write {}: {error}", folder.status().display());
    }
}

/// The end of a container that is not this keeper's child. If it outlived its own keeper, nobody
/// can learn its status any more, so it is killed and counts as lost.
pub fn recover(folder: &Folder, id: ContainerId) -> Exit {
    let notes = fs::read_to_string(folder.status()).unwrap_or_default();
    let last = notes.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    let why = match last {
        Some(Note::Ended(exit)) => return exit,
        Some(Note::Started { pid, start_ticks, boot }) if boot == boot_id() => {
            kill_leftovers(pid, start_ticks);
            "its keeper died"
        }
        Some(Note::Started { .. }) => "its machine restarted",
        None => "its agent or keeper stopped as it was about to start",
    };
    Exit::new(id, ExitStatus::LOST, why)
}

/// The first process goes last. While it lives, whatever the others fork stays below it.
fn kill_leftovers(pid: Pid, start_ticks: u64) {
    const ROUNDS_MAX: usize = 50;
    let Some(first) = Process::read(pid).filter(|it| it.start_ticks == start_ticks) else { return };
    first.signal(Signal::STOP);
    for _ in 0..ROUNDS_MAX {
        let table = Table::read();
        let living: Vec<_> = table.descendants(pid).into_iter().filter(|it| !it.zombie).collect();
        if living.is_empty() {
            break;
        }
        living.iter().for_each(|process| process.signal(Signal::KILL));
        std::thread::sleep(Duration::from_millis(2));
    }
    first.signal(Signal::KILL);
}
