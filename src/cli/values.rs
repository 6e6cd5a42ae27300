//! Parsers for the values of flags that several commands have.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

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

pub fn queue_file(path: &Path) -> Result<Parsed> {
    let parse =
        |text: String| Ok(heddle_queuefile::parse(&text, &|name| std::env::var(name).ok())?);
    super::text::read(path)
        .and_then(parse)
        .with_context(|| format!("in the queue file {}", path.display()))
}
