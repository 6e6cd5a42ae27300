//! Finds out whether the user's own files name a default file system that all nodes can read.

use std::collections::BTreeMap;
use std::path::Path;

use heddle_api::Invalid;
use heddle_host::text::{decode_lossy, read_lossy};
use heddle_specs::queue_file::{expand_includes, read_properties};

use super::folder::File;
use super::settings::{SPARK, YARN};

/// The property's name, and the deprecated one that Hadoop still obeys.
const NAMES: [&str; 2] = ["fs.defaultFS", "fs.default.name"];
/// The files that Spark takes Hadoop's properties from.
const SITE_FILES: [&str; 4] = ["core-site.xml", "hdfs-site.xml", "hive-site.xml", YARN];

/// True if any of `files` sets a default file system other than `file:`. A file that cannot be
/// understood counts as one that does, which leaves Spark's staging folder at Spark's default.
pub fn is_shared(files: &BTreeMap<String, File>) -> bool {
    let is_remote = |url: &str| !url.is_empty() && !url.starts_with("file:");
    let in_site_file = |name: &&str| match site_properties(files, name) {
        Ok(site) => NAMES.iter().filter_map(|it| site.get(*it)).any(|url| is_remote(url.trim())),
        Err(_) => true,
    };
    let spark = files.get(SPARK).map(|file| decode_lossy(&file.bytes)).unwrap_or_default();
    SITE_FILES.iter().any(in_site_file) || spark.lines().filter_map(spark_value).any(is_remote)
}

fn site_properties(
    files: &BTreeMap<String, File>,
    name: &str,
) -> Result<BTreeMap<String, String>, Invalid> {
    let Some(file) = files.get(name) else { return Ok(BTreeMap::new()) };
    // A relative include names one of the files that have been read along with this one.
    let read_included = |path: &Path| {
        let relative = path.strip_prefix(".").unwrap_or(path).to_string_lossy();
        Ok(match files.get(&*relative) {
            Some(file) => Some(decode_lossy(&file.bytes).into_owned()),
            None if path.is_absolute() => read_lossy(path).ok(),
            None => None,
        })
    };
    read_properties(&expand_includes(Path::new(name), &decode_lossy(&file.bytes), &read_included)?)
}

/// Returns the value on a line of `spark-defaults.conf`, if the line sets the default file system.
fn spark_value(line: &str) -> Option<&str> {
    let is_separator = |it: char| it == '=' || it == ':' || it.is_whitespace();
    let (name, value) = line.trim().strip_prefix("spark.hadoop.")?.split_once(is_separator)?;
    NAMES.contains(&name).then(|| value.trim_start_matches(is_separator))
}
