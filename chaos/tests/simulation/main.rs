//! Scenarios on simulated clusters.

mod failover;
mod gangs;
mod planted;
mod random;
mod regressions;
mod releases;
mod reservations;
mod services;
mod shards;

use std::ops::RangeInclusive;

/// Returns the range of seeds in `HEDDLE_SEEDS`, or else the first `default_count` seeds.
fn seeds(default_count: u64) -> RangeInclusive<u64> {
    let Ok(seeds) = std::env::var("HEDDLE_SEEDS") else { return 1..=default_count };
    let (first, last) = seeds.split_once("..").expect("HEDDLE_SEEDS is like 1..100");
    first.parse().unwrap()..=last.parse().unwrap()
}
