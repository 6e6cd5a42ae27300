//! Registries, networks and disks that fail.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use heddle_files::Fault;
use heddle_images::{ErrorKind, Location};

use crate::support::*;

#[tokio::test]
async fn an_image_that_does_not_exist_is_the_tasks_fault() {
    let Some(registry) = Registry::open() else { return };
    let (node, name) = (Node::new(), format!("{}/nothing:1", registry.address));
    let error = node.pull(&name.parse().unwrap()).await.unwrap_err();
    assert_eq!((error.kind, error.fault()), (ErrorKind::NotFound, Fault::Task));
    let why = r#"it was not found (404 Not Found, "manifest unknown")"#;
    assert_eq!(error.to_string(), format!("image {name}: {why}"));
}

#[tokio::test]
async fn a_registry_that_stays_down_is_tried_once_for_all_tasks_and_is_their_fault() {
    let (node, server) = (Node::new(), Server::start(|_| reply(503, "", b"")));
    let name = at(&server, "app").with_digest(TestImage::new(&[]).digest());
    for outcome in join_all((0..20).map(|_| node.pull(&name))).await {
        assert_eq!(outcome.as_ref().unwrap_err().fault(), Fault::Task);
        assert_fails(outcome, ErrorKind::Unreachable, "503 Service Unavailable (tried 4 times)");
    }
    assert_eq!(server.count(&[]), 4);

    let limited = Server::start(|_| reply(429, "retry-after: 3600\r\n", b""));
    assert_fails(node.pull(&at(&limited, "app")).await, ErrorKind::Unreachable, "pause of 3600 s");
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_is_the_nodes_fault() {
    let (node, image) = (Node::new(), TestImage::new(&[small_layer("a")]));
    fs::write(&node.settings.directory, "").unwrap();
    assert_eq!(node.load(&image).await.unwrap_err().fault(), Fault::Node);
    fs::remove_file(&node.settings.directory).unwrap();
    assert_eq!(contents(&node.load(&image).await.unwrap()), ["a=a"]);
}

#[tokio::test]
async fn bytes_that_do_not_match_their_digest_never_reach_the_cache() {
    let Some(registry) = Registry::open() else { return };
    let [real, forged] = ["real", "fake"].map(|it| Layer::default().file("a", it).plain());
    let built = TestImage::new(std::slice::from_ref(&real));
    let (node, name) = (Node::new(), registry.push("app:1", &built).await);
    let config = built.blobs[1].to_ascii_uppercase();
    for (path, bytes, why) in [
        (blob_path(&real), forged.clone(), "layer"),
        (blob_path(&built.blobs[1]), config, "its configuration"),
        ("/manifests/".into(), TestImage::new(&[forged]).json(), "its manifest"),
    ] {
        let front = registry.behind(move |it| it.contains(&path).then(|| reply(200, "", &bytes)));
        let outcome = node.pull(&at(&front, "app").with_digest(built.digest())).await;
        assert_fails(outcome.clone(), ErrorKind::Unusable, why);
        assert_fails(outcome, ErrorKind::Unusable, "its digest is");
    }
    assert!(node.entries("layers").is_empty());
    eventually("the draft is removed", || node.entries("scratch").is_empty()).await;
    assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a=real"]);
}

#[tokio::test]
async fn a_broken_download_goes_on_from_where_it_stopped() {
    let Some(registry) = Registry::open() else { return };
    let (node, layer) = (Node::new(), large_layer("a", 300_000));
    registry.push("app:1", &TestImage::new(std::slice::from_ref(&layer))).await;
    let (path, tries) = (blob_path(&layer), AtomicUsize::new(0));
    // The second answer ignores `Range`, and the third is the real registry's.
    let front = registry.behind(move |request| {
        let attempt = request.contains(&path).then(|| tries.fetch_add(1, Ordering::SeqCst))?;
        let length = *[100_000, 200_000].get(attempt)?;
        Some(Reply::Send([&head(200, "", layer.len()), &layer[..length]].concat()))
    });
    let image = node.pull(&at(&front, "app:1")).await.unwrap();
    assert_eq!(fs::read(image.layers()[0].join("a")).unwrap(), [b'x'; 300_000]);
    assert_eq!(["bytes=100000-", "bytes=200000-"].map(|range| front.count(&[range])), [1, 1]);
}

#[tokio::test]
async fn a_stalled_pull_holds_up_no_other_registry_and_is_cleaned_up_when_nobody_waits() {
    let Some(registry) = Registry::open() else { return };
    let (node, layer) = (Node::new(), large_layer("a", 300_000));
    let direct = registry.push("app:1", &TestImage::new(std::slice::from_ref(&layer))).await;
    let (path, start) = (blob_path(&layer), [&head(200, "", layer.len()), &layer[..9000]].concat());
    let front = registry.behind(move |it| it.contains(&path).then(|| Reply::Stall(start.clone())));
    let stalled = at(&front, "app:1");
    let meanwhile = async {
        eventually("unpacking starts", || node.entries("scratch").len() == 1).await;
        node.pull(&direct).await.unwrap()
    };
    tokio::select! {
        outcome = node.pull(&stalled) => panic!("{outcome:?}"),
        image = meanwhile => assert_eq!(image.layers().len(), 1),
    }
    eventually("the draft is removed", || node.entries("scratch").is_empty()).await;
}

#[tokio::test]
async fn a_pull_goes_on_for_the_others_when_the_task_that_started_it_leaves() {
    let Some(registry) = Registry::open() else { return };
    let (node, built) = (Node::new(), TestImage::new(&[small_layer("a")]));
    registry.push("app:1", &built).await;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let front = registry.behind(move |_| released.lock().recv().ok().and(None));
    let name = at(&front, "app").with_digest(built.digest());
    let (mut first, mut second) = (Box::pin(node.pull(&name)), Box::pin(node.pull(&name)));
    tokio::select! {
        outcome = &mut first => panic!("{outcome:?}"),
        () = eventually("the manifest is asked for", || front.count(&[]) == 1) => {}
    }
    assert!(futures_util::FutureExt::now_or_never(&mut second).is_none());
    drop((first, release));
    assert_eq!(contents(&second.await.unwrap()), ["a=a"]);
    assert_eq!(front.count(&["/manifests/"]), 1);
}

#[tokio::test]
async fn an_endless_manifest_or_a_fifo_in_a_layout_is_refused() {
    let (node, server) = (Node::new(), Server::start(|_| reply(200, "", &vec![b' '; 5 << 20])));
    assert_fails(node.pull(&at(&server, "app")).await, ErrorKind::Unusable, "over 4194304 bytes");

    let name = node.layout(&TestImage::new(&[]));
    let Location::Layout(folder) = name.location() else { panic!() };
    fs::remove_file(folder.join("index.json")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("index.json"), 0o644.into()).unwrap();
    assert_fails(node.pull(&name).await, ErrorKind::Unusable, "it is not a file");
}
