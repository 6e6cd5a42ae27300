//! Logins, and who may use what is in the cache.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::atomic::{AtomicBool, Ordering};

use heddle_files::{Account, Fault};
use heddle_images::{Digest, ErrorKind, Location, Requester};

use crate::support::*;

#[tokio::test]
async fn a_private_image_needs_its_login_whether_or_not_it_is_cached() {
    for registry in [Registry::with_password(), Registry::with_tokens()].into_iter().flatten() {
        let (node, built) = (Node::new(), TestImage::new(&[small_layer("secret")]));
        let tagged = registry.push("alice/app:1", &built).await;
        let pinned = tagged.with_digest(built.digest());
        for _cold_and_then_cached in 0..2 {
            for name in [&tagged, &pinned] {
                assert_fails(node.pull(name).await, ErrorKind::Denied, "it needs a login");
                for (user, password) in [("alice", "guess"), ("bob", "sesame")] {
                    let outcome = node.pull_as(name, &logged_in(user, password)).await;
                    let error = outcome.clone().unwrap_err();
                    assert!(error.fault() == Fault::Task && !error.to_string().contains(password));
                    assert_fails(outcome, ErrorKind::Denied, &format!("of \"{user}\" was refused"));
                }
            }
            let image = node.pull_as(&tagged, &logged_in("alice", "sesame")).await.unwrap();
            assert_eq!(contents(&image), ["secret=secret"]);
        }
    }
}

#[tokio::test]
async fn a_pull_that_is_under_way_is_not_shared_with_another_login() {
    let Some(registry) = Registry::with_password() else { return };
    let (node, built) = (Node::new(), TestImage::new(&[small_layer("secret")]));
    let name = registry.push("app:1", &built).await.with_digest(built.digest());
    let alice = logged_in("alice", "sesame");
    let (own, other) = tokio::join!(node.pull_as(&name, &alice), node.pull(&name));
    assert_eq!(contents(&own.unwrap()), ["secret=secret"]);
    assert_fails(other, ErrorKind::Denied, "it needs a login");
}

#[tokio::test]
async fn a_public_image_is_pulled_with_an_anonymous_token_that_is_renewed_when_it_expires() {
    let Some(registry) = Registry::with_tokens() else { return };
    let layer = small_layer("a");
    registry.push("public/app:1", &TestImage::new(std::slice::from_ref(&layer))).await;
    let (path, has_expired) = (blob_path(&layer), AtomicBool::new(false));
    let tokens = Server::start(|_| reply(200, "", br#"{"token": "renewed"}"#));
    let challenge = format!("www-authenticate: Bearer realm=\"http://{}\"\r\n", tokens.address);
    let front = registry.behind(move |request| {
        request.contains(&path).then(|| match has_expired.swap(true, Ordering::SeqCst) {
            true if request.contains("Bearer renewed") => reply(200, "", &layer),
            _ => reply(401, &challenge, b""),
        })
    });
    let node = Node::new();
    assert_eq!(contents(&node.pull(&at(&front, "public/app:1")).await.unwrap()), ["a=a"]);
    assert_eq!(tokens.count(&["scope=repository%3Apublic%2Fapp%3Apull"]), 1);
}

#[tokio::test]
async fn naming_a_cached_private_layer_in_ones_own_manifest_does_not_open_it() {
    let Some(registry) = Registry::with_tokens() else { return };
    let (node, secret) = (Node::new(), small_layer("secret"));
    let built = TestImage::new(std::slice::from_ref(&secret));
    // Bob knows the manifest and the configuration, and has only other bytes for the layer.
    let bobs_copy = {
        let (built, secret) = (built.clone(), secret.clone());
        move |request: &str| match request {
            _ if request.contains("/manifests/") => Some(reply(200, "", &built.json())),
            _ if !request.contains(&blob_path(&secret)) => Some(reply(200, "", &built.blobs[1])),
            _ => None,
        }
    };
    let answer = bobs_copy.clone();
    let shared = registry.behind(move |it| it.contains("/bob/").then(|| answer(it)).flatten());
    registry.push("alice/app:1", &built).await;
    node.pull_as(&at(&shared, "alice/app:1"), &logged_in("alice", "sesame")).await.unwrap();

    let (bob, guess) = (logged_in("bob", "sesame"), vec![0; secret.len()]);
    let in_same_registry = at(&shared, "bob/app").with_digest(built.digest());
    assert_fails(node.pull_as(&in_same_registry, &bob).await, ErrorKind::NotFound, "layer");

    let mut in_layout = built.clone();
    in_layout.blobs.remove(0);
    let Location::Layout(folder) = node.layout(&in_layout).location().clone() else { panic!() };
    assert_fails(node.load(&in_layout).await, ErrorKind::NotFound, "layer");
    fs::write(folder.join("blobs/sha256").join(Digest::sha256_of(&secret).hex()), &guess).unwrap();
    assert_fails(node.load(&in_layout).await, ErrorKind::Unusable, "its digest is");

    let own = Server::start(move |it| bobs_copy(it).unwrap_or_else(|| reply(200, "", &guess)));
    let in_own_registry = at(&own, "app").with_digest(built.digest());
    assert_fails(node.pull_as(&in_own_registry, &bob).await, ErrorKind::Unusable, "its digest is");

    // Whoever does have the bytes shares the cached copy.
    assert_eq!(contents(&node.load(&built).await.unwrap()), ["secret=secret"]);
    assert_eq!(node.entries("layers").len(), 1);
    let mode = node.settings.directory.metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}

#[tokio::test]
async fn the_storage_that_a_registry_redirects_to_never_gets_the_login() {
    let Some(registry) = Registry::with_password() else { return };
    let (node, layer, alice) = (Node::new(), small_layer("a"), logged_in("alice", "sesame"));
    registry.push("app:1", &TestImage::new(std::slice::from_ref(&layer))).await;
    let path = blob_path(&layer);
    let redirecting_to = |storage: &Server| {
        let (path, location) = (path.clone(), format!("location: http://{}/\r\n", storage.address));
        registry.behind(move |it| it.contains(&path).then(|| reply(307, &location, b"")))
    };
    let tokens = Server::start(|_| reply(200, "", br#"{"token": "t"}"#));
    let challenge = format!("www-authenticate: Bearer realm=\"http://{}\"\r\n", tokens.address);
    let asking = Server::start(move |_| reply(401, &challenge, b""));
    let outcome = node.pull_as(&at(&redirecting_to(&asking), "app:1"), &alice).await;
    assert_fails(outcome, ErrorKind::Denied, "401");

    let storage = Server::start(move |_| reply(200, "", &layer));
    let image = node.pull_as(&at(&redirecting_to(&storage), "app:1"), &alice).await.unwrap();
    assert_eq!(contents(&image), ["a=a"]);
    assert_eq!([asking, tokens, storage].map(|it| it.count(&["authorization"])), [0; 3]);
}

#[tokio::test]
async fn a_layout_is_read_with_the_rights_of_the_tasks_account() {
    if !has_prerequisite("root", is_root()) {
        return;
    }
    let (node, built) = (Node::new(), TestImage::new(&[small_layer("secret")]));
    let tagged = node.layout(&built);
    let Location::Layout(folder) = tagged.location() else { panic!() };
    chown(folder, Some(5001), None).unwrap();
    fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
    let user = |uid| Requester {
        account: Some(Account { uid, gid: uid, groups: Vec::new() }),
        ..anonymous()
    };
    let image = node.pull_as(&tagged, &user(5001)).await.unwrap();
    for name in [&tagged, &image.reference] {
        assert_fails(node.pull_as(name, &user(5002)).await, ErrorKind::Denied, "cannot read");
    }
}
