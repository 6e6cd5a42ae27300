//! Prints results as tables or as JSON, and escapes control characters in them.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::streams;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, in the same format as the HTTP API
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// A table with a row for each item, or a JSON array.
    pub fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        if self.json {
            return json(&items);
        }
        table([header.map(String::from)].into_iter().chain(items.iter().map(row)))
    }
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    // serde escapes only the ASCII control characters. The other unsafe characters can only occur
    // inside a string, so it is valid to escape them in the finished text.
    let escape = |character: char| {
        if character == '\n' {
            character.into()
        } else {
            format!("\\u{:04x}", u32::from(character))
        }
    };
    unescaped(&escaped(&serde_json::to_string_pretty(value)?, escape))
}

pub fn table(rows: impl IntoIterator<Item: IntoIterator<Item = String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(Vec::from_iter(row.into_iter().map(|cell| printable(&cell))));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    unescaped(&table.trim_fmt())
}

pub fn line(text: &str) -> io::Result<()> {
    unescaped(&printable(text))
}

/// Prints `text` without escaping, so it must not be text from users. Unlike `println!`, this does
/// not panic when the pipe is closed.
pub fn unescaped(text: &str) -> io::Result<()> {
    streams::stdout().write_all(format!("{}\n", text.trim_end_matches('\n')).as_bytes())
}

/// Prints a message from Heddle to stderr, so that it stays apart from the results.
pub fn note(text: impl AsRef<str>) {
    let _ =
        streams::stderr().write_all(format!("heddle: {}\n", printable(text.as_ref())).as_bytes());
}

fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().to_string())
}

/// Escapes the characters with which users' text could move the cursor, start a new row or reverse
/// a line.
fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let is_unsafe = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|character| if is_unsafe(character) { escape(character) } else { character.into() })
        .collect()
}

pub fn time(milliseconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(milliseconds)).to_string()
}

pub fn duration(milliseconds: u64) -> String {
    let rounded = if milliseconds < 60_000 { milliseconds } else { milliseconds / 1000 * 1000 };
    humantime::format_duration(Duration::from_millis(rounded)).to_string()
}

/// A number with its unit, such as `1 event` or `2 events`.
pub fn count(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Thousandths of a vcore as a number of vcores, such as `0.25`.
pub fn vcores(millicores: u64) -> String {
    format!("{:.2}", millicores as f64 / 1000.0)
}

pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Task indexes in Slurm's notation, cut short if they would fill more than two lines.
pub fn indexes(indexes: &heddle_api::TaskIndexes) -> String {
    const BYTES_MAX: usize = 160;
    let text = indexes.to_string();
    match text.get(..BYTES_MAX).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) => format!("{start},…"),
        None => text,
    }
}

/// A container's task index, preceded by the name of its ask if that has a name.
pub fn task(container: &heddle_api::Container) -> String {
    match container.ask.as_deref() {
        None | Some("") => container.task_index.to_string(),
        Some(ask) => format!("{} {}", ask.escape_debug(), container.task_index),
    }
}

/// A bar for a transfer of `bytes`. It is drawn only if stderr is a terminal.
pub fn transfer_bar(action: &'static str, bytes: u64) -> ProgressBar {
    let template =
        "{msg} {bar:30} {binary_bytes}/{binary_total_bytes}, {binary_bytes_per_sec} ({eta})";
    let style = ProgressStyle::with_template(template).expect("the template is fixed");
    ProgressBar::new(bytes)
        .with_style(style)
        .with_message(action)
        .with_finish(ProgressFinish::AndClear)
}
