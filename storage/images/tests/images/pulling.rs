//! Pulling from a registry that works.

use std::fs;
use std::sync::Arc;

use futures_util::future::try_join_all;
use heddle_host::RealHost;
use heddle_images::{ErrorKind, Platform, Progress, RegistrySettings, Resolver};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn layers_of_every_compression_arrive_in_their_order() {
    let Some(registry) = Registry::open() else { return };
    let layer = |name| Layer::default().file(name, name);
    let zstd = zstd::encode_all(&layer("zstd").plain()[..], 0).unwrap();
    let built = TestImage::new(&[layer("gzip").gzip(), zstd, layer("plain").plain()]);
    let (node, name) = (Node::new(), registry.push("team/app:1", &built).await);
    let image = node.pull(&name).await.unwrap();
    assert_eq!(contents(&image), ["gzip=gzip", "zstd=zstd", "plain=plain"]);
    assert_eq!(image.reference, name.with_digest(built.digest()));
    assert_eq!(image.config.command, ["true"]);
}

#[tokio::test]
async fn dockers_own_media_types_work_too() {
    let Some(registry) = Registry::open() else { return };
    let mut built = TestImage::new(&[small_layer("a")]);
    let document = &mut built.document;
    document["mediaType"] = json!("application/vnd.docker.distribution.manifest.v2+json");
    document["config"]["mediaType"] = json!("application/vnd.docker.container.image.v1+json");
    document["layers"][0]["mediaType"] = json!("application/vnd.docker.image.rootfs.diff.tar.gzip");
    let (node, name) = (Node::new(), registry.push("app:1", &built).await);
    assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a=a"]);
}

#[tokio::test]
async fn a_pinned_image_stays_the_same_when_its_tag_moves_and_needs_no_registry_once_cached() {
    let Some(registry) = Registry::open() else { return };
    let (mut node, front) = (Node::new(), registry.behind(|_| None));
    registry.push("app:latest", &TestImage::new(&[small_layer("old")])).await;
    let resolver = Resolver::new(RealHost::shared(), RegistrySettings::default());
    let pinned = resolver.resolve(&at(&front, "app"), &anonymous()).await.unwrap();
    assert_eq!((front.count(&["HEAD"]), front.count(&["GET"])), (1, 0));

    registry.push("app:latest", &TestImage::new(&[small_layer("new")])).await;
    assert_eq!(contents(&node.pull(&pinned).await.unwrap()), ["old=old"]);
    assert_eq!(contents(&node.pull(&at(&front, "app")).await.unwrap()), ["new=new"]);

    node.restart();
    let (before, requester) = (front.count(&[]), anonymous());
    let image = node.puller.pull(&pinned, &requester, |_| panic!("there is nothing to wait for"));
    assert_eq!(contents(&image.await.unwrap()), ["old=old"]);
    assert_eq!(front.count(&[]), before);
}

#[tokio::test]
async fn each_node_takes_its_own_platform_from_one_pinned_index() {
    let Some(registry) = Registry::open() else { return };
    let platforms =
        [("unknown", ""), ("amd64", "v3"), ("amd64", ""), ("arm", "v6"), ("arm64", "v8")];
    let (mut children, mut entries) = (Vec::new(), Vec::new());
    for (architecture, variant) in platforms {
        let os = if architecture == "unknown" { "unknown" } else { "linux" };
        let platform = json!({ "os": os, "architecture": architecture, "variant": variant });
        let layers = [small_layer(&format!("{architecture}{variant}"))];
        children.push(TestImage::with_whole_config(&layers, platform.clone()));
        entries.push(children.last().unwrap().descriptor());
        entries.last_mut().unwrap()["platform"] = platform;
    }
    let media_type = "application/vnd.oci.image.index.v1+json";
    let document = json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": entries });
    let index = TestImage { document, children, blobs: Vec::new() };
    let name = registry.push("app:1", &index).await;

    let node_of = |architecture: &str| {
        let platform =
            Platform { os: "linux".into(), architecture: architecture.into(), variant: None };
        Node::with(|settings| settings.platform = platform)
    };
    for (architecture, file) in [("amd64", "amd64"), ("arm64", "arm64v8"), ("arm", "armv6")] {
        let node = node_of(architecture);
        let image = node.pull(&name).await.unwrap();
        assert_eq!(contents(&image), [format!("{file}={file}")]);
        assert_eq!(image.reference.digest(), Some(&index.digest()));
    }
    let why = r#"not built for linux/s390x, but for "linux/amd64/v3, linux/amd64, linux/arm/v6"#;
    assert_fails(node_of("s390x").pull(&name).await, ErrorKind::Unusable, why);
}

#[tokio::test]
async fn a_hundred_tasks_cause_one_pull_and_each_hears_of_its_progress() {
    let Some(registry) = Registry::open() else { return };
    let built = TestImage::new(&[large_layer("a", 1 << 20), small_layer("b")]);
    registry.push("app:1", &built).await;
    let (node, front) = (Arc::new(Node::new()), registry.behind(|_| None));
    let start_task = |_| {
        let (node, pinned) = (node.clone(), at(&front, "app").with_digest(built.digest()));
        tokio::spawn(async move {
            let mut reports = Vec::new();
            node.puller.pull(&pinned, &anonymous(), |it| reports.push(it)).await.unwrap();
            reports
        })
    };
    let reports = try_join_all((0..100).map(start_task)).await.unwrap();

    assert_eq!((front.count(&["/manifests/"]), front.count(&["/blobs/"])), (1, 3));
    let bytes = (built.blobs[0].len() + built.blobs[1].len()) as u64;
    let done = Progress { layers_done: 2, layers_total: 2, bytes_done: bytes, bytes_total: bytes };
    assert!(reports.iter().all(|own| own.last() == Some(&done)));
    assert!(reports.iter().all(|own| own.is_sorted_by_key(|it| it.bytes_done)));
    assert_eq!(done.to_string(), "100% of 2 MB, 2 of 2 layers");
    assert_eq!(Progress::default().to_string(), "reading its manifest");
}

#[tokio::test]
async fn images_that_share_a_layer_download_and_store_it_once() {
    let Some(registry) = Registry::open() else { return };
    let (node, front, base) = (Node::new(), registry.behind(|_| None), small_layer("base"));
    for name in ["a", "b", "c"] {
        registry
            .push(&format!("{name}:1"), &TestImage::new(&[base.clone(), small_layer(name)]))
            .await;
    }
    let names = ["a:1", "b:1", "c:1"].map(|name| at(&front, name));
    let (first, second) = tokio::try_join!(node.pull(&names[0]), node.pull(&names[1])).unwrap();
    let third = node.pull(&names[2]).await.unwrap();
    assert!([second, third].iter().all(|other| other.layers()[0] == first.layers()[0]));
    assert_eq!(front.count(&["GET", &blob_path(&base)]), 1);
    assert_eq!(node.entries("layers").len(), 4);
}

#[tokio::test]
async fn mirrors_come_first_and_never_get_the_login() {
    let Some((registry, mirror)) = Registry::with_password().zip(Registry::open()) else { return };
    mirror.push("cache/common:1", &TestImage::new(&[small_layer("common")])).await;
    registry.push("own:1", &TestImage::new(&[small_layer("own")])).await;
    let (origin, mirror) = (registry.behind(|_| None), mirror.behind(|_| None));
    let broken = Server::start(|_| reply(503, "", b""));
    let asking = Server::start(|_| reply(401, "www-authenticate: Basic realm=\"x\"\r\n", b""));
    let node = Node::with(|settings| {
        let url = |it: &Server| format!("{}=http://{}/cache", origin.address, it.address);
        settings.registries.mirrors =
            [&broken, &asking, &mirror].map(|it| url(it).parse().unwrap()).into();
    });

    let alice = logged_in("alice", "sesame");
    let common = node.pull_as(&at(&origin, "common:1"), &alice).await.unwrap();
    assert_eq!((contents(&common), origin.count(&[])), (vec!["common=common".into()], 0));
    let own = node.pull_as(&at(&origin, "own:1"), &alice).await.unwrap();
    assert_eq!(contents(&own), ["own=own"]);
    assert!(asking.count(&[]) > 0);
    assert_eq!(asking.count(&["authorization"]) + mirror.count(&["authorization"]), 0);
}

#[tokio::test]
async fn a_registry_that_is_not_allowed_is_not_asked_and_its_cached_images_are_refused() {
    let Some(registry) = Registry::open() else { return };
    let (mut node, front) = (Node::new(), registry.behind(|_| None));
    registry.push("app:1", &TestImage::new(&[small_layer("a")])).await;
    let pinned = node.pull(&at(&front, "app:1")).await.unwrap().reference;
    node.settings.registries.allowed = vec![registry.address.parse().unwrap()];
    node.restart();
    let before = front.count(&[]);
    for name in [at(&front, "app:1"), pinned, node.layout(&TestImage::new(&[]))] {
        assert_fails(node.pull(&name).await, ErrorKind::NotAllowed, "allowed registries");
    }
    assert_eq!(front.count(&[]), before);
}

#[tokio::test]
async fn a_registry_with_tls_works_only_if_its_certificate_is_trusted() {
    const VARIABLE: &str = "HEDDLE_TEST_CERTIFICATES";
    // The trusted roots come from the environment, so that half runs in a process of its own.
    if let Some(folder) = std::env::var_os(VARIABLE) {
        let (node, registry) = (Node::new(), Registry::with_tls(folder.as_ref()).unwrap());
        let name = registry.push("app:1", &TestImage::new(&[small_layer("a")])).await;
        return assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a=a"]);
    }
    let (node, made) =
        (Node::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let folder = node.folder.path();
    fs::write(folder.join("certificate.pem"), made.cert.pem()).unwrap();
    fs::write(folder.join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    let Some(registry) = Registry::with_tls(folder) else { return };
    let name = format!("{}/app:1", registry.address).parse().unwrap();
    assert_fails(node.pull(&name).await, ErrorKind::Unreachable, "certificate");
    assert_tests_pass(
        this_program()
            .arg("a_registry_with_tls")
            .env(VARIABLE, folder)
            .env("SSL_CERT_FILE", folder.join("certificate.pem")),
    );
}

#[tokio::test]
async fn a_layout_is_read_by_tag_by_digest_or_as_its_only_image() {
    let (node, built) = (Node::new(), TestImage::new(&[small_layer("a")]));
    let tagged = node.layout(&built);
    let with = |ending: &str| format!("{}{ending}", tagged.location()).parse().unwrap();
    for name in [with(":v1"), with(""), with(&format!("@{}", built.digest()))] {
        let image = node.pull(&name).await.unwrap();
        assert_eq!(contents(&image), ["a=a"]);
        assert_eq!(image.reference.digest(), Some(&built.digest()));
    }
    assert_fails(node.pull(&with(":v2")).await, ErrorKind::NotFound, r#"no tag v2, but "v1""#);
    assert_fails(node.pull(&with("/other:v1")).await, ErrorKind::NotFound, "other/index.json");
}
