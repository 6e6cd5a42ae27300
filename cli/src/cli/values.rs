//! Parsers for the values of flags that several commands have.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use heddle_api::{Invalid, parse_duration, quoted};
use heddle_host::text;
use heddle_specs::queue_file::ParsedQueueFile;

/// Parses `NAME=VALUE`.
pub fn pair<K: FromStr<Err: Display>, V: FromStr<Err: Display>>(text: &str) -> Result<(K, V)> {
    let (name, value) =
        text.split_once('=').with_context(|| format!("{} is not like NAME=VALUE", quoted(text)))?;
    let name = name.trim().parse().map_err(|cause| anyhow!("{cause}"))?;
    Ok((name, value.trim().parse().map_err(|cause| anyhow!("{}: {cause}", quoted(value)))?))
}

/// Parses a size such as `10G`, rounded up to whole megabytes. As in Slurm and Docker, 1G is
/// 1,024M.
pub fn megabytes(text: &str) -> Result<u64> {
    let message = || format!("{} is not a size such as 500M or 10G", quoted(text));
    let (number, unit) =
        text.trim().split_at(text.trim().find(char::is_alphabetic).with_context(message)?);
    let units = [("K", -10), ("M", 0), ("G", 10), ("T", 20)];
    let unit = unit.to_ascii_uppercase();
    let matches_unit = |candidate: &(&str, i32)| {
        unit.strip_prefix(candidate.0).is_some_and(|rest| ["", "B", "IB"].contains(&rest))
    };
    let (_, shift) = units.into_iter().find(matches_unit).with_context(message)?;
    let number =
        number.trim().parse::<f64>().ok().filter(|&number| number > 0.0).with_context(message)?;
    Ok((number * 2f64.powi(shift)).ceil() as u64)
}

/// Like [`megabytes`], but a bare number is megabytes, as in Slurm's `--mem`.
pub fn memory(text: &str) -> Result<u64> {
    text.parse().or_else(|_| megabytes(text))
}

pub fn whole_seconds(text: &str) -> Result<u64> {
    let duration = parse_duration(text)?;
    anyhow::ensure!(duration.subsec_nanos() == 0, "it must be a whole number of seconds");
    Ok(duration.as_secs())
}

/// Parses a duration before now, or a date or a time in UTC. Returns milliseconds since the Unix
/// epoch.
pub fn timestamp(text: &str) -> Result<u64> {
    let ago = |ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH);
    let time = humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
        .or_else(|_| heddle_api::parse_duration(text).map(ago))
        .map_err(|_| anyhow!("write it like 2h, 2026-01-31 or 2026-01-31T08:00:00Z"))?;
    Ok(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}

pub fn queue_file(path: &Path) -> Result<ParsedQueueFile> {
    let read_included = |path: &Path| {
        let read = || path.try_exists()?.then(|| text::read_lossy(path)).transpose();
        read().map_err(|error: std::io::Error| Invalid(error.to_string()))
    };
    let environment = |name: &str| std::env::var(name).ok();
    if path.is_dir() {
        let parsed = heddle_specs::queue_file::parse_folder(path, &read_included, &environment);
        return parsed.with_context(|| format!("in the Hadoop configuration {}", path.display()));
    }
    let parse = |text: String| {
        let text = heddle_specs::queue_file::expand_includes(path, &text, &read_included)?;
        Ok(heddle_specs::queue_file::parse(&text, &environment)?)
    };
    text::read_lossy(path)
        .map_err(anyhow::Error::from)
        .and_then(parse)
        .with_context(|| format!("in the queue file {}", path.display()))
}

/// Parses a host name or an IP address, without a port, and returns it in lower case.
pub fn host(text: &str) -> Result<String> {
    let host = text.trim().to_lowercase();
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_name = host.strip_prefix("*.").unwrap_or(&host).split('.').all(is_label);
    anyhow::ensure!(
        is_address || is_name,
        "{} is not a host's name or address",
        heddle_api::quoted(text)
    );
    Ok(host)
}
