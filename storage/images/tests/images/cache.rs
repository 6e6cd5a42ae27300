//! The bound on the cache, and what survives a restart.

use std::fs::{self, File};

use heddle_files::Fault;
use heddle_images::ErrorKind;

use crate::support::*;

const MB: usize = 1 << 20;

fn image_of_one_mb(name: &str) -> TestImage {
    TestImage::new(&[large_layer(name, MB)])
}

fn cached_files(node: &Node) -> Vec<&'static str> {
    let layers = node.entries("layers");
    let is_cached = |name: &&str| layers.iter().any(|it| it.join("root").join(name).exists());
    ["a", "b", "c", "d"].into_iter().filter(is_cached).collect()
}

#[tokio::test]
async fn the_layer_that_was_used_longest_ago_is_evicted_even_across_a_restart() {
    let mut node = Node::with(|settings| settings.cache_bytes_max = 5 * MB as u64 / 2);
    for name in ["a", "b", "a", "c"] {
        node.load(&image_of_one_mb(name)).await.unwrap();
    }
    eventually("b is evicted", || cached_files(&node) == ["a", "c"]).await;
    node.load(&image_of_one_mb("a")).await.unwrap();
    node.restart();
    node.load(&image_of_one_mb("d")).await.unwrap();
    eventually("c is evicted", || cached_files(&node) == ["a", "d"]).await;
    let pulled_again = node.load(&image_of_one_mb("b")).await.unwrap();
    assert!(pulled_again.layers()[0].join("b").exists());
}

#[tokio::test]
async fn layers_in_use_outlast_the_bound_and_go_when_they_are_released() {
    let node = Node::with(|settings| settings.cache_bytes_max = 0);
    let first = node.load(&image_of_one_mb("a")).await.unwrap();
    let (copy, second) = (first.clone(), node.load(&image_of_one_mb("b")).await.unwrap());
    drop((first, second));
    eventually("b is evicted", || cached_files(&node) == ["a"]).await;
    assert_eq!(node.puller.evict_unused().await, Ok(0));
    drop(copy);
    eventually("a is evicted", || node.entries("layers").is_empty()).await;
}

#[tokio::test]
async fn a_layer_that_a_task_has_locked_stays_though_a_new_agent_has_no_lease_on_it() {
    let mut node = Node::new();
    let lock = File::open(&node.load(&image_of_one_mb("a")).await.unwrap().layers()[0]).unwrap();
    lock.lock_shared().unwrap();
    node.load(&image_of_one_mb("b")).await.unwrap();
    node.restart();
    assert!(node.puller.evict_unused().await.unwrap() >= MB as u64);
    assert_eq!(cached_files(&node), ["a"]);
    lock.unlock().unwrap();
    node.puller.evict_unused().await.unwrap();
    assert!(node.entries("layers").is_empty());
}

#[tokio::test]
async fn what_a_crash_or_a_person_has_damaged_is_pulled_again() {
    let (mut node, built) = (Node::new(), TestImage::new(&[small_layer("a")]));
    node.load(&built).await.unwrap();
    let (cache, entry) = (node.settings.directory.clone(), node.entries("layers").remove(0));
    fs::create_dir_all(cache.join("scratch/draft/root/half")).unwrap();
    fs::write(entry.join("layer-1.json"), "").unwrap();
    fs::write(entry.join("root/a"), "damaged").unwrap();
    fs::write(&node.entries("records")[0], "{").unwrap();
    node.restart();
    assert_eq!(contents(&node.load(&built).await.unwrap()), ["a=a"]);
    assert!(node.entries("scratch").is_empty());

    for removed in [entry.join("root"), cache] {
        fs::remove_dir_all(removed).unwrap();
        assert_eq!(contents(&node.load(&built).await.unwrap()), ["a=a"]);
    }
}

#[tokio::test]
async fn an_image_over_its_limit_fails_the_task_whether_packed_or_unpacked() {
    let node = Node::with(|settings| settings.image_bytes_max = MB as u64);
    let filled = |name, byte| Layer::default().file(name, vec![byte; MB * 2 / 3]).gzip();
    let empty_files = (0..300).fold(Layer::default(), |layer, at| layer.file(&at.to_string(), ""));
    for (layers, why) in [
        (vec![large_layer("a", MB)], "larger than the limit"),
        (vec![filled("a", 1), filled("b", 0)], "unpacks to over the limit"),
        (vec![empty_files.gzip()], "unpacks to over the limit"),
    ] {
        assert_fails(node.load(&TestImage::new(&layers)).await, ErrorKind::Unusable, why);
    }
}

#[tokio::test]
async fn an_image_that_can_never_fit_beside_the_reserve_evicts_nothing() {
    let mut node = Node::new();
    node.load(&image_of_one_mb("a")).await.unwrap();
    node.settings.reserve_bytes = u64::MAX / 2;
    node.restart();
    let error = node.load(&image_of_one_mb("b")).await.unwrap_err();
    assert!(error.fault() == Fault::Task && error.to_string().contains("does not fit"), "{error}");
    assert_eq!(cached_files(&node), ["a"]);
}

#[tokio::test]
async fn a_full_disk_evicts_unused_layers_before_the_bound_is_reached() {
    const VARIABLE: &str = "HEDDLE_TEST_SMALL_DISK";
    if let Some(disk) = std::env::var_os(VARIABLE) {
        let node = Node::with(|settings| {
            (settings.directory, settings.reserve_bytes) = (disk.into(), MB as u64);
        });
        for name in ["a", "b", "c"] {
            node.load(&TestImage::new(&[large_layer(name, 3 * MB)])).await.unwrap();
        }
        return assert_eq!(cached_files(&node), ["b", "c"]);
    }
    let in_namespace = |script: &str| {
        let mut command = std::process::Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command
    };
    if has_prerequisite(
        "user namespaces",
        in_namespace("true").status().is_ok_and(|it| it.success()),
    ) {
        let (disk, program) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
        let script =
            format!(r#"mount -t tmpfs -o size=9m none "${VARIABLE}" && exec "$0" a_full_disk"#);
        assert_tests_pass(in_namespace(&script).arg(program).env(VARIABLE, disk.path()));
    }
}
