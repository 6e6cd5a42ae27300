//! A node with a cache of its own, and small helpers.

mod builder;
mod prerequisites;
mod registry;
mod server;
mod tokens;

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use builder::*;
use heddle_host::RealHost;
use heddle_images::{
    Digest, Error, ErrorKind, Image, Login, Puller, Reference, Requester, Settings,
};
pub use prerequisites::*;
pub use registry::Registry;
pub use server::*;
use tempfile::TempDir;

pub struct Node {
    pub puller: Puller,
    pub settings: Settings,
    pub folder: TempDir,
}

impl Node {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(configure: impl FnOnce(&mut Settings)) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let mut settings = Settings::new(folder.path().join("cache"));
        configure(&mut settings);
        Self { puller: Puller::new(RealHost::shared(), settings.clone()), settings, folder }
    }

    pub fn restart(&mut self) {
        self.puller = Puller::new(RealHost::shared(), self.settings.clone());
    }

    pub async fn pull(&self, image: &Reference) -> Result<Image, Error> {
        self.pull_as(image, &anonymous()).await
    }

    pub async fn pull_as(&self, image: &Reference, requester: &Requester) -> Result<Image, Error> {
        self.puller.pull(image, requester, |_| {}).await
    }

    pub fn layout(&self, image: &TestImage) -> Reference {
        image.write_layout(&self.folder.path().join(image.digest().hex()))
    }

    pub async fn load(&self, image: &TestImage) -> Result<Image, Error> {
        self.pull(&self.layout(image)).await
    }

    /// Lists one of the cache's folders.
    pub fn entries(&self, name: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.settings.directory.join(name)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

pub fn anonymous() -> Requester {
    Requester { user: "anyone".parse().unwrap(), account: None, login: None }
}

pub fn logged_in(name: &str, password: &str) -> Requester {
    let login = Login { username: name.into(), password: password.into() };
    Requester { user: name.parse().unwrap(), account: None, login: Some(login) }
}

/// Returns `name` as it is reached through `server`.
pub fn at(server: &Server, name: &str) -> Reference {
    format!("{}/{name}", server.address).parse().unwrap()
}

/// A layer with one file, `name`, that holds its own name.
pub fn small_layer(name: &str) -> Vec<u8> {
    Layer::default().file(name, name).gzip()
}

/// An uncompressed layer with one file of this size.
pub fn large_layer(name: &str, bytes: usize) -> Vec<u8> {
    Layer::default().file(name, vec![b'x'; bytes]).plain()
}

pub fn blob_path(blob: &[u8]) -> String {
    format!("/blobs/{}", Digest::sha256_of(blob))
}

/// Describes each layer on one line, the lowest first.
pub fn contents(image: &Image) -> Vec<String> {
    image.layers().iter().map(|layer| describe_folder(layer, "").join(" ")).collect()
}

fn describe_folder(folder: &Path, prefix: &str) -> Vec<String> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    let describe = |path: &PathBuf| {
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        let kind = path.symlink_metadata().unwrap().file_type();
        if kind.is_dir() {
            let is_opaque = rustix::fs::getxattr(path, "user.overlay.opaque", &mut [0; 1]).is_ok();
            let own = format!("{name}/{}", if is_opaque { "(opaque)" } else { "" });
            return [vec![own], describe_folder(path, &format!("{name}/"))].concat();
        }
        vec![match fs::read_link(path) {
            Ok(target) => format!("{name}->{}", target.display()),
            Err(_) if kind.is_char_device() => format!("{name}(whiteout)"),
            Err(_) if kind.is_fifo() => format!("{name}(fifo)"),
            Err(_) => format!("{name}={:.20}", fs::read_to_string(path).unwrap()),
        }]
    };
    paths.iter().flat_map(describe).collect()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, text: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind == kind && error.to_string().contains(text), "{error:?}");
}

pub async fn eventually(what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(120), wait).await;
    outcome.unwrap_or_else(|_| panic!("it never happened that {what}"));
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
