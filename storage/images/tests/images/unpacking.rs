//! What a layer's entries become, as root and as any other user.

use std::fs;
use std::os::unix::fs::MetadataExt;

use heddle_files::Fault;
use heddle_images::{Error, ErrorKind, Image};
use proptest::prelude::*;
use tar::EntryType;

use crate::support::*;

async fn unpack(node: &Node, layer: Layer) -> Result<Image, Error> {
    node.load(&TestImage::new(&[layer.plain()])).await
}

async fn listing(layer: Layer) -> String {
    contents(&unpack(&Node::new(), layer).await.unwrap()).remove(0)
}

#[test]
fn these_tests_pass_again_without_root() {
    if has_prerequisite("root", is_root()) {
        assert_tests_pass(this_program_as_nobody().args(["unpacking::", "--skip", "again"]));
    }
}

#[tokio::test]
async fn owners_modes_and_times_are_kept_as_far_as_is_safe() {
    let layer = Layer::default()
        .folder("./", 0o700)
        .folder("./tmp/", 0o1777)
        .owned_by(185, 50)
        .folder("/closed", 0o500)
        .entry(EntryType::Regular, "closed/su", 0o6755, "", b"su")
        .entry(EntryType::Regular, "closed/shadow", 0, "", b"shadow")
        .symlink("closed/link", "su")
        .file("implied/file", "");
    let node = Node::new();
    let image = unpack(&node, layer).await.unwrap();
    let found = |name| image.layers()[0].join(name).symlink_metadata().unwrap();
    let modes = ["", "tmp", "closed", "closed/su", "closed/shadow", "implied"];
    let expected = match is_root() {
        true => [0o755, 0o1777, 0o500, 0o755, 0, 0o755],
        false => [0o755, 0o1777, 0o700, 0o755, 0o400, 0o755],
    };
    assert_eq!(modes.map(|name| found(name).mode() & 0o7777), expected);
    let owner = if is_root() { (185, 50) } else { (found("").uid(), found("").gid()) };
    for name in ["closed", "closed/su", "closed/link"] {
        let found = found(name);
        assert_eq!(((found.uid(), found.gid()), found.mtime()), (owner, MODIFIED as i64), "{name}");
    }
    drop(image);
    node.puller.evict_unused().await.unwrap();
    assert!(node.entries("layers").is_empty());
    eventually("the files are removed", || node.entries("scratch").is_empty()).await;
}

#[tokio::test]
async fn whiteouts_hide_only_lower_layers_in_whatever_order_they_come() {
    let layer = Layer::default()
        .file("a/.wh.gone", "")
        .file("b/kept", "1")
        .file("b/.wh..wh..opq", "")
        .file(".wh.c", "")
        .file("c/new", "2")
        .folder("d", 0o755)
        .file(".wh.d", "")
        .file("e", "3")
        .file(".wh.e", "")
        .file(".wh.f", "")
        .file("f", "4");
    assert_eq!(
        listing(layer).await,
        "a/ a/gone(whiteout) b/(opaque) b/kept=1 c/(opaque) c/new=2 d/(opaque) e=3 f=4"
    );
}

#[tokio::test]
async fn a_repeated_layer_counts_at_its_highest_place_and_an_opaque_top_drops_those_below() {
    let [a, b, c] = ["a", "b", "c"].map(small_layer);
    let fresh = Layer::default().file(".wh..wh..opq", "").file("fresh", "").gzip();
    let node = Node::new();
    let repeated = node.load(&TestImage::new(&[a.clone(), b.clone(), a.clone()])).await.unwrap();
    assert_eq!(contents(&repeated), ["b=b", "a=a"]);
    assert_eq!(
        contents(&node.load(&TestImage::new(&[a, b, fresh, c])).await.unwrap()),
        ["fresh=", "c=c"]
    );
}

#[tokio::test]
async fn a_later_entry_replaces_an_earlier_one_and_devices_are_left_out() {
    let layer = Layer::default()
        .file("a/deep/file", "")
        .file("a", "now a file")
        .file("b", "")
        .folder("b", 0o755)
        .symlink("c", "a")
        .file("c", "not through the link")
        .entry(EntryType::Char, "null", 0o666, "", b"")
        .entry(EntryType::Block, "disk", 0o666, "", b"")
        .entry(EntryType::Fifo, "pipe", 0o644, "", b"");
    assert_eq!(listing(layer).await, "a=now a file b/(opaque) c=not through the link pipe(fifo)");
    assert_eq!(listing(Layer::default()).await, "");
}

#[tokio::test]
async fn a_tar_may_end_with_its_last_files_content_and_no_sooner() {
    let (node, whole) = (Node::new(), Layer::default().file("a", "content").plain());
    let cut_at = |length: usize| TestImage::new(&[whole[..length].to_vec()]);
    assert_eq!(contents(&node.load(&cut_at(512 + 7)).await.unwrap()), ["a=content"]);
    for length in [400, 512, 512 + 6] {
        assert_fails(node.load(&cut_at(length)).await, ErrorKind::Unusable, "damaged");
    }
}

#[tokio::test]
async fn hard_links_share_a_file_and_zeros_take_no_space() {
    let content = [vec![0; 1 << 20], b"middle".to_vec(), vec![0; 1 << 20]].concat();
    let layer = Layer::default()
        .file("usr/bin/a", &content)
        .symlink("bin", "usr/bin")
        .hard_link("b", "/bin/a")
        .hard_link("b", "b");
    let node = Node::new();
    let top = unpack(&node, layer).await.unwrap().layers().remove(0);
    let [original, link] = ["usr/bin/a", "b"].map(|name| top.join(name).metadata().unwrap());
    assert_eq!((original.ino(), original.nlink()), (link.ino(), 2));
    assert!(fs::read(top.join("b")).unwrap() == content && link.blocks() * 512 < 1 << 19);
}

#[tokio::test]
async fn links_are_followed_as_if_the_layer_were_the_root() {
    let layer = Layer::default()
        .symlink("absolute", "/etc")
        .file("absolute/a", "1")
        .symlink("etc/up", "../../../var")
        .file("absolute/up/b", "2")
        .file("absolute/up/.wh.c", "");
    assert_eq!(
        listing(layer).await,
        "absolute->/etc etc/ etc/a=1 etc/up->../../../var var/ var/b=2 var/c(whiteout)"
    );
}

#[tokio::test]
async fn an_entry_that_makes_no_sense_fails_the_task_by_name() {
    let node = Node::new();
    let outside = node.folder.path().join("outside");
    fs::write(&outside, "").unwrap();
    let (new, outside_name) = (Layer::default, outside.to_str().unwrap());
    let top = node.folder.path().to_str().unwrap();
    for (layer, why) in [
        (new().file("../a", ""), r#"entry "../a": its path has "..""#),
        (new().hard_link("a", outside_name), "not to an earlier file"),
        (new().hard_link("a", "../../../../outside"), "not to an earlier file"),
        (new().symlink("s", top).hard_link("a", "s/outside"), "not to an earlier file"),
        (new().folder("d", 0o755).hard_link("a", "d"), "not to an earlier file"),
        (new().file("d/a", "").hard_link("d", "d/a"), "not to an earlier file"),
        (new().symlink("a", "b").symlink("b", "a").file("a/c", ""), "loop"),
        (new().symlink("a", ""), "links to nothing"),
        (new().file("a", "").file("a/b", ""), "no folder"),
        (new().file("a/.wh...", ""), "whiteout of nothing"),
        (new().file(&"d/".repeat(200), ""), "folders deep"),
        (new().file(&"n".repeat(300), ""), "the name cannot be used"),
        (new().file(&"n".repeat(2 << 20), ""), "a header is over the limit"),
    ] {
        assert_fails(unpack(&node, layer).await, ErrorKind::Unusable, why);
    }
    assert_eq!(outside.metadata().unwrap().nlink(), 1);

    let whole = Layer::default().file("a", [7; 5000]);
    for damaged in [whole.plain()[..2000].to_vec(), whole.gzip()[..60].to_vec(), vec![7; 2000]] {
        assert_fails(node.load(&TestImage::new(&[damaged])).await, ErrorKind::Unusable, "damaged");
    }
    assert!(node.entries("layers").is_empty());
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn no_layer_touches_anything_outside_its_folder_or_blames_the_node(
        entries in proptest::collection::vec(
            (
                0..6,
                "([ab]/){0,2}(\\.wh\\.)?(a|b|victim)",
                "(OUTSIDE|(\\.\\./){4}outside|/?[ab])(/victim)?",
            ),
            1..6,
        ),
    ) {
        let (node, runtime) = (Node::new(), tokio::runtime::Runtime::new().unwrap());
        let outside = node.folder.path().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("victim"), "untouched").unwrap();
        let state = || [outside.clone(), outside.join("victim")].map(|path| {
            let it = path.symlink_metadata().unwrap();
            (it.ino(), it.nlink(), it.mode(), it.uid(), it.len(), it.modified().ok())
        });
        let before = state();
        let empty = Layer::default().owned_by(7, 7);
        let layer = entries.iter().fold(empty, |layer, (kind, name, link)| {
            let link = link.replace("OUTSIDE", outside.to_str().unwrap());
            match kind {
                0 => layer.file(name, "written"),
                1 => layer.folder(name, 0),
                2 => layer.hard_link(name, &link),
                _ => layer.symlink(name, &link),
            }
        });
        if let Err(error) = runtime.block_on(unpack(&node, layer)) {
            prop_assert_eq!(error.fault(), Fault::Task, "{}", error);
        }
        prop_assert_eq!(state(), before);
        prop_assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    }
}
