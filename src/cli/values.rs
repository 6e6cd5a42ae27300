//! Parsers for the values of flags that several commands have.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use heddle_api::{RackName, parse_duration, quoted};
use heddle_queuefile::Parsed;

/// `NAME=VALUE`
pub fn pair<K: FromStr<Err: Display>, V: FromStr<Err: Display>>(text: &str) -> Result<(K, V)> {
    let (name, value) =
        text.split_once('=').with_context(|| format!("{} is not like NAME=VALUE", quoted(text)))?;
    let name = name.trim().parse().map_err(|cause| anyhow!("{cause}"))?;
    Ok((name, value.trim().parse().map_err(|cause| anyhow!("{}: {cause}", quoted(value)))?))
}

/// YARN writes racks as paths.
pub fn rack(text: &str) -> Result<RackName> {
    Ok(text.trim_start_matches('/').parse()?)
}

pub fn whole_seconds(text: &str) -> Result<u64> {
    let duration = parse_duration(text)?;
    anyhow::ensure!(duration.subsec_nanos() == 0, "it must be a whole number of seconds");
    Ok(duration.as_secs())
}

/// How long ago, or a day or a time in UTC. It gives milliseconds since the Unix epoch.
pub fn moment(text: &str) -> Result<u64> {
    let ago = |ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH);
    let time = humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
        .or_else(|_| humantime::parse_duration(text).map(ago))
        .map_err(|_| anyhow!("write it like 2h, 2026-01-31 or 2026-01-31T08:00:00Z"))?;
    Ok(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}

pub fn queue_file(path: &Path) -> Result<Parsed> {
    let parse =
        |text: String| Ok(heddle_queuefile::parse(&text, &|name| std::env::var(name).ok())?);
    super::text::read(path)
        .and_then(parse)
        .with_context(|| format!("in the queue file {}", path.display()))
}
