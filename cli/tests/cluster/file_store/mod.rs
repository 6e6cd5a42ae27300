//! Tests of the file store: inputs, outputs, and how it keeps them.

mod durability;
mod inputs;
mod outputs;
mod room;

use std::fs;
use std::path::{Path, PathBuf};

use heddle_api::*;

use crate::aggregation::{lose_node, until_aggregated};
use crate::support::*;

const MB: usize = 1 << 20;

/// Writes a file of bytes that depend on its name, and returns its path.
pub fn write_data(cluster: &Cluster, name: &str, bytes: usize) -> String {
    let (path, mut content) = (cluster.path(name), vec![0; bytes]);
    fastrand::Rng::with_seed(FileDigest::of(name.as_bytes()).to_number()).fill(&mut content);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// Runs a shell script as a job, and returns the job's id with the command's output.
pub async fn run(cluster: &Cluster, flags: &[&str], script: &str) -> (String, ProcessOutput) {
    let here = format!("--env=HERE={}", cluster.path("").display());
    let output = cluster.cli(&[&["run", &here], flags, &["--", "sh", "-c", script]].concat()).await;
    let mut words = output.stderr.split_whitespace().chain(output.stdout.split_whitespace());
    (words.find(|it| it.starts_with("application_")).unwrap_or_default().into(), output)
}

pub async fn run_to_success(cluster: &Cluster, flags: &[&str], script: &str) -> String {
    let (id, output) = run(cluster, flags, script).await;
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    id
}

/// Copies from `source` into the new folder `name`, and returns that folder.
pub async fn copy(cluster: &Cluster, source: &str, name: &str) -> PathBuf {
    cluster.cli_stdout(&["cp", source, cluster.path(name).to_str().unwrap()]).await;
    cluster.path(name)
}

/// Lists the files and links in and below `folder`.
fn files_in(folder: &Path) -> Vec<String> {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    let files = entries.filter(|entry| entry.file_type().is_some_and(|it| !it.is_dir()));
    let mut names = Vec::from_iter(
        files.map(|it| it.path().strip_prefix(folder).unwrap().display().to_string()),
    );
    names.sort();
    names
}

fn copies_on(cluster: &Cluster, server: ReplicaId) -> Vec<String> {
    files_in(&cluster.path(&format!("server-{server}/files")))
}

pub fn assert_same_bytes(left: impl AsRef<Path>, right: impl AsRef<Path>) {
    let (left, right) = (left.as_ref(), right.as_ref());
    assert!(fs::read(left).unwrap() == fs::read(right).unwrap(), "{left:?} differs from {right:?}");
}

async fn used(cluster: &Cluster) -> FileUsage {
    cluster.client.file_store().await.unwrap().used
}
