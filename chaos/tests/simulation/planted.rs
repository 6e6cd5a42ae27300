//! `make planted` takes minutes. This notices at once when the code has moved from under a patch.

use std::path::Path;
use std::process::Command;

#[test]
fn every_planted_bug_still_applies() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let patches = root.join("chaos/planted").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let patches = Vec::from_iter(patches.filter(|path| path.extension() == Some("patch".as_ref())));
    assert!(patches.len() >= 6, "{patches:?}");
    for patch in patches {
        let check =
            Command::new("git").args(["apply", "--check"]).arg(&patch).current_dir(root).output();
        let check = check.expect("git is installed");
        let complaint = String::from_utf8_lossy(&check.stderr);
        assert!(check.status.success(), "{} needs to be made again: {complaint}", patch.display());
    }
}
