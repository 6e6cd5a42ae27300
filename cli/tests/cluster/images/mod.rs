//! Tests of containers in images that hold BusyBox, and that come from a real registry on loopback.

mod jobs;
mod pulling;
mod services;
mod yarn;

/// These files build and serve the images of `heddle-images`' own tests too.
#[path = "../../../../storage/images/tests/images/support"]
#[allow(dead_code, reason = "the tests of that crate use the rest")]
mod shared {
    pub mod builder;
    pub mod prerequisites;
    pub mod registry;
    pub mod server;
    pub mod tokens;
}

use serde_json::{Value, json};
pub use shared::builder::{Layer, TestImage};
pub use shared::registry::Registry;
pub use shared::server::Reply;
use tar::EntryType;

use crate::support::*;

/// Builds images on one layer with BusyBox, which has no `bash`.
pub struct Images(Vec<u8>);

impl Images {
    /// Returns `None` if the test must be skipped.
    pub fn new() -> Option<Self> {
        let program = std::fs::read(shared::prerequisites::find_program("busybox")?).unwrap();
        let applets = "sh cat ls id mkdir touch ln env grep head sleep stty ps kill tr wc true echo \
            dd httpd pwd tail stat readlink";
        let base = Layer::default().entry(EntryType::Regular, "bin/busybox", 0o755, "", &program);
        let link = |layer: Layer, name| layer.symlink(&format!("bin/{name}"), "busybox");
        Some(Self(applets.split_whitespace().fold(base, link).plain()))
    }

    /// Returns an image that has `version` in the file `/version`.
    pub fn version(&self, version: &str) -> TestImage {
        self.with_config(version, json!({ "Cmd": ["cat", "/version"] }))
    }

    pub fn with_config(&self, version: &str, config: Value) -> TestImage {
        let top = Layer::default().file("version", format!("{version}\n"));
        TestImage::with_config(&[self.0.clone(), top.gzip()], config)
    }
}

/// A cluster of one node, and a registry that has the image `app:v1`.
struct Setup {
    cluster: Cluster,
    registry: Registry,
    images: Images,
    /// The name of `app:v1`.
    image: String,
}

impl Setup {
    async fn start(agent_flags: &[&str]) -> Option<Self> {
        let (images, registry) = (Images::new()?, Registry::open()?);
        let image = registry.push("app:v1", &images.version("one")).await.to_string();
        let mut cluster = Cluster::start(1, 0).await;
        cluster.add_agent(1, agent_flags).await;
        Some(Self { cluster, registry, images, image })
    }

    async fn run(&self, flags: &[&str], script: &str) -> ProcessOutput {
        let command = ["--image", &self.image, "--", "sh", "-c", script];
        self.cluster.cli(&[&["run"], flags, &command].concat()).await
    }

    /// Runs a script that must succeed, and returns its output.
    async fn output_of(&self, flags: &[&str], script: &str) -> String {
        let run = self.run(flags, script).await;
        assert_eq!(run.code, Some(0), "{run:?}");
        run.stdout
    }
}
